"""What the hosts and the units did when, event by event, in some passages of a timed run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from opsched.sim.log import AWAIT, FENCE, HOST_WORK, SWITCH, USE, WAIT
from opsched.sim.steps import Step
from opsched.sim.timing import Times, Timing

HOST = "host"
HOST_LABELS = ("issue", "fence", "host work")


@dataclass(frozen=True, slots=True)
class Lane:
    """Spans of time, in order and apart. Each has one of `labels`, and is of an event or -1."""

    name: str
    labels: tuple[str, ...]
    kinds: NDArray[np.int64]
    events: NDArray[np.int64]
    starts: Times
    ends: Times

    @property
    def is_host(self) -> bool:
        return self.labels is HOST_LABELS


class Course:
    """The passages at some positions of a timing, with an element for each of their `events`."""

    def __init__(self, steps: Sequence[Step], timing: Timing, positions: Sequence[int]) -> None:
        passages = [timing.passages[at] for at in positions]
        lengths = np.array([len(passage.clock) for passage in passages], np.int64)
        starts = np.array([timing.starts[at] for at in positions], np.int64)
        offsets, self._steps = np.repeat(starts, lengths), steps
        self.events = _joined(passage.phrase.array for passage in passages)
        self.clock = _joined(passage.clock for passage in passages) + offsets
        self.ends = _joined(passage.ends for passage in passages) + offsets
        self.vpes = np.repeat(np.array([timing.vpes[at] for at in positions], np.int32), lengths)
        self._firsts = np.cumsum(lengths) - lengths, starts

    def host_lane(self, name: str, vpe: int, issue_cycles: int) -> Lane:
        """Its gaps are waits for room in a queue. A poll or a wait is shown as a fence."""
        events, clock, (firsts, times) = self.events, self.clock, self._firsts
        waits = (events == FENCE) | (events == WAIT) | (events == AWAIT)
        kinds, before = waits + 2 * (events == HOST_WORK), np.roll(clock, 1)
        before[firsts] = times
        starts = np.where(kinds, before, clock - issue_cycles)
        own = np.flatnonzero((self.vpes == vpe) & (events != SWITCH) & (events != USE))
        return Lane(name, HOST_LABELS, kinds[own], own, starts[own], clock[own])

    def unit_lane(self, name: str, vpe: int, unit: str) -> Lane:
        own = [step for step in self._present if step.variant.rules.unit.name == unit]
        labels = tuple(dict.fromkeys(step.variant.rules.instruction.name for step in own))
        # The events that are no step index the end of these.
        kinds, cycles = np.full((2, len(self._steps) - USE), -1, np.int64)
        for step in own:
            kinds[step.number] = labels.index(step.variant.rules.instruction.name)
            cycles[step.number] = step.variant.cycles
        events = np.flatnonzero((kinds[self.events] >= 0) & (self.vpes == vpe))
        numbers, ends = self.events[events], self.ends[events]
        return Lane(name, labels, kinds[numbers], events, ends - cycles[numbers], ends)

    @cached_property
    def _present(self) -> list[Step]:
        numbers = np.flatnonzero(np.bincount(self.events[self.events >= 0]))
        return [self._steps[number] for number in numbers.tolist()]


def packed(empty: Lane, parts: Iterable[tuple[Lane, Times]]) -> Lane:
    """Short lanes, each repeated so many cycles later, with one span for each of their labels."""
    labels, kinds, starts, ends = dict.fromkeys(empty.labels), [], [], []
    for lane, shifts in ((lane, shifts) for lane, shifts in parts if len(lane.ends)):
        end = shifts + lane.ends[-1]
        for kind, label in enumerate(lane.labels):
            if cycles := int((lane.ends - lane.starts)[lane.kinds == kind].sum()):
                labels[label] = None
                kinds.append(np.full(len(shifts), list(labels).index(label)))
                ends.append(end)
                starts.append(end := end - cycles)
    order = np.argsort(_joined(starts))
    names = empty.labels if empty.is_host else tuple(labels)
    own, first, last = (_joined(arrays)[order] for arrays in (kinds, starts, ends))
    return Lane(empty.name, names, own, np.full_like(own, -1), first, last)


def _joined(arrays: Iterable[NDArray[np.int64]]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *arrays])
