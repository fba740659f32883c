"""The choices in a device's schedule, and the cost model that gives their default."""

import math
import operator
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import permutations, product
from typing import Literal

from opsched.auto.choices import Forecast
from opsched.auto.devices.blocking import TAP
from opsched.auto.devices.machine import Calls, calls, costs
from opsched.auto.devices.matrix_unit import INSIDE, MatrixUnit, has_pitch
from opsched.auto.devices.pipelines import Part, Pipeline
from opsched.auto.writer import Options, Writer
from opsched.dsl import dtypes
from opsched.vdevice.instruction import DRAM

Site = Literal["step", "tile", "outer", "root"]

_DRAM_WEIGHT, _ISSUE_WEIGHT = 0.1, 0.1
"""What a cycle of these counts for even where it is hidden, since it still costs energy."""

_COARSEST = 256
"""Tiles are multiples or halvings of what one instruction takes, if that is no more than this."""

_GROWTHS = [*permutations((2, 0, 0)), (1, 1, 1)]
_TRADES = [*product((-1, 0, 1), repeat=3), *permutations((2, 0, 0)), *permutations((2, -2, 0))]
"""Steps through the lists of sizes for rows, columns and depth."""


@dataclass(frozen=True, slots=True)
class Tiling:
    """A tile has so many blocks of `rows` and `columns`, and a step takes `depth` blocks.

    The `outer` loop, "m" or "n", is over rows or over columns of tiles. If it is `held`, the
    operand that the inner loop does not move stays on chip all that time. `ahead` counts what is
    double-buffered: nothing, the operands, or the sums too.
    """

    rows: int
    columns: int
    depth: int
    outer: str = "n"
    held: bool = False
    ahead: int = 2

    def site(self, part: Part) -> Site:
        """The loop in which a part is made."""
        inner = "m" if self.outer == "n" else "n"
        if part.role == "operand":
            stays = self.held and not part.sources and inner not in part.order
            return "outer" if stays else "step"
        if part.role == "constant" and inner not in part.order:
            return "outer" if self.outer in part.order else "root"
        return "tile"

    def is_doubled(self, part: Part, pipeline: Pipeline) -> bool:
        """A unit cannot fetch while it computes, so a second buffer would gain it nothing."""
        if part.role != "operand":
            return part.early and self.ahead == 2
        fetches = pipeline.machine.unit_of(part.instruction) != pipeline.array
        return self.ahead > 0 and self.site(part) == "step" and fetches


@lru_cache(maxsize=1024)
def best_tilings(pipeline: Pipeline) -> list[Tiling]:
    """Some that fit the memories, fastest first. Each form climbs from the smallest tile."""
    sizes = [_sizes(pipeline, letter) for letter in "mnk"]
    known: dict[Tiling, float] = {}

    def cost(form: Tiling, point: tuple[int, ...]) -> float:
        if not all(0 <= n < len(own) for n, own in zip(point, sizes, strict=True)):
            return math.inf
        rows, columns, depth = (own[n] for n, own in zip(point, sizes, strict=True))
        tiling = replace(form, rows=rows, columns=columns, depth=depth)
        if tiling not in known:
            model = Model(pipeline, tiling)
            known[tiling] = model.cost() if model.fits() else math.inf
        return known[tiling]

    def climb(form: Tiling) -> None:
        point: tuple[int, ...] = (0, 0, 0)
        for moves in (_GROWTHS, _TRADES):
            while True:
                near = (tuple(map(operator.add, point, move)) for move in moves)
                best = min(point, *near, key=partial(cost, form))
                if best == point:
                    break
                point = best

    multiplies = any(part.role == "product" for part in pipeline.parts)
    forms = [Tiling(1, 1, 1, *form) for form in product("nm", (False, True)[: 1 + multiplies])]
    for form in forms:
        climb(form)
    first = min(known, key=known.__getitem__)
    for form in forms if math.isinf(known[first]) else [first]:
        for ahead in (1, 0):
            climb(replace(form, ahead=ahead))
    return sorted((tiling for tiling in known if known[tiling] < math.inf), key=known.__getitem__)


def opened_tiling(writer: Writer, symid: str, pipeline: Pipeline, tiling: Tiling) -> Tiling:
    """With what was picked for the stage that stores the pipeline's result."""

    def options() -> Options:
        multiplies = any(part.role == "product" for part in pipeline.parts)
        return {
            "rows": ("kernel", _sizes(pipeline, "m")),
            "columns": ("kernel", _sizes(pipeline, "n")),
            "depth": ("kernel", _sizes(pipeline, "k")),
            "outer": ("kernel", ("n", "m")),
            "held": ("kernel", (False, multiplies)),
            "ahead": ("instruction", (0, 1, 2)),
        }

    def forecast(own: Tiling) -> Forecast | None:
        model = Model(pipeline, own)
        if not model.fits():
            return None
        return Forecast(model.cycles(), model.energy() or 1.0, model.on_chip_bytes())

    return writer.opened(symid, "device tiles", tiling, options, forecast)


