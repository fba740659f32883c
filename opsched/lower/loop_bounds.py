"""One stage's loops over a region, with their bounds as tight as its constraints allow."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, all_of, holds
from opsched.dsl.conditions import conjuncts, exact_claims, implied
from opsched.dsl.expr import Checked, Load, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.intervals import highest
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substituter
from opsched.dsl.simplify import simplify, simplify_index
from opsched.lower.crossings import crossing, is_linear
from opsched.lower.padding import harmless, sums_only_zeros, wants_whole_tiles
from opsched.lower.regions import Loop, Path, Span, ranges_of
from opsched.schedule.extents import pass_down, pass_up
from opsched.schedule.refusal import handle, refused, variable
from opsched.schedule.stage import Request, Stage
from opsched.schedule.state import Schedule


@dataclass(frozen=True, slots=True, eq=False)
class Run:
    """Loops, entered where `guard` holds, around `values`, which are wanted where `where` holds."""

    guard: Expr
    loops: Path
    where: Expr
    values: tuple[Expr, ...]
    facts: Facts


@dataclass(frozen=True, slots=True, eq=False)
class Nest:
    """A stage inside the loops `site`, writing the element at `point`.

    All of it is inside `shared`. There `init`, if it reduces, comes before `update`. If the user
    made a `request`, it covers the loops from position `marked` on, counting shared ones.
    The values of a scatter's update end with its position.
    """

    stage: Stage
    site: Path
    spans: list[Span]
    point: tuple[Index, ...]
    shared: Run
    init: Run | None
    update: Run
    request: Request | None
    marked: int

    @property
    def loops(self) -> Path:
        return (*self.shared.loops, *self.update.loops)

    def down_to(self, axis: Axis) -> Path:
        """Its loops as far as the last that an axis has become. Empty if the axis is gone."""
        pieces = set(self.stage.loops_of(axis))
        depth = max((n + 1 for n, loop in enumerate(self.loops) if loop.axis in pieces), default=0)
        return self.loops[:depth]


def build_nest(
    stage: Stage, spans: list[Span], site: Path, facts: Facts, schedule: Schedule, hosts: int
) -> Nest:
    """`hosts` is how many of the stage's outer loops have other stages, or prefetches, inside."""
    definition = stage.definition
    reduce_spans = [Span(axis.start, ix.maximum(axis.extent, 0)) for axis in definition.reduce_axes]
    roots = dict(zip(stage.roots, (*spans, *reduce_spans), strict=True))
    extents = pass_down(stage.relations, {axis: span.extent for axis, span in roots.items()})
    # An element is set even if its reduction is empty, so what is known of it is kept apart.
    loops, each_element, nominal = _nominal_loops(stage, extents, facts)
    leaves = {loop.axis: ZERO if loop.extent is ONE else loop.var for loop in loops}
    offsets, splits = pass_up(stage.relations, extents, leaves)
    points = {
        a: simplify_index(span.origin + offsets[a], nominal if a.reduces else each_element)
        for a, span in roots.items()
    }
    place = substituter(dict(points.items()))
    values, init = tuple(map(place, definition.terms)), tuple(map(place, definition.init))

    spatial = [holds(claim) for axis, claim in splits.items() if not axis.reduces]
    spatial += [holds(*roots[axis].claims(points[axis])) for axis in definition.axes]
    limits = [claim for test in spatial for claim in implied(test)]
    inside = nominal.assume(*limits)
    reducing = []
    for axis, claim in splits.items():
        if axis.reduces and not inside.proves(claim):
            whole = axis in roots and definition.where is TRUE and wants_whole_tiles(stage, axis)
            others = inside.assume(*(c for a, c in splits.items() if a is not axis))
            if not (whole and sums_only_zeros(stage, values, claim, others, schedule)):
                reducing.append(holds(claim))
    where = place(definition.where)
    if stage.valid is not TRUE:
        known = inside.assume(*(claim for test in reducing for claim in implied(test)))
        starts = harmless(init, each_element.assume(*limits), schedule)
        if not (starts and harmless((*values, where), known, schedule)):
            spatial.append(place(stage.valid))
    tests = [part for test in spatial for part in conjuncts(simplify(test, each_element))]
    update_tests = [
        part for test in (*reducing, where) for part in conjuncts(simplify(test, nominal))
    ]

    request, marked = _request(stage, hosts)
    reducers = [n for n, loop in enumerate(loops) if loop.axis.reduces]
    cut = min([*reducers, marked]) if definition.init else 0
    shared, left = _bound(loops[:cut], loops[cut:], tests, facts, ())
    init_run = None
    if definition.init:
        own = [loop for loop in loops[cut:] if not loop.axis.reduces]
        init_run = _bound(own, [], left, shared.facts, init)[0]
    update = _bound(loops[cut:], [], left + update_tests, shared.facts, values)[0]
    point = tuple(points[axis] for axis in definition.axes)
    return Nest(stage, site, spans, point, shared, init_run, update, request, marked)


