"""Reductions against NumPy."""

from functools import partial

import numpy as np
import pytest
from operator_checks import agrees, numbers

from opsched import dsl, ops
from opsched.errors import ShapeError

REFERENCES = {name: getattr(np, name) for name in ("sum", "prod", "max", "min", "mean")} | {
    "sum_square": lambda x, **along: np.sum(x * x, **along),
    "l1_norm": partial(np.linalg.vector_norm, ord=1),
    "l2_norm": np.linalg.vector_norm,
    "log_sum": lambda x, **along: np.log(np.sum(x, **along)),
    "logsumexp": lambda x, **along: np.log(np.sum(np.exp(x), **along)),
}


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("axis", [None, 1, (-1, 0)])
@pytest.mark.parametrize("name", REFERENCES)
def test_reductions(name, axis, keepdims):
    x = np.abs(numbers(2, 3, 4)) - np.float32(0.25)
    expected = REFERENCES[name](x, axis=axis, keepdims=keepdims)
    agrees(lambda a: getattr(ops, name)(a, axis, keepdims), [x], expected)


def test_all_and_any():
    x = np.int8([[0, 0], [0, 3], [-1, 2]])
    agrees(lambda a: [ops.all(a, 1), ops.any(a, 1)], [x], [x.all(1), x.any(1)])


def test_no_axes_and_no_elements():
    x, empty = numbers(3), numbers(2, 0)
    agrees(lambda a: [ops.sum_square(a, []), ops.logsumexp(a, [])], [x], [x * x, x])
    for name, value in {"sum": 0, "prod": 1, "max": -np.inf, "logsumexp": -np.inf}.items():
        agrees(partial(getattr(ops, name), axis=1), [empty], np.full(2, value, "float32"))


def test_means_do_not_overflow_the_type():
    agrees(ops.mean, [np.full(100, 6e4, "float16")], np.float16(6e4), compiled=True)
    agrees(ops.mean, [np.int8([-100, -100, -101])], np.int8(-100))


def test_logsumexp_keeps_large_small_and_infinite_values():
    x = np.float32([[1000, 1000], [0, -30], [-np.inf, -np.inf], [np.inf, 1], [np.nan, 0]])
    got = dsl.evaluate(ops.logsumexp(dsl.constant(x), 1))
    np.testing.assert_allclose(got, [1000 + np.log(2), np.exp(-30), -np.inf, np.inf, np.nan], 1e-6)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_positions_of_the_first_and_the_last(name):
    x, find, operator = numbers(4, 9, dtype="int8") % 3, getattr(np, name), getattr(ops, name)
    agrees(
        lambda a: [operator(a), operator(a, 0, True), operator(a, 1, False, True, "int64")],
        [x],
        [np.int32(find(x)), np.int32(find(x, 0, keepdims=True)), 8 - find(x[:, ::-1], 1)],
        compiled=True,
    )


def test_bad_axes_are_refused():
    x = dsl.placeholder((2, 0))
    with pytest.raises(ShapeError, match="sum has no axis 2 in a tensor of rank 2"):
        ops.sum(x, 2)
    with pytest.raises(ShapeError, match="an axis twice"):
        ops.max(x, [1, -1])
    with pytest.raises(ShapeError, match="no element"):
        ops.argmax(x, 1)


def test_the_last_position_in_an_unsigned_type():
    last = lambda a: ops.argmax(a, select_last_index=True, dtype="uint32")
    agrees(last, [np.float64([5, 1, 5, 2])], np.uint32(2))
