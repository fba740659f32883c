"""What a run issued, as a sequence of phrases, most of which recur."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsched.sim.log import FENCE, HOST_WORK, PREPARATION, WAIT, Log
from opsched.sim.steps import Step
from opsched.vdevice import VDevice

Keys = NDArray[np.uint64]
"""Three numbers for each event. Equal ones take equal time, in equal circumstances."""

_SHORTEST, _LONGEST = 48, 400
"""Events in a phrase. Shorter ones recur more often, and each costs a look-up."""

_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


@dataclass(eq=False)
class Phrase:
    """Consecutive events of one vPE, as in a log. DRAM addresses in its details mean nothing."""

    events: list[int]
    details: list[Any]
    token_bits: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, log: Log, part: range) -> "Phrase":
        bits, own = log.token_bits, slice(part.start, part.stop)
        kept = {at - part.start: bits[at] for at in part if at in bits} if bits else {}
        return cls(log.events[own], log.details[own], kept)

    @cached_property
    def array(self) -> NDArray[np.int64]:
        return np.array(self.events, np.int64)

    @cached_property
    def steps(self) -> Counter[int]:
        """How many times it has each."""
        return Counter([event for event in self.events if event >= 0])

    @cached_property
    def words(self) -> int:
        return self.steps.total() + self.events.count(PREPARATION)

    @cached_property
    def fences(self) -> int:
        return self.events.count(FENCE)

    @cached_property
    def host_elements(self) -> int:
        pairs = zip(self.events, self.details, strict=True)
        return sum(n for event, n in pairs if event == HOST_WORK) if HOST_WORK in self.events else 0


class Mark(NamedTuple):
    """An event of a program on several vPEs."""

    event: int
    detail: Any


@dataclass(slots=True)
class Score:
    """`block_ends` has, for each op-block that has ended, the number of `items` so far."""

    steps: list[Step]
    items: list[Phrase | Mark] = field(default_factory=list)
    block_ends: list[int] = field(default_factory=list)

    def end_block(self) -> None:
        self.block_ends.append(len(self.items))


def cut(keys: Keys) -> Iterator[range]:
    """Into phrases. Each ends before the least hash in its reach, so that the passes of a loop are
    soon cut alike, wherever the loop starts."""
    start, count = 0, len(keys)
    if count > _LONGEST:
        mixed = (keys ^ keys >> np.uint64(29)) @ _MIXERS
        hashes = (mixed ^ mixed >> np.uint64(32)) * _MIXERS[0]
        while count - start > _LONGEST:
            stop = start + _SHORTEST + int(hashes[start + _SHORTEST : start + _LONGEST].argmin())
            yield range(start, stop)
            start = stop
    if start < count:
        yield range(start, count)


def between(marks: Sequence[int], start: int, stop: int) -> Iterator[range]:
    """What lies before each of these positions, and after the last."""
    return map(range, [start, *(at + 1 for at in marks)], [*marks, stop])


def score_of(log: Log, device: VDevice) -> Score:
    score, keys, first = Score(log.steps), _keys(log, device), 0
    phrases: dict[bytes, Phrase] = {}
    marks = np.array(log.vpe_events, np.int64)
    for last in (*(end for end, _ in log.block_ends), len(log.events)):
        own = marks[slice(*np.searchsorted(marks, (first, last)))].tolist()
        for run in between(own, first, last):
            for part in cut(keys[run.start : run.stop]):
                place = run[part.start : part.stop]
                if (key := keys[place.start : place.stop].tobytes()) not in phrases:
                    phrases[key] = Phrase.of(log, place)
                score.items.append(phrases[key])
            if run.stop < last:
                score.items.append(Mark(log.events[run.stop], log.details[run.stop]))
        score.end_block()
        first = last
    score.block_ends.pop()
    return score


def _keys(log: Log, device: VDevice) -> Keys:
    keys = np.zeros((len(log.events), 3), np.int64)
    keys[:, 0] = events = np.array(log.events, np.int64)
    counted = np.flatnonzero((events == HOST_WORK) | (events == WAIT))
    keys[counted, 1] = [log.details[at] for at in counted.tolist()]
    if any(vpe.sync is not None for vpe in device.vpes):
        numbers: dict[object, int] = {}
        for at in np.flatnonzero(events == PREPARATION).tolist():
            keys[at, 1] = numbers.setdefault(log.details[at][0], len(numbers))
        for at, bits in log.token_bits.items():
            keys[at, 2] = 1 + numbers.setdefault(bits, len(numbers))
    return keys.view(np.uint64)
