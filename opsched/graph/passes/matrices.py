"""Writing the products that a device can run in its blocked layouts, kept from layer to layer."""

from dataclasses import replace
from functools import partial

from opsched.auto.devices.blocking import Blocker
from opsched.auto.devices.finding import Finder
from opsched.auto.devices.layers import Layer
from opsched.auto.devices.machine import Machine, machine_of
from opsched.dsl.dtypes import byte_size
from opsched.dsl.expr import Array, Load
from opsched.dsl.inline import element
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import Compute, Constant, Definition, Operation, Tensor
from opsched.graph.dataflow import Graph
from opsched.graph.passes.subexpressions import EqualComputes
from opsched.vdevice.device import VDevice


def block_matrices(graph: Graph, device: VDevice) -> Graph:
    """A layer's result stays as the device stores it, unless it leaves the graph's computes.

    Its readers index that. Where a layer needs the very same layout, nothing is copied.
    """
    machine, graph = machine_of(device), _narrowly_cut(graph)
    blocked: set[Array] = set()
    layers = [layer for group in graph.groups for layer in _layers(graph, group, machine, blocked)]
    ends = {layer.last.op: layer for layer in layers}
    inside = {member.op for layer in layers for member in layer.members}
    moved: dict[Array, Tensor] = {}
    views: dict[Array, Definition] = {}
    added: dict[Operation, list[Compute]] = {}
    equals, users = EqualComputes(), dict[Operation, set[int]]()
    homes = {op: n for n, group in enumerate(graph.groups) for op in group}

    def follow(load: Load) -> Expr:
        load = Load(moved.get(load.source, load.source), load.indices)
        return element(load, views[load.source]) if load.source in views else load

    def reuse(reader: Operation, copy: Compute) -> Compute:
        """Layers that lay out one activation alike share one copy."""
        if all(isinstance(tensor.op, Constant) for tensor in copy.input_tensors):
            return copy
        users.setdefault(first := equals.first_like(copy), set()).add(homes[reader])
        return first

    def change(op: Compute, definition: Definition) -> Definition | Operation:
        moved.update(zip(op.input_tensors, definition.reads, strict=True))
        if (layer := ends.get(op)) is None:
            return definition if op in inside else definition.map(load_rewriter(follow))
        blocker = Blocker(
            machine, layer, graph.facts, load_rewriter(follow), str, partial(reuse, op)
        )
        view = Compute(op.name, blocker.write(op.name + ".blocks" * (not graph.is_private(op))))
        views[view.outputs[0]], added[view] = view.definition, blocker.made
        return view

    result = graph.rewritten(change)
    live = set(result.operations)
    # A copy for several op-blocks is one itself, so that they still need nothing of each other.
    apart: dict[int, list[list[Operation]]] = {}
    for copy, own in users.items():
        apart.setdefault(min(own), []).extend([[copy]] * (len(own) > 1 and copy in live))
    groups = []
    for n, group in enumerate(result.groups):
        made = (made for op in group for made in (*added.get(op, ()), op) if made in live)
        groups += [*apart.get(n, ()), [op for op in made if len(users.get(op, ())) < 2]]
    successors = dict(result.successors)
    for layer in layers:
        view = successors[layer.last]
        heir = view if view.op in live else added[view.op][-1].outputs[0]
        successors |= dict.fromkeys(layer.members, heir)
    for group in graph.groups:
        heirs = [successors[op.outputs[0]] for op in group if op in ends]
        for op in group if heirs else ():
            if successors.get(op.outputs[0], op.outputs[0]).op not in live:
                successors[op.outputs[0]] = heirs[-1]
    return replace(result, successors=successors, groups=tuple(map(tuple, groups)))


def _narrowly_cut(graph: Graph) -> Graph:
    """Stages that only widen a block's result go to the block that reads it."""
    groups = [list(group) for group in graph.groups]
    homes = {op: group for group in groups for op in group}
    for group in groups:
        readers = graph.readers[group[-1]]
        if not graph.is_private(group[-1]) or len({id(homes[op]) for op in readers}) != 1:
            continue
        cut, width = len(group), byte_size(group[-1].outputs[0].dtype)
        for n in range(len(group) - 1, 0, -1):
            op, before = group[n], group[n - 1]
            if not isinstance(op, Compute) or op.reduce_axis or graph.readers[before] != [op]:
                break
            if byte_size(before.outputs[0].dtype) < width:
                cut, width = n, byte_size(before.outputs[0].dtype)
        home = homes[readers[0]]
        homes |= dict.fromkeys(group[cut:], home)
        home[:0], group[cut:] = group[cut:], []
    return replace(graph, groups=tuple(map(tuple, groups)))


def _layers(
    graph: Graph, group: tuple[Operation, ...], machine: Machine, blocked: set[Array]
) -> list[Layer]:
    computes = filter(None, (graph.compute_of(op.outputs[0]) for op in group))
    stages = {op.outputs[0]: op.definition for op in computes if len(op.outputs) == 1}

    def kept(tensor: Tensor) -> bool:
        readers = graph.readers[tensor.op]
        return graph.is_output(tensor.op) or any(r.outputs[0] not in stages for r in readers)

    return Finder(machine, stages, kept, graph.facts, blocked).layers()
