"""Which part of a tensor its readers need during one iteration of a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Derived, Index, Size, Var
from opsched.dsl.intervals import Ranges, highest
from opsched.dsl.node import Expr
from opsched.dsl.simplify import simplify_index
from opsched.lower.widths import paired_quotients, widest
from opsched.schedule.stage import LoopKind


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """A loop of a stage. It runs over [`start`, `stop`), a part of its nominal [0, `extent`).

    Its body runs where `guard` holds. There, `claims` are non-negative and `facts` are known.
    """

    stage: str
    axis: Axis
    var: Var
    extent: Index
    start: Index
    stop: Index
    kind: LoopKind
    facts: Facts
    claims: tuple[Index, ...] = ()
    guard: Expr = TRUE


Path = tuple[Loop, ...]
"""Loops around a place, outermost first."""


@dataclass(frozen=True, slots=True, eq=False)
class Use:
    """An access by `stage` inside `path`, made only where `claims` are non-negative."""

    stage: str
    indices: tuple[Index, ...]
    path: Path
    claims: tuple[Index, ...]
    facts: Facts


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """One dimension of a region: the box [`origin`, `origin + extent`), cut by inclusive limits.

    The box is what is allocated and what splits see. Only points within the limits are computed.
    """

    origin: Index
    extent: Index
    lower: tuple[Index, ...] = ()
    upper: tuple[Index, ...] = ()

    def claims(self, point: Index) -> list[Index]:
        return [*(point - low for low in self.lower), *(high - point for high in self.upper)]

    def trimmed(self) -> Span:
        """With the box cut down to limits that stay a fixed distance from its origin."""
        span = self
        for high in self.upper:
            if (excess := span.origin + span.extent - 1 - high).is_constant and excess.offset >= 0:
                others = tuple(other for other in span.upper if other is not high)
                span = replace(span, extent=ix.maximum(span.extent - excess, 0), upper=others)
        return span


def ranges_of(loops: Sequence[Loop]) -> Ranges:
    return {loop.var: (ZERO, loop.extent - 1) for loop in loops}


def region(uses: Sequence[Use], dims: Sequence[Index], site: Path, facts: Facts) -> list[Span]:
    """What covers these uses, all inside `site`, where `facts` are known."""
    if not uses:
        return [Span(ZERO, ZERO) for _ in dims]
    return [_span(uses, n, dim, site, facts) for n, dim in enumerate(dims)]


def _span(uses: Sequence[Use], n: int, dim: Index, site: Path, facts: Facts) -> Span:
    distinct = {(use.indices[n], use.path, use.claims): use for use in uses}.values()
    # A lower bound of an index is an upper bound of its negation, so one routine finds both.
    top = _joint([_upper_bounds(use.indices[n], use, site) for use in distinct], facts)
    bottom = _joint([_upper_bounds(-use.indices[n], use, site) for use in distinct], facts)
    if top is None or bottom is None:
        return Span(ZERO, dim)
    last, upper = _tightened(*top, edge=dim - 1)
    negated, lower = _tightened(*bottom, edge=ZERO)
    origin = -negated
    distance = simplify_index(last - origin + 1, facts)
    apart = len(distinct) > 1 and len(ix.arms_of("max", distance)) > 1
    if apart and not widest(distance, facts) < dim.high:
        return Span(ZERO, dim)
    extent = _box_extent(distance, site, facts)
    upper.append(last)
    if origin.is_constant and extent is not None:
        # Conditions may confine a use to a window that moves inside a box that does not.
        for high, low in product(upper, lower):
            width = widest(high + low + 1, facts)
            if not ix.only_sizes(low) and isinstance(width, int) and 2 * width <= extent.high:
                origin, extent = -low, ix.as_index(max(width, 0))
                lower = [*lower, negated]
    endless = extent is not None and dim.is_constant and not isinstance(extent.high, int)
    if extent is None or endless or (not origin.is_constant and facts.proves(extent - dim)):
        lower.append(-origin)
        origin, extent = ZERO, dim
    return Span(
        origin,
        extent,
        lower=tuple(-low for low in _binding([*lower, ZERO], -origin, facts)),
        upper=_binding([*upper, dim - 1], origin + extent - 1, facts),
    )


def _box_extent(extent: Index, site: Path, facts: Facts) -> Index | None:
    """A bound of an extent that is the same in every iteration, and never negative."""
    clipped = any(isinstance(a, Derived) and a.op == "min" for a in ix.atoms_of(extent))
    if not ix.only_sizes(extent) and ix.only_sizes(paired := paired_quotients(extent)):
        return ix.maximum(paired, 0)
    if (clipped or not ix.only_sizes(extent)) and isinstance(most := widest(extent, facts), int):
        return ix.as_index(max(most, 0))
    bound = highest(extent, ranges_of(site), facts)
    return None if bound is None else ix.maximum(bound, 0)


def _upper_bounds(index: Index, use: Use, site: Path) -> list[Index] | None:
    """The bound from the loops' nominal ranges, then those from each of the use's claims."""
    if index.is_constant:
        return [index]
    ranges = _narrowed(ranges_of(use.path[len(site) :]), use.claims)
    outer = {loop.var for loop in site}

    def bound(value: Index) -> Index | None:
        found = highest(value, ranges, use.facts)
        if found is None or not all(isinstance(v, Size) or v in outer for v in found.vars):
            return None
        return found

    nominal = bound(index)
    if nominal is None:
        return None
    bounds = [nominal]
    for claim in (*use.claims, *(claim for loop in use.path[len(site) :] for claim in loop.claims)):
        if index.vars.isdisjoint(claim.vars):
            continue
        for var in ix.in_order(var for var in claim.vars if var in ranges)[-1:]:
            gain, loss = ix.stride_of(index, var), ix.stride_of(-claim, var)
            if gain is None or loss is None or not (gain.is_constant and loss.is_constant):
                continue
            if gain.offset * loss.offset > 0 and gain.offset % loss.offset == 0:
                tighter = bound(index + claim * (gain.offset // loss.offset))
                bounds += [] if tighter is None else [tighter]
    return bounds


def _narrowed(ranges: Ranges, claims: Sequence[Index]) -> Ranges:
    """Without the values of a loop that a claim on it alone rules out, as a border's are."""
    narrow = dict(ranges)
    for claim in claims:
        for var in claim.vars & narrow.keys():
            first, last = narrow[var]
            if (rest := claim - var).is_constant:
                narrow[var] = ix.maximum(first, -rest), last
            elif (rest := claim + var).is_constant:
                narrow[var] = first, ix.minimum(last, rest)
    return narrow


def _joint(each: list[list[Index] | None], facts: Facts) -> tuple[Index, list[Index]] | None:
    """The nominal bound, and the other bounds, that hold for every use."""
    found = [bounds for bounds in each if bounds is not None]
    if len(found) < len(each):
        return None
    nominal = ix.extremum("max", [bounds[0] for bounds in found], facts.proves)
    shared = [
        limit
        for limit in dict.fromkeys(limit for bounds in found for limit in bounds[1:])
        if all(any(facts.proves(limit - own) for own in bounds) for bounds in found)
    ]
    return nominal, shared


def _tightened(nominal: Index, limits: list[Index], edge: Index) -> tuple[Index, list[Index]]:
    """The tensor's own edge stays a limit, since a tile may yet compute over it."""
    for limit in limits:
        if limit is not edge and (excess := nominal - limit).is_constant and excess.offset > 0:
            nominal = limit
    return nominal, limits


def _binding(limits: list[Index], reach: Index, facts: Facts) -> tuple[Index, ...]:
    """The upper limits that a point as high as `reach` might break."""
    needed = [limit for limit in limits if not facts.proves(limit - reach)]
    return tuple(ix.arms_of("min", ix.extremum("min", needed, facts.proves))) if needed else ()
