"""Choosing the shape and the order of dimensions in which each tensor is stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opsched.auto import access
from opsched.auto.contractions import find_contraction
from opsched.dsl import index as ix
from opsched.dsl.expr import Array, Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.rewrite import load_rewriter, substituter
from opsched.dsl.simplify import simplify, simplify_index
from opsched.dsl.tensor import Compute, Definition, Operation
from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import is_fixed
from opsched.schedule.domains import over


def choose_layouts(graph: Graph) -> Graph:
    """Puts last the dimension along which a tensor is computed as vectors.

    That takes a convolution's channels there, and its readers follow what they read.
    """
    planned: dict[Compute, Definition] = {}
    for group in graph.groups:
        planned |= _aligned(graph, group)
    orders: dict[Array, list[int]] = {}

    def follow(load: Load) -> Load:
        order = orders.get(load.source)
        return load if order is None else Load(load.source, _permuted(load.indices, order))

    redirect = load_rewriter(follow)

    def change(op: Compute, definition: Definition) -> Compute:
        definition = definition.map(redirect)
        last = _fastest_axis(definition, graph.facts) if graph.is_private(op) else None
        if last is None or last is access.moving(definition.axes)[-1]:
            return Compute(op.name, definition)
        order = sorted(range(len(definition.axes)), key=lambda n: definition.axes[n] is last)
        readers = (
            planned.get(r, r.definition) for r in graph.readers[op] if isinstance(r, Compute)
        )
        if any(_would_divide(reader, op, order, graph.facts) for reader in readers):
            return Compute(op.name, definition)
        new = Compute(op.name, replace(definition, axes=_permuted(definition.axes, order)))
        orders.update(dict.fromkeys(new.outputs, order))
        return new

    return graph.rewritten(change, planned)


def _permuted(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[n] for n in order)


def _aligned(graph: Graph, group: Sequence[Operation]) -> dict[Compute, Definition]:
    """New definitions that give a contraction the shape of its tail, across any reshape."""
    members = [op for op in group if isinstance(op, Compute)]
    anchor = next((op for op in reversed(members) if op.definition.combiner), None)
    if anchor is None or anchor is group[-1]:
        return {}
    tail = {anchor}
    for op in members:
        if any(tensor.op in tail for tensor in op.input_tensors):
            tail.add(op)
    planned = {op: op.definition for op in members if op in tail}
    for op in list(planned)[-2::-1]:
        readers = [reader for reader in planned if reader in graph.readers[op]]
        first = planned[readers[0]]
        places = set()
        for reader in readers:
            own = planned[reader]
            if [*map(id, own.dims)] != [*map(id, first.dims)]:
                return {}
            rename: dict[Var, Index] = dict(zip(own.axes, first.axes, strict=True))
            reads = (x for x in loads_in(*own.expressions) if x.source in op.outputs)
            places |= {tuple(ix.substitute_index(i, rename) for i in x.indices) for x in reads}
        indices = places.pop()
        if places or ix.product(first.dims) is not ix.product(op.definition.dims):
            return {}
        if access.matched_axes(indices, op.definition, first) is not None:
            continue
        planned[op] = _reindexed(op.definition, indices, first.axes, graph.facts)
        for reader in readers:
            planned[reader] = _read_whole(planned[reader], op)
    return planned if find_contraction(planned[anchor], graph.facts) else {}


def _reindexed(
    definition: Definition, indices: Sequence[Index], axes: Sequence[Axis], facts: Facts
) -> Definition:
    """The definition whose element at `axes` is this one's at `indices`."""
    own: dict[Var, Axis] = {axis: Axis(axis.name, ZERO, axis.extent) for axis in axes}
    places = (ix.substitute_index(index, own) for index in indices)
    place = substituter(dict(zip(definition.axes, places, strict=True)))
    known = over(own.values(), facts)
    return replace(definition.map(lambda e: simplify(place(e), known)), axes=tuple(own.values()))


def _read_whole(reader: Definition, op: Operation) -> Definition:
    return reader.map(
        load_rewriter(lambda x: Load(x.source, reader.axes) if x.source in op.outputs else x)
    )


def _fastest_axis(definition: Definition, facts: Facts) -> Axis | None:
    """A contraction's column, or else the axis that runs along the rows of an input as large."""
    axes = access.moving(definition.axes)
    if len(axes) < 2:
        return None
    if (found := find_contraction(definition, facts, any_layout=True)) is not None:
        return found.column_root
    loads = (load for load in loads_in(*definition.values) if not is_fixed(load))
    main = next((load for load in loads if load.vars.issuperset(axes)), None)
    if main is None:
        return None
    pairs = zip(main.indices, main.source.dims, strict=True)
    row = [ZERO, *(index for index, dim in pairs if dim is not ONE)][-1]
    along = [axis for axis in axes if axis in row.vars]
    if len(along) > 1:
        along = [axis for axis in along if ix.stride_of(row, axis) is ONE]
    return along[0] if len(along) == 1 else None


def _would_divide(reader: Definition, op: Compute, order: Sequence[int], facts: Facts) -> bool:
    """Whether a reader walks several dimensions as one, which this order would break up."""
    facts = over((*reader.axes, *reader.reduce_axes), facts)
    for load in loads_in(*reader.expressions):
        if load.source in op.outputs and any(map(access.divided, load.indices)):
            dims = _permuted(load.source.dims, order)
            place = ix.flat_index((load.indices[n] for n in order), dims)
            before = access.divided(access.offset(load, facts))
            if access.divided(simplify_index(place, facts)) - before:
                return True
    return False
