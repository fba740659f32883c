"""Writes files so that a reader, a full disk or a kill at any moment sees all of one or none."""

import fcntl
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from opsched.errors import Error

PARTIAL = ".partial-"
"""Starts the name of a file that is being written. Only a kill leaves one behind."""

Pieces = Iterable[bytes | memoryview]


def save_file(path: Path, pieces: Pieces) -> None:
    """For a file that a user has asked for, and is told about if it cannot be written."""
    try:
        write_atomically(path, pieces)
    except OSError as error:
        raise Error(f"cannot save to {path}: {error.strerror}") from None


def write_atomically(path: Path, pieces: Pieces, *, durable: bool = True) -> None:
    """A `durable` file is on the disk before it replaces another, so a power cut is safe too."""
    write_together({path: pieces}, durable=durable)


def write_together(
    files: Mapping[Path, Pieces], *, durable: bool = True, replacing: Collection[Path] = ()
) -> None:
    """Replaces none of the files until all are written. Links are followed, and modes are kept.

    The files that it is `replacing` go before any new one appears, so that the two never mix.
    """
    partials: dict[Path, Path] = {}
    try:
        for path, pieces in files.items():
            if path.is_char_device() or path.is_fifo():  # it has no content to keep
                with path.open("wb") as file:
                    file.writelines(pieces)
                continue
            target = path if path in replacing else Path(os.path.realpath(path))
            # Not tempfile, whose files ignore the umask and so cannot be read by other users.
            partial = target.parent / f"{PARTIAL}{os.urandom(8).hex()}"
            with partial.open("xb") as file:
                partials[partial] = target
                with suppress(OSError):
                    shutil.copymode(target, partial)
                file.writelines(pieces)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
        for path in replacing:
            path.unlink()
        for partial, target in partials.items():
            partial.replace(target)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    """Waits for other writers of several files in a folder, whose files could mix with these."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        os.close(lock)
