"""Reads at positions that are data. A negative one counts from the end; one out of range fails."""

from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import tensors_from, to_index
from opsched.dsl.index import Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.agreement import Agreement, axis_of
from opsched.ops.operands import require_integers
from opsched.ops.shapes import reshape
from opsched.te_names import without_keywords


def _check(data: Tensor, indices: Tensor, name: str) -> None:
    tensors_from([data, indices], f"the operands of {name}")
    require_integers(indices, f"the indices of {name}")


def from_start(position: Expr, dim: Index) -> Expr:
    """A position that is out of range stays as it is, for the error to show."""
    if not dtypes.is_signed(position.dtype):
        return position
    wide, extent = position.astype("int64"), dim.astype("int64")
    return dsl.if_then_else((wide < 0) & (wide >= -extent), wide + extent, wide)


@without_keywords
def take(a: Tensor, indices: Any, axis: int | None = None, name: str = "take") -> Tensor:
    """NumPy's `take`: `axis` gives way to the dimensions of `indices`, a tensor or an integer."""
    tensors_from([a], f"what {name} takes from")
    data = reshape(a, (-1,), f"{name}.flat") if axis is None else a
    n = axis_of(axis or 0, data.ndim, name)
    dim, added = data.dims[n], indices.dims if isinstance(indices, Tensor) else ()
    if isinstance(indices, Tensor):
        _check(a, indices, name)
    else:
        given = to_index(indices, f"the index of {name}")
        fixed = ix.select(given, given, given + dim)
        if fixed.high < 0 or (dim - fixed).high <= 0:
            raise ShapeError(f"{name} takes element {given} of axis {n} of {data!r}")

    def element(*axes: Index) -> Expr:
        own, after = axes[n : n + len(added)], axes[n + len(added) :]
        at = from_start(indices(*own), dim) if isinstance(indices, Tensor) else fixed
        return data(*axes[:n], at, *after)

    taken: Tensor = dsl.compute((*data.dims[:n], *added, *data.dims[n + 1 :]), element, name)
    return taken


def gather(data: Tensor, axis: int, indices: Tensor, name: str = "gather") -> Tensor:
    """For each element of `indices`, that of `data` at the same place, but for `axis`."""
    _check(data, indices, name)
    n = axis_of(axis, data.ndim, name)
    if indices.ndim != data.ndim:
        raise ShapeError(f"{name} needs {data!r} and {indices!r} to have one rank")
    gathered: Tensor = dsl.compute(
        indices.dims,
        lambda *i: data(*i[:n], from_start(indices(*i), data.dims[n]), *i[n + 1 :]),
        name,
    )
    return gathered


def gather_nd(
    data: Tensor, indices: Tensor, batch_dims: int = 0, axis: int = 0, name: str = "gather_nd"
) -> Tensor:
    """The slices of `data` at the coordinates that run along `axis` of `indices`.

    The first `batch_dims` of the other dimensions of `indices` are shared with `data`.
    """
    _check(data, indices, name)
    n, agreement = axis_of(axis, indices.ndim, name), Agreement(name, data.dims, indices.dims)
    count, outer = int(indices.dims[n]), [*indices.dims[:n], *indices.dims[n + 1 :]]
    if not 0 <= batch_dims <= len(outer) or batch_dims + count > data.ndim:
        raise agreement.refuse(f"{batch_dims} batch dimensions and {count} coordinates do not fit")
    outer[:batch_dims] = map(agreement.same, outer[:batch_dims], data.dims)

    def element(*axes: Index) -> Expr:
        own = axes[: len(outer)]
        at = (
            from_start(indices(*own[:n], k, *own[n:]), data.dims[batch_dims + k])
            for k in range(count)
        )
        return agreement.guard(data(*own[:batch_dims], *at, *axes[len(outer) :]))

    gathered: Tensor = dsl.compute((*outer, *data.dims[batch_dims + count :]), element, name)
    return gathered
