"""The choices in a device's schedule, and the model of what they cost."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from typing import Any, Literal

from opsched.auto.devices.blocking import TAP
from opsched.auto.devices.machine import Calls, Energy, calls, costs
from opsched.auto.devices.matrix_unit import INSIDE, MatrixUnit, has_pitch
from opsched.auto.devices.pipelines import Part, Pipeline
from opsched.dsl import dtypes
from opsched.vdevice.instruction import DRAM
from opsched.vdevice.twins import Twin, twins_of

Site = Literal["step", "tile", "outer", "matrix", "root"]

_DRAM_WEIGHT, _ISSUE_WEIGHT = 0.1, 0.1
"""What a cycle of these counts for even where it is hidden, since it still costs energy."""


@dataclass(frozen=True, slots=True)
class Tiling:
    """A tile has so many blocks of `rows` and `columns`, and a step takes `depth` blocks.

    The `outer` loop, "m" or "n", is over rows or over columns of tiles. If it is `held`, the
    operand that the inner loop does not move stays on chip all that time. `ahead` counts what is
    double-buffered: nothing, the operands, or the sums too. So many equal `units` each take a
    tile at once, and those tiles lie side by side `across` the rows or the columns. An operand
    that is `kept` comes from DRAM whole, once, and its tiles are copied out of that.
    """

    rows: int
    columns: int
    depth: int
    outer: str = "n"
    held: bool = False
    ahead: int = 2
    units: int = 1
    across: str = "n"
    kept: bool = False

    @property
    def form(self) -> tuple[str, bool, int, int, str, bool]:
        """The fields after the sizes."""
        return self.outer, self.held, self.ahead, self.units, self.across, self.kept

    def site(self, part: Part) -> Site:
        """The loop in which a part is made."""
        inner = "m" if self.outer == "n" else "n"
        if part.role == "operand":
            if self.kept and part.span:
                return "matrix"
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


def twins(pipeline: Pipeline) -> tuple[Twin, ...]:
    """The units that could make its tiles."""
    array = pipeline.array
    return (Twin("", {}),) if array is None else twins_of(pipeline.machine.device, array)


def _mean_energy(first: Energy, later: Energy, count: int) -> float:
    return later() + (first() - later()) / count


class _Role:
    """What a part is in all tilings of one form. Its needs and its work vary only with some of a
    tile's sizes, which `key` picks, so they are remembered by those."""

    def __init__(self, pipeline: Pipeline, part: Part, site: Site, doubled: bool) -> None:
        item, vpe = part.instruction, pipeline.machine.vpe
        self.part, self.site, self.doubled = part, site, doubled
        self.unit, self.words = vpe.unit_of(item), max(len(item.words), 1)
        self.in_dram = DRAM in (part.memory, *(o.memories[0] for o in item.sources))
        self.pitched = any(map(has_pitch, item.operands))
        multiplies = pipeline.unit is not None and item is pipeline.unit.instruction
        letters = "mnk" if multiplies or self.pitched else part.order
        self.key = operator.itemgetter(3, *(n for n, c in enumerate("mnk") if c in letters))
        cut = "" if site == "matrix" else part.order + "k" * (part.role == "product")
        self.held = part.role == "operand" and site == "outer"
        written = self.held and self.unit.name == pipeline.array
        self.cut = [c for c in ("mn" if written else "mnk") if c in cut]
        """The letters whose edges shorten its time. The depth's does so even for a held load, which
        favours shallow steps, with which the array starts sooner."""
        self.bytes: dict[object, int] = {}
        self.work: dict[object, tuple[Calls, float]] = {}


class _Form:
    """The roles of a pipeline's parts. Each memory holds its `fixed` ones all the time, and one
    of its groups of `passing` ones: only the parts of the tail share bytes.

    Units make each part for themselves, unless it is `shared`. Those in `private` memories do not
    take each other's room."""

    def __init__(self, roles: list[_Role], tiling: Tiling, private: set[str]) -> None:
        self.roles, self.private = roles, private
        self.shared: list[bool] = []
        for part in (role.part for role in roles):
            same = tiling.across not in part.order and part.memory not in (None, *private)
            same = same and all(self.shared[n] for n in part.sources)
            self.shared.append(same or tiling.site(part) == "matrix")
        copies = [
            1 if shared or role.part.memory in private else tiling.units
            for role, shared in zip(roles, self.shared, strict=True)
        ]
        self.fixed: dict[str, list[int]] = defaultdict(list)
        self.passing: dict[str, list[list[int]]] = defaultdict(list)
        lives: dict[str, dict[int, int]] = defaultdict(dict)
        for n, role in enumerate(roles):
            if (memory := role.part.memory) is None or memory == DRAM:
                continue
            self.fixed[memory] += [n] * (copies[n] << role.doubled) * (role.part.role != "tail")
            if role.part.role == "tail":
                lives[memory][n] = max(k for k, r in enumerate(roles) if n in r.part.sources)
        for memory, ends in lives.items():
            groups = ([n for n in ends if n <= now <= ends[n]] for now in ends)
            self.passing[memory] = [[n for n in own for _ in range(copies[n])] for own in groups]


