"""Building value expressions: TE's type rules, with constants folded."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Apply, Array, Checked, Const, Load, Select, walk
from opsched.dsl.index import Index
from opsched.dsl.node import Expr, Operand
from opsched.dsl.semantics import COMPARISONS, FLOAT_FUNCTIONS, ROUNDINGS, calculate, convert
from opsched.errors import ShapeError

_BITWISE = {"and": "&", "or": "|", "xor": "^", "not": "~", "shl": "<<", "shr": ">>"}
_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_ON_INDICES: dict[str, Callable[[Index, Index], Index]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "floordiv": ix.floordiv,
    "mod": ix.mod,
    "min": ix.minimum,
    "max": ix.maximum,
}


def const(value: Any, dtype: Any = None) -> Const:
    """A number of a given type: by default bool, int32 (int64 if it must be) or float32."""
    if isinstance(value, Const | Index):
        value = value.value if isinstance(value, Const) else int(value)
    number = value.item() if isinstance(value, np.generic | np.ndarray) else value
    if not isinstance(number, int | float):
        raise ShapeError(f"a constant is a number, not {value!r}")
    name = _natural_type(value) if dtype is None else dtypes.canonical(dtype)
    if isinstance(number, int) and dtypes.is_integer(name):
        if not _fits(number, name):
            raise ShapeError(f"{number} does not fit in {name}\n  try: astype on the other operand")
        array = np.array(number, dtypes.to_numpy(name))
    else:
        array = convert(np.array(float(number)), name)
    return Const(array.tobytes(), name)


def _fits(number: int, dtype: str) -> bool:
    low, high = dtypes.limits(dtype)
    return low <= number <= high


def _natural_type(value: Any) -> str:
    if isinstance(value, np.generic | np.ndarray):
        return dtypes.canonical(value.dtype)
    if isinstance(value, bool | float):
        return "bool" if isinstance(value, bool) else "float32"
    return next((t for t in ("int32", "int64") if _fits(value, t)), "uint64")


TRUE, FALSE = const(True), const(False)


def _from_sympy(value: object) -> bool:
    return hasattr(value, "free_symbols")


def is_operand(value: object) -> bool:
    return isinstance(value, Expr | int | float | np.generic) or _from_sympy(value)


def operand(value: Any) -> Expr | int | float:
    """An expression, or a Python number that has yet to take a type."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        # Python's own arithmetic on NumPy values yields these two, so they carry no intent.
        return value.item() if value.dtype.name in ("int64", "float64") else const(value)
    if isinstance(value, int | float):
        return const(value) if isinstance(value, bool) else value
    if isinstance(value, Array) and not value.dims:
        return Load(value, ())
    if _from_sympy(value):
        from opsched.dsl.symbolic import from_sympy

        return from_sympy(value)
    if isinstance(value, Operand):
        raise ShapeError(value.not_a_value())
    if isinstance(value, np.ndarray):
        raise ShapeError("an array is not a scalar expression\n  try: dsl.constant(array)")
    fix = "\n  try: an index for each dimension, or ops.strided_slice" * isinstance(value, slice)
    raise ShapeError(f"{value!r} is not a scalar expression{fix}")


def as_value(value: Any) -> Expr:
    """An expression that can be stored. As a value, an index is an int32."""
    value = operand(value)
    if isinstance(value, Index):
        return cast(value, "int32")
    return value if isinstance(value, Expr) else const(value)


def exact_index(value: Any) -> Index | None:
    """The index that an integer expression spells, if it reads no data."""
    match value := operand(value):
        case Index() | int():
            return ix.as_index(value)
        case Const(int() as number) if value.dtype != "bool":
            return ix.as_index(number)
        case Apply(op, args) if value.dtype in ("int32", "int64"):
            found = [index for arg in args if (index := exact_index(arg)) is not None]
            if op == "cast" and found:
                return found[0]
            if op in _ON_INDICES and len(found) == 2:
                return _ON_INDICES[op](*found)
    return None


