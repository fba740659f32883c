"""The float graph that every scheme starts from."""

from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Compute, Definition
from opsched.graph.bounds import rectangular
from opsched.graph.dataflow import Graph
from opsched.graph.function import Function
from opsched.graph.passes.constants import fold_constants
from opsched.graph.passes.scales import fold_scales


def prepared(function: Function) -> Graph:
    """Each compute is named by its symid. Weights are constants, with any batch norm in them.

    No reduce axis depends on another axis.
    """
    symids = function.signature.symids

    def named(op: Compute, definition: Definition) -> Compute:
        symid = op.name if len(op.outputs) > 1 else symids[op.outputs[0]]
        return Compute(symid, rectangular(definition, symid, function.signature.facts))

    inputs, outputs = (tuple(map(unfenced, side)) for side in function.given)
    graph = Graph(inputs, outputs, function.signature.facts)
    return fold_scales(fold_constants(graph.rewritten(named)))
