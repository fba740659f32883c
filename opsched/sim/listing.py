"""The words of a timed run, for people to read."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import overload

from opsched.sim.history import LoggedHistory
from opsched.sim.lanes import HOST
from opsched.sim.log import PREPARATION, Log
from opsched.sim.origins import Origin
from opsched.vdevice import DRAM, Memory, Write

_SHOWN = 20
"""Entries at each end of a long listing's repr."""

TEXTS_KEPT = 1 << 16

Line = tuple[int, int, int, str, str, Origin]
"""A word's number, start and end, its unit's title, its text and its origin."""


@dataclass(frozen=True, slots=True)
class Location:
    """`offset` bytes into an on-chip memory, or into one of the program's arrays in DRAM."""

    name: str
    offset: int

    def __str__(self) -> str:
        return f"{self.name}+{self.offset:#x}"


class Raw(int):
    """Packed fields, which are easier to tell apart in hexadecimal."""

    __slots__ = ()

    def __repr__(self) -> str:
        return hex(self)


@dataclass(frozen=True, slots=True, repr=False)
class Issued:
    """One word. If it starts an instruction, it has that one's operands, parameters and times.

    `pops` and `pushes` name the units from which it takes a token, and those to which it gives one.
    A word that starts nothing has its own bits as operands, and may set a `register`.
    """

    number: int
    name: str
    operands: Mapping[str, Location | int]
    unit: str
    start: int
    end: int
    origin: Origin
    pops: tuple[str, ...] = ()
    pushes: tuple[str, ...] = ()
    vpe: int = 0
    register: str | None = None

    @property
    def stage(self) -> str:
        return self.origin.stage

    @property
    def indices(self) -> Mapping[str, int]:
        """The value of each loop around its call site."""
        return self.origin.indices

    @property
    def line(self) -> str:
        """Where the schedule asked for it."""
        return self.origin.line

    @property
    def text(self) -> str:
        parts = [f"{key}={value}" for key, value in self.operands.items()]
        parts += [f"pop from {unit}" for unit in self.pops]
        parts += [f"push to {unit}" for unit in self.pushes]
        register = "" if self.register is None else f" {self.register}:"
        return f"{self.name}{register} {', '.join(parts)}"

    def __repr__(self) -> str:
        times = f"cycles {self.start} to {self.end}"
        origin = f", from {self.origin}" if self.stage else ""
        return f"<{self.number}: {self.text} on {self.unit}, {times}{origin}>"


class Listing(Sequence[Issued]):
    """Entries are made when they are asked for, and a slice is another listing."""

    def __init__(self, history: LoggedHistory, numbers: range | None = None) -> None:
        self._history = history
        self._numbers = range(history.total.words) if numbers is None else numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, key: int) -> Issued: ...
    @overload
    def __getitem__(self, key: slice) -> "Listing": ...
    def __getitem__(self, key: int | slice) -> "Issued | Listing":
        if isinstance(key, slice):
            return Listing(self._history, self._numbers[key])
        return _issued(self._history, self._numbers[key])

    def table(self, *, ends: int | None = None) -> str:
        """A line for each entry, or only for that many at each end."""
        numbers: Sequence[int] = self._numbers
        if ends is not None and len(self) > 2 * ends:
            numbers = [*numbers[:ends], *numbers[len(self) - ends :]]
        rows = [("word", "start", "end", "unit", "instruction")]
        rows += (
            (
                str(number),
                str(start),
                str(end),
                unit,
                f"{text}  # {origin}" if origin.stage else text,
            )
            for number, start, end, unit, text, origin in lines_of(self._history, numbers)
        )
        a, b, c, d = (max(len(row[n]) for row in rows) for n in range(4))
        lines = [f"{r[0]:>{a}}  {r[1]:>{b}}  {r[2]:>{c}}  {r[3]:<{d}}  {r[4]}" for r in rows]
        if left_out := len(self) - len(numbers):
            lines.insert(1 + len(numbers) // 2, f"... {left_out:,} more")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.table(ends=_SHOWN)


def _issued(history: LoggedHistory, number: int) -> Issued:
    at = history.words[number]
    event, vpe = history.log.events[at], int(history.whole.vpes[at])
    end, origin = int(history.whole.ends[at]), history.log.origins[number]
    own = history.handshakes.get(int(at))
    pops = tuple(queue.source for queue in own.pops) if own else ()
    pushes = tuple(queue.target for queue in own.pushes) if own else ()
    issued = partial(Issued, number, pops=pops, pushes=pushes, vpe=vpe)
    name, operands, register = spelt(history.log, at)
    if event == PREPARATION and own:
        return issued(name, {}, history.units[vpe][own.unit], end, end, Origin())
    if event == PREPARATION:
        start = end - history.device.vpes[vpe].host.issue_cycles
        return issued(name, operands, HOST, start, end, origin, register=register)
    variant = history.log.steps[event].variant
    return issued(name, operands, variant.rules.unit.name, end - variant.cycles, end, origin)


def lines_of(history: LoggedHistory, numbers: Iterable[int]) -> Iterator[Line]:
    """What is printed of these words. Most have the text of an earlier one."""
    log, course = history.log, history.whole
    texts: dict[object, tuple[str, str, int, bool]] = {}
    for number in numbers:
        at = history.words.item(number)
        event, own = log.events[at], history.handshakes.get(at)
        key = event, log.details[at], course.vpes.item(at), own
        if (known := texts.get(key)) is None:
            if len(texts) == TEXTS_KEPT:
                texts.clear()
            entry, is_signal = _issued(history, number), event == PREPARATION and bool(own)
            unit = history.title(entry.vpe, entry.unit)
            known = texts[key] = entry.text, unit, entry.end - entry.start, is_signal
        text, unit, cycles, is_signal = known
        end = course.ends.item(at)
        yield number, end - cycles, end, unit, text, Origin() if is_signal else log.origins[number]


def spelt(log: Log, at: int) -> tuple[str, dict[str, Location | int], str | None]:
    """The name and the operands of an event that is a word, and the register that it sets."""
    event, detail = log.events[at], log.details[at]
    if event == PREPARATION:
        word, (_, rs1, rs2) = detail
        if isinstance(word, Write):
            return word.name, {"offset": Raw(word.offset), "value": Raw(rs1)}, word.register
        first, second = (_pointer(log, bits) or Raw(bits) for bits in (rs1, rs2))
        return word.name, {"rs1": first, "rs2": second}, word.register
    step = log.steps[event]
    instruction = step.variant.rules.instruction
    names = [var.name for var in instruction.variables]
    keys = [name if names.index(name) == n else f"{name}_{n}" for n, name in enumerate(names)]
    values: list[Location | int] = [*map(partial(_location, log), step.places, detail)]
    values += step.variant.sizes.values()
    return instruction.name, dict(zip(keys, values, strict=True)), None


def _location(log: Log, memory: Memory | None, address: int) -> Location:
    if memory is not None:
        return Location(memory.name, address - memory.address)
    return _pointer(log, address) or Location(DRAM, address)


def _pointer(log: Log, address: int) -> Location | None:
    for region in log.regions:
        if region.start <= address < region.stop:
            return Location(region.name, address - region.start)
    return None
