"""Deciding which parallel loops run on threads, and joining those that are nested."""

from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import holds
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index, Var
from opsched.dsl.intervals import highest
from opsched.lower import ir
from opsched.lower.ir import Body, For, If, Kernel, Stmt
from opsched.schedule.refusal import refused


def inner_parallel(stmt: Stmt) -> For | None:
    """The parallel loop that is all of a parallel loop's body."""
    match stmt:
        case For(kind="parallel", body=(For(kind="parallel") as inner,)):
            return inner
    return None


def _leads_to_parallel(body: Body) -> bool:
    """Whether a body will be one parallel loop, once the loops that run once are gone."""
    match body:
        case (For() as loop,):
            once = loop.stop - loop.start is ONE
            return loop.kind == "parallel" or (once and _leads_to_parallel(loop.body))
    return False


def assign_threads(kernel: Kernel) -> Kernel:
    """The outermost do, as far as they nest directly. None do on an accelerator's one host core."""
    if not ir.has_loops(kernel.body, "parallel"):
        return kernel
    device = kernel.device

    def visit(stmt: Stmt, *, free: bool) -> Body:
        if isinstance(stmt, For) and stmt.kind == "parallel":
            if device.is_accelerator and ir.has_calls([stmt]):
                why = (
                    f"it holds instructions, and {device.name} takes them from one thread, in order"
                )
                raise refused(
                    f"parallelize {stmt.var.name}",
                    stmt.line,
                    why,
                    "double_buffer, to overlap its units",
                )
            stmt = stmt if free else replace(stmt, kind="serial")
            free = free and _leads_to_parallel(stmt.body)
        return (ir.descend(stmt, lambda inner: visit(inner, free=free)),)

    body = ir.each(kernel.body, lambda stmt: visit(stmt, free=not device.is_accelerator))
    return replace(kernel, body=body)


def join_parallel_loops(kernel: Kernel) -> Kernel:
    """Makes each nest of parallel loops one loop, whose iterations the threads share."""
    if not ir.has_loops(kernel.body, "parallel"):
        return kernel

    def serial(stmt: Stmt) -> Body:
        if isinstance(stmt, For) and stmt.kind == "parallel":
            stmt = replace(stmt, kind="serial")
        return (ir.descend(stmt, serial),)

    def visit(stmt: Stmt, facts: Facts) -> Body:
        if not isinstance(stmt, For) or stmt.kind != "parallel":
            return (ir.descend_knowing(stmt, facts, visit),)
        loops, counts = _joinable(stmt, facts)
        innermost = ir.descend(loops[-1], serial)
        assert isinstance(innermost, For)
        return (_joined(loops, counts, innermost.body) if len(loops) > 1 else innermost,)

    return replace(kernel, body=ir.each_knowing(kernel.body, kernel.facts, visit))


def _joinable(first: For, facts: Facts) -> tuple[list[For], list[Index]]:
    """The nested parallel loops, and for each a number of iterations that it never exceeds."""
    loops: list[For] = []
    counts = []
    loop: For | None = first
    while loop is not None:
        ranges = {outer.var: (outer.start, outer.stop - 1) for outer in loops}
        count = highest(loop.stop - loop.start, ranges, facts)
        if count is None:
            break
        loops.append(loop)
        counts.append(count if facts.proves(count) else ix.maximum(count, 0))
        loop = inner_parallel(loop)
    return loops, counts


def _joined(loops: list[For], counts: list[Index], body: Body) -> For:
    total = ix.product(counts)
    task = Var("task", 0, total.high - 1)
    turns = zip(loops, counts, ix.unflattened(task, counts), strict=True)
    for loop, count, turn in reversed(list(turns)):
        value = loop.start + turn
        body = (ir.naming(loop.var, value, loop, body),)
        if ix.maximum(count, 0) is not ix.maximum(loop.stop - loop.start, 0):
            body = (If(holds(loop.stop - 1 - value), body),)
    return For(task, ZERO, total, body, "parallel", line=loops[0].line)