@lru_cache(maxsize=32)
def _forms(pipeline: Pipeline) -> Callable[..., _Form]:
    role = cache(partial(_Role, pipeline))

    @cache
    def form(*fields: Any) -> _Form:
        tiling = Tiling(1, 1, 1, *fields)
        private = {memory for twin in twins(pipeline)[: tiling.units] for memory in twin.memories}
        sites = ("step" if p.role == "product" else tiling.site(p) for p in pipeline.parts)
        pairs = zip(pipeline.parts, sites, strict=True)
        return _Form(
            [role(p, s, tiling.is_doubled(p, pipeline)) for p, s in pairs], tiling, private
        )

    return form


class Model:
    """What a tiling needs of each memory, and about what it takes in cycles and energy."""

    def __init__(self, pipeline: Pipeline, tiling: Tiling) -> None:
        self.pipeline, self.tiling, self.machine = pipeline, tiling, pipeline.machine
        self.whole = dict(pipeline.extents)
        self.tile = self.whole | {"m": tiling.rows, "n": tiling.columns, "k": tiling.depth, TAP: 1}
        self.counts = {c: math.ceil(self.whole[c] / self.tile[c]) for c in ("m", "n", "k", TAP)}
        self.units = min(tiling.units, count := self.counts[tiling.across])
        self.rounds = self.counts | {tiling.across: math.ceil(count / self.units)}
        self.occupied = count / (self.rounds[tiling.across] * self.units)
        """In a round, each of the `units` has one tile. The last may leave some without."""
        self._form = _forms(pipeline)(*tiling.form)
        sizes = tiling.rows, tiling.columns, tiling.depth, None
        self._keys = [role.key(sizes) for role in self._form.roles]

    def extents(self, part: Part) -> dict[str, int]:
        stays = part.role == "operand" and self.tiling.site(part) == "outer"
        return self.tile | {"k": self.whole["k"], TAP: self.whole[TAP]} if stays else self.tile

    def elements(self, part: Part) -> int:
        if self.tiling.site(part) == "matrix":
            return part.span
        return math.prod(map(self.extents(part).__getitem__, part.order))

    def fits(self) -> bool:
        memories = self.machine.device.memories
        needs = self.needs()
        for name, size in self.pipeline.taken:
            needs[name] = needs.get(name, 0) + size
        return all(size <= memories[name].size for name, size in needs.items())

    def on_chip_bytes(self) -> int:
        units, private = self.tiling.units, self._form.private
        return sum(size * (units if name in private else 1) for name, size in self.needs().items())

    def needs(self) -> dict[str, int]:
        """Bytes by memory, and of those that units have for themselves, in the first's."""
        form, sizes = self._form, []
        for role, key in zip(form.roles, self._keys, strict=True):
            if (size := role.bytes.get(key)) is None:
                size = role.bytes[key] = self._bytes(role.part)
            sizes.append(size)
        size_of = sizes.__getitem__
        found = {memory: sum(map(size_of, own)) for memory, own in form.fixed.items()}
        for memory, groups in form.passing.items():
            found[memory] += max([sum(map(size_of, group)) for group in groups])
        return found

    def _bytes(self, part: Part) -> int:
        if part.memory is None or part.memory == DRAM:
            return 0
        size = self.elements(part) * dtypes.byte_size(part.dtype)
        return size + -size % self.machine.device.memories[part.memory].align

    def calls(self, role: _Role) -> Calls:
        """Each time that it is made, and for a product at each step."""
        part = role.part
        item, extents, count = part.instruction, self.extents(part), self.elements(part)
        if (unit := self.pipeline.unit) and item is unit.instruction:
            return self.products(unit, part)
        if role.site == "matrix":
            return calls(item, part.dtype, 1, 1, count)
        if not role.pitched:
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
        keeps = unit.instruction, unit.right.operand.name
        for form in self.machine.vpe.instructions:
            if form.keeps == keeps:
                kept, _, spent = costs(form, extents)
                energy = partial(_mean_energy, energy, spent, counts["m"])
                cycles = kept + math.ceil((cycles - kept) / counts["m"])
        return Calls(math.prod(counts.values()), cycles, latency, energy)

    @cached_property
    def work(self) -> list[tuple[_Role, Calls, int, float]]:
        """Each part, its calls by all units, how often they are made, and the share of that left
        by edges."""
        counts, rounds, found = self.counts, self.rounds, []
        tiles, steps = rounds["m"] * rounds["n"], counts["k"] * counts[TAP]
        repeats = {
            "step": tiles * steps,
            "tile": tiles,
            "outer": rounds[self.tiling.outer],
            "matrix": 1,
            "root": 1,
        }
        for role, key, shared in zip(self._form.roles, self._keys, self._form.shared, strict=True):
            if (known := role.work.get(key)) is None:
                share = math.prod(self.whole[c] / (counts[c] * self.tile[c]) for c in role.cut)
                known = role.work[key] = self.calls(role), share
            made, share = known
            if self.units > 1 and not shared:
                made = Calls(made.count * self.units, made.cycles, made.latency, made.energy)
                share *= self.occupied
            found.append((role, made, repeats[role.site], share))
        return found

    @cached_property
    def words(self) -> int:
        return sum([made.count * role.words * times for role, made, times, _ in self.work])

    @property
    def host_elements(self) -> int:
        """Those that the host lays out, and that another tiling could spare it."""
        return 0 if self.tiling.kept else sum([part.spared for part in self.pipeline.parts])

    def energy(self) -> float:
        """In pJ."""
        steps, spent = self.counts["k"] * self.tile["k"] / self.whole["k"], 0.0
        for role, made, n, share in self.work:
            whole = steps if role.held and "k" in role.cut else 1
            spent += made.count * made.energy() * n * share * whole
        host = self.machine.vpe.host
        return spent + self.words * host.issue_pj + self.host_elements * host.element_pj

    def cost(self) -> float:
        """What the default has least of."""
        moves = (own for own in self.work if own[0].in_dram)
        traffic = sum(made.count * made.cycles * n * share for _, made, n, share in moves)
        issuing = self.words * self.machine.vpe.host.issue_cycles
        return self.cycles() + _DRAM_WEIGHT * traffic + _ISSUE_WEIGHT * issuing

    def cycles(self) -> float:
        """Units overlap, but the host stops issuing while a queue is full."""
        tiling, counts, vpe = self.tiling, self.rounds, self.machine.vpe
        tiles, steps = counts["m"] * counts["n"], counts["k"] * counts[TAP]
        busy: dict[str, float] = defaultdict(float)
        busy[""] = self.words * vpe.host.issue_cycles
        queued: dict[str, int] = defaultdict(int)
        serial: dict[str, int] = defaultdict(int)
        array = self.pipeline.array
        step = cover = stall = writes = 0.0
        before_all = self.host_elements * vpe.host.element_cycles
        for role, made, repeats, share in self.work:
            part, site, unit, count = role.part, role.site, role.unit, made.count
            if unit.name == array:
                count, share = math.ceil(count / self.units), share / self.occupied
            cycles = count * made.cycles
            if site == "matrix":
                before_all += cycles + made.latency
                continue
            busy[unit.name] += cycles * repeats * share
            if part.role == "product":
                step, cover = cycles, min(count, unit.queue) * made.cycles
            elif part.role == "operand" and unit.name == array:
                writes += cycles * (site == "step")
            elif site == "step" and role.doubled:
                before = max(queued[unit.name] - unit.queue, 0)
                queued[unit.name] += made.count
                stall += (max(queued[unit.name] - unit.queue, 0) - before) * made.cycles
                serial["fill"] += cycles + made.latency
            elif part.role == "operand":
                serial[site] += cycles + made.latency
            elif unit.name != array:
                serial["tail" if site == "tile" else "constants"] += cycles + made.latency
        late = stall + serial["step"] + max(serial["fill"] / 2 - step, 0)
        waits = max(late - writes, 0) * tiles * steps
        waits += max(serial["tail"] - cover * (tiling.ahead == 2), 0) * tiles
        restarts = counts[tiling.outer] if tiling.held else 1
        waits += (serial["outer"] + serial["fill"] + serial["tail"]) * restarts
        if array is None or not step:
            return max(busy.values()) + serial["tail"] * (1 if tiling.ahead == 2 else tiles / 2)
        return before_all + max(busy[array] + waits, *busy.values())
