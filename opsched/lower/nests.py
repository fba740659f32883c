"""The first loop IR of a block: every stage's nest, put together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, all_of
from opsched.dsl.expr import Checked, Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.reducers import in_any_order
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import Combiner
from opsched.errors import RefusalError
from opsched.lower import ir
from opsched.lower.attachment import attach
from opsched.lower.ir import (
    RESIDENT,
    Allocate,
    Body,
    Buffer,
    Check,
    For,
    If,
    Kernel,
    Marked,
    Produce,
    Stmt,
    Store,
)
from opsched.lower.lanes import in_lanes
from opsched.lower.loop_bounds import Nest, Run
from opsched.lower.operator_calls import operator_call
from opsched.lower.overlapping import in_pieces
from opsched.lower.prefetching import prefetches
from opsched.lower.regions import Loop
from opsched.schedule.stage import Operator
from opsched.schedule.state import Schedule
from opsched.schedule.steps import attempting


def build_nests(schedule: Schedule, name: str) -> Kernel:
    """Takes a schedule that has no inlined stage."""
    # Facts remember their proofs, which are of no use beyond this kernel.
    schedule = replace(schedule, facts=Facts(schedule.facts.claims))
    builder = _Builder(schedule)
    body = builder.inside(None, ())
    notes = {stage.id: stage.notes for stage in schedule.stages if stage.notes}
    return Kernel(name, schedule.device, schedule.facts, builder.found.arguments, body, notes=notes)


class _Builder:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.found = schedule, attach(schedule)
        self.to_buffers = load_rewriter(lambda x: self.found.storage[x.source].element(x.indices))
        self.guests: dict[Loop | None, list[Nest]] = defaultdict(list)
        self.buffers: dict[Loop | None, list[Buffer]] = defaultdict(list)
        self.prefetches: dict[Loop | None, list[Stmt]] = defaultdict(list)
        for stage in schedule.stages:
            nest = self.found.nests[stage.id]
            place = nest.site[-1] if nest.site else None
            if stage.during is not None:
                place, nest = in_pieces(schedule, self.found, nest, stage.during)
            self.guests[place].append(nest)
            for ahead in stage.prefetches:
                loop, hints = prefetches(schedule, self.found, nest, ahead)
                self.prefetches[loop] += hints
        for buffer, home in reversed(self.found.homes.items()):
            self.buffers[home[-1] if home else None].append(buffer)

    def inside(self, loop: Loop | None, rest: Body) -> Body:
        """The body of a loop: what is attached to it, then the rest of its own stage."""
        body = (*self.prefetches[loop], *map(self.produce, self.guests[loop]), *rest)
        return (Allocate(tuple(self.buffers[loop]), body),) if self.buffers[loop] else body

    def wrap(self, loops: Sequence[Loop], body: Body, lanes: Loop | None = None) -> Body:
        """A reducing loop is vectorized only if it is `lanes`, and otherwise keeps its order."""
        for loop in reversed(loops):
            inner = ir.when(loop.guard, self.inside(loop, body))
            ordered = loop.axis.reduces and loop.kind == "vectorize" and loop is not lanes
            kind = "serial" if ordered else loop.kind
            note = self.schedule.by_id[loop.stage].annotations.get(loop.axis)
            line = note.line if note else ""
            body = (For(loop.var, loop.start, loop.stop, inner, kind, loop.axis.reduces, line),)
        return body

    def produce(self, nest: Nest) -> Produce:
        stage, combiner = nest.stage, nest.stage.definition.combiner
        body: Body = ()
        if stage.is_scan:
            body = ir.when(nest.update.guard, self.wrap(nest.update.loops, ()))
        elif stage.is_scatter:
            body = ir.when(nest.update.guard, self.wrap(nest.update.loops, self.scatter(nest)))
        elif stage.operator is not None:
            body = ir.when(nest.update.guard, self.operator(nest, stage.operator))
        else:
            targets = tuple(self.found.storage[t].element(nest.point) for t in stage.tensors)
            if nest.init is not None:
                body = self.initial(nest, nest.init, targets)
            body += self.update(nest, targets, combiner)
        body = ir.when(nest.shared.guard, self.wrap(nest.shared.loops, body))
        if stage.id in self.found.once and not nest.site:
            body = (If(RESIDENT == 0, body),)
        return Produce(stage.id, body, stage.double_buffer_line)

    def scatter(self, nest: Nest) -> Body:
        """One update, inside the checks of its position."""
        combiner = nest.stage.definition.combiner
        assert combiner is not None
        value, *positions = map(self.to_buffers, nest.update.values)
        point = tuple(p.var if isinstance(p, Checked) else cast("Index", p) for p in positions)
        targets = (self.found.storage[nest.stage.tensors[0]].element(point),)
        body: Body = (Store(targets, combiner(targets, (value,))),)
        for check in reversed(positions):
            if isinstance(check, Checked):
                body = (Check(check.var, check.position, check.extent, body, check.subject),)
        return ir.when(self.to_buffers(nest.update.where), body)

    def operator(self, nest: Nest, operator: Operator) -> Body:
        """The loops over its inputs' own dimensions only stand for what it reads."""
        stage, storage = nest.stage, self.found.storage
        loops = [loop for loop in nest.update.loops if not loop.axis.reduces]
        firsts = [storage[tensor].first(nest.point) for tensor in stage.tensors]
        around = (*nest.site, *loops)
        facts = around[-1].facts if around else self.schedule.facts
        with attempting("tensorize", f"{stage.id} with {operator.instruction.name}", operator.line):
            for load, operand in zip(
                stage.definition.values, operator.instruction.sources, strict=True
            ):
                if not isinstance(load, Load) or storage[load.source].folded is not None:
                    raise RefusalError(
                        f"its input {operand.name} is a circular buffer", "no store_at there"
                    )
                place: dict[Var, ix.Index] = dict(
                    zip(stage.definition.axes, nest.point, strict=True)
                )
                outer = tuple(
                    ix.substitute_index(i, place)
                    for i in load.indices
                    if i.vars.isdisjoint(stage.definition.reduce_axes)
                )
                firsts.append(storage[load.source].first(outer))
            return self.wrap(loops, operator_call(stage, firsts, facts, self.schedule.device))

    def mark(self, nest: Nest, body: Body, first: Expr | None, *, initial: bool = False) -> Body:
        if nest.request is None:
            return body
        axis = next(axis for axis, given in nest.stage.requests.items() if given is nest.request)
        return (
            Marked(
                nest.request,
                nest.stage.id,
                axis.name,
                body,
                initial,
                first,
                nest.stage.definition.ordered,
            ),
        )

    def initial(self, nest: Nest, run: Run, targets: tuple[Load, ...]) -> Body:
        outside = {loop.axis for loop in nest.loops[: nest.marked]}
        cut = sum(loop.axis in outside for loop in run.loops)
        store = Store(targets, tuple(map(self.to_buffers, run.values)))
        # An overwriting instruction can stand in for the initial value only if it surely runs.
        definition = nest.stage.definition
        runs = all(self.schedule.facts.positive(axis.extent) for axis in definition.reduce_axes)
        first = TRUE if runs and _starts_afresh(nest) else None
        body = self.mark(nest, self.wrap(run.loops[cut:], (store,)), first, initial=True)
        return ir.when(run.guard, self.wrap(run.loops[:cut], body))

    def update(self, nest: Nest, targets: tuple[Load, ...], combiner: Combiner | None) -> Body:
        run = nest.update
        loops = list(run.loops)
        cut = nest.marked - len(nest.shared.loops)
        tail = max((n + 1 for n, loop in enumerate(loops) if not loop.axis.reduces), default=0)
        vector = [loop for loop in loops[tail:] if loop.kind == "vectorize"][-1:]
        if combiner is not None and vector and nest.request is None and in_any_order(combiner):

            def updates(partials: tuple[Load, ...]) -> Body:
                return self.wrap(loops[tail:], self.store(nest, partials), vector[0])

            processor = self.schedule.device.processor
            body = in_lanes(vector[0], targets, combiner, updates, processor.vector_bytes)
            cut = tail
        else:
            outer = [loop.var == loop.start for loop in loops[:cut] if loop.axis.reduces]
            first = all_of(*outer) if _starts_afresh(nest) else None
            body = self.mark(nest, self.wrap(loops[cut:], self.store(nest, targets)), first)
        return ir.when(run.guard, self.wrap(loops[:cut], body))

    def store(self, nest: Nest, targets: tuple[Load, ...]) -> Body:
        combiner, values = (
            nest.stage.definition.combiner,
            tuple(map(self.to_buffers, nest.update.values)),
        )
        statement = Store(targets, combiner(targets, values) if combiner else values)
        return ir.when(self.to_buffers(nest.update.where), (statement,))


def _starts_afresh(nest: Nest) -> bool:
    """Whether a reduction starts from its identity, and takes in every point of its range."""
    definition = nest.stage.definition
    return (
        definition.combiner is not None
        and definition.init == definition.combiner.identity
        and definition.where is TRUE
    )
