"""Cutting a portion of an operator into the pieces that become tasks, and what each must follow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opsched.dsl.tensor import Tensor
from opsched.graph.tasks.costs import Cost
from opsched.graph.tasks.grids import Grid, Ranges, best_grid, grids, piece, pieces, sides_of
from opsched.graph.tasks.operators import Operator
from opsched.lower.ir import Box
from opsched.lower.portions import meet

_UNEVEN = 1.15
"""For fewer waits, the largest task may be so many times as large as it has to be."""

_RELOADED = 0.15
"""The share by which its traffic may grow if a product has more tasks than vPEs."""

_COMPARED = 12
"""Grids whose waits are counted."""


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """Part of an operator of the op-block at the position `block`, for any of `vpes`.

    Pieces of one `wave` need nothing of each other. They may be cut further along `loops`.
    """

    operator: Operator
    ranges: Ranges
    vpes: tuple[int, ...]
    block: int
    wave: int = 0
    loops: tuple[int, ...] = ()

    @property
    def cost(self) -> Cost:
        return self.operator.cost_of(self.ranges)

    @property
    def extents(self) -> list[int]:
        """Of what may be cut."""
        spans = enumerate(self.ranges)
        return [stop - start if n in self.loops else 1 for n, (start, stop) in spans]

    def loads(self, grid: Grid) -> int:
        """The bytes of what is held during a loop. Each task of that loop loads them again."""
        spans = [stop - start for start, stop in self.ranges]
        held = enumerate(self.operator.held)
        return sum(size * math.prod([*spans[:n], *grid[n:]]) for n, size in held if size)

    def cut(self, grid: Grid) -> list["Piece"]:
        own = pieces(self.ranges, grid)
        return [Piece(self.operator, r, self.vpes, self.block, self.wave) for r in own]


class Ledger:
    """Takes pieces in an order in which they can run. Each gets the positions of its `sources`:
    the pieces that write an element which it may read."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.sources: list[list[int]] = []
        self._writers: dict[Tensor, list[tuple[int, Box]]] = {}

    def sources_of(self, operator: Operator, ranges: Ranges) -> set[int]:
        boxes = operator.boxes(ranges)
        return {
            n
            for tensor in operator.reads
            for n, box in self._writers.get(tensor, ())
            if meet(box, boxes.get(tensor, ()))
        }

    def add(self, added: Sequence[Piece]) -> None:
        for new in added:
            self.sources.append(sorted(self.sources_of(new.operator, new.ranges)))
            boxes = new.operator.boxes(new.ranges)
            for tensor in new.operator.made:
                self._writers.setdefault(tensor, []).append(
                    (len(self.pieces), boxes.get(tensor, ()))
                )
            self.pieces.append(new)


def even_grid(portion: Piece, parts: int) -> Grid:
    """For tasks that all end before any reader starts."""
    extents = portion.extents
    options = grids(extents, parts, len(extents))
    return best_grid(extents, options, outermost=not portion.operator.plain)


def local_grid(portion: Piece, parts: int, ledger: Ledger) -> Grid:
    """One that loads little again, is nearly even, and whose tasks have the fewest sources."""
    extents, coarse = portion.extents, even_grid(portion, min(parts, len(portion.vpes)))
    limit = portion.loads(coarse) + portion.cost.traffic * _RELOADED

    def frugal(loops: int) -> Iterator[Grid]:
        return (grid for grid in grids(extents, parts, loops) if portion.loads(grid) <= limit)

    even = best_grid(extents, frugal(len(extents)), outermost=not portion.operator.plain)
    most = math.prod(sides_of(extents, even)) * _UNEVEN
    options = [g for g in frugal(2) if math.prod(sides_of(extents, g)) <= most]
    # Those that cut some loop the finest differ the most from each other.
    finest = sorted(options, key=lambda grid: -max(grid, default=1))[:_COMPARED]

    def cost(grid: Grid) -> tuple[int, int, int]:
        middle = tuple(piece(span, n, n // 2) for span, n in zip(portion.ranges, grid, strict=True))
        sides = sides_of(extents, grid)
        return len(ledger.sources_of(portion.operator, middle)), math.prod(sides), max([1, *sides])

    return min([even, *finest], key=cost)
