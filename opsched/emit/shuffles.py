"""Reading lanes that are not adjacent by whole vectors and shuffles.

Processors shuffle cheaply within blocks of 16 bytes, or move whole blocks. Compilers seldom find
those steps in a shuffle that needs both, so they are written out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Checked, Load, Select, loads_in, walk
from opsched.dsl.index import Index, Var
from opsched.lower import ir
from opsched.lower.ir import Buffer, Store

if TYPE_CHECKING:
    from opsched.emit.vectors import Vectors

_BLOCK = 16
_SMALLEST = 4
"""The side of a square that is worth transposing."""

Column = tuple[Buffer, Index, Index, int]
"""A gather's buffer, first offset, stride and number of lanes."""


def _column(load: Load, lane: Var) -> Column | None:
    stride = ix.stride_of(load.indices[0], lane) if load.indices else None
    if stride is None or stride.high < 2:
        return None
    return ir.buffer_of(load), load.indices[0] - stride * lane, stride, int(lane.high) + 1


class Squares:
    """The gathers of consecutive stores that can be transposed in registers, and their names."""

    def __init__(self, stores: Sequence[Store]) -> None:
        found = _squares(stores) if len(stores) >= _SMALLEST else ()
        self.squares = {column: square for square in found for column in square}
        self.names: dict[Column, str] = {}

    def name(self, printer: "Vectors", load: Load) -> str | None:
        """The first gather of a square that is printed makes all of them."""
        column = _column(load, printer.lane) if self.squares else None
        if column not in self.squares or column is None:
            return None
        if column not in self.names:
            square = self.squares[column]
            self.names.update(zip(square, _transposed(printer, square), strict=True))
        return self.names[column]


def _squares(stores: Sequence[Store]) -> Iterator[list[Column]]:
    """Gathers that these stores surely make, in runs of as many adjacent ones as lanes."""
    written = ir.buffers_written(stores)
    found: dict[object, dict[int, Column]] = defaultdict(dict)
    unsure = set()
    for store in stores:
        for load in ir.read(store) if store.lane is not None else ():
            assert store.lane is not None
            if (column := _column(load, store.lane)) and column[0] not in written:
                buffer, first, stride, lanes = column
                found[buffer, first - first.offset, stride, lanes][first.offset] = column
                unsure |= {buffer} if load.dtype == "bool" or _is_lazy(store, load) else set()
    for columns in found.values():
        for start in sorted(columns):
            lanes = columns[start][3] if start in columns else 0
            if (
                lanes >= _SMALLEST
                and columns[start][0] not in unsure
                and all(start + n in columns for n in range(lanes))
            ):
                yield [columns.pop(start + n) for n in range(lanes)]


def _is_lazy(store: Store, load: Load) -> bool:
    choices = (part for part in walk(*store.values) if isinstance(part, Select | Checked))
    return load in set(loads_in(*(arm for choice in choices for arm in choice.children[1:])))


def _transposed(printer: "Vectors", square: Sequence[Column]) -> list[str]:
    """The names of a square's columns, made from its rows."""
    buffer, first, stride, lanes = square[0]
    rows = [printer.whole(Load(buffer, (first + stride * n + printer.lane,))) for n in range(lanes)]
    size = min(_BLOCK // dtypes.byte_size(buffer.dtype), lanes)
    for start in range(0, lanes, size):
        rows[start : start + size] = _zipped(printer, buffer, rows[start : start + size], 1, size)
    for start in range(size):
        rows[start::size] = _zipped(printer, buffer, rows[start::size], size, lanes)
    return rows


def _zipped(printer: "Vectors", buffer: Buffer, rows: list[str], unit: int, span: int) -> list[str]:
    """Transposes the squares of `unit` lanes in each `span` of these rows, by perfect shuffles."""
    lanes, half = printer.lanes, len(rows) // 2
    low = [
        start + step + side + n
        for start in range(0, lanes, span)
        for step in range(0, span // 2, unit)
        for side in (0, lanes)
        for n in range(unit)
    ]
    orders = low, [place + span // 2 for place in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [printer.shuffled(buffer.dtype, a, b, own) for a, b in pairs for own in orders]
    return rows


def every_second(printer: "Vectors", load: Load) -> str | None:
    """A load of stride 2 that is two blocks wide, from the two vectors that just cover its span."""
    lanes, size = printer.lanes, _BLOCK // dtypes.byte_size(load.dtype)
    if lanes != 2 * size:
        return None
    first = load.indices[0] - printer.lane
    a, b = (printer.whole(Load(load.source, (first + start,))) for start in (0, lanes - 1))
    order = [
        start + side + n
        for start in (0, size)
        for side in (0, lanes + 1)
        for n in range(0, size, 2)
    ]
    quarters = (
        f"({printer.unit.vector_type('float64', 4)}){printer.shuffled(load.dtype, a, b, order)}"
    )
    return (
        f"({printer.type_of(load)}){printer.shuffled('float64', quarters, quarters, (0, 2, 1, 3))}"
    )
