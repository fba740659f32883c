"""The buffers and instructions through which a tile of a result passes, on its way to DRAM."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from opsched.auto import access
from opsched.auto.devices.blocking import TAP, Blocked, Need
from opsched.auto.devices.gathering import Gather, gather_of
from opsched.auto.devices.machine import Hop, Machine
from opsched.auto.devices.matrix_unit import MatrixUnit, has_pitch
from opsched.dsl import index as ix
from opsched.dsl.expr import Array
from opsched.dsl.tensor import Tensor
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM, Instruction

Role = Literal["operand", "product", "start", "branch", "tail", "constant"]
"""An operand comes at each step of the product. A start, or a branch, is needed for each tile and
does not wait for the product, as the tail does. A constant is the same for all rows."""


@dataclass(frozen=True, slots=True)
class Part:
    """What an instruction writes to a memory, with these letters, from the parts at `sources`.

    It is `whole` if a tile of it is adjacent in all its operands, and `early` if it is the last
    that can run a tile ahead of its reader. The start of a sum has no `memory` of its own. An
    operand has the `span` of its matrix in DRAM, in elements, if the next copy could pick tiles
    out of all that. The host is then `spared` so many elements, which a copy gathers.
    """

    role: Role
    instruction: Instruction
    memory: str | None
    order: str
    dtype: str
    sources: tuple[int, ...]
    whole: bool
    early: bool = False
    span: int = 0
    spared: int = 0


@dataclass(frozen=True)
class Pipeline:
    """All that its cost depends on, so that equal layers share their tiling. The last part is the
    result. `extents` are typical, by letter. In a chain, some bytes of memories are `taken`, and
    a tile's rows may be confined to some `heights`.
    """

    machine: Machine
    unit: MatrixUnit | None
    parts: tuple[Part, ...]
    extents: tuple[tuple[str, int], ...]
    depth_per_call: int
    taken: tuple[tuple[str, int], ...] = ()
    heights: tuple[int, ...] = ()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """The model looks it up for each tiling that it tries."""
        return hash((self.machine, self.parts, self.extents, self.taken))

    @cached_property
    def array(self) -> str | None:
        """The name of the unit that multiplies."""
        return self.machine.unit_of(self.unit.instruction) if self.unit else None


@dataclass(frozen=True, slots=True, eq=False)
class Owner:
    """A part is a stage, or a copy of what that needs."""

    stage: Blocked
    need: Need | None = None
    gather: Gather | None = None


def pipeline_of(
    machine: Machine,
    root: Blocked,
    stages: Mapping[Tensor, Blocked],
    constants: Container[Tensor],
    *,
    inlined: Schedule | None = None,
    homes: Mapping[Array, str] | None = None,
) -> tuple[Pipeline, list[Owner]]:
    """Copies gather operands only if it gets the block, with the host's stages `inlined`.

    `homes` has the memories of those operands from outside it that are not in DRAM.
    """
    members = {root}
    for stage in reversed(list(stages.values())):
        if stage in members:
            sources = (stages.get(need.load.source) for need in stage.needs)  # type: ignore[call-overload]
            members.update(source for source in sources if source and source.memory != DRAM)
    builder = _Builder(machine, root, constants, inlined, homes or {})
    for tensor, stage in stages.items():
        if stage in members:
            builder.add(tensor, stage)
    letters = {c: axis for stage in members for c, axis in stage.letters.items()}
    extents = dict.fromkeys(("k", "t", TAP), 1)
    extents |= {c: max(access.typical(axis.extent), 1) for c, axis in letters.items()}
    # One instruction walks several blocks of the depth only if they are in its own order.
    orders = [stage.needs[0].order for stage in members if "k" in stage.letters]
    unit = root.unit if orders else None
    depth = unit.most["k"] if unit and orders[0].endswith(unit.left.order) else 1
    parts, sizes = tuple(builder.parts), tuple(sorted(extents.items()))
    return Pipeline(machine, root.unit, parts, sizes, depth), builder.owners


class _Builder:
    def __init__(
        self,
        machine: Machine,
        root: Blocked,
        constants: Container[Tensor],
        inlined: Schedule | None,
        homes: Mapping[Array, str],
    ) -> None:
        self.machine, self.root, self.constants, self.inlined = machine, root, constants, inlined
        self.homes = homes
        self.parts: list[Part] = []
        self.owners: list[Owner] = []
        self.positions: dict[object, int] = {}

    def append(self, part: Part, owner: Owner) -> int:
        self.parts.append(part)
        self.owners.append(owner)
        return len(self.parts) - 1

    def add(self, tensor: Tensor, stage: Blocked) -> None:
        made = (self.positions.get(need.load.source) for need in stage.needs)
        waits = any(n is not None and self.parts[n].role in ("product", "tail") for n in made)
        role: Role = "tail" if waits or stage is self.root else "branch"
        if "k" in stage.letters:
            role = "product"
        needs, start = stage.needs, None
        if stage.reduce_axis:
            needs, start = needs[:2], self.start(stage, "start" if role == "product" else role)
        sources = [start, *(self.fetch(stage, need, role) for need in needs)]
        order = "".join(c for axis in stage.axis for c, own in stage.letters.items() if own is axis)
        whole = stage.memory != DRAM and all(self.has_rows(stage, need) for need in needs)
        part = Part(
            role,
            stage.instruction,
            stage.memory,
            order,
            stage.outputs[0].dtype,
            tuple(n for n in sources if n is not None),
            whole,
            early=role == "product",
        )
        self.positions[tensor] = self.append(part, Owner(stage))

    def has_rows(self, stage: Blocked, need: Need) -> bool:
        return stage.letters["m"] in need.load.vars

    def order(self, stage: Blocked, need: Need) -> str:
        """What is the same for all rows is kept for one row of blocks."""
        return need.order if self.has_rows(stage, need) else need.order.replace("m", "")

    def fetch(self, stage: Blocked, need: Need, reader: Role) -> int | None:
        """The part that a stage reads, after the copies that lead to it. None if it reads DRAM."""
        at = self.positions.get(need.load.source)
        memory = self.homes.get(need.load.source, DRAM) if at is None else self.parts[at].memory
        assert memory is not None
        hops = self.machine.path(memory, need.memory, need.load.dtype)
        assert hops is not None
        role: Role = "operand" if reader == "product" else "branch"
        if at is not None and self.parts[at].role != "branch":
            role = "tail"
        elif at is None and role == "branch" and not self.has_rows(stage, need):
            role = "constant" if reader == "tail" or "n" not in need.order else role
        at = self.copy(Owner(stage, need), hops, role, at)
        if at is not None and role == "branch" and reader == "tail":
            self.parts[at] = replace(self.parts[at], early=True)
        return at

    def copy(self, owner: Owner, hops: tuple[Hop, ...], role: Role, at: int | None) -> int | None:
        need = owner.need
        assert need is not None
        order = self.order(owner.stage, need)
        for hop in hops:
            packed = role == "operand" and need.load.source in self.constants
            whole = at is not None or packed or ("m" not in order and role != "operand")
            sources = () if at is None else (at,)
            span = _span(owner.stage, need, hops) if role == "operand" and at is None else 0
            gather = None
            if span and self.inlined is not None:
                gather = gather_of(self.inlined, need.load, {*owner.stage.batch}, self.constants)
            part = Part(
                role,
                hop.instruction,
                hop.memory,
                order,
                need.load.dtype,
                sources,
                whole,
                early=role == "operand",
                span=span,
                spared=gather.spared if gather else 0,
            )
            at = self.append(part, replace(owner, gather=gather))
        return at

    def start(self, stage: Blocked, role: Role) -> int | None:
        order, dtype = stage.order, stage.outputs[0].dtype
        if len(stage.needs) == 2:
            reset = stage.instruction.reset
            if reset is None or reset.overwrites:
                return None
            return self.append(Part(role, reset, None, order, dtype, (), True), Owner(stage))
        need = stage.needs[2]
        hops = self.machine.path(DRAM, need.memory, dtype)
        assert hops is not None
        repeated = not self.has_rows(stage, need)
        if repeated and len(hops) == 1 and not has_pitch(hops[0].instruction.sources[0]):
            hops = self.staged(need.memory, dtype) or hops
        at = self.copy(Owner(stage, need), hops[:-1], role, None)
        sources = () if at is None else (at,)
        part = Part(role, hops[-1].instruction, None, order, dtype, sources, not repeated)
        return self.append(part, Owner(stage))

    def staged(self, memory: str, dtype: str) -> tuple[Hop, ...] | None:
        """Two copies, so that DRAM gives once what each row of blocks starts from."""
        for between in self.machine.device.memories:
            first = self.machine.path(DRAM, between, dtype) or ()
            second = self.machine.path(between, memory, dtype) or ()
            if len(first) == len(second) == 1:
                return (*first, *second)
        return None


def _span(stage: Blocked, need: Need, hops: tuple[Hop, ...]) -> int:
    picks = len(hops) > 1 and all(has_pitch(hop.instruction.sources[0]) for hop in hops[:2])
    alone = sum(other.load.source is need.load.source for other in stage.needs) == 1
    places = zip(need.load.indices, need.load.source.dims, strict=True)
    size = ix.product(dim for index, dim in places if not index.vars <= set(stage.batch))
    return int(size) if picks and alone and size.is_constant else 0
