"""Estimates of what an operator takes, by which tasks are cut and assigned."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from opsched.auto.devices.offloading import Offload
from opsched.auto.devices.rewriting import blocked_stages
from opsched.auto.devices.tiling import Model
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.index import Axis, Index
from opsched.dsl.sizes import value_near
from opsched.lower.ir import Body, Buffer, For, Produce, Stmt, bodies, read, statements, written
from opsched.lower.plan import weight
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM

_POINTS_PER_CYCLE = 64
"""A guess, for instructions whose schedule is not the cost model's."""

_LANES = 8
"""A guess at how many points a CPU computes in a cycle."""


@dataclass(frozen=True, slots=True)
class Cost:
    """Alone it takes `cycles`, and moves `traffic` bytes to and from DRAM. `serial` is the sum of
    its instructions' weighted cycles, which is known only where the cost model chose them."""

    cycles: float = 0
    traffic: float = 0
    serial: float = 0

    def __mul__(self, share: float) -> "Cost":
        return Cost(self.cycles * share, self.traffic * share, self.serial * share)


def total(costs: Iterable[Cost]) -> Cost:
    own = list(costs)
    return Cost(sum(c.cycles for c in own), sum(c.traffic for c in own))


def is_head(stage: Stage) -> bool:
    """Whether it is kept whole in DRAM."""
    return stage.compute_site is None and stage.scope == DRAM


def stage_costs(block: Schedule, found: Offload | None = None) -> dict[str, Cost]:
    """A pipeline's all count for the stage that stores its result."""
    vpes, costs = block.device.vpes, {}
    element = vpes[0].host.element_cycles if vpes else 1 / _LANES
    for stage in (stage for stage in block.stages if not stage.is_scan):
        count = points(stage.roots) + points(stage.definition.axes) * bool(stage.definition.init)
        issued = stage.requests or stage.operator
        costs[stage.id] = Cost(count / _POINTS_PER_CYCLE if issued else count * element)
    if found is not None and found.pipelines:
        stored = [s for s in blocked_stages(found.schedule).values() if s.memory == DRAM]
        heads = [stage.id for stage in block.stages if stage.requests and is_head(stage)]
        costs |= {stage.id: Cost() for stage in block.stages if stage.requests}
        models = map(Model, found.pipelines, found.tilings)
        for symid, result, model in zip(heads, stored, models, strict=False):
            costs[symid] = _modelled(model) * points(result.batch)
    return costs


def _modelled(model: Model) -> Cost:
    traffic = serial = 0.0
    for role, made, times, share in model.work:
        size = model.elements(role.part) * dtypes.byte_size(role.part.dtype)
        traffic += size * times * share * role.in_dram
        serial += made.count * made.cycles * times * share * weight(role.part.instruction)
    return Cost(model.cycles(), traffic, serial)


def held_bytes(body: Body, loops: Sequence[For]) -> list[int]:
    """For each of some nested loops, what is loaded from DRAM before it to serve all its
    iterations. That leaves out what was loaded before the loop around it."""
    found, size = list[int](), 0
    while len(found) < len(loops):
        loop = loops[len(found)]
        at = next(n for n, stmt in enumerate(body) if loop in statements((stmt,)))
        size += sum(_loaded(stmt) for stmt in body[:at] if isinstance(stmt, Produce))
        if body[at] is loop:
            found, size = [*found, size], 0
        body = tuple(stmt for inner in bodies(body[at]) for stmt in inner)
    return found


def _loaded(stage: Produce) -> int:
    def buffers(access: Callable[[Stmt], Iterable[Load]]) -> set[Buffer]:
        arrays = (load.source for stmt in statements(stage.body) for load in access(stmt))
        return {array for array in arrays if isinstance(array, Buffer)}

    if not any(buffer.scope == DRAM for buffer in buffers(read)):
        return 0
    on_chip = (buffer for buffer in buffers(written) if buffer.scope != DRAM)
    return sum(_planned(buffer.capacity) * dtypes.byte_size(buffer.dtype) for buffer in on_chip)


def points(axes: Sequence[Axis]) -> int:
    return _planned(ix.product(axis.extent for axis in axes))


def _planned(count: Index) -> int:
    """Symbolic sizes are planned as 1, if they can be."""
    return max(value_near(count, 1), 1)
