"""Giving every buffer one dimension."""

from collections.abc import Mapping
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.index import Index
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.ir import REGISTER, Allocate, Body, Buffer, Kernel, Stmt


def flat_offset(load: Load) -> Index:
    """In elements, from the start of its buffer."""
    return ix.flat_index(load.indices, load.source.dims)


def reallocated(body: Body, buffers: Mapping[Buffer, Buffer]) -> Body:
    """A body that allocates other buffers in place of some."""

    def visit(stmt: Stmt) -> Body:
        if isinstance(stmt, Allocate):
            stmt = replace(stmt, buffers=tuple(buffers.get(b, b) for b in stmt.buffers))
        return (ir.descend(stmt, visit),)

    return ir.each(body, visit)


def flatten(kernel: Kernel) -> Kernel:
    every = (*kernel.arguments.values(), *kernel.offsets, *ir.allocated(kernel.body))
    flat = {b: replace(b, dims=(b.capacity,)) for b in every if b.scope != REGISTER}

    def change(load: Load) -> Load:
        buffer = ir.buffer_of(load)
        return Load(flat[buffer], (flat_offset(load),)) if buffer in flat else load

    body = ir.map_expressions(reallocated(kernel.body, flat), load_rewriter(change))
    arguments = {tensor: flat[buffer] for tensor, buffer in kernel.arguments.items()}
    offsets = {flat[buffer]: offset for buffer, offset in kernel.offsets.items()}
    return replace(kernel, arguments=arguments, body=body, offsets=offsets)
