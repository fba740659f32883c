"""Puts a C project into a folder, in place of the last one and of nothing else."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from opsched.emit.export import project
from opsched.emit.freestanding import Sample
from opsched.emit.program import Program
from opsched.errors import Error
from opsched.runtime.atomic import taking_turns, write_atomically, write_together

MANIFEST = ".opsched-export"
"""Lists the files of the last export, which are the only ones that the next may replace."""


def export(
    program: Program,
    folder: Path,
    threads: int | None = None,
    *,
    name: str | None = None,
    samples: Sequence[Sample] | None = None,
    extras: Mapping[str, bytes] | None = None,
) -> None:
    """`extras` are further files. See `project` for the rest."""
    files = {**project(program, threads, name, samples), **(extras or {})}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with taking_turns(folder):
            _replace(folder, files)
    except OSError as error:
        raise Error(f"cannot export to {folder}: {error.strerror}") from None


def _replace(folder: Path, files: Mapping[str, bytes | memoryview]) -> None:
    manifest = folder / MANIFEST
    present = {path.name for path in folder.iterdir()}
    earlier = present & set(manifest.read_text().split()) if MANIFEST in present else set()
    if clashes := sorted(present & files.keys() - earlier):
        raise Error(
            f"cannot export to {folder}: that would replace {', '.join(clashes)}, "
            "which opsched did not write\n  try: an empty folder"
        )
    # The list comes first, so that an interrupted export can be repeated.
    write_atomically(manifest, _lines(earlier | files.keys()))
    contents = {folder / name: [content] for name, content in files.items()}
    write_together(contents, replacing={folder / name for name in earlier})
    if earlier - files.keys():
        write_atomically(manifest, _lines(files))


def _lines(names: Iterable[str]) -> list[bytes]:
    return [f"{name}\n".encode() for name in sorted(names)]
