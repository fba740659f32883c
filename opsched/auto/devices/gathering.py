"""Letting the device's copies lay out an operand, such as a window's, in place of the host."""

from collections.abc import Container, Mapping, Set
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.writer import Writer
from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.index import ONE, ZERO, Axis, Derived, Index, Var
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Tensor
from opsched.schedule.domains import over
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule


@dataclass(frozen=True, slots=True, eq=False)
class Gather:
    """A stage that is a strided copy of `source`, once some axes are split by their `factors`.

    If the device makes it, the host stores `spared` fewer elements for each matrix.
    """

    stage: str
    source: Tensor
    factors: Mapping[Axis, int]
    spared: int


def gather_of(
    schedule: Schedule, load: Load, batch: Set[Var], constants: Container[Tensor]
) -> Gather | None:
    """For what a product reads, after the host's stages have been inlined."""
    stage = schedule.producers.get(load.source)  # type: ignore[call-overload]
    if stage is None or load.source in constants or not _is_free(stage, schedule):
        return None
    (read,), axes = stage.definition.values, stage.definition.axes
    assert isinstance(read, Load)
    assert isinstance(read.source, Tensor)
    own = [
        axis
        for axis, index in zip(axes, load.indices, strict=True)
        if not index.vars or index.vars - batch
    ]
    factors = _factors(read, own)
    if not all(axis.extent.is_constant for axis in own) or not _is_strided(
        stage, factors, schedule
    ):
        return None
    spared, source = access.points(own), schedule.producers.get(read.source)
    if source is not None and source.inlined:
        spared -= access.points(source.definition.axes) * spared // max(access.points(axes), 1)
    return Gather(stage.id, read.source, factors, spared) if spared > 0 else None


def apply_gather(writer: Writer, gather: Gather, memory: str) -> None:
    if (source := writer.schedule.producers.get(gather.source)) and source.inlined:
        writer.apply("compute_root", source.id)
    for axis, factor in gather.factors.items():
        writer.split(gather.stage, axis, factor)
    writer.apply("set_scope", gather.stage, memory)


def _is_free(stage: Stage, schedule: Schedule) -> bool:
    """Whether it is a view that only the product needs."""
    private = not schedule.is_result(stage) and len(schedule.readers[stage.id]) == 1
    return private and access.is_view(stage.definition) and not stage.storage


def _factors(read: Load, axes: Container[Axis]) -> dict[Axis, int]:
    found = {}
    for atom in (atom for index in read.indices for atom in ix.atoms_of(index)):
        match atom:
            case Derived(op="floordiv" | "mod", args=(Axis() as axis, by)) if by.is_constant:
                if axis in axes and int(by) > 1 and ix.mod(axis.extent, by) is ZERO:
                    found[axis] = int(by)
    return found


def _is_strided(stage: Stage, factors: Mapping[Axis, int], schedule: Schedule) -> bool:
    """Whether its last loop then walks adjacent elements, and all others a fixed distance."""
    loops: list[Axis] = []
    places: dict[Var, Index] = {}
    for axis in stage.definition.axes:
        if (factor := factors.get(axis)) is None:
            loops.append(axis)
            continue
        extents = axis.extent // factor, ix.as_index(factor)
        outer, inner = (Axis(axis.name, ZERO, extent) for extent in extents)
        places[axis] = outer * factor + inner
        loops += [outer, inner]
    read = substitute(stage.definition.values[0], places)
    assert isinstance(read, Load)
    offset, last = access.offset(read, over(loops, schedule.facts)), access.moving(loops)[-1:]
    return not access.divided(offset) and any(ix.stride_of(offset, a) is ONE for a in last)