def plain_tiling(pipeline: Pipeline) -> Tiling | None:
    """One block at a time, and no second buffers. Where an instruction's size is no fixed block,
    the tile is the most that one takes, with as many rows as fit."""
    extents, unit = dict(pipeline.extents), pipeline.unit
    most = {
        c: extents[c]
        if unit is None
        else 1
        if unit.most[inner] > 1
        else min(unit.most[c], extents[c])
        for c, inner in INSIDE.items()
    }

    def overflows(rows: int) -> bool:
        return not Model(pipeline, Tiling(rows, most["n"], most["k"], "m", ahead=0)).fits()

    while overflows(1) and most["n"] * most["k"] > 1:
        wider = max("nk", key=most.__getitem__)
        most[wider] = math.ceil(most[wider] / 2)
    rows = bisect_left(range(1, most["m"] + 1), True, key=overflows)
    return Tiling(rows, most["n"], most["k"], "m", ahead=0) if rows else None


def _sizes(pipeline: Pipeline, letter: str) -> list[int]:
    """Each about half as large again as the last, and as even as the extent allows."""
    extent, unit, grain = dict(pipeline.extents)[letter], pipeline.unit, 1
    if unit is not None and unit.most[INSIDE[letter]] == 1 and unit.most[letter] <= _COARSEST:
        grain = unit.most[letter]
    count = math.ceil(extent / grain)
    rough = {size << n for n in range(count.bit_length() + 1) for size in (1, 3)}
    sizes = {math.ceil(count / math.ceil(count / size)) for size in rough}
    sizes |= {size for size in range(1, 17) if count % size == 0}
    finer = (grain >> n for n in range(1, grain.bit_length()))
    return sorted({min(size, extent) for size in (*finer, *(size * grain for size in sizes))})


@dataclass(frozen=True, slots=True)
class _Work:
    """A part is `made` so many times. Edges leave a `share` of that."""

    part: Part
    site: Site
    made: Calls
    repeats: int
    share: float

    @property
    def words(self) -> int:
        return self.made.count * max(len(self.part.instruction.words), 1) * self.repeats


