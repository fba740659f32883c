"""Moving constant factors, such as a batch norm's, into the weights of the sum before them."""

from dataclasses import replace

from opsched.auto import access
from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Apply, Load
from opsched.dsl.index import ZERO, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Compute, Definition
from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import is_fixed, tabulated

_LONGEST = 8
"""Stages between a sum and the factor that moves into it."""


def fold_scales(graph: Graph) -> Graph:
    """Every stage stays, so that its symid does, but those before a factor hold scaled values."""
    folder = _Folder(graph)
    for op in graph.operations:
        if isinstance(op, Compute) and (found := affine(op.definition)) is not None:
            read, scale, shift = found
            if scale is not None and folder.absorb(op, read, scale, _LONGEST):
                value = read if shift is None else read + shift
                folder.planned[op] = replace(op.definition, values=(value,))
    return graph.rewritten(planned=folder.planned)


class _Folder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.planned: dict[Compute, Definition] = {}

    def absorb(self, reader: Compute, read: Load, scale: Expr, reach: int) -> bool:
        """Makes what a stage reads larger by a factor over that stage's axes, if that is free."""
        op = self.graph.compute_of(read.source)
        if op is None or not reach or not self.graph.is_private(op):
            return False
        definition = self.planned.get(op, op.definition)
        axes = access.matched_axes(read.indices, definition, reader.definition)
        if axes is None or len(self.graph.readers[op]) > 1 or len(op.outputs) > 1:
            return False
        back: dict[Var, Index] = {theirs: own for own, theirs in axes.items()}
        scale = substitute(scale, {**dict.fromkeys(reader.axis, ZERO), **back})
        if definition.combiner is not None:
            value = _scaled_product(op.name, definition, scale)
        elif (found := affine(definition)) is not None and found[1] is None:
            inner, _, shift = found
            if shift is not None:
                shift = tabulated(f"{op.name}.shift", shift * scale, definition)
                if shift is None:
                    return False
            if not self.absorb(op, inner, scale, reach - 1):
                return False
            value = inner if shift is None else inner + shift
        else:
            return False
        if value is not None:
            self.planned[op] = replace(definition, values=(value,))
        return value is not None


def _scaled_product(name: str, definition: Definition, scale: Expr) -> Expr | None:
    if not definition.is_plain_sum:
        return None
    match definition.values:
        case (Apply("mul", (a, b)),) if not definition.ordered:
            for data, weight in ((a, b), (b, a)):
                if isinstance(weight, Load) and is_fixed(weight) and scale.vars <= weight.vars:
                    scaled = tabulated(f"{name}.weight", weight * scale, definition, weight)
                    return None if scaled is None else data * scaled
    return None


def affine(definition: Definition) -> tuple[Load, Expr | None, Expr | None] | None:
    """(x, a, b) if it is `x * a + b` for constant a and b, of which either may be missing."""
    if definition.combiner or [v.dtype for v in definition.values] not in (
        ["float32"],
        ["float64"],
    ):
        return None
    (value,) = definition.values
    scale = shift = None
    match value:
        case Apply("add", (a, b)) if is_fixed(a) != is_fixed(b):
            value, shift = (b, a) if is_fixed(a) else (a, b)
        case Apply("sub", (a, b)) if is_fixed(b):
            value, shift = a, -b
    match value:
        case Apply("mul", (a, b)) if is_fixed(a) != is_fixed(b):
            value, scale = (b, a) if is_fixed(a) else (a, b)
        case Apply("div", (a, b)) if is_fixed(b):
            value, scale = a, const(1, b.dtype) / b
    return (value, scale, shift) if isinstance(value, Load) else None
