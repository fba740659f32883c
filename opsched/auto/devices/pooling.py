"""Reductions that need no matrix unit, such as pooling and depthwise filters, a tile at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.devices.machine import Hop, Machine
from opsched.auto.devices.selection import operands_of
from opsched.auto.devices.tiles import issue
from opsched.auto.inlining import constants
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Array, Load, loads_in
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Definition, Tensor
from opsched.lower import ir
from opsched.vdevice import HostCosts
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.routes import routes_of

Cut = tuple[Axis, int]
"""A tile has so many values of this axis, all those of later axes, and one of each earlier."""


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One instruction computes a stage into a memory. `hops` has the copies for each read."""

    tensor: Tensor
    definition: Definition
    instruction: Instruction
    memory: str
    hops: tuple[tuple[Hop, ...], ...]

    @property
    def reads(self) -> list[tuple[Load, tuple[Hop, ...]]]:
        return list(zip(loads_in(*self.definition.values), self.hops, strict=True))


@dataclass(frozen=True, slots=True, eq=False)
class Pooler:
    """A reduction, perhaps one element-wise stage after it, and the copies from there to DRAM."""

    steps: tuple[Step, ...]
    stores: tuple[Hop, ...]

    @property
    def names(self) -> list[str]:
        return [*(step.instruction.name for step in self.steps), self.stores[-1].instruction.name]


def pooler_of(
    machine: Machine, tensor: Tensor, definition: Definition, readers: Mapping[Tensor, Definition]
) -> Pooler | None:
    """With the stage after it if possible. `readers` are empty unless only they need the result."""
    if definition.combiner is None or len(definition.values) != 1:
        return None
    loads, last = loads_in(*definition.values), access.moving(definition.axes)[-1:]
    if len(loads) > 1 and not (last and all(last[0] in load.vars for load in loads)):
        return None  # a value meets many filters, which is a matrix unit's work
    able = [
        item
        for item in machine.instructions
        if item.definition.combiner and item.definition.combiner.name == definition.combiner.name
        if len(item.sources) == 1 or not item.definition.reduce_axes
    ]
    # One that takes a whole window comes first, then one that can take it a tap at a time.
    able.sort(key=lambda item: (not item.definition.reduce_axes, not item.accumulates))
    plain = [item for item in machine.elementwise if not item.definition.combiner]
    for first in _steps(machine, able, tensor, definition, {}):
        tails = [
            (first, step)
            for reader, own in readers.items()
            if len(readers) == 1 and not own.combiner
            if [x.indices for x in loads_in(*own.values) if x.source is tensor] == [own.axes]
            for step in _steps(machine, plain, reader, own, {tensor: first.memory})
        ]
        for steps in (*tails, (first,)):
            if stores := machine.path(steps[-1].memory, DRAM, steps[-1].tensor.dtype):
                return Pooler(steps, stores)
    return None


def _steps(
    machine: Machine,
    items: Iterable[Instruction],
    tensor: Tensor,
    definition: Definition,
    homes: Mapping[Array, str],
) -> Iterator[Step]:
    """`homes` has the memories of what it reads on chip."""
    value = definition.values[0]
    loads = loads_in(value)
    for item in items:
        for parts in operands_of(item, item.definition.values[0], value):
            whole = {*parts.values()} == {*loads} and len(parts) == len(loads)
            for route in routes_of(machine.device, item) if whole else ():
                places = dict(zip(item.sources, route.sources, strict=True))
                wanted = {part: places[operand] for operand, part in parts.items()}
                paths = (machine.path(homes.get(x.source, DRAM), wanted[x], x.dtype) for x in loads)
                hops = tuple(path for path in paths if path is not None)
                if len(hops) == len(loads) and DRAM not in route.places:
                    yield Step(tensor, definition, item, route.results[0], hops)


def cuts(machine: Machine, pooler: Pooler) -> Iterator[Cut]:
    """Those of which two tiles fit, from the largest down."""

    def fits(at: int, count: int) -> bool:
        needs: dict[str, float] = defaultdict(float)
        for step in pooler.steps:
            axes, tile = step.definition.axes, Axis("tile", ZERO, ix.as_index(count))
            places: dict[Var, Index] = dict.fromkeys(axes[:at], ZERO) | {axes[at]: tile}
            stores = pooler.stores[:-1] if step is pooler.steps[-1] else ()
            result = Load(step.tensor, axes), (Hop(step.instruction, step.memory), *stores)
            for load, hops in (*step.reads, result):
                spans = (ix.substitute_index(index, places) for index in load.indices)
                size = math.prod(span.high - span.low + 1 for span in spans)
                for hop in hops:
                    needs[hop.memory] += size * dtypes.byte_size(load.dtype)
        return all(2 * size <= machine.device.memories[name].size for name, size in needs.items())

    for at, axis in enumerate(pooler.steps[-1].definition.axes):
        whole = int(axis.extent) if axis.extent.is_constant else 1
        # All of a later axis is the same tile as one value of the axis before it.
        counts = {math.ceil(whole / 2**n) for n in range(at > 0, whole.bit_length() + 1)}
        yield from ((axis, n) for n in sorted(counts - {0}, reverse=True) if fits(at, n))


def schedule_pooling(writer: Writer, pooler: Pooler, cut: Cut, *, ahead: bool) -> None:
    """With `ahead`, the next tile is fetched while this one is reduced."""
    *inner, last = (writer.schedule.producers[step.tensor].id for step in pooler.steps)
    stages = [*inner, writer.add("cache_write", last, pooler.steps[-1].memory)]
    copies = _copies(writer, stages[-1], pooler.stores[:-1], last)
    doubled: list[str] = []
    for symid, step in zip(stages, pooler.steps, strict=True):
        if symid in inner:
            writer.apply("set_scope", symid, step.memory)
        for load, hops in zip(loads_in(*writer[symid].definition.values), step.hops, strict=True):
            made = _fetched(writer, symid, load, hops)
            copies |= made
            doubled += [*made][-1:] * (ahead and step is pooler.steps[0])
    tiles, inside = writer.split(last, *cut)
    issue(writer, last, inside, pooler.stores[-1].instruction)
    for symid, instruction in copies.items():
        issue(writer, symid, writer[symid].leaves[0], instruction)
    for symid, step in zip(stages, pooler.steps, strict=True):
        own = writer[symid].definition
        if not step.instruction.definition.reduce_axes:
            writer.order(symid, own.axes)
        issue(writer, symid, own.axes[0], step.instruction)
    for symid in (*reversed(stages), *reversed(copies)):
        writer.apply("compute_at", symid, writer[last], tiles)
    for symid in doubled:
        writer.apply("double_buffer", symid)


def _fetched(
    writer: Writer, reader: str, load: Load, hops: Sequence[Hop]
) -> dict[str, Instruction]:
    """Constants are laid out at compile time, with the taps first and the channels last."""
    assert isinstance(load.source, Tensor)
    own = writer[reader].definition
    axes = [axis for axis in (*own.reduce_axes, *own.axes) if axis in load.vars]
    if not (hops and axes and load.source in constants(writer.schedule)):
        return _copies(writer, writer.schedule.symids[unfenced(load.source)], hops, reader)
    first = writer.add("cache_expression", reader, load, hops[0].memory, axes=axes)
    return {first: hops[0].instruction} | _copies(writer, first, hops[1:], reader)


def _copies(writer: Writer, symid: str, hops: Sequence[Hop], reader: str) -> dict[str, Instruction]:
    made = {}
    for hop in hops:
        symid = writer.add("cache_read", symid, hop.memory, [reader])
        made[symid] = hop.instruction
    return made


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
