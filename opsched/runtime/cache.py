"""The on-disk cache of generated code and of the libraries built from it.

An entry's name is a hash of all it depends on, and it appears by an atomic rename. So no lock is
needed: processes that race do the same work, and a killed one leaves nothing that is read later.
Past its limit, the entries that have been unused for longest go.
"""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import platformdirs

from opsched.errors import Error
from opsched.runtime import host
from opsched.runtime.atomic import PARTIAL, write_atomically

_Record = TypeVar("_Record")

_DEFAULT_MEBIBYTES = 1024
_IN_USE_SECONDS = 1800
"""A build may still hold the path of an entry that was asked for so lately."""
_TRIMS = 16
"""How often the folder is measured, while as much as its limit is written."""
_BLOCK_BYTES = 4096
_ENTRY = re.compile(rf"([0-9a-f]{{32}}\.\w+|{re.escape(PARTIAL)}[0-9a-f]{{16}})(\.sum)?")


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
            with suppress(OSError):  # it may be another user's
                os.utime(checksum)
            return path
    limit, content = _limit(), produce()
    digest = fingerprint(content)
    # The digest is a random number, so processes need share no count of what they have written.
    if int(digest, 16) % (limit // _TRIMS + 1) < len(content) + 2 * _BLOCK_BYTES:
        with suppress(OSError):
            _trim(path.parent, limit)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [content], durable=False)
        write_atomically(checksum, [digest.encode()], durable=False)
    except OSError as error:
        raise Error(
            f"cannot write to the compile cache {path.parent}: {error.strerror}\n"
            "  try: set OPSCHED_CACHE_DIR to a folder that you may write to, and that has room"
        ) from None
    return path


def _limit() -> int:
    text = os.environ.get("OPSCHED_CACHE_MB") or str(_DEFAULT_MEBIBYTES)
    if not re.fullmatch("[0-9]{1,12}", text):
        raise Error(f"OPSCHED_CACHE_MB is a whole number of mebibytes, not {text!r}")
    return int(text) << 20


def _trim(folder: Path, limit: int) -> None:
    """It removes only files that are named as entries are, since the user chooses the folder."""
    used: dict[str, float] = {}
    sizes: dict[str, int] = {}
    with os.scandir(folder) as files:
        for file in files:
            if found := _ENTRY.fullmatch(file.name):
                with suppress(OSError):  # another process is trimming too
                    name, status = found[1], file.stat()
                    used[name] = max(used.get(name, 0), status.st_mtime)
                    sizes[name] = sizes.get(name, 0) + max(status.st_size, _BLOCK_BYTES)
    excess = sum(sizes.values()) - limit
    for name in sorted(used, key=used.__getitem__):
        if excess <= 0 or not _is_idle(used[name]):
            break
        checksum = folder / f"{name}.sum"
        with suppress(OSError):
            if checksum.exists() and not _is_idle(checksum.stat().st_mtime):
                continue  # it was asked for while the folder was listed
            checksum.unlink(missing_ok=True)
            (folder / name).unlink()
        excess -= sizes[name]


def _is_idle(last_use: float) -> bool:
    return time.time() - last_use > _IN_USE_SECONDS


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
                    files.append(f"{entry.path}/{status.st_size}/{status.st_mtime_ns}")
                elif entry.is_dir() and entry.name != "__pycache__":
                    folders.append(entry.path)
    return fingerprint(os.fsencode("\0".join(sorted(files))))
