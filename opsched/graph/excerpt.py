"""Some op-blocks as a function of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.index import Size, Var
from opsched.dsl.sizes import Solution, value_of
from opsched.dsl.tensor import Tensor
from opsched.graph.function import Block, Function
from opsched.lower.plan import SizeCheck


def excerpt(
    function: Function,
    blocks: Sequence[Block],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    sizes: Mapping[Var, int],
) -> Function:
    """Its inputs may not tell the symbolic sizes, so it is for these values of them alone."""
    whole, measured, checks = function.signature, [], []
    for tensor in inputs:
        for n, dim in enumerate(tensor.dims):
            measured.append(given := Size(f"dimension {n} of {whole.symids[tensor]}", 0))
            length = value_of(dim, sizes)
            message = (f"{given.name} is ", given, f", and this op-block is for {length}")
            checks.append(SizeCheck(ix.minimum(given - length, length - given), message))
    signature = replace(
        whole,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        measured=tuple(measured),
        solutions=tuple(Solution(size, ix.as_index(sizes[size])) for size in whole.sizes.values()),
        checks=tuple(checks),
    )
    return replace(function, signature=signature, blocks=tuple(blocks))
