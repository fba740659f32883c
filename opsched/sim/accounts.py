"""Where a timed run's cycles went: for each op-block, what bounds it and what that waits for."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from opsched.emit.formula import evaluate
from opsched.emit.program import Entry
from opsched.runtime.tables import table
from opsched.sim.history import History
from opsched.sim.lanes import HOST_LABELS
from opsched.sim.peaks import peak_rates
from opsched.sim.score import Mark, Phrase
from opsched.sim.tallies import Tally
from opsched.sim.timing import Times

ISSUE, _, HOST_WORK = HOST_LABELS
LATENCY = "latency"
"""The cause of a stall in which nothing works: a fence, a poll or a result on its way."""

Spans = tuple[Times, Times]


@dataclass(frozen=True, slots=True)
class BlockCost:
    """An op-block, which ran from cycle `start` and issued the entries `words` of the listing.

    `busy` has the cycles of each unit, of the host's work and of its issuing. The largest is the
    `floor`, and `bound` is its name. `stalls` has the rest of `cycles`, by what went on meanwhile.
    `macs` counts the multiply-adds of its instructions, and `useful_macs` those that its
    definitions have. `compulsory_bytes` is its inputs and results, once each. No schedule on its
    vPE does both in fewer than `ideal` cycles.
    """

    number: int
    name: str
    symids: tuple[str, ...]
    vpe: int
    start: int
    cycles: int
    floor: int
    bound: str
    stalls: dict[str, int]
    busy: dict[str, int]
    macs: int
    dram_bytes: int
    energy_pj: float
    words: range
    useful_macs: int = 0
    compulsory_bytes: int = 0
    ideal: int = 0
    utilisation: float = 0.0


class BlockCosts(tuple[BlockCost, ...]):
    """The blocks in the order in which they run. It prints as a table."""

    __slots__ = ()

    def __repr__(self) -> str:
        stalls: dict[str, int] = {}
        for cause, cycles in (item for block in self for item in block.stalls.items()):
            stalls[cause] = stalls.get(cause, 0) + cycles
        rows = [
            (str(b.number), b.name, b.cycles, b.floor, b.dram_bytes, b.bound, b.stalls)
            for b in self
        ]
        totals = (sum(getattr(b, key) for b in self) for key in ("cycles", "floor", "dram_bytes"))
        rows.append(("", "total", next(totals), next(totals), next(totals), "", stalls))
        width = max(len(f"{max(rows[-1][2], rows[-1][4]):,}"), len("DRAM bytes"))
        titles = (title.rjust(width) for title in ("cycles", "floor", "DRAM bytes"))
        cells = (
            (n, name, *(f"{x:{width},}" for x in counts), bound, _listed(causes))
            for n, name, *counts, bound, causes in rows
        )
        return table(("#", "op-block", *titles, "bound by", "stalled for"), cells)


def _listed(stalls: Mapping[str, int]) -> str:
    causes = sorted(stalls.items(), key=lambda item: -item[1])
    return ", ".join(f"{cause} {cycles:,}" for cause, cycles in causes)


def block_costs(history: History, entry: Entry, sizes: Sequence[int]) -> BlockCosts:
    """`sizes` has the values of the function's."""
    timing, items, ends = history.timing, history.score.items, history.score.block_ends
    parts = list(map(slice, [0, *ends], ends))
    tallies: dict[object, Tally] = {}
    spent: dict[object, tuple[dict[str, int], str, dict[str, int]]] = {}
    costs, word = [], 0
    for number, (symids, part) in enumerate(zip(entry.blocks, parts, strict=False)):
        last, vpe = part.stop, timing.vpes[part.stop - 1] if part.stop else 0
        # A vPE starts a block once it has switched and has had its signals.
        marks = (at + 1 for at in range(part.start, last) if isinstance(items[at], Mark))
        first = max(marks, default=part.start)
        start, stop = timing.clock_before(first), timing.clock_before(last)
        if (passages := (vpe, *timing.passages[first:last])) not in spent:
            spans = dict(_spans(history, vpe, range(first, last)))
            spent[passages] = _spent(spans, stop - start)
        if (phrases := (vpe, *(x for x in items[part] if isinstance(x, Phrase)))) not in tallies:
            tallies[phrases] = history.tally(part)
        (busy, bound, stalls), tally = spent[passages], tallies[phrases]
        times = (start, stop - start, busy.get(bound, 0), bound, dict(stalls), dict(busy))
        words = range(word, word := word + tally.words)
        counts = (tally.macs, tally.dram_bytes, tally.energy_pj, words)
        costs.append(BlockCost(number, symids[-1], symids, vpe, *times, *counts))
    return BlockCosts(sorted(_with_needs(costs, history, entry, sizes), key=lambda b: b.number))


