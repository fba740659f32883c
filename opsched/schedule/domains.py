"""What is known while axes run, and whether a read then stays inside its tensor."""

from collections.abc import Iterable

from opsched.dsl.expr import Checked, Load, Node
from opsched.dsl.facts import Facts
from opsched.dsl.index import Axis
from opsched.dsl.node import Expr
from opsched.dsl.simplify import simplify_index


def over(axes: Iterable[Axis], facts: Facts) -> Facts:
    for axis in axes:
        facts = facts.within(axis, axis.start, axis.start + axis.extent)
    return facts


def in_range(load: Load, facts: Facts) -> bool:
    indices = (simplify_index(index, facts) for index in load.indices)
    return all(
        facts.proves(index) and facts.proves(dim - 1 - index)
        for index, dim in zip(indices, load.source.dims, strict=True)
    )


def needs_no_guard(expr: Expr, facts: Facts) -> bool:
    """Whether it has no check, and its reads are in range whatever its conditions are."""
    if not isinstance(expr, Node):
        return True
    if expr not in facts.safe:
        safe = in_range(expr, facts) if isinstance(expr, Load) else not isinstance(expr, Checked)
        for child in expr.children:
            safe = safe and needs_no_guard(child, facts)
        facts.safe[expr] = safe
    return facts.safe[expr]
