"""What the text and the overview say of each op-block, and which blocks are near one."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral

from opsched.dsl.printing import show
from opsched.dsl.tensor import CFunction, Constant, Tensor
from opsched.errors import ScheduleError
from opsched.graph.blocks import OpBlock, describe_blocks
from opsched.graph.fingerprint import describe_schedule
from opsched.graph.function import Function
from opsched.lower.plan import ExternCall
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import vpes_of
from opsched.viz.labels import shown
from opsched.viz.repeats import Item, Source, collapse


@dataclass(frozen=True, slots=True)
class Summary:
    """`name` and `result` are of its last tensor. `reads` leaves out constants."""

    block: OpBlock
    name: str
    result: Tensor
    reads: tuple[Source, ...]
    weights: tuple[Constant, ...]
    is_output: bool

    @property
    def work(self) -> str:
        content = self.block.content
        if isinstance(content, ExternCall):
            return callee(content)
        reductions: dict[str, dict[str, None]] = {}
        for stage in content.stages:
            if (combiner := stage.definition.combiner) is not None and not stage.is_scatter:
                reductions.setdefault(_extents(stage), {})[shown(combiner.name)] = None
        parts = [f"{' and '.join(names)} over {extents}" for extents, names in reductions.items()]
        parts += ["scan"] * any(stage.is_scan for stage in content.stages)
        parts += ["scatter"] * any(stage.is_scatter for stage in content.stages)
        return ", ".join(parts) or "element-wise"

    def remarks(self, *, vpe: bool) -> list[str]:
        """What is unusual about it."""
        content = self.block.content
        steps = len(content.steps) if isinstance(content, Schedule) else 0
        found = [f"{steps} step{'s' * (steps != 1)}"] * bool(steps)
        return found + [self.block.where] * vpe + ["output"] * self.is_output


def summarise(function: Function) -> list[Summary]:
    signature, found = function.signature, list[Summary]()
    sources: dict[Tensor, Source] = {t: signature.symids[t] for t in signature.inputs}
    outputs = set(signature.outputs)
    for position, block in enumerate(describe_blocks(function)):
        content = block.content
        made = content.op.outputs if isinstance(content, ExternCall) else tuple(content.producers)
        reads = tuple(sources[tensor] for tensor in content.inputs if tensor in sources)
        weights = tuple(t.op for t in content.inputs if isinstance(t.op, Constant))
        gives = not outputs.isdisjoint(made)
        found.append(Summary(block, block.symids[-1], made[-1], reads, weights, gives))
        sources |= dict.fromkeys(made, position)
    return found


def has_choice(block: OpBlock) -> bool:
    """Whether it could run in more than one place, so that its reason is worth showing."""
    return isinstance(block.content, Schedule) and block.content.device.is_accelerator


def callee(call: ExternCall) -> str:
    function = call.op.function
    if isinstance(function, CFunction):
        return f"calls {function.name} in C"
    return f"calls {getattr(function, 'label', 'Python')}"


def _extents(stage: Stage) -> str:
    extents = (show(axis.extent) for axis in stage.definition.reduce_axes)
    return " x ".join(extent for extent in extents if extent != "1") or "1"


def weight_size(weights: Collection[Constant]) -> str:
    """Such as `2.4 MB`, or nothing."""
    size = sum(weight.array.nbytes for weight in set(weights))
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size} B" if size else ""


def has_several_vpes(function: Function) -> bool:
    """Or on a CPU, whether any block is placed or planned on another thread than the first."""
    blocks = (block for block in function.blocks if isinstance(block, Schedule))
    planned = any(vpes != (0,) for vpes in function.planned.values())
    return planned or any(len(b.device.vpes) > 1 or vpes_of(b) != (0,) for b in blocks)


def with_repeats(summaries: Sequence[Summary]) -> tuple[Item, ...]:
    """A block that is scheduled or placed differently from its like is not equal to them."""
    return collapse([_key(summary) for summary in summaries], [s.reads for s in summaries])


def _key(summary: Summary) -> Hashable:
    content = summary.block.content
    if isinstance(content, Schedule):
        work: Hashable = describe_schedule(content).digest
    else:
        types = [(tensor.dtype, tensor.dims) for tensor in (*content.inputs, *content.op.outputs)]
        work = (repr(content.op.function), repr(types))
    return work, len(summary.reads), summary.is_output, summary.block.planned


def neighbourhood(summaries: Sequence[Summary], centre: int, reach: int) -> list[int]:
    """A block, and those up to `reach` edges before it or after it."""
    if not isinstance(reach, Integral) or reach < 0:
        raise ScheduleError(f"reach is a number of edges, 0 or more, not {reach!r}")
    before, after = {centre: 0}, {centre: 0}
    for position in range(centre, -1, -1):
        if before.get(position, reach) < reach:
            for source in summaries[position].reads:
                if isinstance(source, int):
                    before[source] = min(before.get(source, reach), before[position] + 1)
    for position in range(centre + 1, len(summaries)):
        near = [after[s] for s in summaries[position].reads if isinstance(s, int) and s in after]
        if min(near, default=reach) < reach:
            after[position] = min(near) + 1
    return sorted({*before, *after})
