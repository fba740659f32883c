"""An op-block as operators: kernels that each write one tensor, and can compute any part of it."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from weakref import WeakKeyDictionary

from opsched.auto.devices.blocking import Blocked
from opsched.auto.devices.offloading import Offload, with_tilings
from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.placement import offload
from opsched.auto.devices.rewriting import as_matrices, blocked_stages, lacking_instructions
from opsched.auto.devices.tiling import Tiling
from opsched.auto.rules import auto_schedule
from opsched.dsl import index as ix
from opsched.dsl.tensor import Constant, Tensor
from opsched.errors import ScheduleError
from opsched.graph.function import Block
from opsched.graph.sharing import block_name
from opsched.graph.tasks.costs import Cost, held_bytes, is_head, points, stage_costs, total
from opsched.graph.tasks.grids import Ranges, shared_tiling, volume
from opsched.lower.ir import Box, For, Kernel, has_calls
from opsched.lower.nests import build_nests
from opsched.lower.pipeline import finished, settle
from opsched.lower.plan import ExternCall, Step, tensors_of
from opsched.lower.portions import Footprints, free_loops, with_bounds
from opsched.schedule.refusal import refused
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """`step` writes the tensors `made`, and takes the bounds of loops that have these `extents`.

    `dimensions` says which of its result's is meant by "batch", "rows" and "channels". If it is
    `plain`, it needs a core and nothing else: no instruction, and no scratch. So many bytes are
    `held` on chip during each run of each loop.
    """

    step: Step
    made: tuple[Tensor, ...]
    cost: Cost
    extents: tuple[int, ...] = ()
    footprints: Footprints | None = None
    dimensions: Mapping[str, int] = field(default_factory=dict)
    plain: bool = False
    held: tuple[int, ...] = ()
    _boxes: dict[Ranges, Mapping[Tensor, Box]] = field(default_factory=dict)

    @property
    def whole(self) -> Ranges:
        return tuple((0, extent) for extent in self.extents)

    @property
    def reads(self) -> list[Tensor]:
        used = tensors_of(self.step)
        return [t for t in used if t not in self.made and not isinstance(t.op, Constant)]

    def cost_of(self, ranges: Ranges) -> Cost:
        return self.cost * (volume(ranges) / math.prod(self.extents))

    def boxes(self, ranges: Ranges) -> Mapping[Tensor, Box]:
        """A tensor with no box may be touched anywhere."""
        if self.footprints is None or not isinstance(self.step, Kernel):
            return {}
        if ranges not in self._boxes:
            bounds = dict(zip(self.step.bounds, chain(*ranges), strict=True))
            self._boxes[ranges] = self.footprints.boxes(bounds)
        return self._boxes[ranges]

    def loops_along(self, dimension: int) -> list[int]:
        """Those that move through a dimension of its result."""

        def reach(loop: int, own: tuple[int, int]) -> Box:
            ranges = (*self.whole[:loop], own, *self.whole[loop + 1 :])
            return self.boxes(ranges).get(self.made[0], ())[dimension : dimension + 1]

        ends = enumerate(self.extents)
        return [n for n, end in ends if reach(n, (0, 1)) != reach(n, (end - 1, end))]

    def task(self, ranges: Ranges, vpe: int) -> Step:
        step = self.step
        if isinstance(step, ExternCall):
            return step
        if self.footprints is None or not isinstance(step, Kernel):
            return step if step.vpe == vpe else replace(step, vpe=vpe)
        bounds = dict(zip(step.bounds, chain(*ranges), strict=True))
        return replace(step, vpe=vpe, bounds=bounds, boxes=self.boxes(ranges), cut_from=step)


@dataclass(frozen=True, slots=True)
class Cutting:
    """Products are tiled for so many `parts`, which lie `along` a direction if that is given.

    `reserved` are the bytes of each memory that hold other blocks' resident buffers.
    """

    parts: int
    along: str | None = None
    reserved: tuple[tuple[str, int], ...] = ()


def uncut(
    block: Block, step: Step, found: Offload | None = None, *, estimated: bool = True
) -> Operator:
    """Of a block that was lowered to this step. Its stages give the estimate."""
    if isinstance(block, ExternCall):
        return Operator(step, tuple(block.op.outputs), Cost())
    cost = total(stage_costs(block, found).values()) if estimated else Cost()
    return Operator(step, _made(block, step), cost)


def _made(block: Schedule, step: Step) -> tuple[Tensor, ...]:
    inputs = set(block.inputs)
    return tuple(t for t in tensors_of(step) if t not in inputs and not isinstance(t.op, Constant))


def whole_operator(block: Schedule, cutting: Cutting) -> Operator:
    """An accelerator's block in one piece."""
    found = _scheduled(block)
    settled = settle(found.schedule)
    return uncut(settled, _lowered(build_nests(settled, block_name(settled)), cutting), found)


