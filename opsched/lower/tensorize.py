"""Replacing marked loops by instructions."""

from collections.abc import Container, Sequence
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Load, Select
from opsched.dsl.facts import Facts
from opsched.lower import ir
from opsched.lower.advice import SAME_OPERATIONS, asked, layout_stops_tiles
from opsched.lower.bindings import computes_alike
from opsched.lower.fitting import CONDITIONS, MEMORIES, Mismatch
from opsched.lower.improvise import improvise
from opsched.lower.ir import Body, Buffer, For, If, Kernel, Marked, Produce, Stmt, Store, nested
from opsched.lower.masks import MaskChecker
from opsched.lower.matching import Subject, match
from opsched.lower.reshaping import Takeovers, as_updates, by_condition
from opsched.lower.tidy import tidy_body
from opsched.schedule.refusal import handle, quoted, refused
from opsched.vdevice.instruction import DRAM, Instruction


def tensorize(kernel: Kernel) -> Kernel:
    if not any(isinstance(stmt, Marked) for stmt in ir.statements(kernel.body)):
        _check_host_access(kernel.body, kernel, kernel.name)
        return kernel
    tensorizer = _Tensorizer(kernel)
    body = kernel.body
    # Updates go first: an instruction that overwrites makes the initial value needless.
    for initial in (False, True):
        tensorizer.initial = initial
        body = ir.each_knowing(body, kernel.facts, tensorizer.visit)
    _check_host_access(body, kernel, kernel.name)
    body = tensorizer.takeovers.applied(body)
    return replace(kernel, body=(*tensorizer.masks.statements(), *body))


