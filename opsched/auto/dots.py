"""Scheduling an integer contraction as register tiles of the processor's dot products."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.auto.contractions import Contraction
from opsched.auto.loops import PARALLEL_WORK, pack, share_out, uses_threads
from opsched.auto.tiles import as_matrix, host_loops, pack_as_panels, reduction_order
from opsched.auto.tiling import Tiling, default_tiling, opened_tiling
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Apply, Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, Axis
from opsched.dsl.node import Expr
from opsched.dsl.sizes import value_near
from opsched.dsl.tensor import Definition
from opsched.dsl.value_ranges import fits
from opsched.vdevice.device import Processor
from opsched.vdevice.instruction import Instruction

_STEPS_A_CYCLE = 4
BYTES_A_CYCLE = 6
"""What a core's vector pipelines do together, and what memory gives it."""

_FEWEST_ROWS = 24
"""That repay interleaving at each call an operand which plain vectors could read as it is."""

_NO_DOT = "none"
_SYMBOLIC_STEPS = 8
_OPEN = ("height", "width", "block", "ahead")
_TASKS = 8
_FEWEST_TILES = 4
"""In a block of rows, for which all panels are read again."""


@dataclass(frozen=True, slots=True, eq=False)
class Dot:
    """An instruction that means `c[j] += sum(scalars[t] * vectors[j, t])`, and operands' types."""

    instruction: Instruction
    lanes: int
    depth: int
    scalars: str
    vectors: str


def _factors(definition: Definition) -> tuple[Expr, ...]:
    match definition.values:
        case (Apply("mul", args),) if definition.combiner and definition.combiner.is_sum:
            return args
    return ()


def _as_dot(item: Instruction) -> Dot | None:
    if not item.accumulates or item.parameters or any(o.strides for o in item.operands):
        return None
    meaning = item.definition
    casts = [f.args[0] for f in _factors(meaning) if isinstance(f, Apply) and f.op == "cast"]
    loads = {load.indices: load for load in casts if isinstance(load, Load)}
    match meaning.axes, meaning.reduce_axes:
        case (j,), (t,):
            place = t if t.extent is not ONE else next(iter(loads), (t,))[-1]
            if loads.keys() == {(place,), (j, place)}:
                types = loads[place,].dtype, loads[j, place].dtype
                return Dot(item, int(j.extent), int(t.extent), *types)
    return None


def _sides(definition: Definition, found: Contraction) -> tuple[Expr, Expr] | None:
    """The factor that all columns share, and the one that all rows do."""
    factors = _factors(replace(definition, values=found.values))
    if not factors or any(f.vars.isdisjoint(definition.reduce_axes) for f in factors):
        return None
    for shared, own in (factors, factors[::-1]):
        apart = own.vars.isdisjoint(found.rows) and found.column in own.vars
        if apart and shared.vars.isdisjoint((*found.panels, found.column)):
            return shared, own
    return None


def best_dot(writer: Writer, symid: str, found: Contraction) -> Dot | None:
    """Of the instructions whose operands can hold the factors, the fastest."""
    definition = writer[symid].definition
    if definition.ordered or definition.where is not TRUE:
        return None
    if (sides := _sides(definition, found)) is None:
        return None
    rows = access.points(found.rows)
    able = {dot.instruction.name: dot for dot in dots_for(*sides, rows, writer.processor)}
    best = next(iter(able), _NO_DOT)
    if not found.has_weights and rows < _FEWEST_ROWS:
        places = (access.offset(load, Facts()) for load in loads_in(sides[1]))
        if not any(access.is_scattered(place, found.column) for place in places):
            best = _NO_DOT
    options = lambda: (*able, _NO_DOT)
    return able.get(writer.choose(symid, "dot", "instruction", "dot products", best, options))


def dots_for(shared: Expr, own: Expr, rows: int, processor: Processor) -> list[Dot]:
    """For products of a factor that all columns share and one that all `rows` do, fastest first."""

    def cycles(dot: Dot) -> float:
        """For each product. Few rows wait for the panels, so they want narrow ones."""
        steps = rows * int(dot.instruction.duration) / _STEPS_A_CYCLE
        reading = int(max(o.tensor.bytes.high for o in dot.instruction.sources)) / BYTES_A_CYCLE
        return max(steps, reading) / (dot.lanes * dot.depth)

    able = [
        dot
        for dot in filter(None, map(_as_dot, processor.instructions))
        if dot.instruction.definition.values[0].dtype == shared.dtype
        and fits(shared, dot.scalars)
        and fits(own, dot.vectors)
    ]
    return sorted(able, key=cycles)


