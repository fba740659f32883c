"""Models on several vPEs of rocc8 and on a CPU's threads, and the time that planning takes.

python benchmarks/vpes.py [--only resnet50 pipeline inception lstm cpu planning] [--folder FOLDER]

Cycles are modelled, and include the host's work. With --timing-only no values are simulated, so no
bits are compared. model_files.py makes the files.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from model_files import FOLDER, existing

import opsched
from opsched import dsl, vdevice
from opsched.graph.program import planned_vpes
from opsched.graph.tasks.assignment import Task, best_assignment
from opsched.graph.waits import Ordering

ALONE = 1, None


def report(text, met):
    print(f"  {'ok    ' if met else 'MISSED'}  {text}", flush=True)
    return met


def random_inputs(mod):
    rng = np.random.default_rng(0)
    return [
        (rng.normal(size=[n if type(n) is int else 1 for n in t.shape]) * scale).astype(t.dtype)
        for t in mod.signature().inputs
        for scale in [30 if t.dtype == "int8" else 1]
    ]


def on(mod, pes):
    return mod.retarget(vdevice.get("rocc8", pes=pes))


def modelled(mod, plans, *, values):
    """The costs of each (vPEs, spread), and whether all give the same bits."""
    inputs, runs = random_inputs(mod), []
    targets = {pes: on(mod, pes) for pes in {pes for pes, _ in plans}}
    for pes, spread in plans:
        own, sizes = targets[pes], dict.fromkeys(mod.signature().sizes, 1)
        run = (
            own.compile(spread=spread).trace(*inputs)
            if values
            else own.estimate(sizes, spread=spread)
        )
        used = (
            f"{len(run.blocks):,} tasks, {run.dram_bytes / 1e6:.1f} MB of DRAM traffic, "
            f"{run.memory_bytes['workspace'] / 1e6:.1f} MB of workspace"
        )
        print(f"  pes={pes}, spread={spread!r}: {run.cycles:,} cycles, {used}", flush=True)
        runs.append(run)
    if not values:
        return runs, True
    first, *others = ([*run.outputs.values()] for run in runs)
    same = all(all(map(np.array_equal, first, other)) for other in others)
    return runs, report("the same bits as on one vPE", same)


def print_bounds(run, pes):
    """What no order of these tasks can beat."""
    device = vdevice.get("rocc8", pes=pes)
    host, shared = device.vpes[0].host, device.interconnect
    words = sum(len(task.words) for task in run.blocks)
    bounds = {
        "cores": (run.host_elements * host.element_cycles + words * host.issue_cycles) // pes,
        "matrix units": run.busy["gemm"] // pes,
        "channels": run.dram_bytes // (shared.channels * shared.channel_bytes),
    }
    print("  lower bounds: " + ", ".join(f"{name} {cycles:,}" for name, cycles in bounds.items()))


def quantized(name, options, **shapes):
    path = existing([name], options.folder)[name]
    return opsched.quantize(opsched.from_onnx(path, shapes=shapes or None), global_scale=8.0)


def resnet50(options):
    mod = quantized("resnet50", options, batch=1)
    (one, four), same = modelled(mod, [ALONE, (4, "tiles")], values=options.values)
    gain = one.cycles / four.cycles
    return report(f"4 vPEs take {gain:.2f}x fewer cycles than 1, of 3.2x", gain >= 3.2) and same


def pipeline(options, images=64):
    """Timing only. One vPE takes the whole batch layer by layer, or an image at a time."""
    (single,), _ = modelled(quantized("resnet50", options, batch=1), [ALONE], values=False)
    mod = quantized("resnet50", options, batch=images)
    (batched, staged), _ = modelled(mod, [ALONE, (4, "pipeline")], values=False)
    gain = min(batched.cycles, images * single.cycles) / staged.cycles
    return report(f"4 stages have {gain:.2f}x the throughput of 1 vPE, of 3.6x", gain >= 3.6)


def against_barriers(mod, options):
    plans = [*[ALONE] * options.values, (16, "barriers"), (16, "tiles")]
    (*_, baseline, ours), same = modelled(mod, plans, values=options.values)
    print_bounds(ours, 16)
    return ours.cycles / baseline.cycles, same


def inception(options):
    ratio, same = against_barriers(quantized("light_inception_v1", options), options)
    return report(f"{ratio:.3f} of the baseline's cycles, of 0.667", ratio <= 2 / 3) and same


def lstm(options, layers=4, hidden=64, steps=32):
    """Unrolled, with int8 products on the device and float activations on the host."""
    rng = np.random.default_rng(0)
    x = dsl.placeholder((steps, hidden), "int8", name="x")

    def cell(below, h, c, w):
        def joined(_, k):
            return dsl.if_then_else(k < hidden, below(k), h[0, k - hidden] if h else 0)

        both = dsl.compute((1, 2 * hidden), lambda *i: joined(*i).astype("int8"), name="both")
        k = dsl.reduce_axis((0, 2 * hidden), name="k")
        sums = dsl.compute(
            (1, 4 * hidden),
            lambda i, j: dsl.sum(both[i, k].astype("int32") * w[j, k].astype("int32"), axis=k),
            name="sums",
        )

        def gate(n, j, f=dsl.sigmoid):
            return f(sums[0, n * hidden + j].astype("float32") / 65536)

        def state(_, j):
            return gate(0, j) * gate(1, j, dsl.tanh) + (gate(2, j) * c[0, j] if c else 0.0)

        def result(i, j):
            return (gate(3, j) * dsl.tanh(new[i, j]) * 127).astype("int8")

        new = dsl.compute((1, hidden), state, name="c")
        return dsl.compute((1, hidden), result, name="h"), new

    rows = [lambda k, t=t: x[t, k] for t in range(steps)]
    for _ in range(layers):
        w = dsl.constant(rng.integers(-128, 128, (4 * hidden, 2 * hidden), np.int8), name="w")
        h = c = None
        for t in range(steps):
            h, c = cell(rows[t], h, c, w)
            rows[t] = lambda k, h=h: h[0, k]
    ratio, same = against_barriers(opsched.Module([x], [h], fuse=True), options)
    print(f"          {ratio:.3f} of the baseline's cycles")
    return same


def two_recurrences(steps=32768, width=16):
    """Each is one long chain, with too little in a step for a parallel loop."""
    x, ends = dsl.placeholder((steps, width), "float32", name="x"), []
    for name, decay in (("fast", 0.5), ("slow", 0.9)):
        state = dsl.placeholder(x.shape, "float32", name="state")
        first = dsl.compute((1, width), lambda _, i: x[0, i], name="first")
        step = dsl.compute(
            x.shape, lambda t, i, s=state, a=decay: dsl.tanh(s[t - 1, i] * a + x[t, i]), name="step"
        )
        ends.append(dsl.scan(first, step, state, name=name))
    return opsched.Module([x], ends)


def cpu(options, rounds=7):
    """Timed. `None` runs the blocks in order, each with its own parallel loops."""
    path = existing(["light_inception_v1"], options.folder)["light_inception_v1"]
    met = []
    for title, mod in {
        "two recurrences": two_recurrences(),
        "Inception v1": opsched.from_onnx(path),
    }.items():
        inputs = random_inputs(mod)
        built = {
            way: mod.compile(threads=2, spread=way) for way in (None, "auto", "blocks", "tiles")
        }
        times = [[exe.time(*inputs) for exe in built.values()] for _ in range(rounds)]
        ms = dict(
            zip(
                built,
                (1e3 * statistics.median(own) for own in zip(*times, strict=True)),
                strict=True,
            )
        )
        print(f"  {title}: " + ", ".join(f"{way} {n:.3f} ms" for way, n in ms.items()))
        same = built["auto"].source == built[None].source
        verdict = "is the same C" if same else f"takes {ms['auto'] / ms[None]:.2f} of the time"
        met.append(report(f"the default {verdict}", same or ms["auto"] <= ms[None]))
    return all(met)


def assigning(count, vpes):
    """Only assigning tasks and finding their waits. Each reads three tiles of the layer before."""
    cycles = np.random.default_rng(0).integers(500, 1500, count).tolist()
    sources = [[k for k in range(n - vpes - 1, n - vpes + 2) if k >= 0] for n in range(count)]
    every, start = tuple(range(vpes)), time.process_time()
    tasks = [Task(own, every, read) for own, read in zip(cycles, sources, strict=True)]
    turns = best_assignment(tasks).turns
    position = {turn.task: at for at, turn in enumerate(turns)}
    Ordering([t.vpe for t in turns], [[position[k] for k in sources[t.task]] for t in turns])
    return time.process_time() - start


def cutting(count, vpes):
    """A real plan, of a chain of stencils: lowering, cutting, dependences and assignment."""
    y = x = dsl.placeholder((vpes * 4, 64), "int32", name="x")
    for _ in range(count // vpes):
        last = dsl.compute(x.shape, lambda i, j, y=y: y[i, j] ^ y[dsl.max(i - 1, 0), 63 - j] // 3)
        y = dsl.stop_fusion(last)
    mod = opsched.Module([x], [last], target=vdevice.get("rocc8", pes=vpes))
    start = time.process_time()
    planned = planned_vpes(mod._function(None), mod.target, "tiles", 1)
    assert sum(map(len, planned.values())) > 0.9 * count
    return time.process_time() - start


def planning(_, vpes=64):
    met = []
    for title, case in (("drawn tasks", assigning), ("a chain of stencils", cutting)):
        few, many = case(10_000, vpes), case(100_000, vpes)
        text = f"{title}: 10x the tasks take {many / few:.1f}x the time ({many:.1f} s), of 15x"
        met.append(report(text, many <= 15 * few))
    return all(met)


def main():
    cases = {case.__name__: case for case in (resnet50, pipeline, inception, lstm, cpu, planning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(cases), choices=cases)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--timing-only", dest="values", action="store_false")
    options = parser.parse_args()
    met = []
    for name in options.only:
        print(name, flush=True)
        met.append(cases[name](options))
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
