"""Issuing the next iteration's producers before this iteration's consumers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, holds
from opsched.dsl.expr import Load
from opsched.dsl.index import Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, Buffer, For, If, Kernel, Produce, Stmt
from opsched.lower.tidy import substitute_body
from opsched.schedule.refusal import handle, refused
from opsched.vdevice.instruction import DRAM


@dataclass(frozen=True, slots=True, eq=False)
class _Group:
    """The producers that run ahead at one loop, and what is left of that loop's body."""

    loop: For
    guard: Expr
    ahead: Body
    rest: Body
    buffers: tuple[Buffer, ...]
    doubled: tuple[Buffer, ...]


def double_buffer(kernel: Kernel) -> Kernel:
    body = kernel.body
    # Innermost first: a stage that runs ahead then takes along the pipeline inside it.
    while marked := _innermost(body, ()):
        body = _pipeline(body, *marked)
    return replace(kernel, body=body)


def _innermost(body: Body, around: tuple[Stmt, ...]) -> tuple[Produce, tuple[Stmt, ...]] | None:
    """A double-buffered stage that has no other inside its loop, with the statements around it."""
    found = None
    for stmt in body:
        deeper = [_innermost(inner, (*around, stmt)) for inner in ir.bodies(stmt)]
        if isinstance(stmt, Produce) and stmt.ahead is not None:
            deeper.append((stmt, around))
        for option in filter(None, deeper):
            if found is None or len(option[1]) > len(found[1]):
                found = option
    return found


def _pipeline(body: Body, stage: Produce, around: tuple[Stmt, ...]) -> Body:
    def refuse(why: str, fix: str) -> Exception:
        return refused(f"double_buffer {stage.stage}", stage.ahead or "", why, fix)

    depth = max((n for n, stmt in enumerate(around) if isinstance(stmt, For)), default=None)
    if depth is None:
        raise refuse(
            "it is computed once, outside every loop", f"{handle(stage.stage)}.compute_at a loop"
        )
    loop = around[depth]
    assert isinstance(loop, For)
    if loop.kind in ("parallel", "vectorize"):
        why = f"its loop {loop.var.name} is marked {loop.kind}, so it has no next iteration"
        raise refuse(why, "compute_at a loop that runs in order")
    group = _group(loop)
    used = (ir.buffers_read(group.ahead) | ir.buffers_written(group.ahead)) - set(
        ir.allocated(group.ahead)
    )
    # Each iteration has its own copy of a doubled buffer, and may update it in place.
    used -= set(group.doubled)
    outliving = ir.buffers_written(group.ahead) - {*group.buffers}
    if blocked := used & ir.buffers_written(group.rest) | outliving & ir.buffers_read(group.rest):
        name = min(buffer.name for buffer in blocked)
        why = f"it depends on {name}, which one iteration of {loop.var.name} hands to the next"
        raise refuse(why, f"a compute_at inside {loop.var.name}, or no double buffer")

    loops = [loop]
    own = {id(stmt) for stmt in ir.statements(group.ahead)}
    for outer in reversed(around[:depth]):
        if isinstance(outer, If):
            break
        if isinstance(outer, For):
            others = (s for s in ir.statements([outer]) if id(s) not in own)
            touches = any(ir.buffer_of(t) in used for stmt in others for t in ir.written(stmt))
            ragged = any(
                outer.var in end.vars for inner in loops for end in (inner.start, inner.stop)
            )
            renewed = used & {*ir.allocated([outer])} - {*group.buffers}
            renewed = renewed or _takes_turns(outer, group, around)
            if outer.kind in ("parallel", "vectorize") or touches or ragged or renewed:
                break
            loops.insert(0, outer)
    return _rewrite(body, group, loops)


