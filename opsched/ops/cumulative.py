"""Running totals along an axis, each from the one before it."""

import math
from collections.abc import Callable
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops.lines import Lines
from opsched.ops.operands import require_floats, working_type
from opsched.ops.rows import Position
from opsched.ops.shapes import reshape


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    name: str = "cumsum",
) -> Tensor:
    """The sum of each element and those before it along `axis`, or in the flattened tensor.

    `exclusive` leaves out the element itself, and `reverse` counts from the end. The sums have
    `dtype`, by default the data's; 16-bit floats are summed in float32.
    """
    return accumulate(data, dsl.add, 0, axis, dtype, exclusive, reverse, name)


def cumprod(
    data: Tensor,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    name: str = "cumprod",
) -> Tensor:
    """Like `cumsum`, with products."""
    return accumulate(data, dsl.multiply, 1, axis, dtype, exclusive, reverse, name)


def logcumsumexp(
    data: Tensor,
    axis: int | None = None,
    exclusive: bool = False,
    reverse: bool = False,
    name: str = "logcumsumexp",
) -> Tensor:
    """`log(cumsum(exp(data)))`, without overflow."""
    require_floats(data, name)
    return accumulate(data, dsl.logaddexp, -math.inf, axis, None, exclusive, reverse, name)


def accumulate(
    data: Tensor,
    combine: Callable[[Expr, Expr], Expr],
    identity: float,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
    name: str = "accumulate",
) -> Tensor:
    """Like `cumsum`, with any `combine(total, element)`, starting from `identity`."""
    if axis is None:
        data, axis = reshape(data, [-1], f"{name}.flat"), 0
    lines = Lines(data, axis, name)
    stored = data.dtype if dtype is None else dtypes.canonical(dtype)
    working, length = working_type(stored), lines.length
    # Row t holds the total of t elements.
    state = dsl.placeholder((length + 1, *lines.shape), working, f"{name}.state")

    def step(t: Index, *line: Index) -> Expr:
        element = data(*lines.at(line, length - t if reverse else t - 1))
        return combine(state(t - 1, *line), element.astype(working))

    first = dsl.compute((1, *lines.shape), lambda *_: dsl.const(identity, working), f"{name}.init")
    totals = dsl.scan(
        first, dsl.compute(state.shape, step, f"{name}.step"), state, name=f"{name}.totals"
    )

    def total(at: Position) -> Expr:
        (i,) = lines.along(at)
        count = length - i if reverse else i + 1
        found: Expr = totals(count - 1 if exclusive else count, *lines.of(at))
        return found.astype(stored)

    return lines.per_element(total)
