"""A small prover for inequalities over indices. It answers "proved" or "unknown".

It bounds a polynomial from below by removing its last atom, with that atom's own bounds or with a
known fact, until a constant is left.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from opsched.dsl.index import (
    ZERO,
    Atom,
    Bound,
    Derived,
    Index,
    Var,
    arms_of,
    as_index,
    divide,
    factor_out,
    floor_bound,
    floordiv,
    polynomial,
)
from opsched.dsl.node import Expr

_STEPS = 600
"""Eliminations allowed for one question; past them the answer is "unknown"."""


def _last_atom(index: Index) -> Atom:
    return index.terms[-1][0][-1]


@lru_cache(maxsize=1 << 12)
def _primitive(index: Index) -> tuple[int, Index]:
    """(g, p) with index = g * p + index.offset and p's coefficients coprime."""
    g = math.gcd(*(c for _, c in index.terms))
    if g == 1:
        return 1, index - index.offset
    return g, polynomial({monomial: c // g for monomial, c in index.terms})


def _consequences(claim: Index) -> Iterator[Index]:
    """Simpler claims that hold wherever `claim >= 0`."""
    for arm in arms_of("min", claim):
        if arm.low >= 0 or arm.is_constant:
            continue
        g, body = _primitive(arm)
        yield body + arm.offset // g
        possible = [option for option in arms_of("max", arm) if option.high >= 0]
        if len(possible) == 1 and possible[0] is not arm:
            yield from _consequences(possible[0])
        match atom := _last_atom(arm):
            case Derived("floordiv", (x, d)) if d.is_constant:
                scale, rest = factor_out(body + arm.offset // g, atom)
                if scale.is_constant and abs(scale.offset) == 1:
                    yield from _consequences(
                        x + rest * d if scale.offset > 0 else (rest + 1) * d - 1 - x
                    )


def strongest(known: tuple[Index, ...], new: Sequence[Index]) -> tuple[Index, ...]:
    """Both lists of claims, with only the least of those that differ by a constant.

    So a chain of choices on one index has as few claims at its end as at its start.
    """
    if not new:
        return known
    kept, merged = {claim.terms: claim for claim in known}, False
    for claim in new:
        if (old := kept.get(claim.terms)) is None or claim.offset < old.offset:
            kept.pop(claim.terms, None)
            kept[claim.terms], merged = claim, True
    return tuple(kept.values()) if merged else known


class Facts:
    """Indices known to be non-negative at some place in a program."""

    __slots__ = (
        "_about",
        "_extended",
        "_inside",
        "_known",
        "_steps",
        "claims",
        "safe",
        "simplified",
    )

    def __init__(self, claims: Iterable[Index] = ()) -> None:
        self.claims = tuple(claims)
        self.simplified: dict[Index, Index] = {}
        self.safe: dict[Expr, bool] = {}
        self._about: dict[Atom, list[Index]] = {}
        self._known: dict[Index, tuple[Bound, bool]] = {}
        self._extended: dict[tuple[Index, ...], Facts] = {}
        self._inside: dict[tuple[Index, ...], Facts] = {}
        self._steps = 0

    def afresh(self) -> Facts:
        """Facts remember their proofs, so those that live long would keep every index alive."""
        return Facts(self.claims)

    def assume(self, *claims: Index) -> Facts:
        """These facts, and that each claim is non-negative."""
        # Each pass asks about the same places again, and so finds what the last one proved.
        if claims not in self._extended:
            new = [
                c
                for claim in claims
                if claim.low < 0 or not claim.plain
                for c in _consequences(claim)
            ]
            merged = strongest(self.claims, new)
            self._extended[claims] = self if merged is self.claims else Facts(merged)
        return self._extended[claims]

    def within(self, var: Var, start: Index, stop: Index) -> Facts:
        """These facts, inside a loop over [start, stop)."""
        if (inside := self._inside.get((var, start, stop))) is None:
            last = stop - 1
            inside = self.assume(var - start, last - var, last - start)
            self._inside[var, start, stop] = inside
        return inside

    def proves(self, claim: Index) -> bool:
        """Whether `claim >= 0` is certain."""
        self._steps = _STEPS
        return claim.low >= 0 or (claim.high >= 0 and self._least(claim, 0) >= 0)

    def positive(self, index: Index) -> bool:
        """Whether `index > 0` is certain."""
        self._steps = _STEPS
        return self._positive(index)

    def equal(self, a: Index, b: Index | int) -> bool:
        return a is b or (self.proves(gap := a - b) and self.proves(-gap))

    def least(self, index: Index) -> Bound:
        """A constant that index never goes below."""
        self._steps = _STEPS
        return self._least(index, index.high)

    def most(self, index: Index) -> Bound:
        """A constant that index never exceeds."""
        return -self.least(-index) if index.terms else index.offset

    def _positive(self, index: Index) -> bool:
        if self._least(index, 1) >= 1:
            return True
        if index.is_constant or self._least(index, 0) < 0:
            return False
        # A factor of something positive is not zero.
        remainders = (divide(claim, index)[1] for claim in self.claims)
        return any(rest.is_constant and rest.offset < 0 for rest in remainders)

    def _least(self, index: Index, goal: Bound) -> Bound:
        """A lower bound, which is not improved once it reaches the goal."""
        if index.low >= goal or not index.terms:
            return index.low
        g, body = _primitive(index)
        wanted = -floor_bound(index.offset - goal, g)
        best, exhausted = self._known.get(body, (body.low, False))
        if best < wanted and not exhausted and self._steps > 0:
            self._steps -= 1
            self._known[body] = best, True  # a proof may not lean on itself
            for bound in self._bounds(body, wanted):
                best = max(best, bound)
                if best >= wanted:
                    break
            self._known[body] = best, best < wanted and self._steps > 0
        return best * g + index.offset

    def _scaled(self, multiple: Index, scale: int, goal: Bound) -> Bound:
        """A lower bound of an integer p, given `multiple <= scale * p`."""
        return -floor_bound(-self._least(multiple, (goal - 1) * scale + 1), scale)

    def _bounds(self, index: Index, goal: Bound) -> Iterator[Bound]:
        atom = _last_atom(index)
        weight, rest = factor_out(index, atom)
        if self._least(weight, 0) >= 0:
            sign = 1
        elif self._least(-weight, 0) >= 0:
            sign = -1
        else:
            return
        if atom not in self._about:
            self._about[atom] = [c for c in reversed(self.claims) if _last_atom(c) is atom]
        for claim in self._about[atom]:
            scale = factor_out(claim, atom)[0] * sign
            if scale.is_constant and scale.offset > 0:
                yield self._scaled(index * scale - claim * weight * sign, scale.offset, goal)
            elif scale is weight * sign:
                yield self._least(index - claim, goal)
        if isinstance(atom, Derived):
            yield from self._opened(atom, weight, rest, sign, goal)
        edge = atom.low if sign > 0 else atom.high
        if isinstance(edge, int):
            yield self._least(weight * edge + rest, goal)

    def _opened(
        self, atom: Derived, weight: Index, rest: Index, sign: int, goal: Bound
    ) -> Iterator[Bound]:
        """Bounds of `weight * atom + rest` that follow from what the atom means."""

        def given(value: Index) -> Bound:
            return self._least(weight * value + rest, goal)

        if atom.op in ("floordiv", "mod") and sign > 0 and atom.low < 0:
            # A divisor of zero gives zero, so it need not be shown to be positive.
            operands = atom.args if atom.op == "floordiv" else atom.args[1:]
            if all(self._least(operand, 0) >= 0 for operand in operands):
                yield given(ZERO)
        match atom.op, atom.args:
            case "min" | "max", arms if (atom.op == "min") == (sign < 0):
                yield from map(given, arms)
            case "min" | "max", arms:
                yield min(map(given, arms))
            case "select", (test, a, b):
                cases = ((test, a), (-test - 1, b))
                yield min(max(given(v), self._least(weight * v + rest - t, goal)) for t, v in cases)
            case "mod", (x, d) if self._positive(d):
                if sign < 0:
                    yield given(d - 1)
                yield given(x - d * floordiv(x, d))
            case "floordiv", (x, d) if self._positive(d):
                # d times the atom lies in [x - d + 1, x].
                edge = x - d + 1 if sign > 0 else x
                if d.is_constant:
                    yield self._scaled(weight * edge + rest * d, d.offset, goal)
                    if self.claims and weight.is_constant and abs(weight.offset) > 1:
                        # Bounded alone, the quotient is rounded before it is multiplied.
                        alone = self._least(atom * sign, (atom * sign).high)
                        if isinstance(alone, int):
                            yield given(as_index(alone * sign))
                    return
                for guess in dict.fromkeys((goal if isinstance(goal, int) else 0, 0)):
                    slack = weight * edge + (rest - as_index(guess)) * d + d - 1
                    if self._least(slack, 0) >= 0:
                        yield guess
