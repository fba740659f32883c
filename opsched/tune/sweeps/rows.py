"""The columns of a sweep's table, and the row of a point."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import asdict

from opsched.errors import Error
from opsched.graph.naming import did_you_mean
from opsched.tune.executors import Failure
from opsched.tune.pareto import front
from opsched.tune.sweeps.grid import Variant
from opsched.tune.sweeps.measuring import Figures, multipliers, on_chip_bytes

Row = dict[str, Any]

TITLES = {
    "cycles": "modelled cycles",
    "device_cycles": "modelled cycles without host work",
    "energy_pj": "modelled energy (pJ)",
    "dram_bytes": "DRAM bytes",
    "utilisation": "utilisation",
    "on_chip_bytes": "on-chip bytes",
    "multipliers": "multipliers",
}
"""The columns that hold figures."""
NOTES = ("front", "status", "reason")
_ALIASES = {"latency": "cycles", "energy": "energy_pj", "memory": "on_chip_bytes"}
_MORE_IS_BETTER = ("utilisation",)


def parameter_columns(variants: Sequence[Variant]) -> dict[str, str]:
    """The column of each parameter, which is its name unless a column has that already."""
    names = dict.fromkeys(name for variant in variants for name in variant.parameters)
    return {name: f"parameter_{name}" if name in (*TITLES, *NOTES) else name for name in names}


def bare_row(variant: Variant, columns: Mapping[str, str]) -> Row:
    """With what is known before the model runs."""
    device = variant.device
    values = {**({} if isinstance(device, Failure) else device.parameters), **variant.parameters}
    row = {column: values.get(name) for name, column in columns.items()} | dict.fromkeys(TITLES)
    if not isinstance(device, Failure):
        row |= {"on_chip_bytes": on_chip_bytes(device), "multipliers": multipliers(device)}
    return row | {"front": False, "status": "ok", "reason": ""}


def filled(row: Row, found: Figures | Failure) -> Row:
    if isinstance(found, Failure):
        return row | {"status": found.kind, "reason": " ".join(found.message.split())}
    return row | asdict(found)


def is_candidate(row: Row) -> bool:
    """Whether it has figures, and its device does any of the work."""
    return row["status"] in ("ok", "partial")


def numeric(rows: Sequence[Row]) -> list[str]:
    """The figures, and the parameters that are numbers."""
    built = [row for row in rows if row["multipliers"] is not None]
    return [
        column
        for column in rows[0]
        if column in TITLES
        or (column not in NOTES and all(isinstance(row[column], int | float) for row in built))
    ]


def numeric_columns(names: str | Sequence[str], rows: Sequence[Row]) -> tuple[str, ...]:
    """The columns that a user's names mean."""
    known = numeric(rows)
    listed = [names] if isinstance(names, str) or not isinstance(names, Sequence) else names
    if not listed:
        raise Error(f"a front needs at least one column\n  try: {did_you_mean('', known)}")
    columns = [name if name in known else _ALIASES.get(str(name), name) for name in listed]
    for name in (name for name in columns if name not in known):
        raise Error(
            f"the table has no column of numbers named {name!r}\n  try: {did_you_mean(name, known)}"
        )
    return tuple(dict.fromkeys(columns))


def cost(row: Row, column: str) -> float:
    """Less is better."""
    value: float = row[column]
    return -value if column in _MORE_IS_BETTER else value


def on_front(rows: Sequence[Row], columns: Sequence[str]) -> list[int]:
    """The positions of the candidates that no other beats."""
    able = [n for n, row in enumerate(rows) if is_candidate(row)]
    return [able[n] for n in front([[cost(rows[k], column) for column in columns] for k in able])]


def cell(column: str, value: object) -> str:
    """As people read it."""
    if value is None:
        return ""
    if column == "front":
        return "*" if value else ""
    if column in TITLES:
        return f"{value:.1%}" if column == "utilisation" else f"{value:,.0f}"
    return "".join(c if c.isprintable() else "?" for c in str(value))