def apply(op: str, args: tuple[Expr, ...], dtype: str) -> Expr:
    """An `Apply` of arguments that already have the right types, folded where it can be."""
    first, last = args[0], args[-1]
    if isinstance(first, Index):
        if op == "cast":
            return (
                cast(const(first, "int64"), dtype) if first.is_constant else Apply(op, args, dtype)
            )
        assert isinstance(last, Index)
        known = decide(op, last - first, lambda claim: claim.low >= 0)
        return Apply(op, args, dtype) if known is None else (FALSE, TRUE)[known]
    if all(isinstance(arg, Const) for arg in args):
        arrays = [arg.array for arg in args if isinstance(arg, Const)]
        return Const(calculate(op, dtype, *arrays).tobytes(), dtype)
    if op in ("cast", "bitcast") and first.dtype == dtype:
        return first
    if dtype == "bool" and op in ("and", "or"):
        for known_arm, other in ((first, last), (last, first)):
            if isinstance(known_arm, Const):
                return other if known_arm.value == (op == "and") else known_arm
    match op, first:
        case "bitcast", Apply("bitcast", inner):
            return apply(op, inner, dtype)
        case "cast", Apply("cast", (Index(),) as inner) if first.dtype == "int64":
            return apply(op, inner, dtype)
    return Apply(op, args, dtype)


def decide(op: str, gap: Index, nonnegative: Callable[[Index], bool]) -> bool | None:
    """The result of comparing a with b, given `gap = b - a`, if it is certain."""
    if op in ("eq", "ne"):
        if nonnegative(gap - 1) or nonnegative(-gap - 1):
            return op == "ne"
        return op == "eq" if nonnegative(gap) and nonnegative(-gap) else None
    claim = gap - 1 if op == "lt" else gap
    if nonnegative(claim):
        return True
    return False if nonnegative(-claim - 1) else None


def cast(value: Any, dtype: Any) -> Expr:
    value, dtype = operand(value), dtypes.canonical(dtype)
    if not isinstance(value, Expr):
        value = const(value, "float64" if isinstance(value, float) else None)
    return apply("cast", (value,), dtype)


def bitcast(value: Any, dtype: Any) -> Expr:
    """The same bits, read as another type of the same size."""
    value, dtype = as_value(value), dtypes.canonical(dtype)
    if dtypes.BITS[value.dtype] != dtypes.BITS[dtype] or "bool" in (value.dtype, dtype):
        raise ShapeError(f"cannot reinterpret {value.dtype} as {dtype}")
    return apply("bitcast", (value,), dtype)


def common_type(a: Expr | int | float, b: Expr | int | float) -> str:
    if isinstance(a, Expr) and isinstance(b, Expr):
        return dtypes.promote(a.dtype, b.dtype)
    if isinstance(b, Expr):
        a, b = b, a
    natural = _natural_type(b)
    if not isinstance(a, Expr):
        return dtypes.promote(_natural_type(a), natural)
    if dtypes.is_float(a.dtype) or (dtypes.is_integer(a.dtype) and isinstance(b, int)):
        return a.dtype
    return natural


def typed(value: Expr | int | float, dtype: str) -> Expr:
    return cast(value, dtype) if isinstance(value, Expr) else const(value, dtype)


def _index_operation(op: str, a: Index, b: Index) -> Expr | None:
    if op in _ON_INDICES:
        return _ON_INDICES[op](a, b)
    if op in COMPARISONS:
        return apply(op, (a, b), "bool")
    n = b.offset
    if b.is_constant and 0 <= n < 63 and op in ("shl", "shr", "pow"):
        if op == "pow":
            return ix.product([a] * n)
        return a * (1 << n) if op == "shl" else ix.floordiv(a, 1 << n)
    if b.is_constant and op == "and" and n >= 0 and n & (n + 1) == 0:
        return ix.mod(a, n + 1)
    return None


def binary(op: str, left: Any, right: Any) -> Expr:
    a, b = operand(left), operand(right)
    if isinstance(a, Index | int) and isinstance(b, Index | int):
        exact = _index_operation(op, ix.as_index(a), ix.as_index(b))
        if exact is not None:
            return exact
    dtype = common_type(a, b)
    if dtypes.is_float(dtype):
        if op in _BITWISE:
            raise ShapeError(f"{_BITWISE[op]} needs integers or bools, and got {dtype}: {a}, {b}")
    elif op == "div":
        raise ShapeError(
            f"/ on integers is ambiguous: {a}, {b}\n"
            '  try: // to round down, or astype("float32") first'
        )
    elif op == "pow" and isinstance(b, int) and 0 <= b <= 64:
        return reduce(lambda x, y: x * y, [typed(a, dtype)] * b or [const(1, dtype)])
    elif op in FLOAT_FUNCTIONS:
        dtype = "float32"
    elif op in COMPARISONS:
        if dtype != "uint64" and any(
            isinstance(x, Index) or (isinstance(x, int) and not _fits(x, dtype)) for x in (a, b)
        ):
            dtype = "int64"
    elif dtype == "bool":
        op = _ON_BOOLS.get(op, op)
        if op not in ("and", "or", "xor"):
            raise ShapeError(f'{op} is not defined on bools: {a}, {b}\n  try: astype("int32")')
    x, y = typed(a, dtype), typed(b, dtype)
    if op == "pow" and isinstance(y, Const) and y.value == 2:
        return x * x
    if dtype == "bool" and op in ("and", "or") and _guards(x, y):
        return select(x, y, FALSE) if op == "and" else select(x, TRUE, y)
    return apply(op, (x, y), "bool" if op in COMPARISONS else dtype)


