"""Sizes and indices: exact integer polynomials over variables, floordiv, mod, min, max and select.

The constructors simplify as far as the variables' constant ranges allow. What needs more context
is in `facts` and `simplify`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple, overload

from opsched.dsl.node import Expr, intern
from opsched.errors import ShapeError, UnsupportedError

Monomial = tuple["Atom", ...]
Bound = int | float
"""An integer, or an infinity."""

_serials = itertools.count(1)
_AFTER_SIZES = 1 << 60

# Passes and proofs make the same short-lived indices again and again.
_remembered = lru_cache(maxsize=1 << 13, typed=True)

MAX_NESTING = 200
"""Of divisions, remainders, extremes and choices in one index."""


class Index(Expr):
    """`offset` plus each term's coefficient times its atoms, known to lie in [`low`, `high`].

    `key` orders indices by structure. Sizes come first, then other variables in order of creation,
    and a derived atom comes after the variables inside it. It is `plain` if no atom is derived.
    """

    __slots__ = ("_key", "high", "low", "offset", "plain", "terms")

    terms: tuple[tuple[Monomial, int], ...]
    offset: int
    low: Bound
    high: Bound
    plain: bool
    _key: tuple[Any, ...]

    @property
    def key(self) -> tuple[Any, ...]:
        if not self._key:  # most sums are never compared
            keys = tuple([(_term_key(term), term[1]) for term in self.terms])
            atoms = [atom for monomial, _ in self.terms for atom in monomial]
            order, depth = (max([atom._key[n] for atom in atoms], default=0) for n in (0, 1))
            self._key = order, depth, "+", keys, self.offset
        return self._key

    @property
    def is_constant(self) -> bool:
        return not self.terms

    def __index__(self) -> int:
        if self.terms:
            raise ShapeError(f"{self} is symbolic, and a Python integer is needed here")
        return self.offset

    def __bool__(self) -> bool:
        return super().__bool__() if self.terms else self.offset != 0

    @property
    def sympy(self) -> Any:
        from opsched.dsl.symbolic import to_sympy

        return to_sympy(self)

    @overload
    def __add__(self, other: Index | int) -> Index: ...
    @overload
    def __add__(self, other: Expr | float) -> Expr: ...
    def __add__(self, other: Any) -> Expr:
        if type(other) is int or isinstance(other, Index):
            return _sum(self, 1, other)
        return Expr.__add__(self, other)

    @overload
    def __sub__(self, other: Index | int) -> Index: ...
    @overload
    def __sub__(self, other: Expr | float) -> Expr: ...
    def __sub__(self, other: Any) -> Expr:
        if type(other) is int or isinstance(other, Index):
            return _sum(self, -1, other)
        return Expr.__sub__(self, other)

    @overload
    def __mul__(self, other: Index | int) -> Index: ...
    @overload
    def __mul__(self, other: Expr | float) -> Expr: ...
    def __mul__(self, other: Any) -> Expr:
        if type(other) is int or isinstance(other, Index):
            return _product(self, other)
        return Expr.__mul__(self, other)

    @overload
    def __radd__(self, other: Index | int) -> Index: ...
    @overload
    def __radd__(self, other: Expr | float) -> Expr: ...
    def __radd__(self, other: Any) -> Expr:
        return _sum(self, 1, other) if _is_index(other) else Expr.__radd__(self, other)

    @overload
    def __rsub__(self, other: Index | int) -> Index: ...
    @overload
    def __rsub__(self, other: Expr | float) -> Expr: ...
    def __rsub__(self, other: Any) -> Expr:
        return _sum(-self, 1, other) if _is_index(other) else Expr.__rsub__(self, other)

    @overload
    def __rmul__(self, other: Index | int) -> Index: ...
    @overload
    def __rmul__(self, other: Expr | float) -> Expr: ...
    def __rmul__(self, other: Any) -> Expr:
        return _product(self, other) if _is_index(other) else Expr.__rmul__(self, other)

    @overload
    def __floordiv__(self, other: Index | int) -> Index: ...
    @overload
    def __floordiv__(self, other: Expr | float) -> Expr: ...
    def __floordiv__(self, other: Any) -> Expr:
        return floordiv(self, other) if _is_index(other) else Expr.__floordiv__(self, other)

    def __neg__(self) -> Index:
        return _product(self, -1)


class Atom(Index):
    """An index that is no sum or product."""

    __slots__ = ()

    def __init__(self, low: Bound, high: Bound, key: tuple[Any, ...]) -> None:
        self.dtype, self.depth = "int32", 0
        self.terms, self.offset = (((self,), 1),), 0
        self.low, self.high, self._key = low, max(low, high), key


class Var(Atom):
    """A variable that lies in [`low`, `high`] wherever it has a value."""

    __slots__ = ("name",)

    def __init__(self, name: str, low: Bound = -math.inf, high: Bound = math.inf) -> None:
        order = next(_serials) + (0 if isinstance(self, Size) else _AFTER_SIZES)
        super().__init__(low, high, (order, 0, "", (), 0))
        self.name, self.vars, self.plain = name, frozenset((self,)), True


class Size(Var):
    """A symbolic size: fixed during a call, and solved from its arguments."""

    __slots__ = ()


class Axis(Var):
    """A variable that runs over [`start`, `start` + `extent`)."""

    __slots__ = ("extent", "reduces", "start")

    def __init__(self, name: str, start: Index, extent: Index, *, reduces: bool = False) -> None:
        super().__init__(name, start.low, (start + extent).high - 1)
        self.start, self.extent, self.reduces = start, extent, reduces

    @property
    def var(self) -> Axis:
        """TE keeps an axis and its variable apart; here they are one."""
        return self

    @property
    def dom(self) -> Range:
        """TE's name for its range."""
        return Range(*(end.offset if end.is_constant else end for end in (self.start, self.extent)))