class _Tensorizer:
    def __init__(self, kernel: Kernel) -> None:
        self.device, self.masks = kernel.device, MaskChecker(kernel)
        self.takeovers = Takeovers(kernel.body)
        self.initial = False
        self.started: set[str] = set()
        """Stages whose first instruction overwrites every element."""
        self.partial = False
        """Whether the last replacement left some points to plain loops."""

    def visit(self, stmt: Stmt, facts: Facts) -> Body:
        if not isinstance(stmt, Marked) or stmt.initial != self.initial:
            return (ir.descend_knowing(stmt, facts, self.visit),)
        return self.start(stmt, facts) if stmt.initial else self.update(stmt, facts)

    def update(self, marked: Marked, facts: Facts) -> Body:
        candidates = [
            c for c in marked.request.candidates if not c.overwrites or marked.first is TRUE
        ]
        if marked.request.candidates and not candidates:
            why = "it overwrites its result, so it needs a whole reduction, with no init or where"
            raise self.refusal(
                marked, Mismatch(0, why, "a reorder that puts every reduction axis inside")
            )
        self.partial = False
        body = self.replaced(marked, candidates, facts)
        if isinstance(body, Mismatch):
            raise self.refusal(marked, body)
        used = ir.instructions_in(body)
        reset = used[0].reset if used else None
        if reset is not None and reset.overwrites and marked.first is not None:
            first = self.replaced(marked, [reset], facts)
            if not isinstance(first, Mismatch):
                body, used = (If(marked.first, first, body),), [reset]
        if used and used[0].overwrites and not self.partial:
            self.started.add(marked.stage)
        return body

    def start(self, marked: Marked, facts: Facts) -> Body:
        if marked.stage in self.started and marked.first is TRUE:
            return ()
        resets = [item.reset for item in marked.request.candidates if item.reset is not None]
        others = self.device.instructions.values()
        candidates = [
            item
            for item in (*resets, *others)
            if not item.is_operator and item.definition.combiner is None
        ]
        if not candidates and not self.device.unconstrained:
            body: Body | Mismatch = Mismatch(0, "it has no reset", "a reset= on the instruction")
        else:
            body = self.replaced(marked, candidates, facts)
        if not isinstance(body, Mismatch):
            return body
        if not _on_chip(marked.body, self.device.memories):
            return marked.body
        why = f"no instruction sets the sum's initial value\n{body.why}"
        raise self.refusal(marked, replace(body, why=why))

    def refusal(self, marked: Marked, mismatch: Mismatch) -> Exception:
        request = marked.request
        what = asked(request, marked.stage, marked.axis, self.device.name)
        why, fix = mismatch.why, mismatch.fix
        for item in self.device.family(request.name) if request.primitive == "pragma" else ():
            why, fix = layout_stops_tiles(item, why, fix)
        return refused(what, request.line, why, fix)

    def replaced(
        self, marked: Marked, candidates: Sequence[Instruction], facts: Facts
    ) -> Body | Mismatch:
        """Loops above a condition stay, and so does the condition."""
        failures: list[Mismatch] = []
        body = tidy_body(marked.body, facts)
        conditions = [s.condition for s in ir.statements(body) if isinstance(s, If)]

        def visit(stmt: Stmt, known: Facts) -> Body:
            if (nest := _perfect_nest((stmt,))) is None:
                return (ir.descend_knowing(stmt, known, visit),)
            outcome = self.nest(
                marked,
                candidates,
                Subject(
                    marked.stage,
                    *nest,
                    known,
                    self.device,
                    marked.request.line,
                    marked.ordered and not marked.initial,
                ),
            )
            failures.extend([outcome] if isinstance(outcome, Mismatch) else [])
            return () if isinstance(outcome, Mismatch) else outcome

        if conditions and any(item.overwrites for item in candidates):
            return Mismatch(
                0, f"it overwrites, and the loops run only if {conditions[0]}", "whole tiles"
            )
        body = ir.each_knowing(body, facts, visit)
        if failures and conditions and failures[0].progress >= MEMORIES:
            return replace(
                failures[0], why=f"{failures[0].why}\nonly loops inside `if {conditions[-1]}` count"
            )
        return failures[0] if failures else body

    def nest(
        self, marked: Marked, candidates: Sequence[Instruction], subject: Subject
    ) -> Body | Mismatch:
        plain = nested(subject.loops, (subject.store,))
        if not marked.request.candidates or (marked.initial and self.device.unconstrained):
            made = improvise(marked.request.name + "_reset" * marked.initial, subject)
            outcome = self.best([made], subject) if made else None
            return plain if outcome is None or isinstance(outcome, Mismatch) else outcome
        outcome = self.best(candidates, subject)
        if isinstance(outcome, Mismatch) and (
            outcome.progress < MEMORIES or isinstance(subject.store.values[0], Select)
        ):
            parts = self.in_parts(marked, candidates, subject)
            if parts is not None and not (
                isinstance(parts, Mismatch) and outcome.progress >= MEMORIES
            ):
                outcome = parts
        if (
            not isinstance(outcome, Mismatch)
            or not outcome.ragged
            or _on_chip(plain, self.device.memories)
        ):
            return outcome

        # The host can reach these buffers, so it does what is left over after whole instructions.
        var, size = outcome.ragged
        at = next(n for n, loop in enumerate(subject.loops) if loop.var is var)
        loop = subject.loops[at]
        if loop.reduces and any(item.overwrites for item in candidates):
            return outcome
        count = ix.maximum(loop.stop - loop.start, 0)
        cut = loop.start + ix.floordiv(count, size) * size
        whole, rest = (
            (*subject.loops[:at], part, *subject.loops[at + 1 :])
            for part in (replace(loop, stop=cut), replace(loop, start=cut))
        )
        if loop.stop is cut or isinstance(
            main := self.nest(marked, candidates, replace(subject, loops=whole)), Mismatch
        ):
            return outcome
        self.partial = True
        return (*main, *nested(rest, (subject.store,)))

    def in_parts(
        self, marked: Marked, candidates: Sequence[Instruction], subject: Subject
    ) -> Body | Mismatch | None:
        """For a value that no candidate computes: data and padding, or a start and an update."""
        others = [item for item in self.device.instructions.values() if not item.is_operator]
        starters = [item for item in (*candidates, *others) if item.definition.combiner is None]
        if (parts := by_condition(subject)) is not None and not any(
            c.overwrites for c in candidates
        ):
            parts = tidy_body(parts, subject.facts)
            stores = [s for s in ir.statements(parts) if isinstance(s, Store)]
            if all(store.values != subject.store.values for store in stores):
                either = list(dict.fromkeys((*candidates, *starters)))
                body = self.replaced(replace(marked, body=parts), either, subject.facts)
                unhelpful = isinstance(body, Mismatch) and (
                    marked.initial or body.progress < MEMORIES
                )
                return None if unhelpful else body
        updaters = [c for c in candidates if c.accumulates and not c.definition.reduce_axes]
        failure = None
        for first, update in as_updates(subject.store) if updaters else ():
            rest = self.best(updaters, replace(subject, store=update))
            if not isinstance(rest, Mismatch) and self.takeovers.possible(
                first, update, subject.store
            ):
                assert isinstance(first, Load)
                self.takeovers.taken[ir.buffer_of(update.targets[0])] = ir.buffer_of(first)
                return rest
            start = (
                rest
                if isinstance(rest, Mismatch) or not starters
                else self.best(starters, replace(subject, store=Store(update.targets, (first,))))
            )
            if not isinstance(start, Mismatch) and not isinstance(rest, Mismatch) and starters:
                return (*start, *rest)
            if isinstance(start, Mismatch) and start.progress >= MEMORIES:
                failure = start
        return failure

    def best(self, candidates: Sequence[Instruction], subject: Subject) -> Body | Mismatch:
        """The first candidate that fits, or else why the one that got furthest does not."""
        failures = []
        for instruction in candidates:
            outcome = match(instruction, subject)
            if isinstance(outcome, Mismatch):
                failures.append(outcome)
                continue
            wide = [
                (v, m) for v, m in outcome.masked if not self.masks.fits(v, m, instruction.name)
            ]
            if not wide:
                return outcome.body
            value, mask = wide[0]
            why = (
                f"{instruction.name} takes only the low bits of {value}, which may be outside "
                f"0 to {mask}"
            )
            failures.append(
                Mismatch(
                    CONDITIONS + 10, why, f"dsl.clip(..., 0, {mask}) or & {mask} on that value"
                )
            )
        furthest = max(failures, key=lambda failure: failure.progress)
        if furthest.progress < SAME_OPERATIONS and len(candidates) > 1 and not self.initial:
            names = ", ".join(item.name for item in candidates)
            return replace(furthest, why=f"{furthest.why}\nnone fits, of {names}")
        return furthest


