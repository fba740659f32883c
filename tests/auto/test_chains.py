"""Layers that pass their results on chip, and weights that are fetched during earlier work."""

import numpy as np
import pytest
from accelerated import integers
from chains import BLOCKS, TARGETS, activation_bytes, block, clipped, layer, measure

import opsched
from opsched import dsl, ops, vdevice


def merged(x, y, target):
    mod = opsched.Module([x], [y], target=target, fuse=True)
    first, *others = (own.symids[-1] for own in mod.blocks())
    return mod, mod.get_op_schedule("main", first).merge(*others)


def traced(mod, x, y, shape=None):
    """Its values must be the reference's, and not all alike."""
    data = integers(shape or x.shape, "int8")
    trace = mod.compile().trace(data)
    (expected,) = dsl.evaluate([y], {"x": data})
    np.testing.assert_array_equal(*trace.outputs.values(), expected)
    assert len(np.unique(expected)) > 16
    return trace


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("target", "rows", "options"),
    [
        ("rocc8", 24, {"inner": 16, "size": (9, 12), "depthwise": True}),
        ("minitpu", 10, {"inner": 20, "size": (9, 9), "strides": 2, "batch": 2}),
        slow("rocc8", 1, {"inner": 20, "size": (19, 7), "batch": 2}),
        slow("rocc8", 16, {"inner": 16, "size": (11, 15), "strides": 2, "depthwise": True}),
        slow("rocc8", 16, {"inner": 8, "size": (11, 12), "dilation": 2, "padding": 0}),
        slow("rocc8", 40, {"inner": 8, "size": (5, 37)}),
        slow("minitpu", 22, {"inner": 48, "size": (7, 11), "depthwise": True}),
    ],
)
def test_a_block_in_bands_moves_only_its_input_and_its_result(target, rows, options):
    x, y = block(target, 12, **options)
    mod, s = merged(x, y, TARGETS[target]())
    s.chain(rows)
    stored = {w.stage for w in traced(mod, x, y).instructions if w.name == "store"}
    assert len(stored) == 1


@pytest.mark.slow
def test_a_merged_block_chains_by_itself_and_its_script_replays():
    x, y = block("rocc8", 32, 16, (8, 8))
    apart, mod = (opsched.Module([x], [y], target=TARGETS["rocc8"](), fuse=True) for _ in "ab")
    (s,) = mod.merge_chains()
    assert "it keeps a in input_a and b in input_a" in mod.blocks()[-1].reason
    before, after = (activation_bytes(traced(own, x, y), mod.target) for own in (apart, mod))
    assert after == 3 * 32 * 8 * 8 < before
    s.auto()
    exec(mod.script(), {"mod": apart})
    assert apart.get_op_schedule("main", "c").lower() == s.lower()


@pytest.mark.slow
def test_two_windows_and_padding_that_a_product_tests_for():
    x = dsl.placeholder((dsl.var("batch"), 8, 14, 12), "int8", name="x")
    a, w = layer(x, 16, 3, "rocc8", "a"), dsl.constant(integers((8, 16, 3), "int8"))
    c, r = dsl.reduce_axis((0, 16), name="c"), dsl.reduce_axis((0, 3), name="r")

    def total(n, f, i, j):
        inside = (i + r >= 1) & (i + r <= 14)
        value = dsl.if_then_else(inside, a[n, c, i + r - 1, j], dsl.const(-7, "int8"))
        return dsl.sum(value.astype("int32") * w[f, c, r].astype("int32"), axis=[c, r])

    sums = dsl.compute(x.shape, total, name="sums")
    b = dsl.compute(x.shape, lambda *i: clipped(sums[i] >> 8, -128), name="b")
    y = layer(b, 8, 3, "rocc8", "y")
    mod = opsched.Module([x], [y], target=TARGETS["rocc8"]())
    mod.get_op_schedule("main", "y").chain(24)
    trace = traced(mod, x, y, (2, 8, 14, 12))
    assert len({w.stage for w in trace.instructions if w.name == "store"}) == 1


