"""A CPU's threads as vPEs."""

from functools import cache

import numpy as np
import pytest
from spread import check_export, layer, network

import opsched
from opsched import dsl, ops


def recurrence(x, name, steps):
    """One long chain, which no parallel loop can share out."""
    state = dsl.placeholder((steps, 8), "int32", name=f"{name}_state")
    init = dsl.compute((1, 8), lambda _, i: x[0, i], name=f"{name}_init")
    update = dsl.compute(
        state.shape, lambda t, i: state[t - 1, 7 - i] * ord(name) + x[t, i], name=f"{name}_next"
    )
    return dsl.stop_fusion(dsl.scan(init, update, state, name=name))


def two_chains(steps):
    x = dsl.placeholder((steps, 8), "int32", name="x")
    p, q = (recurrence(x, name, steps) for name in "pq")
    return x, dsl.compute((8,), lambda i: p[steps - 1, i] - q[steps - 1, i], name="y")


def is_side_by_side(exe):
    return "opsched_side_by_side(call, &" in exe.source


def check_calls(exe, x, y, times=20):
    for seed in range(2):
        data = np.random.default_rng(seed).integers(-128, 128, x.shape).astype(x.dtype)
        (expected,) = dsl.evaluate([y], {"x": data})
        for _ in range(times):
            np.testing.assert_array_equal(exe(data), expected)


def test_by_default_only_long_serial_blocks_run_side_by_side():
    x, y = two_chains(60_000)
    mod = opsched.Module([x], [y])
    exe, data = mod.compile(threads=2), np.random.default_rng(0).integers(0, 9, x.shape, np.int32)
    assert is_side_by_side(exe)
    alone = mod.compile(threads=1)
    assert not is_side_by_side(alone)
    np.testing.assert_array_equal(exe(data), alone(data))
    assert len(exe.profile(data, seconds=0)) == 3
    x, y = two_chains(100)
    assert not is_side_by_side(opsched.Module([x], [y]).compile(threads=2))


@pytest.mark.parametrize("threads", [2, pytest.param(1, marks=pytest.mark.slow)])
def test_placed_blocks_run_on_their_threads_or_on_fewer(threads):
    x, y = two_chains(50)
    mod = opsched.Module([x], [y])
    for name, thread in {"p": 2, "q": 1, "y": 0}.items():
        mod.get_op_schedule("main", name).place(thread)
    assert "vPE 2" in mod.summary()
    exe = mod.compile(threads=threads)
    assert is_side_by_side(exe)
    check_calls(exe, x, y)
    assert not is_side_by_side(mod.compile(threads=threads, spread=None))


def test_a_failed_task_ends_the_call_with_its_error():
    x = dsl.placeholder((4,), "int32", name="x")
    p = dsl.stop_fusion(dsl.compute((4,), lambda i: x[x[i]], name="p"))
    y = dsl.compute((4,), lambda i: p[i] + 1, name="y")
    mod = opsched.Module([x], [y])
    mod.get_op_schedule("main", "p").place(1)
    mod.get_op_schedule("main", "y").place(0)
    exe = mod.compile(threads=2)
    with pytest.raises(opsched.ShapeError, match="is 7"):
        exe(np.array([0, 7, 1, 2], np.int32))
    assert exe(np.array([3, 2, 1, 0], np.int32)).tolist() == [1, 2, 3, 4]


@cache
def branches():
    x, _ = network(4, 24)
    a = layer(x, 16, 1, "a")
    left, right = layer(a, 16, 3, "left"), ops.max_pool(a, 3, 1, padding=1, name="right")
    return x, dsl.compute(a.shape, lambda *i: left[i] ^ dsl.stop_fusion(right)[i], name="y")


@pytest.mark.slow
@pytest.mark.parametrize("spread", ["tiles", "barriers", "blocks", "pipeline"])
def test_each_plan_on_threads(spread, tmp_path):
    x, y = branches()
    mod = opsched.Module([x], [y], fuse=True)
    exe = mod.compile(threads=3, spread=spread)
    # The blocks of this graph that could run side by side are few, so "blocks" may find none.
    assert is_side_by_side(exe) or spread == "blocks"
    check_calls(exe, x, y)
    if spread == "tiles":
        assert exe.source.count("opsched_side_by_side(call, &") == 1
        check_export(exe, x, y, tmp_path, options=["--threads", "2"])
        assert mod.check(np.ones(x.shape, x.dtype), threads=2, spread=spread)
