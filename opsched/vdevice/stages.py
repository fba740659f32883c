"""A graph of computes as the few stages that must be stored: its results and its reductions."""

from collections.abc import Iterable, Sequence

from opsched.dsl.expr import Array, walk
from opsched.dsl.inline import inline
from opsched.dsl.tensor import Compute, Definition, Tensor, operations_of

Stage = tuple[tuple[Tensor, ...], Definition]

_LARGEST_INLINED = 1000
"""In distinct nodes. Each stencil in a chain multiplies the size of the one before it."""


def stages_of(results: Sequence[Tensor], inputs: Iterable[Tensor]) -> tuple[Stage, ...]:
    """In order of definition, with the other computes written into their readers."""
    stages = []
    written: dict[Array, Definition] = {}
    for op in operations_of(results, inputs):
        if isinstance(op, Compute):
            definition = inline(op.definition, written)
            stored = definition.combiner is not None or not set(results).isdisjoint(op.outputs)
            if stored or len([*walk(*definition.expressions)]) > _LARGEST_INLINED:
                stages.append((op.outputs, definition))
            else:
                written.update(dict.fromkeys(op.outputs, definition))
    return tuple(stages)
