"""Softmax and its relatives. `axis` is one axis, or several that count as one."""

from functools import partial
from typing import Any

import numpy as np

from opsched import dsl
from opsched.dsl import index as ix
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops.operands import require_floats, widened, working_type
from opsched.ops.rows import Position, Rows, Test, everywhere

_TWO_SUMS = dsl.comm_reducer(
    lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *types: [dsl.const(0, t) for t in types], "sum"
)


def softmax(
    x: Tensor,
    axis: Any = -1,
    name: str = "softmax",
    *,
    masked: bool = False,
    where: Test = everywhere,
) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, with the greatest element subtracted first.

    A row of nothing but minus infinity gives NaN, or zeros if `masked`. Only the elements for
    whose indices `where` holds are read, and the others give zeros.
    """
    require_floats(x, name)
    rows, limits = Rows(x, axis, name), np.finfo(working_type(x.dtype))
    # Any other row has a maximum of at least `min` and a sum of at least 1, so it is not changed.
    lowest, tiny = (float(limits.min), float(limits.tiny)) if masked else (None, None)
    top = rows.reduce(partial(dsl.max, init=lowest), lambda at: widened(x(*at)), "max", where)
    exp = rows.per_element(lambda at: _decay(widened(x(*at)) - top(*rows.of(at))), "exp")
    total = rows.reduce(partial(dsl.sum, init=tiny), lambda at: exp(*at), "sum", where)
    scale = rows.per_row(lambda row: 1 / total(*row), "scale")
    return rows.per_element(
        lambda at: dsl.if_then_else(where(at), exp(*at) * scale(*rows.of(at)), 0).astype(x.dtype)
    )


def log_softmax(x: Tensor, axis: Any = -1, name: str = "log_softmax") -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`, with the greatest element subtracted first."""
    require_floats(x, name)
    rows = Rows(x, axis, name)
    top = rows.reduce(dsl.max, lambda at: widened(x(*at)), "max")

    def shifted(at: Position) -> Any:
        return widened(x(*at)) - top(*rows.of(at))

    def terms(at: Position) -> tuple[Expr, Expr]:
        # The greatest elements add exactly 1 each. Kept apart, they do not round the others away.
        term = _decay(shifted(at))
        return dsl.if_then_else(term == 1, term, 0), dsl.if_then_else(term == 1, 0, term)

    ties, rest = rows.reduce(_TWO_SUMS, terms, "sum")
    log = rows.per_row(lambda row: dsl.log1p(ties(*row) - 1 + rest(*row)), "log")
    return rows.per_element(lambda at: (shifted(at) - log(*rows.of(at))).astype(x.dtype))


def hardmax(x: Tensor, axis: Any = -1, name: str = "hardmax") -> Tensor:
    """1 at the first greatest element along `axis`, and 0 elsewhere."""
    rows = Rows(x, axis, name)

    def flat(at: Position) -> Expr:
        return ix.flat_index(rows.along(at), rows.along(x.dims)).astype("int64")

    first, _ = rows.reduce(dsl.argmax, lambda at: (flat(at), x(*at)), "argmax")
    return rows.per_element(lambda at: (flat(at) == first(*rows.of(at))).astype(x.dtype))


def _decay(gap: Expr) -> Expr:
    """The exponential of a number that is not above 0. Saying so gets a cheaper one."""
    return dsl.exp(dsl.min(0, gap))
