"""The arithmetic and the bytes that each op-block needs, whatever its schedule and layouts."""

from collections import defaultdict

from opsched.dsl import index as ix
from opsched.dsl.multiply_adds import multiply_adds
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Compute, Operation, Tensor
from opsched.emit.formula import formula
from opsched.emit.program import Work
from opsched.graph.blocks import describe_block
from opsched.graph.bounds import rectangular
from opsched.graph.function import Function


def work_of(function: Function) -> tuple[Work, ...]:
    """It is counted before tensors are padded to a device's blocks."""
    signature, (*earlier, graph) = function.signature, function.graphs.values()
    heirs = {}
    if "matrices" in function.graphs:
        heirs, graph = dict(graph.successors), earlier[-1]
    blocks = [describe_block(signature, block).symids for block in function.blocks]
    numbers = {symid: n for n, symids in enumerate(blocks) for symid in symids}
    homes: dict[Operation, int] = {}
    for op in graph.operations:
        if (symid := signature.symids.get(heirs.get(op.outputs[0], op.outputs[0]))) in numbers:
            homes[op] = numbers[symid]
    macs: dict[int, ix.Index] = defaultdict(lambda: ix.ZERO)
    passed: dict[int, set[Tensor]] = defaultdict(set)
    for op, n in homes.items():
        for part in (part for part in (op, *op.members) if isinstance(part, Compute)):
            macs[n] += multiply_adds(rectangular(part.definition, part.name, graph.facts))
        for tensor in (t for t in map(unfenced, op.outer_inputs) if homes.get(t.op) != n):
            passed[n].add(tensor)
            passed[homes.get(tensor.op, n)].add(tensor)
    for tensor in (tensor for tensor in graph.outputs if tensor.op in homes):
        passed[homes[tensor.op]].add(tensor)
    sizes = list(signature.sizes.values())
    return tuple(
        Work(symids, formula(macs[n], sizes), formula(ix.total(t.bytes for t in passed[n]), sizes))
        for n, symids in enumerate(blocks)
    )
