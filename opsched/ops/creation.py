"""Tensors made from scalars and positions."""

from collections.abc import Sequence
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import operand, typed
from opsched.dsl.define import tensors_from, to_dims, to_index, to_size
from opsched.dsl.index import ZERO, Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.agreement import axis_of


def _scalar(value: Any, dtype: Any) -> Expr:
    return typed(operand(value), dtypes.canonical(dtype))


def full(shape: Any, dtype: Any, fill_value: Any, name: str = "full") -> Tensor:
    """One value everywhere."""
    filled: Tensor = dsl.compute(shape, lambda *_: _scalar(fill_value, dtype), name)
    return filled


def full_like(x: Tensor, fill_value: Any, name: str = "full_like") -> Tensor:
    """One value everywhere, in the shape and type of `x`."""
    tensors_from([x], f"the model of {name}")
    return full(x.dims, x.dtype, fill_value, name)


def from_scalars(
    values: Sequence[Any], shape: Any, dtype: Any, name: str = "from_scalars"
) -> Tensor:
    """A small tensor of these scalars in row-major order. They may be symbolic sizes."""
    dims = to_dims(shape, name)
    if ix.product(dims) is not ix.as_index(len(values)):
        raise ShapeError(f"{name} has {ix.product(dims)} elements, and {len(values)} values")

    def among(first: int, stop: int, at: Index) -> Expr:
        if stop - first <= 1:
            return _scalar(values[first] if values else 0, dtype)
        middle = (first + stop) // 2
        return dsl.if_then_else(at < middle, among(first, middle, at), among(middle, stop, at))

    result: Tensor = dsl.compute(
        dims, lambda *i: among(0, len(values), ix.flat_index(i, dims)), name
    )
    return result


def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = "float32", name: str = "arange"
) -> Tensor:
    """`start`, `start + step`, ... before `stop`. The ends are numbers or symbolic sizes."""
    start, stop = (0, start) if stop is None else (start, stop)
    given = [operand(value) for value in (start, stop, step)]
    numbers = [x for x in given if isinstance(x, int | float)]
    if given[2] is ZERO or (not isinstance(given[2], Expr) and given[2] == 0):
        raise ShapeError(f"the step of {name} is 0")
    if len(numbers) == 3 and float in map(type, numbers):
        first, last, stride = numbers
        count = to_size(max(-((first - last) / stride // 1), 0), f"the length of {name}")
        wide = "float64" if dtypes.canonical(dtype) == "float64" else "float32"
        floats: Tensor = dsl.compute(
            (count,), lambda i: (i.astype(wide) * stride + first).astype(dtype), name
        )
        return floats
    low, high, gap = (to_index(x, f"each limit of {name}") for x in given)
    length = ix.maximum(to_index(dsl.ceildiv(high - low, gap), name), 0)
    exact: Tensor = dsl.compute((length,), lambda i: (low + i * gap).astype(dtype), name)
    return exact


def eye(n: Any, m: Any = None, k: Any = 0, dtype: Any = "float32", name: str = "eye") -> Tensor:
    """A matrix with ones on its diagonal `k`."""
    shape = n, n if m is None else m
    result: Tensor = dsl.compute(shape, lambda i, j: (j - i == k).astype(dtype), name)
    return result


def one_hot(
    indices: Tensor,
    on_value: Any,
    off_value: Any,
    depth: Any,
    axis: int = -1,
    dtype: Any = "float32",
    name: str = "one_hot",
) -> Tensor:
    """A new axis of length `depth`, with `on_value` at each index, which may be negative."""
    tensors_from([indices], f"the indices of {name}")
    n, length = axis_of(axis, indices.ndim + 1, name), to_size(depth, f"the depth of {name}")

    def element(*axes: Index) -> Expr:
        index = indices(*axes[:n], *axes[n + 1 :]).astype("int64")
        hit = (index == axes[n]) | (index == axes[n] - length)
        return dsl.if_then_else(hit, _scalar(on_value, dtype), _scalar(off_value, dtype))

    result: Tensor = dsl.compute((*indices.dims[:n], length, *indices.dims[n:]), element, name)
    return result
