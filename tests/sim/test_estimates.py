"""An estimate has exactly the figures of a trace, and needs no values."""

import tracemalloc
from collections import Counter
from dataclasses import replace

import boards
import numpy as np
import pytest
from accelerated import integers, vector_module

import opsched
from opsched import dsl, vdevice, workloads
from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.lower import ir

FIGURES = (
    *("cycles", "device_cycles", "dram_bytes", "energy_pj", "busy", "busy_by_vpe", "counts"),
    *("fences", "host_elements", "words", "blocks", "utilisation", "memory_bytes", "reuse"),
    "traffic",
)


def layers(target, rows=40, width=72):
    rng = np.random.default_rng(0)
    x = y = dsl.placeholder((rows, width), "int8", name="x")
    for n in range(2):
        w = dsl.constant(rng.integers(-9, 9, (width, width)).astype("int8"), name=f"w{n}")
        y = product(y, w, f"y{n}")
    return opsched.Module([x], [y], target=target, fuse=True)


def product(x, w, name):
    k = dsl.reduce_axis((0, w.shape[0]), name="k")
    sums = dsl.compute(
        (x.shape[0], w.shape[1]),
        lambda i, j: dsl.sum(x[i, k].astype("int32") * w[k, j].astype("int32"), axis=k),
        name=f"{name}.sums",
    )
    return dsl.compute(sums.shape, lambda i, j: (sums[i, j] >> 6).astype("int8"), name=name)


def assert_same(estimate, trace):
    for name in FIGURES:
        assert getattr(estimate, name) == getattr(trace, name), name


slow = lambda *values: pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "case",
    [
        "vectors",
        "narrow",
        "gemmini",
        "fpga-vit",
        *map(slow, ["network", "tokens", "signals", "fenced", "two vPEs", "cim"]),
    ],
)
def test_a_written_schedule(case):
    mod, inputs = boards.CASES[case]()
    sizes = dict.fromkeys(mod.signature().sizes, 3 if case == "cim" else 7)
    assert_same(mod.estimate(sizes), mod.compile().trace(*inputs))


@pytest.mark.parametrize(
    ("name", "options", "spread"),
    [
        ("rocc8", {"pes": 6}, "tiles"),
        slow("rocc8", {}, None),
        slow("rocc8", {"pes": 3}, "barriers"),
        slow("rocc8", {"pes": 2, "sync": "tokens"}, "tiles"),
        slow("rocc8", {"pes": 2}, "blocks"),
        slow("gemmini", {}, None),
        slow("cim", {}, None),
    ],
)
def test_an_automatic_schedule(name, options, spread):
    mod = layers(vdevice.get(name, **options))
    trace = mod.compile(spread=spread).trace(np.ones((40, 72), "int8"))
    assert_same(mod.estimate(spread=spread), trace)
    assert sum(block.useful_macs for block in trace.blocks) == 2 * 40 * 72 * 72
    assert all(block.ideal <= block.cycles for block in trace.blocks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "target", "spread"),
    [
        ("resnet-block", {"size": 20}, "gemmini", None),
        ("resnet-block", {"size": 12, "batch": 4}, vdevice.get("rocc8", pes=2), "pipeline"),
        (
            "transformer-block",
            {"tokens": 16, "width": 64, "heads": 2, "hidden": 128},
            "fpga-vit",
            None,
        ),
    ],
)
def test_a_quantized_model(name, sizes, target, spread):
    mod = workloads.get(name, target, **sizes)
    trace = mod.compile(spread=spread).trace(*workloads.sample(name, **sizes).values())
    assert trace.utilisation > 0
    assert_same(mod.estimate(spread=spread), trace)


