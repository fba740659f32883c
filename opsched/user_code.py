"""Runs a user's Python file, and makes whatever it raises one message."""

import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import Any

from opsched.errors import Error

PYTHON_FILE = re.compile(r"(.*\.py)(?::(\w+))?", re.IGNORECASE | re.DOTALL)
"""How a user names a file, and perhaps one of its variables."""

_PREFIX = "opsched_file_"


def run_file(
    path: Path, source: bytes, given: Mapping[str, object] = MappingProxyType({})
) -> dict[str, Any]:
    """The file's variables, which start as `given`."""
    location = path.resolve()
    name = f"{_PREFIX}{hash(location):x}"
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(location))))
    vars(module).update(given, __name__=name, __file__=str(location))
    sys.modules[name] = module  # dataclasses look for it there
    with running(path):
        exec(compile(source, str(path), "exec"), vars(module))
    return vars(module)


def files_run() -> list[ModuleType]:
    """The modules that `run_file` has made, which no other process can import."""
    return [module for name, module in sys.modules.copy().items() if name.startswith(_PREFIX)]


@contextmanager
def running(path: Path) -> Iterator[None]:
    """For code of this file, which may import its neighbours and is blamed for what it raises."""
    sys.path.insert(0, folder := str(path.resolve().parent))
    try:
        with blaming(str(path)):
            yield
    finally:
        sys.path.remove(folder)


@contextmanager
def blaming(title: str) -> Iterator[None]:
    """Makes whatever a user's code raises one message, with the line if `title` is its file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines, text = [frame.lineno for frame in frames if frame.filename == title], str(error)
        if isinstance(error, SyntaxError) and error.filename == title:
            lines, text = [error.lineno], error.msg
        where = f"{title}:{lines[-1]}" if lines else title
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise Error(f"{where}: {kind}{text}") from error
