"""A timed run: its totals, and what each unit and the host did when."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from opsched.sim.handshakes import Handshake, by_kind, handshakes
from opsched.sim.lanes import HOST, Course, Lane, packed
from opsched.sim.log import PREPARATION, Log
from opsched.sim.score import Score, score_of
from opsched.sim.tallies import Tally
from opsched.sim.timing import Passage, Timer, Times
from opsched.vdevice import VDevice

_MOST_EVENTS = 1 << 21
"""In lanes that have a span for each. A picture of more cannot tell them apart."""


class History:
    """`vpes` are those in use, and `units` has the names of each one's."""

    def __init__(self, score: Score, device: VDevice) -> None:
        timer = Timer(score, device)
        self.score, self.device, self.vpes = score, device, timer.vpes
        self.timing = timer.timing()
        self.units = [[unit.name for unit in vpe.units] for vpe in device.vpes]
        self.total = self.tally(slice(None))
        free = timer.timing(host_is_free=True) if self.total.host_elements else self.timing
        self.device_cycles = free.cycles

    def tally(self, part: slice) -> Tally:
        phrases = (passage.phrase for passage in self.timing.passages[part])
        played = zip(self.timing.vpes[part], phrases, strict=True)
        return Tally(self.score.steps, self.device, played)

    def course(self, positions: Sequence[int]) -> Course:
        return Course(self.score.steps, self.timing, positions)

    def lanes(self, course: Course, vpes: Sequence[int]) -> list[Lane]:
        """For each vPE, its host's and then one for each unit."""
        lanes = []
        for n in vpes:
            lanes += [
                course.host_lane(self.title(n, HOST), n, self.device.vpes[n].host.issue_cycles)
            ]
            lanes += [course.unit_lane(self.title(n, unit), n, unit) for unit in self.units[n]]
        return lanes

    def lanes_within(self, start: float, stop: float) -> list[Lane]:
        """With at least the spans that meet these cycles."""
        timing = self.timing
        reach = {p: max(p.cycles, int(p.ends.max())) for p in set(timing.passages)}
        placed = enumerate(zip(timing.passages, timing.starts, strict=True))
        positions = [at for at, (p, first) in placed if first <= stop and first + reach[p] >= start]
        if sum(len(timing.passages[at].clock) for at in positions) <= _MOST_EVENTS:
            return self.lanes(self.course(positions), self.vpes)
        repeats: dict[tuple[int, Passage], list[int]] = defaultdict(list)
        for at in positions:
            repeats[timing.vpes[at], timing.passages[at]].append(at)
        starts = np.array(timing.starts, np.int64)
        parts: dict[str, list[tuple[Lane, Times]]] = defaultdict(list)
        for (vpe, _), own in repeats.items():
            shifts = starts[own] - starts[own[0]]
            for lane in self.lanes(self.course(own[:1]), [vpe]):
                parts[lane.name].append((lane, shifts))
        return [packed(lane, parts[lane.name]) for lane in self.lanes(self.course([]), self.vpes)]

    def title(self, vpe: int, unit: str) -> str:
        """The name of a unit or the host, with its vPE unless only the first is in use."""
        return f"vpe{vpe}.{unit}" if any(self.vpes) else unit


class LoggedHistory(History):
    """Of a run of which every word is known, with its addresses."""

    def __init__(self, log: Log, device: VDevice) -> None:
        super().__init__(score_of(log, device), device)
        self.log = log

    @cached_property
    def whole(self) -> Course:
        """Its events are those of the log."""
        return self.course(range(len(self.score.items)))

    @cached_property
    def words(self) -> NDArray[np.intp]:
        """Which events are words."""
        return np.flatnonzero(self.whole.events >= PREPARATION)

    @cached_property
    def handshakes(self) -> dict[int, Handshake]:
        """By event. There are none where the hardware orders the units."""
        known: dict[int, Handshake] = {}
        for vpe, runs in by_kind(self.log, self.device).items():
            known |= {} if vpe.sync is None else handshakes(self.log, vpe, runs)
        return known
