"""Keeping in named variables the elements that a loop updates again and again."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import holds
from opsched.dsl.expr import Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index, Size, Var
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.ir import REGISTER, Allocate, Body, Buffer, Call, For, If, Kernel, Stmt, Store
from opsched.vdevice.device import Processor

_MOST = 128
"""Variables for one loop. Far fewer fit in any machine's registers."""

_Piece = tuple[Index, int]
"""The offset and the number of consecutive elements."""


def promote_to_registers(kernel: Kernel) -> Kernel:
    def visit(stmt: Stmt, facts: Facts) -> Body:
        if isinstance(stmt, For) and stmt.reduces:
            pieces = _promotable(stmt, facts, kernel.device.processor)
            if pieces:
                return _promote(stmt, pieces, facts, visit)
        return (ir.descend_knowing(stmt, facts, visit),)

    return replace(kernel, body=ir.each_knowing(kernel.body, kernel.facts, visit))


def _piece(load: Load, lane: Var | None) -> _Piece | None:
    (offset,) = load.indices
    if lane is None or lane not in offset.vars:
        return offset, 1
    return (offset - lane, int(lane.high) + 1) if ix.stride_of(offset, lane) is ONE else None


def _pieces(stmt: Stmt, processor: Processor) -> Callable[[Load], _Piece | None]:
    """What each of a statement's accesses takes. An instruction of the processor may keep its
    sums in one vector."""
    if isinstance(stmt, Store):
        return partial(_piece, lane=stmt.lane)
    if isinstance(stmt, Call) and stmt.instruction in processor.instructions:
        first, result = stmt.operands[0], stmt.instruction.operands[0]
        plain = stmt.instruction.accumulates and result.strides is None
        alone = all(other.source is not first.source for other in stmt.operands[1:])
        if plain and alone and result.tensor.bytes is ix.as_index(processor.vector_bytes):
            piece = first.indices[0], int(ix.product(result.dims))
            return lambda load: piece if load is first and piece[1] > 1 else None
    return lambda _: None


def _certain_stores(body: Body, facts: Facts) -> list[Stmt]:
    stores: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Store | Call):
            stores.append(stmt)
        elif isinstance(stmt, For) and not facts.positive(stmt.stop - stmt.start):
            continue
        elif not isinstance(stmt, If | ir.Check):
            for inner, known in zip(ir.bodies(stmt), ir.facts_inside(stmt, facts), strict=True):
                stores += _certain_stores(inner, known)
    return stores


def _promotable(loop: For, facts: Facts, processor: Processor) -> dict[Buffer, list[_Piece]]:
    """By buffer, disjoint pieces that the loop surely writes, if it touches no others."""
    inside = list(ir.statements([loop]))
    if any(isinstance(stmt, For) and stmt.kind == "parallel" for stmt in inside):
        return {}
    calls = (stmt for stmt in inside if isinstance(stmt, Call))
    if not any(isinstance(stmt, Store) for stmt in inside) and not any(
        call.instruction in processor.instructions for call in calls
    ):
        return {}
    moving = ir.variables_set(inside)
    local = set(ir.allocated([loop]))
    certain: dict[Buffer, dict[_Piece | None, None]] = defaultdict(dict)
    for store in _certain_stores(loop.body, facts.within(loop.var, loop.start, loop.stop)):
        for target in ir.written(store):
            if (buffer := ir.buffer_of(target)).scope != REGISTER and buffer not in local:
                certain[buffer][_pieces(store, processor)(target)] = None
    for stmt in inside:
        for load in (*ir.read(stmt), *ir.written(stmt)):
            buffer = ir.buffer_of(load)
            if buffer in certain:
                piece = _pieces(stmt, processor)(load)
                if piece is None or piece not in certain[buffer] or moving & piece[0].vars:
                    del certain[buffer]
    known = facts.assume(*_about_sizes(facts))
    found = {buffer: [p for p in pieces if p is not None] for buffer, pieces in certain.items()}
    return {
        buffer: pieces
        for buffer, pieces in found.items()
        if len(pieces) <= _MOST
        and all(
            known.proves(b - a - m) or known.proves(a - b - n)
            for (a, m), (b, n) in combinations(pieces, 2)
        )
    }


def _about_sizes(facts: Facts) -> list[Index]:
    """What the facts imply of sizes alone, such as that a row is as wide as a whole tile."""
    implied = []
    for claim in facts.claims:
        loops = [var for var in claim.vars if not isinstance(var, Size) and var.low >= 0]
        falling = all((s := ix.stride_of(claim, v)) is not None and s.high <= 0 for v in loops)
        if loops and falling:
            implied.append(ix.substitute_index(claim, dict.fromkeys(loops, ZERO)))
    return implied


def _promote(
    loop: For, pieces: dict[Buffer, list[_Piece]], facts: Facts, visit: ir.Visitor
) -> Body:
    registers: dict[tuple[Buffer, _Piece | None], Buffer] = {}
    loads: list[Stmt] = []
    stores: list[Stmt] = []
    for buffer, listed in pieces.items():
        for n, (offset, count) in enumerate(listed):
            lane = Var("lane", 0, count - 1) if count > 1 else None
            dims, at = ((), ()) if lane is None else ((ix.as_index(count),), (lane,))
            register = Buffer(
                f"{buffer.name}.{n}", buffer.dtype, dims, ix.as_index(count), REGISTER
            )
            registers[buffer, (offset, count)] = register
            memory = Load(buffer, (offset + ix.total(at),))
            loads.append(Store((Load(register, at),), (memory,), lane))
            stores.append(Store((memory,), (Load(register, at),), lane))

    def redirect(stmt: Stmt) -> Body:
        if isinstance(stmt, Call) and (first := stmt.operands[0]).source in pieces:
            count = int(ix.product(stmt.instruction.operands[0].dims))
            register = registers[ir.buffer_of(first), (first.indices[0], count)]
            return (replace(stmt, operands=(Load(register, (ZERO,)), *stmt.operands[1:])),)
        if not isinstance(stmt, Store):
            return (ir.descend(stmt, redirect),)
        lane = stmt.lane

        def change(load: Load) -> Load:
            if load.source not in pieces:
                return load
            register = registers[ir.buffer_of(load), _piece(load, lane)]
            return Load(register, (lane,) if register.dims and lane is not None else ())

        return (ir.with_expressions(stmt, load_rewriter(change)),)

    inner = ir.descend_knowing(ir.descend(loop, redirect), facts, visit)
    body = (Allocate(tuple(registers.values()), (*loads, inner, *stores)),)
    trips = loop.stop - loop.start
    return body if facts.positive(trips) else (If(holds(trips - 1), body),)