def _nominal_loops(
    stage: Stage, extents: dict[Axis, Index], facts: Facts
) -> tuple[list[Loop], Facts, Facts]:
    """The loops, what is known inside those that do not reduce, and what is known inside all."""
    loops = []
    outer = spatial = facts
    for axis in stage.leaves:
        extent = simplify_index(extents[axis], outer)
        most = extent.offset if extent.is_constant else outer.most(extent)
        note = stage.annotations.get(axis)
        if note is not None and note.kind != "parallel" and not isinstance(most, int):
            raise refused(
                f"{note.kind} {stage.id} at {axis.name}",
                note.line,
                f"its extent, {extent}, has no constant upper bound",
                f"{handle(stage.id)}.split({variable(axis.name)}, factor=...) and {note.kind} "
                "the inner loop",
            )
        var = Var(axis.name, 0, most - 1)
        same = spatial is facts
        facts = facts.within(var, ZERO, extent)
        if not axis.reduces:
            spatial = facts if same else spatial.within(var, ZERO, extent)
        kind = note.kind if note else "serial"
        known = facts if axis.reduces else spatial
        loops.append(Loop(stage.id, axis, var, extent, ZERO, extent, kind, known))
    return loops, spatial, facts


def _request(stage: Stage, hosts: int) -> tuple[Request | None, int]:
    """The stage's request, and its first loop. A loop with a stage attached must stay a loop."""
    found: list[tuple[int, Request]] = []
    for axis, request in stage.requests.items():
        loops = set(stage.loops_of(axis))
        at = next((n for n, leaf in enumerate(stage.leaves) if leaf in loops), None)
        if at is None or any(other.name != request.name for _, other in found):
            why = f"{axis.name} was replaced" if at is None else f"it also has {found[0][1].name}"
            what = f"{request.primitive} {stage.id} at {axis.name} with {request.name}"
            raise refused(what, request.line, why, "one pragma or tensorize, on a loop it has now")
        found.append((at, request))
    at, chosen = min(found, key=lambda pair: pair[0], default=(len(stage.leaves), None))
    return chosen, max(at, hosts)


def _bound(
    loops: list[Loop], inner: list[Loop], tests: list[Expr], facts: Facts, values: tuple[Expr, ...]
) -> tuple[Run, list[Expr]]:
    """Folds tests into loop bounds, or else guards. Also returns those that await `inner` loops."""

    def ready(unopened: Iterable[Loop]) -> list[Expr]:
        """Takes the tests that these loops do not affect."""
        closed = {loop.var for loop in unopened}
        taken = [test for test in tests if closed.isdisjoint(test.vars)]
        tests[:] = [test for test in tests if not closed.isdisjoint(test.vars)]
        return taken

    # A test that reads data stays innermost: below the stage that computes that data, and after
    # the tests that keep its reads in range.
    tests, where = [t for t in tests if not _reads(t)], [t for t in tests if _reads(t)]
    entry = simplify(all_of(*ready([*loops, *inner])), facts)
    facts = facts.assume(*implied(entry))
    bounded = []
    for n, loop in enumerate(loops):
        unopened = [*loops[n + 1 :], *inner]
        due = ready(unopened)
        claims = [claim for test in due for claim in implied(test)]
        pending = [claim for test in tests for claim in implied(test) if loop.var in claim.vars]
        entered = [other for other in unopened if not (inner and other.axis.reduces)]
        below = entered[-1].facts if entered else facts
        hopeful = (highest(claim, ranges_of(unopened), below) for claim in pending)
        claims += [claim for claim in hopeful if claim is not None and is_linear(claim, loop.var)]
        start, stop = _range(loop, claims, facts)
        facts = facts.within(loop.var, start, stop)
        kept = [t for t in due if not all(is_linear(c, loop.var) for c in exact_claims(t) or [ONE])]
        guard = simplify(all_of(*kept), facts)
        facts = facts.assume(*claims)
        bounded.append(
            replace(loop, start=start, stop=stop, facts=facts, claims=tuple(claims), guard=guard)
        )
    if not values:
        return Run(entry, tuple(bounded), TRUE, values, facts), tests + where
    condition = simplify(all_of(*where), facts)
    last = facts.assume(*implied(condition))
    simple = tuple(simplify(value, last) for value in values)
    return Run(entry, tuple(bounded), condition, simple, facts), []


def _reads(test: Expr) -> bool:
    return any(isinstance(part, Load | Checked) for part in walk(test))


def _range(loop: Loop, claims: list[Index], facts: Facts) -> tuple[Index, Index]:
    starts, stops = [ZERO], [loop.extent]
    for claim in claims:
        if found := crossing(claim, loop.var):
            (starts if found.rises else stops).append(found.at)
    return ix.extremum("max", starts, facts.proves), ix.extremum("min", stops, facts.proves)
