"""Operators that arrange the same elements in another shape."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import cast
from opsched.dsl.define import compute, tensors_from, to_dims, to_index
from opsched.dsl.expr import Checked
from opsched.dsl.index import ONE, ZERO, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.printing import show_shape
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.agreement import Agreement, axes_of, axis_of


def get_const_tuple(shape: Sequence[Any]) -> tuple[int | Index, ...]:
    """A shape with Python integers for its fixed dimensions."""
    return tuple(dim.offset if dim.is_constant else dim for dim in to_dims(shape, "a shape"))


def transpose(a: Tensor, axes: Sequence[int] | None = None, name: str = "transpose") -> Tensor:
    """The tensor whose dimension n is dimension `axes[n]` of `a`; by default they are reversed."""
    tensors_from([a], f"what {name} transposes")
    given = range(a.ndim)[::-1] if axes is None else axes
    listed = list(given) if isinstance(given, Sequence | np.ndarray) else [given]
    order = [int(n) + a.ndim * (int(n) < 0) for n in listed if isinstance(n, Integral)]
    if len(listed) != a.ndim or sorted(order) != list(range(a.ndim)):
        raise ShapeError(f"cannot transpose {a!r} by {axes!r}: name each dimension once")
    transposed: Tensor = compute(
        [a.dims[n] for n in order], lambda *i: a(*(i[order.index(n)] for n in range(a.ndim))), name
    )
    return transposed


def reshape(a: Tensor, newshape: Any, name: str = "reshape") -> Tensor:
    """The same elements in row-major order. One dimension may be -1, to take what is left.

    Element counts that agree only for some symbolic sizes are compared when the result is read.
    """
    tensors_from([a], f"what {name} reshapes")
    dims = _resolved(a, newshape, name)
    surplus = ix.product(a.dims) - ix.product(dims)
    if _is_mismatch(surplus):
        raise ShapeError(
            f"cannot reshape {a!r} to {show_shape(dims)}: "
            f"{ix.product(a.dims)} elements are not {ix.product(dims)}"
        )

    def element(*axes: Index) -> Expr:
        indices = [ZERO] * a.ndim
        for old, new in _groups(a.dims, dims):
            flat = ix.flat_index((axes[n] for n in new), (dims[n] for n in new))
            for n, index in zip(old, ix.unflattened(flat, (a.dims[n] for n in old)), strict=True):
                indices[n] = index
        if surplus is ZERO:
            return a(*indices)
        subject = f"the number of elements that {name} leaves over from {a.name}"
        return Checked(Var("surplus", 0, 0), cast(surplus, "int64"), ONE, a(*indices), subject)

    reshaped: Tensor = compute(dims, element, name)
    return reshaped


def flatten(data: Tensor, axis: int = 1, name: str = "flatten") -> Tensor:
    """A matrix whose rows are the dimensions before `axis`, and whose columns are the rest."""
    tensors_from([data], f"what {name} flattens")
    cut = axis if axis == data.ndim else axis_of(axis, data.ndim, name)
    return reshape(data, (ix.product(data.dims[:cut]), ix.product(data.dims[cut:])), name)


def squeeze(a: Tensor, axis: Any = None, name: str = "squeeze") -> Tensor:
    """Without some dimensions of length 1: by default, all that are fixed at 1."""
    tensors_from([a], f"what {name} squeezes")
    ones = [n for n, dim in enumerate(a.dims) if dim is ONE]
    gone = ones if axis is None else axes_of(axis, a.ndim, name)
    agreement = Agreement(name, a.dims)
    for n in gone:
        agreement.same(a.dims[n], ONE)
    kept = [n for n in range(a.ndim) if n not in gone]

    def element(*axes: Index) -> Expr:
        at = dict(zip(kept, axes, strict=True))
        return agreement.guard(a(*(at.get(n, ZERO) for n in range(a.ndim))))

    squeezed: Tensor = compute([a.dims[n] for n in kept], element, name)
    return squeezed


def expand_dims(a: Tensor, axis: Any, num_newaxis: int = 1, name: str = "expand_dims") -> Tensor:
    """With `num_newaxis` dimensions of length 1 at `axis`, or one at each of a list of axes."""
    tensors_from([a], f"what {name} expands")
    if isinstance(axis, Sequence | np.ndarray):
        added = axes_of(axis, a.ndim + len(axis), name)
    else:
        first = axis_of(axis, a.ndim + 1, name)
        added = list(range(first, first + num_newaxis))
    kept = [n for n in range(a.ndim + len(added)) if n not in added]
    dims = dict(zip(kept, a.dims, strict=True))
    shape = [dims.get(n, ONE) for n in range(a.ndim + len(added))]
    expanded: Tensor = compute(shape, lambda *i: a(*(i[n] for n in kept)), name)
    return expanded


def along(vector: Any, axis: int, rank: int, name: str) -> Any:
    """A vector shaped to broadcast along one axis of a tensor of this rank. A scalar stays."""
    if not isinstance(vector, Tensor) or not vector.ndim:
        return vector
    if vector.ndim > 1:
        raise ShapeError(f"{name} is a scalar or a vector, not {vector!r}")
    after = rank - 1 - axis_of(axis, rank, name)
    return expand_dims(vector, 1, after, name) if after else vector


def depth_to_space(
    data: Tensor, block_size: int, *, mode: str = "DCR", name: str = "depth_to_space"
) -> Tensor:
    """Moves channels of an NCHW tensor into square blocks of pixels.

    With `"DCR"` the place in the block varies slowest along the channels, and with `"CRD"` fastest.
    """
    agreement, (batch, channels, height, width) = _blocked(data, block_size, mode, name)
    depth = channels // block_size**2
    agreement.same(channels, depth * block_size**2)

    def element(n: Index, c: Index, y: Index, x: Index) -> Expr:
        place = ix.mod(y, block_size) * block_size + ix.mod(x, block_size)
        channel = place * depth + c if mode == "DCR" else c * block_size**2 + place
        return agreement.guard(data(n, channel, y // block_size, x // block_size))

    moved: Tensor = compute((batch, depth, height * block_size, width * block_size), element, name)
    return moved


def space_to_depth(
    data: Tensor, block_size: int, *, mode: str = "DCR", name: str = "space_to_depth"
) -> Tensor:
    """The inverse of `depth_to_space`."""
    agreement, (batch, depth, height, width) = _blocked(data, block_size, mode, name)
    area = block_size**2
    for dim in (height, width):
        agreement.same(dim, dim // block_size * block_size)

    def element(n: Index, c: Index, y: Index, x: Index) -> Expr:
        place, channel = (
            (c // depth, ix.mod(c, depth)) if mode == "DCR" else (ix.mod(c, area), c // area)
        )
        row, column = place // block_size, ix.mod(place, block_size)
        return agreement.guard(data(n, channel, y * block_size + row, x * block_size + column))

    shape = batch, depth * area, height // block_size, width // block_size
    moved: Tensor = compute(shape, element, name)
    return moved


def _blocked(data: Tensor, size: int, mode: str, name: str) -> tuple[Agreement, tuple[Index, ...]]:
    tensors_from([data], f"what {name} moves")
    if data.ndim != 4 or type(size) is not int or size < 1 or mode not in ("DCR", "CRD"):
        raise ShapeError(
            f'{name} needs an NCHW tensor, a positive block size and the mode "DCR" or "CRD", '
            f"not {data!r}, {size!r} and {mode!r}"
        )
    return Agreement(name, data.dims), data.dims


def _resolved(a: Tensor, newshape: Any, name: str) -> tuple[Index, ...]:
    given = newshape if isinstance(newshape, tuple | list | np.ndarray) else (newshape,)
    dims = [to_index(dim, f"each dimension of {name}") for dim in given]
    free = [n for n, dim in enumerate(dims) if dim is -ONE]
    if free:
        count = ix.product(a.dims)
        others = ix.product(dim for n, dim in enumerate(dims) if n not in free)
        quotient, rest = ix.divide(count, others)
        indivisible = count.is_constant and others.is_constant and rest is not ZERO
        if len(free) > 1 or others is ZERO or indivisible:
            raise ShapeError(
                f"cannot reshape {a!r} to {show_shape(tuple(dims))}: "
                f"no single value for -1 gives {count} elements"
            )
        dims[free[0]] = quotient if rest is ZERO else ix.floordiv(count, others)
    return to_dims(dims, name)


def _is_mismatch(surplus: Index) -> bool:
    """Whether a difference of element counts is zero at most for empty tensors."""
    plain = all(isinstance(atom, Var) for atom in ix.atoms_of(surplus))
    signs = {c > 0 for _, c in (*surplus.terms, ((), surplus.offset)) if c}
    return surplus.low > 0 or surplus.high < 0 or (plain and len(signs) == 1)


def _groups(old: Sequence[Index], new: Sequence[Index]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new dimensions with equal counts, less those of length 1."""
    sources, targets = ([n for n, dim in enumerate(dims) if dim is not ONE] for dims in (old, new))
    while sources:
        counts = {ix.product(new[n] for n in targets[:j]): j for j in range(len(targets), 0, -1)}
        prefixes = ((i, ix.product(old[n] for n in sources[:i])) for i in range(1, len(sources)))
        i, j = next(
            ((i, counts[count]) for i, count in prefixes if count in counts),
            (len(sources), len(targets)),
        )
        yield sources[:i], targets[:j]
        sources, targets = sources[i:], targets[j:]
