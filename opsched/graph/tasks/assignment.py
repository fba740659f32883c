"""Which vPE runs each task, and in what order, from estimates of their cycles."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

_RIDER_WEIGHT = 0.25

_COVER = 1.1
"""A task takes riders for so many times its own cycles, so that its core need never wait."""

_ISSUING = 0.12
"""The share of a task's cycles in which its core issues or waits, whatever rides with it."""


@dataclass(frozen=True, slots=True)
class Task:
    """It may run on any of `vpes`, after the earlier tasks at the positions `sources`.

    It takes a DRAM channel for `traffic` cycles. One that `carries` leaves its core mostly idle,
    and one that `rides` needs only a core, so they can run on one vPE at once.
    """

    cycles: float
    vpes: tuple[int, ...]
    sources: Sequence[int]
    traffic: float = 0
    carries: bool = False
    rides: bool = False


class Turn(NamedTuple):
    """A vPE runs a task, and meanwhile its core runs the `riders`."""

    task: int
    vpe: int
    riders: tuple[int, ...] = ()


class Assignment(NamedTuple):
    """The turns are in an order in which they can run, and take about so many `cycles`."""

    turns: list[Turn]
    cycles: float


_Heap = list[tuple[float, int]]


@dataclass(slots=True, eq=False)
class _Ready:
    """The tasks that have the same choice of vPEs and could start now."""

    idle: set[int]
    carriers: _Heap = field(default_factory=list)
    riders: _Heap = field(default_factory=list)
    others: _Heap = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.carriers) + len(self.riders) + len(self.others)

    def first(self) -> _Heap:
        return min(filter(None, (self.carriers, self.riders, self.others)), key=lambda h: h[0])


def list_schedule(
    tasks: Sequence[Task], priorities: Sequence[float], channels: int = 0
) -> Assignment:
    """Whenever a vPE is idle, it takes the ready task that has the highest priority.

    If more are ready than vPEs are idle, a carrier and riders go together.
    """
    readers: list[list[int]] = [[] for _ in tasks]
    for n, task in enumerate(tasks):
        for source in task.sources:
            readers[source].append(n)
    missing = [len(task.sources) for task in tasks]
    ready = {vpes: _Ready(set(vpes)) for vpes in dict.fromkeys(task.vpes for task in tasks)}
    booked = [0.0] * (channels or 1)
    running: list[tuple[float, Turn]] = []
    turns: list[Turn] = []
    released, now = [n for n, count in enumerate(missing) if not count], 0.0

    def start(own: _Ready) -> None:
        heap = own.first()
        if heap is own.riders and own.carriers and len(own) > len(own.idle):
            heap = own.carriers
        task = tasks[n := heappop(heap)[1]]
        # A task that needs no channel leaves the least crowded to those that do.
        sign = 1 if task.traffic else -1
        vpe = min(own.idle, key=lambda vpe: (sign * max(booked[vpe % len(booked)], now), vpe))
        cycles = task.cycles
        if channels and task.traffic:
            booked[vpe % channels] = max(booked[vpe % channels], now) + task.traffic
            cycles = max(cycles, booked[vpe % channels] - now)
        riders, work = list[int](), 0.0
        while task.carries and own.riders and len(own) >= len(own.idle):
            if work + (more := tasks[own.riders[0][1]].cycles) / 2 > cycles * _COVER and riders:
                break
            riders.append(heappop(own.riders)[1])
            work += more
        for vpes in ready.values():
            vpes.idle.discard(vpe)
        turns.append(Turn(n, vpe, tuple(riders)))
        heappush(running, (now + max(cycles, work + task.cycles * _ISSUING), turns[-1]))

    while released or running or any(ready.values()):
        for n in released:
            own, task = ready[tasks[n].vpes], tasks[n]
            heap = own.carriers if task.carries else own.riders if task.rides else own.others
            heappush(heap, (-priorities[n], n))
        while able := [own for own in ready.values() if own.idle and own]:
            start(min(able, key=lambda own: own.first()[0]))
        released, now = [], running[0][0]
        while running and running[0][0] == now:
            _, turn = heappop(running)
            for vpes, own in ready.items():
                own.idle.update({turn.vpe}.intersection(vpes))
            for reader in (r for done in (turn.task, *turn.riders) for r in readers[done]):
                missing[reader] -= 1
                if not missing[reader]:
                    released.append(reader)
    return Assignment(turns, now)


def longest_paths(cycles: Sequence[float], sources: Sequence[Sequence[int]]) -> list[float]:
    """From the start of each to the end of all that follows from it."""
    after = [0.0] * len(cycles)
    for n in reversed(range(len(cycles))):
        after[n] += cycles[n]
        for source in sources[n]:
            after[source] = max(after[source], after[n])
    return after


def depth_first(sources: Sequence[Sequence[int]]) -> list[int]:
    """Each task's place in an order that finishes all that one result needs before the next."""
    read = {source for own in sources for source in own}
    places, seen, count = [0] * len(sources), set(), 0
    stack = [(-1, (n for n in range(len(sources)) if n not in read))]
    while stack:
        if (n := next(stack[-1][1], None)) is not None:
            seen.add(n)
            stack.append((n, (source for source in sources[n] if source not in seen)))
        elif (done := stack.pop()[0]) >= 0:
            places[done], count = count, count + 1
    return places


def best_assignment(tasks: Sequence[Task], channels: int = 0) -> Assignment:
    """The longest path goes first.

    Carriers and riders overlap only if both are ready. So where there are both, riders count for
    less in a path, which hurries to the carriers. And it takes the best of a few blends with a
    depth-first order, which mixes a chain's layers.
    """
    sources = [task.sources for task in tasks]
    if not (any(task.carries for task in tasks) and any(task.rides for task in tasks)):
        return list_schedule(tasks, longest_paths([t.cycles for t in tasks], sources), channels)
    paths = longest_paths([t.cycles * (_RIDER_WEIGHT if t.rides else 1) for t in tasks], sources)
    ranks = np.argsort(np.argsort(-np.array(paths), kind="stable"))
    depths = np.array(depth_first(sources))
    orders = ((-share * depths - (1 - share) * ranks).tolist() for share in (0, 0.25, 0.5))
    found = (list_schedule(tasks, order, channels) for order in orders)
    return min(found, key=lambda assignment: assignment.cycles)
