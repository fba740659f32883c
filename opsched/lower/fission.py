"""Cutting a loop over a long chain of vector operations into loops over shorter ones.

A processor overlaps only the few iterations whose operations fit in its queues, so such a loop
waits on latencies: it takes about (operations x latency) cycles over twice the queues' length.
"""

from dataclasses import replace
from functools import cache

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import compares_indices
from opsched.dsl.expr import Apply, Checked, Load, Node, Select, loads_in, walk
from opsched.dsl.index import ZERO, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import replacer
from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, Buffer, For, Kernel, Stmt, Store
from opsched.lower.tidy import substitute_body

_LONG = 36
"""Cycles, from which a chain is cut."""

_CHUNK = 32
"""Vectors that wait between the loops."""

_MOST_CARRIED = 4
_LATENCIES = {"div": 11, "sqrt": 14, "mul": 2, "add": 2, "sub": 3, "cast": 3}
"""On floats. A product and its sum are one instruction."""


def cut_long_chains(kernel: Kernel) -> Kernel:
    """Takes a legalized kernel."""

    def visit(stmt: Stmt) -> Body:
        stores = _vector_stores(stmt)
        if not isinstance(stmt, For) or not stores or max(map(_latency, stores)) < _LONG:
            return (ir.descend(stmt, visit),)
        size = max(_CHUNK // len(stores), 1)
        chunk, step = Var(f"{stmt.var.name}.chunk", 0), Var(stmt.var.name, 0, size - 1)
        count = stmt.stop - stmt.start
        whole = count.high <= size
        first = stmt.start if whole else stmt.start + chunk * size
        body = substitute_body(stmt.body, {stmt.var: first + step})
        loop = For(step, ZERO, count if whole else ix.minimum(size, stmt.stop - first), body)
        if (parts := _cut(loop, size)) == (loop,):
            return (stmt,)
        return parts if whole else (For(chunk, ZERO, ix.ceildiv(count, size), parts),)

    return (
        kernel
        if kernel.device.is_accelerator
        else replace(kernel, body=ir.each(kernel.body, visit))
    )


def _vector_stores(stmt: Stmt) -> list[Store]:
    """All the work of a loop, if it is stores of vectors that every iteration fully evaluates."""
    if not isinstance(stmt, For) or stmt.kind != "serial" or (stmt.stop - stmt.start).high < 4:
        return []
    work = [s for s in stmt.body if not isinstance(s, ir.Prefetch)]
    stores = [s for s in work if isinstance(s, Store) and s.lane is not None]
    parts = walk(*(value for store in stores for value in store.values))
    lazy = any(isinstance(part, Checked) or compares_indices(part) for part in parts)
    return stores if len(stores) == len(work) and not lazy else []


def _latency(store: Store) -> int:
    return max(_depths(store.values).values())


def _depths(roots: tuple[Expr, ...]) -> dict[Expr, int]:
    """Cycles from the loads to each part of some expressions."""

    @cache
    def depth(expr: Expr) -> int:
        if not isinstance(expr, Apply | Select):
            return 0
        op = expr.op if isinstance(expr, Apply) else "select"
        own = _LATENCIES.get(op, 1) if dtypes.is_float(expr.dtype) else 1
        return own * (op != "bitcast") + max(map(depth, expr.children))

    return {part: depth(part) for part in walk(*roots)}


def _cut(loop: For, size: int) -> Body:
    """A loop for the first halves of the long chains, and one for the rest."""
    written = ir.buffers_written(loop.body)
    early: list[Stmt] = []
    late: list[Stmt] = []
    buffers = []
    for n, store in enumerate(loop.body):
        if not isinstance(store, Store):
            (early, late)[n % 2].append(store)
            continue
        assert store.lane is not None
        lanes, kept = int(store.lane.high) + 1, {}
        for part in _carried(store, written):
            capacity = ix.as_index(size * lanes)
            buffers.append(Buffer("halfway", part.dtype, (capacity,), capacity, "local"))
            kept[part] = Load(buffers[-1], (loop.var * lanes + store.lane,))
        if kept:
            early.append(Store(tuple(kept.values()), tuple(kept), store.lane))
        late.append(replace(store, values=tuple(map(replacer(dict(kept.items())), store.values))))
    if not buffers:
        return (loop,)
    return (
        Allocate(
            tuple(buffers), (replace(loop, body=tuple(early)), replace(loop, body=tuple(late)))
        ),
    )


def _carried(store: Store, written: set[Buffer]) -> list[Expr]:
    """The fewest values that hold all that the first half of a chain computes."""
    depths = _depths(store.values)
    if (longest := max(depths.values())) < _LONG:
        return []

    def crossing(limit: int) -> list[Expr]:
        found: dict[Expr, None] = {}
        pending, seen = list(store.values), set(store.values)
        while pending:
            part = pending.pop()
            if isinstance(part, Index) or store.lane not in part.vars or depths[part] < 3:
                continue
            # A mask is cheaper to make again, and a product belongs with its sum.
            fused = isinstance(part, Apply) and part.op == "mul" and depths[part] > 3
            early = depths[part] <= limit and part.dtype != "bool" and not fused
            if early and written.isdisjoint(load.source for load in loads_in(part)):
                found[part] = None
            elif isinstance(part, Node):
                pending += [child for child in part.children if child not in seen]
                seen.update(part.children)
        return list(found)

    middle = longest // 2
    limits = sorted(range(middle * 2 // 3, middle * 4 // 3), key=lambda limit: abs(limit - middle))
    options = [
        parts
        for parts in map(crossing, limits)
        if parts and max(depths[p] for p in parts) >= middle // 2
    ]
    best = min(options, key=len, default=[])
    return best if len(best) <= _MOST_CARRIED else []
