"""Rewrites values into the operations that C has for both scalars and vectors.

What is left is arithmetic on bool, integers, float32 and float64: add, sub, mul, neg, div on
floats, quot and rem that cannot trap, bit operators, shifts by a count in range, comparisons,
bitcasts, casts that are in range, and calls to libm. A 16-bit float is only loaded, written as a
constant, or bitcast. Vectors evaluate both arms of a select, so no operation relies on one.
"""

from collections.abc import Callable
from functools import cache

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import apply, binary, bitcast, cast, const, select
from opsched.dsl.dtypes import HALVES
from opsched.dsl.expr import Apply, Checked, Const, Load, Node, Select
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import rewriter, with_children
from opsched.dsl.semantics import ROUNDINGS
from opsched.lower import float_bits, halves, integers
from opsched.lower.polynomials import MOSTLY_POLYNOMIALS, POLYNOMIALS, exp_of_negative

_EXACT = (*ROUNDINGS, "neg", "abs", "min", "max", "copysign", "fmod")
"""Operations whose result needs no more precision than their arguments have."""

_NARROW = ("int8", "uint8", "int16", "uint16")


def legalizer(*, converts: bool = True) -> Callable[[Expr], Expr]:
    """A function from an expression to a legal one of the same value and type. It keeps a memo.

    With `converts`, casts between float16 and float32 are left to functions in the C file.
    """

    def widened(bits: Expr, half: str) -> Expr:
        if converts and half == "float16":
            return apply("cast", (bitcast(bits, half),), "float32")
        return halves.widened(bits, half)

    def is_converted(x: Expr, half: str) -> bool:
        return converts and (x.dtype, half) == ("float32", "float16")

    @cache
    def legal(expr: Expr) -> Expr:
        if not isinstance(expr, Node) or isinstance(expr, Const | Load):
            return expr
        if expr.dtype in HALVES:
            return bitcast(bits(expr), expr.dtype)
        match expr:
            case Apply("bitcast", (arg,)) if arg.dtype in HALVES:
                return bitcast(bits(arg), expr.dtype)
            case Apply("cast") if (word := narrow(expr)) is not None:
                return cast(word, expr.dtype)
            case Apply("cast", (arg,)) if (word := narrow(arg)) is not None:
                return cast(word, expr.dtype)
            case Apply("exp", (arg,), dtype="float32") if _is_never_positive(arg):
                return exp_of_negative(legal(arg))
            case Apply(op, args):
                return _expand(op, tuple(map(computable, args)), expr.dtype)
        return with_children(expr, [legal(child) for child in expr.children])

    @cache
    def narrow(expr: Expr) -> Expr | None:
        """A rounded float's cast to 8 or 16 bits, as an int32. Quantized models are full of it."""
        if not (isinstance(expr, Apply) and expr.op == "cast" and expr.dtype in _NARROW):
            return None
        match expr.args[0]:
            case Apply("rint", (x,), dtype="float32"):
                return float_bits.nearest_integer(legal(x), const(0, "int32"), expr.dtype)
            case Apply("add", (Apply("rint", (x,)), shift), dtype="float32"):
                if (zero := _small_integer(shift)) is not None:
                    return float_bits.nearest_integer(legal(x), legal(zero), expr.dtype)
        return None

    @cache
    def bits(half: Expr) -> Expr:
        """A 16-bit float as a uint16."""
        match half:
            case Const() | Load():
                return bitcast(half, "uint16")
            case Select() | Checked():
                return choice(half, bits)
            case Apply("bitcast", (arg,)):
                return bits(arg) if arg.dtype in HALVES else bitcast(legal(arg), "uint16")
            case Apply("neg" | "abs" as op, (arg,)):
                return bits(arg) ^ 0x8000 if op == "neg" else bits(arg) & 0x7FFF
            case Apply("cast", (wide,)) if (same := _narrowed_again(wide, half.dtype)) is not None:
                return bits(same)
        if is_converted(x := unrounded(half), half.dtype):
            return bitcast(apply("cast", (x,), half.dtype), "uint16")
        return halves.narrowed(x, half.dtype)

    @cache
    def computable(expr: Expr) -> Expr:
        """The legal form of a value, as a float32 if it is a 16-bit float."""
        if expr.dtype not in HALVES:
            return legal(expr)
        match expr:
            case Const():
                return cast(expr, "float32")
            case Select() | Checked():
                return choice(expr, computable)
            case Load() | Apply("bitcast"):
                return widened(bits(expr), expr.dtype)
            case Apply(op) if op in _EXACT:
                return unrounded(expr)
        if is_converted(x := unrounded(expr), expr.dtype):
            return widened(bits(expr), expr.dtype)
        return halves.rounded(x, expr.dtype)

    def unrounded(half: Expr) -> Expr:
        assert isinstance(half, Apply)
        args = tuple(map(computable, half.args))
        if half.op != "cast":
            return _expand(half.op, args, "float32")
        source = cast(args[0], "int64") if isinstance(args[0], Index) else args[0]
        return halves.roundable(source, half.dtype)

    def choice(half: Select | Checked, convert: Callable[[Expr], Expr]) -> Expr:
        if isinstance(half, Select):
            return select(legal(half.condition), convert(half.then), convert(half.otherwise))
        return with_children(half, (legal(half.position), half.extent, convert(half.body)))

    decide = rewriter(integers.decided)
    return lambda expr: decide(legal(expr))


