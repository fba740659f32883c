"""Reducing one tensor on the device, as pooling does, a tile at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.devices.machine import Hop, Machine
from opsched.auto.devices.selection import operands_of
from opsched.auto.devices.tiles import issue
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Definition, Tensor
from opsched.lower import ir
from opsched.schedule.stage import Stage
from opsched.vdevice import HostCosts
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.routes import routes_of

Cut = tuple[Axis, int]
"""A tile has so many values of this axis, all those of later axes, and one of each earlier."""


@dataclass(frozen=True, slots=True, eq=False)
class Pooler:
    """An instruction that reduces one operand, with the copies from DRAM and those back to it."""

    instruction: Instruction
    loads: tuple[Hop, ...]
    memory: str
    stores: tuple[Hop, ...]

    @property
    def names(self) -> list[str]:
        return [self.instruction.name, self.stores[-1].instruction.name]


def poolers(machine: Machine, definition: Definition) -> Iterator[Pooler]:
    """Those that compute a reduction's term. One that takes a whole window comes first."""
    if definition.combiner is None or len(definition.values) != 1:
        return
    (term,), name = definition.values, definition.combiner.name
    for item in sorted(machine.instructions, key=lambda item: not item.definition.reduce_axes):
        meaning = item.definition
        if len(item.sources) != 1 or meaning.combiner is None or meaning.combiner.name != name:
            continue
        ways = operands_of(item, meaning.values[0], term)
        if not any(isinstance(part, Load) for parts in ways for part in parts.values()):
            continue
        for (source,), (result,) in routes_of(machine.device, item):
            loads = machine.path(DRAM, source, item.sources[0].tensor.dtype)
            if loads and (stores := machine.path(result, DRAM, term.dtype)):
                yield Pooler(item, loads, result, stores)
                break


def cuts(machine: Machine, pooler: Pooler, definition: Definition) -> Iterator[Cut]:
    """Those of which two tiles fit, from the largest down."""
    (load,), axes = loads_in(*definition.values), definition.axes
    size = dtypes.byte_size(definition.values[0].dtype)
    results = [pooler.memory, *(hop.memory for hop in pooler.stores[:-1])]

    def fits(at: int, count: int) -> bool:
        tile = Axis("tile", ZERO, ix.as_index(count))
        places: dict[Var, Index] = dict.fromkeys(axes[:at], ZERO) | {axes[at]: tile}
        spans = (ix.substitute_index(index, places) for index in load.indices)
        read = math.prod(span.high - span.low + 1 for span in spans) * dtypes.byte_size(load.dtype)
        written = math.prod(axis.extent.high for axis in axes[at + 1 :]) * count * size
        needs = [*((hop.memory, read) for hop in pooler.loads), *((m, written) for m in results)]
        return all(
            2 * sum(n for own, n in needs if own == name) <= memory.size
            for name, memory in machine.device.memories.items()
        )

    for at, axis in enumerate(axes):
        whole = int(axis.extent) if axis.extent.is_constant else 1
        # All of a later axis is the same tile as one value of the axis before it.
        counts = {math.ceil(whole / 2**n) for n in range(at > 0, whole.bit_length() + 1)}
        yield from ((axis, n) for n in sorted(counts - {0}, reverse=True) if fits(at, n))


def schedule_pooling(
    writer: Writer, stage: Stage, pooler: Pooler, cut: Cut, *, ahead: bool
) -> None:
    """With `ahead`, the next tile is fetched while this one is reduced."""
    (load,) = loads_in(*stage.definition.values)
    assert isinstance(load.source, Tensor)
    reduced = writer.add("cache_write", stage.id, pooler.memory)
    made = {reduced: pooler.instruction}
    source = writer.schedule.symids[unfenced(load.source)]
    for symid, hops, reader in (
        (reduced, pooler.stores[:-1], stage.id),
        (source, pooler.loads, reduced),
    ):
        for hop in hops:
            symid = writer.add("cache_read", symid, hop.memory, [reader])
            made[symid] = hop.instruction
    outer, inner = writer.split(stage.id, *cut)
    issue(writer, stage.id, inner, pooler.stores[-1].instruction)
    for symid, instruction in made.items():
        writer.apply("compute_at", symid, writer[stage.id], outer)
        issue(writer, symid, writer[symid].leaves[0], instruction)
    if ahead:
        writer.apply("double_buffer", list(made)[-1])


def serial_cycles(body: ir.Body, host: HostCosts, known: Mapping[Var, Index]) -> int:
    """About what a body takes if nothing overlaps, and each loop is like its first iteration."""

    def value(index: Index) -> int:
        return max(access.typical(ix.substitute_index(index, known)), 0)

    def cycles(stmt: ir.Stmt) -> int:
        match stmt:
            case ir.Host(elements):
                return value(elements) * host.element_cycles
            case ir.Call(item, _, arguments):
                given = dict(zip(item.parameters, arguments, strict=True))
                issuing = max(len(item.words), 1) * host.issue_cycles
                return value(ix.substitute_index(item.duration, given)) + issuing
            case ir.For(var, start, stop, inner):
                first = {**known, var: ix.substitute_index(start, known)}
                return value(stop - start) * serial_cycles(inner, host, first)
        return max((serial_cycles(inner, host, known) for inner in ir.bodies(stmt)), default=0)

    return sum(map(cycles, body))
