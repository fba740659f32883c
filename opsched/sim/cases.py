"""Finds legal uses of an instruction: extreme ones to encode, and small ones to run."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from opsched.dsl import dtypes
from opsched.dsl.index import Var, product, total
from opsched.dsl.interpreter import Interpreter
from opsched.dsl.points import Points
from opsched.sim.footprint import Footprint
from opsched.sim.formulas import evaluator
from opsched.vdevice import DRAM, Driver, Instruction, VDevice
from opsched.vdevice.dram import HOST_ADDRESSES
from opsched.vdevice.routes import Route, memory_title, routes_of

Arguments = tuple[int, ...]
Faults = Callable[[Arguments], int]
"""Counts the rules that these values of the parameters break."""

_UNBOUNDED = 2**31 - 1
_TRIES, _FEWEST_RUNS = 20_000, 6
_STRETCHES = (300, 3000)
_MOST_WORK, _MOST_DRAM = 1 << 17, 1 << 20
_MOST_SCATTERED = 1 << 18
"""The simulator lists the elements of an operand that has a layout."""


class FaultError(Exception):
    """What a check finds wrong with one instruction."""


@dataclass(frozen=True, slots=True)
class Case:
    """In a case to run, an address in DRAM counts from the start of `dram_bytes` bytes.

    A device that translates addresses sees those bytes at `dram_start`.
    """

    instruction: Instruction
    route: Route
    addresses: Arguments
    arguments: Arguments
    dram_bytes: int = 0
    dram_start: int = 0

    def __str__(self) -> str:
        places = zip(self.instruction.operands, self.route.places, self.addresses, strict=True)
        sizes = zip(self.instruction.parameters, self.arguments, strict=True)
        parts = [f"{o.name}={at:#x} in {memory_title(scope)}" for o, scope, at in places]
        return ", ".join([*parts, *(f"{var.name}={value}" for var, value in sizes)])


class Cases:
    """A local search, because conditions tie parameters together in any way.

    The `fixed` parameters have those values in every case.
    """

    def __init__(
        self,
        device: VDevice,
        instruction: Instruction,
        rng: random.Random,
        fixed: Mapping[Var, int] | None = None,
    ) -> None:
        self._instruction, self._rng, self._memories = instruction, rng, device.memories
        parameters, operands = instruction.parameters, instruction.operands
        self._step = math.lcm(*(operand.alignment for operand in operands))
        self._dram = (
            device.vpes[0].dram_addresses if device.translates_addresses else HOST_ADDRESSES
        )
        given = {var: range(value, value + 1) for var, value in (fixed or {}).items()}
        self._grids = [given.get(var) or _grid(var, instruction) for var in parameters]
        self._routes = _covering(routes_of(device, instruction), rng)
        self._conditions = Interpreter(instruction.requires)
        self._geometry = evaluator(parameters, *(x for o in operands for x in (o.dims, o.steps)))
        extents = (
            [axis.extent for axis in (*meaning.axes, *meaning.reduce_axes)]
            for _, meaning in instruction.stages
        )
        work = total(product(e for e in own if e.vars <= {*parameters}) for own in extents)
        self._evaluate_work = evaluator(parameters, [work])

    def extreme(self) -> Iterator[Case]:
        """All parameters least, each greatest, all great and some random, at three addresses."""
        for route in self._routes:
            faults = cache(partial(self._illegal, route))
            least, order = self._least(route, faults), range(len(self._grids))
            chosen = [least, *(self._pushed(least, [n], -1, faults) for n in order)]
            chosen.append(self._pushed(least, self._rng.sample(order, len(order)), -1, faults))
            chosen += [self._wander(least, faults) for _ in range(2)]
            for arguments in dict.fromkeys(chosen):
                spans = list(self._spans(route, arguments))
                for pick in (lambda span: span[0], lambda span: span[-1], self._rng.choice):
                    yield Case(self._instruction, route, tuple(map(pick, spans)), arguments)

    def runnable(self) -> Iterator[Case]:
        """Random and small, with operands that do not overlap."""
        for route in self._routes:
            arguments = self._least(route, partial(self._unfit, route, math.inf, math.inf))
            # The least case of a large unit may itself be above the limits.
            work = max(_MOST_WORK, 4 * self._work(arguments))
            dram = max(_MOST_DRAM, 4 * self._needs(route, arguments).get(DRAM, 0))
            faults = partial(self._unfit, route, work, dram)
            if isinstance(self._instruction.encoding, Driver):
                yield from (self._packed(route, x) for x in self._stretched(arguments, faults))
            for _ in range(math.ceil(_FEWEST_RUNS / len(self._routes))):
                arguments = self._wander(arguments, faults)
                yield self._packed(route, arguments)

    def _work(self, arguments: Arguments) -> int:
        """The points of all its stages."""
        return int(self._evaluate_work(*arguments)[0][0])

    def _boxes(self, arguments: Arguments) -> list[Footprint]:
        """Each operand as it is stored."""
        geometry, boxes = self._geometry(*arguments), []
        for n, operand in enumerate(self._instruction.operands):
            dtype = dtypes.to_numpy(operand.tensor.dtype)
            shape = tuple(max(length, 0) for length in geometry[2 * n])
            boxes.append(
                Footprint(dtype, shape, tuple(dtype.itemsize * s for s in geometry[2 * n + 1]))
            )
        return boxes

    def _sizes(self, arguments: Arguments) -> list[tuple[int, int]]:
        """The bytes of each operand before its address and from it on, rounded to its alignment."""
        sizes = []
        for operand, box in zip(self._instruction.operands, self._boxes(arguments), strict=True):
            (low, high), step = box.window, operand.alignment
            sizes.append((_rounded(-low, step), _rounded(max(high, 1), step)))
        return sizes

    def _needs(self, route: Route, arguments: Arguments) -> dict[str, int]:
        """The bytes that hold the operands side by side, in each memory."""
        needs = dict.fromkeys(route.places, 0)
        for scope, size in zip(route.places, self._sizes(arguments), strict=True):
            needs[scope] = _rounded(needs[scope], self._step) + sum(size)
        return needs

    def _room(self, scope: str) -> range:
        if scope == DRAM:
            return range(_rounded(self._dram.start, self._step), self._dram.stop)
        memory = self._memories[scope]
        return range(_rounded(memory.address, self._step), memory.end)

    def _illegal(self, route: Route, arguments: Arguments) -> int:
        instruction = self._instruction
        needs = self._needs(route, arguments)
        count = sum(need > len(self._room(scope)) for scope, need in needs.items())
        if instruction.requires:
            sizes = dict(zip(instruction.parameters, arguments, strict=True))
            count += sum(not holds for holds in self._conditions(Points(sizes), {}))
        pairs = zip(instruction.operands, self._boxes(arguments), strict=True)
        return count + sum(
            operand.layout is not None and math.prod(filter(None, box.shape)) > _MOST_SCATTERED
            for operand, box in pairs
        )

    def _unfit(self, route: Route, work: float, dram: float, arguments: Arguments) -> int:
        boxes = self._boxes(arguments)
        overwritten = [] if self._instruction.accumulates else boxes[: len(route.results)]
        return (
            self._illegal(route, arguments)
            + sum(not box.bytes for box in boxes)
            + sum(map(_overlaps_itself, overwritten))
            + (self._work(arguments) > work)
            + (self._needs(route, arguments).get(DRAM, 0) > dram)
        )

    def _changed(self, arguments: Arguments, n: int, bits: int = 64) -> Arguments:
        """With a random value for one parameter, as likely to have few bits as many."""
        grid, rng = self._grids[n], self._rng
        reach = 1 << rng.randint(0, min(bits, _length(grid).bit_length()))
        return _with(arguments, n, grid[rng.randrange(min(reach + 1, _length(grid)))])

    def _repaired(
        self, arguments: Arguments, free: Sequence[int], faults: Faults, tries: int
    ) -> Arguments | None:
        """Legal values that differ from these only in the `free` parameters, if any are found."""
        count = faults(arguments)
        for _ in range(tries if any(_length(self._grids[n]) > 1 for n in free) else 0):
            if not count:
                break
            other = self._changed(arguments, self._rng.choice(free), self._rng.choice([3, 10, 64]))
            if (fewer := faults(other)) <= count:
                arguments, count = other, fewer
        return None if count else arguments

    def _least(self, route: Route, faults: Faults) -> Arguments:
        starts, order = tuple(grid.start for grid in self._grids), range(len(self._grids))
        found = self._repaired(starts, order, faults, _TRIES) if all(self._grids) else None
        if found is None:
            places = ", ".join(map(memory_title, dict.fromkeys(route.places)))
            raise FaultError(f"found no parameters that meet its requires and fit {places}")
        return self._pushed(found, [*order, *order], 0, faults)

    def _stretched(self, least: Arguments, faults: Faults) -> Iterator[Arguments]:
        """Each parameter in turn long enough that a driver is likely to cut it into pieces."""
        for n, grid in enumerate(self._grids):
            others = [other for other in range(len(least)) if other != n]
            for reach in _STRETCHES:
                value = grid[min(self._rng.randrange(reach // 2, reach), _length(grid) - 1)]
                found = self._repaired(_with(least, n, value), others, faults, _TRIES // 20)
                yield from () if found is None else [found]

    def _pushed(
        self, arguments: Arguments, order: Sequence[int], end: int, faults: Faults
    ) -> Arguments:
        """With these parameters in turn as near to one end of their ranges as is legal."""
        for n in order:
            grid = self._grids[n]
            good, bad = grid.index(arguments[n]), grid.index(grid[end])
            if not faults(_with(arguments, n, grid[bad])):
                good = bad
            while abs(bad - good) > 1:
                middle = (good + bad) // 2
                good, bad = (
                    (good, middle) if faults(_with(arguments, n, grid[middle])) else (middle, bad)
                )
            arguments = _with(arguments, n, grid[good])
        return arguments

    def _wander(self, arguments: Arguments, faults: Faults) -> Arguments:
        for _ in range(12 * len(arguments)):
            other = self._changed(arguments, self._rng.randrange(len(arguments)))
            arguments = arguments if faults(other) else other
        return arguments

    def _spans(self, route: Route, arguments: Arguments) -> Iterator[range]:
        """The addresses that each operand may have."""
        operands, sizes = self._instruction.operands, self._sizes(arguments)
        for operand, scope, (before, after) in zip(operands, route.places, sizes, strict=True):
            room, step = self._room(scope), operand.alignment
            # An address says which memory is meant, so one in DRAM must be clear of the others.
            others = (self._memories[m].end for m in operand.memories if m in self._memories)
            on_host = scope == DRAM and self._dram == HOST_ADDRESSES
            start = _rounded(max(others, default=0), step) if on_host else room.start
            yield range(max(start, room.start + before), room.stop - after + 1, step)

    def _packed(self, route: Route, arguments: Arguments) -> Case:
        """With the operands side by side, from a random place in each memory."""
        needs, step = self._needs(route, arguments), self._step
        starts, used, addresses = {}, dict.fromkeys(needs, 0), []
        dram = self._room(DRAM)
        dram_bytes = min(needs.get(DRAM, 0) + 9 * step, len(dram))
        dram_start = self._rng.randrange(dram.start, dram.stop - dram_bytes + 1, step)
        for scope, need in needs.items():
            room = range(dram_bytes) if scope == DRAM else self._room(scope)
            starts[scope] = self._rng.randrange(room.start, room.stop - need + 1, step)
        for scope, (before, after) in zip(route.places, self._sizes(arguments), strict=True):
            first = _rounded(used[scope], step)
            addresses.append(starts[scope] + first + before)
            used[scope] = first + before + after
        return Case(self._instruction, route, tuple(addresses), arguments, dram_bytes, dram_start)


def _rounded(value: int, step: int) -> int:
    return -(-value // step) * step


def _with(arguments: Arguments, n: int, value: int) -> Arguments:
    return (*arguments[:n], value, *arguments[n + 1 :])


def _length(grid: range) -> int:
    """`len` refuses a range of 2**63 values."""
    return grid.index(grid[-1]) + 1


def _grid(var: Var, instruction: Instruction) -> range:
    """A parameter's values, without those that a required multiple rules out."""
    step = instruction.multiples.get(var, 1)
    low = int(var.low) if math.isfinite(var.low) else -_UNBOUNDED
    high = int(var.high) if math.isfinite(var.high) else _UNBOUNDED
    return range(_rounded(low, step), high + 1, step)


def _covering(routes: list[Route], rng: random.Random) -> list[Route]:
    """Few routes, among which each operand is in each of its memories."""
    seen: set[tuple[int, str]] = set()
    chosen = []
    for route in rng.sample(routes, len(routes)):
        if not seen.issuperset(enumerate(route.places)):
            seen.update(enumerate(route.places))
            chosen.append(route)
    return chosen


def _overlaps_itself(box: Footprint) -> bool:
    """Which element of such a result is written last is not defined."""
    size = box.dtype.itemsize
    for stride, length in sorted(zip(map(abs, box.strides), box.shape, strict=True)):
        if length > 1 and stride < size:
            return True
        size += stride * max(length - 1, 0)
    return False
