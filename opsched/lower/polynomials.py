"""float32 functions as polynomials, which vectorize where calls to libm do not.

Each is within 2 ulp, with or without fused multiply-adds. The tables, lowest power first, are
minimax fits of the function's relative error by Lawson's iteration, rounded to float32 one at a
time with the rest fitted again. The logarithm and the sine use their Taylor series.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from opsched.dsl.arithmetic import apply, bitcast, const, select, unary
from opsched.dsl.node import Expr
from opsched.lower.float_bits import bits_of, extreme, magnitude, with_sign

_EXP = (0.49999994, 0.16666521, 0.04166827, 0.008368683, 0.0013820519)
"""(exp(r) - 1 - r) / r**2 in r, for |r| <= log(2) / 2."""
_ERF = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -7.997853e-4, 7.806903e-5)
"""(erf(x) - x) / x in x**2, for x <= 1."""
_ERFC = (-1.8496056, -2.6389635, -0.8431612, -0.041313972, 0.009549663, -1.5578705e-3, 1.1131207e-4)
"""log(1 - erf(x)) in x - 1, for 1 <= x <= 4."""

_LN2_HIGH = round(math.log(2) * 2**12) / 2**12
"""Short enough that its product with any exponent is exact."""
_BIAS = 127
_VANISHING = -151
"""A power of two, around which every number rounds to 0."""
_PI = (3.1415926218032837, 3.178650954705639e-08)
"""In two parts, of which the first is short enough for exact products."""
_LARGEST_ANGLE = 2.0**16


def horner(coefficients: Sequence[float | Expr], x: Expr) -> Expr:
    result: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _at_most(x: Expr, limit: float) -> Expr:
    return extreme("min", x, const(limit))


def _nearest(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """The nearest whole number n, and a uint32 whose low bits are n + bias."""
    rounder = 1.5 * 2**23 + bias  # adding it leaves the nearest integer in the low bits
    shifted = x + rounder
    return shifted - rounder, bitcast(shifted, "uint32")


def _reduced(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """A small r and a uint32 whose low bits are n + bias, with exp(x) = exp(r) * 2**n."""
    n, bits = _nearest(x * math.log2(math.e), bias)
    return x - n * _LN2_HIGH - n * (math.log(2) - _LN2_HIGH), bits


def _scaled_exp(r: Expr, power: int) -> Expr:
    """exp(r) * 2**power, for a small r."""
    return horner([term * 2.0**power for term in (1, 1, *_EXP)], r)


def _moderate_exp(x: Expr, spare: int = 0) -> Expr:
    """For an x whose exponential is a normal number when multiplied by 2**spare."""
    r, n = _reduced(x, _BIAS + spare)
    return _scaled_exp(r, -spare) * bitcast(n << 23, "float32")


def _raised(x: Expr) -> Expr:
    """At this limit the power of two has no bits left, so that the product is 0.

    Masked softmax inputs are common, and arithmetic that underflows is very slow on x86.
    """
    return extreme("max", x, const(_VANISHING * math.log(2)))


def exp(x: Expr) -> Expr:
    # In two steps, since 2**n itself is out of range near overflow and for subnormal results.
    r, n = _reduced(_at_most(_raised(x), 89.0), 1 - _VANISHING)
    half = n << 22
    odd = half & 1 << 22
    fraction = _scaled_exp(r, 2 * _BIAS - 1 + _VANISHING)
    return fraction * bitcast(half - odd, "float32") * bitcast(half + odd, "float32")


def exp_of_negative(x: Expr) -> Expr:
    """For an x that is not above 0, which saves a quarter of the work."""
    return _moderate_exp(_raised(x), -_VANISHING - _BIAS)


def tanh(x: Expr) -> Expr:
    size = _at_most(magnitude(x), 10.0)
    n, bits = _nearest(size * (2 * math.log2(math.e)), _BIAS)
    # The rounding of this step matters only where n is large, and the result is then nearly 1.
    r, power = size - n * (math.log(2) / 2), bitcast(bits << 23, "float32")
    rest = horner([term * 2 ** (k + 1) for k, term in enumerate(_EXP)], r) * (r * r) + r
    half = rest * power + (power * 0.5 - 0.5)  # of exp(2 x) - 1
    ratio = half / (half + 1)
    # Near zero, the same ratio as a small correction rounds less.
    value = select(half < 0.5, half - half * ratio, ratio)
    return with_sign(value, x)


def erf(x: Expr) -> Expr:
    size = _at_most(magnitude(x), 4.0)
    near = horner(_ERF, size * size) * size + size
    far = 1 - _moderate_exp(horner(_ERFC, size - 1))
    return with_sign(select(size < 1, near, far), x)


def _log(x: Expr, correction: Expr | None = None) -> Expr:
    """`correction` is what rounding took from x, as a fraction of x."""
    tiny = x < 2.0**-126
    bits = bitcast(select(tiny, x * 2.0**23, x), "int32")
    n = apply("shr", (bits - bitcast(const(math.sqrt(0.5)), "int32"), const(23)), "int32")
    f = bitcast(bits - apply("shl", (n, const(23)), "int32"), "float32") - 1
    exponent = select(tiny, n - 23, n).astype("float32")
    # log(1 + f) is 2 atanh(s), arranged so that the large terms are exact.
    s, half_square = f / (f + 2), f * f * 0.5
    series = horner([2 / k for k in (3, 5, 7, 9)], s * s) * (s * s)
    small = exponent * (math.log(2) - _LN2_HIGH)
    small = s * (half_square + series) + (small if correction is None else small + correction)
    value = exponent * _LN2_HIGH + (f - (half_square - small))
    return select(x > 0, select(x < math.inf, value, x), select(x == 0, -math.inf, math.nan))


def log1p(x: Expr) -> Expr:
    rounded = x + 1
    return select(rounded == 1, x, _log(rounded, (x - (rounded - 1)) / rounded))


def _sine(x: Expr, op: str) -> Expr:
    """In float64, where one series covers half a turn. The C library takes the largest angles."""
    wide, shift = x.astype("float64"), 0.5 * (op == "cos")
    rounded = x * (1 / math.pi) + shift + 1.5 * 2**23
    turns = (rounded - 1.5 * 2**23 - shift).astype("float64")
    r = wide - turns * _PI[0] - turns * _PI[1]
    terms = [const((-1) ** n / math.factorial(2 * n + 1), "float64") for n in range(7)]
    value = bits_of((horner(terms, r * r) * r).astype("float32")) ^ (bits_of(rounded) << 31)
    return select(magnitude(x) > _LARGEST_ANGLE, unary(op, x), bitcast(value, "float32"))


POLYNOMIALS: dict[str, Callable[[Expr], Expr]] = {
    "exp": exp,
    "tanh": tanh,
    "erf": erf,
    "log": _log,
    "log1p": log1p,
}
MOSTLY_POLYNOMIALS = {op: partial(_sine, op=op) for op in ("sin", "cos")}
