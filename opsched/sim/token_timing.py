"""The times of events on a vPE whose units are ordered only by the tokens that they pass."""

from collections import deque

from opsched.sim.channels import Port
from opsched.sim.handshakes import ISSUE, START, handshakes, turns
from opsched.sim.log import FENCE, PREPARATION, WAIT, Log
from opsched.sim.steps import Step
from opsched.vdevice import VPE, Queue


def time_by_tokens(
    log: Log, vpe: VPE, element_cycles: int, port: Port | None
) -> tuple[list[int], list[int], int]:
    """From an idle vPE at time 0: the clock after each event, its end, and when all have ended.

    A queue has the times at which its tokens came, and at which its places fell free.
    """
    costs, part = vpe.host, range(len(log.events))
    known = handshakes(log, vpe, [part])
    clock: list[int] = []
    ends: list[int] = []
    tokens: dict[Queue, deque[int]] = {queue: deque() for queue in vpe.sync or ()}
    room = {queue: deque([0] * min(queue.depth, len(part))) for queue in tokens}
    left = [[0] * unit.queue for unit in vpe.units]  # when each instruction left the unit
    issued, done = [0] * len(left), [0] * len(left)
    late: list[list[tuple[int, Step]]] = [[] for _ in left]  # results still on their way
    host, unit = 0, 0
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
                host = max(host, done[unit] if n < 0 else left[n][issued[n]]) + costs.issue_cycles
            else:
                host += log.details[at] * element_cycles
            clock.append(host)
            ends.append(host)
            continue
        assert own is not None
        if phase == START:
            popped = (tokens[queue].popleft() for queue in own.pops)
            start = max(clock[at], left[own.unit][-1], *popped)
            for queue in own.pops:
                room[queue].append(start)
            ends[at] = ready = start
            if event >= 0:
                step = log.steps[event]
                due = late[own.unit] = [pair for pair in late[own.unit] if pair[0] > start]
                start = max([start, *(time for time, other in due if _uses(step, other))])
                cycles, size = step.variant.cycles, step.dram_bytes
                ends[at] = port.end(start, cycles, size) if size and port else start + cycles
                ready = ends[at] + step.variant.latency
                due.append((ready, step))
            done[own.unit] = max(done[own.unit], ready)
        else:
            end = max([ends[at], *(room[queue].popleft() for queue in own.pushes)])
            left[own.unit].append(end)
            done[own.unit] = max(done[own.unit], end)
            for queue in own.pushes:
                tokens[queue].append(done[own.unit])
    return clock, ends, max(host, *done)


def _uses(step: Step, earlier: Step) -> bool:
    """Whether it reads or writes on-chip bytes that an earlier one writes."""
    own = (*step.reads, *step.writes)
    return any(a.start < b.stop and b.start < a.stop for a in own for b in earlier.writes)
