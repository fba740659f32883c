"""Scheduling a contraction as register tiles over packed panels, inside its element-wise tail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.auto.contractions import Contraction, find_contraction
from opsched.auto.digits import combined, unflattened
from opsched.auto.inlining import constants
from opsched.auto.loops import PARALLEL_WORK, pack, share_out, uses_threads
from opsched.auto.strips import is_enough
from opsched.auto.tiling import Tiling, band_tiles, default_tiling, opened_tiling
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import loads_in
from opsched.dsl.index import ONE, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.schedule.domains import over

_SHORT_LOOP, _LONG_LOOP = 16, 64
_MANY_TILES, _ROWS_AHEAD = 8, 16
_DEEP, _LARGE = 128, 1 << 16
"""The terms of a sum, and the elements of an operand."""


@dataclass(frozen=True, slots=True, eq=False)
class Band:
    """Loops of a `host`: one over bands of rows, and the one in which panels are packed."""

    host: str
    rows: Axis
    panels: Axis


def spare_single_rows(writer: Writer) -> None:
    """Gives a product that packs a large operand at each call a version for one row, with no copy.

    The other then ends with a copy of its result, which a deep product does not notice. Neither
    could have bands, so a block that has other reductions, as attention does, is left alone.
    """
    schedule = writer.schedule
    sums = [s for s in schedule.stages if s.definition.combiner and s.id not in schedule.scans]
    sized = [[axis for axis in stage.roots if not axis.extent.is_constant] for stage in sums]
    if not any(len(axes) == 1 for axes in sized):
        return
    known = constants(schedule)
    products = [find_contraction(stage.definition, schedule.facts, known) for stage in sums]
    for stage, symbolic, found in zip(sums, sized, products, strict=True) if all(products) else ():
        if found is None or found.has_weights or len(symbolic) != 1:
            continue
        if [*map(id, found.rows)] != [id(symbolic[0])] or symbolic[0].extent.low > 1:
            continue
        depth = access.points(stage.definition.reduce_axes)
        large = depth >= _DEEP and access.points(stage.roots) >= access.points(symbolic) * _LARGE
        if writer.choose(stage.id, "single_row", "kernel", "register tiles", large):
            with writer.if_allowed():
                writer.apply("specialize", stage.id, symbolic[0], 1)


def schedule_tiles(
    writer: Writer,
    symid: str,
    found: Contraction,
    tail: tuple[str, Mapping[Axis, Axis]] | None,
    *,
    inside: Band | None = None,
    banded: bool = False,
    gathers: bool = False,
) -> Band | None:
    """`tail` is the stage that alone reads it, with that stage's axis for each of its own.

    It may go `inside` another's band. If `banded`, it returns one for what computes its own rows.
    If it `gathers`, the rows' operands are first copied into matrices, as in im2col.
    """
    definition = writer[symid].definition
    lanes, depth = access.lanes(definition, writer.processor), access.points(definition.reduce_axes)
    rows = ix.product(axis.extent for axis in found.rows)
    sizes = (dtypes.byte_size(x.dtype) for x in loads_in(*found.values) if found.column in x.vars)
    tiling = default_tiling(
        rows,
        found.column.extent,
        depth,
        lanes,
        writer.processor,
        packs=not found.has_weights,
        bytewise=sum(sizes) == 1,
    )
    host, axes = tail or (symid, {axis: axis for axis in definition.axes})
    tile = symid if tail else writer.add("cache_write", symid, "local")
    threaded = uses_threads(writer, symid, access.points(found.digits) * depth >= 8 * PARALLEL_WORK)
    if banded:
        tiling = replace(tiling, block=band_tiles(tiling, depth, lanes, writer.processor))
    tiling = opened_tiling(writer, symid, tiling, (rows, found.column.extent, depth), lanes)
    batch, blocks, groups, down, tile_loop = host_loops(writer, host, axes, found, tiling, banded)
    group_loop, band = groups[-1], None
    tasks = [*batch, *blocks, *groups, *(down if found.has_weights else ())]
    stored = access.points((*found.batch, *found.panels, found.column)) * depth
    cached = (
        stored * writer.processor.vector_bytes
        <= lanes * access.cache_bytes(writer.processor, 2) // 2
    )
    if batch and down and found.has_weights and cached and down[0].extent.high >= _MANY_TILES:
        # Each thread then keeps to its own rows, as it does in the layers before and after.
        tasks = [*blocks, *down]
        writer.apply("reorder", host, *tasks, *batch, *groups)
        tile_loop = group_loop if tile_loop is down[0] else tile_loop
    if banded:
        tasks = batch if is_enough(batch, len(batch), 1, whole=False) else [*batch, *blocks]
        band = Band(host, blocks[0], tasks[-1])
    if inside is not None:
        writer.apply("compute_at", host, writer[inside.host], inside.rows)
    for loop in access.moving(tasks) if threaded and inside is None else ():
        writer.apply("parallel", host, loop)
    packing = inside or band or Band(host, group_loop, group_loop)

    *outer, row, column = as_matrix(writer, tile, definition.axes, found)
    reducing, run = reduction_order(writer, tile, column)
    longest = max(reducing, key=lambda axis: access.typical(axis.extent), default=column)
    if run and access.points(run) < _SHORT_LOOP and access.points([longest]) >= _LONG_LOOP:
        # The innermost loop must be long enough to repay starting it.
        reducing, run = [*(axis for axis in reducing if axis is not longest), longest], []
    for load in loads_in(*writer[tile].definition.values):
        if column in load.vars:
            own = [axis for axis in (*outer, *reducing) if axis in load.vars]
            at = sum(not axis.reduces for axis in own)
            own.insert(at, column)
            panel = pack_as_panels(writer, tile, load, own, column, tiling.width)
            if not found.has_weights:
                _pack_at_each_call(writer, panel, at, packing.host, packing.panels)
            elif tiling.ahead and group_loop.extent is not ONE and not (cached or found.time):
                writer.apply("prefetch", host, panel, group_loop, 1)
        elif gathers:
            own = [axis for axis in (*outer, row, *reducing) if axis in load.vars]
            _gather(writer, pack(writer, tile, load, own), threaded)
    writer.apply("compute_at", tile, writer[host], tile_loop)
    writer.order(tile, [*reducing, row, column])
    if len(run) > 1 and run[-1].extent.high < _SHORT_LOOP:
        reducing = [writer.fuse(tile, run)]
    if tiling.steps > 1:
        writer.apply("unroll", tile, writer.split(tile, reducing[-1], tiling.steps)[1])
    writer.apply("unroll", tile, row)
    writer.apply("vectorize", tile, column)
    return band


def host_loops(
    writer: Writer,
    host: str,
    axes: Mapping[Axis, Axis],
    found: Contraction,
    tiling: Tiling,
    banded: bool,
) -> tuple[list[Axis], list[Axis], list[Axis], list[Axis], Axis]:
    """Tiles the stage that stores the result.

    Returns its loops over the batch, blocks of rows, groups of panels and rows, and over tiles.
    """
    loops: dict[Axis, Axis] = {}
    for root, digits in found.digits.items():
        rest = axes[root]
        for digit in digits[:0:-1]:
            rest, loops[digit] = writer.split(host, rest, int(digit.extent))
        loops[digits[0]] = rest
    batch, rows, panels = (
        [loops[a] for a in part] for part in (found.batch, found.rows, found.panels)
    )
    column = loops[found.column]
    writer.order(host, [*batch, *panels, *rows, column])

    blocks: list[Axis] = []
    down: list[Axis] = []
    inside: list[Axis] = []
    if rows:
        outer, inner = writer.split(host, writer.fuse(host, rows), tiling.height)
        if banded or outer.extent.high > tiling.block:
            block, outer = writer.split(host, outer, tiling.block)
            blocks = [block]
        down, inside = [outer], [inner]
    group, lane = writer.split(host, column, tiling.width)
    across: list[Axis] = []
    if tiling.group > 1:
        group, panel = writer.split(host, group, tiling.group)
        across = [panel]
    tasks = [*batch, *blocks, *panels, group]
    writer.order(host, [*tasks, *down, *across, *inside, lane])
    writer.apply("vectorize", host, lane)
    return batch, blocks, [*panels, group], down, [*tasks, *down, *across][-1]


def as_matrix(
    writer: Writer, tile: str, roots: Sequence[Axis], found: Contraction
) -> tuple[Axis, ...]:
    """Gives the reduction the axes (time, batch..., panels..., row, column)."""

    def places(indices: list[Var]) -> list[Index]:
        given = dict(zip(roots, indices, strict=True))
        at: dict[Var, Index] = {}
        for root, digits in found.digits.items():
            at |= unflattened(given[root], digits)
        row = combined(tuple(at[axis] for axis in found.rows), found.rows)
        outer = [at[axis] for axis in (*found.batch, *found.panels)]
        return [*indices[: len(found.time)], *outer, row, at[found.column]]

    return writer.lay_out(tile, places)


def reduction_order(writer: Writer, tile: str, column: Axis) -> tuple[list[Axis], list[Axis]]:
    """The reduce axes, with those last along which the rows' operand is nearest to contiguous.

    Also the last of them that it walks like one axis.
    """
    definition = writer[tile].definition
    if definition.ordered:
        return list(definition.reduce_axes), []
    facts = over(writer[tile].roots, writer.schedule.facts)
    scalars = [load for load in loads_in(*definition.values) if column not in load.vars]
    places = [access.offset(load, facts) for load in scalars]
    place = max(places, key=lambda index: len(index.vars))

    def distance(axis: Axis) -> float:
        stride = ix.stride_of(place, axis)
        known = stride is not None and ix.only_sizes(stride) and axis.extent is not ONE
        return abs(access.typical(stride)) if known and stride is not None else float("inf")

    order = sorted(definition.reduce_axes, key=distance, reverse=True)
    return order, access.contiguous(places, order) if order else []


def pack_as_panels(
    writer: Writer,
    tile: str,
    value: Expr,
    axes: Sequence[Axis],
    column: Axis,
    width: int,
    depth: int = 0,
    **how: object,
) -> str:
    """Copies an operand with these axes, of which the column's stands for a panel's number.

    Each panel is one run of memory. The zeros past the last column let the last panel run the same
    tile as the others. With a `depth`, so many steps of the last axis lie together in each column.
    """
    panels, at = pack(writer, tile, value, axes, **how), [*map(id, axes)].index(id(column))

    def places(i: list[Var]) -> list[Index]:
        outer, lane = [*i[:at], i[at] // width, *i[at + 1 :]], ix.mod(i[at], width)
        if not depth:
            return [*outer, lane]
        return [*outer[:-1], i[-1] // depth, lane, ix.mod(i[-1], depth)]

    writer.lay_out(panels, places, pad_value=0)
    return panels


def _gather(writer: Writer, matrix: str, threaded: bool) -> None:
    *outer, last = writer[matrix].definition.axes
    if last.extent.is_constant:
        writer.apply("vectorize", matrix, last)
    share_out(writer, matrix, outer if threaded else ())


def _pack_at_each_call(writer: Writer, panel: str, at: int, host: str, loop: Axis) -> None:
    """A row of the source goes to all the panels that it crosses before the next is read."""
    stage = writer[panel]
    *axes, lane = stage.definition.axes
    writer.apply("compute_at", panel, writer[host], loop)
    facts = over(stage.roots, writer.schedule.facts)
    loads = loads_in(*stage.definition.values)
    if not any(access.is_scattered(access.offset(load, facts), lane) for load in loads):
        writer.order(panel, [axes[at], lane])
        source, schedule = loads[0].source, writer.schedule
        assert isinstance(source, Tensor)
        # A processor does not foresee short runs of long rows.
        large = access.points(axes[at:]) * lane.extent.high * dtypes.byte_size(source.dtype)
        far = large > access.cache_bytes(writer.processor, 2) and source not in schedule.producers
        if far and axes[-1] is not axes[at]:
            writer.apply("prefetch", panel, schedule.symids[source], axes[-1], _ROWS_AHEAD)
    writer.apply("vectorize", panel, lane)
