"""Gives an export a name, so that several models can be linked into one program."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import structs

from opsched.emit.program import Code
from opsched.errors import Error

_NAME = re.compile(r"(?!opsched)[a-z](?:_?[a-z0-9]){0,31}", re.ASCII | re.IGNORECASE)
_INTERNAL = re.compile(r"^OPSCHED_INTERNAL \w+ (\w+)\(.*\{$", re.MULTILINE)
_PROTOTYPE = re.compile(r"^void (\w+)\(.*\);$", re.MULTILINE)
_IDENTIFIER = re.compile(r"\w+")
_IDENTIFIER_OR_TEXT = re.compile(
    r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+""", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Names:
    """What an export's files, macros and own symbols are called. With no name, it is `model`."""

    name: str | None = None

    def __post_init__(self) -> None:
        name = self.name
        if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise Error(
                f"cannot name an export {name!r}\n  try: up to 32 letters and digits, with single "
                'underscores between them, that start with a letter and not with "opsched"'
            )

    @property
    def stem(self) -> str:
        return self.name or "model"

    @property
    def header(self) -> str:
        return f"{self.name}_model.h" if self.name else "model.h"

    @property
    def macro(self) -> str:
        return f"{self.name.upper()}_MODEL" if self.name else "MODEL"

    @property
    def suffix(self) -> str:
        """For the symbols that start with opsched and belong to one model."""
        return f"_{self.name}" if self.name else ""


def prefixed(code: Code, names: Names) -> Code:
    """The code with the name before each function that one of its files defines for others."""
    if names.name is None:
        return code
    new = {symbol: f"{names.name}_{symbol}" for symbol in _shared_functions(code)}
    words = {word for text in code.sources.values() for word in _IDENTIFIER.findall(text)}
    if clashes := sorted(words & {*new.values()}):
        raise Error(
            f"cannot name this export {names.name}: its C already has a {clashes[0]}\n"
            "  try: another name"
        )
    entries = (structs.replace(e, symbol=f"{names.name}_{e.symbol}") for e in code.entries)
    sources = {file: _renamed(text, new) for file, text in code.sources.items()}
    return structs.replace(code, entries=tuple(entries), sources=sources)


def _shared_functions(code: Code) -> set[str]:
    found = {"opsched_host_plan", "opsched_host_run"}  # of a command stream
    for entry in code.entries:
        ends = ("plan", "run", *(f"run_vpe{vpe}" for vpe in entry.vpes))
        found |= {f"{entry.symbol}_{end}" for end in ends}
    externs = "\n".join(text for file, text in code.sources.items() if file.startswith("extern_"))
    declared = _PROTOTYPE.findall(code.sources.get("kernels.c", ""))
    found |= {*declared} & {*_IDENTIFIER.findall(externs)}
    return found.union(*map(_INTERNAL.findall, code.sources.values()))


def _renamed(text: str, new: Mapping[str, str]) -> str:
    return _IDENTIFIER_OR_TEXT.sub(lambda word: new.get(word[0], word[0]), text)
