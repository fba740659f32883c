"""What `opsched.sweep` returns: a table, its Pareto front, and their pictures and files."""

import csv
import io
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from opsched.errors import Error, UnsupportedError
from opsched.runtime.atomic import save_file
from opsched.runtime.tables import table
from opsched.tune.sweeps import rows as columns
from opsched.tune.sweeps.grid import Variant, spelled
from opsched.tune.sweeps.report import report
from opsched.tune.sweeps.rows import TITLES, Row, cell
from opsched.vdevice import VDevice
from opsched.viz.pages import render
from opsched.viz.scatter import Dot, Scatter

TABLES, PICTURES, PAGE = (".csv", ".json"), (".svg", ".png"), ".html"


class Sweep:
    """`rows` has a dict for each point, in the grid's order, and marks the front of `objectives`.

    `sizes` has the symbolic sizes that were used, and `resumed` counts the points from the store.
    """

    def __init__(
        self,
        title: str,
        variants: Sequence[Variant],
        rows: Sequence[Row],
        objectives: Sequence[str],
        sizes: Mapping[str, int],
        resumed: int,
    ) -> None:
        best = set(columns.on_front(rows, objectives))
        self.rows = [row | {"front": n in best} for n, row in enumerate(rows)]
        self.title, self.objectives, self.sizes = title, tuple(objectives), dict(sizes)
        self.resumed, self._variants = resumed, variants
        self.parameters = tuple(columns.parameter_columns(variants).values())

    def front(self, *objectives: str) -> list[Row]:
        """The rows that no other beats in these columns, best first in the first of them."""
        chosen = columns.numeric_columns(objectives or self.objectives, self.rows)
        best = (self.rows[n] for n in columns.on_front(self.rows, chosen))
        return sorted(best, key=lambda row: [columns.cost(row, column) for column in chosen])

    def best(self, *objectives: str, **limits: float) -> Row:
        """The best row in the first column, then in the next, that is no worse than the limits."""
        chosen = columns.numeric_columns(objectives or self.objectives, self.rows)
        able = list(filter(columns.is_candidate, self.rows))
        for name, limit in limits.items():
            (column,) = columns.numeric_columns(name, self.rows)
            if not isinstance(limit, int | float):
                raise Error(f"the limit of {name} is a number, not {limit!r}")
            most = columns.cost({column: limit}, column)
            able = [row for row in able if columns.cost(row, column) <= most]
        if not able:
            within = f" within {spelled(limits)}" * bool(limits)
            raise Error(f"no point of the sweep runs on its device{within}")
        return min(able, key=lambda row: [columns.cost(row, column) for column in chosen])

    def device(self, row: Row) -> VDevice:
        """The device of one of the rows, to use as a target."""
        if row not in self.rows:
            raise Error(f"this is no row of the sweep: {row!r}")
        device = self._variants[self.rows.index(row)].device
        if not isinstance(device, VDevice):
            raise Error(f"that point has no device: {device.message}")
        return device

    def label(self, row: Row) -> str:
        """The parameters that tell a row from the others."""
        return ", ".join(f"{name}={cell(name, row[name])}" for name in self.varied)

    @cached_property
    def varied(self) -> list[str]:
        first = self.rows[0]
        varied = [n for n in self.parameters if any(row[n] != first[n] for row in self.rows)]
        return varied or list(self.parameters)

    @property
    def axes(self) -> tuple[str, str]:
        """The columns across and up in a plot, unless others are chosen."""
        first, second, *_ = dict.fromkeys([*self.objectives, "cycles", "multipliers"])
        return second, first

    def plot(self, x: str | None = None, y: str | None = None) -> Scatter:
        """Two columns, with their own front. The default is the first objective over the second."""
        named = x or self.axes[0], y or self.axes[1]
        (x,), (y,) = (columns.numeric_columns(name, self.rows) for name in named)
        best = set(columns.on_front(self.rows, (x, y)))
        dots = [
            Dot(row[x], row[y], self.label(row), n in best)
            for n, row in enumerate(self.rows)
            if columns.is_candidate(row)
        ]
        if not dots:
            raise Error("there is nothing to plot: no point of the sweep runs on its device")
        return Scatter(self.title, TITLES.get(x, x), TITLES.get(y, y), dots)

    def to_dict(self) -> dict[str, Any]:
        """What its JSON file holds."""
        return {
            "title": self.title,
            "sizes": self.sizes,
            "parameters": list(self.parameters),
            "objectives": list(self.objectives),
            "rows": [{column: _plain(value) for column, value in row.items()} for row in self.rows],
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the table as .csv or .json, the report as .html, or the plot as .svg or .png."""
        kind = Path(path).suffix.lower()
        if kind in PICTURES:
            self.plot().save(path)
            return
        writers: dict[str, Callable[[], str]] = {
            ".csv": self._csv,
            ".json": self._json,
            PAGE: lambda: report(self),
        }
        if kind not in writers:
            known = ", ".join([*writers, *PICTURES])
            raise UnsupportedError(f"cannot save a sweep to {path}: it must end in one of {known}")
        save_file(Path(path), [writers[kind]().encode(errors="replace")])

    def _csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for line in (self.rows[0], *(row.values() for row in self.rows)):
            writer.writerow(map(_no_formula, line))
        return text.getvalue()

    def _json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    @property
    def caption(self) -> str:
        at = f" at {spelled(self.sizes)}" * bool(self.sizes)
        return (
            f"{self.title}{at}. Cycles and energy are modelled. "
            f"* marks the Pareto front of {', '.join(self.objectives)}."
        )

    def cells(self, rows: Sequence[Row]) -> list[list[str]]:
        """The table as people read it: its titles, then its rows. Reasons are left out."""
        shown = [*self.parameters, *TITLES, "front", "status"]
        return [shown, *([cell(name, row[name]) for name in shown] for row in rows)]

    def reasons(self) -> list[tuple[str, str]]:
        """Each reason for a failure, or for work on the host, after the points that have it."""
        found: dict[str, list[str]] = {}
        for row in (row for row in self.rows if row["reason"]):
            found.setdefault(cell("reason", row["reason"]), []).append(self.label(row))
        return [
            (first + f", and {len(others)} more" * bool(others), reason)
            for reason, (first, *others) in found.items()
        ]

    def __repr__(self) -> str:
        lines = self.cells(self.rows)
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        titles, *rest = ([*map(str.rjust, line[:-1], widths), line[-1]] for line in lines)
        return "\n".join([self.caption, table(titles, rest), *map(": ".join, self.reasons())])

    def _repr_html_(self) -> str:
        reasons = [[("points", "reason"), *own]] if (own := self.reasons()) else []
        tables = [self.cells(self.rows), *reasons]
        return render("display.html.j2", caption=self.caption, tables=tables)


def _plain(value: object) -> object:
    """JSON has no infinity, and a parameter may be any object."""
    is_finite = isinstance(value, float) and math.isfinite(value)
    return value if is_finite or isinstance(value, int | str | None) else repr(value)


def _no_formula(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
