"""Activation functions against their formulas in float64."""

import math

import numpy as np
import pytest
from operator_checks import agrees, numbers

from opsched import dsl, ops
from opsched.errors import ShapeError

erf = np.vectorize(math.erf)
logistic = lambda x: (1 + np.tanh(x / 2)) / 2

CASES = [
    (ops.relu, (), lambda x: x.clip(0)),
    (ops.leaky_relu, (0.2,), lambda x: np.maximum(x, 0.2 * x)),
    (ops.thresholded_relu, (0.5,), lambda x: x * (x > 0.5)),
    (ops.elu, (2.0,), lambda x: x.clip(0) + 2 * np.expm1(x.clip(None, 0))),
    (ops.selu, (), lambda x: 1.050701 * (x.clip(0) + 1.6732632 * np.expm1(x.clip(None, 0)))),
    (ops.celu, (2.0,), lambda x: x.clip(0) + 2 * np.expm1(x.clip(None, 0) / 2)),
    (ops.sigmoid, (), logistic),
    (ops.hard_sigmoid, (0.25, 0.4), lambda x: (x / 4 + 0.4).clip(0, 1)),
    (ops.swish, (1.7,), lambda x: x * logistic(1.7 * x)),
    (ops.hard_swish, (), lambda x: x * (x + 3).clip(0, 6) / 6),
    (ops.gelu, (), lambda x: x * (1 + erf(x / 2**0.5)) / 2),
    (ops.gelu, ("tanh",), lambda x: x * logistic((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    (ops.softplus, (), lambda x: np.logaddexp(0, x)),
    (ops.softsign, (), lambda x: x / (1 + abs(x))),
    (ops.mish, (), lambda x: x * np.tanh(np.logaddexp(0, x))),
]


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-5), ("float16", 1e-3)])
def test_activations_hold_for_large_inputs_too(dtype, rtol):
    x = np.append(numbers(30), [0, 200, -200]).astype(dtype)
    expected = [formula(x.astype(float)).astype(dtype) for _, _, formula in CASES]
    every = lambda a: [operator(a, *settings) for operator, settings, _ in CASES]
    agrees(every, [x], expected, rtol=rtol, compiled=dtype == "float32")


def test_prelu_takes_a_slope_for_each_channel_or_one_that_broadcasts():
    x, slope = numbers(2, 3, 3), numbers(3)
    agrees(ops.prelu, [x, slope], np.where(x < 0, x * slope[:, None], x))
    agrees(lambda a, s: ops.prelu(a, s, None), [x, slope], np.where(x < 0, x * slope, x))


def test_an_unknown_approximation_is_refused():
    with pytest.raises(ShapeError, match="is 'fast'"):
        ops.gelu(dsl.placeholder((2,)), "fast")
