"""A function's steps on several vPEs: its tasks in order, and what each must follow."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

from opsched.dsl.tensor import Tensor
from opsched.errors import ScheduleError
from opsched.graph.function import Function
from opsched.graph.tasks.assignment import Assignment, Task, Turn, best_assignment, list_schedule
from opsched.graph.tasks.grids import volume
from opsched.graph.tasks.pieces import Ledger, Piece, even_grid, local_grid
from opsched.graph.tasks.shares import Sharer, Version
from opsched.graph.tasks.stages import count_items, staged, streamed
from opsched.graph.tasks.threads import in_phases
from opsched.graph.tasks.versions import Lowering, Versions, loops_to_cut
from opsched.lower.plan import Company, ExternCall, Slicing, Step, has_threads
from opsched.schedule.vpes import direction_of, placing
from opsched.vdevice import VDevice

WAYS = ("auto", "tiles", "barriers", "blocks", "pipeline")

_LEAST_CYCLES = 256
"""A shorter task would spend much of its time on its waits and on its first load."""

_LEAST_ON_CPU = 4096

_GRAINS = 1024
"""Where a vPE gets several tasks of an operator, each is about one in so many of all its work."""

_HOST_ROUNDS, _DEVICE_ROUNDS = (16, 4096), (8, 8192)
"""At most so many tasks of an operator for each vPE, and if several, of at least so many cycles."""

_EARLY, _LEAD = 0.75, 0.9
"""The share of the riders' work that goes between instructions, while the rest covers those still
in the queues. But a core that got far ahead of its units would only wait for room there."""

_SLICE_CYCLES = 512
"""Of a rider's work between two instructions. The units run dry in a much longer one."""


@dataclass(frozen=True, slots=True, eq=False)
class Order:
    """For each step, the position of its op-block in `blocks` and those of its `sources`.

    `barriers` and `company` are as in a plan. A tensor's items take so many `places` in turn.
    """

    steps: Sequence[Step]
    blocks: Sequence[int]
    sources: Sequence[Sequence[int]]
    barriers: frozenset[int] = frozenset()
    company: Mapping[int, Company] = field(default_factory=dict)
    places: Mapping[Tensor, int] = field(default_factory=dict)


def check_way(way: object) -> None:
    if way is not None and way not in WAYS:
        raise ScheduleError(f"spread is one of {', '.join(map(repr, WAYS))} or None, not {way!r}")


def order_of(versions: Versions, lowering: Lowering) -> Order:
    function, device, way = versions.function, versions.device, versions.way
    blocks = versions.of_blocks(lowering)
    signature, places = function.signature, dict[Tensor, int]()
    if versions.is_fixed:
        return _as_placed(blocks)
    if way == "pipeline" and versions.cuts:
        items = count_items(signature)
        ledger, places = streamed(staged(blocks, items), items, signature.outputs)
    else:
        ledger = _cut(function, device, blocks, even=way == "barriers")
    rides = device.is_accelerator and way in ("auto", "tiles")
    tasks = list(_tasks(ledger, device, rides=rides))
    assign: Callable[[Sequence[Task]], Assignment] = partial(
        _in_order if way == "pipeline" else best_assignment, channels=device.interconnect.channels
    )
    phases: list[list[Turn]] | None
    if way == "barriers":
        phases = _waves(ledger.pieces)
    elif device.is_accelerator:
        phases = [assign(tasks).turns]
    else:
        placed = [not isinstance(b, ExternCall) and bool(placing(b)) for b in function.blocks]
        whole = way in ("blocks", "pipeline")
        wide = [_is_wide(piece, alone=whole or placed[piece.block]) for piece in ledger.pieces]
        phases = in_phases(tasks, wide, assign, cautious=way == "auto" and not any(placed))
    return _as_placed(blocks) if phases is None else _order(ledger, phases, places)


def _as_placed(blocks: Sequence[Sequence[Version]]) -> Order:
    """Of whole blocks: in the function's order, each on the first of its vPEs."""
    ledger = Ledger()
    for position, (version,) in enumerate(blocks):
        ledger.add([Piece(one, one.whole, version.vpes, position) for one in version.operators])
    return _order(ledger, [[Turn(n, own.vpes[0]) for n, own in enumerate(ledger.pieces)]], {})


