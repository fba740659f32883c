"""Cutting loops into a grid of tasks, and the tiling of a device's layer that suits one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.tile_search import best_tilings
from opsched.auto.devices.tiling import Model, Tiling
from opsched.errors import ScheduleError

_CONSIDERED = 24
"""Of the fastest tilings of a task, so many are compared by how evenly they share out."""


def _grids(extents: Sequence[int], parts: int) -> Iterator[tuple[int, ...]]:
    """A count of pieces for each loop, with no more than `parts` in all."""
    if not extents:
        yield ()
        return
    first, *rest = extents
    counts = {math.ceil(first / math.ceil(first / n)) for n in range(1, min(first, parts) + 1)}
    for count in sorted(counts, reverse=True):
        yield from ((count, *others) for others in _grids(rest, parts // count))


def best_grid(extents: Sequence[int], parts: int, *, outermost: bool) -> tuple[int, ...]:
    """That with the smallest largest task. Of equal ones it cuts the `outermost` loops, or else
    the longest, whose pieces are the least likely to read the same elements."""

    def cost(grid: tuple[int, ...]) -> tuple[int, int, int]:
        sizes = [math.ceil(extent / n) for extent, n in zip(extents, grid, strict=True)]
        return math.prod(sizes), math.prod(grid), 0 if outermost else sum(sizes)

    return min(_grids(extents, parts), key=cost)


def pieces(extent: int, count: int) -> list[tuple[int, int]]:
    """Starts and stops. The last piece is among the longest, as its last tile may be short."""
    return [(extent * n // count, extent * (n + 1) // count) for n in range(count)]


def shared_tiling(pipeline: Pipeline, parts: int, crowd: int) -> Tiling:
    """For a matrix that `parts` vPEs compute, of which a `crowd` share each DRAM channel."""
    whole = dict(pipeline.extents)
    sides = [whole["m"], whole["n"]]

    def sizes(grid: tuple[int, ...]) -> list[int]:
        return [math.ceil(side / count) for side, count in zip(sides, grid, strict=True)]

    # A task computes its area, and loads its two sides.
    grid = min(_grids(sides, parts), key=lambda g: 2 * math.prod(sizes(g)) + crowd * sum(sizes(g)))
    own = sizes(grid)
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
