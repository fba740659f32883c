"""The file of a command stream. emit/c/opsched_stream.h describes its bytes."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import msgspec
import numpy as np

from opsched.emit.program import Code, Entry
from opsched.errors import Error, UnsupportedError
from opsched.runtime.atomic import save_file
from opsched.runtime.buffers import Array, usable

MAGIC = b"\x89OPSCMDS"
VERSION = 1
SUFFIX = ".cmds"

_START = struct.Struct("<8sII")  # magic, version, CRC-32 of the rest
_HEADER = struct.Struct("<QII6Q48s")
_ARRAY = struct.Struct("<QQII")
COMMAND = struct.Struct("<4BIQQ")
_TABLE = _START.size + _HEADER.size
_HAS_HOST_WORK = 1


class Kind(IntEnum):
    WORD = 1
    WRITE = 2
    POLL = 3
    FENCE = 4
    HOST = 5
    RELOCATE = 6


WEIGHTS, WORKSPACE, INPUT, OUTPUT = range(4)


class Slot(msgspec.Struct, frozen=True):
    """An array of the call. The device uses its first `reach` bytes at most."""

    size: int
    reach: int
    alignment: int
    role: int


class Description(msgspec.Struct, frozen=True):
    """What opsched needs of a stream, and a board does not.

    `entry` has constant shapes. `host` is the C of the work between instructions, if there is any,
    and `sizes` are the values of its symbolic sizes.
    """

    entry: Entry
    device: bytes
    host: Code | None
    sizes: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Stream:
    """`slots` are the weights, the workspace, the inputs and the outputs. `dram` has the addresses
    that the words can hold."""

    device_name: str
    dram: range
    slots: tuple[Slot, ...]
    commands: bytes | memoryview
    description: Description
    weights: Array

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return COMMAND.iter_unpack(self.commands)


def write_stream(path: Path, stream: Stream) -> None:
    description, weights = msgspec.msgpack.encode(stream.description), stream.weights
    parts = [_ARRAY.pack(*msgspec.structs.astuple(slot)) for slot in stream.slots]
    parts += [bytes(stream.commands), description]
    end = _TABLE + sum(map(len, parts))
    start = end + -end % stream.slots[WEIGHTS].alignment
    header = _HEADER.pack(
        start + weights.size,
        len(stream.slots),
        _HAS_HOST_WORK * (stream.description.host is not None),
        *(len(stream.commands) // COMMAND.size, len(description), start, weights.size),
        *(stream.dram.start, stream.dram.stop, stream.device_name.encode()[:47]),
    )
    head = b"".join([header, *parts, bytes(start - end)])
    data = usable(weights, 1, "the weights").data
    checksum = zlib.crc32(data, zlib.crc32(head))
    save_file(path, [_START.pack(MAGIC, VERSION, checksum), head, data])


def is_stream(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None


def read_stream(path: Path) -> tuple[Stream, Array]:
    """Also gives the whole file. The loader checks the commands, each time that it opens them."""
    if not is_stream(path):
        raise UnsupportedError(f"cannot load {path}: it is not a command stream")
    whole = np.fromfile(path, np.uint8)
    data, damaged = whole.data, Error(f"cannot load {path}: it is damaged")
    if len(data) < _TABLE:
        raise Error(f"cannot load {path}: it is truncated, in its header")
    _, version, checksum = _START.unpack_from(data)
    if version != VERSION:
        raise UnsupportedError(
            f"cannot load {path}: it has format {version}, and this opsched reads {VERSION}\n"
            "  try: compile it again, or load it with the opsched that wrote it"
        )
    total, arrays, _, commands, described, start, _, *dram, name = _HEADER.unpack_from(
        data, _START.size
    )
    if len(data) != total:
        raise Error(
            f"cannot load {path}: it has {len(data):,} bytes, and its header says {total:,}"
        )
    if zlib.crc32(data[_START.size :]) != checksum:
        raise Error(f"{damaged}: the checksum differs")
    first = _TABLE + arrays * _ARRAY.size
    last = first + commands * COMMAND.size
    try:
        slots = tuple(Slot(*fields) for fields in _ARRAY.iter_unpack(data[_TABLE:first]))
        description = msgspec.msgpack.decode(data[last : last + described], type=Description)
    except (struct.error, msgspec.DecodeError, UnicodeError, RecursionError):
        raise damaged from None
    entry = description.entry
    if arrays != 2 + len(entry.inputs) + len(entry.outputs) or not all(s.alignment for s in slots):
        raise damaged
    if entry.vpes != (0,):
        raise damaged
    name = name.rstrip(b"\0").decode(errors="replace")
    return Stream(name, range(*dram), slots, data[first:last], description, whole[start:]), whole
