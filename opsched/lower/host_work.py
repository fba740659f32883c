"""Counting the elements that an accelerator's host computes itself."""

from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.index import ZERO, Index
from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, For, Host, Kernel, Prefetch, Produce, Stmt, Store


def count_host_work(kernel: Kernel) -> Kernel:
    """Comes before vectorizing, so that the count is the same however the C does the work."""
    stores = (isinstance(stmt, Store) for stmt in ir.statements(kernel.body))
    if not kernel.device.is_accelerator or not any(stores):
        return kernel

    def visit(stmt: Stmt) -> Body:
        elements = _elements(stmt)
        if elements is None:
            return (ir.descend(stmt, visit),)
        return (stmt if elements is ZERO else Host(elements, (stmt,)),)

    return replace(kernel, body=ir.each(kernel.body, visit))


def _elements(stmt: Stmt) -> Index | None:
    """None if a statement issues an instruction, or if its count has no simple formula."""
    if isinstance(stmt, Store):
        return ix.as_index(len(stmt.targets))
    if isinstance(stmt, Prefetch):
        return ZERO
    if not isinstance(stmt, For | Allocate | Produce):
        return None
    counts = [count for inner in stmt.body if (count := _elements(inner)) is not None]
    if len(counts) < len(stmt.body):
        return None
    total = ix.total(counts)
    if not isinstance(stmt, For):
        return total
    return None if stmt.var in total.vars else total * ix.maximum(stmt.stop - stmt.start, 0)
