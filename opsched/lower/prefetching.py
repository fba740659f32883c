"""The hints that fetch into the cache what a later iteration of a loop will read or write."""

from collections.abc import Sequence
from itertools import takewhile

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Apply, walk
from opsched.dsl.index import ONE, ZERO, Index, Var
from opsched.dsl.semantics import FLOAT_FUNCTIONS
from opsched.dsl.tensor import Definition
from opsched.lower.attachment import Attachments, Storage
from opsched.lower.ir import Body, For, Prefetch
from opsched.lower.loop_bounds import Nest
from opsched.lower.regions import Loop, Path, Span, Use, region
from opsched.schedule.refusal import handle, refused
from opsched.schedule.stage import Lookahead
from opsched.schedule.state import Schedule

_MOST_IN_A_ROW = 8


def prefetches(
    schedule: Schedule, found: Attachments, nest: Nest, ahead: Lookahead
) -> tuple[Loop, Body]:
    """The hints, and the loop at whose start they go."""
    own = nest.down_to(ahead.axis)
    path: Path = (*nest.site, *own)
    what = f"prefetch {ahead.symid} at {nest.stage.id}'s {ahead.axis.name}"
    for tensor, storage in found.storage.items():
        uses = [use for use in found.uses[tensor] if use.path[: len(path)] == path]
        if tensor in nest.stage.tensors and nest.stage.operator is None and not nest.stage.storage:
            around = (*nest.site, *nest.loops)
            uses = [Use(nest.stage.id, nest.point, around, (), nest.update.facts)]
        if storage.buffer.name == ahead.symid and uses and own:
            break
    else:
        raise refused(
            what, ahead.line, "nothing inside that loop reads it", "a tensor that is read there"
        )
    buffer, loop = storage.buffer, path[-1]
    if len(found.homes.get(buffer, ())) >= len(path) or buffer.scope in schedule.device.memories:
        why = "it is on chip, or allocated inside that loop"
        raise refused(what, ahead.line, why, f"{handle(ahead.symid)}.double_buffer()")
    spans = [span.trimmed() for span in region(uses, tensor.dims, path, loop.facts)]
    line = max(schedule.device.processor.cache_line // dtypes.byte_size(buffer.dtype), 1)
    later = [
        ix.substitute_index(span.origin, {loop.var: loop.var + ahead.offset}) for span in spans
    ]
    issued = {a for s in schedule.stages for given in s.requests for a in s.loops_of(given)}
    inner = tuple(takewhile(lambda step: step.axis not in issued, uses[0].path[len(path) :]))
    steps = inner[: max((n + 1 for n, step in enumerate(inner) if step.axis.reduces), default=0)]
    steps = _computing(found, path) or steps
    # Loops that become instructions can hold nothing else.
    plain = not any(schedule.by_id[step.stage].requests for step in steps)
    if (
        plain
        and _is_one_run(spans, buffer.dims)
        and (hints := _spread(storage, later, spans, steps, line))
    ):
        return steps[-1], hints
    return loop, _at_once(storage, later, spans, line)


def _computing(found: Attachments, path: Path) -> Path:
    """The further loops of the stage in there that most leaves memory idle, by its functions."""
    options = (
        (*nest.site, *nest.loops)[len(path) :]
        for nest in found.nests.values()
        if nest.site[: len(path)] == path and evaluates_functions(nest.stage.definition)
    )
    vectorized = (loops for loops in options if loops and loops[-1].kind == "vectorize")
    return max(vectorized, key=lambda own: ix.product(x.extent for x in own).low, default=())


def evaluates_functions(definition: Definition) -> bool:
    return any(isinstance(e, Apply) and e.op in FLOAT_FUNCTIONS for e in walk(*definition.values))


def _at_once(storage: Storage, first: Sequence[Index], spans: Sequence[Span], line: int) -> Body:
    steps = [*[1] * (len(spans) - 1), line][: len(spans)]
    counts = [ix.ceildiv(span.extent, step) for span, step in zip(spans, steps, strict=True)]
    lines = [Var("line", 0, count.high - 1) for count in counts]
    point = tuple(
        origin + var * step * int(var.high > 0)
        for origin, var, step in zip(first, lines, steps, strict=True)
    )
    body: Body = (Prefetch(storage.element(point)),)
    for var, count in zip(reversed(lines), reversed(counts), strict=True):
        if count is not ONE:
            few = count.high <= _MOST_IN_A_ROW
            body = (For(var, ZERO, count, body, "unroll" if few else "serial"),)
    return body


def _is_one_run(spans: Sequence[Span], dims: Sequence[Index]) -> bool:
    """Whether a region's elements are adjacent in memory."""
    wide = next((n for n, span in enumerate(spans) if span.extent is not ONE), len(spans))
    pairs = zip(spans[wide + 1 :], dims[wide + 1 :], strict=True)
    return bool(spans) and all(span.extent is dim for span, dim in pairs)


def _spread(
    storage: Storage, first: Sequence[Index], spans: Sequence[Span], loops: Path, line: int
) -> Body:
    """Hints for the innermost of these loops, which walk through a run evenly as the loops go.

    All at once, they would fill the queue of misses, and the work would wait behind them.
    """
    own = {loop.var for loop in loops}
    size = ix.product(span.extent for span in spans)
    counts = [loop.stop if own.isdisjoint(loop.stop.vars) else loop.extent for loop in loops]
    if in_vectors := bool(loops) and loops[-1].kind == "vectorize":
        counts = [loop.extent for loop in loops]
    if not loops or storage.folded is not None or not size.is_constant:
        return ()
    least = int(max(ix.product(ix.maximum(count, 1) for count in counts).low, 1))
    lines = -(-int(size) // (least * line))
    reducing = (loop for loop in loops[: len(loops) - in_vectors] if loop.axis.reduces)
    if lines > _MOST_IN_A_ROW or any(loop.kind != "serial" for loop in reducing):
        return ()
    turn = ix.flat_index((loop.var for loop in loops), counts)
    place = first[-1] + turn * ix.ceildiv(size, ix.maximum(ix.product(counts), 1))
    return tuple(Prefetch(storage.element((*first[:-1], place + n * line))) for n in range(lines))
