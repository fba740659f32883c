"""A decoded instruction: what follows from its parameters and addresses, and if it is legal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import cast
from opsched.dsl.index import Var
from opsched.dsl.interpreter import Interpreter
from opsched.dsl.multiply_adds import multiply_adds
from opsched.dsl.points import Points
from opsched.dsl.sizes import value_of
from opsched.sim.footprint import Footprint, Scattered
from opsched.sim.formulas import evaluator
from opsched.sim.meanings import Binder, Meaning, StagedMeaning
from opsched.vdevice import DRAM, Instruction, Memory, Operand, VDevice

_VARIANTS_KEPT = 4096


class IllegalError(Exception):
    """A rule that an instruction breaks. Whoever catches it says which instruction."""


class Rules:
    """What an instruction's record says on one device, prepared to be asked many times."""

    def __init__(self, device: VDevice, instruction: Instruction) -> None:
        vpe, free = device.vpes[0], device.unconstrained
        operands = instruction.operands
        self.instruction = instruction
        self.unit = vpe.units[0] if free else vpe.unit_of(instruction)
        self.memories = [[] if free else vpe.memories_of(operand) for operand in operands]
        self.routes = (
            None if free or instruction.routes is None else {*map(tuple, instruction.routes)}
        )
        self.meaning = (StagedMeaning if instruction.is_operator else Meaning)(instruction)
        self.conditions = Interpreter(instruction.requires)
        self.energy = Interpreter([cast(instruction.energy_pj, "float64")])
        self.geometry = evaluator(
            instruction.parameters,
            [instruction.duration, instruction.delay],
            *(indices for operand in operands for indices in (operand.tensor.dims, operand.steps)),
        )
        self.macs = [multiply_adds(definition) for _, definition in instruction.stages]
        self._verdict = lru_cache(_VARIANTS_KEPT)(self._judge)

    def variant(self, arguments: tuple[int, ...]) -> "Variant":
        if isinstance(found := self._verdict(arguments), str):
            raise IllegalError(found)
        return found

    def _judge(self, arguments: tuple[int, ...]) -> "Variant | str":
        """Refusals recur too, where two instructions share a word and differ in its ranges."""
        try:
            return Variant(self, arguments)
        except IllegalError as problem:
            return str(problem)


class Variant:
    """An instruction with a value for each parameter."""

    def __init__(self, rules: Rules, arguments: Sequence[int]) -> None:
        instruction = rules.instruction
        self.rules = rules
        self.sizes = dict(zip(instruction.parameters, arguments, strict=True))
        for var, value in self.sizes.items():
            if not var.low <= value <= var.high:
                raise IllegalError(f"{var} is {value}, and must be from {var.low} to {var.high}")
        verdicts = rules.conditions(Points(self.sizes), {}) if instruction.requires else ()
        for condition, holds in zip(instruction.requires, verdicts, strict=True):
            if not holds:
                given = ", ".join(f"{var} = {value}" for var, value in self.sizes.items())
                raise IllegalError(f"it requires {condition}, but has {given}")
        (cycles, latency), *geometry = rules.geometry(*arguments)
        self.cycles: int = max(cycles, 0)
        self.latency: int = max(latency, 0)
        self.footprints: list[Footprint] = []
        for operand, shape, steps in zip(
            instruction.operands, geometry[::2], geometry[1::2], strict=True
        ):
            dtype = dtypes.to_numpy(operand.tensor.dtype)
            lengths = tuple([max(length, 0) for length in shape])
            strides = tuple([step * dtype.itemsize for step in steps])
            if operand.index_map is None:
                self.footprints.append(Footprint(dtype, lengths, strides))
                continue
            box = {Var("index", 0): range(length) for length in lengths}
            places = Points(self.sizes, box).value(operand.offset(list(box)))
            self.footprints.append(Scattered(dtype, lengths, (), np.broadcast_to(places, lengths)))

    @cached_property
    def binder(self) -> Binder:
        instruction = self.rules.instruction
        for result, footprint in zip(instruction.results, self.footprints, strict=False):
            if not instruction.accumulates and footprint.overlaps_itself:
                raise IllegalError(f"two elements of its result {result.name} have one address")
        return self.rules.meaning.binder(self.sizes, self.footprints)

    @cached_property
    def macs(self) -> int:
        return sum(max(value_of(count, self.sizes), 0) for count in self.rules.macs)

    @cached_property
    def energy_pj(self) -> float:
        return float(self.rules.energy(Points(self.sizes), {})[0])


@dataclass(frozen=True, slots=True)
class Access:
    """On-chip bytes [`start`, `stop`) of the operand at a position."""

    operand: int
    start: int
    stop: int


class Step:
    """A variant with its on-chip addresses. Only those in DRAM differ between its executions.

    `places` has each operand's memory, or None for DRAM. `vpe` is the one that runs it.
    """

    __slots__ = ("dram_bytes", "number", "places", "reads", "variant", "vpe", "writes")

    def __init__(self, number: int, variant: Variant, addresses: Sequence[int], vpe: int) -> None:
        rules, instruction = variant.rules, variant.rules.instruction
        self.number, self.variant, self.vpe = number, variant, vpe
        self.places = list(
            map(_place, instruction.operands, rules.memories, variant.footprints, addresses)
        )
        count = len(instruction.results)
        if rules.routes is not None:
            names = [place.name if place else DRAM for place in self.places]
            results, inputs = names[:count], names[count:]
            if (*inputs, *results) not in rules.routes:
                ends = (" and ".join(end) for end in (inputs, results))
                raise IllegalError("there is no route from {} to {}".format(*ends))
        if vpe:
            self.places = [place and place.of_vpe(vpe) for place in self.places]
        accesses = [
            Access(n, addresses[n] + start, addresses[n] + stop)
            for n, place in enumerate(self.places)
            if place and instruction.operands[n] is not instruction.kept
            for start, stop in variant.footprints[n].runs
        ]
        self.writes = [access for access in accesses if access.operand < count]
        self.reads = accesses if instruction.accumulates else accesses[len(self.writes) :]
        operands = zip(instruction.operands, self.places, variant.footprints, strict=True)
        sizes = [0 if place or o is instruction.kept else f.bytes for o, place, f in operands]
        self.dram_bytes: int = sum(sizes) + sizes[0] * instruction.accumulates


def check_alignment(operand: Operand, address: int) -> None:
    if address % operand.alignment:
        raise IllegalError(
            f"{operand.name} is at {address:#x}, which is no multiple of {operand.alignment}"
        )


def _place(
    operand: Operand, memories: Sequence[Memory], footprint: Footprint, address: int
) -> Memory | None:
    for memory in memories:
        if memory.address <= address < memory.end:
            check_alignment(operand, address)
            low, high = footprint.window
            if address + low < memory.address or address + high > memory.end:
                raise IllegalError(
                    f"{operand.name} covers {high - low} bytes from {address + low:#x}, which "
                    f"leaves {memory.name} ({memory.size} bytes from {memory.address:#x})"
                )
            return memory
    if memories and DRAM not in operand.memories:
        allowed = " or ".join(operand.memories)
        raise IllegalError(f"{operand.name} is at {address:#x}, which is not in {allowed}")
    return None
