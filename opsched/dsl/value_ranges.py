"""The values that an integer expression can have, as its types and its constants tell."""

import operator
from collections.abc import Callable

from opsched.dsl import dtypes
from opsched.dsl.expr import Apply, Const, Select
from opsched.dsl.index import Index
from opsched.dsl.node import Expr

_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}
_DEEPEST = 6


def value_range(value: Expr, depth: int = _DEEPEST) -> tuple[int, int]:
    """The least and the greatest, looking `depth` operations in."""
    low, high = dtypes.limits(value.dtype)
    ends = [low, high]
    match value:
        case Const():
            ends = [int(value.value)]
        case Apply(_, args) if any(isinstance(a, Index) or dtypes.is_float(a.dtype) for a in args):
            pass
        case Apply("cast", (inner,)):
            ends = [*value_range(inner, depth)]
        case Select(_, then, otherwise) if depth:
            ends = [*value_range(then, depth - 1), *value_range(otherwise, depth - 1)]
        case Apply(op, (a, b)) if depth and op in _MONOTONIC:
            left, right = value_range(a, depth - 1), value_range(b, depth - 1)
            ends = [_MONOTONIC[op](x, y) for x in left for y in right]
    return (min(ends), max(ends)) if low <= min(ends) and max(ends) <= high else (low, high)


def fits(value: Expr, dtype: str) -> bool:
    """Whether both are integers, and the type holds all that the value can be."""
    if not (dtypes.is_integer(value.dtype) and dtypes.is_integer(dtype)):
        return False
    (first, last), (low, high) = value_range(value), dtypes.limits(dtype)
    return low <= first and last <= high
