"""Vectorized reductions: a partial result for each lane, combined at the end."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import select
from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Var
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import Combiner
from opsched.lower import ir
from opsched.lower.ir import (
    Allocate,
    Body,
    Buffer,
    For,
    Stmt,
    Store,
)
from opsched.lower.regions import Loop
from opsched.lower.tidy import substitute_body


def in_lanes(
    vector: Loop,
    targets: tuple[Load, ...],
    combiner: Combiner,
    updates_of: Callable[[tuple[Load, ...]], Body],
    vector_bytes: int,
) -> Body:
    """`updates_of` gives the reducing loops, `vector` among them, that update some elements."""
    # A few vectors hide the latency of the additions. More would only have to be summed up.
    element = max(dtypes.byte_size(target.dtype) for target in targets)
    lanes = max(vector_bytes // element, 1)
    count = int(vector.var.high) + 1
    ragged = vector.start is ZERO and vector.stop is ix.as_index(count) and count > lanes
    ragged = ragged and count % lanes > 0
    width = ix.as_index(min(1 << count.bit_length() - 1 if ragged else count, 4 * lanes))
    partials = tuple(
        Buffer(f"{vector.stage}.lanes{n or ''}", target.dtype, (width,), width, "local")
        for n, target in enumerate(targets)
    )

    def at(lane: ix.Index) -> tuple[Load, ...]:
        return tuple(Load(partial, (lane,)) for partial in partials)

    lane = Var("lane", 0, width.high - 1)
    updates = updates_of(at(ix.mod(vector.var, width)))
    if ragged:
        updates = _with_last_vector(updates, vector.var, partials, lanes)
    body = (
        For(lane, ZERO, width, (Store(at(lane), combiner.identity),), "vectorize"),
        *(_in_pieces(updates, vector.var, width) if vector.var.high >= width.high else updates),
    )
    while int(width) % 2 == 0:
        width //= 2
        lane = Var("lane", 0, width.high - 1)
        halved = Store(at(lane), combiner(at(lane), at(lane + width)))
        body += (For(lane, ZERO, width, (halved,), "vectorize"),)
    last = Store(targets, combiner(targets, at(lane)))
    return (Allocate(partials, (*body, For(lane, ZERO, width, (last,), reduces=True))),)


def _with_last_vector(body: Body, var: Var, partials: Sequence[Buffer], lanes: int) -> Body:
    """With the end of the loop over `var` as one whole vector, of which only new lanes count.

    A whole vector that is read just after parts of it were written would wait for memory.
    """
    lane = Var("lane", 0, lanes - 1)
    first = load_rewriter(lambda x: Load(x.source, (lane,)) if x.source in partials else x)
    left = (int(var.high) + 1) % lanes

    def masked(stmt: Stmt) -> Body:
        if not isinstance(stmt, Store) or stmt.targets[0].source not in partials:
            return (ir.descend(stmt, masked),)
        pairs = zip(stmt.values, stmt.targets, strict=True)
        return (replace(stmt, values=tuple(select(lane >= lanes - left, *pair) for pair in pairs)),)

    def visit(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.var is not var:
            return (ir.descend(stmt, visit),)
        last = substitute_body(
            ir.map_expressions(stmt.body, first), {var: stmt.stop - lanes + lane}
        )
        end = replace(stmt, var=lane, stop=ix.as_index(lanes), body=ir.each(last, masked))
        return replace(stmt, stop=stmt.stop - left), end

    return ir.each(body, visit)


def _in_pieces(body: Body, var: Var, width: ix.Index) -> Body:
    """With the vectorized loop over `var` cut into ones of at most `width` iterations."""

    def visit(stmt: Stmt) -> Body:
        if not isinstance(stmt, For) or stmt.var is not var:
            return (ir.descend(stmt, visit),)
        outer, inner = (
            Var(f"{var.name}.outer", 0, var.high // width.high),
            Var(f"{var.name}.inner", 0, width.high - 1),
        )
        start, stop = (
            ix.maximum(stmt.start - outer * width, 0),
            ix.minimum(stmt.stop - outer * width, width),
        )
        piece = replace(
            stmt,
            var=inner,
            start=start,
            stop=stop,
            body=substitute_body(stmt.body, {var: outer * width + inner}),
        )
        return (For(outer, ZERO, ix.ceildiv(stmt.stop, width), (piece,), reduces=True),)

    return ir.each(body, visit)
