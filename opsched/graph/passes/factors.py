"""Moving a number that multiplies an operand of a product to the product's result."""

from dataclasses import replace

from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Apply, Const, Load, loads_in
from opsched.dsl.rebuilding import with_own_axes
from opsched.dsl.tensor import Compute, Definition, Operation
from opsched.graph.dataflow import Graph

_MODERATE = 2.0**10
"""A factor that is further from 1 may be what keeps the sum in range."""


def move_factors(graph: Graph) -> Graph:
    """The operand is then only a view, as attention's scaled queries and keys are."""
    planned: dict[Compute, Definition] = {}
    factors: dict[Operation, float] = {}
    for op in graph.operations:
        for load in operands_of(op):
            source = graph.compute_of(load.source)
            if source is None or graph.is_output(source) or len(graph.readers[source]) > 1:
                continue
            match source.definition.combiner, source.body:
                case None, (Apply("mul", (Load() as x, Const(c)) | (Const(c), Load() as x)),):
                    if 1 / _MODERATE <= abs(c) <= _MODERATE:
                        planned[source] = replace(source.definition, values=(x,))
                        factors[op] = factors.get(op, 1) * c

    def change(op: Compute, definition: Definition) -> Definition:
        if op not in factors:
            return definition
        (total,) = Compute(f"{op.name}.unscaled", definition).outputs
        value = Load(total, definition.axes) * const(factors[op], total.dtype)
        return with_own_axes(Definition(definition.axes, (value,)))

    return graph.rewritten(change, planned) if factors else replace(graph, successors={})


def operands_of(op: Operation) -> tuple[Load, ...]:
    """Of a plain sum of products of floats."""
    if not isinstance(op, Compute) or not op.definition.is_plain_sum:
        return ()
    match op.body:
        case (Apply("mul", (Load() as a, Load() as b)),) if a.dtype in ("float32", "float64"):
            alone = len(op.definition.reads) == 2 and a.source is not b.source
            return (a, b) if alone and not loads_in(op.definition.where) else ()
    return ()