class Range(NamedTuple):
    min: int | Index
    extent: int | Index


class Derived(Atom):
    """`op` is floordiv, mod, min, max, or select: `args[1]` if `args[0] >= 0`, else `args[2]`."""

    __slots__ = ("args", "op")
    __match_args__ = ("op", "args")

    def __init__(self, op: str, args: tuple[Index, ...], low: Bound, high: Bound) -> None:
        keys = tuple(arg.key for arg in args)
        if (nesting := max(k[1] for k in keys) + 1) > MAX_NESTING:
            raise UnsupportedError(
                f"an index is nested more than {MAX_NESTING} deep\n"
                '  try: computing it as a value, from i.astype("int64")'
            )
        super().__init__(low, high, (max(keys)[0], nesting, op, keys, 0))
        self.op, self.args, self.plain = op, args, False
        self.vars = frozenset().union(*(arg.vars for arg in args))


def _derived(op: str, args: tuple[Index, ...], low: Bound, high: Bound) -> Index:
    return intern((op, args), Derived, op, args, low, high)


def _is_index(value: object) -> bool:
    return type(value) is int or isinstance(value, Index)


def _times(a: Bound, b: Bound) -> Bound:
    return a * b if a and b else 0


def _term_range(monomial: Monomial, coefficient: int) -> tuple[Bound, Bound]:
    low, high = _monomial_range(monomial)
    ends = low * coefficient, high * coefficient
    return ends if coefficient > 0 else (ends[1], ends[0])