_known: WeakKeyDictionary[Schedule, dict[Cutting, list[Operator] | None]] = WeakKeyDictionary()


def operators_of(block: Schedule, cutting: Cutting) -> list[Operator] | None:
    """None if its stages must run together, or if instructions do not fit its parts."""
    for stage in (stage for stage in block.stages if stage.resident_line is not None):
        why = "its op-block is placed on several vPEs"
        raise refused(f"keep {stage.id} resident", stage.resident_line or "", why, "one vPE")
    known = _known.setdefault(block, {})
    if cutting not in known:
        known[cutting] = _operators(block, cutting)
    return known[cutting]


def _operators(block: Schedule, cutting: Cutting) -> list[Operator] | None:
    if cutting.parts > 1 and _has_products(block):
        with suppress(ScheduleError):
            if operators := _cut(_retiled(block, cutting), cutting):
                return operators
    with suppress(ScheduleError):
        return _cut(_scheduled(block), cutting)
    return None


def _scheduled(block: Schedule) -> Offload:
    if block.is_automatic and block.device.is_accelerator:
        return offload(block)
    return Offload(auto_schedule(block) if block.is_automatic else block, "")


def _has_products(block: Schedule) -> bool:
    """Whether the rules tile it for the device. A graph pass's layout shows that at no cost."""
    if not block.is_automatic or block.is_on_host or not block.device.is_accelerator:
        return False
    laid_out = blocked_stages(block) and not block.picks and not lacking_instructions(block)
    return bool(laid_out or offload(block).pipelines)


def _retiled(block: Schedule, cutting: Cutting) -> Offload:
    blocked, parts = block if blocked_stages(block) else as_matrices(block, ""), cutting.parts
    batch = min(points(stage.batch) for stage in blocked_stages(blocked).values())
    crowd = math.ceil(parts / (block.device.interconnect.channels or parts))
    letters = {None: "mn", "batch": "", "rows": "m", "channels": "n"}[cutting.along]

    def choose(pipeline: Pipeline) -> Tiling:
        own = parts if cutting.along else parts // math.gcd(parts, batch)
        return shared_tiling(pipeline, own, crowd, letters)

    return with_tilings(blocked, choose)


def _cut(found: Offload, cutting: Cutting) -> list[Operator] | None:
    settled = settle(found.schedule)
    if any(
        s.is_scan or s.storage or s.operator or s.layouts or s.store_site for s in settled.stages
    ):
        return None
    costs, operators = stage_costs(settled, found), []
    for head in filter(is_head, settled.stages):
        alone = _alone(settled, head)
        own = [costs[stage.id] for stage in alone.stages]
        cost = replace(total(own), serial=costs[head.id].serial)
        operators.append(_operator(alone, head, cost, cutting))
    return operators


def _alone(settled: Schedule, head: Stage) -> Schedule:
    """A stage, with those that it needs and that are not kept whole in DRAM."""
    needed, own = set(head.reads), [head]
    for stage in reversed(settled.stages):
        if not is_head(stage) and not needed.isdisjoint(stage.tensors):
            needed.update(stage.reads)
            own.append(stage)
    return replace(settled, by_id={s.id: s for s in own[::-1]}, results=frozenset(head.tensors))


def _operator(alone: Schedule, head: Stage, cost: Cost, cutting: Cutting) -> Operator:
    nests = build_nests(alone, head.id)
    loops: Sequence[For] = free_loops(nests)
    if not alone.device.is_accelerator and not cutting.along:
        # Where a schedule has threads, only those loops are known to be worth cutting.
        loops = [loop for loop in loops if loop.kind == "parallel"] or loops[:1]
    held = tuple(held_bytes(nests.body, loops))
    nests = with_bounds(nests, loops)
    kernel = _lowered(nests, cutting)
    return Operator(
        kernel,
        _made(alone, kernel),
        cost,
        tuple(int(loop.stop) for loop in loops),
        Footprints(nests),
        _dimensions(head),
        plain=not has_calls(kernel.body) and kernel.shared is ix.ZERO,
        held=held,
    )


def _dimensions(head: Stage) -> dict[str, int]:
    """Axes keep their identity when a layout is permuted, and were made in the written order."""
    origin = head.origin
    if isinstance(origin, Blocked) and origin.memory == DRAM:
        places = {id(axis): n for n, axis in enumerate(origin.axis)}
        found = {
            "rows": places[id(origin.letters["m"])],
            "channels": places[id(origin.letters["n"])],
        }
        return found | ({"batch": 0} if origin.batch else {})
    places = {id(axis): n for n, axis in enumerate(head.definition.axes)}
    written = [places[id(axis)] for axis in ix.in_order(head.definition.axes)]
    rows = written[2:3] or written[:1]
    return dict(zip(("batch", "rows", "channels"), written[:1] + rows + written[1:2], strict=False))


def _lowered(nests: Kernel, cutting: Cutting) -> Kernel:
    return finished(replace(nests, reserved=dict(cutting.reserved)))
