"""Chains of layers kept on chip, against the same layers one by one.

python benchmarks/chains.py [--only bottleneck:rocc8 ...]

The weights and the input are random. Cycles are modelled. Activations are the bytes that the
device's instructions move to or from DRAM, apart from constants. The host's own copies for windows,
which only the layers one by one need, are not among them.
"""

import argparse
import math

import numpy as np
from tutorial_device import minitpu, rescale

import opsched
from opsched import dsl, ops, vdevice
from opsched.dsl.sizes import value_of

MOST = 0.6
"""Of the activation traffic of the layers one by one."""

BLOCKS = {
    "bottleneck": {"channels": 256, "inner": 64, "size": (56, 56)},
    "bottleneck-28": {"channels": 512, "inner": 128, "size": (28, 28)},
    "inverted": {"channels": 24, "inner": 144, "size": (56, 56), "depthwise": True},
    "inverted-28": {"channels": 32, "inner": 192, "size": (28, 28), "depthwise": True},
}
TARGETS = {"rocc8": lambda: vdevice.get("rocc8", loopback=True), "minitpu": minitpu}


def clipped(value, low):
    return dsl.clip(value, low, 127).astype("int8")


def layer(x, filters, kernel, target, name, *, low=0, residual=None, groups=1, **options):
    """In the target's arithmetic. The tutorial's device cannot add, so its host adds a residual."""
    rng, depth = np.random.default_rng(filters + kernel), x.shape[1] // groups
    weights = dsl.constant(rng.integers(-128, 128, (filters, depth, kernel, kernel), np.int8))
    bias = dsl.constant(rng.integers(-3000, 3000, filters, np.int32))
    options = {"padding": kernel // 2, "groups": groups, **options}
    sums = ops.conv(x, weights, bias, out_dtype="int32", name=f"{name}_sum", **options)
    shift = 6 + int(math.log2(depth * kernel**2) / 2)

    def stage(f, name=name):
        return dsl.compute(sums.shape, lambda *i: f(i), name=name)

    if target == "minitpu" and residual is None:
        return stage(lambda i: rescale(sums[i], 1 << 20, 20 + shift, low))
    if target == "minitpu":
        scaled = stage(lambda i: rescale(sums[i], 1 << 20, 20 + shift, -128), f"{name}_scaled")
        return stage(lambda i: clipped(scaled[i].astype("int32") + residual[i], low))
    if residual is None:
        return stage(lambda i: clipped(sums[i] >> shift, low))
    return stage(lambda i: clipped((sums[i] >> shift) + residual[i].astype("int32"), low))


def block(target, channels, inner, size, *, depthwise=False, batch=1, **window):
    """1x1, 3x3 and 1x1, as in ResNet-50 or with a depthwise window as in MobileNet-v2."""
    x = dsl.placeholder((batch, channels, *size), "int8", name="x")
    a = layer(x, inner, 1, target, "a")
    b = layer(a, inner, 3, target, "b", groups=inner if depthwise else 1, **window)
    residual = x if b.shape[2:] == x.shape[2:] else None
    return x, layer(b, channels, 1, target, "c", low=-128 * depthwise, residual=residual)


def activation_bytes(trace, device):
    total = 0
    for word in trace.instructions:
        instruction = device.instructions.get(word.name)
        for operand in instruction.operands if instruction else ():
            place, size = word.operands.get(operand.name), operand.tensor.bytes
            if place is not None and place.name not in (*device.memories, "weights"):
                total += value_of(size, {var: word.operands[var.name] for var in size.vars})
    return total


def measure(case):
    """Prints its rows, and returns whether all met their targets."""
    name, target = case.split(":")
    x, y = block(target, **BLOCKS[name])
    data = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    mod = opsched.Module([x], [y], target=TARGETS[target](), fuse=True)
    apart = mod.compile().trace(data)
    mod.merge_chains()
    chained = mod.compile().trace(data)

    reason = next(own.reason for own in mod.blocks() if own.placement == "device")
    print(f"{name} on {target}: {reason.partition('; ')[2]}")
    moved = [activation_bytes(trace, mod.target) for trace in (apart, chained)]
    figures = {"activation bytes": moved} | {
        key: [getattr(trace, key) for trace in (apart, chained)]
        for key in ("dram_bytes", "device_cycles", "cycles")
    }
    for key, (before, after) in figures.items():
        print(f"  {key:17}{before:>12,} one by one {after:>12,} chained {after / before:>5.0%}")
    on_cpu = mod.retarget("cpu").compile()(data)
    rows = {
        "both give the CPU's bits": all((t.outputs["c"] == on_cpu).all() for t in (apart, chained)),
        f"activation traffic <= {MOST:.0%}": moved[1] <= MOST * moved[0],
    }
    for text, met in rows.items():
        print(f"  {'ok    ' if met else 'MISSED'}  {text}", flush=True)
    return all(rows.values())


def main():
    cases = [f"{name}:{target}" for target in TARGETS for name in BLOCKS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=cases, choices=cases, metavar="BLOCK:TARGET")
    met = [measure(case) for case in parser.parse_args().only]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