def test_the_figures_of_a_product():
    """30 x 20 x 44 is padded to 32 x 24 x 48, and rocc8 does 64 multiply-adds a cycle."""
    x = dsl.placeholder((30, 44), "int8", name="x")
    y = product(x, dsl.constant(integers((44, 20), "int8"), name="w"), "y")
    found = opsched.Module([x], [y], target="rocc8", fuse=True).estimate()
    total = lambda name: sum(getattr(block, name) for block in found.blocks)
    assert (total("useful_macs"), total("macs")) == (30 * 20 * 44, 32 * 24 * 48)
    assert total("compulsory_bytes") == 30 * 44 + 44 * 20 + 30 * 20
    assert total("ideal") == -(-30 * 20 * 44 // 64)
    assert total("energy_pj") == found.energy_pj
    assert found.utilisation == 30 * 20 * 44 / (64 * found.cycles)
    assert found.traffic["dram", "input_b"] == found.memory_bytes["input_b"] == 24 * 48
    assert sum(n for route, n in found.traffic.items() if "dram" in route) == found.dram_bytes


def test_the_figures_of_a_vector_operation():
    """Each operand is loaded once, in tiles of 16 rows, and read once; so is the result."""
    found, size = boards.vectors()[0].estimate(), 40 * 32 * 4
    routes = [("dram", "mid_a"), ("dram", "mid_b"), ("mid_a", "out_a"), ("mid_b", "out_a")]
    assert found.traffic == dict.fromkeys([*routes, ("out_a", "dram")], size)
    assert (found.reuse, found.utilisation) == (3 / 2, 0)
    used = {name: n for name, n in found.memory_bytes.items() if n}
    assert used == dict.fromkeys(["mid_a", "mid_b", "out_a"], 16 * 32 * 4)
    assert repr(found).startswith("Estimate of main on rocc8")


def test_its_pictures_are_those_of_a_trace():
    mod, inputs = boards.CASES["gemmini"]()
    estimate, trace = mod.estimate(), mod.compile().trace(*inputs)
    for draw in (lambda x: x.timeline(start=900, stop=1500), lambda x: x.roofline()):
        assert draw(estimate).drawing == draw(trace).drawing


def test_a_long_timeline_is_packed_and_as_busy(monkeypatch):
    history = layers(vdevice.get("rocc8", pes=2)).estimate()._history
    exact = history.lanes_within(0, history.timing.cycles)
    monkeypatch.setattr("opsched.sim.history._MOST_EVENTS", 0)
    for full, lane in zip(exact, history.lanes_within(0, history.timing.cycles), strict=True):
        assert (lane.name, lane.is_host, busy(lane)) == (full.name, full.is_host, busy(full))
        assert (lane.starts[1:] >= lane.ends[:-1]).all()
        assert lane.ends.max(initial=0) == full.ends.max(initial=0)


def busy(lane):
    found = Counter()
    for kind, cycles in zip(lane.kinds, lane.ends - lane.starts, strict=True):
        found[lane.labels[kind]] += cycles
    return found


@pytest.mark.slow
def test_it_holds_no_weights_and_no_arrays():
    side, mod = 1 << 14, layers("cim")
    mod.estimate()
    tracemalloc.start()
    x = dsl.placeholder((8, side), "int8", name="x")
    w = dsl.constant(np.broadcast_to(np.int8(1), (side, side)), name="w")
    y = product(product(x, w, "h"), given := dsl.placeholder(w.shape, "int8", name="v"), "y")
    found = opsched.Module([x, given], [y], target="cim", fuse=True).estimate()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.dram_bytes > 2 * side * side > 10 * peak


def test_symbolic_sizes():
    mod = boards.vectors(dsl.var("rows", min=1, max=500))[0]
    exe = mod.compile()
    for rows in (1, 77):
        data = integers((rows, 32))
        assert_same(mod.estimate({"rows": rows}), exe.trace(data, data))
    for sizes, message in [
        (None, "needs a number for rows"),
        ({"row": 3}, "no symbolic size 'row'"),
        ({"rows": 501}, "from 1 to 500, not 501"),
        ({"rows": 2.0}, "whole number"),
        ([3], "maps the names"),
    ]:
        with pytest.raises(opsched.ShapeError, match=message):
            mod.estimate(sizes)
    with pytest.raises(opsched.UnsupportedError, match="runs on the CPU"):
        mod.retarget("cpu").estimate({"rows": 3})


def test_gathers_scatters_and_extern_stages():
    """Neither extern stage runs, and the scatter counts as making every update."""

    def fail(*_):
        raise AssertionError

    x, at = dsl.placeholder((50, 8), "int32", name="x"), dsl.placeholder((20,), "int32", name="at")
    rows = dsl.compute((20, 8), lambda i, j: x[at[at[i]], j], name="rows")
    update = lambda i, j: ((at[at[i]], j), rows[i, j])
    y = dsl.scatter(x, (20, 8), update, where=lambda i, j: rows[i, j] > 0)
    source = "void first(const int32_t *x, int32_t *y) { y[0] = x[0]; }"
    z = dsl.extern((1,), [y], dsl.CFunction("first", source), name="z")
    trace = (
        opsched.Module([x, at], [z], target="rocc8")
        .compile()
        .trace(np.ones((50, 8), "int32"), np.arange(20, dtype="int32"))
    )
    mod = opsched.Module([x, at], [dsl.extern((1,), [z], fail)], target="rocc8")
    assert (mod.estimate().cycles, mod.estimate().words) == (trace.cycles, trace.words)
    assert trace.host_elements >= 50 * 8 + 20 * 8


@pytest.mark.slow
@pytest.mark.parametrize("pes", [1, 2])
def test_an_error_that_the_sizes_alone_cause_is_raised(pes):
    x = dsl.placeholder((dsl.var("n"),), "int32", name="x")
    squares = lambda i: (i.astype("int64") * i.astype("int64") ^ 1, x[i])
    y = dsl.scatter(dsl.compute((10,), lambda i: x[0]), x.shape, squares, name="y")
    after = dsl.compute((10,), lambda i: -dsl.stop_fusion(y)[i])
    mod = opsched.Module([x], [after], target=vdevice.get("rocc8", pes=pes))
    assert mod.estimate({"n": 4}).host_elements == 10 + 4 + 10
    with pytest.raises(opsched.ShapeError, match=r"an update to y is 17, outside \[0, 10\)"):
        mod.estimate({"n": 5})


def test_a_condition_on_data_holds():
    def unless_zero(kernel):
        first = next(s for s in ir.statements(kernel.body) if isinstance(s, ir.Call)).operands[1]
        start = Load(first.source, (ix.ZERO,) * len(first.indices))
        return replace(kernel, body=(ir.If(start != 0, kernel.body),))

    device = replace(vdevice.get("rocc8"), passes={"tensorize": [unless_zero]})
    mod, ones = (
        vector_module((8, 32), lambda a, b: a + b, target=device)[0],
        np.ones((8, 32), "int32"),
    )
    assert_same(mod.estimate(), mod.compile().trace(ones, ones))