@pytest.mark.parametrize(
    ("device", "why"),
    [
        ({}, "no instruction brings it from out_b to feature"),
        ({"loopback": True, "input_bytes": 1024}, "a takes [0-9,]+ of the 1,024 bytes of input_a"),
    ],
)
def test_what_cannot_stay_on_chip_passes_through_dram_or_is_refused(device, why):
    x = dsl.placeholder((1, 8, 6, 16), "int8", name="x")
    y = layer(layer(x, 32, 1, "rocc8", "a"), 8, 3, "rocc8", "b")
    mod, s = merged(x, y, vdevice.get("rocc8", **device))
    with pytest.raises(opsched.ScheduleError, match=why):
        s.chain()
    assert not s.state.steps
    assert "a passes through DRAM" in mod.blocks()[0].reason


def test_requests_that_cannot_be_met():
    x, y = block("rocc8", **BLOCKS["bottleneck"])
    _, s = merged(x, y, TARGETS["rocc8"]())
    with pytest.raises(opsched.ScheduleError, match="3,136 rows, a takes 215,296 of the 65,536"):
        s.chain(56 * 56)
    with pytest.raises(opsched.ScheduleError, match="rows is 0"):
        s.chain(0)
    with pytest.raises(opsched.ScheduleError, match="not the result of a product"):
        s.cache_operand("a_sum.sum.sums")
    with pytest.raises(opsched.ScheduleError, match="reads another's result"):
        s.split_after("a")[0].chain()


def test_a_result_that_others_need_is_stored():
    x = dsl.placeholder((1, 8, 4, 8), "int8", name="x")
    a = layer(x, 8, 1, "rocc8", "a")
    y = layer(a, 8, 3, "rocc8", "b", residual=a)
    mod, _ = merged(x, y, TARGETS["rocc8"]())
    assert "a passes through DRAM: more than one" in mod.blocks()[0].reason
    assert not mod.retarget(mod.target).merge_chains()


@pytest.mark.parametrize(
    ("target", "earlier"), [("rocc8", "a"), slow("rocc8", "pooled"), slow("gemmini", "pooled")]
)
def test_weights_arrive_during_earlier_work(target, earlier):
    x = dsl.placeholder((1, 64, 8, 8), "int8", name="x")
    a = layer(x, 32, 3, "rocc8", "a")
    if earlier == "pooled":
        y = layer(ops.max_pool(a, 2, 2, name="pooled"), 64, 4, "rocc8", "b", padding=0)
    else:
        y = layer(a, 256, 2, "rocc8", "b", padding=0, strides=6)
    apart = traced(opsched.Module([x], [y], target=target, fuse=True), x, y)
    mod, _ = merged(x, y, target)
    assert f"during {earlier}" in mod.blocks()[0].reason
    # Its weights are 32 KiB, and the bus moves 8 or 16 bytes in a cycle.
    assert traced(mod, x, y).cycles < apart.cycles - 32 * 1024 // 16 // 2


def test_compute_during_on_the_cpu():
    x = dsl.placeholder((10,), "int32", name="x")
    a, b = (
        dsl.compute((n,), lambda i, n=n: x[i] * n, name=name) for name, n in (("a", 3), ("b", 10))
    )
    y = dsl.compute((10,), lambda i: a[i % 3] + b[i], name="y")
    mod = opsched.Module([x], [y])
    s = mod.get_op_schedule("main", "y")
    s["b"].compute_during(s["a"], s["a"].op.axis[0])
    data = np.arange(10, dtype="int32")
    assert (mod.compile()(data) == data[data % 3] * 3 + data * 10).all()
    s["b"].compute_during(s["y"], s["y"].op.axis[0])
    with pytest.raises(opsched.ScheduleError, match="y needs it before that ends"):
        s.lower()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["bottleneck:rocc8", "inverted:rocc8"])
def test_real_blocks_meet_their_target(case):
    assert measure(case)
