"""Computing producers inside their reader's outer loops, a row or a strip at a time."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.writer import Writer
from opsched.dsl import index as ix
from opsched.dsl.expr import loads_in
from opsched.dsl.index import Axis, Index, Var
from opsched.dsl.intervals import highest, lowest
from opsched.lower.prefetching import evaluates_functions
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule

_TASKS = 8
_MOST_STAGES = 64
_MOST_ROWS = 32
_ROWS_FOR_A_HALO = 8
"""Rows of a strip for each row that the next strip computes again."""


@dataclass(frozen=True, slots=True, eq=False)
class _Reach:
    """One step of a root's axis needs `low` to `high` of a stage's `axis`, moved by `stride`."""

    axis: Axis
    stride: int
    low: int
    high: int

    @property
    def halo(self) -> int:
        return max(self.high - self.low + 1 - self.stride, 0)


@dataclass(frozen=True, slots=True, eq=False)
class Strips:
    """`depths` has how many of the root's outer loops each producer goes inside.

    `overlapping` has, for those that overlap from step to step, how many steps make a strip.
    `followed` has the axes of each producer that its loops then fix.
    """

    depths: dict[str, int]
    followed: dict[str, list[Axis]]
    overlapping: dict[str, int]


def find_strips(
    schedule: Schedule, root: Stage, outer: Sequence[Axis], able: Callable[[Stage], bool]
) -> Strips:
    """Takes a schedule that has no inlined stage, and a test of whether one may be attached."""
    reaches = {root.id: [_Reach(axis, 1, 0, 0) for axis in outer]}
    strips = Strips({}, {}, {})
    for stage in _candidates(schedule, root, able, reaches):
        readers = schedule.readers[stage.id]
        own: list[_Reach] = []
        for n in range(min(len(reaches[reader.id]) for reader in readers)):
            reach = _reach(stage, readers, [reaches[r.id][n] for r in readers], schedule)
            if (
                reach is None
                or reach.axis.extent.high < 2
                or reach.axis in {other.axis for other in own}
            ):
                break
            own.append(reach)
            if reach.halo:
                break
        rows = -(-own[-1].halo * _ROWS_FOR_A_HALO // own[-1].stride) if own else 0
        if rows and outer[len(own) - 1].extent.high < 2 * rows:
            own, rows = own[:-1], 0
        whole = len(own) == len(outer) and not rows
        if own and is_enough(outer, len(own), max(rows, 1), whole=whole):
            reaches[stage.id], strips.depths[stage.id] = own, len(own)
            strips.followed[stage.id] = [reach.axis for reach in own]
            if rows:
                strips.overlapping[stage.id] = rows
    return strips


def rows_together(
    writer: Writer, stages: Sequence[Stage], outer: Sequence[Axis]
) -> tuple[int, int]:
    """How many of the first stage's `outer` loops go around the others, and by how many steps the
    last of those moves.

    The stages of one row wait for each other's reductions. Those of several rows overlap, and what
    is computed once for each row fills vectors.
    """
    root, depth, rows = stages[0], len(outer), max(access.points(outer), 1)
    if not any(s.definition.combiner for s in stages[1:]) or not _has_fixed_rows(stages, outer):
        return depth, 1
    row = max(access.points(stage.roots) for stage in stages) // rows
    size = writer.processor.vector_bytes // access.lanes(root.definition, writer.processor)
    room = access.cache_bytes(writer.processor, 1) // 4
    most = min(room // max(row * size, 1), rows // 2, _MOST_ROWS)
    while depth > 1 and 0 < outer[depth - 1].extent.high <= most:
        depth, most = depth - 1, most // int(outer[depth - 1].extent.high)
    options = [1 << n for n in range(_MOST_ROWS.bit_length())]
    options = [n for n in options if n == 1 or n <= outer[depth - 1].extent.high]
    best = max(n for n in options if n <= max(most, 1))
    return depth, writer.choose(root.id, "rows", "kernel", "strips", best, lambda: options)


def fetch_ahead(writer: Writer, stages: Sequence[Stage], outer: Sequence[Axis], site: Axis) -> None:
    """While the stages of some rows evaluate functions, the next rows come from memory."""
    root, room = stages[0], access.cache_bytes(writer.processor, 2)
    size, rows = access.typical(root.tensors[0].bytes), max(access.points(outer), 1)
    busy = [s for s in stages[1:] if evaluates_functions(s.definition)]
    if not any(access.points(s.roots) > rows for s in busy) or not _has_fixed_rows(stages, outer):
        return
    pays = size // rows <= 4 * room and root.tensors[0].bytes.high >= room
    if writer.choose(root.id, "ahead", "instruction", "strips", pays):
        schedule, (result, *_) = writer.schedule, root.tensors
        given = (t for stage in stages for t in stage.reads if t not in schedule.producers)
        for tensor in dict.fromkeys((*given, result)):
            if tensor.bytes is result.bytes:
                writer.apply("prefetch", root.id, schedule.symids[tensor], site, 1)


def _has_fixed_rows(stages: Sequence[Stage], outer: Sequence[Axis]) -> bool:
    own = (axis for axis in stages[0].roots if axis not in set(outer))
    others = (axis for stage in stages for axis in stage.definition.reduce_axes)
    return all(axis.extent.is_constant for axis in (*own, *others))


def _candidates(
    schedule: Schedule, root: Stage, able: Callable[[Stage], bool], taken: Container[str]
) -> Iterator[Stage]:
    """Each producer, as soon as all its readers have been taken."""
    queue, seen = [root], {root.id}
    for reader in queue:
        for stage in filter(None, map(schedule.producers.get, reader.reads)):
            ready = all(other.id in taken for other in schedule.readers[stage.id])
            if ready and stage.id not in seen and len(queue) <= _MOST_STAGES and able(stage):
                seen.add(stage.id)
                yield stage
                queue += [stage] * (stage.id in taken)


def is_enough(outer: Sequence[Axis], depth: int, rows: int, *, whole: bool) -> bool:
    """Whether the loops outside a producer leave threads about as much to share as all would."""
    if whole:
        return True
    # A symbolic first axis is a batch, which is often 1, unless it is cut into strips.
    batch = bool(outer) and not outer[0].extent.is_constant and (rows == 1 or depth > 1)
    return access.points(outer[batch:depth]) >= _TASKS * rows // (2 if rows > 1 else 1)


def _reach(
    stage: Stage, readers: Sequence[Stage], outside: Sequence[_Reach], schedule: Schedule
) -> _Reach | None:
    """How a stage follows one of the root's axes, given how its readers do."""
    found = []
    for reader, known in zip(readers, outside, strict=True):
        ranges: dict[Var, tuple[Index, Index]] = {
            axis: (axis.start, axis.start + axis.extent - 1)
            for axis in reader.definition.reduce_axes
        }
        for load in loads_in(*reader.definition.expressions):
            if load.source not in stage.tensors:
                continue
            pairs = zip(stage.definition.axes, load.indices, strict=True)
            moved = [(axis, index) for axis, index in pairs if known.axis in index.vars]
            stride = ix.stride_of(moved[0][1], known.axis) if len(moved) == 1 else None
            if stride is None or not stride.is_constant or stride.offset <= 0:
                return None
            rest = moved[0][1] - stride * known.axis
            low, high = (end(rest, ranges, schedule.facts) for end in (lowest, highest))
            if low is None or high is None or not (low.is_constant and high.is_constant):
                return None
            step = stride.offset
            ends = step * known.low + low.offset, step * known.high + high.offset
            found.append(_Reach(moved[0][0], step * known.stride, *ends))
    first = found[0]
    if any(other.axis is not first.axis or other.stride != first.stride for other in found):
        return None
    return _Reach(first.axis, first.stride, min(r.low for r in found), max(r.high for r in found))
