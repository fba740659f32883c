"""Element-wise arithmetic, comparisons, logic and casts. Operands are tensors or scalars."""

from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import as_value, binary, common_type, operand, typed
from opsched.dsl.define import tensors_from
from opsched.dsl.expr import Const
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.broadcast import elementwise
from opsched.ops.operands import widened


class Unary(Protocol):
    def __call__(self, x: Any, name: str = ...) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, lhs: Any, rhs: Any, name: str = ...) -> Tensor: ...


def _unary(title: str, function: Callable[[Any], Any], meaning: str) -> Unary:
    def operator(x: Any, name: str = title) -> Tensor:
        return elementwise(function, x, name=name)

    operator.__name__, operator.__qualname__, operator.__doc__ = title, title, meaning
    return operator


def _binary(title: str, function: Callable[[Any, Any], Any], meaning: str) -> Binary:
    def operator(lhs: Any, rhs: Any, name: str = title) -> Tensor:
        return elementwise(function, lhs, rhs, name=name)

    operator.__name__, operator.__qualname__, operator.__doc__ = title, title, meaning
    return operator


def _sign(x: Expr) -> Expr:
    below = x if x.dtype.startswith("u") else dsl.if_then_else(x < 0, dsl.const(-1, x.dtype), x)
    return dsl.if_then_else(x > 0, dsl.const(1, x.dtype), below)


def _power(base: Any, exponent: Any) -> Expr:
    given, y = operand(base), operand(exponent)
    x = as_value(given) if isinstance(given, Expr) else typed(given, common_type(given, y))
    number = y.value if isinstance(y, Const) else y
    if not isinstance(number, Expr) and number in (1, 2, 3, 4):
        return dsl.cast(reduce(dsl.multiply, [widened(x)] * int(number)), x.dtype)
    if dtypes.is_float(x.dtype):
        return dsl.cast(dsl.power(widened(x), y), x.dtype)
    y = as_value(y)
    if dtypes.is_float(y.dtype):
        return dsl.cast(dsl.power(dsl.cast(x, "float64"), y), x.dtype)
    # By squaring, since a float64 does not hold every int64.
    one = dsl.const(1, x.dtype)
    result: Expr = one
    square = x
    for bit in range(dtypes.BITS[y.dtype] - dtypes.is_signed(y.dtype)):
        result = result * dsl.if_then_else((y >> bit) & 1 != 0, square, one)
        square = square * square
    return dsl.if_then_else((y < 0) & (dsl.abs(x) != 1), dsl.const(0, x.dtype), result)


def _truth(op: str) -> Callable[[Any, Any], Expr]:
    return lambda a, b: binary(op, dsl.cast(a, "bool"), dsl.cast(b, "bool"))


add = _binary("add", dsl.add, "`lhs + rhs`.")
subtract = _binary("subtract", dsl.subtract, "`lhs - rhs`.")
multiply = _binary("multiply", dsl.multiply, "`lhs * rhs`.")
divide = _binary("divide", dsl.div, "`lhs / rhs`. Integers round toward zero, as in C.")
floor_divide = _binary("floor_divide", dsl.floordiv, "The quotient, rounded down.")
mod = _binary("mod", dsl.truncmod, "The remainder with the sign of `lhs`, as in C.")
floor_mod = _binary("floor_mod", dsl.floormod, "The remainder with the sign of `rhs`.")
power = _binary("power", _power, "`lhs` to the power `rhs`, in the type of `lhs`.")
maximum = _binary("maximum", dsl.max, "The greater, or NaN if either is.")
minimum = _binary("minimum", dsl.min, "The lesser, or NaN if either is.")
left_shift = _binary("left_shift", dsl.shift_left, "`lhs << rhs`.")
right_shift = _binary("right_shift", dsl.shift_right, "`lhs >> rhs`.")
bitwise_and = _binary("bitwise_and", dsl.bitwise_and, "`lhs & rhs`.")
bitwise_or = _binary("bitwise_or", dsl.bitwise_or, "Each bit that is set in either.")
bitwise_xor = _binary("bitwise_xor", dsl.bitwise_xor, "`lhs ^ rhs`.")
logical_and = _binary("logical_and", _truth("and"), "Whether both are non-zero.")
logical_or = _binary("logical_or", _truth("or"), "Whether either is non-zero.")
logical_xor = _binary("logical_xor", _truth("xor"), "Whether exactly one is non-zero.")
equal = _binary("equal", lambda a, b: binary("eq", a, b), "`lhs == rhs`.")
not_equal = _binary("not_equal", lambda a, b: binary("ne", a, b), "`lhs != rhs`.")
less = _binary("less", lambda a, b: binary("lt", a, b), "`lhs < rhs`.")
less_equal = _binary("less_equal", lambda a, b: binary("le", a, b), "`lhs <= rhs`.")
greater = _binary("greater", lambda a, b: binary("lt", b, a), "`lhs > rhs`.")
greater_equal = _binary("greater_equal", lambda a, b: binary("le", b, a), "`lhs >= rhs`.")

