"""A hand-written function, checked and cut into op-blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from opsched.auto.devices.operators import operators_of
from opsched.dsl.define import tensors_from
from opsched.dsl.expr import Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Index
from opsched.dsl.names import symids, unfenced
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import (
    Compute,
    Constant,
    Defined,
    Definition,
    Extern,
    Operation,
    Placeholder,
    Scan,
    Tensor,
    copy_of,
    operations_of,
)
from opsched.errors import ShapeError
from opsched.graph.bounds import guard_reads, rectangular
from opsched.graph.dataflow import Graph
from opsched.graph.implementations import implemented
from opsched.graph.partition import partition
from opsched.graph.passes import IMPORTED, PASSES, run_passes
from opsched.graph.scans import Scans
from opsched.graph.signature import open_checks, signature
from opsched.lower.plan import ExternCall, Signature, SizeCheck
from opsched.schedule.stage import Stage, plain_stage
from opsched.schedule.state import Schedule, Value
from opsched.vdevice.device import VDevice

Block = Schedule | ExternCall
"""An op-block: stages with their schedule, or one extern stage."""


_Sides = tuple[tuple[Tensor, ...], tuple[Tensor, ...]]


@dataclass(frozen=True, eq=False)
class Source:
    """What a function is before any device's own pass. It is the same for all accelerators."""

    signature: Signature
    scans: Scans
    graphs: Mapping[str, Graph]
    checks: Sequence[SizeCheck]


_sources: WeakValueDictionary[object, Source] = WeakValueDictionary()
"""While a function lives, its copies for other targets start from its source."""


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """`blocks` run in order. `given` are the inputs and outputs as the user passed them.

    `graphs` has the graph before any pass and after each. `absorbed` gives, for the symid of a
    tensor that a pass took away, that of the tensor which now holds its elements. `picks` are
    the values that were given to the graph's choices. `planned` has, for pictures, the vPEs that a
    plan gives the block at each position.
    """

    signature: Signature
    blocks: tuple[Block, ...]
    source: Source
    given: _Sides
    graphs: Mapping[str, Graph]
    absorbed: Mapping[str, str]
    picks: Mapping[str, Value] = field(default_factory=dict)
    planned: Mapping[int, tuple[int, ...]] = field(default_factory=dict)


def define_function(
    name: str,
    inputs: Any,
    outputs: Any,
    device: VDevice,
    *,
    fuse: bool = False,
    picks: Mapping[str, Value] | None = None,
) -> Function:
    picks = dict(picks or {})
    if not isinstance(name, str) or not name:
        raise ShapeError(f"a function's name is a string of at least one character, not {name!r}")
    given = (
        tensors_from(inputs, f"the inputs of {name}"),
        tensors_from(outputs, f"the outputs of {name}"),
    )
    # Passes and fusion would take apart the groups of stages that whole operators stand for.
    fuse = (fuse or any(picks.values())) and not operators_of(device)
    own = frozenset(implemented(*given, device.name) if fuse else ())
    key = name, given, fuse, own, frozenset(picks.items()), device.is_accelerator or device
    if (source := _sources.get(key)) is None:
        source, graphs = _source(name, given, device, picks if fuse else None, own)
        _sources[key] = source
    else:
        graphs = _for_device(source, device) if fuse else dict(source.graphs)
    known = replace(source.signature, facts=source.signature.facts.afresh())
    checks = list(source.checks)
    graph, names = list(graphs.values())[-1], known.symids
    arguments, results, guarded = graph.inputs, graph.outputs, set()
    scans = Scans(operations_of(results, arguments), results) if fuse else source.scans
    absorbed: dict[str, str] = {}
    if fuse:
        guarded = {op for op in graph.operations if isinstance(op, Compute)}
        names, absorbed = _renamed(names, list(graphs.values()), scans.operations)
        known = replace(known, outputs=results, symids=names)
    stages: dict[Operation, Stage] = {
        op: _stage(op, scans, known, None if op in guarded else checks)
        for op in scans.operations
        if isinstance(op, Defined | Scan)
    }
    groups = _with_parts(graph, scans) if fuse else partition(_edges(scans, set(arguments)))
    block_of = {op: n for n, group in enumerate(groups) for op in group}
    shared = set(results) | {
        tensor
        for op, n in block_of.items()
        for tensor in map(unfenced, scans.inputs_of(op))
        if block_of.get(tensor.op, n) != n
    }
    blocks: list[Block] = []
    for group in groups:
        if isinstance(first := group[0], Extern):
            blocks.append(ExternCall(first, tuple(map(unfenced, first.inputs))))
        else:
            by_id = {stages[op].id: stages[op] for op in group}
            stored = frozenset(tensor for op in group for tensor in op.outputs if tensor in shared)
            blocks.append(Schedule(device, by_id, stored, names, known.sizes, known.facts))
    known = replace(known, checks=(*known.checks, *open_checks(checks)))
    return Function(known, tuple(blocks), source, given, graphs, absorbed, picks)


