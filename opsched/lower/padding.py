"""Letting tiles compute over padding, so that they have no edge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import FALSE, TRUE
from opsched.dsl.conditions import guarded_loads
from opsched.dsl.expr import Apply, Checked, Const, Load, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Index, Var, ceildiv
from opsched.dsl.inline import element
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substituter
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Tensor
from opsched.lower.constants import Folded
from opsched.lower.regions import Span
from opsched.schedule.domains import in_range, over
from opsched.schedule.stage import Split, Stage
from opsched.schedule.state import Schedule

_FEW_TILES = 8


def wants_whole_tiles(stage: Stage, axis: Axis) -> bool:
    """Whether any loop of an axis is unrolled, vectorized or given to an instruction."""
    marked = {loop for given in stage.requests for loop in stage.loops_of(given)}
    inside = False
    own = set(stage.loops_of(axis))
    for loop in stage.leaves:
        inside = inside or loop in marked
        note = stage.annotations.get(loop)
        if loop in own and (inside or (note is not None and note.kind != "parallel")):
            return True
    return False


def harmless(expressions: Sequence[Expr], facts: Facts, schedule: Schedule) -> bool:
    """Whether these can be evaluated anywhere that the facts allow, reading only written data."""
    if any(isinstance(part, Checked) for part in walk(*expressions)):
        return False
    for load, claims in guarded_loads(*expressions):
        producer = schedule.producers.get(load.source)  # type: ignore[call-overload]
        if producer is not None and (producer.valid is not TRUE or producer.is_scan):
            return False
        if not in_range(load, facts.assume(*claims)):
            return False
    return True


def whole_tiles(stage: Stage, spans: list[Span], facts: Facts, schedule: Schedule) -> list[Span]:
    """The spans without the upper limits beyond which the stage can compute unneeded elements."""
    definition = stage.definition
    spans = [
        _in_vectors(stage, *pair, schedule) for pair in zip(definition.axes, spans, strict=True)
    ]
    wanted = [
        n
        for n, axis in enumerate(definition.axes)
        if spans[n].upper and wants_whole_tiles(stage, axis)
    ]
    if not wanted:
        return spans
    offsets = [Var("offset", 0, span.extent.high - 1) for span in spans]
    points = [span.origin + offset for span, offset in zip(spans, offsets, strict=True)]
    place = substituter(dict(zip(definition.axes, points, strict=True)))
    init = [place(expr) for expr in definition.init]
    update = [place(expr) for expr in (*definition.values, definition.where)]
    for offset, span in zip(offsets, spans, strict=True):
        facts = facts.within(offset, ZERO, span.extent)
    for n in wanted:
        ends = _tile_ends(stage, definition.axes[n], spans[n], schedule)
        wider = [*spans[:n], replace(spans[n], upper=ends), *spans[n + 1 :]]
        claims = [c for span, point in zip(wider, points, strict=True) for c in span.claims(point)]
        known = facts.assume(*claims)
        reducing = over(definition.reduce_axes, known)
        if harmless(init, known, schedule) and harmless(update, reducing, schedule):
            spans = wider
    return spans


def _vector_width(stage: Stage, schedule: Schedule) -> int:
    element = dtypes.working_bytes(stage.tensors[0].dtype)
    return max(schedule.device.processor.vector_bytes // element, 1)


def _in_vectors(stage: Stage, axis: Axis, span: Span, schedule: Schedule) -> Span:
    """A reduction's short row in a box of whole vectors, if it would end in several short ones."""
    note, width = stage.annotations.get(axis), _vector_width(stage, schedule)
    if not (stage.definition.combiner and note and note.kind == "vectorize") or stage.requests:
        return span
    left = span.extent.offset % width
    if not span.extent.is_constant or left.bit_count() < 2:
        return span
    extent = span.extent - left + (1 << left.bit_length())
    return replace(span, extent=extent, upper=(*span.upper, span.origin + span.extent - 1))


def _tile_ends(stage: Stage, axis: Axis, span: Span, schedule: Schedule) -> tuple[Index, ...]:
    """A span's limits, each moved to the end of its tile. A span of few tiles needs none."""
    inner = stage.loops_of(axis)[-1]
    note = stage.annotations.get(inner)
    if stage.requests or note is None or note.kind != "vectorize":
        return ()
    if inner is axis:
        width = _vector_width(stage, schedule)
    elif any(isinstance(r, Split) and r.inner is inner and not r.parts for r in stage.relations):
        width = inner.extent.offset if inner.extent.is_constant else 0
    else:
        return ()
    if not width or span.extent.high <= _FEW_TILES * width:
        return ()
    ends = (span.origin + ceildiv(high - span.origin + 1, width) * width - 1 for high in span.upper)
    return tuple(ends)


def sums_only_zeros(
    stage: Stage, values: Sequence[Expr], claim: Index, facts: Facts, schedule: Schedule
) -> bool:
    """Whether a sum takes in nothing but zeros where the claim fails."""
    combiner = stage.definition.combiner
    if combiner is None or not combiner.is_sum or stage.is_scatter:
        return False
    beyond = facts.assume(-claim - 1)
    return harmless(values, facts, schedule) and is_zero(values[0], beyond, schedule.producers)


def is_zero(expr: Expr, facts: Facts, producers: Mapping[Tensor, Stage]) -> bool:
    """Whether an expression is sure to be zero, by the definitions of what it reads."""
    match expr := simplify(expr, facts):
        case Const(value):
            return value == 0
        case Apply("cast", (inner,)):
            return is_zero(inner, facts, producers)
        case Apply("mul", args):
            # Zero times an infinity is no zero.
            enough = all if dtypes.is_float(expr.dtype) else any
            return enough(is_zero(arg, facts, producers) for arg in args)
        case Apply("add" | "sub" | "min" | "max" | "and" | "or" | "xor", args):
            return all(is_zero(arg, facts, producers) for arg in args)
        case Load(Tensor() as source):
            owner = source.op if isinstance(source.op, Folded) else producers.get(source)
            if isinstance(owner, Stage) and (owner.is_scan or owner.is_scatter):
                return False
            if owner is not None and owner.definition.combiner is None:
                return is_zero(element(expr, owner.definition), facts, producers)
            if owner is not None:
                whole = owner.definition
                place = substituter(dict(zip(whole.axes, expr.indices, strict=True)))
                empty = simplify(place(whole.where), facts) is FALSE
                return empty and is_zero(place(whole.init[source.value_index]), facts, producers)
    return False
