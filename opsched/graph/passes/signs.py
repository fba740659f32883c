"""Shifting int8 activations to uint8, for a processor whose best dot product takes one of each."""

from dataclasses import replace

from opsched.auto import access
from opsched.auto.contractions import find_contraction
from opsched.auto.dots import dots_for
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Apply, Load
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Compute, Constant, Definition, Tensor
from opsched.graph.dataflow import Graph, as_sum
from opsched.graph.passes.constants import evaluated
from opsched.lower.constants import is_foldable


def shift_to_unsigned(graph: Graph) -> Graph:
    """sum(a * w) = sum((a + 128) * w) - 128 * sum(w), and int32 wraps."""

    def change(op: Compute, definition: Definition) -> Definition:
        if not definition.is_sum or definition.where is not TRUE:
            return definition
        match definition.values:
            case (Apply("mul", args, dtype="int32"),):
                data, weight = sorted(args, key=_is_weight)
            case _:
                return definition
        match data:
            case Apply("cast", (Load(dtype="int8") as byte,)) if _is_weight(weight):
                shifted = (byte.astype("uint8") ^ 128).astype("int32")
            case _:
                return definition
        if graph.cpu is None or (found := find_contraction(definition, graph.facts)) is None:
            return definition
        rows = access.points(found.rows)
        before, after = (dots_for(x, weight, rows, graph.cpu) for x in (data, shifted))
        if not (found.has_weights and before and after and after[0].depth > before[0].depth):
            return definition
        axes = tuple(axis for axis in definition.axes if axis in weight.vars)
        sums = as_sum(replace(definition, axes=axes), weight * 128)
        if not is_foldable(sums):
            return definition
        start = definition.init[0] - Load(evaluated(f"{op.name}.excess", sums), axes)
        return replace(definition, values=(shifted * weight,), init=(start,))

    return graph.rewritten(change)


def _is_weight(factor: Expr) -> bool:
    match factor:
        case Apply("cast", (Load(Tensor(op=Constant())),)):
            return True
    return False
