"""Where a timed run's cycles went: for each op-block, what bounds it and what that waits for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.expr import Apply
from opsched.dsl.node import Expr
from opsched.dsl.sizes import value_of
from opsched.dsl.tensor import Definition
from opsched.runtime.tables import table
from opsched.sim.history import HOST_LABELS, History, Lane
from opsched.sim.log import HOST_WORK as HOST_WORK_EVENT
from opsched.sim.steps import Variant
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
    `macs` counts the multiply-adds of its instructions.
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
            (n, _visible(name), *(f"{x:{width},}" for x in counts), bound, _listed(causes))
            for n, name, *counts, bound, causes in rows
        )
        return table(("#", "op-block", *titles, "bound by", "stalled for"), cells)


def _visible(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _listed(stalls: Mapping[str, int]) -> str:
    causes = sorted(stalls.items(), key=lambda item: -item[1])
    return ", ".join(f"{cause} {cycles:,}" for cause, cycles in causes)


def block_costs(history: History, blocks: Sequence[tuple[str, ...]]) -> BlockCosts:
    """`blocks` has the symids of each."""
    log, clock = history.log, history.timing.clock
    known = {variant: _macs(variant) for variant in {step.variant for step in log.steps}}
    by_step = np.array([(known[s.variant], s.dram_bytes) for s in log.steps], np.int64)
    lanes, marks = _lanes_by_vpe(history), np.array(log.vpe_events, np.int64)
    energies = np.array([step.variant.energy_pj for step in log.steps])
    costs, first = [], 0
    for number, (symids, (last, _)) in enumerate(zip(blocks, log.block_ends, strict=False)):
        # A vPE starts a block once it has switched and has had its signals.
        before = max([first - 1, *marks[slice(*np.searchsorted(marks, (first, last)))].tolist()])
        start, stop = (int(clock[at]) if at >= 0 else 0 for at in (before, last - 1))
        vpe = int(history.vpes[last - 1]) if last else 0
        spans = dict(_spans(history.units[vpe], lanes[vpe], before + 1, last))
        busy = {name: int((ends - starts).sum()) for name, (starts, ends) in spans.items()}
        bound = max(busy, key=busy.__getitem__)
        events = history.events[first:last]
        macs, traffic = by_step.reshape(-1, 2)[events[events >= 0]].sum(axis=0).tolist()
        words = range(*np.searchsorted(history.words, (first, last)).tolist())
        stalls = _stalls(spans, busy, bound, stop - start)
        times = (start, stop - start, busy[bound], bound if busy[bound] else "", stalls, busy)
        host = history.hosts[vpe]
        energy = float(energies[events[events >= 0]].sum()) + len(words) * host.issue_pj
        energy += (
            sum(log.details[first + n] for n in np.flatnonzero(events == HOST_WORK_EVENT))
            * host.element_pj
        )
        costs.append(
            BlockCost(number, symids[-1], symids, vpe, *times, macs, traffic, energy, words)
        )
        first = last
    return BlockCosts(costs)


def _lanes_by_vpe(history: History) -> dict[int, Sequence[Lane]]:
    lanes = iter(history.lanes)
    return {n: [*islice(lanes, 1 + len(history.units[n]))] for n in history.busy_by_vpe}


def _spans(
    names: Sequence[str], lanes: Sequence[Lane], first: int, last: int
) -> Iterator[tuple[str, Spans]]:
    host, *units = lanes
    for name, lane in zip(names, units, strict=True):
        own = slice(*np.searchsorted(lane.events, (first, last)))
        yield name, (lane.starts[own], lane.ends[own])
    own = slice(*np.searchsorted(host.events, (first, last)))
    for label in (HOST_WORK, ISSUE):
        chosen = host.kinds[own] == host.labels.index(label)
        yield label, (host.starts[own][chosen], host.ends[own][chosen])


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


def peak_rates(history: History) -> tuple[float, float]:
    """Multiply-adds and DRAM bytes a cycle, if each unit ran only its fastest of this run."""
    best: dict[str, list[tuple[float, float]]] = {}
    for variant, traffic in {(step.variant, step.dram_bytes) for step in history.log.steps}:
        cycles = max(variant.cycles, 1)
        rates = (_macs(variant) / cycles, traffic / cycles)
        best.setdefault(variant.rules.unit.name, []).append(rates)
    total = sum((np.max(rates, axis=0) for rates in best.values()), np.zeros(2))
    return float(total[0]), float(total[1])


def traffic(history: History) -> dict[tuple[str, str], int]:
    found: dict[tuple[str, str], int] = {}
    counts = np.bincount(history.events[history.events >= 0]).tolist()
    for step, count in zip(history.log.steps, counts, strict=True):
        names = [place.name if place else "dram" for place in step.places]
        results = len(step.variant.rules.instruction.results)
        for name, footprint in list(zip(names, step.variant.footprints, strict=True))[results:]:
            found[name, names[0]] = found.get((name, names[0]), 0) + count * footprint.bytes
    return found


def reuse(history: History) -> float:
    moved = traffic(history).items()
    brought = sum(n for (source, _), n in moved if source == "dram")
    return sum(n for (source, _), n in moved if source != "dram") / brought if brought else 0.0


def memory_bytes(history: History) -> dict[str, int]:
    found = {memory.name: 0 for memory in history.vpe.memories}
    for step in history.log.steps:
        for access in step.writes:
            if (memory := step.places[access.operand]) and memory.name in found:
                found[memory.name] = max(found[memory.name], access.stop - memory.address)
    return found


def _macs(variant: Variant) -> int:
    counts = (multiply_adds(definition) for _, definition in variant.rules.instruction.stages)
    return sum(max(value_of(count, variant.sizes), 0) for count in counts)


def multiply_adds(definition: Definition) -> ix.Index:
    """It has none unless it is a reduction of products."""
    if definition.combiner is None or not any(map(_is_product, definition.values)):
        return ix.ZERO
    return ix.product(axis.extent for axis in (*definition.axes, *definition.reduce_axes))


def _is_product(value: Expr) -> bool:
    while isinstance(value, Apply) and value.op == "cast":
        value = value.args[0]
    return isinstance(value, Apply) and value.op == "mul"
