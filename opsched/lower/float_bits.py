"""Operations on float32 and float64 that C has only as calls, written so that they vectorize."""

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import binary, bitcast, cast, const, select
from opsched.dsl.expr import Const
from opsched.dsl.node import Expr

FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


def bits_of(x: Expr) -> Expr:
    return bitcast(x, f"uint{dtypes.BITS[x.dtype]}")


def _sign_bit(x: Expr) -> int:
    return 1 << (dtypes.BITS[x.dtype] - 1)


def magnitude(x: Expr) -> Expr:
    return bitcast(bits_of(x) & (_sign_bit(x) - 1), x.dtype)


def with_sign(positive: Expr, model: Expr) -> Expr:
    """`copysign`, for a first argument whose sign bit is clear or already the model's."""
    return bitcast(bits_of(positive) | (bits_of(model) & _sign_bit(model)), model.dtype)


def extreme(op: str, a: Expr, b: Expr) -> Expr:
    """The "min" or "max" of two numbers of any type: NaN if either is, and b if they are equal."""

    def beats(x: Expr, y: Expr) -> Expr:
        return x < y if op == "min" else x > y

    if not dtypes.is_float(a.dtype):
        return select(beats(a, b), a, b)
    for known in (a, b):
        if isinstance(known, Const) and known.value != known.value:
            return known
    if isinstance(b, Const):
        # Only a zero can be equal and yet differ. The strict test is one instruction.
        return select(beats(b, a) if b.value else b <= a if op == "min" else a <= b, b, a)
    chosen = select(beats(a, b), a, b)
    if isinstance(a, Const):
        return chosen
    # All bits set are a NaN, and are what a vector comparison gives.
    bits = bits_of(chosen)
    return bitcast(bits | select(a != a, ~const(0, bits.dtype), 0), a.dtype)


def to_whole(op: str, x: Expr) -> Expr:
    """The "floor", "ceil", "trunc" or "rint" of x."""
    # From here up floats are one or more apart, so adding this rounds the fraction away.
    whole = float(1 << FRACTION_BITS[x.dtype])
    size = magnitude(x)
    nearest = select(size < whole, size + whole - whole, size)
    if op == "trunc":
        return with_sign(select(nearest > size, nearest - 1, nearest), x)
    signed = with_sign(nearest, x)
    if op == "floor":
        return select(signed > x, signed - 1, signed)
    return with_sign(select(signed < x, signed + 1, signed), x) if op == "ceil" else signed


def saturated(x: Expr, dtype: str) -> Expr:
    """x truncated to an integer type: the nearest limit if it is out of range, and 0 for NaN."""
    low, high = dtypes.limits(dtype)
    beyond = const(float(high + 1), x.dtype)
    top = const(np.nextafter(beyond.array, np.zeros_like(beyond.array)))
    # NaN fails the comparison and becomes the low limit, which for an unsigned type is right.
    number = select(x == x, x, 0) if low else x
    raised = select(number > low, number, low)
    inside = select(raised < top, raised, top)
    # Vector units convert to int32, and a compiler does not find that route to a narrower type.
    result = cast(cast(inside, "int32") if dtypes.BITS[dtype] < 32 else inside, dtype)
    return result if int(top.value) == high else select(x >= beyond, high, result)


def nearest_integer(x: Expr, shift: Expr, dtype: str) -> Expr:
    """`saturated(rint(x) + shift, dtype)` as an int32, of a float32 and for a narrow type."""
    low, high, none = (cast(end - shift, x.dtype) for end in (*dtypes.limits(dtype), 0))
    number = select(x == x, x, none)
    raised = select(number > low, number, low)
    # Floats around this one are 1 apart, so the sum's low bits are the rounded number.
    middle = const(1.5 * (1 << FRACTION_BITS[x.dtype]), x.dtype)
    placed = select(raised < high, raised, high) + middle
    return bitcast(placed, "int32") - (bitcast(middle, "int32") - shift)


def floor_division(op: str, a: Expr, b: Expr) -> Expr:
    """The "floordiv" or "mod" of floats, with the roundings and signed zeros of Python's."""
    zero = const(0, a.dtype)
    rest = binary("fmod", a, b)
    crosses = (rest != 0) & ((rest < 0) != (b < 0))
    if op == "mod":
        return select(crosses, rest + b, select(rest == 0, with_sign(zero, b), rest))
    # Whole but for the rounding of these two operations.
    almost = (a - rest) / b
    almost = select(crosses, almost - 1, almost)
    below = to_whole("floor", almost)
    whole = select(almost - below > 0.5, below + 1, below)
    return select(b == 0, a / b, select(almost == 0, with_sign(zero, a / b), whole))
