"""When each word is issued and each instruction ends.

Delays depend only on differences of times. So a phrase is timed once for each state in which it
finds its vPE, and the result is exact wherever both recur.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from opsched.sim.channels import Channel, Port
from opsched.sim.interlocks import Backlog, Interlocks
from opsched.sim.log import AWAIT, EVERY_VPE, FENCE, SIGNAL, SWITCH, Log
from opsched.sim.score import Mark, Phrase, Score
from opsched.sim.token_timing import time_by_tokens
from opsched.vdevice import VDevice
from opsched.vdevice.kinds import kinds

Times = NDArray[np.int64]

_AHEAD = 32
"""Phrases that share a table of segments. Fewer distinct addresses make each step cheaper."""

_TABLES_KEPT = 64
"""The tasks of one operator mostly have the same steps."""


@dataclass(frozen=True, slots=True, eq=False)
class Passage:
    """A phrase with its times, which count from its start.

    For each event, `clock` is its vPE's after it. `ends` is when a unit ends it, or else `clock`.
    """

    phrase: Phrase
    clock: Times
    ends: Times
    cycles: int


@dataclass(frozen=True, slots=True)
class Timing:
    """For each item of a score, its passage, the cycle in which that starts, and its vPE."""

    passages: list[Passage]
    starts: list[int]
    vpes: list[int]
    cycles: int

    def clock_before(self, at: int) -> int:
        return self.starts[at - 1] + self.passages[at - 1].cycles if at else 0


@dataclass(slots=True, eq=False)
class _State:
    """Of a vPE, with what is `booked` of a channel that is its alone.

    `known` has what follows from here, by phrases and the cycles for an element of host work.
    """

    backlog: Backlog
    booked: tuple[int, ...]
    known: dict[tuple[object, int], tuple[Sequence[Passage], "_State"]] = field(
        default_factory=dict
    )


class Timer:
    """Times a score, and remembers what it can use again."""

    def __init__(self, score: Score, device: VDevice) -> None:
        self._score, self._device, self._kinds = score, device, kinds(device)
        self._states: dict[tuple[int, Backlog, tuple[int, ...]], _State] = {}
        self._marks: dict[tuple[int, int], Passage] = {}
        self._interlocks: tuple[range, Interlocks] | None = None
        self._tables: dict[tuple[int, frozenset[int]], Interlocks] = {}
        marks = (item for item in score.items if isinstance(item, Mark))
        self.vpes = sorted({mark.detail for mark in marks if mark.event == SWITCH}) or [0]
        """Those in use."""

    def timing(self, *, host_is_free: bool = False) -> Timing:
        device, items, shared = self._device, self._score.items, self._device.interconnect
        passages: list[Passage] = []
        starts: list[int] = []
        vpes: list[int] = []
        clocks: dict[int, int] = {}
        signals: dict[tuple[int, int], int] = {}
        users = Counter(vpe % shared.channels for vpe in self.vpes if shared.channels)
        contested = {number: Channel() for number, count in users.items() if count > 1}
        current = now = released = at = 0
        state, self._interlocks = self._state(0, Backlog(), ()), None
        while at < len(items):
            item, host = items[at], device.vpes[current].host
            if isinstance(item, Phrase):
                channel = contested.get(current % shared.channels) if contested else None
                port = None if channel is None else Port(channel, shared.channel_bytes, now)
                element = 0 if host_is_free else host.element_cycles
                timed, state = self._next(at, current, state, element, port)
            else:
                # The device is idle at each of these, and a signal comes before the waits for it.
                time = now + state.backlog.idle
                if item.event == SWITCH:
                    clocks[current], current = time, item.detail
                    time = max(clocks.get(current, 0), released)
                elif item.event == SIGNAL:
                    time = signals[item.detail] = time + host.issue_cycles
                elif item.event == AWAIT and item.detail[0] == EVERY_VPE:
                    time = released = max([time, *clocks.values()]) + shared.barrier_cycles
                elif item.event == AWAIT:
                    time = max(time, signals[item.detail] + shared.link_cycles) + host.issue_cycles
                timed = [self._mark(item.event, time - now)]
                state = self._state(current, Backlog(), ())
            for passage in timed:
                passages.append(passage)
                starts.append(now)
                vpes.append(current)
                now += passage.cycles
                at += 1
        return Timing(passages, starts, vpes, max([now + state.backlog.idle, *clocks.values()]))

    def _state(self, vpe: int, backlog: Backlog, booked: tuple[int, ...]) -> _State:
        if (key := (self._kinds[vpe], backlog, booked)) not in self._states:
            self._states[key] = _State(backlog, booked)
        return self._states[key]

    def _mark(self, event: int, cycles: int) -> Passage:
        if (event, cycles) not in self._marks:
            times = np.array([cycles], np.int64)
            self._marks[event, cycles] = Passage(Phrase([event], [None]), times, times, cycles)
        return self._marks[event, cycles]

    def _next(
        self, at: int, vpe: int, state: _State, element: int, contested: Port | None
    ) -> tuple[Sequence[Passage], _State]:
        """One phrase or more. What waits for other vPEs' transfers is not remembered, and so is
        timed in longer runs."""
        own, shared = self._device.vpes[vpe], self._device.interconnect
        phrases = self._phrases(at, until_idle=own.sync is not None)
        if contested is not None and own.sync is None:
            phrases = self._ahead(at)
        key = phrases, element if any(phrase.host_elements for phrase in phrases) else 0
        if contested is None and key in state.known:
            return state.known[key]
        alone = Channel(state.booked)
        port = contested or (Port(alone, shared.channel_bytes) if shared.channels else None)
        if own.sync is None:
            interlocks = self._interlocks_at(at, vpe, state)
            run = phrases[0] if len(phrases) == 1 else self._joined(phrases)
            clock, ends, backlog = interlocks.time(run, state.backlog, element, port)
        else:
            clock, ends, idle = time_by_tokens(self._joined(phrases), own, element, port)
            backlog = Backlog(idle=idle - clock[-1])
        found = _passages(phrases, clock, ends), self._state(vpe, backlog, alone.ahead(clock[-1]))
        if contested is None:
            state.known[key] = found
        return found

    def _phrases(self, at: int, *, until_idle: bool) -> tuple[Phrase, ...]:
        """A pop may be issued long before its push, so tokens are timed from fence to fence."""
        items, found = self._score.items, []
        while at < len(items) and isinstance(phrase := items[at], Phrase):
            found.append(phrase)
            if not until_idle or phrase.events[-1] == FENCE:
                break
            at += 1
        return tuple(found)

    def _ahead(self, at: int) -> tuple[Phrase, ...]:
        """Those from here on that share a table of segments."""
        found = []
        for item in self._score.items[at : at + _AHEAD]:
            if isinstance(item, Mark):
                break
            found.append(item)
        return tuple(found)

    def _joined(self, phrases: Sequence[Phrase]) -> Log:
        log = Log(self._score.steps)
        for phrase in phrases:
            log.token_bits |= {len(log.events) + n: bits for n, bits in phrase.token_bits.items()}
            log.events += phrase.events
            log.details += phrase.details
        return log

    def _interlocks_at(self, at: int, vpe: int, state: _State) -> Interlocks:
        if self._interlocks is None or at not in self._interlocks[0]:
            numbers, phrases = {number for number, _ in state.backlog.running}, self._ahead(at)
            numbers.update(*(phrase.steps for phrase in phrases))
            if (key := (self._kinds[vpe], frozenset(numbers))) not in self._tables:
                if len(self._tables) == _TABLES_KEPT:
                    del self._tables[next(iter(self._tables))]
                self._tables[key] = Interlocks(self._device.vpes[vpe], self._score.steps, numbers)
            self._interlocks = range(at, at + len(phrases)), self._tables[key]
        return self._interlocks[1]


def _passages(phrases: Sequence[Phrase], clock: list[int], ends: list[int]) -> list[Passage]:
    """From the times of their events, end to end."""
    times, found, first, start = np.array([clock, ends], np.int64), [], 0, 0
    for phrase in phrases:
        last = first + len(phrase.events)
        own = times[:, first:last] - start
        found.append(Passage(phrase, own[0], own[1], clock[last - 1] - start))
        first, start = last, clock[last - 1]
    return found
