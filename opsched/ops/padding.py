"""Padding and cropping."""

from typing import Any

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import all_of, operand, select, typed
from opsched.dsl.define import compute, tensors_from, to_index
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.operands import one_of


def pad(
    data: Tensor,
    pad_before: Any,
    pad_after: Any = None,
    pad_value: Any = 0,
    name: str = "pad",
    attrs: Any = None,
) -> Tensor:
    """`data` with `pad_value` before and after each dimension. A negative amount crops.

    `pad_after` defaults to `pad_before`. `attrs` is topi's, and unused.
    """
    edges = _edges(data, pad_before, pad_after, name)
    fill = typed(operand(pad_value), data.dtype)

    def element(*axes: Index) -> Expr:
        inside = []
        for axis, (first, dim, last) in zip(axes, edges, strict=True):
            if first.high > 0:
                inside.append(first <= axis)
            if last.high > 0:
                inside.append(axis < first + dim)
        read = data(*(axis - edge[0] for axis, edge in zip(axes, edges, strict=True)))
        return select(all_of(*inside), read, fill)

    padded: Tensor = compute([first + dim + last for first, dim, last in edges], element, name)
    return padded


def border_pad(
    data: Tensor, pad_before: Any, pad_after: Any = None, mode: str = "edge", name: str = "pad"
) -> Tensor:
    """`data` padded with its own elements, in one of NumPy's modes.

    `mode` is `"edge"`, `"reflect"`, `"symmetric"` or `"wrap"`. A negative amount crops first.
    """
    edges = _edges(data, pad_before, pad_after, name)
    one_of(mode, ("edge", "reflect", "symmetric", "wrap"), f"the mode of {name}")

    def source(axis: Index, first: Index, dim: Index, last: Index) -> Index:
        if first.high <= 0 and last.high <= 0:
            return axis - first
        start = ix.maximum(-first, 0)
        length, at = dim - start + ix.minimum(last, 0), axis - ix.maximum(first, 0)
        if length.high <= 0:
            raise ShapeError(f"{name} has no element of {data!r} to pad with")
        if mode == "edge":
            return start + ix.maximum(ix.minimum(at, length - 1), 0)
        if mode == "wrap":
            return start + ix.mod(at, length)
        repeated = int(mode == "symmetric")
        period = 2 * (length - 1 + repeated)
        if (ix.maximum(first, last) - length - repeated).high < 0:  # mirrored at most once
            at = ix.maximum(at, -at - repeated)
        else:
            at = ix.mod(at, period)
        return start + ix.minimum(at, period - repeated - at)

    padded: Tensor = compute(
        [first + dim + last for first, dim, last in edges],
        lambda *axes: data(*(source(axis, *edge) for axis, edge in zip(axes, edges, strict=True))),
        name,
    )
    return padded


def _edges(data: Tensor, before: Any, after: Any, name: str) -> list[tuple[Index, Index, Index]]:
    """For each dimension, the amount before it, its length, and the amount after it."""
    tensors_from([data], f"what {name} pads")
    first = _amounts(before, data, "pad_before")
    last = first if after is None else _amounts(after, data, "pad_after")
    return list(zip(first, data.dims, last, strict=True))


def _amounts(given: Any, data: Tensor, role: str) -> list[Index]:
    if not isinstance(given, tuple | list | np.ndarray) or len(given) != data.ndim:
        raise ShapeError(f"{role} needs an amount for each dimension of {data!r}, not {given!r}")
    return [to_index(amount, f"each amount of {role}") for amount in given]
