"""Keeping the last tile of a reduction in registers, when only a call knows its height."""

from dataclasses import replace

from opsched.dsl.arithmetic import holds
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, as_index
from opsched.lower import ir
from opsched.lower.ir import Body, For, If, Kernel, Stmt

_MOST_CASES = 8


def specialize_edges(kernel: Kernel) -> Kernel:
    """Writes a reduction's loop once for each height that its unrolled loop can have."""
    if not ir.has_loops(kernel.body, "unroll"):
        return kernel

    def visit(stmt: Stmt, facts: Facts) -> Body:
        rows = _ragged(stmt)
        most = None if rows is None else facts.most(rows.stop)
        if rows is None or not isinstance(most, int) or most > _MOST_CASES:
            return (ir.descend_knowing(stmt, facts, visit),)
        least = int(max(facts.least(rows.stop), 0))
        body: Body = ()
        for count in range(max(least, 1), most + 1):
            case = _with_stop(stmt, rows, count)
            body = (If(holds(rows.stop - count), case, body),) if count > least else case
        return body

    return replace(kernel, body=ir.each_knowing(kernel.body, kernel.facts, visit))


def _ragged(stmt: Stmt) -> For | None:
    """The unrolled loop of unknown length that is all of a nest of reducing loops."""
    moving = set()
    while isinstance(stmt, For) and stmt.reduces:
        work = [inner for inner in stmt.body if not isinstance(inner, ir.Prefetch)]
        if len(work) != 1:
            return None
        moving.add(stmt.var)
        stmt = work[0]
    if not moving or not isinstance(stmt, For) or stmt.kind != "unroll" or stmt.reduces:
        return None
    inside = [s for s in ir.statements(stmt.body) if isinstance(s, For)]
    whole = all(loop.start.is_constant and loop.stop.is_constant for loop in inside)
    ragged = stmt.start is ZERO and not stmt.stop.is_constant
    return stmt if whole and ragged and moving.isdisjoint(stmt.stop.vars) else None


def _with_stop(nest: Stmt, loop: For, stop: int) -> Body:
    def visit(stmt: Stmt) -> Body:
        return (replace(loop, stop=as_index(stop)) if stmt is loop else ir.descend(stmt, visit),)

    return visit(nest)
