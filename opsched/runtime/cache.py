"""The on-disk cache of generated code and of the libraries built from it.

An entry's name is a hash of all it depends on, and it appears by an atomic rename. So no lock is
needed: processes that race do the same work, and a killed one leaves nothing that is read later.
"""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs

from opsched.errors import Error
from opsched.runtime import host
from opsched.runtime.atomic import write_atomically

_Record = TypeVar("_Record")


def directory() -> Path:
    chosen = os.environ.get("OPSCHED_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else _default_directory()


@cache
def _default_directory() -> Path:
    with suppress(OSError):
        path = platformdirs.user_cache_path("opsched", ensure_exists=True)
        if os.access(path, os.W_OK):
            return path
    # A read-only home, as in many containers, costs only the reuse between processes.
    path, owner = Path(tempfile.mkdtemp(prefix="opsched-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a forked child must leave it to its parent
            shutil.rmtree(path, ignore_errors=True)

    return path


def fingerprint(*parts: object) -> str:
    """A hash of strings, bytes, numbers, and lists and dicts of them."""
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]


def cached_file(name: str, produce: Callable[[], bytes]) -> Path:
    """The path of the entry with this name, which is produced if it is missing or damaged."""
    path = directory() / name
    # Loading a library that a power cut left short would crash, so each entry has a checksum.
    checksum = path.with_name(name + ".sum")
    with suppress(OSError):
        if checksum.read_bytes() == fingerprint(path.read_bytes()).encode():
            return path
    content = produce()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [content])
        write_atomically(checksum, [fingerprint(content).encode()])
    except OSError as error:
        raise Error(
            f"cannot write to the compile cache {path.parent}: {error.strerror}\n"
            "  try: set OPSCHED_CACHE_DIR to a folder that you may write to"
        ) from None
    return path


def cached_record(key: str, kind: Any, generate: Callable[[], _Record]) -> _Record:
    """What `generate` gave for this key, with this copy of opsched, on this kind of CPU."""
    name = fingerprint(key, own_sources(), sorted(host.features())) + ".code"
    path = cached_file(name, lambda: msgspec.msgpack.encode(generate()))
    record: _Record = msgspec.msgpack.decode(path.read_bytes(), type=kind)
    return record


@cache
def own_sources() -> str:
    """Changes when any file of opsched does. Sizes and times cost far less than contents."""
    files = []
    folders = [str(Path(__file__).parents[1])]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_file():
                    status = entry.stat()
                    files.append((os.fsencode(entry), status.st_size, status.st_mtime_ns))
                elif entry.is_dir() and entry.name != "__pycache__":
                    folders.append(entry.path)
    return fingerprint(sorted(files))
