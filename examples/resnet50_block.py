"""Runs ResNet-50's stem and first bottleneck block on a photograph, with pretrained weights.

First in float32 on the CPU, and then the block's three convolutions in int8 on the simulated rocc8.
It needs `pip install ".[examples]"`, and downloads about 100 MB the first time.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from resnet50_data import load_layers, load_photograph
from resnet50_numpy import activations
from safetensors import SafetensorError

import opsched
from opsched import dsl, ops
from opsched.cli.demo import quantized
from opsched.cli.demo.tiled import floor_cycles, schedule_tiled

# 1. What to compute. Images are [y, x, channel], and weights are [output channel, y, x, channel].


def convolution(image, layers, name, stride=1):
    """A convolution's sums, which start from its bias."""
    weights = dsl.constant(layers[name][0], name=f"{name}.weights")
    bias = dsl.constant(layers[name][1], name=f"{name}.bias")
    channels, size, _, depth = weights.shape
    if size > 1:
        image = ops.pad(image, (size // 2, size // 2, 0), name=f"{name}.padded")
    side = (image.shape[0] - size) // stride + 1
    dy, dx = dsl.reduce_axis((0, size), name="dy"), dsl.reduce_axis((0, size), name="dx")
    k = dsl.reduce_axis((0, depth), name="k")
    return dsl.compute(
        (side, side, channels),
        lambda y, x, c: dsl.sum(
            image[y * stride + dy, x * stride + dx, k] * weights[c, dy, dx, k],
            axis=[dy, dx, k],
            init=bias[c],
        ),
        name=f"{name}.sums",
    )


def relu(name, *terms):
    """The ReLU of the sum of some tensors."""
    return dsl.compute(terms[0].shape, lambda *i: dsl.max(sum(t[i] for t in terms), 0), name=name)


def max_pool(image):
    """Over 3x3 windows, at every other pixel. Zeros can pad what comes from a ReLU."""
    padded = ops.pad(image, (1, 1, 0), name="pooled.padded")
    dy, dx = dsl.reduce_axis((0, 3), name="dy"), dsl.reduce_axis((0, 3), name="dx")
    return dsl.compute(
        (image.shape[0] // 2, image.shape[1] // 2, image.shape[2]),
        lambda y, x, c: dsl.max(padded[2 * y + dy, 2 * x + dx, c], axis=[dy, dx]),
        name="pooled",
    )


def define(layers):
    photograph = dsl.placeholder((224, 224, 3), "float32", name="photograph")
    pooled = max_pool(relu("stem", convolution(photograph, layers, "stem", stride=2)))
    reduced = relu("reduce", convolution(pooled, layers, "reduce"))
    spatial = relu("spatial", convolution(reduced, layers, "spatial"))
    expanded = convolution(spatial, layers, "expand")
    block = relu("block", expanded, convolution(pooled, layers, "shortcut"))
    return opsched.Module([photograph], [block])


# 2. How to compute it on the CPU. Nothing here can change the result, beyond rounding.

PIXELS, CHANNELS = 6, 16
"""A tile of sums: twelve AVX2 registers, which leaves four for the operands."""


def schedule_layer(s, result, convolutions):
    """Each tile of sums stays in registers until its ReLU is stored."""
    y, x, c = s[result].op.axis
    x_outer, c_outer, x_inner, c_inner = s[result].tile(x, c, PIXELS, CHANNELS)
    s[result].reorder(y, c_outer, x_outer)
    s[result].parallel(y)
    s[result].unroll(x_inner)
    s[result].vectorize(c_inner)
    for name in convolutions:
        sums = s[f"{name}.sums"]
        sums.compute_at(s[result], x_outer)
        _, x, c = sums.op.axis
        sums.reorder(*sums.op.reduce_axis, x, c)
        sums.unroll(x)
        sums.vectorize(c)
        # A tile then reads its weights in order. They are constants, so this costs a call nothing.
        packed = s.cache_read(f"{name}.weights", "global", [sums])
        s[packed].transform_layout(lambda c, dy, dx, k: (c // CHANNELS, dy, dx, k, c % CHANNELS))


def schedule(mod):
    s = mod.get_op_schedule("main", "block")
    for name in ("stem", "reduce", "spatial"):
        schedule_layer(s, name, [name])
    schedule_layer(s, "block", ["expand", "shortcut"])

    s["pooled.padded"].compute_inline()
    for name in ("spatial.padded", "pooled"):
        y, _, c = s[name].op.axis
        s[name].reorder(*s[name].op.reduce_axis, c)
        s[name].parallel(y)
        s[name].vectorize(c)


def run_in_float(photograph, layers, reference):
    mod = define(layers)
    schedule(mod)
    exe = mod.compile()
    error = np.abs(exe(photograph) - reference["block"]).max() / reference["block"].max()
    seconds = exe.time(photograph)
    macs = sum(w.size * (112 if name == "stem" else 56) ** 2 for name, (w, _) in layers.items())
    print("float32 on the CPU: the stem, the pooling, and the block with its shortcut")
    print(f"  differs from NumPy by at most {error:.1e} of the largest value")
    print(f"  {seconds * 1e3:.1f} ms, {2e-9 * macs / seconds:.0f} GFLOP/s, threads={exe.threads}")
    return error < 1e-4


# 3. The block's convolutions in int8. An integer q with exponent e stands for q * 2**e, so that a
# shift turns one scale into another. Channels differ widely in range, so each has its own exponent.


def exponents(values, axis):
    """The least with which int8 holds each channel. A dead channel borrows a small range."""
    peaks = np.abs(values).max(axis=axis)
    return np.ceil(np.log2(np.maximum(peaks, peaks.max() / 256) / 127))


def to_int8(values):
    return np.clip(np.round(values), -127, 127).astype(np.int8)


def quantize(weights, bias, given, results, lowest):
    """The layer for integers with the exponents `given`, and the exponents of its own results."""
    weights = weights * 2**given
    for_weights, for_results = exponents(weights, (1, 2, 3)), exponents(results, (0, 1))
    # All channels share one shift, so in each either the weights or the results give up some bits.
    shift = int(np.median(for_results - for_weights))
    own = np.maximum(for_weights, for_results - shift)
    integers = to_int8(weights / 2 ** own[:, None, None, None])
    layer = quantized.Layer(integers, np.round(bias / 2**own).astype(np.int32), shift, lowest)
    return layer, own + shift


def run_on_rocc8(layer, values):
    """In opsched/cli/demo/, quantized.py has the definition and tiled.py the schedule."""
    image = dsl.placeholder(values.shape, "int8", name="image")
    product = quantized.convolution(image, layer)
    mod = opsched.Module([image], [product.result], target="rocc8")
    schedule_tiled(mod, product)
    return mod.compile().trace(values)


def run_in_int8(layers, reference):
    print("int8 on rocc8, in modelled cycles: each convolution with its bias, ReLU, shift and clip")
    print("  layer    bit-exact  correlation  device cycles      floor   busy  with host work")
    given = exponents(reference["pooled"], (0, 1))
    values, exact = to_int8(reference["pooled"] / 2**given), True
    for name in ("reduce", "spatial", "expand"):
        # The last ReLU comes after the shortcut is added, so it is no part of that convolution.
        lowest = -127 if name == "expand" else 0
        layer, wanted = quantize(*layers[name], given, reference[name], lowest)
        trace = run_on_rocc8(layer, values)
        result = trace.outputs["result"].reshape(reference[name].shape)
        same = np.array_equal(result, quantized.expected(values, layer))
        correlation = np.corrcoef((result * 2**wanted).ravel(), reference[name].ravel())[0, 1]
        floor = floor_cycles(56 * 56 * layer.weights.size)
        print(
            f"  {name:9}{'yes' if same else 'NO':9}{correlation:13.4f}{trace.device_cycles:15,}"
            f"{floor:11,}{floor / trace.device_cycles:7.1%}{trace.cycles:16,}"
        )
        values, given, exact = result, wanted, exact and same
    return exact


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--weights", type=Path, help="a copy of the model's model.safetensors")
    arguments = parser.parse_args()
    try:
        photograph, layers = load_photograph(arguments.photograph), load_layers(arguments.weights)
    except (OSError, SafetensorError) as error:
        parser.error(str(error))
    reference = activations(photograph, layers)
    right = [run_in_float(photograph, layers, reference), run_in_int8(layers, reference)]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
