"""Vectors for one stage's loops, and threads for those outside them."""

from collections.abc import Sequence

from opsched.auto import access
from opsched.auto.writer import Writer
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Apply, Checked, Load, Select, loads_in, walk
from opsched.dsl.index import ONE, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.reducers import in_any_order
from opsched.dsl.tensor import Constant, Definition, Tensor
from opsched.lower.prefetching import evaluates_functions
from opsched.schedule.domains import over
from opsched.schedule.stage import Stage

PARALLEL_WORK = 1 << 16
"""Points of a stage, below which waking threads costs more than it saves."""

MOST_PHASES = 4
"""Of a row whose elements take turns, as the even and the odd ones do."""

_TASKS = 16
_ACCUMULATORS = 4
_FEW_TAPS = 5
_LARGEST_SQUARE = 16
_WIDE, _TALL, _RUN, _STREAMS = 256, 32, 1024, 8
_SHORT_ROW = 16
"""Vectors. Shorter rows are joined where they are adjacent."""

_LONG_ROW = 4096
"""Elements. A longer row is cut, so that threads can share it."""


def pack(writer: Writer, symid: str, value: Expr, axes: Sequence[Axis], **how: object) -> str:
    """Adds a stage that stores a value, with these axes."""
    return writer.add("cache_expression", symid, value, "global", axes=list(axes), **how)


