"""Turning reshapes, transposes, slices and broadcasts into the indices of their readers."""

from dataclasses import replace

from opsched.auto import access
from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.inline import element
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.simplify import simplify_index
from opsched.dsl.tensor import Compute, Definition, Scan, Tensor
from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import is_fixed
from opsched.schedule.domains import over

_MOST_ATOMS = 48
"""In the indices of one read. Divisions that do not cancel grow fast when they are composed."""


def inline_views(graph: Graph) -> Graph:
    """A view stays a copy for a reduction whose inner loops would have to divide to read it.

    So does a row of a scan, which then need not keep the others.
    """
    views: dict[Tensor, Definition] = {}

    def change(op: Compute, definition: Definition) -> Compute:
        inner = {*definition.reduce_axes, *access.moving(definition.axes)[-1:]}

        def through(load: Load) -> Load:
            if load.source not in views:
                return load
            assert isinstance(load.source, Tensor)
            read = element(load, views[load.source])
            assert isinstance(read, Load)
            if not any(map(access.divided, read.indices)):
                return read
            facts = over((*definition.axes, *definition.reduce_axes), graph.facts)
            read = Load(read.source, tuple(simplify_index(i, facts) for i in read.indices))
            if sum(1 for index in read.indices for _ in ix.atoms_of(index)) > _MOST_ATOMS:
                return load
            added = access.divided(access.offset(read, facts)) & inner
            return load if added and (definition.combiner or is_fixed(read)) else read

        if any(tensor in views for tensor in definition.reads):
            definition = definition.map(load_rewriter(through))
        new = Compute(op.name, definition)
        scanned = [tensor for tensor in definition.reads if isinstance(tensor.op, Scan)]
        if access.is_view(definition) and not access.reads_fixed_rows(definition, scanned):
            views[new.outputs[0]] = definition
        return new

    result = graph.rewritten(change)
    # A view that is gone is found where its elements are, or for an input, where they are read.
    kept = set(result.operations)
    sources = {view: old.reads[0] for view, old in views.items() if view.op not in kept}
    successors: dict[Tensor, Tensor] = {}
    for old, new in reversed(list(result.successors.items())):
        while new in sources:
            new = sources[new]
        if new in graph.inputs:
            new = successors.get(graph.readers[old.op][0].outputs[0], new)
        successors[old] = new
    return replace(result, successors=successors)
