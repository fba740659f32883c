"""Copies of a tensor with some elements updated, at a cost of its size plus the updates.

Updates are applied in row-major order, so without a reduction the last one to an element stays.
"""

from collections.abc import Callable, Sequence
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import tensors_from, to_dims
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.gathers import from_start
from opsched.ops.lines import Lines
from opsched.ops.operands import one_of, require_integers, with_shape
from opsched.ops.shapes import reshape

_COMBINES: dict[str, Callable[[Expr, Expr], Expr] | None] = {
    "none": None,
    "add": dsl.add,
    "mul": dsl.multiply,
    "min": dsl.min,
    "max": dsl.max,
}

_Target = Callable[..., Sequence[Expr]]
"""Given the indices of an update, the position of the element that it goes to."""


def scatter_elements(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduction: str = "none",
    name: str = "scatter_elements",
) -> Tensor:
    """Each update goes to its own position, with the index along `axis` taken from `indices`.

    Negative indices count from the end. `reduction` is "none", "add", "mul", "min", "max" or
    "mean", and takes in the element of `data` too.
    """
    lines = Lines(data, axis, name)
    require_integers(indices, f"the indices of {name}")
    if indices.ndim != data.ndim or any(
        (data.dims[n] - indices.dims[n]).high < 0 for n in lines.kept
    ):
        raise ShapeError(
            f"the indices of {name} are {indices!r}, and must fit in {data!r} "
            f"but for axis {lines.axis}"
        )
    return _updated(
        data,
        with_shape(updates, indices.dims, f"the updates of {name}"),
        lambda *at: lines.at(lines.of(at), from_start(indices(*at), lines.length)),
        reduction,
        name,
    )


def scatter_nd(
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    reduction: str = "none",
    name: str = "scatter_nd",
) -> Tensor:
    """`updates[i...]` goes to the element or slice `data[tuple(indices[i...])]`.

    Negative indices and `reduction` are as in `scatter_elements`.
    """
    tensors_from([data], f"the inputs of {name}")
    require_integers(indices, f"the indices of {name}")
    if not (indices.dims and indices.dims[-1].is_constant and int(indices.dims[-1]) <= data.ndim):
        raise ShapeError(
            f"the indices of {name} are {indices!r}; their last dimension must be fixed, "
            f"and at most the rank of {data!r}"
        )
    depth, outer = int(indices.dims[-1]), indices.ndim - 1

    def target(*at: Index) -> Sequence[Expr]:
        chosen = (from_start(indices(*at[:outer], n), data.dims[n]) for n in range(depth))
        return (*chosen, *at[outer:])

    shape = (*indices.dims[:-1], *data.dims[depth:])
    updates = with_shape(updates, shape, f"the updates of {name}")
    return _updated(data, updates, target, reduction, name)


def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    axis: int = -2,
    circular: bool = False,
    name: str = "tensor_scatter",
) -> Tensor:
    """`cache` with `update` written along `axis`, from `write_indices[b]` in each batch b, or 0.

    If it is `circular`, what passes the end goes on at the start.
    """
    lines = Lines(cache, axis, name)
    if lines.axis == 0:
        raise ShapeError(f"{name} cannot write along axis 0, which is the batch")
    update = with_shape(update, lines.at(lines.shape, None), f"the update of {name}")
    if (lines.length - update.dims[lines.axis]).high < 0:
        raise ShapeError(f"the update of {name} is {update!r}, and longer than {cache!r}")
    if write_indices is not None:
        require_integers(write_indices, f"the write indices of {name}")
        write_indices = with_shape(write_indices, cache.dims[:1], f"the write indices of {name}")

    def target(*at: Index) -> Sequence[Expr]:
        index = at[lines.axis].astype("int64")
        if write_indices is not None:
            index += write_indices(at[0]).astype("int64")
        return lines.at(lines.of(at), index % lines.length.astype("int64") if circular else index)

    return _updated(cache, update, target, "none", name)


def max_unpool(data: Tensor, indices: Tensor, shape: Any, name: str = "max_unpool") -> Tensor:
    """Zeros of `shape`, with each element of `data` at its index into the flattened result."""
    tensors_from([data], f"the inputs of {name}")
    require_integers(indices, f"the indices of {name}")
    indices, dims = with_shape(indices, data.dims, f"the indices of {name}"), to_dims(shape, name)
    zeros = dsl.compute((ix.product(dims),), lambda _: dsl.const(0, data.dtype), f"{name}.init")
    flat = _updated(zeros, data, lambda *at: (indices(*at),), "none", f"{name}.flat")
    return reshape(flat, dims, name)


def _updated(data: Tensor, updates: Tensor, target: _Target, reduction: str, name: str) -> Tensor:
    if updates.dtype != data.dtype:
        raise ShapeError(f"the updates of {name} are {updates!r}, and need the type of {data!r}")
    if one_of(reduction, (*_COMBINES, "mean"), f"the reduction of {name}") == "mean":
        return _mean(data, updates, target, name)
    combine = _COMBINES[reduction]
    return dsl.scatter(
        data, updates.shape, lambda *at: (target(*at), updates(*at)), combine, name=name
    )


def _mean(data: Tensor, updates: Tensor, target: _Target, name: str) -> Tensor:
    """Integers round down. They are divided before they are summed, so that no sum overflows."""
    if data.dtype == "bool":
        raise ShapeError(f"{name} cannot take a mean of bools")
    wide = "float64" if dtypes.is_float(data.dtype) else f"{data.dtype.rstrip('0123456789')}64"

    def summed(term: Callable[[Expr, Sequence[Expr]], Expr], part: str) -> Tensor:
        """`term` takes a value, and the position that it goes to."""
        init = dsl.compute(
            data.shape, lambda *at: term(data(*at).astype(wide), at), f"{name}.{part}.init"
        )
        return dsl.scatter(
            init,
            updates.shape,
            lambda *at: (target(*at), term(updates(*at).astype(wide), target(*at))),
            dsl.add,
            name=f"{name}.{part}",
        )

    count = summed(lambda *_: dsl.const(1, wide), "count")
    if dtypes.is_float(wide):
        total, whole = summed(lambda value, _: value, "sum"), None
    else:
        total = summed(lambda value, at: value % count(*at), "remainders")
        whole = summed(lambda value, at: value // count(*at), "quotients")

    def mean(*at: Index) -> Expr:
        if whole is None:
            return (total(*at) / count(*at)).astype(data.dtype)
        return (whole(*at) + total(*at) // count(*at)).astype(data.dtype)

    result: Tensor = dsl.compute(data.shape, mean, name)
    return result
