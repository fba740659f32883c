"""The times of a phrase on a vPE whose hardware orders instructions by the bytes that they use."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opsched.sim.channels import Port
from opsched.sim.log import FENCE, PREPARATION, WAIT, Log
from opsched.sim.score import Phrase
from opsched.sim.steps import Step
from opsched.vdevice import VPE


class Backlog(NamedTuple):
    """What can still delay a vPE's next events, in cycles from the time of its host.

    `running` has each step whose result is still to come, with its end, in order of issue. The last
    instruction is `done` then, and all are `idle`.
    """

    running: tuple[tuple[int, int], ...] = ()
    done: int = 0
    idle: int = 0


class Interlocks:
    """For phrases of the steps with these numbers.

    Bytes that no access tells apart share one segment, which has the time of its last write and of
    its last use.
    """

    def __init__(self, vpe: VPE, steps: Sequence[Step], numbers: Iterable[int]) -> None:
        own = [steps[number] for number in numbers]
        accesses = [access for step in own for access in (*step.reads, *step.writes)]
        edges = sorted({edge for access in accesses for edge in (access.start, access.stop)})
        segment = {edge: n for n, edge in enumerate(edges)}
        self._vpe, self._segments = vpe, len(edges)
        self._queues: dict[str, list[int]] = {unit.name: [] for unit in vpe.units}
        self._latencies = {step.number: step.variant.latency for step in own}
        self._table = {
            step.number: (
                self._queues[step.variant.rules.unit.name],
                -step.variant.rules.unit.queue,
                step.variant.cycles,
                step.variant.latency,
                step.dram_bytes,
                [(segment[a.start], segment[a.stop]) for a in step.reads if a.operand],
                [(segment[a.start], segment[a.stop]) for a in step.writes],
            )
            for step in own
        }

    def _restore(self, backlog: Backlog) -> tuple[list[int], list[int]]:
        """Fills the queues, and gives the times of the segments. What is over counts as 0."""
        written, used = [0] * self._segments, [0] * self._segments
        for unit in self._vpe.units:
            self._queues[unit.name][:] = [0] * unit.queue
        for event, end in backlog.running:
            queue, _, _, latency, _, reads, writes = self._table[event]
            queue.append(end)
            for a, b in writes:
                written[a:b] = used[a:b] = [end + latency] * (b - a)
            for a, b in reads:
                used[a:b] = [max(end, time) for time in used[a:b]]
        return written, used

    def time(
        self, phrase: Phrase | Log, backlog: Backlog, element_cycles: int, port: Port | None
    ) -> tuple[list[int], list[int], Backlog]:
        """The host's clock after each event, the end of each, and what is left, from time 0."""
        written, used = self._restore(backlog)
        table, issue, fence = self._table, self._vpe.host.issue_cycles, self._vpe.host.fence_cycles
        clock: list[int] = []
        ends: list[int] = []
        note_clock, note_end = clock.append, ends.append
        host, done, last = 0, backlog.done, backlog.idle
        # Comparisons are written out, since a call of max for each would double the time.
        for event, detail in zip(phrase.events, phrase.details, strict=True):
            if event >= 0:
                queue, oldest, cycles, latency, size, reads, writes = table[event]
                if queue[oldest] > host:
                    host = queue[oldest]
                host += issue
                if (start := queue[-1]) < host:
                    start = host
                for a, b in reads:
                    if (ready := written[a] if a + 1 == b else max(written[a:b])) > start:
                        start = ready
                for a, b in writes:
                    if (ready := used[a] if a + 1 == b else max(used[a:b])) > start:
                        start = ready
                end = port.end(start, cycles, size) if size and port else start + cycles
                done = end + latency
                for a, b in writes:
                    if a + 1 == b:
                        written[a] = used[a] = done
                    else:
                        written[a:b] = used[a:b] = [done] * (b - a)
                for a, b in reads:
                    if a + 1 != b:
                        used[a:b] = [max(end, time) for time in used[a:b]]
                    elif used[a] < end:
                        used[a] = end
                queue.append(end)
                if done > last:
                    last = done
            elif event == PREPARATION:
                end = host = host + issue
            elif event == FENCE:
                end = host = max(host, last) + fence
            elif event == WAIT:
                unit = self._vpe.units[detail - 1]
                awaited = self._queues[unit.name][-unit.queue] if detail else done
                end = host = max(host, awaited) + issue
            else:
                end = host = host + detail * element_cycles
            note_clock(host)
            note_end(end)
        every, late = (*backlog.running, *zip(phrase.events, ends, strict=True)), self._latencies
        running = [(n, end - host) for n, end in every if n >= 0 and end + late[n] > host]
        return clock, ends, Backlog(tuple(running), max(done - host, 0), max(last - host, 0))
