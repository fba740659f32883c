"""Fetching a layer's weights while the work before it runs, where that saves cycles."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.auto.devices.blocking import Blocked
from opsched.auto.devices.machine import calls
from opsched.auto.devices.pipelines import Owner, Pipeline, pipeline_of
from opsched.auto.devices.tile_search import best_tilings
from opsched.auto.devices.tiles import issue
from opsched.auto.devices.tiling import Model, Tiling
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.index import Axis
from opsched.dsl.tensor import Tensor
from opsched.vdevice.instruction import DRAM

_LEAST_SAVING = 0.02
"""Of the layer's cycles. The model is no more exact than that."""


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """The `loop` of a stage at the root. It computes so many `matrices` as a `model` has it, or
    without one, takes the host so many `cycles`."""

    symid: str
    loop: Axis
    model: Model | None = None
    matrices: int = 1
    cycles: int = 0

    def idle(self, unit: str) -> float:
        """The cycles in which a unit has nothing to do."""
        if self.model is None:
            return self.cycles
        own = (w for w in self.model.work if w[0].unit.name == unit)
        busy = sum(made.count * made.cycles * repeats * share for _, made, repeats, share in own)
        return max(self.model.cycles() - busy, 0) * self.matrices

    def used(self, memory: str) -> int:
        if self.model is None:
            return 0
        return (Counter(self.model.needs()) + Counter(dict(self.model.pipeline.taken)))[memory]


def work_before(
    writer: Writer, symid: str, layer: Work | None, known: Container[Tensor]
) -> Work | None:
    """The last reduction on the host between that `layer` and this stage, or else the layer."""
    schedule, found = writer.schedule, layer
    order = list(schedule.by_id)
    for stage in schedule.stages[order.index(layer.symid) if layer else 0 : order.index(symid)]:
        axes = access.moving(stage.definition.axes)
        hosts = not isinstance(stage.origin, Blocked) and stage.tensors[0] not in known
        plain = not (stage.storage or stage.id in schedule.scans)
        if hosts and plain and stage.definition.combiner and axes:
            cycles = access.points(stage.roots) * schedule.device.vpes[0].host.element_cycles
            found = Work(stage.id, axes[0], cycles=cycles)
    if found is None:
        return None
    stage = writer[found.symid]
    loops = stage.leaves[: [leaf is found.loop for leaf in stage.leaves].index(True)]
    fixed = all(axis.extent.is_constant for axis in stage.definition.axes)
    return found if fixed and stage.annotations.keys().isdisjoint(loops) else None


def fetch_early(
    writer: Writer,
    before: Work,
    model: Model,
    owners: Sequence[Owner],
    stages: Mapping[Tensor, Blocked],
    known: Container[Tensor],
) -> tuple[Pipeline, list[Owner], Tiling] | None:
    """If it pays, brings all of a layer's weights on chip during the work before it, and returns
    what is then left of the layer that this `model` and these `owners` describe."""
    root, machine = owners[-1].stage, model.machine
    sums = next((owner.stage for owner in owners if "k" in owner.stage.letters), None)
    if sums is None or (need := sums.needs[1]).load.source not in known:
        return None
    hop, dtype = (machine.path(DRAM, need.memory, need.load.dtype) or ())[0], need.load.dtype
    axes = [
        *(a for a in sums.batch if a in need.load.vars),
        *map(sums.letters.__getitem__, need.order),
    ]
    size = access.points(axes) * dtypes.byte_size(dtype)
    if before.used(hop.memory) + size > machine.device.memories[hop.memory].size:
        return None
    others = {n.load.source for stage in stages.values() for n in stage.needs if n is not need}
    fixed = {tensor for tensor in others if isinstance(tensor, Tensor) and tensor in known}
    homes = {need.load.source: hop.memory}
    pipeline, own = pipeline_of(machine, root, stages, fixed, inlined=writer.schedule, homes=homes)
    parts = (
        replace(p, span=0) if o.need is need else p
        for p, o in zip(pipeline.parts, own, strict=True)
    )
    pipeline = replace(pipeline, parts=tuple(parts), taken=((hop.memory, size),))
    tiling = next((tiling for tiling in best_tilings(pipeline) if tiling.units == 1), None)
    if tiling is None or need.load.source in others:
        return None
    loads, matrices = (
        calls(hop.instruction, dtype, 1, 1, access.points(axes)),
        access.points(root.batch),
    )
    late = max(loads.count * loads.cycles - before.idle(machine.unit_of(hop.instruction)), 0)
    if Model(pipeline, tiling).cycles() + late / matrices > model.cycles() * (1 - _LEAST_SAVING):
        return None

    reader = writer.schedule.producers[sums.outputs[0]].id
    symid = writer.add("cache_expression", reader, need.load, hop.memory, axes=axes)
    issue(writer, symid, writer[symid].leaves[0], hop.instruction)
    writer.apply("compute_during", symid, writer[before.symid], before.loop)
    (tensor,), values = writer[symid].tensors, writer[reader].definition.values
    read: Load = next(load for load in loads_in(*values) if load.source is tensor)
    moved = replace(need, load=read)
    return pipeline, [replace(o, need=moved) if o.need is need else o for o in own], tiling
