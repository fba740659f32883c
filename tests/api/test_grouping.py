"""Merging and splitting op-blocks through their handles."""

import numpy as np
import pytest

import opsched
from opsched import dsl, ops, vdevice

X = np.arange(-9, 11, dtype="int32")


def blocks(mod):
    return [block.symids for block in mod.blocks()]


def row():
    """Three blocks in a row, of which the last also reads the first."""
    x = dsl.placeholder((dsl.var("n"),), "int32", name="x")
    a = dsl.stop_fusion(dsl.compute(x.shape, lambda i: x[i] * 3, name="a"))
    b = dsl.compute(x.shape, lambda i: a[i] + 1, name="b")
    c = dsl.stop_fusion(dsl.compute(x.shape, lambda i: b[i] * b[i], name="c"))
    return opsched.Module([x], [dsl.compute(x.shape, lambda i: c[i] - a[i], name="d")])


EXPECTED = (X * 3 + 1) ** 2 - X * 3


def test_a_stage_is_attached_across_a_former_boundary():
    mod = row()
    s = mod.get_op_schedule("main", "d")
    assert s.merge(mod.get_op_schedule("main", "b")) is s is mod.get_op_schedule("main", "c")
    assert blocks(mod) == [("a",), ("b", "c", "d")]
    outer, _ = s["d"].split(s["d"].op.axis[0], factor=8)
    s["c"].compute_at(s["d"], outer)
    s["b"].compute_inline()
    assert (mod.compile()(X) == EXPECTED).all()
    assert [block.name for block in mod.check(X).blocks if block.agrees] == ["a", "d"]
    assert mod.show_schedule_tree().source != row().show_schedule_tree().source


def test_a_split_takes_what_its_stage_needs():
    mod = row()
    first, rest = mod.get_op_schedule("main", "a").merge("c", "d").split_after("b")
    assert blocks(mod) == [("a", "b"), ("c", "d")]
    assert [stage.symid for stage in (*first, *rest)] == list("abcd")
    assert (mod.compile()(X) == EXPECTED).all()


def test_scripts_replay_on_a_new_module_and_on_their_own():
    mod = row()
    _, s = mod.get_op_schedule("main", "b").split_after("b")
    s.merge("d").auto()
    for text in (mod.script(), s.script()):
        for other in (row(), mod):
            exec(text, {"mod": other})
            assert blocks(other) == [("a",), ("b",), ("c", "d")]
            assert other.get_op_schedule("main", "d").lower() == s.lower()


def test_stale_handles():
    mod = row()
    s, other = mod.get_op_schedule("main", "a"), mod.get_op_schedule("main", "b")
    stage, untouched = other["b"], mod.get_op_schedule("main", "d")
    s.merge(other)
    for use in (other.lower, other.reset, other.auto, stage.compute_inline, lambda: s.merge(other)):
        with pytest.raises(opsched.ScheduleError, match="gone since the merge at test_grouping"):
            use()
    s.split_after("a")
    with pytest.raises(opsched.ScheduleError, match="gone since the split"):
        s["a"]
    assert untouched is mod.get_op_schedule("main", "d")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda mod, s: s.merge("d"), "in a cycle, through (a, c|c, a)"),
        (lambda mod, s: s.merge("x"), "'x' is not a stage of main"),
        (lambda mod, s: s.merge(3), "3 is not a stage of main"),
        (lambda mod, s: s.merge(row().get_op_schedule("main", "b")), "another function or module"),
        (lambda mod, s: s.merge("b", "d"), "op-block of d has steps"),
        (lambda mod, s: s.split_after("a"), "nothing in it comes after a"),
        (lambda mod, s: s.split_after("b"), "b is in another op-block"),
        (lambda mod, s: mod.regroup("main", [["a", "b"], ["b"]]), "b is in two groups"),
        (lambda mod, s: mod.regroup("main", ["a", "b"]), "a list of lists"),
    ],
)
def test_a_refusal_changes_nothing(step, cause):
    mod = row()
    last = mod.get_op_schedule("main", "d")["d"]
    last.parallel(last.op.axis[0])
    s, before = mod.get_op_schedule("main", "a"), (blocks(mod), mod.script())
    with pytest.raises(opsched.ScheduleError, match=cause):
        step(mod, s)
    assert (blocks(mod), mod.script()) == before
    assert s is mod.get_op_schedule("main", "a")


def test_an_extern_stays_apart():
    x = dsl.placeholder((4,), "int32", name="x")
    a = dsl.compute(x.shape, lambda i: x[i] + 1, name="a")
    outside = dsl.extern(x.shape, [a], lambda inputs, outputs: None, name="outside")
    mod = opsched.Module([x], [dsl.compute(x.shape, lambda i: outside[i] * 2, name="b")])
    s = mod.get_op_schedule("main", "a")
    with pytest.raises(opsched.ScheduleError, match="outside is an extern stage"):
        s.merge("outside")
    with pytest.raises(opsched.ScheduleError, match="one side of the extern"):
        s.merge("b")


def test_a_scan_stays_whole():
    x = dsl.placeholder((20, 1), "int32", name="x")
    state = dsl.placeholder(x.shape, "int32", name="state")
    init = dsl.compute((1, 1), lambda _, j: x[0, j], name="init")
    update = dsl.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j], name="update")
    sums = dsl.scan(init, update, state, name="sums")
    mod = opsched.Module([x], [dsl.compute(x.shape, lambda t, j: -sums[t, j], name="y")])
    with pytest.raises(opsched.ScheduleError, match="init is a part of sums"):
        mod.regroup("main", [["init"]])
    mod.get_op_schedule("main", "y").split_after("init")
    assert blocks(mod)[1] == ("y",)
    assert (mod.compile()(X[:, None])[:, 0] == -X.cumsum()).all()


def test_on_an_accelerator():
    rng = np.random.default_rng(0)
    y = x = dsl.placeholder((8, 16), "int8", name="x")
    expected = data = rng.integers(-128, 128, x.shape, np.int8)
    for name in "pq":
        w = rng.integers(-128, 128, (16, 16), np.int8)
        sums = ops.matmul(y, dsl.constant(w), out_dtype="int32", name=f"{name}_sums")
        scaled = lambda *i, sums=sums: dsl.clip(sums[i] >> 8, 0, 127).astype("int8")
        y = dsl.compute(x.shape, scaled, name=name)
        expected = np.clip(expected.astype("int32") @ w >> 8, 0, 127)
    mod = opsched.Module([x], [y], target=vdevice.get("rocc8", pes=2), fuse=True)
    s, other = mod.get_op_schedule("main", "p"), mod.get_op_schedule("main", "q")
    with pytest.raises(opsched.ScheduleError, match="from mid_a, and op-blocks pass"):
        s.split_after("p_sums.sums")
    s.place(1)
    with pytest.raises(opsched.ScheduleError, match="different places"):
        s.merge(other)
    other.place(1)
    s.merge(other)
    assert [(block.placement, block.where) for block in mod.blocks()] == [("device", "vPE 1")]
    assert (mod.compile()(data) == expected).all()
