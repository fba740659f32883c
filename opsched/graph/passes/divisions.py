"""Moving a row's factor, such as a norm's division, past the product that reads it."""

from dataclasses import replace
from functools import reduce

from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Apply, Const, Load
from opsched.dsl.node import Expr
from opsched.dsl.rebuilding import with_own_axes
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Compute, Definition, Tensor
from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import is_fixed, tabulated
from opsched.graph.passes.factors import operands_of

_DEEPEST = 6
"""Stages and operations between a product and its factors."""

_Factor = tuple[Expr, bool]
"""A value, and whether it divides."""


def move_divisions(graph: Graph) -> Graph:
    """sum of (x[i, k] / n[i] * g[k]) * w[k, j]   ->   (sum of x[i, k] * wg[k, j]) / n[i]

    The sum may then leave the range that the division kept it in, so this is no default.
    """

    def change(op: Compute, definition: Definition) -> Definition:
        if not operands_of(op) or (found := _parted(definition)) is None:
            return definition
        data, weight, folded, moved = found
        if folded:
            scaled = tabulated(f"{op.name}.weight", _times(weight, folded), definition, weight)
            if not isinstance(scaled, Load):
                return definition
            weight = scaled
        (total,) = Compute(
            f"{op.name}.undivided", replace(definition, values=(data * weight,))
        ).outputs
        value = _times(Load(total, definition.axes), moved)
        return with_own_axes(Definition(definition.axes, (value,)))

    return graph.rewritten(change)


def has_divisions(graph: Graph) -> bool:
    products = (op for op in graph.operations if isinstance(op, Compute) and operands_of(op))
    return any(_parted(op.definition) for op in products)


def _parted(definition: Definition) -> tuple[Load, Load, list[_Factor], list[_Factor]] | None:
    """The two operands that stay, the factors that join the weights, and those that move."""
    (term,) = definition.values
    assert isinstance(term, Apply)
    for operand, weight in (term.args, term.args[::-1]):
        assert isinstance(weight, Load)
        folded, moved, left = list[_Factor](), list[_Factor](), list[_Factor]()
        for factor in _factors(operand, False, _DEEPEST):
            value = factor[0]
            if value.vars.isdisjoint(definition.reduce_axes):
                moved.append(factor)
            else:
                joins = is_fixed(value) and is_fixed(weight) and value.vars <= weight.vars
                (folded if joins else left).append(factor)
        match left:
            case [(Load() as data, False)] if not all(isinstance(v, Const) for v, _ in moved):
                return data, weight, folded, moved
    return None


def _factors(value: Expr, divides: bool, reach: int) -> list[_Factor]:
    """It looks through the stages that only multiply and divide."""
    match value:
        case Apply("mul" | "div" as op, (a, b)) if reach:
            second = divides != (op == "div")
            return [*_factors(a, divides, reach - 1), *_factors(b, second, reach - 1)]
        case Load(Tensor(op=Compute() as source), indices) if reach:
            match source.definition.combiner, source.body:
                case None, (Apply("mul" | "div") | Load() as body,):
                    inner = substitute(body, dict(zip(source.axis, indices, strict=True)))
                    return _factors(inner, divides, reach - 1)
    return [(value, divides)]


def _times(value: Expr, factors: list[_Factor]) -> Expr:
    def take(product: Expr, factor: _Factor) -> Expr:
        own, divides = factor
        return (
            product if own is const(1, own.dtype) else product / own if divides else product * own
        )

    return reduce(take, factors, value)