def _takes_turns(outer: For, group: _Group, around: tuple[Stmt, ...]) -> set[Buffer]:
    """The buffers that other loops inside this one have in the group's own memories."""
    own = {b for stmt in around if isinstance(stmt, Allocate) for b in stmt.buffers}
    own.update(ir.allocated([group.loop]))
    scopes = {buffer.scope for buffer in group.doubled} - {DRAM, "local"}
    return {b for b in ir.allocated([outer]) if b.scope in scopes and b not in own}


def _group(loop: For) -> _Group:
    body = loop.body
    guard: Expr = TRUE
    if len(body) == 1 and isinstance(body[0], If):
        guard, body = body[0].condition, body[0].body
    (allocate,) = body
    assert isinstance(allocate, Allocate)
    ahead: list[Stmt] = []
    rest: list[Stmt] = []
    asked: set[Buffer] = set()
    for stmt in reversed(allocate.body):
        marked = isinstance(stmt, Produce) and stmt.ahead is not None
        written = ir.buffers_written([stmt])
        if isinstance(stmt, Produce) and (marked or written & ir.buffers_read(ahead)):
            ahead.insert(0, stmt)
            asked |= written if marked else set()
        else:
            rest.insert(0, stmt)
    moved = tuple(b for b in allocate.buffers if b in ir.buffers_written(ahead))
    doubled = tuple(b for b in moved if b in asked or b in ir.buffers_read(rest))
    staying = tuple(b for b in allocate.buffers if b not in moved)
    left = (Allocate(staying, tuple(rest)),) if staying else tuple(rest)
    return _Group(loop, guard, tuple(ahead), left, moved, doubled)


def _doubled(buffer: Buffer) -> Buffer:
    """Each copy starts aligned."""
    unit = buffer.align // dtypes.byte_size(buffer.dtype)
    capacity = ix.ceildiv(buffer.capacity, unit) * unit
    return replace(buffer, dims=(capacity * 2,), capacity=capacity, copies=2)


def _rewrite(body: Body, group: _Group, loops: list[For]) -> Body:
    extents = [loop.stop - loop.start for loop in loops]
    count = ix.flat_index((loop.var - loop.start for loop in loops), extents)
    twice = {buffer: _doubled(buffer) for buffer in group.doubled}

    def in_copy(part: Body, iteration: Index) -> Body:
        def change(load: Load) -> Load:
            buffer = ir.buffer_of(load)
            if buffer not in twice:
                return load
            return Load(
                twice[buffer], (load.indices[0] + ix.mod(iteration, 2) * twice[buffer].capacity,)
            )

        return ir.map_expressions(part, load_rewriter(change))

    moved = tuple(replace(s, ahead=None) for s in group.ahead if isinstance(s, Produce))
    producers = ir.when(group.guard, moved)
    first = in_copy(substitute_body(producers, {loop.var: loop.start for loop in loops}), ix.ZERO)
    following = {
        loop.var: Var(f"{loop.var.name}.next", loop.var.low, loop.var.high) for loop in loops
    }
    ahead = in_copy(substitute_body(producers, following), count + 1)
    for loop, turn in zip(loops[::-1], ix.unflattened(count + 1, extents)[::-1], strict=True):
        var, value = following[loop.var], loop.start + turn
        if ix.product(extents[1:]).is_constant:
            ahead = (For(var, value, value + 1, ahead),)
        else:  # proofs about divisions by sizes take long, and fail
            ahead = (ir.naming(var, value, loop, ahead),)
    more = If(holds(ix.product(extents) - count - 2), ahead)
    steady = replace(group.loop, body=(more, *ir.when(group.guard, in_copy(group.rest, count))))

    def visit(stmt: Stmt) -> Body:
        new = steady if stmt is group.loop else ir.descend(stmt, visit)
        if stmt is not loops[0]:
            return (new,)
        prologue = If(holds(*(extent - 1 for extent in extents)), first)
        return (Allocate(tuple(twice.get(b, b) for b in group.buffers), (prologue, new)),)

    return ir.each(body, visit)