def vector_axis(writer: Writer, stage: Stage, fixed: Sequence[Axis]) -> Axis | None:
    """The axis along which most accesses are adjacent. Outer loops hold the `fixed` ones still."""
    definition, facts = stage.definition, writer.schedule.facts
    spatial = [axis for axis in access.moving(definition.axes) if axis not in set(fixed)]
    options, lengths = spatial[-1:], {axis: axis.extent.high for axis in stage.roots}
    if definition.combiner is not None:
        if in_any_order(definition.combiner):
            run = short_rows(writer, stage, definition.reduce_axes)
            lengths |= dict.fromkeys(run[-1:], access.points(run))
            options += [axis for axis in definition.reduce_axes[::-1] if lengths[axis] >= 16]
        options += spatial[-2::-1]
    checks = [part for part in walk(*definition.values) if isinstance(part, Checked)]
    varying = [part.position for part in checks] + list(loads_in(definition.where))
    options = [axis for axis in options if not any(axis in part.vars for part in varying)]
    facts = over((*definition.axes, *definition.reduce_axes), facts)
    loads = [load for load in loads_in(*definition.values) if not _is_weight(load)]
    offsets = [access.offset(load, facts) for load in loads]
    steps, lanes = _combining_steps(definition), min(access.lanes(definition, writer.processor), 8)

    def cost(axis: Axis) -> float:
        gathers = sum(access.is_scattered(place, axis) for place in offsets)
        length = int(min(max(lengths[axis], 1), 8))
        # A short row is cut into powers of two, and each of those takes all the steps.
        work = steps * (length // lanes + (length % lanes).bit_count()) if steps > 1 else 1
        return gathers + work / length + (axis not in set(spatial[-1:])) / 16

    if not options:
        return None
    numbers = {axis: n for n, axis in enumerate(stage.roots)}
    places, best = {numbers[axis]: axis for axis in options}, numbers[min(options, key=cost)]
    return places[writer.choose(stage.id, "vector", "kernel", "vector loops", best, places.keys)]


def _combining_steps(definition: Definition) -> int:
    """Operations for each term of a long reduction. A float's extreme also looks out for NaN."""
    if definition.combiner is None or access.points(definition.reduce_axes) < _TALL:
        return 1
    parts = [p for p in walk(*definition.combiner.results) if isinstance(p, Apply | Select)]
    extremes = (p for p in parts if isinstance(p, Apply) and p.op in ("min", "max"))
    return len(parts) + 2 * sum(dtypes.is_float(part.dtype) for part in extremes)


def schedule_vectors(
    writer: Writer, stage: Stage, vector: Axis | None, outer: Sequence[Axis], *, alone: bool
) -> list[Axis]:
    """Vectorizes a stage, whose definition has its producers inlined.

    Takes its loops outside the vector, and returns them as they then are. They keep their shape
    unless it is `alone`: at the root, with nothing attached.
    """
    definition, symid, outer = stage.definition, stage.id, list(outer)
    if vector is None:
        return outer
    lanes = access.lanes(definition, writer.processor)
    if definition.combiner is not None:
        return _reduce_in_vectors(writer, stage, vector, outer, alone=alone)
    facts = over(stage.roots, writer.schedule.facts)
    offsets = [access.offset(load, facts) for load in loads_in(*definition.values)]
    if (alone or not outer) and (phase := _phase(stage, offsets, vector)) is not None:
        writer.apply("unroll", symid, phase)
        outer, alone = [axis for axis in outer if axis is not phase], False
    if alone and (tiled := _by_squares(writer, stage, offsets, outer, vector)) is not None:
        return tiled
    # The scalars at the end of a row wait for each step of a function such as `exp`.
    short = _SHORT_ROW * lanes * (_SHORT_ROW if evaluates_functions(definition) else 1)
    if alone and vector.extent.high < short:
        joined, tested = access.contiguous(offsets, [*outer, vector]), _tested(definition)
        first = max((n for n, axis in enumerate(joined) if axis in tested), default=-1) + 1
        # A test of the first of them is made for each vector, so only rows shorter than one pay.
        joined = joined[max(first - (access.points(joined[first:]) < lanes), 0) :]
        if len(joined) > 1:
            writer.order(symid, joined)
            outer, vector = outer[: 1 - len(joined)], writer.fuse(symid, joined)
    if (outer or vector.extent.high <= _LONG_ROW) and vector.extent.is_constant:
        writer.apply("vectorize", symid, vector)
        return outer
    rest, inner = writer.split(symid, vector, _LONG_ROW if alone and not outer else lanes)
    writer.apply("vectorize", symid, inner)
    return outer or [rest]


def _reduce_in_vectors(
    writer: Writer, stage: Stage, vector: Axis, outer: list[Axis], *, alone: bool
) -> list[Axis]:
    definition, symid = stage.definition, stage.id
    lanes = access.lanes(definition, writer.processor)
    reducing = [axis for axis in definition.reduce_axes if axis is not vector]
    _lay_out_weights(writer, symid, vector)
    if not vector.reduces and _walks_down_columns(writer, stage, vector):
        return [
            *outer,
            _by_rows(writer, stage, vector, lanes * _accumulators(vector, lanes, stage)),
        ]
    joined = short_rows(
        writer, stage, definition.reduce_axes if vector.reduces else definition.axes
    )
    if (alone or vector.reduces) and vector in set(joined):
        outer, reducing = ([a for a in own if a not in set(joined)] for own in (outer, reducing))
        writer.order(symid, joined)
        vector = writer.fuse(symid, joined)
    ragged = vector.extent.is_constant and vector.extent.offset % lanes
    if vector.reduces and ragged:
        writer.order(symid, [*reducing, vector])
        writer.apply("vectorize", symid, vector)
        return outer
    counts = (n for n in (1, 2, 3, 4, 6, 8) if n * lanes <= vector.extent.high)
    vectors = _accumulators(vector, lanes, stage)
    vectors = writer.choose(
        symid, "accumulators", "instruction", "vector loops", vectors, lambda: counts
    )
    rest, inner = writer.split(symid, vector, lanes * vectors)
    writer.apply("vectorize", symid, inner)
    if vector.reduces:
        writer.order(symid, [*reducing, rest, inner])
        return outer
    # Around the whole of a short reduction, the last vector may overlap the one before it.
    around = ragged and access.points(reducing) <= _FEW_TAPS**2
    writer.order(symid, [rest, inner, *reducing] if around else [rest, *reducing, inner])
    if reducing and 1 < reducing[-1].extent.high <= _FEW_TAPS:
        writer.apply("unroll", symid, reducing[-1])
    return [*outer, rest]


def short_rows(writer: Writer, stage: Stage, axes: Sequence[Axis]) -> list[Axis]:
    """The last of a reduction's axes, if its rows are short and it reads several as one."""
    definition, axes = stage.definition, access.moving(axes)
    if len(axes) < 2 or definition.where is not TRUE or not axes[-1].extent.is_constant:
        return []
    if axes[-1].extent.high >= _ACCUMULATORS * access.lanes(definition, writer.processor):
        return []
    facts = over(stage.roots, writer.schedule.facts)
    joined = access.contiguous(
        [access.offset(x, facts) for x in loads_in(*definition.values, *definition.init)], axes
    )
    return joined if len(joined) > 1 and _tested(definition).isdisjoint(joined) else []


def uses_threads(writer: Writer, symid: str, default: bool) -> bool:
    return writer.choose(symid, "threads", "operator", "threads", default)


def _accumulators(vector: Axis, lanes: int, stage: Stage) -> int:
    """Vectors of each result. A reduction is bound by the latency of its steps, so it has some."""
    usual, length = _ACCUMULATORS // len(stage.tensors) or 1, vector.extent.high
    if vector.reduces or not vector.extent.is_constant:
        return usual if length >= usual * lanes else 1
    options = (usual, usual + 1, usual + 2, max(usual - 1, 1))
    whole = (n for n in options if length <= n * lanes or not 0 < length % (n * lanes) < lanes)
    return max(min(next(whole, usual), -(-int(length) // lanes)), 1)


def _walks_down_columns(writer: Writer, stage: Stage, vector: Axis) -> bool:
    """Whether a reduction reads more far-apart rows than caches and prefetchers can follow."""
    definition, facts = stage.definition, over(stage.roots, writer.schedule.facts)
    if not definition.reduce_axes or access.typical(vector.extent) < _WIDE:
        return False
    last = definition.reduce_axes[-1]
    places = (access.offset(load, facts) for load in loads_in(*definition.values))
    strides = (ix.stride_of(place, last) for place in places if ix.stride_of(place, vector) is ONE)
    far = any(s is not None and ix.only_sizes(s) and access.typical(s) >= _WIDE for s in strides)
    tall = far and access.typical(last.extent) >= _TALL
    return far and writer.choose(stage.id, "by_rows", "kernel", "vector loops", tall)


def _by_rows(writer: Writer, stage: Stage, vector: Axis, width: int) -> Axis:
    """Takes a few rows at a time into a long run of results. Returns the loop over those runs."""
    *reducing, last = stage.definition.reduce_axes
    runs = max(-(-access.typical(vector.extent) // _RUN), 2)
    run, rest = writer.split(
        stage.id, vector, -(-access.typical(vector.extent) // (runs * width)) * width
    )
    rest, inner = writer.split(stage.id, rest, width)
    rows, row = writer.split(stage.id, last, _STREAMS)
    writer.order(stage.id, [run, *reducing, rows, rest, row, inner])
    writer.apply("vectorize", stage.id, inner)
    return run


def share_out(writer: Writer, symid: str, loops: Sequence[Axis]) -> None:
    """Marks the first of some nested loops parallel, until there are surely enough iterations."""
    count: float = 1
    for loop in loops:
        if count < _TASKS and loop.extent is not ONE:
            writer.apply("parallel", symid, loop)
            count *= loop.extent.low


def _is_weight(load: Load) -> bool:
    return isinstance(load.source, Tensor) and isinstance(load.source.op, Constant)


def _lay_out_weights(writer: Writer, symid: str, vector: Axis) -> None:
    """Weights cost nothing to store with the vector's axis last."""
    stage = writer[symid]
    facts = over(stage.roots, writer.schedule.facts)
    for load in filter(_is_weight, loads_in(*stage.definition.values)):
        axes = [axis for axis in stage.roots if axis in load.vars and axis is not vector]
        small = ix.product(axis.extent for axis in (*axes, vector)).high <= (
            ix.product(load.source.dims).high
        )
        if small and access.is_scattered(access.offset(load, facts), vector):
            with writer.if_allowed():
                pack(writer, symid, load, [*axes, vector])


def _phase(stage: Stage, offsets: Sequence[Index], vector: Axis) -> Axis | None:
    """The short axis just outside the vector, if it picks among the elements of one row."""
    match stage.definition.axes[-2:]:
        case (phase, last) if (
            last is vector and 1 < phase.extent.low <= phase.extent.high <= MOST_PHASES
        ):
            pairs = ((ix.stride_of(place, phase), ix.stride_of(place, vector)) for place in offsets)
            return phase if any(a is ONE and b is phase.extent for a, b in pairs) else None
    return None


def _by_squares(
    writer: Writer, stage: Stage, offsets: Sequence[Index], outer: list[Axis], vector: Axis
) -> list[Axis] | None:
    """Tiles a stage whose vectors cut across the rows of a read, and returns its outer loops.

    A square of as many rows as a vector has lanes is transposed in registers.
    """
    places = [place for place in offsets if access.is_scattered(place, vector)]
    found = (n for n, a in enumerate(outer) for place in places if ix.stride_of(place, a) is ONE)
    if (at := next(found, None)) is None:
        return None
    along, down = [outer[at]], [vector]
    if not _tested(stage.definition):
        along = access.contiguous(offsets, outer[: at + 1])
        down = access.contiguous(offsets, [*outer[at + 1 :], vector])
    symid, processor = stage.id, writer.processor
    lanes = access.lanes(stage.definition, processor)
    side = min(lanes, _LARGEST_SQUARE)
    if ix.product(axis.extent for axis in along).high < side:
        return None
    before, between = outer[: at + 1 - len(along)], outer[at + 1 : len(outer) + 1 - len(down)]
    writer.order(symid, [*along, *between, *down])
    line = max(processor.cache_line * lanes // processor.vector_bytes, lanes)
    band, rows = writer.split(symid, writer.fuse(symid, along), 4 * line)
    rest, run = writer.split(symid, writer.fuse(symid, down), line)
    (squares, row), (square, lane) = writer.split(symid, rows, side), writer.split(symid, run, side)
    writer.order(symid, [rest, squares, square, row, lane])
    writer.apply("unroll", symid, row)
    writer.apply("vectorize", symid, lane)
    return [*before, band, *between, rest]


def _tested(definition: Definition) -> set[Var]:
    """Its axes that appear anywhere but in its reads."""
    parts = (
        p for p in walk(*definition.values, *definition.init) if not isinstance(p, Load | Index)
    )
    children = (child for part in parts for child in getattr(part, "children", ()))
    return {v for c in children if isinstance(c, Index) for v in c.vars if isinstance(v, Axis)}
