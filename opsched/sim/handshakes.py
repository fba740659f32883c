"""Which tokens each word pops and pushes, and an order in which the units can run the words."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from opsched.errors import Error
from opsched.sim.log import FENCE, PREPARATION, WAIT, Log
from opsched.vdevice import VPE, Bit, Queue, VDevice
from opsched.vdevice.encoding import AnyWord

ISSUE, START, FINISH = range(3)
"""The host deals with an event; its unit pops and starts it; its unit ends it and pushes."""


@dataclass(frozen=True, slots=True)
class Handshake:
    """What a word does on the unit with this number."""

    unit: int
    pops: tuple[Queue, ...]
    pushes: tuple[Queue, ...]


def by_kind(log: Log, device: VDevice) -> dict[VPE, list[range]]:
    """The runs of events on the vPEs that have each description."""
    found: dict[VPE, list[range]] = {}
    for number, run in log.stretches():
        found.setdefault(device.vpes[number], []).append(run)
    return found


def handshakes(log: Log, vpe: VPE, runs: Sequence[range]) -> dict[int, Handshake]:
    """By event, for each in the `runs` that goes to a unit."""
    units, queues = [unit.name for unit in vpe.units], vpe.sync or ()

    @cache
    def handshake(unit: str, word: AnyWord | None, bits: int) -> Handshake | None:
        def asked(action: Bit | AnyWord) -> bool:
            return bool(bits & action.mask) if isinstance(action, Bit) else action is word

        if bits & ~vpe.token_bits(unit):
            return None
        return Handshake(
            units.index(unit),
            tuple(queue for queue in queues if queue.target == unit and asked(queue.pop)),
            tuple(queue for queue in queues if queue.source == unit and asked(queue.push)),
        )

    found, owners = {}, vpe.sync_words
    for at in chain(*runs):
        if (event := log.events[at]) >= 0:
            unit, word = log.steps[event].variant.rules.unit.name, None
        elif event == PREPARATION and log.details[at][0] in owners:
            word = log.details[at][0]
            unit = owners[log.details[at][0]]
        else:
            continue
        if (known := handshake(unit, word, log.token_bits.get(at, 0))) is None:
            problem = f"is illegal: it sets a token bit that {unit} does not have"
            raise Error(f"{log.describe(at)} {problem}")
        found[at] = known
    return found


def turns(
    log: Log, vpe: VPE, known: Mapping[int, Handshake], part: range
) -> Iterator[tuple[int, int]]:
    """(phase, event) for events that start with the device idle, each after all that it waits for.

    A pop may be issued before its push. Whether that ends does not depend on any duration.
    """
    waiting: list[deque[int]] = [deque() for _ in vpe.units]
    started: set[int] = set()
    held = dict.fromkeys(vpe.sync or (), 0)

    def obstacle(at: int) -> Queue | None:
        if at in started:
            return next((queue for queue in known[at].pushes if held[queue] == queue.depth), None)
        return next((queue for queue in known[at].pops if not held[queue]), None)

    def deadlock(host: str) -> Error:
        stuck = [line[0] for line in waiting if line]
        reasons = "".join(
            f"\n  {log.describe(at)} waits for "
            f"{'room in the queue' if at in started else 'a token'} {obstacle(at)}"
            for at in stuck
        )
        return Error(f"deadlock: the host waits {host}, and{reasons}")

    unit = 0
    for at in part:
        event = log.events[at]
        room = known[at].unit if at in known else log.details[at] - 1 if event == WAIT else -1
        if room >= 0 and len(waiting[room]) >= vpe.units[room].queue:
            raise deadlock(f"for room on {vpe.units[room].name}")
        if event == FENCE and any(waiting):
            raise deadlock("at a fence")
        if event == WAIT and room < 0 and waiting[unit]:
            raise deadlock("for its last instruction")
        yield ISSUE, at
        if at not in known:
            continue
        unit = known[at].unit
        waiting[unit].append(at)
        while ready := [line for line in waiting if line and not obstacle(line[0])]:
            first = ready[0][0]
            if first in started:
                started.remove(ready[0].popleft())
                for queue in known[first].pushes:
                    held[queue] += 1
                yield FINISH, first
            else:
                started.add(first)
                for queue in known[first].pops:
                    held[queue] -= 1
                yield START, first
