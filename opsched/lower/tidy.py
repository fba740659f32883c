"""Simplifying statements with what is known where they stand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opsched.dsl.expr import Const
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, Index, Var
from opsched.dsl.rewrite import substituter
from opsched.dsl.simplify import pinned, simplify, simplify_index
from opsched.lower import ir
from opsched.lower.ir import Body, For, If, Kernel, Stmt


def substitute_body(body: Iterable[Stmt], values: Mapping[Var, Index]) -> Body:
    return ir.map_expressions(body, substituter(values))


def tidy_body(body: Iterable[Stmt], facts: Facts, *, keep_loops: bool = False) -> Body:
    """Drops what never runs, tests that cannot fail, and unless kept, loops that run once."""

    def visit(stmt: Stmt, known: Facts) -> Body:
        if isinstance(stmt, For):
            simple = simplify_index if stmt.known else pinned
            start, stop = simple(stmt.start, known), simple(stmt.stop, known)
            if known.proves(start - stop):
                return ()
            # A loop that names the value of a division or a choice reads better than its copies.
            if not keep_loops and start.plain and stop - start is ONE:
                return ir.each_knowing(substitute_body(stmt.body, {stmt.var: start}), known, visit)
            stmt = ir.with_range(stmt, start, stop, stmt.body)
        else:
            stmt = ir.with_expressions(stmt, lambda expr: simplify(expr, known))
        if isinstance(stmt, If) and isinstance(stmt.condition, Const):
            return ir.each_knowing(stmt.body if stmt.condition else stmt.otherwise, known, visit)
        stmt = ir.descend_knowing(stmt, known, visit)
        inner = ir.bodies(stmt)
        return () if inner and not any(inner) else (stmt,)

    return ir.each_knowing(body, facts, visit)


def tidy(kernel: Kernel) -> Kernel:
    return replace(kernel, body=tidy_body(kernel.body, kernel.facts))


def tidy_keeping_loops(kernel: Kernel) -> Kernel:
    """For as long as a stage's place among the loops still matters."""
    return replace(kernel, body=tidy_body(kernel.body, kernel.facts, keep_loops=True))
