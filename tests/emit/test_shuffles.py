"""Gathers that become whole vectors and shuffles give the elements that NumPy does."""

import numpy as np
import pytest

import opsched
from opsched import dsl, ops, vdevice


def built(x, y, vector_bytes):
    target = vdevice.get("cpu", vector_bytes=vector_bytes)
    exe = opsched.Module([x], [y], target=target).compile()
    return exe, "OPSCHED_SHUFFLE" in "".join(exe.program.code.sources.values())


def distinct(shape, dtype):
    return np.random.default_rng(0).integers(0, 250, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "vector_bytes"),
    [("float32", 16), ("float32", 32), ("float32", 64), ("uint8", 32), ("int64", 32)],
)
def test_a_transpose_goes_by_squares_and_edges(dtype, vector_bytes):
    x = dsl.placeholder((2, 37, 5, 7), dtype, name="x")
    exe, shuffles = built(x, ops.transpose(x, (0, 2, 3, 1)), vector_bytes)
    data = distinct((2, 37, 5, 7), dtype)
    assert shuffles
    np.testing.assert_array_equal(exe(data), data.transpose(0, 2, 3, 1))


def test_a_read_under_a_condition_is_not_made_early():
    x = dsl.placeholder((16, 16), name="x")
    y = dsl.compute((40, 16), lambda i, j: dsl.if_then_else(i < 13, x[j, i + 3], -1), name="y")
    data = distinct((16, 16), "float32")
    expected = np.concatenate([data.T[3:], np.full((27, 16), -1)])
    np.testing.assert_array_equal(built(x, y, 32)[0](data), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_every_second_element(dtype):
    x = dsl.placeholder((199,), dtype, name="x")
    exe, shuffles = built(x, dsl.compute((100,), lambda i: x[2 * i], name="y"), 32)
    data = distinct(199, dtype)
    assert shuffles
    np.testing.assert_array_equal(exe(data), data[::2])
