"""The layers of a chain: how each leaves its result on chip, and in which memory."""

import copy
import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto.devices.blocking import Blocked
from opsched.auto.devices.links import Image, Link
from opsched.auto.devices.machine import Machine
from opsched.auto.devices.pipelines import Owner, Pipeline, pipeline_of
from opsched.auto.devices.selection import Choice, Selector
from opsched.dsl.expr import Array, Load
from opsched.dsl.index import Axis
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError
from opsched.vdevice.instruction import DRAM

_LONGEST_GRAIN = 32
"""Blocks. If whole lines fill whole blocks only after more, tiles start anywhere in a line."""


@dataclass(frozen=True, slots=True, eq=False)
class Member:
    """A layer that `reads` one link and `writes` the next into a `memory`, in place of the stage
    `stored`. Its pipeline has the extents of the whole layer."""

    stored: Blocked
    pipeline: Pipeline
    owners: Sequence[Owner]
    reads: Link | None
    writes: Link | None
    memory: str

    @property
    def side(self) -> int:
        """Rows in a block."""
        return int(self.stored.letters["i"].extent)

    @property
    def blocks(self) -> int:
        return dict(self.pipeline.extents)["m"]

    @property
    def source(self) -> Image | None:
        return self.reads.image if self.reads else None

    @property
    def image(self) -> Image | None:
        return self.writes.image if self.writes else None

    @property
    def grain(self) -> int:
        """The blocks after which its tiles and the lines that it reads start together again."""
        grain = math.lcm(self.source.reader_width, self.side) // self.side if self.source else 1
        return grain if grain <= _LONGEST_GRAIN or self.side == 1 else 1

    @property
    def groups(self) -> list[Axis]:
        """The axes of its result that count matrices with their own right operands."""
        sums = next(owner.stage for owner in self.owners if "k" in owner.stage.letters)
        pairs = zip(self.stored.batch, sums.batch, strict=True)
        return [axis for axis, own in pairs if own in sums.needs[1].load.vars]

    def blocks_for(self, lines: int) -> int:
        """That hold so many lines of its image, wherever those start."""
        assert self.image is not None
        rows = lines * self.image.width
        if self.image.width % self.side == 0:
            return rows // self.side
        return math.ceil((rows - 1) / self.side) + 1


def keeping(
    machine: Machine, stored: Blocked, stages: Mapping[Tensor, Blocked], reader: Blocked
) -> Blocked:
    """The stage that leaves a layer's result on chip in place of storing it, in the largest memory
    on the way to the product that reads it."""
    target, dtype = reader.needs[0].memory, stored.outputs[0].dtype
    made = {n.load: stages[t] for n in stored.needs if (t := n.load.source) in stages}  # type: ignore[index]

    def given(value: Expr) -> Choice | None:
        return (
            Choice(value, made[value].memory) if isinstance(value, Load) and value in made else None
        )

    found = Selector(machine, given).into(stored.body[0], target)
    if found is None or found[0].memory == DRAM or any(s.instruction for s, _ in found[0].inputs):
        sources = " and ".join(dict.fromkeys(stage.memory for stage in made.values()))
        why = f"no instruction brings it from {sources} to {target}"
        raise RefusalError(why, "a device with that route")
    choice, last = found[0], copy.copy(stored)
    if choice.instruction is not None:
        places = {source.value: memory for source, memory in choice.inputs}
        last.instruction, last.memory = choice.instruction, choice.memory
        last.needs = tuple(replace(need, memory=places[need.load]) for need in stored.needs)
        return last
    (need,), hops = stored.needs, machine.path(choice.memory, target, dtype) or ()
    way = [choice.memory, *(hop.memory for hop in hops)]
    # Padding may have to be loaded, and windows need room beyond the image.
    roomy = [n for n, name in enumerate(way[:-1]) if machine.path(DRAM, name, dtype)]
    sizes = [machine.device.memories[name].size for name in way]
    at = max(reversed(roomy or range(len(way))), key=sizes.__getitem__)
    if not at:
        return made[need.load]
    last.instruction, last.memory = hops[at - 1].instruction, way[at]
    last.needs = (replace(need, memory=way[at - 1]),)
    return last


def members_of(
    machine: Machine,
    stages: Mapping[Tensor, Blocked],
    constants: Container[Tensor],
    links: Sequence[Link],
    last: Tensor,
) -> list[Member]:
    """`stages` are the block's, before these links are made. `last` is the chain's result."""
    now = {**stages, **{link.replaced: link.sums for link in links}}
    homes: dict[Array, str] = {}
    members = []
    for reads, writes in zip((None, *links), (*links, None), strict=True):
        stored = stages[key := writes.stored if writes else last]
        root = keeping(machine, stored, now, writes.sums) if writes else stored
        own = now if root in now.values() else {**now, key: root}
        pipeline, owners = pipeline_of(machine, root, own, constants, homes=homes)
        # The other layers need the room, so no operand comes on chip whole.
        pipeline = replace(pipeline, parts=tuple(replace(p, span=0) for p in pipeline.parts))
        if writes is not None:
            homes[writes.sums.needs[0].load.source] = root.memory
            *parts, result = pipeline.parts
            pipeline = replace(pipeline, parts=(*parts, replace(result, memory=None)))
        members.append(Member(stored, pipeline, owners, reads, writes, root.memory))
        if writes and members[-1].groups and not stored.letters["n"].extent.is_constant:
            raise RefusalError("its matrices have a symbolic number of columns", "fixed sizes")
    return members
