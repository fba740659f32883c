"""Arithmetic on the values of a shape subgraph, as exact formulas of sizes."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from opsched.dsl import index as ix
from opsched.dsl import mathematics
from opsched.dsl.arithmetic import binary, cast, select, unary
from opsched.dsl.expr import Apply, Checked, Const, Node, Select
from opsched.dsl.index import ONE, ZERO, Derived, Index
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute, with_children
from opsched.dsl.semantics import COMPARISONS

_EXACT = ("add", "sub", "mul", "floordiv", "mod", "min", "max", *COMPARISONS)
_DIVISIONS: dict[str, Callable[[Index, Index], Expr]] = {
    "quot": mathematics.truncdiv,
    "rem": mathematics.truncmod,
}
_FINEST = 1 << 10
"""A float32 holds a size times a multiple of 1 / this exactly, for sizes up to 2**14 at least."""


def rebuilt(expr: Node, children: Sequence[Expr]) -> Expr:
    """The operation on other children, as one cast of an index where it is a formula of sizes."""
    result = with_children(expr, children)
    exact: Expr | None = None
    match result:
        case Select(condition, then, otherwise):
            a, b = _plain(then), _plain(otherwise)
            exact = None if a is None or b is None else _chosen(condition, a, b)
        case Apply("cast", (value,)) if result.dtype in ("int32", "int64"):
            exact = _plain(value) if "int" in value.dtype else _rounded("trunc", value)
        case Apply("neg" | "abs" as op, (value,)) if (a := _plain(value)) is not None:
            exact = unary(op, a)
        case Apply(op, (left, right)):
            a, b = _plain(left), _plain(right)
            exact = None if a is None or b is None else _combined(op, a, b)
    if exact is None:
        return result
    return cast(exact, result.dtype)


def as_formula(value: Expr) -> Index | None:
    """The size that a value is, whenever the reads that it came from are in range."""
    match value:
        case Checked(var, position, _, body):
            at = as_formula(position)
            return None if at is None else as_formula(substitute(body, {var: at}))
        case Node() if value.children and _plain(value) is None:
            parts = [
                as_formula(child) if "int" in child.dtype else None for child in value.children
            ]
            pairs = zip(value.children, parts, strict=True)
            if isinstance(value, Apply | Select):
                value = rebuilt(value, [c if p is None else _like(p, c) for c, p in pairs])
    return _rounded("trunc", value) if "float" in value.dtype else _plain(value)


def is_whole(value: Expr) -> bool:
    """Whether a float is known to hold an integer."""
    ratio = _ratio(value)
    return ratio is not None and ix.mod(*ratio) is ZERO


def _like(formula: Index, original: Expr) -> Expr:
    return original if isinstance(original, Index) else cast(formula, original.dtype)


def _plain(value: Expr) -> Index | None:
    if value.dtype not in ("int32", "int64"):
        return None
    match value:
        case (Index() as index) | Apply("cast", (Index() as index,)):
            return index
        case Const(int() as number):
            return ix.as_index(number)
    return None


def _chosen(condition: Expr, a: Index, b: Index) -> Expr:
    """A choice of the greater or the lesser is written so, which simplifies further."""
    match choice := select(condition, a, b):
        case Derived("select", (test, then, otherwise)):
            for pick, gap in ((ix.maximum, then - otherwise), (ix.minimum, otherwise - then)):
                if gap is test or gap is test + 1:
                    return pick(then, otherwise)
    return choice


def _combined(op: str, a: Index, b: Index) -> Expr | None:
    if op in ("quot", "floordiv") and not b.is_constant:
        quotient, rest = ix.divide(a, b)
        if rest is ZERO:
            return quotient
    if op in _DIVISIONS:
        return _DIVISIONS[op](a, b)
    return binary(op, a, b) if op in _EXACT else None


def _rounded(op: str, value: Expr) -> Index | None:
    """`floor`, `ceil` or `trunc` of a float. Only its last step may be an inexact division."""
    match value:
        case Apply("div", (left, right)):
            a, b = _ratio(left), _ratio(right)
            ratio = None if a is None or b is None else (a[0] * b[1], b[0] * a[1])
        case _:
            exact = _ratio(value)
            ratio = None if exact is None else (exact[0], ONE * exact[1])
    if ratio is None:
        return None
    rounding = {"floor": mathematics.floordiv, "ceil": mathematics.ceildiv}
    return _plain(rounding.get(op, mathematics.truncdiv)(*ratio))


def _ratio(value: Expr) -> tuple[Index, int] | None:
    """A float that is computed without rounding, as a numerator and a denominator."""
    if value.dtype not in ("float32", "float64"):
        return None
    match value:
        case Const(number) if abs(number) < 1 << 24 and Fraction(number).denominator <= _FINEST:
            return ix.as_index(Fraction(number).numerator), Fraction(number).denominator
        case Apply("cast", (inner,)):
            return _ratio(inner) if (whole := _plain(inner)) is None else (whole, 1)
        case Apply("floor" | "ceil" | "trunc" as op, (inner,)):
            return None if (whole := _rounded(op, inner)) is None else (whole, 1)
        case Apply("div", (left, Const(number))) if abs(math.frexp(number)[0]) == 0.5:
            return _ratio(left * (1 / number))  # a power of two
        case Apply("add" | "sub" | "mul" as op, (left, right)):
            a, b = _ratio(left), _ratio(right)
            if a is not None and b is not None and a[1] * b[1] <= _FINEST:
                x, y = a[0] * b[1], b[0] * a[1]
                return {"add": x + y, "sub": x - y, "mul": a[0] * b[0]}[op], a[1] * b[1]
    return None
