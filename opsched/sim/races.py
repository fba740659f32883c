"""Finds two instructions on the same bytes that nothing orders, whatever their durations."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from opsched.errors import Error
from opsched.sim.handshakes import FINISH, ISSUE, Handshake, by_kind, handshakes, turns
from opsched.sim.log import FENCE, WAIT, Log
from opsched.sim.steps import Step
from opsched.vdevice import VPE, Queue, VDevice
from opsched.vdevice.dram import HOST_ADDRESSES

_DRAM = HOST_ADDRESSES.stop
"""Added to an address in DRAM, to set it apart from those on chip."""

_Span = tuple[int, int, bool]
"""The start and stop of some bytes, and whether they are written."""

Clock = Sequence[int]
"""For each unit, its last event that is sure to have ended, or -1. Then, for each unit again, its
last whose results are sure to be written, which matters for those with a latency."""


def check_units(log: Log, device: VDevice) -> None:
    """Raises an Error for a race, a deadlock, or a token that is left at a fence."""
    for vpe, runs in by_kind(log, device).items():
        _check_kind(log, vpe, runs)


def _check_kind(log: Log, vpe: VPE, runs: Sequence[range]) -> None:
    in_dram = not vpe.orders_dram and _may_meet_in_dram(log.steps)
    if vpe.sync is None and not in_dram:
        return
    known = handshakes(log, vpe, runs)
    for part in (part for run in runs for part in _between_fences(log, run)):
        spans = _in_dram(log, known, part) if in_dram else {}
        for at in part if vpe.sync is not None else ():
            if log.events[at] >= 0:
                step = log.steps[log.events[at]]
                on_chip = [(a.start, a.stop, True) for a in step.writes]
                on_chip += [(a.start, a.stop, False) for a in step.reads]
                spans[at] = on_chip + spans.get(at, [])
        if spans or vpe.sync is not None:
            _check_spans(log, vpe, known, spans, _clocks(log, vpe, known, part))
            _check_empty(log, known, part)


def _between_fences(log: Log, run: range) -> Iterator[range]:
    ends = [at + 1 for at in run if log.events[at] == FENCE]
    return map(range, [run.start, *ends], ends)


def _may_meet_in_dram(steps: Sequence[Step]) -> bool:
    variants = [step.variant for step in steps if None in step.places]
    return len({v.rules.unit for v in variants}) > 1 or any(v.latency for v in variants)


def _in_dram(log: Log, known: Mapping[int, Handshake], part: range) -> dict[int, list[_Span]]:
    """By event, its bytes in those arrays that are written, either late or by one of several
    units that use them."""
    starts = sorted(region.start for region in log.regions)
    uses, late = [], set()
    for at in part:
        if log.events[at] >= 0 and None in (step := log.steps[log.events[at]]).places:
            instruction = step.variant.rules.instruction
            for n, place in enumerate(step.places):
                if place is None and instruction.operands[n] is not instruction.kept:
                    array = bisect_right(starts, log.details[at][n])
                    writes = n < len(instruction.results)
                    uses.append((array, at, n, writes))
                    uses += [(array, at, n, False)] * (writes and instruction.accumulates)
                    late.update([array] * (writes and step.variant.latency > 0))
    users = Counter(array for array, _ in {(array, known[at].unit) for array, at, _, _ in uses})
    contested = late | {array for array, _, _, writes in uses if writes and users[array] > 1}
    spans: dict[int, list[_Span]] = {}
    one_writer = len({known[at].unit for _, at, _, writes in uses if writes}) <= 1
    if one_writer and not _reads_near_writes(log, [use[1:] for use in uses]):
        return spans
    for array, at, n, writes in uses:
        if array in contested:
            base, footprint = log.details[at][n], log.steps[log.events[at]].variant.footprints[n]
            spans.setdefault(at, []).extend(
                (_DRAM + base + start, _DRAM + base + stop, writes)
                for start, stop in footprint.runs
            )
    return spans


def _reads_near_writes(log: Log, uses: Sequence[tuple[int, int, bool]]) -> bool:
    """Whether an operand that is read meets one that is written, each from end to end.

    Most layers read some tensors and write another, and then need no look at each row.
    """
    windows = []
    for at, n, writes in uses:
        low, high = log.steps[log.events[at]].variant.footprints[n].window
        windows.append((log.details[at][n] + low, log.details[at][n] + high, writes))
    reached = {False: 0, True: 0}
    for start, stop, writes in sorted(windows):
        if start < reached[not writes]:
            return True
        reached[writes] = max(reached[writes], stop)
    return False


def _clocks(log: Log, vpe: VPE, known: Mapping[int, Handshake], part: range) -> dict[int, Clock]:
    """What is sure to be done when each event of a unit starts."""
    host: Clock = [-1] * (2 * len(vpe.units))
    units = [host] * len(vpe.units)
    issued: list[list[int]] = [[] for _ in vpe.units]
    tokens: dict[Queue, deque[Clock]] = {queue: deque() for queue in vpe.sync or ()}
    clocks: dict[int, Clock] = {}
    last: list[int] = []

    def with_results(at: int) -> Clock:
        clock = list(clocks[at])
        clock[len(vpe.units) + known[at].unit] = at
        return clock

    for phase, at in turns(log, vpe, known, part):
        if phase == ISSUE and at in known:
            clocks[at], last = host, issued[known[at].unit]
            last.append(at)
        elif phase == ISSUE and log.events[at] == WAIT:
            unit = log.details[at] - 1
            line, back = (last, 1) if unit < 0 else (issued[unit], vpe.units[unit].queue)
            if len(line) >= back:
                host = [
                    *map(max, host, with_results(line[-1]) if unit < 0 else clocks[line[-back]])
                ]
        elif phase == FINISH:
            for queue in known[at].pushes:
                tokens[queue].append(with_results(at))
        elif phase != ISSUE:
            unit, popped = known[at].unit, [tokens[queue].popleft() for queue in known[at].pops]
            clock = [*map(max, clocks[at], units[unit], *popped)]
            clock[unit] = at
            clocks[at] = units[unit] = clock
    return clocks


def _check_spans(
    log: Log,
    vpe: VPE,
    known: Mapping[int, Handshake],
    spans: Mapping[int, list[_Span]],
    clocks: Mapping[int, Clock],
) -> None:
    """Bytes that no span tells apart share a segment, with each unit's last write and last use."""
    edges = sorted({edge for listed in spans.values() for span in listed for edge in span[:2]})
    segment = {edge: n for n, edge in enumerate(edges)}
    # By their place in a clock.
    written: dict[int, list[int]] = defaultdict(lambda: [-1] * len(edges))
    used: dict[int, list[int]] = defaultdict(lambda: [-1] * len(edges))
    for at in sorted(spans):
        unit, late = known[at].unit, len(vpe.units) + known[at].unit
        for start, stop, writes in spans[at]:
            a, b = segment[start], segment[stop]
            for other, events in (used if writes else written).items():
                # A unit waits for its own results on chip, and its writes arrive in order.
                if other == late and (writes or start < _DRAM):
                    continue
                if (earlier := max(events[a:b])) > clocks[at][other]:
                    first = end = events.index(earlier, a, b)
                    while end < b and events[end] == earlier:
                        end += 1
                    wrote = other in written and written[other][first] == earlier
                    place = _bytes(log, vpe, edges[first], edges[end])
                    raise _race(log, place, (earlier, wrote), (at, writes))
        writer = late if log.steps[log.events[at]].variant.latency else unit
        for start, stop, writes in spans[at]:
            a, b = segment[start], segment[stop]
            for events in (used[writer], written[writer]) if writes else (used[unit],):
                events[a:b] = [at] * (b - a)


def _bytes(log: Log, vpe: VPE, start: int, stop: int) -> str:
    places = [(memory.name, memory.address, memory.end) for memory in vpe.memories]
    places += [(r.name, _DRAM + r.start, _DRAM + r.stop) for r in log.regions]
    name, base = next(((n, a) for n, a, b in places if a <= start < b), ("DRAM", _DRAM))
    return f"bytes {start - base} to {stop - base} of {name}"


def _race(log: Log, place: str, *accesses: tuple[int, bool]) -> Error:
    lines = "".join(
        f"\n  {log.describe(at)} {'writes' if writes else 'reads'} them" for at, writes in accesses
    )
    return Error(f"race on {place}: no token or fence orders these two{lines}")


def _check_empty(log: Log, known: Mapping[int, Handshake], part: range) -> None:
    left = Counter(queue for at in part if at in known for queue in known[at].pushes)
    left -= Counter(queue for at in part if at in known for queue in known[at].pops)
    for queue, count in left.items():
        fence = f"the fence after {log.word_at(part.stop)} words"
        raise Error(f"the queue {queue} still holds {count} of its tokens at {fence}")
