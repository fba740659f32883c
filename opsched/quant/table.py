"""The calibration table, and its file, which is TOML for people to read and edit."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np

from opsched.errors import Error, ShapeError
from opsched.graph.naming import did_you_mean
from opsched.quant.grids import Range
from opsched.runtime.atomic import save_file

_LARGEST = float(np.finfo(np.float32).max)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    ranges: dict[str, object] = {}
    skip: list[str] = []
    equalized: bool = False


@dataclass(frozen=True)
class Table:
    """`ranges` has the least and the greatest value to keep of each tensor, by symid.

    `skip` names the layers that stay float. If `equalized`, the ranges are those of the model after
    its channels were evened out.
    """

    ranges: Mapping[str, Range] = field(default_factory=dict)
    skip: tuple[str, ...] = ()
    equalized: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "ranges", {n: _checked(n, r) for n, r in self.ranges.items()})

    def check_fits(self, known: Collection[str]) -> None:
        for name in (name for name in self.ranges if name not in known):
            raise ShapeError(
                f"the table does not fit the model, which has no use for a range of {name!r}\n"
                f"  try: calibrating this model, or {did_you_mean(name, known)}"
            )

    def range_of(self, name: str) -> Range:
        if name not in self.ranges:
            raise ShapeError(
                f"the table does not fit the model: it has no range for {name!r}\n"
                "  try: calibrating this model"
            )
        return self.ranges[name]

    def __str__(self) -> str:
        lines = ["format = 1", f"equalized = {json.dumps(self.equalized)}", ""]
        lines += ["# Layers that stay float.", "skip = ["]
        lines += [*(f"    {_quoted(name)}," for name in self.skip), "]", ""]
        lines += ["# The least and the greatest value to keep of each tensor.", "[ranges]"]
        lines += [f"{_quoted(name)} = [{a!r}, {b!r}]" for name, (a, b) in self.ranges.items()]
        return "\n".join([*lines, ""])

    def save(self, path: str | os.PathLike[str]) -> None:
        save_file(Path(path), [str(self).encode()])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            file = msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), _File)
            return cls(file.ranges, tuple(file.skip), file.equalized)  # type: ignore[arg-type]
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.ValidationError, ShapeError) as error:
            raise ShapeError(f"{path} is not a calibration table: {error}") from None


def _quoted(name: str) -> str:
    plain = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in name)
    return f'"{"".join(plain)}"'


def _checked(name: str, pair: object) -> Range:
    """Six digits are more than an int8 needs, and a saved table then gives the same integers."""
    ends: list[Any] = list(pair) if isinstance(pair, tuple | list) else []
    numbers = all(isinstance(end, Real) and not isinstance(end, bool) for end in ends)
    if len(ends) == 2 and numbers and -_LARGEST <= ends[0] <= ends[1] <= _LARGEST:
        return float(f"{float(ends[0]):.6g}"), float(f"{float(ends[1]):.6g}")
    raise ShapeError(
        f"the range of {name!r} must be two finite numbers, the lesser first, not {pair!r}"
    )
