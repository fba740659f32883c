"""How much arithmetic and traffic some op-blocks' definitions ask for."""

from collections.abc import Mapping, Sequence

from opsched.auto.inlining import constants
from opsched.dsl import index as ix
from opsched.dsl.expr import Apply, walk
from opsched.dsl.index import Var
from opsched.dsl.sizes import value_of
from opsched.dsl.tensor import Tensor
from opsched.graph.function import Block
from opsched.schedule.state import Schedule


def operations(blocks: Sequence[Block], sizes: Mapping[Var, int]) -> int:
    """A multiply-add is two. Casts, and what is computed at compile time, are none."""
    total = 0
    for block in (block for block in blocks if isinstance(block, Schedule)):
        known = constants(block)
        for stage in block.stages:
            definition = stage.definition
            parts = (part for part in walk(*definition.values) if isinstance(part, Apply))
            each = sum(part.op != "cast" for part in parts) + (definition.combiner is not None)
            points = ix.product(axis.extent for axis in stage.roots)
            if not known.issuperset(stage.tensors) and points.vars <= sizes.keys():
                total += each * max(value_of(points, sizes), 0)
    return total


def ports(blocks: Sequence[Schedule]) -> tuple[list[Tensor], list[Tensor]]:
    """What blocks that run in this order read from outside, and what the last of them gives."""
    made = {tensor for block in blocks for tensor in block.producers}
    read = dict.fromkeys(t for block in blocks for t in block.inputs if t not in made)
    return list(read), [t for t in blocks[-1].producers if t in blocks[-1].results]


def least_bytes(blocks: Sequence[Schedule], sizes: Mapping[Var, int]) -> int:
    """If each input were read once, and each result written once."""
    return sum(value_of(tensor.bytes, sizes) for side in ports(blocks) for tensor in side)
