"""Saves a program with its machine code in one file, whose format docs/running.md describes."""

import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

import msgspec
import numpy as np

from opsched.dsl.dtypes import ALIGNMENT
from opsched.emit.program import Code, Program
from opsched.emit.toolchain import require_standalone
from opsched.errors import Error, UnsupportedError
from opsched.runtime import host
from opsched.runtime.atomic import save_file
from opsched.runtime.buffers import aligned_empty, usable
from opsched.runtime.library import Library, Native, build

MAGIC = b"\x89OPSCHED"
MODULE_MAGIC = b"\x89OPSGRPH"
"""Of a file of definitions, which is easily taken for one of these."""
VERSION = 2
"""Changes with this layout, with the records of program.py, and with opsched.h."""

_PREFIX = struct.Struct("<8sIIQQ")  # magic, version, CRC-32 of the rest, header size, weights size


class _Header(msgspec.Struct, frozen=True):
    code: Code
    device: bytes | None
    threads: int | None
    features: list[str]
    library: bytes
    pool: bytes | None
    sections: dict[str, bytes]


@dataclass(frozen=True, slots=True)
class Archive:
    """What a file holds. `threads` is as the user gave it; `sections` are for other packages."""

    program: Program
    native: Native
    threads: int | None = None
    sections: Mapping[str, bytes] = field(default_factory=dict)


def write_archive(path: Path, archive: Archive) -> None:
    from opsched.vdevice import storage

    program, native, device = archive.program, archive.native, archive.program.accelerator
    require_standalone(program.code, "save")
    header = msgspec.msgpack.encode(
        _Header(
            code=program.code,
            device=storage.to_bytes(device, program.instructions) if device else None,
            threads=archive.threads,
            features=sorted(native.features),
            library=native.library.image,
            pool=native.pool.image if native.pool else None,
            sections=dict(archive.sections),
        )
    )
    weights = usable(program.weights, 1, "the weights").data
    checksum = zlib.crc32(weights, zlib.crc32(header))
    prefix = _PREFIX.pack(MAGIC, VERSION, checksum, len(header), weights.nbytes)
    save_file(path, [prefix, header, weights])


def read_archive(path: Path) -> Archive:
    """Loads the saved machine code, or rebuilds it if it does not suit this machine."""
    try:
        with path.open("rb") as file:
            header, program = _read(path, file)
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None
    return Archive(program, _native(path, header), header.threads, header.sections)


def _read(path: Path, file: BufferedReader) -> tuple[_Header, Program]:
    damaged = Error(f"cannot load {path}: it is truncated or damaged")
    prefix = file.read(_PREFIX.size)
    if prefix.startswith(MODULE_MAGIC):
        raise UnsupportedError(
            f"cannot load {path}: it holds a module that is not compiled yet\n"
            "  try: opsched.load_module(path).compile()"
        )
    if not prefix.startswith(MAGIC):
        raise UnsupportedError(f"cannot load {path}: it is not a file that exe.save wrote")
    if len(prefix) < _PREFIX.size:
        raise damaged
    _, version, checksum, header_size, weights_size = _PREFIX.unpack(prefix)
    if version != VERSION:
        raise UnsupportedError(
            f"cannot load {path}: it has format {version}, and this opsched reads {VERSION}\n"
            "  try: compile and save it again, or load it with the opsched that saved it"
        )
    if os.fstat(file.fileno()).st_size != _PREFIX.size + header_size + weights_size:
        raise damaged
    encoded = file.read(header_size)
    # Read, not mapped: overwriting a mapped file would crash the process that uses it.
    weights = aligned_empty((weights_size,), np.dtype(np.uint8), ALIGNMENT, "the weights")
    file.readinto(weights.data)
    if zlib.crc32(weights.data, zlib.crc32(encoded)) != checksum:
        raise damaged
    try:
        header = msgspec.msgpack.decode(encoded, type=_Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise damaged from None
    if not header.code.entries:
        raise damaged
    if header.device is None:
        return header, Program(header.code, weights)
    from opsched.vdevice import storage  # a CPU's model does not wait for this import

    try:
        device, instructions = storage.from_bytes(header.device)
    except Error as error:
        raise type(error)(f"cannot load {path}: {error}") from None
    code = header.code
    vpes = {0, *code.issued, *(vpe for entry in code.entries for vpe in entry.vpes)}
    used = {position for positions in code.issued.values() for position in positions}
    if vpes - {*range(len(device.vpes))} or used - {*range(len(instructions))}:
        raise damaged
    return header, Program(code, weights, device=device, instructions=instructions)


def _native(path: Path, header: _Header) -> Native:
    if missing := set(header.features) - host.features():
        reason = f"it was built for {', '.join(sorted(missing))}, which this machine lacks"
    else:
        try:
            pool = Library.from_image(header.pool) if header.pool else None
            return Native(Library.from_image(header.library), pool, frozenset(header.features))
        except Error as error:  # an older C library, for example
            reason = str(error).splitlines()[0]
    try:
        return build(header.code, simulated=header.device is not None)
    except Error as error:
        raise Error(f"cannot load {path}: {reason}, and rebuilding it failed\n{error}") from None
