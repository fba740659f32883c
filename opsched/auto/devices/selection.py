"""Covering an element-wise expression with instructions, and choosing the memories between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from opsched.auto.devices.machine import Machine, element_cycles, is_copy
from opsched.dsl.expr import Const, Load
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Constant, Tensor
from opsched.lower.immediates import solve_immediates
from opsched.lower.inspection import lies_within
from opsched.lower.unify import Binding, Unifier
from opsched.vdevice.instruction import DRAM, Instruction, Operand
from opsched.vdevice.routes import routes_of


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """How a value gets into a memory: by an instruction, or with none, by being there already.

    `inputs` has each of its operands with the memory that it must be copied to.
    """

    value: Expr
    memory: str
    instruction: Instruction | None = None
    inputs: tuple[tuple[Choice, str], ...] = ()
    cycles: float = 0.0

    @property
    def instructions(self) -> Iterator[Instruction]:
        pending, seen = [self], {self}
        for choice in pending:
            yield from [choice.instruction] if choice.instruction else []
            pending += [source for source, _ in choice.inputs if source not in seen]
            seen.update(pending)


class _Cutter(Unifier):
    """An operand stands for any expression of its type."""

    def ways(self, pattern: Expr, value: Expr, binding: Binding) -> Iterator[Binding]:
        if not isinstance(pattern, Load):
            yield from super().ways(pattern, value, binding)
        elif all(pair[1] is value for pair in _pairs(binding) if pair[0] is pattern):
            yield replace(binding, learned=(*binding.learned, (pattern, value)))


def _pairs(binding: Binding) -> list[tuple[Load, Expr]]:
    return [pair for pair in binding.learned if isinstance(pair, tuple)]


def operands_of(
    instruction: Instruction, pattern: Expr, value: Expr
) -> Iterator[dict[Operand, Expr]]:
    """Each way in which a part of an instruction's meaning is this value: what its operands are."""
    for binding in _Cutter().unify(pattern, value, Binding()):
        numbers = all(
            not given.vars and formula.low <= given.low <= formula.high
            for formula, given in binding.scalars
        )
        masks = all(_is_within(part, mask) for part, mask in binding.masked)
        if numbers and masks and solve_immediates(binding.numbers) is not None:
            parts = {load.source: part for load, part in _pairs(binding)}
            yield {o: parts[o.tensor] for o in instruction.operands if o.tensor in parts}


def _is_within(value: Expr, mask: int) -> bool:
    match value:
        case Const(number):
            return 0 <= number <= mask
        case Load(Tensor(op=Constant()) as table):
            return lies_within(table, mask)
    return False


class Selector:
    """`given` says in which memory a value can be had without an element-wise instruction."""

    def __init__(self, machine: Machine, given: Callable[[Expr], Choice | None]) -> None:
        self.machine, self.given = machine, given
        self.known: dict[Expr, Mapping[str, Choice]] = {}

    def into(self, value: Expr, memory: str) -> tuple[Choice, float] | None:
        """The best choice from which copies lead to a memory, and its cycles with theirs."""
        found = []
        for choice in self.choices(value).values():
            hops = self.machine.path(choice.memory, memory, value.dtype)
            if hops is None:
                continue
            cycles = choice.cycles + sum(element_cycles(h.instruction, value.dtype) for h in hops)
            if hops and memory == DRAM:
                staging = [choice.memory, *(hop.memory for hop in hops)][-2]
                choice = Choice(value, DRAM, hops[-1].instruction, ((choice, staging),), cycles)
            found.append((choice, cycles))
        # What waits to be stored takes the last of equal memories, so that it holds up no other.
        return min(found[:: -1 if memory == DRAM else 1], key=lambda f: f[1], default=None)

    def choices(self, value: Expr) -> Mapping[str, Choice]:
        if value not in self.known:
            best: dict[str, Choice] = {}
            given = self.given(value)
            for choice in [given] if given else self.computed(value):
                if choice.memory not in best or choice.cycles < best[choice.memory].cycles:
                    best[choice.memory] = choice
            self.known[value] = best
        return self.known[value]

    def computed(self, value: Expr) -> Iterator[Choice]:
        for item in self.machine.elementwise:
            for parts in () if is_copy(item) else operands_of(item, _pattern(item), value):
                if any(part is value for part in parts.values()):
                    continue
                for route in routes_of(self.machine.device, item):
                    places = dict(zip(item.operands, route.places, strict=True))
                    needs = {part: places[operand] for operand, part in parts.items()}
                    found = [self.into(part, memory) for part, memory in needs.items()]
                    inputs = [pair for pair in found if pair is not None]
                    apart = all(needs[part] == places[o] for o, part in parts.items())
                    if apart and len(inputs) == len(found):
                        cycles = element_cycles(item, value.dtype) + sum(c for _, c in inputs)
                        sources = tuple((choice, needs[choice.value]) for choice, _ in inputs)
                        yield Choice(value, route.results[0], item, sources, cycles)


def _pattern(instruction: Instruction) -> Expr:
    """One that updates its result has that as one more operand."""
    meaning = instruction.definition
    if meaning.combiner is None or not instruction.accumulates:
        return meaning.values[0]
    result = Load(instruction.results[0].tensor, meaning.axes)
    return meaning.combiner((result,), meaning.values)[0]