def _for_device(source: Source, device: VDevice) -> dict[str, Graph]:
    """Runs only the passes that a device adds."""
    last = list(source.graphs.values())[-1]
    added = run_passes(
        replace(last, facts=last.facts.afresh()), device, dict.fromkeys(PASSES, False)
    )
    return {**source.graphs, **{title: added[title] for title in added if title != IMPORTED}}


def _source(
    name: str,
    given: _Sides,
    device: VDevice,
    picks: Mapping[str, Value] | None,
    own: Set[Operation],
) -> tuple[Source, dict[str, Graph]]:
    """With all the graphs for this device. Without `picks`, no pass runs.

    An operation's `own` schedule is for its op-block as it was defined, so that is sealed.
    """
    arguments, results = tuple(map(unfenced, given[0])), _distinct_results(*given)
    if len(set(arguments)) < len(arguments) or not results:
        raise ShapeError(f"{name} needs distinct inputs, and at least one output")
    for fixed in (tensor for tensor in arguments if isinstance(tensor.op, Constant)):
        raise ShapeError(f"{fixed.name} is a constant, so it cannot be an input of {name}")
    operations = operations_of(results, arguments)
    _check_closed(name, operations, results)
    scans = Scans(operations, results)
    names = symids([*(tensor.op for tensor in arguments), *scans.operations])
    known = signature(name, arguments, results, scans.operations, names)
    checks: list[SizeCheck] = []
    graph = Graph(arguments, results, known.facts)
    graphs = {IMPORTED: graph}
    if picks is not None:
        groups = partition(_edges(scans, set(arguments))) if own else ()
        sealed = [[op for op in g if op in graph.readers] for g in groups if not own.isdisjoint(g)]
        graph = _guarded(graph, names, checks)
        graphs = run_passes(replace(graph, sealed=graph.heirs(sealed)), device, picks)
    common = {title: graphs[title] for title in (IMPORTED, *PASSES) if title in graphs}
    return Source(known, scans, common, checks), graphs


def _guarded(graph: Graph, names: Mapping[Tensor, str], checks: list[SizeCheck]) -> Graph:
    """Passes move reads, so each is checked first, where the user wrote it and under its symid."""

    def change(op: Compute, definition: Definition) -> Compute:
        symid = op.name if len(op.outputs) > 1 else names[op.outputs[0]]
        return Compute(symid, _checked(definition, symid, graph.facts, ZERO, checks))

    return graph.rewritten(change)


def _checked(
    definition: Definition, symid: str, facts: Facts, first_row: Index, checks: list[SizeCheck]
) -> Definition:
    definition, more = guard_reads(rectangular(definition, symid, facts), symid, facts, first_row)
    checks += more
    return definition


