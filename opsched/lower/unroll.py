"""Writing out unrolled loops."""

from dataclasses import replace

from opsched.dsl.index import as_index
from opsched.lower import ir
from opsched.lower.ir import Body, For, Kernel, Stmt
from opsched.lower.tidy import substitute_body
from opsched.schedule.refusal import refused

MAX_UNROLLED = 16_384
"""The most statements that unrolling one nest may give."""


def unroll(kernel: Kernel) -> Kernel:
    if not ir.has_loops(kernel.body, "unroll"):
        return kernel

    def visit(stmt: Stmt) -> Body:
        stmt = ir.descend(stmt, visit)
        if not isinstance(stmt, For) or stmt.kind != "unroll":
            return (stmt,)
        if not (stmt.start.is_constant and stmt.stop.is_constant):
            return (replace(stmt, kind="serial"),)
        values = range(int(stmt.start), int(stmt.stop))
        count = len(values) * sum(not ir.bodies(inner) for inner in ir.statements(stmt.body))
        if count > MAX_UNROLLED:
            why = f"that gives {count:,} statements, and the limit is {MAX_UNROLLED:,}"
            raise refused(
                f"unroll {stmt.var.name}", stmt.line, why, "a split, and unroll its inner loop"
            )
        return tuple(s for n in values for s in substitute_body(stmt.body, {stmt.var: as_index(n)}))

    return replace(kernel, body=ir.each(kernel.body, visit))
