"""A timed run: its totals, and what each unit and the host did when."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from opsched.sim.log import AWAIT, FENCE, HOST_WORK, PREPARATION, SWITCH, USE, WAIT, Log
from opsched.sim.timing import Times, timing
from opsched.vdevice import VDevice

HOST = "host"
HOST_LABELS = ("issue", "fence", "host work")


@dataclass(frozen=True, slots=True)
class Lane:
    """Spans of time, in order and apart. Each is of an event, and has one of `labels`."""

    name: str
    labels: tuple[str, ...]
    kinds: NDArray[np.int64]
    events: NDArray[np.int64]
    starts: Times
    ends: Times

    @property
    def is_host(self) -> bool:
        return self.labels is HOST_LABELS


class History:
    def __init__(self, log: Log, device: VDevice) -> None:
        vpe, self.hosts = device.vpes[0], [vpe.host for vpe in device.vpes]
        self.log, self.vpe, self.timing = log, vpe, timing(log, device)
        self.units = [[unit.name for unit in own.units] for own in device.vpes]
        """Those of each vPE."""
        self.events = events = np.array(log.events, np.int64)
        self.words = np.flatnonzero(events >= PREPARATION)
        counts = np.bincount(events[events >= 0], minlength=len(log.steps)).tolist()
        self.fences = int(np.count_nonzero(events == FENCE))
        self.host_elements: int = sum(log.details[n] for n in np.flatnonzero(events == HOST_WORK))
        self.dram_bytes = 0
        self.counts: Counter[str] = Counter()
        self.vpes = np.zeros(len(events), np.int64)
        """The vPE of each event."""
        switches = [at for at in log.vpe_events if log.events[at] == SWITCH]
        for at, stop in pairwise([*switches, len(events)]):
            self.vpes[at:stop] = log.details[at]
        in_use = sorted({log.details[at] for at in switches}) or [0]
        self.busy_by_vpe = {number: dict.fromkeys(self.units[number], 0) for number in in_use}
        self.busy = {unit: 0 for number in in_use for unit in self.units[number]}
        words = np.bincount(self.vpes[self.words], minlength=len(self.hosts)).tolist()
        self.energy_pj = float(sum(n * h.issue_pj for n, h in zip(words, self.hosts, strict=True)))
        for at in np.flatnonzero(events == HOST_WORK).tolist():
            self.energy_pj += log.details[at] * self.hosts[self.vpes[at]].element_pj
        for step, count in zip(log.steps, counts, strict=True):
            self.counts[step.variant.rules.instruction.name] += count
            self.dram_bytes += count * step.dram_bytes
            for busy in (self.busy, self.busy_by_vpe[step.vpe]):
                busy[step.variant.rules.unit.name] += count * step.variant.cycles
            self.energy_pj += count * step.variant.energy_pj

    @cached_property
    def lanes(self) -> list[Lane]:
        """For each vPE, its host's and then one for each unit."""
        return [
            lane
            for n in self.busy_by_vpe
            for lane in (self._host_lane(n), *(self._unit_lane(n, u) for u in self.units[n]))
        ]

    def title(self, vpe: int, unit: str) -> str:
        """The name of a unit or the host, with its vPE unless only the first is in use."""
        return f"vpe{vpe}.{unit}" if any(self.busy_by_vpe) else unit

    def _host_lane(self, vpe: int) -> Lane:
        """Its gaps are waits for room in a queue. A poll or a wait is shown as a fence."""
        clock = self.timing.clock
        kinds = np.isin(self.events, (FENCE, WAIT, AWAIT)) + 2 * (self.events == HOST_WORK)
        before = np.concatenate(([0], clock))[:-1]
        starts = np.where(kinds, before, clock - self.hosts[vpe].issue_cycles)
        own = np.flatnonzero((self.vpes == vpe) & ~np.isin(self.events, (SWITCH, USE)))
        return Lane(self.title(vpe, HOST), HOST_LABELS, kinds[own], own, starts[own], clock[own])

    def _unit_lane(self, vpe: int, unit: str) -> Lane:
        steps = self.log.steps
        own = [step for step in steps if (step.vpe, step.variant.rules.unit.name) == (vpe, unit)]
        labels = tuple(dict.fromkeys(step.variant.rules.instruction.name for step in own))
        kinds, cycles = np.zeros((2, len(steps)), np.int64)
        for step in own:
            kinds[step.number] = labels.index(step.variant.rules.instruction.name)
            cycles[step.number] = step.variant.cycles
        events = np.flatnonzero(np.isin(self.events, [step.number for step in own]))
        numbers, ends = self.events[events], self.timing.ends[events]
        starts = ends - cycles[numbers]
        return Lane(self.title(vpe, unit), labels, kinds[numbers], events, starts, ends)
