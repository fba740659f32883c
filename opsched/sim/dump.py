"""Reads what a `make DEBUG=1` build recorded: a folder with log.txt, or a bare board's console.

Numbers are hexadecimal, and other lines are skipped.

    opsched-debug 1 SYMBOL       starts the call of a function
    weights ADLER32              the checksum of the weights
    place ADDRESS                of the weights, the workspace and each argument, in turn
    window POINTER BYTES ADDRESS where a device with narrow addresses sees an array
    word FUNCT RS1 RS2, write OFFSET VALUE, fence
    array TITLE DIM...           its bytes are in TITLE.npy, or in the `data HEX` lines that follow
    peek                         the last word has ended, and the `chip ADDRESS HEX` lines that
                                 follow have what changed on chip since the last peek, or from 0
    ended BLOCK                  follows the arrays of an op-block
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from opsched.errors import Error
from opsched.runtime.buffers import Array, Shape
from opsched.sim.hooks import WINDOW, Entry
from opsched.vdevice.encoding import WRITES

_START = "opsched-debug 1 "
_NUMERIC = ("weights", "place", "window", "word", "write", "ended")


@dataclass(slots=True)
class Dump:
    """`entries` has the words and windows, `peeks` is by word, and `ended` counts op-blocks."""

    log: Path
    symbol: str = ""
    weights: int = -1
    places: list[int] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    inline: dict[str, bytearray] = field(default_factory=dict)
    peeks: dict[int, list[tuple[int, bytes]]] = field(default_factory=dict)
    words: int = 0
    ended: int = 0

    def bytes_of(self, title: str, count: int) -> Array:
        """An array that should have so many."""
        if title not in self.shapes:
            raise Error(f"{self.log} has no array {title}, so it is of another model or schedule")
        data, file = np.frombuffer(self.inline.get(title, b""), np.uint8), self.log
        if count and title not in self.inline:
            file = self.log.with_name(f"{title}.npy")
            try:
                data = np.load(file).reshape(-1).view(np.uint8)
            except Exception as error:  # a damaged header raises many kinds, as in tokenize
                raise Error(f"cannot read {file}: {error}") from None
        if data.size != count:
            raise Error(
                f"{file} has {data.size:,} bytes of {title}, where this model has {count:,}\n"
                "  try: the model, target and schedule that were exported"
            )
        return data


def read_dump(path: Path) -> Dump:
    dump = Dump(path / "log.txt" if path.is_dir() else path)
    try:
        with dump.log.open(encoding="utf-8-sig", errors="replace") as file:
            _read(dump, file)
    except OSError as error:
        raise Error(f"cannot read {dump.log}: {error.strerror}") from None
    if not dump.symbol:
        raise Error(f"{dump.log} is no record of a run\n  try: make DEBUG=1, and run that program")
    return dump


def _read(dump: Dump, lines: Iterable[str]) -> None:
    title = ""
    for number, line in enumerate(lines, 1):
        if not line.endswith("\n"):  # the run stopped in the middle of it
            return
        if line.startswith(_START):
            if dump.symbol:
                return
            dump.symbol = line.removeprefix(_START).strip()
        kind, *parts = line.split() or [""]
        try:
            if not dump.symbol:
                continue
            if kind == "data":
                dump.inline.setdefault(title, bytearray()).extend(bytes.fromhex(*parts))
            elif kind == "peek":
                dump.peeks[dump.words - 1] = []
            elif kind == "chip":
                address, data = parts
                dump.peeks[dump.words - 1].append((_number(address), bytes.fromhex(data)))
            elif kind == "array":
                title, *dims = parts
                dump.shapes[title] = tuple(map(_number, dims))
            elif kind in _NUMERIC:
                _take(dump, kind, [*map(_number, parts)])
                dump.words += kind in ("word", "write")
        except (KeyError, TypeError, ValueError):
            raise Error(f"line {number} of {dump.log} is damaged: {line[:80].strip()!r}") from None


def _number(text: str) -> int:
    if not 0 <= (value := int(text, 16)) < 1 << 64:
        raise ValueError
    return value


def _take(dump: Dump, kind: str, values: list[int]) -> None:
    match kind, values:
        case "word", [funct, rs1, rs2] if funct < WRITES:
            dump.entries.append((funct, rs1, rs2))
        case "write", [offset, value] if offset < WRITES:
            dump.entries.append((WRITES + offset, value, 0))
        case "window", [pointer, size, address]:
            dump.entries.append((WINDOW + size, pointer, address))
        case "place", [address]:
            dump.places.append(address)
        case "weights", [checksum]:
            dump.weights = checksum
        case "ended", [block] if block == dump.ended:
            dump.ended += 1
        case _:
            raise ValueError
