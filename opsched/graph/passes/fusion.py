"""Grouping computes into op-blocks: a reduction, its element-wise tail, and its cheap producers."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import replace

from opsched.auto import access
from opsched.auto.contractions import Contraction, find_contraction
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.conditions import guarded_loads
from opsched.dsl.expr import loads_in
from opsched.dsl.index import Axis
from opsched.dsl.tensor import Compute, Constant, Operation, Scan, StopFusion
from opsched.graph.dataflow import Graph

_MOST_STAGES = 64


def fuse(graph: Graph) -> Graph:
    """Only the last operation of a group is read outside it, so no group waits for itself.

    A scan's group is the exception. It runs where the scan does, and needs nothing made after that.
    So is a sealed one, whose operations follow each other.
    """
    position = {op: n for n, op in enumerate(graph.operations)}
    computes = filter(None, (graph.compute_of(op.outputs[0]) for op in graph.operations))
    reductions = [op for op in computes if op.definition.combiner is not None]
    heavy: dict[Operation, Contraction] = {
        op: c for op in reductions if (c := find_contraction(op.definition, graph.facts))
    }
    group_of = {op: group for group in map(list, graph.sealed) for op in group}

    def grow(anchor: Compute, joins: Callable[[Compute, set[Operation]], bool]) -> None:
        def able(op: Operation, members: set[Operation]) -> bool:
            free = op not in group_of and op not in heavy
            return free and isinstance(op, Compute) and joins(op, members)

        group = _closed_run(graph, anchor, able)
        if graph.cpu is not None and len(group) > 1 and _widens_bytes(graph, *group[-2:]):
            group.pop()
        group_of.update(dict.fromkeys(group, group))

    for scan in (op for op in graph.operations if isinstance(op, Scan) and op not in group_of):
        group = [scan, *(op for op in graph.readers[scan] if _picks_rows(op, scan, position))]
        group_of.update(dict.fromkeys(group, group))
    # Of two contractions whose results are added, the later one takes the addition.
    for anchor in reversed(reductions):
        if anchor in heavy:
            grow(anchor, _is_pointwise)
    for anchor in reductions:
        if anchor not in group_of:
            grow(anchor, _is_aligned)
    for product, found in heavy.items():
        if not found.has_weights:
            _take_rows(graph, product, found, group_of, heavy)
    for op in reversed(graph.operations):
        if op in group_of or isinstance(op, Constant | StopFusion):
            continue
        homes = [group_of.get(reader) for reader in graph.readers[op]]
        alone = isinstance(op, Compute) and graph.is_private(op) and homes[0]
        fits = alone and len(alone) < _MOST_STAGES and all(home is alone for home in homes)
        group_of[op] = alone if alone and fits else []
        group_of[op].append(op)
    groups = {id(group): sorted(group, key=position.__getitem__) for group in group_of.values()}
    ordered = sorted(groups.values(), key=lambda group: position[_leader(group)])
    return replace(graph, successors={}, groups=tuple(map(tuple, ordered)))


def _take_rows(
    graph: Graph,
    anchor: Operation,
    found: Contraction,
    group_of: dict[Operation, list[Operation]],
    heavy: Mapping[Operation, Contraction],
) -> None:
    """Joins a product with the reductions that give its rows, back to one more such product.

    Products of activations are attention's. What lies between them outgrows their inputs, and in
    one block it need never be stored whole.
    """
    own = group_of[anchor]
    pending = [load.source for load in loads_in(*found.values) if found.column not in load.vars]
    while pending:
        source = graph.compute_of(pending.pop())
        group = None if source is None else group_of.get(source)
        if source is None or group is None or group is own or graph.is_output(source):
            continue
        if isinstance(_leader(group), Scan):
            continue
        products = [heavy[op] for op in group if op in heavy]
        private = all(group_of.get(reader) is own for reader in graph.readers[source])
        small = len(own) + len(group) <= _MOST_STAGES
        if private and small and len(products) < 2 and not any(p.has_weights for p in products):
            own += group
            group_of.update(dict.fromkeys(group, own))
            pending += [] if products else [t for op in group for t in op.input_tensors]


def _leader(group: list[Operation]) -> Operation:
    return next((op for op in group if isinstance(op, Scan)), group[-1])


def _picks_rows(op: Operation, scan: Scan, position: Mapping[Operation, int]) -> bool:
    """Whether it reads a scan at fixed rows, so that in one block the others need not be kept."""
    if not isinstance(op, Compute) or op.definition.combiner is not None:
        return False
    sources = (t.op for t in op.input_tensors if not isinstance(t.op, Constant))
    ready = all(position.get(source, -1) <= position[scan] for source in sources)
    return ready and access.reads_fixed_rows(op.definition, scan.outputs)


def _closed_run(
    graph: Graph, anchor: Operation, able: Callable[[Operation, set[Operation]], bool]
) -> list[Operation]:
    """The anchor and its next readers, as many as leave only the last one read by others."""
    run, members, best = [anchor], {anchor}, 1
    waiting: list[tuple[int, Operation]] = []
    queued: set[Operation] = set()
    while len(run) < _MOST_STAGES and not graph.is_output(run[-1]):
        for reader in graph.readers[run[-1]]:
            if reader not in queued:
                queued.add(reader)
                heapq.heappush(waiting, (reader.serial, reader))
        op = heapq.heappop(waiting)[1]
        if not able(op, members):
            break
        run.append(op)
        members.add(op)
        if not waiting:
            best = len(run)
    return run[:best]


def _widens_bytes(graph: Graph, narrow: Operation, op: Operation) -> bool:
    """Whether it only makes larger elements of bytes, which its one reader had better do."""
    sizes = [sum(dtypes.byte_size(t.dtype) for t in own.outputs) for own in (narrow, op)]
    sources = {t.op for t in op.input_tensors if not isinstance(t.op, Constant)}
    alone = graph.is_private(op) and len(graph.readers[op]) == 1
    return sizes[0] == 1 < sizes[1] and sources == {narrow} and alone


def _is_pointwise(op: Compute, members: set[Operation]) -> bool:
    """Whether each of its elements takes one element of each member, and the counts agree."""
    definition = op.definition
    places: dict[object, object] = {}
    for load, claims in guarded_loads(*definition.expressions):
        if getattr(load.source, "op", None) in members:
            same = ix.product(load.source.dims) is ix.product(definition.dims)
            if claims or not same or places.setdefault(load.source, load) is not load:
                return False
    return definition.combiner is None


def _is_aligned(op: Compute, members: set[Operation]) -> bool:
    """Whether it reads the members row by row: at its own axes, with no window and no border."""
    return all(
        index.is_constant or (isinstance(index, Axis) and index.extent is dim)
        for load in loads_in(*op.definition.expressions)
        if getattr(load.source, "op", None) in members
        for index, dim in zip(load.indices, load.source.dims, strict=True)
    )
