"""Counting the multiply-adds of a definition."""

from opsched.dsl import index as ix
from opsched.dsl.expr import Apply
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Definition


def multiply_adds(definition: Definition) -> Index:
    """Those of a sum of products. Any other definition has none."""
    if definition.combiner is None or not any(map(_is_product, definition.values)):
        return ix.ZERO
    return ix.product(axis.extent for axis in (*definition.axes, *definition.reduce_axes))


def _is_product(value: Expr) -> bool:
    while isinstance(value, Apply) and value.op == "cast":
        value = value.args[0]
    return isinstance(value, Apply) and value.op == "mul"
