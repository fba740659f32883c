"""The math library as plain arithmetic, for results that must not depend on anyone's libm.

Each function is a Taylor series in float64 after a reduction of its argument, so a float32 result
is within an ulp. Angles beyond 1e8 lose accuracy.
"""

import math
from collections.abc import Callable

from opsched.dsl.arithmetic import binary, bitcast, const, select, unary
from opsched.dsl.expr import Apply
from opsched.dsl.node import Expr
from opsched.lower.polynomials import POLYNOMIALS, horner

_WIDE = "float64"
_INF, _NAN = const(math.inf, _WIDE), const(math.nan, _WIDE)
_HALF_PI = (1.5707963109016418, 1.5893254712295857e-08, 6.123233995736766e-17)
"""In parts, of which the first two are short enough for exact products with a count of turns."""


def _series(x: Expr, coefficient: Callable[[int], float], terms: int) -> Expr:
    return horner([coefficient(n) for n in range(terms)], x)


def _two_to(n: Expr) -> Expr:
    return bitcast((n + 1023) << 52, _WIDE)


def _small_expm1(x: Expr) -> Expr:
    return x * _series(x, lambda n: 1 / math.factorial(n + 1), 13)


def _exp(x: Expr) -> Expr:
    x = binary("min", binary("max", x, -750.0), 710.0)
    turns = unary("rint", x * math.log2(math.e))
    n = turns.astype("int64")
    return (_small_expm1(x - turns * math.log(2)) + 1) * _two_to(n >> 1) * _two_to(n - (n >> 1))


def _expm1(x: Expr) -> Expr:
    return select(abs(x) < 0.35, _small_expm1(x), _exp(x) - 1)


def _small_atanh(x: Expr) -> Expr:
    return x * _series(x * x, lambda n: 1 / (2 * n + 1), 11)


def _log(x: Expr) -> Expr:
    tiny = x < 1e-300
    bits = bitcast(select(tiny, x * 2.0**100, x), "int64")
    n = (bits - bitcast(const(math.sqrt(0.5), _WIDE), "int64")) >> 52
    near = bitcast(bits - (n << 52), _WIDE)
    whole = select(tiny, n - 100, n).astype(_WIDE)
    value = whole * math.log(2) + 2 * _small_atanh((near - 1) / (near + 1))
    return select(x > 0, select(x < _INF, value, x), select(x == 0, -_INF, _NAN))


def _log1p(x: Expr) -> Expr:
    return select(abs(x) < 0.25, 2 * _small_atanh(x / (x + 2)), _log(x + 1))


def _pow(x: Expr, y: Expr) -> Expr:
    size, whole = _exp(y * _log(abs(x))), unary("rint", y) == y
    odd = whole & (unary("rint", y * 0.5) != y * 0.5)
    real = whole | (x >= 0) | (x == -_INF)
    value = select(odd, binary("copysign", size, x), select(real, size, _NAN))
    return select((y == 0) | (x == 1) | ((x == -1) & (abs(y) == _INF)), 1.0, value)


def _sine(x: Expr, quarters: int) -> Expr:
    turns = unary("rint", x * (2 / math.pi))
    for part in _HALF_PI:
        x = x - turns * part
    sine = x * _series(x * x, lambda n: (-1) ** n / math.factorial(2 * n + 1), 9)
    cosine = _series(x * x, lambda n: (-1) ** n / math.factorial(2 * n), 9)
    quadrant = turns.astype("int64") + quarters
    value = select(quadrant & 1 == 0, sine, cosine)
    return select(quadrant & 2 == 0, value, -value)


def _sqrt(x: Expr) -> Expr:
    return unary("sqrt", x)


def _atan(x: Expr) -> Expr:
    size = select(abs(x) > 1, 1 / abs(x), abs(x))
    for _ in range(2):  # each halves the angle
        size = size / (_sqrt(size * size + 1) + 1)
    angle = 4 * size * _series(size * size, lambda n: (-1) ** n / (2 * n + 1), 11)
    return binary("copysign", select(abs(x) > 1, math.pi / 2 - angle, angle), x)


def _atan2(y: Expr, x: Expr) -> Expr:
    slope = select(abs(y) == abs(x), (y != 0).astype(_WIDE), abs(y / x))
    angle = _atan(slope)
    return binary("copysign", select(bitcast(x, "int64") < 0, math.pi - angle, angle), y)


def _odd(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: binary("copysign", function(abs(x)), x)


def _hypot(x: Expr, y: Expr) -> Expr:
    large, small = binary("max", abs(x), abs(y)), binary("min", abs(x), abs(y))
    value = select(large == 0, large, large * _sqrt((small / large) ** 2 + 1))
    return select((abs(x) == _INF) | (abs(y) == _INF), _INF, value)


def _asinh(x: Expr) -> Expr:
    return select(x > 1e9, _log(x) + math.log(2), _log1p(x + x * x / (_sqrt(x * x + 1) + 1)))


def _acosh(x: Expr) -> Expr:
    return select(x > 1e9, _log(x) + math.log(2), _log1p(x - 1 + _sqrt(x - 1) * _sqrt(x + 1)))


_SERIES: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "exp2": lambda x: _exp(x * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "log1p": _log1p,
    "pow": _pow,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
    "asin": lambda x: _atan(x / _sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * _atan(_sqrt((1 - x) / (1 + x))),
    "atan": _atan,
    "atan2": _atan2,
    "hypot": _hypot,
    "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "tanh": _odd(lambda x: -_expm1(-2 * x) / (_expm1(-2 * x) + 2)),
    "asinh": _odd(_asinh),
    "acosh": _acosh,
    "atanh": _odd(lambda x: _log1p(2 * x / (1 - x)) / 2),
}


def written_out(expr: Expr) -> Expr:
    """One operation without a call. Only a float64 `erf` is left as it is."""
    match expr:
        case Apply(op, (x,)) if op in POLYNOMIALS and expr.dtype != _WIDE:
            return POLYNOMIALS[op](x.astype("float32")).astype(expr.dtype)
        case Apply(op, args) if op in _SERIES:
            return _SERIES[op](*(arg.astype(_WIDE) for arg in args)).astype(expr.dtype)
    return expr
