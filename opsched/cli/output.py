"""What commands print and write. A file is written whole, and never over one that is read."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from opsched.errors import Error
from opsched.runtime.atomic import write_atomically


class Report:
    """A command's results, as text for people and as the members of one JSON object."""

    def __init__(self, *, as_json: bool = False) -> None:
        self._as_json, self._texts, self._facts = as_json, list[str](), dict[str, object]()

    def add(self, text: str, /, **facts: object) -> None:
        self._texts += [text] * bool(text)
        self._facts |= facts

    def print(self) -> None:
        print(self._text(as_json=self._as_json), end="")

    def write(self, path: Path) -> None:
        write_file(path, self._text(as_json=path.suffix.lower() == ".json").encode())

    def _text(self, *, as_json: bool) -> str:
        texts = [json.dumps(_strict(self._facts), indent=2)] if as_json else self._texts
        return "".join(f"{text}\n" for text in texts)


def _strict(value: object) -> object:
    """JSON has no NaN or infinity, so those become strings."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def check_destination(path: Path, suffixes: Sequence[str], read: Iterable[Path]) -> None:
    """Refuses, before the work, a file that could not be written after it."""
    if suffixes and path.suffix.lower() not in suffixes:
        raise Error(f"cannot write {path}\n  try: a name that ends in {', '.join(suffixes)}")
    if path.is_dir():
        raise Error(f"cannot write {path}: it is a folder")
    if path.exists() and any(other.exists() and path.samefile(other) for other in read):
        raise Error(f"cannot write {path}: this command reads it\n  try: another name")
    check_folder(path.parent)


def check_folder(folder: Path) -> None:
    """It is there, or can be made."""
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise Error(f"cannot write in {folder}: {nearest} is not a folder that you can write in")


def write_file(path: Path, content: bytes | memoryview) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, [content])
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
