"""What must hold of the loop IR after every pass. A failure here is a bug in opsched."""

from opsched.dsl.expr import Array, loads_in
from opsched.dsl.index import Size, Var
from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, For, Kernel, Store
from opsched.lower.printer import show_kernel


def verify(kernel: Kernel, after: str) -> None:
    def check(body: Body, bound: frozenset[Var], buffers: frozenset[Array]) -> None:
        for stmt in body:
            exprs = ir.expressions(stmt)
            lane = stmt.lane if isinstance(stmt, Store) else None
            free = frozenset().union(*[expr.vars for expr in exprs]) - bound - {lane}
            problems = [f"{var.name} is not bound" for var in free if not isinstance(var, Size)]
            for load in loads_in(*exprs):
                if load.source not in buffers:
                    problems.append(f"{load.source.name} is not allocated")
                if len(load.indices) != len(load.source.dims):
                    problems.append(f"{load} has the wrong rank")
            if isinstance(stmt, Store):
                pairs = zip(stmt.targets, stmt.values, strict=True)
                problems += [f"{t} is given a {v.dtype}" for t, v in pairs if t.dtype != v.dtype]
            if isinstance(stmt, For) and stmt.var in bound:
                problems.append(f"{stmt.var.name} is bound twice")
            if problems:
                raise AssertionError(f"after {after}: {problems[0]}\n{show_kernel(kernel)}")
            more = {stmt.var} if isinstance(stmt, For | ir.Check) else set()
            for inner in ir.bodies(stmt):
                check(
                    inner,
                    bound | more,
                    buffers.union(stmt.buffers) if isinstance(stmt, Allocate) else buffers,
                )

    check(kernel.body, frozenset(), frozenset(kernel.arguments.values()))