def schedule_dots(
    writer: Writer,
    symid: str,
    found: Contraction,
    tail: tuple[str, Mapping[Axis, Axis]] | None,
    dot: Dot,
) -> None:
    """Both factors are packed in the instruction's types, with zeros up to its depth."""
    definition = writer[symid].definition
    depth = access.points(definition.reduce_axes)
    tiling, by_blocks = _tiling(found, depth, dot, writer.processor)
    shape = ix.product(axis.extent for axis in found.rows), found.column.extent, depth
    tiling = opened_tiling(writer, symid, tiling, shape, dot.lanes, only=_OPEN)
    host, axes = tail or (symid, {axis: axis for axis in definition.axes})
    tile = symid if tail else writer.add("cache_write", symid, "local")
    work = access.points(found.digits) * depth
    threaded = uses_threads(writer, symid, work >= 32 * PARALLEL_WORK)
    batch, blocks, groups, down, tile_loop = host_loops(writer, host, axes, found, tiling, False)
    tasks = [*batch, *blocks] if by_blocks else [*batch, *blocks, *groups, *down]
    for loop in access.moving(tasks) if threaded else ():
        writer.apply("parallel", host, loop)

    *outer, row, column = as_matrix(writer, tile, definition.axes, found)
    order, _ = reduction_order(writer, tile, column)
    *reducing, last = sorted(order, key=lambda axis: _padding(axis, dot.depth) < 1.5)
    sides = _by_column(writer, tile, column)

    def axes_of(factor: Expr, side: Axis) -> list[Axis]:
        return [*(a for a in (*outer, side, *reducing) if a is side or a in factor.vars), last]

    width, kept = tiling.width, axes_of(sides[1], column)
    panel = pack_panels(writer, tile, kept, column, width, dot)
    panel_axes, at = writer[panel].definition.axes, sum(not axis.reduces for axis in kept) - 1
    if not found.has_weights:
        writer.apply("vectorize", panel, panel_axes[-2])
        writer.apply("unroll", panel, panel_axes[-1])
        share_out(writer, panel, panel_axes[: at + 1] if threaded else ())
    elif tiling.ahead and groups[-1].extent is not ONE and not by_blocks:
        writer.apply("prefetch", host, panel, groups[-1], 1)

    kept = axes_of(sides[0], row)
    strip = pack(writer, tile, sides[0], kept, dtype=dot.scalars)
    strip_axes = _pad_last(writer, strip, dot.depth)
    _vectorize_last(writer, strip, strip_axes)
    if by_blocks:
        writer.apply("compute_at", strip, writer[host], blocks[-1])
    elif threaded:
        share_out(writer, strip, strip_axes[: sum(not axis.reduces for axis in kept)])
    for start in loads_in(*writer[tile].definition.init):
        if column in start.vars and ix.mod(column.extent, width) is not ix.ZERO:
            own = [axis for axis in (*outer, row, column) if axis in start.vars]
            _pad_last(writer, pack(writer, tile, start, own), width)

    writer.apply("compute_at", tile, writer[host], tile_loop)
    issue_dots(writer, tile, [*reducing, last], row, column, dot)


def pack_panels(
    writer: Writer, tile: str, axes: Sequence[Axis], column: Axis, width: int, dot: Dot
) -> str:
    """Stores the factor that varies with the column, whose last axis is the instruction's depth."""
    factor = _by_column(writer, tile, column)[1]
    return pack_as_panels(writer, tile, factor, axes, column, width, dot.depth, dtype=dot.vectors)


def issue_dots(
    writer: Writer, tile: str, outer: Sequence[Axis], row: Axis, column: Axis, dot: Dot
) -> None:
    """Unrolls a tile inside the `outer` loops, the last of which gives the instruction's depth."""
    steps, inner = writer.split(tile, outer[-1], dot.depth)
    vector, lane = writer.split(tile, column, dot.lanes)
    writer.order(tile, [*outer[:-1], steps, row, vector, lane, inner])
    writer.apply("unroll", tile, row)
    writer.apply("unroll", tile, vector)
    writer.apply("vectorize", tile, lane)
    writer.apply("tensorize", tile, lane, dot.instruction)


def _by_column(writer: Writer, tile: str, column: Axis) -> list[Expr]:
    """The factor that all columns share, and then the other."""
    return sorted(_factors(writer[tile].definition), key=lambda factor: column in factor.vars)


def _tiling(found: Contraction, depth: int, dot: Dot, processor: Processor) -> tuple[Tiling, bool]:
    """Also whether there are enough blocks of rows for each to be a task that packs its own."""
    rows = ix.product(axis.extent for axis in found.rows)
    tiling = default_tiling(rows, found.column.extent, depth, dot.lanes, processor, packs=False)
    tiles = -(-value_near(rows, 1) // tiling.height)
    room = access.cache_bytes(processor, 2) // 4
    block = max(
        room // max(depth * tiling.height * dtypes.byte_size(dot.scalars), 1), _FEWEST_TILES
    )
    if tiles < _TASKS * _FEWEST_TILES:
        return replace(tiling, group=1, block=max(block, _TASKS * _FEWEST_TILES)), False
    return replace(tiling, group=1, block=min(block, tiles // _TASKS)), True


def _padding(axis: Axis, depth: int) -> float:
    """How many times its length an axis takes, as whole steps of an instruction."""
    length = max(access.typical(axis.extent), 1)
    return -(-length // depth) * depth / length


def _pad_last(writer: Writer, symid: str, multiple: int) -> tuple[Axis, ...]:
    axes = writer[symid].definition.axes
    if ix.mod(axes[-1].extent, multiple) is ix.ZERO:
        return axes
    # The last axis stays long enough for vectors.
    length = axes[-1].extent
    multiple *= -(-int(length) // multiple) if length.is_constant else _SYMBOLIC_STEPS
    return writer.lay_out(
        symid, lambda i: [*i[:-1], i[-1] // multiple, ix.mod(i[-1], multiple)], pad_value=0
    )


def _vectorize_last(writer: Writer, symid: str, axes: Sequence[Axis]) -> None:
    last = axes[-1]
    if not last.extent.is_constant:
        _, last = writer.split(
            symid, last, access.lanes(writer[symid].definition, writer.processor)
        )
    writer.apply("vectorize", symid, last)
