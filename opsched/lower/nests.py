"""The first loop IR of a block: every stage's nest, put together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, all_of, select
from opsched.dsl.expr import Checked, Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Index, Var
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
from opsched.lower.loop_bounds import Nest, Run
from opsched.lower.operator_calls import operator_call
from opsched.lower.overlapping import in_pieces
from opsched.lower.prefetching import prefetches
from opsched.lower.regions import Loop
from opsched.lower.tidy import substitute_body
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


def _when(condition: Expr, body: Body) -> Body:
    return body if condition is TRUE else (If(condition, body),)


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
            inner = _when(loop.guard, self.inside(loop, body))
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
            body = _when(nest.update.guard, self.wrap(nest.update.loops, ()))
        elif stage.is_scatter:
            body = _when(nest.update.guard, self.wrap(nest.update.loops, self.scatter(nest)))
        elif stage.operator is not None:
            body = _when(nest.update.guard, self.operator(nest, stage.operator))
        else:
            targets = tuple(self.found.storage[t].element(nest.point) for t in stage.tensors)
            if nest.init is not None:
                body = self.initial(nest, nest.init, targets)
            body += self.update(nest, targets, combiner)
        body = _when(nest.shared.guard, self.wrap(nest.shared.loops, body))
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
        return _when(self.to_buffers(nest.update.where), body)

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
        return _when(run.guard, self.wrap(run.loops[:cut], body))

    def update(self, nest: Nest, targets: tuple[Load, ...], combiner: Combiner | None) -> Body:
        run = nest.update
        loops = list(run.loops)
        cut = nest.marked - len(nest.shared.loops)
        tail = max((n + 1 for n, loop in enumerate(loops) if not loop.axis.reduces), default=0)
        vector = [loop for loop in loops[tail:] if loop.kind == "vectorize"][-1:]
        if combiner is not None and vector and nest.request is None and in_any_order(combiner):
            body = self.in_lanes(nest, loops[tail:], vector[0], targets, combiner)
            cut = tail
        else:
            outer = [loop.var == loop.start for loop in loops[:cut] if loop.axis.reduces]
            first = all_of(*outer) if _starts_afresh(nest) else None
            body = self.mark(nest, self.wrap(loops[cut:], self.store(nest, targets)), first)
        return _when(run.guard, self.wrap(loops[:cut], body))

    def store(self, nest: Nest, targets: tuple[Load, ...]) -> Body:
        combiner, values = (
            nest.stage.definition.combiner,
            tuple(map(self.to_buffers, nest.update.values)),
        )
        statement = Store(targets, combiner(targets, values) if combiner else values)
        return _when(self.to_buffers(nest.update.where), (statement,))

    def in_lanes(
        self,
        nest: Nest,
        loops: list[Loop],
        vector: Loop,
        targets: tuple[Load, ...],
        combiner: Combiner,
    ) -> Body:
        """A vectorized reduction: a partial result for each lane, combined at the end."""
        # A few vectors hide the latency of the additions. More would only have to be summed up.
        element = max(dtypes.byte_size(target.dtype) for target in targets)
        lanes = max(self.schedule.device.processor.vector_bytes // element, 1)
        count = int(vector.var.high) + 1
        ragged = vector.start is ZERO and vector.stop is ix.as_index(count) and count > lanes
        ragged = ragged and count % lanes > 0
        width = ix.as_index(min(1 << count.bit_length() - 1 if ragged else count, 4 * lanes))
        partials = tuple(
            Buffer(f"{nest.stage.id}.lanes{n or ''}", target.dtype, (width,), width, "local")
            for n, target in enumerate(targets)
        )

        def at(lane: ix.Index) -> tuple[Load, ...]:
            return tuple(Load(partial, (lane,)) for partial in partials)

        lane = Var("lane", 0, width.high - 1)
        updates = self.wrap(loops, self.store(nest, at(ix.mod(vector.var, width))), vector)
        if ragged:
            updates = _with_last_vector(updates, vector.var, partials, lanes)
        body = (
            For(lane, ZERO, width, (Store(at(lane), combiner.identity),), "vectorize"),
            *(_in_pieces(updates, vector.var, width) if vector.var.high >= width.high else updates),
        )
        while int(width) % 2 == 0:
            width //= 2
            lane = Var("lane", 0, width.high - 1)
            halved = Store(at(lane), combiner(at(lane), at(lane + width)))
            body += (For(lane, ZERO, width, (halved,), "vectorize"),)
        last = Store(targets, combiner(targets, at(lane)))
        return (Allocate(partials, (*body, For(lane, ZERO, width, (last,), reduces=True))),)


def _with_last_vector(body: Body, var: Var, partials: Sequence[Buffer], lanes: int) -> Body:
    """With the end of the loop over `var` as one whole vector, of which only new lanes count.

    A whole vector that is read just after parts of it were written would wait for memory.
    """
    lane = Var("lane", 0, lanes - 1)
    first = load_rewriter(lambda x: Load(x.source, (lane,)) if x.source in partials else x)
    left = (int(var.high) + 1) % lanes

    def masked(stmt: Stmt) -> Body:
        if not isinstance(stmt, Store) or stmt.targets[0].source not in partials:
            return (ir.descend(stmt, masked),)
        pairs = zip(stmt.values, stmt.targets, strict=True)
        return (replace(stmt, values=tuple(select(lane >= lanes - left, *pair) for pair in pairs)),)

    def visit(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.var is not var:
            return (ir.descend(stmt, visit),)
        last = substitute_body(
            ir.map_expressions(stmt.body, first), {var: stmt.stop - lanes + lane}
        )
        end = replace(stmt, var=lane, stop=ix.as_index(lanes), body=ir.each(last, masked))
        return replace(stmt, stop=stmt.stop - left), end

    return ir.each(body, visit)


def _in_pieces(body: Body, var: Var, width: ix.Index) -> Body:
    """With the vectorized loop over `var` cut into ones of at most `width` iterations."""

    def visit(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.var is not var:
            return (ir.descend(stmt, visit),)
        outer, inner = (
            Var(f"{var.name}.outer", 0, var.high // width.high),
            Var(f"{var.name}.inner", 0, width.high - 1),
        )
        start, stop = (
            ix.maximum(stmt.start - outer * width, 0),
            ix.minimum(stmt.stop - outer * width, width),
        )
        piece = replace(
            stmt,
            var=inner,
            start=start,
            stop=stop,
            body=substitute_body(stmt.body, {var: outer * width + inner}),
        )
        return (For(outer, ZERO, ix.ceildiv(stmt.stop, width), (piece,), reduces=True),)

    return ir.each(body, visit)


def _starts_afresh(nest: Nest) -> bool:
    """Whether a reduction starts from its identity, and takes in every point of its range."""
    definition = nest.stage.definition
    return (
        definition.combiner is not None
        and definition.init == definition.combiner.identity
        and definition.where is TRUE
    )
