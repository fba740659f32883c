"""Joining functions end to end, without their weights, to time a model that is too large."""

from collections.abc import Iterable

import numpy as np

from opsched.dsl.rebuilding import rebuilt
from opsched.dsl.tensor import Constant, Tensor, operations_of

Link = tuple[Tensor, Tensor]
"""A function's one input and one output."""


def hollow(link: Link) -> Link:
    """Each constant of several dimensions has its first row in every row, and stores only that."""
    given, result = link
    empty: dict[Tensor, Tensor] = {}
    for op in operations_of([result], [given]):
        if isinstance(op, Constant) and op.array.ndim > 1:
            (tensor,), rows = op.outputs, np.broadcast_to(op.array[:1].copy(), op.array.shape)
            empty[tensor] = Constant(op.name, tensor.dims, tensor.dtype, rows).outputs[0]
    return given, _reading(link, empty)


def joined(links: Iterable[Link]) -> Link:
    """Each takes the result of the one before it. A link may come many times."""
    (given, result), *others = links
    for link in others:
        result = _reading(link, {link[0]: result})
    return given, result


def _reading(link: Link, swaps: dict[Tensor, Tensor]) -> Tensor:
    """The result of a function that reads other tensors in place of some."""
    given, result = link
    for op in operations_of([result], [given]):
        if (new := rebuilt(op, swaps)) is not op:
            swaps.update(zip(op.outputs, new.outputs, strict=True))
    return swaps.get(result, result)
