"""Rewriting expressions from the leaves up."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import cast

from opsched.dsl.arithmetic import apply, select
from opsched.dsl.expr import Apply, Checked, Load, Node, Select
from opsched.dsl.index import Index, Var, substitute_index
from opsched.dsl.node import Expr


def with_children(expr: Node, children: Sequence[Expr]) -> Expr:
    """The same operation on other children of the same types."""
    if all(map(operator.is_, children, expr.children)):
        return expr
    match expr:
        case Load(source):
            return Load(source, cast("tuple[Index, ...]", tuple(children)))
        case Apply(op):
            return apply(op, tuple(children), expr.dtype)
        case Select():
            return select(*children)
        case _:
            assert isinstance(expr, Checked)
            position, extent, body = children
            return Checked(expr.var, position, cast("Index", extent), body, expr.subject)


def rewriter(change: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """A function that passes each distinct subexpression through `change`, children first."""
    return partial(_rewritten, change, {})


def _rewritten(change: Callable[[Expr], Expr], memo: dict[Expr, Expr], expr: Expr) -> Expr:
    if (new := memo.get(expr)) is None:
        new = expr
        if isinstance(expr, Node):
            new = with_children(expr, [_rewritten(change, memo, c) for c in expr.children])
        new = memo[expr] = change(new)
    return new


def substituter(values: Mapping[Var, Index]) -> Callable[[Expr], Expr]:
    return rewriter(lambda e: substitute_index(e, values) if isinstance(e, Index) else e)


def substitute(expr: Expr, values: Mapping[Var, Index]) -> Expr:
    return substituter(values)(expr)


def replacer(replacements: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Swaps whole subexpressions, all at once."""
    memo = dict(replacements)

    def visit(expr: Expr) -> Expr:
        if expr not in memo and isinstance(expr, Node):
            memo[expr] = with_children(expr, [visit(child) for child in expr.children])
        return memo.get(expr, expr)

    return visit


def load_rewriter(change: Callable[[Load], Expr]) -> Callable[[Expr], Expr]:
    return rewriter(lambda expr: change(expr) if isinstance(expr, Load) else expr)
