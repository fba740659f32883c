"""When each word is issued and each instruction ends, from the decoded accesses or tokens."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opsched.sim.channels import Channel
from opsched.sim.handshakes import ISSUE, START, Handshake, by_kind, handshakes, turns
from opsched.sim.log import (
    AWAIT,
    EVERY_VPE,
    FENCE,
    HOST_WORK,
    PREPARATION,
    SIGNAL,
    SWITCH,
    WAIT,
    Log,
)
from opsched.sim.steps import Step
from opsched.vdevice import Queue, VDevice

Times = NDArray[np.int64]

_LEAST_EVENTS = 2048
"""In a part of the log that is timed together. Fewer distinct addresses make each step cheaper."""


@dataclass(frozen=True, slots=True)
class Timing:
    """For each event, its vPE's `clock` after it. `ends` is when a unit ends it, or else `clock`.

    `handshakes` is empty if the hardware orders the units.
    """

    clock: Times
    ends: Times
    cycles: int
    device_cycles: int
    handshakes: Mapping[int, Handshake]


def timing(log: Log, device: VDevice) -> Timing:
    vpe = device.vpes[0]
    costs = vpe.host
    work = sum(d for event, d in zip(log.events, log.details, strict=True) if event == HOST_WORK)
    known: dict[int, Handshake] = {}
    for own, runs in by_kind(log, device).items():
        known |= {} if own.sync is None else handshakes(log, own, runs)
    run = _Run(log, device, known, host_is_free=False)
    # Host work while the device is idle only delays all that follows.
    free = run.cycles - work * costs.element_cycles
    if run.overlapped:
        free = _Run(log, device, known, host_is_free=True).cycles
    clock, ends = np.array(run.clock, np.int64), np.array(run.ends, np.int64)
    return Timing(clock, ends, run.cycles, free, known)


class _Run:
    def __init__(
        self, log: Log, device: VDevice, known: Mapping[int, Handshake], *, host_is_free: bool
    ) -> None:
        self.clock: list[int] = []
        self.ends: list[int] = []
        self.overlapped = False
        self.cycles = 0
        self._vpe, self._host_is_free, shared = device.vpes[0], host_is_free, device.interconnect
        clocks: dict[int, int] = {}
        signals: dict[tuple[int, int], int] = {}
        channels = [Channel() for _ in range(shared.channels)]
        self._transfers = {
            step.number: (channels[step.vpe % len(channels)], -(-size // shared.channel_bytes))
            for step in log.steps
            if channels and (size := step.dram_bytes)
        }
        current = start = released = 0
        # The device is idle at each of these, and a signal comes before the waits for it.
        for at in log.vpe_events:
            self._time_stretch(log, known, start, at)
            event, detail, start = log.events[at], log.details[at], at + 1
            if event == SWITCH:
                clocks[current], current = self.cycles, detail
                self._vpe = device.vpes[current]
                self.cycles = max(clocks.get(current, 0), released)
            elif event == SIGNAL:
                self.cycles = signals[detail] = self.cycles + self._vpe.host.issue_cycles
            elif event == AWAIT and detail[0] == EVERY_VPE:
                self.cycles = released = (
                    max([self.cycles, *clocks.values()]) + shared.barrier_cycles
                )
            elif event == AWAIT:
                arrival = signals[detail] + shared.link_cycles
                self.cycles = max(self.cycles, arrival) + self._vpe.host.issue_cycles
            self.overlapped = True
            self.clock.append(self.cycles)
            self.ends.append(self.cycles)
        self._time_stretch(log, known, start, len(log.events))
        self.cycles = max([self.cycles, *clocks.values()])

    @property
    def _element_cycles(self) -> int:
        return 0 if self._host_is_free else self._vpe.host.element_cycles

    def _end(self, event: int, start: int, cycles: int) -> int:
        """Of an instruction. Its bytes cross the channel in its last cycles, or once it is free."""
        if event not in self._transfers:
            return start + cycles
        channel, needed = self._transfers[event]
        return channel.book(start + max(cycles - needed, 0), needed)

    def _time_stretch(
        self, log: Log, known: Mapping[int, Handshake], start: int, stop: int
    ) -> None:
        for part in _parts(log.events, start, stop):
            if self._vpe.sync is not None:
                self._time_by_tokens(log, known, range(part.start, part.stop))
                continue
            events = log.events[part]
            steps = [log.steps[number] for number in set(events) if number >= 0]
            self._time(events, log.details[part], steps)

    def _time_by_tokens(self, log: Log, known: Mapping[int, Handshake], part: range) -> None:
        """A queue has the times at which its tokens came, and at which its places fell free."""
        vpe, costs = self._vpe, self._vpe.host
        tokens: dict[Queue, deque[int]] = {queue: deque() for queue in vpe.sync or ()}
        room = {queue: deque([0] * min(queue.depth, len(part))) for queue in tokens}
        left = [[0] * unit.queue for unit in vpe.units]  # when each instruction left the unit
        issued, done = [0] * len(left), [0] * len(left)
        late: list[list[tuple[int, Step]]] = [[] for _ in left]  # results still on their way
        host, unit = self.cycles, 0
        for phase, at in turns(log, vpe, known, part):
            event, own = log.events[at], known.get(at)
            if phase == ISSUE:
                if own is not None:
                    unit = own.unit
                    host = max(host, left[unit][issued[unit]]) + costs.issue_cycles
                    issued[unit] += 1
                elif event == PREPARATION:
                    host += costs.issue_cycles
                elif event == FENCE:
                    host = max(host, *done) + costs.fence_cycles
                elif event == WAIT:
                    n = log.details[at] - 1
                    host = (
                        max(host, done[unit] if n < 0 else left[n][issued[n]]) + costs.issue_cycles
                    )
                else:
                    self.overlapped = True
                    host += log.details[at] * self._element_cycles
                self.clock.append(host)
                self.ends.append(host)
                continue
            assert own is not None
            if phase == START:
                popped = (tokens[queue].popleft() for queue in own.pops)
                start = max(self.clock[at], left[own.unit][-1], *popped)
                for queue in own.pops:
                    room[queue].append(start)
                self.ends[at] = ready = start
                if event >= 0:
                    step = log.steps[event]
                    due = late[own.unit] = [pair for pair in late[own.unit] if pair[0] > start]
                    start = max([start, *(time for time, other in due if _uses(step, other))])
                    self.ends[at] = self._end(event, start, step.variant.cycles)
                    ready = self.ends[at] + step.variant.latency
                    due.append((ready, step))
                done[own.unit] = max(done[own.unit], ready)
            else:
                end = max([self.ends[at], *(room[queue].popleft() for queue in own.pushes)])
                left[own.unit].append(end)
                done[own.unit] = max(done[own.unit], end)
                for queue in own.pushes:
                    tokens[queue].append(done[own.unit])
        self.cycles = max(host, *done)

    def _time(self, events: Sequence[int], details: Iterable[int], steps: Sequence[Step]) -> None:
        """Times events that start with the device idle.

        Bytes that no access tells apart share one segment, which has the time of its last write
        and of its last use.
        """
        accesses = [access for step in steps for access in (*step.reads, *step.writes)]
        edges = sorted({edge for access in accesses for edge in (access.start, access.stop)})
        segment = {edge: n for n, edge in enumerate(edges)}
        written, used = [0] * len(edges), [0] * len(edges)
        queues = {unit.name: [0] * unit.queue for unit in self._vpe.units}
        table = {
            step.number: (
                queues[step.variant.rules.unit.name],
                -step.variant.rules.unit.queue,
                step.variant.cycles,
                step.variant.latency,
                [(segment[a.start], segment[a.stop]) for a in step.reads if a.operand],
                [(segment[a.start], segment[a.stop]) for a in step.writes],
            )
            for step in steps
        }
        issue, fence = self._vpe.host.issue_cycles, self._vpe.host.fence_cycles
        note_clock, note_end = self.clock.append, self.ends.append
        host = last = done = self.cycles
        transfers = self._transfers
        # Comparisons are written out, since a call of max for each would double the time.
        for event, detail in zip(events, details, strict=True):
            if event >= 0:
                queue, oldest, cycles, latency, reads, writes = table[event]
                if queue[oldest] > host:
                    host = queue[oldest]
                host += issue
                start = max(host, queue[-1])
                for a, b in reads:
                    if (ready := written[a] if a + 1 == b else max(written[a:b])) > start:
                        start = ready
                for a, b in writes:
                    if (ready := used[a] if a + 1 == b else max(used[a:b])) > start:
                        start = ready
                end = self._end(event, start, cycles) if event in transfers else start + cycles
                done = end + latency
                for a, b in writes:
                    written[a:b] = used[a:b] = [done] * (b - a)
                for a, b in reads:
                    if end >= last and not latency:
                        used[a:b] = [end] * (b - a)
                    else:
                        used[a:b] = [max(end, time) for time in used[a:b]]
                queue.append(end)
                if done > last:
                    last = done
            elif event == PREPARATION:
                end = host = host + issue
            elif event == FENCE:
                end = host = max(host, last) + fence
            elif event == WAIT:
                unit = self._vpe.units[detail - 1]
                end = host = max(host, queues[unit.name][-unit.queue] if detail else done) + issue
            else:
                self.overlapped |= last > host
                end = host = host + detail * self._element_cycles
            note_clock(host)
            note_end(end)
        self.cycles = max(host, last)


def _uses(step: Step, earlier: Step) -> bool:
    """Whether it reads or writes on-chip bytes that an earlier one writes."""
    own = (*step.reads, *step.writes)
    return any(a.start < b.stop and b.start < a.stop for a in own for b in earlier.writes)


def _parts(events: list[int], start: int, end: int) -> Iterator[slice]:
    """Cuts after fences, where the device is idle."""
    while start < end:
        try:
            stop = events.index(FENCE, start + _LEAST_EVENTS, end) + 1
        except ValueError:
            stop = end
        yield slice(start, stop)
        start = stop