def _cut(
    function: Function, device: VDevice, blocks: Sequence[Sequence[Version]], *, even: bool
) -> Ledger:
    """If `even`, each vPE gets one task of an operator. Otherwise it gets several of a large one,
    so that one operator can start while the last has much still to do."""
    ledger, sharer, wave = Ledger(), Sharer(), 0
    work = sum(min(sum(one.cost.cycles for one in v.operators) for v in own) for own in blocks)
    least = _LEAST_CYCLES if device.is_accelerator else _LEAST_ON_CPU
    for position, (block, versions) in enumerate(zip(function.blocks, blocks, strict=True)):
        along = None if isinstance(block, ExternCall) else direction_of(block)
        for portions in sharer.share(versions, along):
            wave += 1
            for version, operator, ranges in portions:
                loops = loops_to_cut(operator, along)
                portion = Piece(operator, ranges, version.vpes, position, wave, loops)
                cycles, count = portion.cost.cycles, len(version.vpes)
                most, shortest = _HOST_ROUNDS if operator.plain else _DEVICE_ROUNDS
                grain = max(work / count / _GRAINS, shortest * least / _LEAST_CYCLES)
                rounds = 1 if even or not device.is_accelerator else int(cycles / count / grain)
                parts = max(min(count * min(max(rounds, 1), most), int(cycles / least)), 1)
                grid = even_grid(portion, parts) if even else local_grid(portion, parts, ledger)
                ledger.add(portion.cut(grid))
    return ledger


def _tasks(ledger: Ledger, device: VDevice, *, rides: bool) -> Iterator[Task]:
    for piece, sources in zip(ledger.pieces, ledger.sources, strict=True):
        cost, operator = piece.cost, piece.operator
        traffic = cost.traffic / device.interconnect.channel_bytes
        roles = rides and cost.serial > 0, rides and operator.plain and bool(operator.extents)
        yield Task(cost.cycles, piece.vpes, sources, traffic, *roles)


def _in_order(tasks: Sequence[Task], channels: int) -> Assignment:
    return list_schedule(tasks, [-n for n in range(len(tasks))], channels)


def _waves(pieces: Sequence[Piece]) -> list[list[Turn]]:
    waves: dict[int, list[Turn]] = {}
    taken: dict[tuple[int, tuple[int, ...]], int] = {}
    for n, piece in enumerate(pieces):
        count = taken[piece.wave, piece.vpes] = taken.get((piece.wave, piece.vpes), -1) + 1
        waves.setdefault(piece.wave, []).append(Turn(n, piece.vpes[count % len(piece.vpes)]))
    return list(waves.values())


def _is_wide(piece: Piece, *, alone: bool) -> bool:
    """Outside code may not expect threads. A block that is to run `alone` does without them."""
    step = piece.operator.step
    return isinstance(step, ExternCall) or (has_threads(step) and not alone)


def _order(ledger: Ledger, phases: Sequence[Sequence[Turn]], places: Mapping[Tensor, int]) -> Order:
    """A barrier follows each phase but the last."""
    turns, pieces = [turn for phase in phases for turn in phase], ledger.pieces
    listed = [(n, turn.vpe) for turn in turns for n in (turn.task, *turn.riders)]
    position = {n: at for at, (n, _) in enumerate(listed)}
    sources = [[position[source] for source in ledger.sources[n]] for n, _ in listed]
    company = {}
    for turn in (turn for turn in turns if turn.riders):
        at, riders = position[turn.task], [pieces[n] for n in turn.riders]
        work, own = sum(rider.cost.cycles for rider in riders), pieces[turn.task].cost
        early = min(work, max(work * _EARLY, own.cycles * _LEAD))
        company[at] = Company(early / own.serial, tuple(map(_slicing, riders)))
        sources[at] = sorted({n for own in sources[at : at + len(riders) + 1] for n in own})
    several = len({vpe for _, vpe in listed}) > 1
    ends = accumulate(sum(1 + len(turn.riders) for turn in phase) for phase in phases[:-1])
    return Order(
        [pieces[n].operator.task(pieces[n].ranges, vpe) for n, vpe in listed],
        [pieces[n].block for n, _ in listed],
        sources,
        frozenset(end - 1 for end in ends if several),
        company,
        places,
    )


def _slicing(rider: Piece) -> Slicing:
    points = max(_SLICE_CYCLES * volume(rider.ranges) / max(rider.cost.cycles, 1), 1)
    strides, count = [], 1
    for start, stop in reversed(rider.ranges):
        slices = math.ceil((stop - start) / max(int(points), 1))
        strides.append(math.ceil((stop - start) / slices))
        points, count = points / (stop - start), count * math.ceil((stop - start) / strides[-1])
    return Slicing(tuple(reversed(strides)), count, math.ceil(rider.cost.cycles / count))
