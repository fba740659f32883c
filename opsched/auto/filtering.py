"""When a sliding sum of products takes Winograd's algorithm, and how its stages are scheduled."""

from collections.abc import Mapping
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.dots import BYTES_A_CYCLE, Dot, dots_for, issue_dots, pack_panels
from opsched.auto.tiles import pack_as_panels
from opsched.auto.tiling import default_tiling, opened_tiling
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import cast
from opsched.dsl.expr import Slot, loads_in
from opsched.dsl.index import Axis
from opsched.dsl.tensor import Definition
from opsched.schedule.winograd import Filtering
from opsched.vdevice.device import Processor

_TRANSFORM_CYCLES = 4
"""For one vector of a patch, on its way in or out."""

_BLOCKS = 8
"""Enough to share out, so that each may transform its own data."""


@dataclass(frozen=True, slots=True)
class _Work:
    """One image's. A symbolic batch is planned as 1, where reusing the weights is hardest."""

    found: Filtering
    lanes: int

    def tiles(self, tile: int) -> int:
        images = ix.product(axis.extent for axis in self.found.images)
        across = ix.product(ix.ceildiv(axis.extent, tile) for axis in self.found.places)
        return int(max(images.low, 1)) * access.typical(across)

    def cycles(self, tile: int, element: int) -> float:
        """A tile of 1 stands for the direct sum."""
        found, tiles = self.found, self.tiles(tile)
        channels, filters = access.points(found.channels), access.points(found.filters)
        vectors = -(-filters // self.lanes)
        points = (tile + found.size - 1) ** 2
        multiplying = points * channels * vectors * max(tiles, 2) / 2
        streaming = points * channels * filters * element / BYTES_A_CYCLE
        both = max(multiplying, streaming) + min(multiplying, streaming) / 4
        moved = points * tiles * (-(-channels // self.lanes) + vectors) * (tile > 1)
        return both + moved * _TRANSFORM_CYCLES


def allowed_tiles(found: Filtering, processor: Processor) -> list[int]:
    if len(found.filters) != 1 or not found.channels:
        return []
    return [] if found.is_integer and _dot(found, processor) is None else found.tiles


def best_tile(found: Filtering, definition: Definition, processor: Processor) -> int | None:
    """None if the direct sum is about as fast, since that rounds less."""
    lanes = access.lanes(definition, processor)
    element = dtypes.byte_size(found.dtype)
    if not allowed_tiles(found, processor) or access.points(found.channels) < lanes:
        return None
    work = _Work(found, lanes)
    tile = min(found.tiles, key=lambda t: work.cycles(t, element))
    return tile if work.cycles(tile, element) < 0.8 * work.cycles(1, element) else None


def _dot(found: Filtering, processor: Processor) -> Dot | None:
    """For the transformed integers, unless the bytes themselves have a faster one."""
    rows = access.points(found.places)
    bytes_ = (cast(found.data, "int32"), cast(found.weight, "int32"))
    halves = (cast(Slot("transformed", found.dtype), "int32"),) * 2
    direct, dot = (next(iter(dots_for(a, b, rows, processor)), None) for a, b in (bytes_, halves))
    if dot is None or direct is None or direct.depth > dot.depth:
        return None
    left = ix.mod(found.channels[-1].extent, dot.depth), ix.mod(found.filters[0].extent, dot.lanes)
    return dot if all(rest is ix.ZERO for rest in left) else None


def schedule_filtering(
    writer: Writer,
    symid: str,
    found: Filtering,
    tile: int,
    tail: tuple[str, Mapping[Axis, Axis]] | None,
) -> str:
    """Returns the stage that reads the data."""
    definition, processor = writer[symid].definition, writer.processor
    dot = _dot(found, processor) if found.is_integer else None
    lanes = access.lanes(definition, processor) if dot is None else dot.lanes
    made = writer.apply("winograd", symid, tile=tile)
    patch, rows, data, _, products, half = (writer.schedule.producers[t].id for t in made)
    host, axes = tail or (symid, {axis: axis for axis in definition.axes})
    by_filter = axes[found.filters[0]]
    # Lanes stored far apart, one by one, would each evict the line of the next.
    apart = by_filter is not access.moving(writer[host].definition.axes)[-1]
    if apart:
        local = symid if tail else writer.add("cache_write", symid, "local")
    elif tail is not None:
        writer.apply("compute_inline", symid)

    a, b, row, column = writer[products].definition.axes
    depth = access.points(found.channels)
    tiling = default_tiling(row.extent, column.extent, depth, lanes, processor, packs=False)
    shape = row.extent, column.extent, depth
    tiling = opened_tiling(writer, symid, tiling, shape, lanes, only=("height", "width", "ahead"))
    bytes_a_tile = access.points((a, b)) * depth * dtypes.byte_size(found.dtype)
    fitting = access.cache_bytes(processor, 2) // 2 // bytes_a_tile // tiling.height
    block = tiling.height * max(fitting, 4)
    count = _Work(found, lanes).tiles(tile)
    by_blocks = count >= _BLOCKS * block
    # Weights that stay near are cheaper to read again than data is to pass between threads.
    near = bytes_a_tile * access.points(found.filters) <= 8 * access.cache_bytes(processor, 2)
    if not by_blocks and near and count >= _BLOCKS * tiling.height:
        by_blocks, block = True, 2 * tiling.height
    by_blocks = writer.choose(symid, "by_blocks", "kernel", "Winograd", by_blocks)
    tall = block // tiling.height if by_blocks else 2 * _BLOCKS
    block = tiling.height * writer.choose(
        symid, "patches", "kernel", "Winograd", tall, lambda: (1, 2, 4, 8, 16, 32)
    )

    (yo, yi), (xo, xi) = (writer.split(host, axes[place], tile) for place in found.places)
    panel, lane = writer.split(host, by_filter, tiling.width)
    tiles = [*(axes[axis] for axis in access.moving(found.images)), yo, xo]
    writer.order(host, [*tiles, panel, yi, xi, lane])
    blocks, each = writer.split(host, writer.fuse(host, tiles), block)
    if apart:
        writer.order(host, [blocks, panel, each, lane, yi, xi])
        writer.apply("unroll", host, yi)
        writer.apply("vectorize", host, xi)
        at = [*map(id, definition.axes)].index(id(found.filters[0]))
        *_, y, x, f = writer.lay_out(local, lambda i: [*i[:at], *i[at + 1 :], i[at]])
        writer.apply("compute_at", local, writer[host], each)
        _unrolled(writer, local, [y], x, f)
    else:
        _unrolled(writer, host, [blocks, panel, each, yi], xi, lane)
    for loop in access.moving([blocks] if by_blocks else [blocks, panel]):
        writer.apply("parallel", host, loop)

    _, i, b_half, filters = writer[half].definition.axes
    writer.apply("compute_at", half, writer[host], each)
    _unrolled(writer, half, [b_half], i, filters)

    reducing = writer[products].definition.reduce_axes
    read = next(x for x in loads_in(*writer[products].definition.values) if column in x.vars)
    order = [column, a, b, *reducing]
    if dot is None:
        packed = pack_as_panels(writer, products, read, order, column, tiling.width)
    else:
        packed = pack_panels(writer, products, order, column, tiling.width, dot)
    if tiling.ahead:
        writer.apply("prefetch", host, packed, panel, 1)
    writer.apply("compute_at", products, writer[host], panel)
    down, row = writer.split(products, row, tiling.height)
    if dot is None:
        _unrolled(writer, products, [down, *reducing], row, column)
    else:
        issue_dots(writer, products, [down, *reducing], row, column, dot)

    line = max(processor.cache_line, processor.vector_bytes) // dtypes.byte_size(found.dtype)
    a, b, t, *channels = writer[data].definition.axes
    piece, lane = writer.split(data, channels[-1], line)
    _unrolled(writer, data, [t, *channels[:-1], piece, a], b, lane)
    if by_blocks:
        writer.apply("compute_at", data, writer[host], blocks)
    else:
        writer.apply("parallel", data, t)
    _, a, j, *channels = writer[rows].definition.axes
    writer.apply("compute_at", rows, writer[data], piece)
    _unrolled(writer, rows, [j], a, channels[-1])
    _, i, _, *channels = writer[patch].definition.axes
    writer.apply("compute_at", patch, writer[rows], j)
    _unrolled(writer, patch, [], i, channels[-1])
    return patch


def _unrolled(writer: Writer, symid: str, outer: list[Axis], rows: Axis, lanes: Axis) -> None:
    writer.order(symid, [*outer, rows, lanes])
    writer.apply("unroll", symid, rows)
    writer.apply("vectorize", symid, lanes)
