"""Where along a loop a claim that is linear in its variable begins or ceases to hold."""

from typing import NamedTuple

from opsched.dsl import index as ix
from opsched.dsl.index import ZERO, Index, Var


class Crossing(NamedTuple):
    """The claim holds from `at` on if it `rises`, and otherwise only before `at`."""

    at: Index
    rises: bool


def is_linear(claim: Index, var: Var) -> bool:
    stride = ix.stride_of(claim, var)
    return stride is not None and stride.is_constant and stride is not ZERO


def crossing(claim: Index, var: Var) -> Crossing | None:
    if not is_linear(claim, var):
        return None
    stride, rest = ix.factor_out(claim, var)
    if stride.offset > 0:
        return Crossing(ix.ceildiv(-rest, stride), rises=True)
    return Crossing(ix.floordiv(rest, -stride) + 1, rises=False)
