"""Giving each iteration of a distributed loop to one of several equal units.

The host issues in order and queues are short, so the loop moves inward to each instruction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import all_of, any_of, holds, unary
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter, substitute
from opsched.dsl.simplify import simplify
from opsched.errors import ScheduleError
from opsched.lower import ir
from opsched.lower.flatten import reallocated
from opsched.lower.ir import Allocate, Body, Buffer, Call, For, If, Kernel, Produce, Stmt
from opsched.lower.tidy import substitute_body
from opsched.schedule.refusal import refused
from opsched.vdevice.device import VDevice
from opsched.vdevice.twins import Twin, counterpart, twins_of


def distribute(kernel: Kernel) -> Kernel:
    if not ir.has_loops(kernel.body, "distribute"):
        return kernel
    device = kernel.device

    def visit(stmt: Stmt, facts: Facts) -> Body:
        stmt = ir.descend_knowing(stmt, facts, visit)
        if not isinstance(stmt, For) or stmt.kind != "distribute":
            return (stmt,)
        if device.unconstrained or stmt.var.high < 1:
            return (replace(stmt, kind="serial"),)
        return _Distributor(stmt, device).run(facts)

    return replace(kernel, body=ir.each_knowing(kernel.body, kernel.facts, visit))


class _Distributor:
    """Each iteration has its `own` copy of a buffer, unless all would fill it alike and no unit
    has that memory to itself."""

    def __init__(self, loop: For, device: VDevice) -> None:
        self.loop, self.var, self.device = loop, loop.var, device
        self.twins = self.find_twins(int(loop.var.high) + 1)
        self.inner = set(ir.allocated(loop.body))
        self.own = {b for b in self.inner if any(b.scope in t.memories for t in self.twins)}
        while more := set(self.differing(loop.body, frozenset(), frozenset())) - self.own:
            self.own |= more
        self.copies = [
            {
                b: replace(b, name=f"{b.name}.{n}", scope=twin.memories.get(b.scope, b.scope))
                for b in self.own
            }
            for n, twin in enumerate(self.twins)
        ]

    def refuse(self, why: str, fix: str) -> ScheduleError:
        return refused(f"distribute {self.var.name}", self.loop.line, why, fix)

    def find_twins(self, count: int) -> Sequence[Twin]:
        """Of the unit that has most of them, and of one that reduces before any other."""
        used = ir.instructions_in(self.loop.body)
        if not used or not self.device.is_accelerator:
            raise self.refuse("no unit of an accelerator works in it", "parallel, for threads")
        used.sort(key=lambda item: item.is_operator or item.definition.combiner is None)
        units = (self.device.vpes[0].unit_of(item).name for item in used)
        twins = max((twins_of(self.device, unit) for unit in units), key=len)
        if len(twins) < count:
            why = f"it has {count} iterations, and {self.device.name} has {len(twins)} of the unit"
            raise self.refuse(f"{why} {twins[0].unit}", f"a split by at most {len(twins)}")
        return twins[:count]

    def is_opened(self, stmt: Stmt) -> bool:
        """Whether the iterations take turns inside it. Otherwise each runs it whole."""
        if isinstance(stmt, Allocate | Produce):
            return True
        if isinstance(stmt, For):
            opens = self.var not in stmt.start.vars
        else:
            opens = isinstance(stmt, If) and not loads_in(stmt.condition)
        return opens and ir.has_calls([stmt])

    def varies(self, stmt: Stmt) -> bool:
        """Whether its own expressions do."""
        parts = (
            (*stmt.operands, *stmt.arguments) if isinstance(stmt, Call) else ir.expressions(stmt)
        )
        return any(self.var in part.vars for part in parts) or any(
            load.source in self.own for load in loads_in(*parts)
        )

    def differing(
        self, body: Body, around: frozenset[Buffer], unsure: frozenset[Buffer]
    ) -> Iterator[Buffer]:
        """The buffers that iterations fill differently. Of those allocated `around` a body, some
        are `unsure`, since a loop or a test that varies has come after that."""
        for stmt in body:
            if self.is_opened(stmt):
                more = around.union(stmt.buffers) if isinstance(stmt, Allocate) else around
                for inner in ir.bodies(stmt):
                    yield from self.differing(inner, more, around if self.varies(stmt) else unsure)
                continue
            filled = ir.buffers_written([stmt]).union(ir.allocated([stmt]))
            if not self.is_shared(stmt) or filled & unsure:
                yield from filled & self.inner

    def is_shared(self, stmt: Stmt) -> bool:
        """Whether one run of it serves all iterations."""
        alike = not any(map(self.varies, ir.statements([stmt])))
        return alike and ir.buffers_written([stmt]) <= self.inner

    def run(self, facts: Facts) -> Body:
        loop = self.loop
        guards = [holds(n - loop.start, loop.stop - 1 - n) for n in range(len(self.twins))]
        return self.moved(loop.body, guards, facts)

    def moved(self, body: Body, guards: Sequence[Expr], facts: Facts) -> Body:
        """A body for all iterations, each of which takes part if its guard holds."""
        guards = [simplify(guard, facts) for guard in guards]
        return ir.each(body, lambda stmt: self.statement(stmt, guards, facts))

    def statement(self, stmt: Stmt, guards: Sequence[Expr], facts: Facts) -> Body:
        if not self.is_opened(stmt):
            if self.is_shared(stmt):
                once = substitute_body([stmt], {self.var: ix.ZERO})
                return ir.when(simplify(any_of(*guards), facts), once)
            return tuple(s for n, g in enumerate(guards) for s in ir.when(g, self.copy(stmt, n)))
        if isinstance(stmt, If) and self.varies(stmt):
            parts = (stmt.body, stmt.condition), (stmt.otherwise, unary("not", stmt.condition))
            return tuple(
                s for body, test in parts for s in self.moved(body, self.also(guards, test), facts)
            )
        if isinstance(stmt, For):
            if self.varies(stmt):
                guards = self.also(guards, holds(stmt.stop - 1 - stmt.var))
            stops = (ix.substitute_index(stmt.stop, self.at(n)) for n in range(len(guards)))
            stmt = replace(stmt, stop=ix.extremum("max", stops, facts.proves), known=())
        elif isinstance(stmt, Allocate):
            buffers = (copy.get(b, b) for b in stmt.buffers for copy in self.copies)
            stmt = replace(stmt, buffers=tuple(dict.fromkeys(buffers)))
        pairs = zip(ir.bodies(stmt), ir.facts_inside(stmt, facts), strict=True)
        return (ir.with_bodies(stmt, [self.moved(body, guards, known) for body, known in pairs]),)

    def at(self, n: int) -> dict[ix.Var, ix.Index]:
        return {self.var: ix.as_index(n)}

    def also(self, guards: Sequence[Expr], test: Expr) -> list[Expr]:
        return [all_of(guard, substitute(test, self.at(n))) for n, guard in enumerate(guards)]

    def copy(self, stmt: Stmt, n: int) -> Body:
        """A statement as one iteration runs it."""
        buffers, twin = self.copies[n], self.twins[n]

        def redirect(load: Load) -> Load:
            return Load(buffers.get(ir.buffer_of(load), load.source), load.indices)

        def reissued(inner: Stmt) -> Body:
            if not isinstance(inner, Call):
                return (ir.descend(inner, reissued),)
            places = tuple(ir.memory_of(load, self.device) for load in inner.operands)
            if (item := counterpart(self.device, inner.instruction, places, twin.unit)) is None:
                raise self.refuse(
                    f"for {twin.unit}, nothing like {inner.instruction.name} takes the operands of "
                    f"{inner.stage} in {', '.join(places)}",
                    "compute_at this loop, or one inside it, for each stage in a unit's memories",
                )
            return (replace(inner, instruction=item),)

        body = reallocated(substitute_body([stmt], self.at(n)), buffers)
        return ir.each(ir.map_expressions(body, load_rewriter(redirect)), reissued)
