"""Naming, outside a reduction's loops, the parts of its addresses that divide.

C compilers hoist sums and products well, but may leave a division inside the innermost loop.
"""

from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.index import Derived, Index, Var
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.ir import Body, For, Kernel, Stmt


def hoist_divisions(kernel: Kernel) -> Kernel:
    def visit(stmt: Stmt) -> Body:
        if isinstance(stmt, For) and stmt.reduces:
            inside = list(ir.statements([stmt]))
            if not any(isinstance(s, ir.Call | ir.Allocate) for s in inside):
                return _hoisted(stmt, inside)
        return (ir.descend(stmt, visit),)

    return replace(kernel, body=ir.each(kernel.body, visit))


def _hoisted(loop: For, inside: list[Stmt]) -> Body:
    moving = ir.variables_set(inside)
    names: dict[Index, Var] = {}

    def change(load: Load) -> Load:
        if len(load.indices) != 1:
            return load
        (offset,) = load.indices
        fixed = ix.polynomial(
            {m: c for m, c in offset.terms if all(moving.isdisjoint(atom.vars) for atom in m)}
        )
        if not any(isinstance(atom, Derived) for atom in ix.atoms_of(fixed)):
            return load
        if fixed not in names:
            names[fixed] = Var(f"{load.source.name}.at", fixed.low, fixed.high)
        return Load(load.source, (offset - fixed + names[fixed],))

    body = ir.map_expressions([loop], load_rewriter(change))
    for value, var in reversed(names.items()):
        body = (For(var, value, value + 1, body),)
    return body
