"""Taking the tensors that a handler has just made into a model."""

from collections.abc import Container, Sequence

from opsched.dsl.index import Index
from opsched.dsl.tensor import Compute, Operation, Tensor
from opsched.ops.agreement import gaps_in


def adopt(made: Sequence[Operation], reserved: Container[str]) -> list[Index]:
    """Moves their names out of the model's way. Returns the formulas that they check to be zero."""
    for tensor in (tensor for op in made for tensor in op.outputs):
        while tensor.name in reserved:
            rename(tensor, f"{tensor.name}_")
    return [g for op in reversed(made) if isinstance(op, Compute) for g in gaps_in(op.definition)]


def rename(tensor: Tensor, name: str) -> None:
    tensor.name = name
    if len(tensor.op.outputs) == 1:
        tensor.op.name = name