def _narrowed_again(wide: Expr, half: str) -> Expr | None:
    """A value as a half, if it only chooses among halves that were widened."""
    match wide:
        case Apply("cast", (inner,), dtype="float32" | "float64") if inner.dtype == half:
            return inner
        case Const():
            return cast(wide, half)
        case Select(test, then, otherwise):
            a, b = _narrowed_again(then, half), _narrowed_again(otherwise, half)
            return None if a is None or b is None else select(test, a, b)
    return None


def _is_never_positive(value: Expr) -> bool:
    match value:
        case Const(number):
            return bool(number <= 0)
        case Apply("min", args):
            return any(map(_is_never_positive, args))
        case Apply("neg", (Apply("abs"),)):
            return True
        case Apply("sub", (Apply("min", these), Apply("max", those))):
            return not set(these).isdisjoint(those)
    return False


def _small_integer(value: Expr) -> Expr | None:
    """A float as an int32, if it is sure to be a whole number of 16 bits or so."""
    match value:
        case Const(float() as number) if number.is_integer() and abs(number) < 1 << 16:
            return const(int(number), "int32")
        case Apply("cast", (inner,)) if not isinstance(inner, Index) and inner.dtype in _NARROW:
            return cast(inner, "int32")
    return None


def _expand(op: str, args: tuple[Expr, ...], dtype: str) -> Expr:
    """One operation on legal arguments, none of them a 16-bit float."""
    a, b = args[0], args[-1]
    floats = dtypes.is_float(a.dtype)
    match op:
        case "min" | "max":
            return float_bits.extreme(op, a, b)
        case "abs":
            return float_bits.magnitude(a) if floats else select(a < 0, -a, a)
        case "copysign":
            return float_bits.with_sign(float_bits.magnitude(a), b)
        case "floordiv" | "mod" | "quot" | "rem":
            return (float_bits.floor_division if floats else integers.division)(op, a, b)
        case "shl" | "shr":
            return integers.shift(op, a, b)
        case "cast" if floats and dtypes.is_integer(dtype):
            return float_bits.saturated(a, dtype)
        case "cast" if dtype == "bool" and isinstance(a, Index):
            return binary("ne", a, 0)
    if op in ROUNDINGS:
        return float_bits.to_whole(op, a)
    if dtype == "float32" and (inline := POLYNOMIALS.get(op) or MOSTLY_POLYNOMIALS.get(op)):
        return inline(a)
    return apply(op, args, dtype)