def _renamed(
    before: Mapping[Tensor, str], graphs: Sequence[Graph], operations: Sequence[Operation]
) -> tuple[dict[Tensor, str], dict[str, str]]:
    """The symids after the passes, by the user's tensors too, and what became of the others."""
    after = symids([*(tensor.op for tensor in graphs[0].inputs), *operations])
    taken, absorbed = set(after.values()), {}
    for tensor, symid in before.items():
        for graph in graphs:
            tensor = graph.successors.get(tensor, tensor)
        if symid not in taken and tensor in after:
            absorbed[symid] = after[tensor]
    return {**before, **after}, absorbed


def _with_parts(graph: Graph, scans: Scans) -> list[list[Operation]]:
    """The graph's groups, with each scan or scatter joined by the stages that write into it."""
    place = {op: n for n, group in enumerate(graph.groups) for op in group}
    for op in scans.parts:
        place |= dict.fromkeys(op.members, place[op])
    place |= {tensor.op: place[result.op] for tensor, result in scans.storage.items()}
    groups: list[list[Operation]] = [[] for _ in graph.groups]
    for op in scans.operations:
        if isinstance(op, Defined | Scan | Extern):
            groups[place[op]].append(op)
    return [group for group in groups if group]


def _distinct_results(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Each output needs a stage that writes it, and no other output."""
    taken, results = set(map(unfenced, inputs)), []
    for tensor in map(unfenced, outputs):
        copied = tensor in taken or isinstance(tensor.op, Constant)
        results.append(copy_of(tensor, tensor.name).outputs[0] if copied else tensor)
        taken.add(tensor)
    return tuple(results)


def _check_closed(name: str, operations: Sequence[Operation], results: Sequence[Tensor]) -> None:
    inside: dict[Operation | None, Scan]
    inside = {o: op for op in operations if isinstance(op, Scan) for o in op.members}
    for op in operations:
        if isinstance(op, Placeholder) and op not in inside:
            raise ShapeError(f"{name} reads {op.outputs[0]!r}, which is not among its inputs")
    uses = [(op, tensor) for op in operations for tensor in op.input_tensors]
    for reader, tensor in (*uses, *((None, tensor) for tensor in results)):
        scan = inside.get(tensor.op)
        if scan is not None and reader is not scan and inside.get(reader) is not scan:
            raise ShapeError(
                f"{tensor.name} exists only inside the scan {scan.name}\n"
                "  try: the scan's result, or one more state for it"
            )


def _edges(scans: Scans, given: set[Tensor]) -> Mapping[Operation, list[tuple[Operation, bool]]]:
    """For each stage, the stages that it reads, and whether it reads them across a cut."""
    edges: dict[Operation, list[tuple[Operation, bool]]] = {}
    for op in scans.operations:
        if isinstance(op, Defined | Scan | Extern):
            sources = [(unfenced(t), t) for t in scans.inputs_of(op) if unfenced(t) not in given]
            edges[op] = [
                (t.op, t is not read or isinstance(op, Extern) or isinstance(t.op, Extern))
                for t, read in sources
                if t.op in edges
            ]
    return edges


def _stage(
    op: Defined | Scan, scans: Scans, known: Signature, checks: list[SizeCheck] | None
) -> Stage:
    """With no `checks` to add to, its reads are already known to be in range."""
    first = op.outputs[0]
    symid = known.symids[first]
    if len(op.outputs) > 1 and symid == first.name and op.name not in known.symids.values():
        symid = op.name
    if isinstance(op, Scan):
        stage = plain_stage(symid, op, Definition((op.scan_axis,), ()))
        return replace(stage, updates=scans.parts[op][1])

    def redirect(load: Load) -> Load:
        assert isinstance(load.source, Tensor)
        return Load(scans.states.get(load.source, unfenced(load.source)), load.indices)

    definition = op.definition.map(load_rewriter(redirect))
    if checks is not None:
        first_row = scans.first_rows.get(op, ZERO)
        definition = _checked(definition, symid, known.facts, first_row, checks)
    pairs = zip(op.reduce_axis, definition.reduce_axes, strict=True)
    return replace(
        plain_stage(symid, op, definition),
        aliases={old: new for old, new in pairs if old is not new},
        storage=tuple(scans.storage[t] for t in op.outputs if t in scans.storage),
    )