def _guards(first: Expr, second: Expr) -> bool:
    """Whether `second` may read out of range unless `first` decides, as in `i < n and a[i] > 0`."""
    if isinstance(first, Const):
        return False
    inside = list(walk(second))
    return any(isinstance(e, Checked) for e in inside) or (
        any(isinstance(e, Load) for e in inside) and any(map(compares_indices, walk(first)))
    )


def compares_indices(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op in COMPARISONS and isinstance(expr.args[0], Index)


def unary(op: str, value: Any) -> Expr:
    index = operand(value)
    if isinstance(index, Index) and op in ("neg", "abs", "not"):
        return ix.maximum(index, -index) if op == "abs" else -index - int(op == "not")
    x = as_value(index)
    if dtypes.is_float(x.dtype):
        if op in _BITWISE:
            raise ShapeError(f"~ needs an integer or a bool, and got {x.dtype}: {x}")
    elif op in ROUNDINGS or (op == "abs" and not dtypes.is_signed(x.dtype)):
        return x
    elif op in FLOAT_FUNCTIONS:
        x = cast(x, "float32")
    elif op == "neg" and x.dtype == "bool":
        raise ShapeError(f"a bool cannot be negated: {x}\n  try: ~ for not")
    return apply(op, (x,), x.dtype)


def _choose_index(condition: Expr, a: Index, b: Index) -> Index | None:
    """A choice between indices as an index, if the condition reads no data."""
    match condition:
        case Apply(op, (Index() as x, Index() as y)):
            if op in ("lt", "le"):
                return ix.select(y - x - int(op == "lt"), a, b)
            return ix.select(ix.minimum(y - x, x - y), *((a, b) if op == "eq" else (b, a)))
        case Apply("not", (inner,)):
            return _choose_index(inner, b, a)
        case Apply("and" | "or" as op, (first, second)):
            rest = _choose_index(second, a, b)
            if rest is not None:
                return _choose_index(first, *((rest, b) if op == "and" else (a, rest)))
    return None


def select(condition: Any, then: Any, otherwise: Any) -> Expr:
    """`then` where the condition holds, else `otherwise`. Only the chosen one is evaluated."""
    condition, a, b = cast(condition, "bool"), operand(then), operand(otherwise)
    if isinstance(a, Index | int) and isinstance(b, Index | int):
        if isinstance(condition, Const):
            return ix.as_index(a if condition.value else b)
        chosen = _choose_index(condition, ix.as_index(a), ix.as_index(b))
        if chosen is not None:
            return chosen
    dtype = common_type(a, b)
    x, y = typed(a, dtype), typed(b, dtype)
    if isinstance(condition, Const):
        return x if condition.value else y
    return Select(condition, x, y)


def all_of(*conditions: Any) -> Expr:
    return reduce(lambda a, b: binary("and", a, cast(b, "bool")), conditions, as_value(TRUE))


def any_of(*conditions: Any) -> Expr:
    return reduce(lambda a, b: binary("or", a, cast(b, "bool")), conditions, as_value(FALSE))


@lru_cache(maxsize=1 << 10)
def holds(*claims: Index) -> Expr:
    """The condition that every claim is non-negative, written without minus signs."""
    tests = []
    for claim in (claim for claim in claims if claim.low < 0):
        below = ix.polynomial({m: -c for m, c in claim.terms if c < 0})
        above = claim + below
        if above.offset < 0 and below.terms:
            tests.append(binary("lt", below - above.offset - 1, above - above.offset))
        elif above.is_constant:
            tests.append(binary("lt", below, above + 1))
        else:
            shift = min(above.offset, 0)
            tests.append(binary("le", below - shift, above - shift))
    return all_of(*tests)
