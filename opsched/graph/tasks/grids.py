"""Cutting loops into a grid of tasks, and the tiling of a device's layer that suits one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product

from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.tile_search import best_tilings
from opsched.auto.devices.tiling import Model, Tiling
from opsched.errors import ScheduleError

_CONSIDERED = 24
"""Of the fastest tilings of a task, so many are compared by how evenly they share out."""


Ranges = tuple[tuple[int, int], ...]
"""A start and a stop for each loop."""

Grid = tuple[int, ...]
"""A count of pieces for each loop."""


def volume(ranges: Ranges) -> int:
    return math.prod(stop - start for start, stop in ranges)


def grids(extents: Sequence[int], parts: int, loops: int) -> Iterator[Grid]:
    """Those that cut at most so many `loops`, into no more than `parts` in all."""
    if not extents or not loops:
        yield (1,) * len(extents)
        return
    first, *rest = extents
    counts = {math.ceil(first / math.ceil(first / n)) for n in range(1, min(first, parts) + 1)}
    for count in sorted(counts, reverse=True):
        yield from ((count, *others) for others in grids(rest, parts // count, loops - (count > 1)))


def sides_of(extents: Sequence[int], grid: Grid) -> list[int]:
    """Of its largest piece."""
    return [math.ceil(extent / count) for extent, count in zip(extents, grid, strict=True)]


def best_grid(extents: Sequence[int], options: Iterable[Grid], *, outermost: bool) -> Grid:
    """That with the smallest largest task. Of equal ones it cuts the `outermost` loops, or else
    the longest, whose pieces are the least likely to read the same elements."""

    def cost(grid: Grid) -> tuple[int, int, int]:
        sides = sides_of(extents, grid)
        return math.prod(sides), math.prod(grid), 0 if outermost else sum(sides)

    return min(options, key=cost)


def piece(span: tuple[int, int], count: int, n: int) -> tuple[int, int]:
    """The last piece is among the longest, as its last tile may be short."""
    start, extent = span[0], span[1] - span[0]
    return start + extent * n // count, start + extent * (n + 1) // count


def pieces(ranges: Ranges, grid: Grid) -> list[Ranges]:
    pairs = zip(ranges, grid, strict=True)
    return list(product(*([piece(span, count, n) for n in range(count)] for span, count in pairs)))


def shared_tiling(pipeline: Pipeline, parts: int, crowd: int, letters: str) -> Tiling:
    """For a matrix that `parts` vPEs compute, of which a `crowd` share each DRAM channel.

    It is cut only along those of "m" and "n" that are among the `letters`.
    """
    whole = dict(pipeline.extents)
    sides = [whole["m"], whole["n"]]
    free = [whole[letter] if letter in letters else 1 for letter in "mn"]

    def time(grid: Grid) -> int:
        """A task computes its area, and loads its two sides."""
        return 2 * math.prod(own := sides_of(sides, grid)) + crowd * sum(own)

    grid = min(grids(free, parts, 2), key=time)
    own = sides_of(sides, grid)
    task = replace(pipeline, extents=tuple((whole | dict(zip("mn", own, strict=True))).items()))

    def cost(tiling: Tiling) -> float:
        tile = tiling.rows, tiling.columns
        largest = (
            min(math.ceil(math.ceil(side / size) / count) * size, side)
            for side, size, count in zip(sides, tile, grid, strict=True)
        )
        return Model(task, tiling).cost() * math.prod(largest)

    if not (ranked := best_tilings(task)[:_CONSIDERED]):
        raise ScheduleError("no tile of it fits the memories")
    return min(ranked, key=cost)
