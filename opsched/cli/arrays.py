"""Arrays in .npy and .npz files, and which of a function's arguments each file is."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opsched.cli.output import Report, check_destination, write_file
from opsched.dsl.dtypes import to_numpy
from opsched.emit.program import Argument
from opsched.emit.signature import describe
from opsched.errors import Error, ShapeError
from opsched.graph.naming import did_you_mean
from opsched.runtime.arguments import as_input
from opsched.runtime.buffers import Array

Named = tuple[str | None, Path]
"""A file, and the argument that the user named for it."""

_SIGNATURES = (np.lib.format.MAGIC_PREFIX, b"PK")


def named_files(texts: Sequence[str], arguments: Sequence[Argument], role: str) -> list[Named]:
    """Each text is `FILE` or `NAME=FILE`. Either part may hold a `=` of its own."""
    names, files = [argument.name for argument in arguments], list[Named]()
    for text in texts:
        name = max((n for n in names if text.startswith(f"{n}=")), key=len, default=None)
        if name is not None:
            files.append((name, Path(text.removeprefix(f"{name}="))))
        elif "=" in text and not Path(text).exists() and not _folder_explains(text):
            raise _unknown(text.partition("=")[0], names, role)
        else:
            files.append((None, Path(text)))
    return files


def _folder_explains(text: str) -> bool:
    return "=" not in Path(text).name and Path(text).parent.is_dir()


def _unknown(name: str, names: Sequence[str], role: str, where: str = "") -> Error:
    return ShapeError(
        f"{where}the model has no {role} {name!r}\n  try: {did_you_mean(name, names)}"
    )


def read_inputs(files: Sequence[Named], arguments: Sequence[Argument]) -> list[Array]:
    """In the function's order. Arrays without a name fill the gaps between those with one."""
    names = [argument.name for argument in arguments]
    named: dict[str, tuple[Array, Path]] = {}
    unnamed = []
    for chosen, path in files:
        for name, array in _arrays(path, chosen, names):
            if name is None:
                unnamed.append((array, path))
            elif name not in names:
                raise _unknown(name, names, "input", f"{path}: ")
            elif name in named:
                raise ShapeError(f"both {named[name][1]} and {path} give the input {name!r}")
            else:
                named[name] = array, path
    gaps, count = [name for name in names if name not in named], len(named) + len(unnamed)
    if count > len(names):
        raise ShapeError(f"{count} arrays are given, for the inputs {_listed(arguments)}")
    named |= zip(gaps, unnamed, strict=False)
    if missing := [argument for argument in arguments if argument.name not in named]:
        raise ShapeError(f"no file gives {_listed(missing)}\n  try: NAME=FILE.npy, or a .npz file")
    return [_checked(argument, *named[argument.name]) for argument in arguments]


def _listed(arguments: Sequence[Argument]) -> str:
    more = f" and {len(arguments) - 6} more" * (len(arguments) > 6)
    return ", ".join(map(describe, arguments[:6])) + more or "(none)"


def _arrays(path: Path, chosen: str | None, names: Sequence[str]) -> list[tuple[str | None, Array]]:
    try:
        with path.open("rb") as file:
            if not file.peek().startswith(_SIGNATURES):
                raise ValueError("it is neither a .npy nor a .npz file")
            loaded = np.load(file)
            if isinstance(loaded, np.ndarray):
                return [(chosen, loaded)]
            members = dict(loaded)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file raises many kinds, in zipfile, zlib and tokenize
        raise Error(f"cannot read {path}: it is damaged, or no file of arrays ({error})") from None
    for name in (name for name, value in members.items() if not isinstance(value, np.ndarray)):
        raise Error(f"cannot read {path}: {name!r} in it is not an array")
    if chosen is None:  # np.savez numbers the arrays that it is given without names
        return [
            (None if n == f"arr_{k}" and n not in names else n, members[n])
            for k, n in enumerate(members)
        ]
    if len(members) != 1 and chosen not in members:
        raise Error(f"{path} has {len(members)} arrays, and none is called {chosen!r}")
    return [(chosen, members.get(chosen, next(iter(members.values()))))]


def _checked(argument: Argument, array: Array, path: Path) -> Array:
    """What can be refused before the wait for the compiler."""
    if array.dtype == "V2" and argument.dtype == "bfloat16":  # .npy has no name for it
        array = array.view(to_numpy(argument.dtype))
    sizes = zip(argument.shape, array.shape, strict=False)
    if array.ndim != len(argument.shape) or any(type(a) is int and a != b for a, b in sizes):
        raise ShapeError(f"{path} has shape {array.shape}, and is given for {describe(argument)}")
    try:
        return as_input(argument, array)
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from None


def destinations(
    texts: Sequence[str], arguments: Sequence[Argument], read: Sequence[Path]
) -> dict[Path, list[str]]:
    """The outputs for each file. With no name, a .npz takes all, and .npy files go in order."""
    files = named_files(texts, arguments, "output")
    for _, path in files:
        check_destination(path, (".npy", ".npz"), read)
    names, found = [argument.name for argument in arguments], dict[Path, list[str]]()
    chosen = {name for name, _ in files}
    gaps = [name for name in names if name not in chosen]
    unnamed = sum(name is None and not _is_archive(path) for name, path in files)
    if unnamed and unnamed != len(gaps):
        raise Error(
            f"there must be a .npy file for each of {_listed(arguments)}, not {unnamed}\n"
            "  try: -o FILE.npz for all, or -o NAME=FILE.npy for one"
        )
    for name, path in files:
        if not _is_archive(path) and any(path.resolve() == other.resolve() for other in found):
            raise Error(f"{path} can hold only one output\n  try: a .npz file")
        own = [name] if name else names if _is_archive(path) else [gaps.pop(0)]
        found[path] = list(dict.fromkeys([*found.get(path, []), *own]))
    return found


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def write_outputs(
    files: Mapping[Path, Sequence[str]], outputs: Mapping[str, Array], report: Report
) -> None:
    """To their `destinations`."""
    for path, names in files.items():
        write_arrays(path, {name: outputs[name] for name in names})
    report.add("\n".join(f"Wrote {path}" for path in files), files=list(map(str, files)))


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    content = io.BytesIO()
    if _is_archive(path):
        # Not np.savez, to which an array called `file` would be the file.
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    else:
        np.save(content, next(iter(arrays.values())))
    write_file(path, content.getbuffer())
