"""Telling each call which iteration of which loops it is, for traces."""

from dataclasses import replace

from opsched.dsl.index import Index
from opsched.lower import ir
from opsched.lower.ir import Body, Call, For, Kernel, Stmt
from opsched.lower.printer import unused_name


def note_iterations(kernel: Kernel) -> Kernel:
    """Later passes that unroll or shift loops rewrite these indices like any others."""

    def visit(stmt: Stmt, loops: tuple[tuple[str, Index], ...]) -> Body:
        if isinstance(stmt, Call):
            return (replace(stmt, iteration=loops),)
        if isinstance(stmt, For) and stmt.var.high > 0:
            taken = {var: name for name, var in loops}
            loops = (*loops, (unused_name(stmt.var.name, taken), stmt.var))
        return (ir.descend(stmt, lambda inner: visit(inner, loops)),)

    if not kernel.device.is_accelerator:
        return kernel
    return replace(kernel, body=ir.each(kernel.body, lambda stmt: visit(stmt, ())))
