"""Scatter operators against onnxruntime, and against loops where it has no such form."""

from fractions import Fraction

import numpy as np
import pytest
from single_nodes import Fed, assert_agrees, assert_close, noise, ours

import opsched
from opsched import ShapeError, dsl, ops

REDUCTIONS = ["none", "add", "mul", "min", "max"]


def positions(extent, *shape):
    return np.random.default_rng(shape).integers(-extent, extent, shape)


def symbolic(array, prefix):
    return Fed(array, {n: f"{prefix}{n}" for n in range(array.ndim)})


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_scatter_elements(reduction, axis):
    data, shape = noise(4, 5, 6), [3, 5, 4]
    shape[axis] = 11
    indices = positions(data.shape[axis], *shape)
    operands = [symbolic(data, "d"), symbolic(indices, "i"), symbolic(noise(*shape), "u")]
    compiled = (reduction, axis) in [("none", 0), ("add", -1)]
    assert_agrees("ScatterElements", operands, compiled=compiled, axis=axis, reduction=reduction)


def test_the_old_scatter():
    operands = [Fed(noise(4, 5)), Fed(positions(5, 4, 3).astype("int32")), Fed(noise(4, 3))]
    assert_agrees("Scatter", operands, opset=9, axis=1)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_scatter_nd(reduction, depth):
    data, indices = noise(3, 4, 19), positions(3, 2, 6, depth)
    updates = noise(2, 6, *data.shape[depth:])
    operands = [symbolic(data, "d"), Fed(indices, {0: "i"}), symbolic(updates, "u")]
    compiled = (reduction, depth) in [("none", 3), ("max", 1)]
    assert_agrees("ScatterND", operands, compiled=compiled, reduction=reduction)


def test_no_index_means_the_whole_tensor():
    data, updates = noise(2, 3), noise(4, 2, 3)
    operands = [Fed(data), Fed(np.zeros((4, 0), "int64")), Fed(updates)]
    assert_close(ours("ScatterND", operands, reduction="add")[0], data + updates.sum(0))


@pytest.mark.parametrize(
    ("reduction", "ufunc"),
    [
        ("add", np.logical_or),
        ("mul", np.logical_and),
        ("max", np.logical_or),
        ("min", np.logical_and),
    ],
)
def test_bools(reduction, ufunc):
    data, indices, updates = noise(9) > 0, positions(9, 12), noise(12) > 0
    (got,) = ours("ScatterElements", [Fed(data), indices, updates], reduction=reduction)
    ufunc.at(data, indices, updates)
    assert_close(got, data)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "float32"])
def test_a_mean_does_not_overflow(dtype):
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
    pool = np.array([limits.max, limits.max, limits.max - 2, limits.min, 7], dtype)
    rng = np.random.default_rng(0)
    data, updates, indices = rng.choice(pool, 12), rng.choice(pool, 20), positions(12, 20)
    groups = [[old, *updates[indices % 12 == n].tolist()] for n, old in enumerate(data.tolist())]
    means = [sum(map(Fraction, group)) / len(group) for group in groups]
    want = np.array([mean // 1 if "int" in dtype else float(mean) for mean in means], dtype)
    operands = [Fed(data), Fed(indices), Fed(updates)]
    (got,) = ours("ScatterElements", operands, reduction="mean")
    if "int" in dtype:
        assert_close(got, want)
    else:
        assert_close(got / limits.max, want / limits.max, limits.eps)


@pytest.mark.parametrize(("starts", "circular"), [(None, False), ([4, 0], False), ([6, 12], True)])
def test_tensor_scatter(starts, circular):
    cache, update = noise(2, 3, 7, 9), noise(2, 3, 3, 9)
    operands = [Fed(cache, {2: "room"}), Fed(update, {2: "new"}), starts and Fed(np.array(starts))]
    mode = "circular" if circular else "linear"
    (got,) = ours("TensorScatter", operands, compiled=circular, opset=24, mode=mode)
    for b, start in enumerate(starts or [0, 0]):
        cache[b][:, (start + np.arange(3)) % 7] = update[b]
    assert_close(got, cache)


def test_max_unpool():
    indices = np.random.default_rng(0).permutation(2 * 3 * 5 * 7)[:36].reshape(2, 3, 2, 3)
    operands = [Fed(noise(2, 3, 2, 3), [0]), Fed(indices, [0])]
    assert_agrees("MaxUnpool", operands, kernel_shape=[3, 3], strides=[2, 2])


@pytest.mark.parametrize("bad", [5, -6])
def test_an_index_out_of_range_is_shown_as_given(bad):
    with pytest.raises(
        ShapeError, match=rf"index 0 of an update to out0 is {bad}, outside \[0, 5\)"
    ):
        ours("ScatterElements", [Fed(noise(5)), Fed(np.array([bad])), Fed(noise(1))])


@pytest.mark.slow
def test_a_million_updates_of_a_million_elements():
    n = dsl.var("n")
    given = [dsl.placeholder((n,), "int64") for _ in range(3)]
    exe = opsched.Module(given, [ops.scatter_elements(*given, reduction="add")]).compile()
    indices = positions(10**6, 10**6)
    got = exe(np.zeros_like(indices), indices, np.ones_like(indices))
    assert_close(got, np.bincount(indices % 10**6, minlength=10**6))


def floats(*shape):
    return dsl.placeholder(shape)


def ints(*shape):
    return dsl.placeholder(shape, "int64")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.scatter_elements(floats(3), floats(2), floats(2)), "must be integers"),
        (lambda: ops.scatter_elements(floats(3), ints(2), floats(3)), "must have the shape"),
        (lambda: ops.scatter_elements(floats(3), ints(2), ints(2)), "need the type of"),
        (lambda: ops.scatter_elements(floats(3, 2), ints(1, 3), floats(1, 3)), "must fit in"),
        (lambda: ops.scatter_elements(floats(3), ints(2), floats(2), 0, "sum"), "must be one of"),
        (lambda: ops.scatter_nd(floats(3), ints(4, 2), floats(4)), "at most the rank"),
        (lambda: ops.scatter_nd(floats(3, 2), ints(4, 1), floats(4)), "must have 2 dimensions"),
        (lambda: ops.tensor_scatter(floats(3, 2), floats(3, 2)), "which is the batch"),
        (lambda: ops.tensor_scatter(floats(1, 3, 2), floats(1, 4, 2)), "longer than"),
    ],
)
def test_bad_operands(call, message):
    with pytest.raises(ShapeError, match=message):
        call()