def _perfect_nest(body: Body) -> tuple[tuple[For, ...], Store] | None:
    """The loops and the store of a body that has nothing else."""
    loops: list[For] = []
    while len(body) == 1 and isinstance(body[0], For):
        loops.append(body[0])
        body = body[0].body
    return (tuple(loops), body[0]) if len(body) == 1 and isinstance(body[0], Store) else None


def _on_chip(body: Body, memories: Container[str]) -> list[Buffer]:
    used = ir.buffers_read(body) | ir.buffers_written(body)
    return sorted((buffer for buffer in used if buffer.scope in memories), key=lambda b: b.name)


def _how_to_issue(stmt: Stmt, stage: str, kernel: Kernel) -> str:
    """The calls that would choose an instruction which computes what the statement does."""
    own = handle(stage)
    # A reduction's first store is its initial value, but it is the update that needs choosing.
    last = [
        s
        for s in ir.statements(kernel.body)
        if isinstance(s, Store)
        and isinstance(stmt, Store)
        and s.targets[0].source is stmt.targets[0].source
    ][-1:]
    calls = [
        f"{own}.pragma({own}.op.axis[0], {quoted(item.family)})"
        if item.family
        else f"{own}.tensorize(axis, {quoted(item.name)})"
        for item in kernel.device.instructions.values()
        if last and not item.keeps and computes_alike(item, last[0])
    ]
    fallback = f"a cache_read or cache_write in {quoted(DRAM)}, for {stage} to use instead"
    return "\n    or ".join(dict.fromkeys(calls)) or fallback


def _check_host_access(body: Body, kernel: Kernel, stage: str) -> None:
    for stmt in body if kernel.device.memories else ():
        if isinstance(stmt, Store | If) and (
            own := _on_chip((ir.with_bodies(stmt, ((), ())),), kernel.device.memories)
        ):
            raise refused(
                f"run {stage} on the host",
                own[0].line,
                f"it uses {own[0].name}, in {own[0].scope}, which only instructions can reach",
                _how_to_issue(stmt, stage, kernel),
            )
        for inner in ir.bodies(stmt):
            _check_host_access(inner, kernel, stmt.stage if isinstance(stmt, Produce) else stage)
