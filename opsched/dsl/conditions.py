"""What a condition says about indices, and where in an expression it holds."""

from collections.abc import Callable, Iterator

from opsched.dsl.arithmetic import FALSE, TRUE
from opsched.dsl.expr import Apply, Checked, Load, Node, Select
from opsched.dsl.facts import strongest
from opsched.dsl.index import Index
from opsched.dsl.node import Expr


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that together are this one, in the order in which they are tested."""
    match condition:
        case Apply("and", (a, b)):
            return conjuncts(a) + conjuncts(b)
        case Select(a, b, otherwise) if otherwise is FALSE:
            return conjuncts(a) + conjuncts(b)
    return [] if condition is TRUE else [condition]


def implied(condition: Expr, truth: bool = True) -> list[Index]:
    """Indices that are non-negative wherever the condition has this value."""
    match condition:
        case Apply("lt" | "le" as op, (Index() as a, Index() as b)):
            claim = b - a - int(op == "lt")
            return [claim if truth else -claim - 1]
        case Apply("eq" | "ne" as op, (Index() as a, Index() as b)):
            gap = b - a
            if truth == (op == "eq"):
                return [gap, -gap]
            return [side - 1 for side in (gap, -gap) if side.low >= 0]
        case Apply("not", (inner,)):
            return implied(inner, not truth)
        case Apply("and" | "or" as op, (a, b)) if truth == (op == "and"):
            return implied(a, truth) + implied(b, truth)
        case Select(a, b, otherwise) if truth and otherwise is FALSE:
            return implied(a) + implied(b)
        case Select(a, then, b) if not truth and then is TRUE:
            return implied(a, False) + implied(b, False)
    return []


def exact_claims(condition: Expr) -> list[Index] | None:
    """Indices that are all non-negative exactly where the condition holds, if there are such."""
    parts = conjuncts(condition)
    simple = all(
        isinstance(part, Apply)
        and part.op in ("lt", "le", "eq")
        and isinstance(part.args[0], Index)
        for part in parts
    )
    return implied(condition) if simple else None


def children_with_claims(expr: Node) -> list[tuple[Expr, list[Index]]]:
    """Each child, with what is known when it is evaluated."""
    match expr:
        case Select(condition, then, otherwise):
            return [
                (condition, []),
                (then, implied(condition)),
                (otherwise, implied(condition, False)),
            ]
        case Checked(var, position, extent, body):
            return [(position, []), (extent, []), (body, [extent - 1 - var, extent - 1])]
    return [(child, []) for child in expr.children]


def guarded_loads(
    *roots: Expr, wanted: Callable[[Load], bool] = lambda load: True
) -> Iterator[tuple[Load, tuple[Index, ...]]]:
    """Each load, with the claims that hold whenever it is evaluated."""
    seen: set[tuple[Expr, frozenset[Index]]] = set()
    pending: list[tuple[Expr, tuple[Index, ...]]] = [(root, ()) for root in reversed(roots)]
    while pending:
        expr, claims = pending.pop()
        key = expr, frozenset(claims)
        if key in seen:
            continue
        seen.add(key)
        if isinstance(expr, Load):
            if wanted(expr):
                yield expr, claims
        elif isinstance(expr, Node):
            pending += [
                (c, strongest(claims, more)) for c, more in reversed(children_with_claims(expr))
            ]
