"""A device's instructions, sorted by what the rules can do with them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

from opsched.auto.devices.matrix_unit import MatrixUnit, has_pitch, matrix_unit
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, cast
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.index import Index, Var
from opsched.dsl.interpreter import Interpreter
from opsched.dsl.points import Points
from opsched.dsl.tensor import Definition
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.routes import routes_of

_TYPICAL_ROWS, _TYPICAL_WIDTH = 16, 64

Energy = Callable[[], float]
"""It takes far longer to find than cycles, and the default tiling needs none."""


@dataclass(frozen=True, slots=True, eq=False)
class Hop:
    """A copy into a memory."""

    instruction: Instruction
    memory: str


@dataclass(frozen=True, slots=True)
class Calls:
    """So many instructions, which each keep their unit for `cycles` and take `energy()` pJ."""

    count: int
    cycles: int
    latency: int
    energy: Energy


class Machine:
    def __init__(self, device: VDevice) -> None:
        self.device, self.vpe = device, device.vpes[0]
        self.instructions = [
            item for item in device.instructions.values() if not (item.is_operator or item.keeps)
        ]
        self._paths = cache(self._shortest_paths)

    @cached_property
    def units(self) -> list[MatrixUnit]:
        return [unit for item in self.instructions if (unit := matrix_unit(self.device, item))]

    @cached_property
    def elementwise(self) -> list[Instruction]:
        """Those whose each result is a function of the same element of each operand, or of its
        column's entry in a vector."""
        return [
            item
            for item in self.instructions
            if item.sources
            and not item.definition.reduce_axes
            and item.definition.where is TRUE
            and _reads_in_step(item.definition)
        ]

    def copies(self, dtype: str) -> list[Instruction]:
        """A copy of bytes moves any type."""
        return [
            item
            for item in self.elementwise
            if is_copy(item) and item.sources[0].tensor.dtype in (dtype, "uint8")
        ]

    def path(self, source: str, target: str, dtype: str) -> tuple[Hop, ...] | None:
        """The fewest copies that bring a type from a memory to another, never by way of DRAM."""
        return self._paths(source, dtype).get(target)

    def _shortest_paths(self, source: str, dtype: str) -> dict[str, tuple[Hop, ...]]:
        found: dict[str, tuple[Hop, ...]] = {source: ()}
        pending = [source]
        for here in pending:
            for item in self.copies(dtype):
                for route in routes_of(self.device, item):
                    (there,) = route.results
                    if route.sources == (here,) and there not in found:
                        found[there] = (*found[here], Hop(item, there))
                        pending += [there] * (there != DRAM)
        return found

    def loads_rows(self, memory: str, dtype: str) -> bool:
        """Whether one instruction can fetch rows that lie apart in DRAM, for this memory."""
        hops = self.path(DRAM, memory, dtype) or ()
        return any(has_pitch(hop.instruction.sources[0]) for hop in hops[:1])

    def row_grain(self, unit: MatrixUnit) -> int:
        """How many rows of a block of the left operand lie between two aligned addresses."""
        dtype = unit.left.operand.tensor.dtype
        hops = self.path(DRAM, unit.left.memory, dtype) or ()
        align = hops[0].instruction.sources[0].alignment if hops and unit.most["t"] > 1 else 1
        return align // math.gcd(align, unit.most["t"] * dtypes.byte_size(dtype))

    def unit_of(self, instruction: Instruction) -> str:
        return self.vpe.unit_of(instruction).name


@lru_cache(maxsize=16)
def machine_of(device: VDevice) -> Machine:
    return Machine(device)


def _reads_in_step(meaning: Definition) -> bool:
    reads = {load.indices for load in loads_in(*meaning.values)}
    return (
        bool(meaning.axes) and meaning.axes in reads and reads <= {meaning.axes, meaning.axes[-1:]}
    )


def is_copy(instruction: Instruction) -> bool:
    meaning = instruction.definition
    return meaning.combiner is None and isinstance(meaning.values[0], Load)


def element_cycles(instruction: Instruction, dtype: str) -> float:
    """Of one element of a typical tile."""
    made = calls(instruction, dtype, _TYPICAL_ROWS, 1, _TYPICAL_WIDTH)
    return made.count * (made.cycles + 1) / (_TYPICAL_ROWS * _TYPICAL_WIDTH)


@lru_cache(maxsize=1 << 16)
def calls(instruction: Instruction, dtype: str, rows: int, groups: int, run: int) -> Calls:
    """Of an element-wise instruction, for rows of groups of `run` adjacent elements."""
    result = instruction.results[0]
    run = run * dtypes.byte_size(dtype) // dtypes.byte_size(result.tensor.dtype)
    dims = result.dims
    if not any(map(has_pitch, instruction.operands)):
        rest = [int(max(dim.low, 1)) for dim in dims[1:]]
        wanted = [math.ceil(run / math.prod(rest)), *rest]
        count = rows * groups
    elif len(dims) > 2:
        wanted, count = [*[1] * (len(dims) - 3), rows, groups, run], 1
    else:
        wanted, count = [rows * groups, run][-len(dims) :], 1
    extents = {dim: int(min(size, dim.high)) for dim, size in zip(dims, wanted, strict=True)}
    count *= math.prod(math.ceil(n / min(n, dim.high)) for dim, n in zip(dims, wanted, strict=True))
    return Calls(count, *costs(instruction, extents))


def costs(instruction: Instruction, extents: Mapping[Index, int]) -> tuple[int, int, Energy]:
    """Its cycles, its latency and its energy, when its dimensions have these extents."""
    given = (extents.get(var, int(max(var.low, 1))) for var in instruction.parameters)
    return _costs(instruction, tuple(given))


@lru_cache(maxsize=1 << 16)
def _costs(instruction: Instruction, arguments: tuple[int, ...]) -> tuple[int, int, Energy]:
    sizes = dict(zip(instruction.parameters, arguments, strict=True))
    values: dict[Var, Index] = {var: ix.as_index(size) for var, size in sizes.items()}
    formulas = instruction.duration, instruction.delay
    cycles, latency = (int(ix.substitute_index(formula, values)) for formula in formulas)
    return cycles, latency, partial(_energy, instruction, arguments)


@lru_cache(maxsize=1 << 16)
def _energy(instruction: Instruction, arguments: tuple[int, ...]) -> float:
    sizes = dict(zip(instruction.parameters, arguments, strict=True))
    return float(_energy_formula(instruction)(Points(sizes), {})[0])


@lru_cache(maxsize=1024)
def _energy_formula(instruction: Instruction) -> Interpreter:
    return Interpreter([cast(instruction.energy_pj, "float64")])