identity = _unary("identity", lambda x: x, "A copy.")
negative = _unary("negative", lambda x: -x, "`-x`.")
abs = _unary("abs", dsl.abs, "The magnitude.")
sign = _unary("sign", lambda x: _sign(as_value(x)), "-1, 0 or 1; NaN stays.")
reciprocal = _unary("reciprocal", lambda x: 1 / x, "`1 / x`, of floats.")
floor = _unary("floor", dsl.floor, "Rounded down.")
ceil = _unary("ceil", dsl.ceil, "Rounded up.")
trunc = _unary("trunc", dsl.trunc, "Rounded toward zero.")
round = _unary("round", dsl.round, "Rounded to the nearest, with ties to even.")
sqrt = _unary("sqrt", dsl.sqrt, "The square root.")
rsqrt = _unary("rsqrt", dsl.rsqrt, "`1 / sqrt(x)`.")
exp = _unary("exp", dsl.exp, "e to the power `x`.")
expm1 = _unary("expm1", dsl.expm1, "`exp(x) - 1`, accurate near 0.")
log = _unary("log", dsl.log, "The natural logarithm.")
log2 = _unary("log2", dsl.log2, "The logarithm to base 2.")
log10 = _unary("log10", dsl.log10, "The logarithm to base 10.")
log1p = _unary("log1p", dsl.log1p, "`log(1 + x)`, accurate near 0.")
erf = _unary("erf", dsl.erf, "The error function.")
sin = _unary("sin", dsl.sin, "The sine.")
cos = _unary("cos", dsl.cos, "The cosine.")
tan = _unary("tan", dsl.tan, "The tangent.")
asin = _unary("asin", dsl.asin, "The inverse sine.")
acos = _unary("acos", dsl.acos, "The inverse cosine.")
atan = _unary("atan", dsl.atan, "The inverse tangent.")
sinh = _unary("sinh", dsl.sinh, "The hyperbolic sine.")
cosh = _unary("cosh", dsl.cosh, "The hyperbolic cosine.")
tanh = _unary("tanh", dsl.tanh, "The hyperbolic tangent.")
asinh = _unary("asinh", dsl.asinh, "The inverse hyperbolic sine.")
acosh = _unary("acosh", dsl.acosh, "The inverse hyperbolic cosine.")
atanh = _unary("atanh", dsl.atanh, "The inverse hyperbolic tangent.")
isnan = _unary("isnan", dsl.isnan, "Whether it is NaN.")
isinf = _unary("isinf", dsl.isinf, "Whether it is infinite.")
isfinite = _unary("isfinite", dsl.isfinite, "Whether it is neither infinite nor NaN.")
bitwise_not = _unary("bitwise_not", dsl.bitwise_not, "`~x`.")
logical_not = _unary("logical_not", lambda x: ~dsl.cast(x, "bool"), "Whether it is zero.")


def where(condition: Any, x: Any, y: Any, name: str = "where") -> Tensor:
    """`x` where the condition is non-zero, else `y`."""
    return elementwise(dsl.if_then_else, condition, x, y, name=name)


def clip(x: Tensor, a_min: Any, a_max: Any, name: str = "clip") -> Tensor:
    """`x` kept within two limits, either of which may be None. `a_max` wins if they cross."""
    return elementwise(dsl.clip, x, a_min, a_max, name=name)


def cast(x: Tensor, dtype: Any, name: str = "cast") -> Tensor:
    """`x` in another type. A float truncates and saturates to an integer."""
    return elementwise(lambda value: dsl.cast(value, dtype), x, name=name)


def reinterpret(x: Tensor, dtype: Any, name: str = "reinterpret") -> Tensor:
    """The same bits, as another type of the same size."""
    return elementwise(lambda value: dsl.reinterpret(dtype, value), x, name=name)


def elemwise_sum(xs: Any, name: str = "elemwise_sum") -> Tensor:
    """The sum of a list of tensors."""
    terms = tensors_from(xs, f"what {name} adds")
    if not terms:
        raise ShapeError(f"{name} needs at least one tensor")
    return elementwise(lambda *values: reduce(dsl.add, values), *terms, name=name)
