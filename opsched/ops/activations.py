"""Activation functions. Half floats are computed in float32 and rounded once."""

import math
from collections.abc import Callable
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.define import tensors_from
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops.broadcast import elementwise
from opsched.ops.operands import one_of, widened
from opsched.ops.shapes import along


def _activation(x: Tensor, name: str, function: Callable[[Expr], Expr]) -> Tensor:
    tensors_from([x], f"what {name} takes")
    dtype = x.dtype if dtypes.is_float(x.dtype) else "float32"
    return elementwise(lambda v: function(widened(v.astype(dtype))).astype(dtype), x, name=name)


def _softplus(x: Expr) -> Expr:
    return dsl.max(x, 0) + dsl.log1p(dsl.exp(-dsl.abs(x)))  # type: ignore[no-any-return]


def _elu(x: Expr, alpha: float) -> Expr:
    return dsl.if_then_else(x < 0, alpha * dsl.expm1(x), x)


def relu(x: Tensor, name: str = "relu") -> Tensor:
    """`max(x, 0)`."""
    return elementwise(dsl.max, x, 0, name=name)


def leaky_relu(x: Tensor, alpha: float = 0.01, name: str = "leaky_relu") -> Tensor:
    """`alpha * x` below zero, else `x`."""
    return _activation(x, name, lambda v: dsl.if_then_else(v < 0, v * alpha, v))


def prelu(x: Tensor, slope: Any, axis: int | None = 1, name: str = "prelu") -> Tensor:
    """`slope * x` below zero, else `x`. `slope` runs along `axis`; with None it is broadcast."""
    tensors_from([x], f"what {name} takes")
    if axis is not None:
        slope = along(slope, axis, x.ndim, f"{name}.slope")
    return elementwise(lambda v, s: dsl.if_then_else(v < 0, v * s, v), x, slope, name=name)


def thresholded_relu(x: Tensor, alpha: float = 1.0, name: str = "thresholded_relu") -> Tensor:
    """`x` above `alpha`, else 0."""
    return _activation(x, name, lambda v: dsl.if_then_else(v > alpha, v, 0))


def elu(x: Tensor, alpha: float = 1.0, name: str = "elu") -> Tensor:
    """`alpha * (exp(x) - 1)` below zero, else `x`."""
    return _activation(x, name, lambda v: _elu(v, alpha))


def selu(
    x: Tensor,
    alpha: float = 1.6732632423543772,
    gamma: float = 1.0507009873554805,
    name: str = "selu",
) -> Tensor:
    """`gamma * elu(x, alpha)`."""
    return _activation(x, name, lambda v: gamma * _elu(v, alpha))


def celu(x: Tensor, alpha: float = 1.0, name: str = "celu") -> Tensor:
    """`alpha * (exp(x / alpha) - 1)` below zero, else `x`."""
    return _activation(x, name, lambda v: dsl.if_then_else(v < 0, alpha * dsl.expm1(v / alpha), v))


def sigmoid(x: Tensor, name: str = "sigmoid") -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _activation(x, name, dsl.sigmoid)


def hard_sigmoid(
    x: Tensor, alpha: float = 0.2, beta: float = 0.5, name: str = "hard_sigmoid"
) -> Tensor:
    """`alpha * x + beta`, kept within 0 and 1."""
    return _activation(x, name, lambda v: dsl.clip(v * alpha + beta, 0, 1))


def swish(x: Tensor, alpha: float = 1.0, name: str = "swish") -> Tensor:
    """`x * sigmoid(alpha * x)`, which by default is SiLU."""
    return _activation(x, name, lambda v: v * dsl.sigmoid(v if alpha == 1 else v * alpha))


def hard_swish(x: Tensor, name: str = "hard_swish") -> Tensor:
    """`x * hard_sigmoid(x, 1 / 6, 0.5)`."""
    return _activation(x, name, lambda v: v * dsl.clip(v * (1 / 6) + 0.5, 0, 1))


def gelu(x: Tensor, approximate: str = "none", name: str = "gelu") -> Tensor:
    """`x` times the normal distribution's CDF at `x`, exact or by the `"tanh"` formula."""
    one_of(approximate, ("none", "tanh"), f"the approximate of {name}")

    def curve(v: Expr) -> Expr:
        if approximate == "none":
            return dsl.erf(v * math.sqrt(0.5))
        return dsl.tanh((v + v * v * v * 0.044715) * math.sqrt(2 / math.pi))

    return _activation(x, name, lambda v: v * 0.5 * (curve(v) + 1))


def softplus(x: Tensor, name: str = "softplus") -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return _activation(x, name, _softplus)


def softsign(x: Tensor, name: str = "softsign") -> Tensor:
    """`x / (1 + abs(x))`."""
    return _activation(x, name, lambda v: v / (1 + dsl.abs(v)))


def mish(x: Tensor, name: str = "mish") -> Tensor:
    """`x * tanh(softplus(x))`."""
    return _activation(x, name, lambda v: v * dsl.tanh(_softplus(v)))
