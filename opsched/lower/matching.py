"""Replacing a perfect nest of loops by calls of one instruction, be it DMA, ALU or GEMM."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import holds
from opsched.dsl.expr import Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.simplify import simplify_index
from opsched.lower import ir
from opsched.lower.advice import only_padding, other_value
from opsched.lower.bindings import bindings, data_claims, pattern_of
from opsched.lower.fitting import (
    CONDITIONS,
    MEMORIES,
    STRIDES,
    Access,
    Fit,
    Fitter,
    Mismatch,
    Stretch,
    may_be_zero,
    merged,
    quotient,
)
from opsched.lower.flatten import flat_offset
from opsched.lower.ir import Body, Call, For, If, Store
from opsched.lower.lookups import fit_lookups
from opsched.lower.requirements import misaligned, unmet_condition, wrong_memory
from opsched.lower.unify import Binding
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import Instruction, Operand


@dataclass(frozen=True, slots=True, eq=False)
class Subject:
    """A stage's loops around its one store. `facts` are known outside them.

    If it is `ordered`, the updates of each element must keep their order.
    """

    stage: str
    loops: tuple[For, ...]
    store: Store
    facts: Facts
    device: VDevice
    line: str
    ordered: bool


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    """`masked` is as in `Binding`."""

    body: Body
    masked: tuple[tuple[Expr, int], ...]


def match(instruction: Instruction, subject: Subject) -> Match | Mismatch:
    failures = []
    for binding, as_bytes in bindings(instruction, subject.store):
        outcome = _Matcher(instruction, subject, binding, as_bytes=as_bytes).run()
        if isinstance(outcome, Match):
            return outcome
        failures.append(outcome)
    if failures:
        return max(failures, key=lambda failure: failure.progress)
    value, pattern = subject.store.values[0], pattern_of(instruction)[1]
    return other_value(subject.stage, value, instruction.name, pattern)


def _margins(claims: list[Index], var: Var, start: Index, stop: Index) -> tuple[Index, Index]:
    """How many first and last values of a variable break those claims that step with it by one."""
    if not claims:
        return ZERO, ZERO
    steps = [(claim, ix.stride_of(claim, var)) for claim in claims]
    before = [var - claim - start for claim, step in steps if step is ONE]
    after = [stop - 1 - var - claim for claim, step in steps if step is not None and step is -ONE]
    return ix.maximum(0, *before), ix.maximum(0, *after)


def _is_box(claims: list[Index], variables: set[Var]) -> bool:
    """Whether each claim limits exactly one of the variables."""
    limited = [(claim, claim.vars & variables) for claim in claims]
    return all(
        len(own) == 1
        and any(ix.stride_of(claim, var) is step for var in own for step in (ONE, -ONE))
        for claim, own in limited
    )


class _Matcher:
    def __init__(
        self, instruction: Instruction, subject: Subject, binding: Binding, *, as_bytes: bool
    ) -> None:
        self.instruction, self.subject, self.binding = instruction, subject, binding
        self.as_bytes = as_bytes
        self.wanted_claims = data_claims(pattern_of(instruction)[1])
        self.claims = data_claims(subject.store.values[0]) if self.wanted_claims else []
        self.patterns, self.loads = list(binding.loads), list(binding.loads.values())
        self.looked_up = {lookup.var: ZERO for lookup, _ in binding.lookups}

    def operand(self, pattern: Load) -> Operand:
        return next(o for o in self.instruction.operands if o.tensor is pattern.source)

    def run(self) -> Match | Mismatch:
        instruction, subject = self.instruction, self.subject
        loads = {self.operand(pattern): load for pattern, load in self.binding.loads.items()}
        if (wrong := wrong_memory(subject.stage, instruction, loads, subject.device)) is not None:
            return wrong
        meaning = instruction.definition
        wanted = [self.pattern_offset(pattern) for pattern in self.patterns]
        for axis in (*meaning.axes, *meaning.reduce_axes):
            if any(ix.stride_of(offset, axis) is None for offset in wanted):
                why = f"{instruction.name} does not step evenly along {axis.name}"
                return Mismatch(
                    MEMORIES + 50, why, "a meaning whose indices are linear in its axes"
                )
        kept, stretches, facts = self.stretches()
        free = {stretch.loop.var for stretch in stretches if stretch.loop}
        if any(free.isdisjoint(claim.vars) for claim in self.claims):
            return only_padding(subject.stage, instruction.name)
        if not (_is_box(self.claims, free) and _is_box(self.wanted_claims, set(meaning.axes))):
            why = f"{instruction.name} pads only at the two ends of whole loops"
            return Mismatch(MEMORIES + 50, why, "padding on the host, or an instruction that fills")
        accesses = [
            Access(self.operand(p).name, load.source.name, dtypes.byte_size(load.dtype))
            for p, load in self.binding.loads.items()
        ]
        accesses += [Access("the order of the sum", "the order of the sum", 1)] * subject.ordered
        fitter = Fitter(instruction.name, instruction.parameters, accesses, facts)
        start = fit_lookups(fitter, self.binding, wanted, self.offsets)
        if isinstance(start, Mismatch):
            return start
        scalars = tuple((f, v, Stretch("a scalar", ONE, ()), 0) for f, v in self.binding.scalars)
        start = replace(start, pending=(*scalars, *start.pending))
        joined = merged(stretches, facts)
        matches, too_short = [], []
        for repeating in self.repeating_axes(wanted[0], stretches):
            axes = self.axes(wanted, repeating)
            too_short.append(fitter.too_short(axes, stretches))
            options = (joined, stretches)[: 1 + (len(joined) < len(stretches))]
            for option in () if too_short[-1] else options:
                for fit in fitter.fits(axes, replace(start, outside=tuple(option))):
                    outcome = self.calls(fit, kept, stretches, wanted, facts)
                    if isinstance(outcome, Match):
                        matches.append(outcome)
                        break
                    fitter.failures.append(outcome)
            if any(_most_calls(found) == 1 for found in matches):
                break
        if matches:
            return min(matches, key=_most_calls)
        if too_short[0] is not None:
            return too_short[0]
        fallback = Mismatch(STRIDES, f"the loops do not fit {instruction.name}", "other tile sizes")
        failures = fitter.failures or [fallback]
        furthest = max(failures, key=lambda failure: failure.progress)
        ragged = next((failure.ragged for failure in failures if failure.ragged), None)
        return replace(furthest, ragged=ragged)

    def repeating_axes(self, result: Index, stretches: list[Stretch]) -> Iterator[tuple[Axis, ...]]:
        """Choices of the result's axes that get a stride of 0, and so reduce. None comes first."""
        able = [
            axis
            for axis in self.instruction.definition.axes
            if self.instruction.accumulates and may_be_zero(_step(result, axis))
        ]
        for count in range(1 + sum(stretch.steps[0] is ZERO for stretch in stretches)):
            yield from combinations(able, count)

    def axes(self, wanted: list[Index], repeating: tuple[Axis, ...]) -> list[Stretch]:
        """Fixed extents are the tile that the hardware is built on, so they choose first."""
        meaning = self.instruction.definition
        if self.subject.ordered:
            wanted = [*wanted, _position((*repeating, *meaning.reduce_axes))]
        axes = [
            Stretch(
                axis.name,
                axis.extent,
                tuple(_step(offset, axis) for offset in wanted),
                margins=_margins(self.wanted_claims, axis, axis.start, axis.start + axis.extent),
                repeats=axis in set(repeating),
            )
            for axis in reversed((*meaning.axes, *meaning.reduce_axes))
        ]
        return sorted(axes, key=lambda axis: not axis.extent.is_constant)

    def pattern_offset(self, pattern: Load) -> Index:
        return ix.dot(pattern.indices, self.operand(pattern).steps) * dtypes.byte_size(
            pattern.dtype
        )

    @cached_property
    def offsets(self) -> list[Index]:
        facts = self.subject.facts
        for loop in self.subject.loops:
            facts = facts.within(loop.var, loop.start, loop.stop)
        return [simplify_index(flat_offset(load), facts) for load in self.loads]

    def stretches(self) -> tuple[list[For], list[Stretch], Facts]:
        """The loops that must stay as they are, the others, and what is known of both."""
        loops, offsets = self.subject.loops, self.offsets
        sizes = [dtypes.byte_size(load.dtype) for load in self.loads]
        fixed = {var for _, value in self.binding.scalars for var in value.vars}
        stretches: list[Stretch] = []
        for loop in reversed(loops):
            steps = [
                step for offset in offsets if (step := ix.stride_of(offset, loop.var)) is not None
            ]
            inner = {stretch.loop.var for stretch in stretches if stretch.loop}
            inner.update(self.looked_up)
            even = len(steps) == len(offsets) and all(inner.isdisjoint(s.vars) for s in steps)
            if even and loop.var not in fixed and loop.kind not in ("parallel", "distribute"):
                in_bytes = tuple(step * size for step, size in zip(steps, sizes, strict=True))
                stretches.insert(
                    0,
                    Stretch(
                        loop.var.name,
                        loop.stop - loop.start,
                        in_bytes,
                        loop,
                        _margins(self.claims, loop.var, loop.start, loop.stop),
                    ),
                )
                fixed.update(*(step.vars for step in steps))
            elif loop.reduces and self.subject.ordered:
                fixed.update(outer.var for outer in loops if outer.reduces)
            fixed |= loop.start.vars | loop.stop.vars
        free = {stretch.loop for stretch in stretches}
        kept = [loop for loop in loops if loop not in free]
        facts = self.subject.facts
        for loop in kept:
            facts = facts.within(loop.var, loop.start, loop.stop)
        facts = facts.assume(*(stretch.extent - 1 for stretch in stretches))
        stretches = [
            replace(s, steps=tuple(simplify_index(x, facts) for x in s.steps)).settled(facts)
            for s in stretches
        ]
        if self.subject.ordered:
            # A point's place in the sum must step alike on both sides, as if it were an operand.
            step = ONE
            for n, stretch in reversed(list(enumerate(stretches))):
                reduces = stretch.loop is not None and stretch.loop.reduces
                stretches[n] = replace(stretch, steps=(*stretch.steps, step if reduces else ZERO))
                step *= stretch.extent if reduces else ONE
        elif self.as_bytes and sizes[0] > 1:
            stretches.append(Stretch("each element", ix.as_index(sizes[0]), (ONE, ONE)))
        return kept, stretches, facts

    def calls(
        self, fit: Fit, kept: list[For], stretches: list[Stretch], wanted: list[Index], facts: Facts
    ) -> Match | Mismatch:
        instruction = self.instruction
        outer = [(Var(s.name, 0, s.extent.high - 1), s) for s in fit.outside if s.extent is not ONE]
        order = {stretch.name: n for n, stretch in enumerate(stretches)}
        outer = [*sorted(outer, key=lambda pair: order[pair[1].name]), *fit.chunks]
        for var, stretch in outer:
            facts = facts.within(var, ZERO, stretch.extent)
        repeats = any(s.steps[0] is ZERO for _, s in outer) or any(loop.reduces for loop in kept)
        if instruction.overwrites and repeats:
            why = f"{instruction.name} overwrites its result, and cannot take the whole reduction"
            return Mismatch(CONDITIONS, why, "a reduction that fits one instruction")

        starts = {s.loop.var: s.loop.start for s in stretches if s.loop} | self.looked_up
        axes = (*instruction.definition.axes, *instruction.definition.reduce_axes)
        origin = self.looked_up | {axis: axis.start for axis in axes}
        firsts: dict[Operand, Load] = {}
        for n, (pattern, load) in enumerate(self.binding.loads.items()):
            lead = ix.substitute_index(ix.substitute_index(wanted[n], origin), fit.values)
            moved = ix.total(var * stretch.steps[n] for var, stretch in outer) - lead
            first = self.first_element(load, starts, moved)
            if first is None:
                why = f"{instruction.name} would start inside an element of {load.source.name}"
                return Mismatch(CONDITIONS, why, "an instruction that moves whole elements")
            if (wrong := misaligned(instruction, self.operand(pattern), first, facts)) is not None:
                return wrong
            other = firsts.setdefault(self.operand(pattern), first)
            if other is not first and not (
                other.source is first.source and facts.equal(flat_offset(other), flat_offset(first))
            ):
                why = f"{other} and {first} must both be operand {pattern.source.name}"
                return Mismatch(CONDITIONS, why, "the instruction's own pattern of reads")
        arguments = tuple(fit.values[parameter] for parameter in instruction.parameters)
        if (unmet := unmet_condition(instruction, fit.values, facts)) is not None:
            hollow = [s.name for s in stretches if s.padded and not facts.positive(s.data)]
            if hollow and not all(facts.positive(v) for p, v in fit.values.items() if p.low > 0):
                return only_padding(self.subject.stage, instruction.name, hollow[0])
            return unmet
        operands = tuple(firsts[operand] for operand in instruction.operands)
        body: Body = (
            Call(instruction, operands, arguments, self.subject.stage, self.subject.line),
        )
        for var, stretch in reversed(outer):
            body = (For(var, ZERO, stretch.extent, body, reduces=stretch.steps[0] is ZERO),)
        body = (If(holds(*(c for s in stretches for c in _at_least(s.extent, 1))), body),)
        for loop in reversed(kept):
            body = (
                replace(loop, body=body, kind="serial" if loop.kind == "vectorize" else loop.kind),
            )
        return Match(body, self.binding.masked)

    def first_element(self, load: Load, starts: dict[Var, Index], moved: Index) -> Load | None:
        """The load at its loops' starts, `moved` bytes further on, if that is a whole element."""
        indices = [ix.substitute_index(index, starts) for index in load.indices]
        elements = quotient(moved, ix.as_index(dtypes.byte_size(load.dtype)))
        if elements is None:
            return None
        strides = ix.dense_strides(load.source.dims)
        for n, stride in enumerate(strides):
            # Any dimension would do; the one that it steps along reads best.
            if stride.is_constant and stride is not ZERO and load.source.dims[n] is not ONE:
                steps, elements = ix.divide(elements, stride)
                indices[n] += steps
        indices[-1:] = [index + elements for index in indices[-1:]]
        return Load(load.source, tuple(indices)) if indices or elements is ZERO else None


def _most_calls(match: Match) -> float:
    loops = (stmt for stmt in ir.statements(match.body) if isinstance(stmt, For))
    return math.prod(max((loop.stop - loop.start).high, 1) for loop in loops)


def _step(offset: Index, axis: Axis) -> Index:
    step = ix.stride_of(offset, axis)
    assert step is not None
    return step


def _position(axes: Sequence[Axis]) -> Index:
    """A point's number in row-major order."""
    return ix.flat_index(axes, (axis.extent for axis in axes))


def _at_least(index: Index, bound: int) -> list[Index]:
    """Claims that hold exactly where `index >= bound`, without the roundings of whole tiles."""
    match index:
        case ix.Derived("min", args):
            return [claim for arg in args for claim in _at_least(arg, bound)]
        case ix.Derived("floordiv", (x, d)) if d.is_constant and d.offset > 0:
            return _at_least(x, bound * d.offset)
    if len(index.terms) == 1 and not isinstance(index, ix.Atom):
        ((monomial, factor),) = index.terms
        if factor > 0 and len(monomial) == 1:
            return _at_least(monomial[0], -((index.offset - bound) // factor))
    return [index - bound]