class Model:
    """What a tiling needs of each memory, and about what it takes in cycles and energy."""

    def __init__(self, pipeline: Pipeline, tiling: Tiling) -> None:
        self.pipeline, self.tiling, self.machine = pipeline, tiling, pipeline.machine
        self.whole = dict(pipeline.extents)
        self.tile = self.whole | {"m": tiling.rows, "n": tiling.columns, "k": tiling.depth, TAP: 1}
        self.counts = {c: math.ceil(self.whole[c] / self.tile[c]) for c in ("m", "n", "k", TAP)}

    def extents(self, part: Part) -> dict[str, int]:
        stays = part.role == "operand" and self.tiling.site(part) == "outer"
        return self.tile | {"k": self.whole["k"], TAP: self.whole[TAP]} if stays else self.tile

    def elements(self, part: Part) -> int:
        return math.prod(map(self.extents(part).__getitem__, part.order))

    def fits(self) -> bool:
        memories = self.pipeline.machine.device.memories
        return all(size <= memories[name].size for name, size in self.needs().items())

    def on_chip_bytes(self) -> int:
        return self.needs().total()

    def needs(self) -> Counter[str]:
        """Bytes by memory. Only the parts of the tail share them, since all others run at once."""
        parts, memories = self.pipeline.parts, self.machine.device.memories
        fixed: Counter[str] = Counter()
        passing: list[tuple[str, int, range]] = []
        for n, part in enumerate(parts):
            if part.memory is not None and part.memory != DRAM:
                size = self.elements(part) * dtypes.byte_size(part.dtype)
                size += -size % memories[part.memory].align
                if part.role == "tail":
                    last = max(k for k, reader in enumerate(parts) if n in reader.sources)
                    passing.append((part.memory, size, range(n, last + 1)))
                else:
                    fixed[part.memory] += size << self.tiling.is_doubled(part, self.pipeline)
        peaks: Counter[str] = Counter()
        for name, _, own in passing:
            live = sum(size for memory, size, life in passing if memory == name and own[0] in life)
            peaks[name] = max(peaks[name], live)
        return fixed + peaks

    def calls(self, part: Part) -> Calls:
        """Each time that it is made, and for a product at each step."""
        item, extents, count = part.instruction, self.extents(part), self.elements(part)
        if (unit := self.pipeline.unit) and item is unit.instruction:
            return self.products(unit, part)
        if not any(map(has_pitch, item.operands)):
            rows = 1 if part.whole else extents[part.order.removeprefix(TAP)[0]]
            return calls(item, part.dtype, rows, 1, count // rows)
        outer = "k" if part.order[-1] in "kt" else "n"
        groups, run = extents[outer], extents[INSIDE[outer]]
        groups, run = (1, groups) if run == 1 else (groups, run)
        return calls(item, part.dtype, max(count // (groups * run), 1), groups, run)

    def products(self, unit: MatrixUnit, part: Part) -> Calls:
        sizes = dict(self.tile)
        most = {**unit.most, "k": self.pipeline.depth_per_call}
        if part.role != "product":
            sizes |= {"m": sizes["m"] * sizes["n"], "n": 1, "k": 1}
        extents = {axis.extent: min(sizes[c], most[c]) for c, axis in unit.axes.items()}
        counts = {c: math.ceil(sizes[c] / most[c]) for c in "mnk"}
        cycles, latency, energy = costs(unit.instruction, extents)
        for form in self.machine.vpe.instructions:
            if form.keeps == (unit.instruction, unit.right.operand.name):
                kept, _, spent = costs(form, extents)
                energy = spent + (energy - spent) / counts["m"]
                cycles = kept + math.ceil((cycles - kept) / counts["m"])
        return Calls(math.prod(counts.values()), cycles, latency, energy)

    @cached_property
    def work(self) -> list[_Work]:
        counts, found = self.counts, []
        tiles, steps = counts["m"] * counts["n"], counts["k"] * counts[TAP]
        repeats = {
            "step": tiles * steps,
            "tile": tiles,
            "outer": counts[self.tiling.outer],
            "root": 1,
        }
        for part in self.pipeline.parts:
            site = "step" if part.role == "product" else self.tiling.site(part)
            share = math.prod(
                self.whole[c] / (counts[c] * self.tile[c])
                for c in "mnk"
                if c in part.order or (c == "k" and part.role == "product")
            )
            found.append(_Work(part, site, self.calls(part), repeats[site], share))
        return found

    def energy(self) -> float:
        """In pJ."""
        spent = sum(w.made.count * w.made.energy * w.repeats * w.share for w in self.work)
        return spent + sum(w.words for w in self.work) * self.machine.vpe.host.issue_pj

    def cost(self) -> float:
        """What the default has least of."""
        traffic = sum(
            w.made.count * w.made.cycles * w.repeats * w.share
            for w in self.work
            if DRAM in (w.part.memory, *(o.memories[0] for o in w.part.instruction.sources))
        )
        issuing = sum(w.words for w in self.work) * self.machine.vpe.host.issue_cycles
        return self.cycles() + _DRAM_WEIGHT * traffic + _ISSUE_WEIGHT * issuing

    def cycles(self) -> float:
        """Units overlap, but the host stops issuing while a queue is full."""
        tiling, counts, vpe = self.tiling, self.counts, self.machine.vpe
        tiles, steps = counts["m"] * counts["n"], counts["k"] * counts[TAP]
        busy: dict[str, float] = defaultdict(float)
        queued: Counter[str] = Counter()
        serial: Counter[str] = Counter()
        array = self.pipeline.array
        step = cover = stall = 0.0
        for work in self.work:
            part, site, made = work.part, work.site, work.made
            unit, cycles = vpe.unit_of(part.instruction), made.count * made.cycles
            busy[unit.name] += cycles * work.repeats * work.share
            busy[""] += work.words * vpe.host.issue_cycles
            if part.role == "product":
                step, cover = cycles, min(made.count, unit.queue) * made.cycles
            elif site == "step" and tiling.is_doubled(part, self.pipeline):
                before = max(queued[unit.name] - unit.queue, 0)
                queued[unit.name] += made.count
                stall += (max(queued[unit.name] - unit.queue, 0) - before) * made.cycles
                serial["fill"] += cycles + made.latency
            elif part.role == "operand":
                serial[site] += cycles + made.latency
            elif unit.name != array:
                serial["tail" if site == "tile" else "constants"] += cycles + made.latency
        waits = (stall + serial["step"] + max(serial["fill"] / 2 - step, 0)) * tiles * steps
        waits += max(serial["tail"] - cover * (tiling.ahead == 2), 0) * tiles
        restarts = counts[tiling.outer] if tiling.held else 1
        waits += (serial["outer"] + serial["fill"] + serial["tail"]) * restarts
        if array is None or not step:
            return max(busy.values()) + serial["tail"] * (1 if tiling.ahead == 2 else tiles / 2)
        return max(busy[array] + waits, *busy.values())
