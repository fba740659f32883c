"""An index of a function's sizes, in a form that a saved program can keep."""

import math
from collections.abc import Sequence

import msgspec

from opsched.dsl.index import DERIVE, Atom, Derived, Index, Var, as_index


class Formula(msgspec.Struct, frozen=True):
    """`op` is "+", "*", an operation on indices, or "size" with a position among the sizes."""

    op: str
    args: "tuple[Formula | int, ...]"


def formula(index: Index, sizes: Sequence[Var]) -> Formula | int:
    def factor(atom: Atom) -> Formula:
        if isinstance(atom, Derived):
            return Formula(atom.op, tuple(formula(arg, sizes) for arg in atom.args))
        return Formula("size", ([size is atom for size in sizes].index(True),))

    terms = [Formula("*", (scale, *map(factor, atoms))) for atoms, scale in index.terms]
    return Formula("+", (index.offset, *terms)) if terms else index.offset


def evaluate(value: Formula | int, sizes: Sequence[int]) -> int:
    if isinstance(value, int):
        return value
    args = [evaluate(arg, sizes) for arg in value.args]
    match value.op:
        case "size":
            return sizes[args[0]]
        case "+":
            return sum(args)
        case "*":
            return math.prod(args)
    return int(DERIVE[value.op](*map(as_index, args)))