@lru_cache(maxsize=1024)
def _monomial_range(monomial: Monomial) -> tuple[Bound, Bound]:
    low: Bound = 1
    high: Bound = 1
    for atom in monomial:
        corners = [_times(a, b) for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
    return low, high


def _term_key(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    monomial = term[0]
    if len(monomial) == 1:
        return (monomial[0]._key,)
    return tuple([atom._key for atom in reversed(monomial)])


def polynomial(coefficients: Mapping[Monomial, int], offset: int = 0) -> Index:
    """The index with these terms. Each monomial's atoms are sorted by key."""
    listed = [term for term in coefficients.items() if term[1]]
    if len(listed) > 1:
        listed.sort(key=_term_key)
    return _from_terms(tuple(listed), offset)


def _from_terms(terms: tuple[tuple[Monomial, int], ...], offset: int) -> Index:
    if not offset and len(terms) == 1 and terms[0][1] == 1 and len(terms[0][0]) == 1:
        return terms[0][0][0]
    return intern((terms, offset), _new_sum, terms, offset)


def _new_sum(terms: tuple[tuple[Monomial, int], ...], offset: int) -> Index:
    low: Bound = offset
    high: Bound = offset
    variables: frozenset[Var] = frozenset()
    plain = True
    for monomial, c in terms:
        for atom in monomial:
            if not atom.vars <= variables:
                variables = variables | atom.vars if variables else atom.vars
            plain = plain and atom.plain
        if len(monomial) > 1:
            least, most = _term_range(monomial, c)
            low, high = low + least, high + most
        elif c > 0:
            low, high = low + atom.low * c, high + atom.high * c
        else:
            low, high = low + atom.high * c, high + atom.low * c
    index = Index()
    index.dtype, index.depth, index.terms, index.offset = "int32", 0, terms, offset
    index.low, index.high, index.vars, index.plain, index._key = low, high, variables, plain, ()
    return index


@lru_cache(maxsize=1024)
def _constant(value: int) -> Index:
    return _from_terms((), value)


def as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else _constant(value)


ZERO, ONE = _from_terms((), 0), _from_terms((), 1)


@_remembered
def _sum(a: Index, sign: int, b: Index | int) -> Index:
    if isinstance(b, int) or not b.terms:
        step = b if isinstance(b, int) else b.offset
        return _from_terms(a.terms, a.offset + sign * step) if step else a
    coefficients = dict(a.terms)
    for monomial, c in b.terms:
        coefficients[monomial] = coefficients.get(monomial, 0) + sign * c
    terms = [term for term in coefficients.items() if term[1]]
    if a.terms and len(coefficients) > len(a.terms):
        terms.sort(key=_term_key)
    return _from_terms(tuple(terms), a.offset + sign * b.offset)


@_remembered
def _product(a: Index, b: Index | int) -> Index:
    if isinstance(b, int) or not b.terms:
        scale = b if isinstance(b, int) else b.offset
        if scale in (0, 1):
            return a if scale else ZERO
        return _from_terms(tuple([(m, c * scale) for m, c in a.terms]), a.offset * scale)
    if not a.terms:
        return _product(b, a.offset)
    coefficients: dict[Monomial, int] = {}
    for (m, c), (n, d) in itertools.product((*a.terms, ((), a.offset)), (*b.terms, ((), b.offset))):
        monomial = tuple(sorted(m + n, key=lambda atom: atom.key))
        coefficients[monomial] = coefficients.get(monomial, 0) + c * d
    offset = coefficients.pop(())
    return polynomial(coefficients, offset)


def total(indices: Iterable[Index | int]) -> Index:
    result = ZERO
    for index in indices:
        result = _sum(result, 1, index)
    return result


def dot(indices: Iterable[Index], weights: Iterable[Index]) -> Index:
    """The sum of their products, with no sum in between."""
    coefficients: dict[Monomial, int] = {}
    offset = 0
    for index, weight in zip(indices, weights, strict=True):
        term, c = (_product(index, weight), 1) if weight.terms else (index, weight.offset)
        offset += term.offset * c
        for monomial, d in term.terms:
            coefficients[monomial] = coefficients.get(monomial, 0) + c * d
    return polynomial(coefficients, offset)


def product(indices: Iterable[Index | int]) -> Index:
    result = ONE
    for index in indices:
        result = _product(result, index)
    return result


def floor_bound(bound: Bound, divisor: int) -> Bound:
    return bound // divisor if isinstance(bound, int) else bound


@_remembered
def _separate(x: Index, d: int) -> tuple[Index, Index]:
    """(q, r) with x = d * q + r, where r keeps the terms that d does not divide."""
    quotient = tuple([(m, c // d) for m, c in x.terms if c % d == 0])
    rest = tuple([(m, c) for m, c in x.terms if c % d])
    return _from_terms(quotient, x.offset // d), _from_terms(rest, x.offset % d)


@_remembered
def _coarsen(x: Index, d: int) -> tuple[int, Index, Index] | None:
    """(g, q, r) with x = g * q + r and 0 <= r < g, for a g > 1 that divides d."""
    factors = {math.gcd(c, d) for _, c in x.terms} | {math.gcd(d, *(c for _, c in x.terms))}
    for g in sorted((factors | {d}) - {1}, reverse=True):
        q, r = _separate(x, g)
        carry = floor_bound(r.low, g)
        if isinstance(carry, int) and carry == floor_bound(r.high, g):
            return g, q + carry, r - carry * g
    return None


def floordiv(x: Index | int, d: Index | int) -> Index:
    """`x // d`; 0 where d is 0."""
    x, d = as_index(x), as_index(d)
    if d.terms:
        if x is ZERO:
            return ZERO
        if x.low >= 0 and d.low >= 0:
            return _derived("floordiv", (x, d), 0, floor_bound(x.high, max(int(d.low), 1)))
        reach = max(-x.low, x.high)
        return _derived("floordiv", (x, d), -reach, reach)
    n = d.offset
    if n <= 1:
        return floordiv(-x, -n) if n < 0 else x * n
    q, r = _separate(x, n)
    if coarse := _coarsen(r, n):
        return q + floordiv(coarse[1], n // coarse[0])
    match r - r.offset:
        case Derived("floordiv", (y, e)) if e.is_constant:
            return q + floordiv(y + e * r.offset, e * n)
        case Derived("mod", (y, e)) if e.is_constant and e.offset % n == 0 and not r.offset:
            return q + mod(floordiv(y, n), e.offset // n)
    return q + _derived("floordiv", (r, d), floor_bound(r.low, n), floor_bound(r.high, n))


def ceildiv(x: Index | int, d: Index | int) -> Index:
    """For a positive d."""
    return floordiv(as_index(x) + d - 1, d)


def mod(x: Index | int, d: Index | int) -> Index:
    """`x % d`, with the sign of d; 0 where d is 0."""
    x, d = as_index(x), as_index(d)
    if d.terms:
        if x is ZERO:
            return ZERO
        return _derived("mod", (x, d), min(d.low + 1, 0), max(d.high - 1, 0))
    n = d.offset
    if n <= 1:
        return -mod(-x, -n) if n < 0 else ZERO
    r = _separate(x, n)[1]
    if coarse := _coarsen(r, n):
        return mod(coarse[1], n // coarse[0]) * coarse[0] + coarse[2]
    for monomial, c in r.terms:
        match monomial:
            case (Derived("mod", (y, e)) as inner,) if e.is_constant and e.offset % n == 0:
                return mod(r + (y - inner) * c, n)
    return _derived("mod", (r, d), 0, n - 1)


def extremum(
    op: str,
    indices: Iterable[Index | int],
    nonnegative: Callable[[Index], bool] = lambda index: index.low >= 0,
) -> Index:
    """The "min" or "max" of indices, less those that `nonnegative` shows to be never needed."""

    def beats(a: Index, b: Index) -> bool:
        return nonnegative(b - a if op == "min" else a - b)

    arms = {arm for index in indices for arm in arms_of(op, as_index(index))}
    if len(arms) == 1:
        return arms.pop()
    kept: list[Index] = []
    for arm in sorted(arms, key=lambda index: index.key):
        if not any(beats(other, arm) for other in kept):
            kept = [*(other for other in kept if not beats(arm, other)), arm]
    if len(kept) == 1:
        return kept[0]
    pick = min if op == "min" else max
    return _derived(op, tuple(kept), pick(a.low for a in kept), pick(a.high for a in kept))


def arms_of(op: str, index: Index) -> list[Index]:
    """Indices whose "min" or "max" is `index`, as many as its sum allows."""
    for monomial, c in () if index.plain else index.terms:
        match monomial:
            case (Derived("min" | "max" as inner, args) as atom,) if (inner == op) == (c > 0):
                return [arm for arg in args for arm in arms_of(op, index + (arg - atom) * c)]
    return [index]


def minimum(*indices: Index | int) -> Index:
    return extremum("min", indices)


def maximum(*indices: Index | int) -> Index:
    return extremum("max", indices)


def select(test: Index, a: Index | int, b: Index | int) -> Index:
    """a where `test >= 0`, else b."""
    a, b = as_index(a), as_index(b)
    if test.low >= 0 or a is b:
        return a
    if test.high < 0:
        return b
    return _derived("select", (test, a, b), min(a.low, b.low), max(a.high, b.high))


DERIVE: dict[str, Callable[..., Index]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "select": select,
}


def map_atoms(index: Index, change: Callable[[Atom], Index]) -> Index:
    """The polynomial with each of its own atoms changed."""
    changed = {atom: change(atom) for monomial, _ in index.terms for atom in monomial}
    if all(map(operator.is_, changed, changed.values())):
        return index
    coefficients: dict[Monomial, int] = {}
    offset = index.offset
    for monomial, c in index.terms:
        term = product(changed[a] for a in monomial) if monomial[1:] else changed[monomial[0]]
        offset += term.offset * c
        for inner, d in term.terms:
            coefficients[inner] = coefficients.get(inner, 0) + c * d
    return polynomial(coefficients, offset)


def substitute_index(index: Index, values: Mapping[Var, Index]) -> Index:
    return _substituted(values, {}, index)


def _substituted(values: Mapping[Var, Index], memo: dict[Index, Index], index: Index) -> Index:
    if values.keys().isdisjoint(index.vars):
        return index
    if isinstance(index, Var):
        return values[index]
    if not isinstance(index, Derived):
        return map_atoms(index, partial(_substituted, values, memo))
    if index not in memo:
        memo[index] = DERIVE[index.op](*[_substituted(values, memo, arg) for arg in index.args])
    return memo[index]


def atoms_of(index: Index) -> Iterator[Atom]:
    """Every atom, those inside others included."""
    for monomial, _ in index.terms:
        for atom in monomial:
            yield atom
            if isinstance(atom, Derived):
                for arg in atom.args:
                    yield from atoms_of(arg)


@_remembered
def factor_out(index: Index, atom: Atom) -> tuple[Index, Index]:
    """(c, r) with index = c * atom + r, and no term of r a multiple of atom."""
    scaled: dict[Monomial, int] = {}
    rest = []
    for monomial, c in index.terms:
        at = next((n for n, other in enumerate(monomial) if other is atom), None)
        if at is None:
            rest.append((monomial, c))
        else:
            scaled[monomial[:at] + monomial[at + 1 :]] = c
    offset = scaled.pop((), 0)
    return polynomial(scaled, offset), _from_terms(tuple(rest), index.offset)


def stride_of(index: Index, var: Var) -> Index | None:
    """How much index grows when var grows by one, if that does not depend on var."""
    if var not in index.vars:
        return ZERO
    if index.plain:
        match [term for term in index.terms if var in set(term[0])]:
            case [((_,), c)]:
                return _constant(c)
    stride, rest = factor_out(index, var)
    return None if var in stride.vars or var in rest.vars else stride


def divide(x: Index, d: Index) -> tuple[Index, Index]:
    """(q, r) with x = q * d + r, by long division of polynomials."""
    if not d.terms:
        return _separate(x, d.offset) if d.offset > 0 else (ZERO, x)
    leading, scale = d.terms[-1]
    quotient = ZERO
    while True:
        for monomial, c in reversed(x.terms):
            part = polynomial({monomial: c // scale}) if c % scale == 0 else ZERO
            for atom in leading:
                part = factor_out(part, atom)[0]
            if part is not ZERO:
                quotient, x = quotient + part, x - part * d
                break
        else:
            return quotient, x


def dense_strides(dims: Iterable[Index]) -> tuple[Index, ...]:
    """Row-major strides, in elements."""
    return _dense_strides(tuple(dims))


@_remembered
def _dense_strides(dims: tuple[Index, ...]) -> tuple[Index, ...]:
    strides = [ONE]
    for dim in reversed(dims):
        strides.append(strides[-1] * dim)
    return tuple(reversed(strides[:-1]))


def flat_index(indices: Iterable[Index], dims: Iterable[Index]) -> Index:
    """A point's number in row-major order."""
    return dot(indices, dense_strides(dims))


def unflattened(position: Index, dims: Iterable[Index]) -> list[Index]:
    """The point with this number in row-major order. Past the last, the first index runs on."""
    lengths = tuple(dims)
    steps = [floordiv(position, stride) for stride in dense_strides(lengths)]
    return [*steps[:1], *map(mod, steps[1:], lengths[1:])]


def in_order(variables: Iterable[Var]) -> list[Var]:
    """Sizes first, then other variables as they were created."""
    return sorted(variables, key=operator.attrgetter("_key"))


def only_sizes(expr: Expr) -> bool:
    """Whether every variable in an expression is fixed during a call."""
    return all(isinstance(var, Size) for var in expr.vars)