def issued_macs(history: History, entry: Entry) -> Counter[tuple[str, ...]]:
    """By symids, the `macs` of all tasks of an op-block, without the time that their costs take."""
    steps, ends, issued = history.score.steps, history.score.block_ends, Counter[tuple[str, ...]]()

    @cache
    def macs(phrase: Phrase) -> int:
        return sum(count * steps[n].variant.macs for n, count in phrase.steps.items())

    for symids, (start, stop) in zip(entry.blocks, pairwise([0, *ends]), strict=False):
        issued[symids] += sum(macs(own.phrase) for own in history.timing.passages[start:stop])
    return issued


def useful_macs(issued: Mapping[tuple[str, ...], int], entry: Entry, sizes: Sequence[int]) -> int:
    needed = {work.symids: evaluate(work.macs, sizes) for work in entry.work}
    return sum(min(count, needed.get(symids, count)) for symids, count in issued.items())


def _with_needs(
    costs: Sequence[BlockCost], history: History, entry: Entry, sizes: Sequence[int]
) -> Iterator[BlockCost]:
    """The tasks of an op-block share what it needs as they share what it issued."""
    needs = {w.symids: (evaluate(w.macs, sizes), evaluate(w.bytes, sizes)) for w in entry.work}
    peaks = {vpe: peak_rates(history.device, vpe, history.score.steps) for vpe in history.vpes}
    tasks: dict[tuple[str, ...], list[BlockCost]] = defaultdict(list)
    for block in costs:
        tasks[block.symids].append(block)
    for symids, own in tasks.items():
        issued = [block.macs for block in own], [block.dram_bytes for block in own]
        shares = map(_shares, issued, needs[symids]) if symids in needs else issued
        for block, macs, size in zip(own, *shares, strict=True):
            rates = zip((macs, size), peaks[block.vpe], strict=True)
            ideal = max((math.ceil(count / rate) for count, rate in rates if rate), default=0)
            use = macs / most if (most := peaks[block.vpe][0] * block.cycles) else 0.0
            yield replace(
                block, useful_macs=macs, compulsory_bytes=size, ideal=ideal, utilisation=use
            )


def _shares(issued: Sequence[int], needed: int) -> list[int]:
    """What the host does, and what a stride skips, was never issued, and does not count."""
    whole = sum(issued)
    reached = (min(needed, whole) * n // max(whole, 1) for n in accumulate(issued, initial=0))
    return [b - a for a, b in pairwise(reached)]


def _spans(history: History, vpe: int, positions: range) -> Iterator[tuple[str, Spans]]:
    host, *units = history.lanes(history.course(positions), [vpe])
    for name, lane in zip(history.units[vpe], units, strict=True):
        yield name, (lane.starts, lane.ends)
    for label in (HOST_WORK, ISSUE):
        chosen = host.kinds == host.labels.index(label)
        yield label, (host.starts[chosen], host.ends[chosen])


def _spent(spans: Mapping[str, Spans], cycles: int) -> tuple[dict[str, int], str, dict[str, int]]:
    """A block's `busy`, `bound` and `stalls`."""
    busy = {name: int((ends - starts).sum()) for name, (starts, ends) in spans.items()}
    bound = max(busy, key=busy.__getitem__)
    return busy, bound if busy[bound] else "", _stalls(spans, busy, bound, cycles)


def _stalls(
    spans: Mapping[str, Spans], busy: Mapping[str, int], bound: str, cycles: int
) -> dict[str, int]:
    """A cycle in which several things go on counts for the host's work, or the busiest unit."""
    order = sorted(busy, key=lambda name: (name != HOST_WORK, name == ISSUE, -busy[name]))
    covered, stalls, length = spans[bound], {}, busy[bound]
    for cause in (name for name in order if name != bound and busy[name]):
        covered, before = _union(covered, spans[cause]), length
        length = int((covered[1] - covered[0]).sum())
        stalls[cause] = length - before
    stalls[LATENCY] = cycles - length
    return {cause: count for cause, count in stalls.items() if count}


def _union(one: Spans, other: Spans) -> Spans:
    starts, ends = (np.concatenate(pair) for pair in zip(one, other, strict=True))
    order = np.argsort(starts, kind="stable")
    starts, ends = starts[order], np.maximum.accumulate(ends[order])
    gaps = starts[1:] > ends[:-1]
    return starts[np.append(True, gaps)], ends[np.append(gaps, True)]
