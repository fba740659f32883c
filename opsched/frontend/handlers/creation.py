"""Constants, and tensors made from shapes."""

import numpy as np

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError, UnsupportedError
from opsched.frontend.elements import dtype_of
from opsched.frontend.files import weight
from opsched.frontend.formulas import as_formula, is_whole
from opsched.frontend.known import UnknownValueError
from opsched.frontend.node import Node
from opsched.frontend.registry import handler
from opsched.ops import creation


@handler("Constant")
def constant(node: Node) -> Tensor:
    if len(node.attributes) != 1:
        raise ShapeError("it needs exactly one value")
    ((kind, value),) = node.attributes.items()
    if "string" in kind:
        raise UnsupportedError("no element type string")
    dtype = "float32" if "float" in kind else "int64" if "int" in kind else None
    return weight(np.asarray(value, dtype), node.name)


@handler("Shape")
def shape(node: Node) -> Tensor:
    dims = node.input(0).dims[node.attribute("start", 0) : node.attribute("end", None)]
    return creation.from_scalars(dims, [len(dims)], "int64", node.name)


@handler("Size")
def size(node: Node) -> Tensor:
    return creation.full((), "int64", ix.product(node.input(0).dims), node.name)


@handler("ConstantOfShape")
def constant_of_shape(node: Node) -> Tensor:
    value = dsl.const(node.attribute("value", np.zeros(1, np.float32)).reshape(()))
    return creation.full(node.sizes(0), value.dtype, value, node.name)


@handler("Range")
def arange(node: Node) -> Tensor:
    dtype = node.input(0).dtype
    if dtypes.is_float(dtype) and not any(node.scalar(n).vars for n in range(3)):
        start, stop, step = (float(node.array(n).item()) for n in range(3))
        return creation.arange(start, stop, step, dtype, node.name)
    if dtypes.is_float(dtype) and not all(is_whole(node.scalar(n)) for n in range(3)):
        return _fractional_range(node)
    (first,), (last,), (stride,) = (node.sizes(n) for n in range(3))
    return creation.arange(first, last, stride, dtype, node.name)


def _fractional_range(node: Node) -> Tensor:
    start, stop, step = (node.scalar(n) for n in range(3))
    zero, one = dsl.const(0, start.dtype), dsl.const(1, start.dtype)
    if step is zero:
        raise ShapeError("its step is 0")
    span = stop if start is zero else stop - start
    count = as_formula(dsl.ceil(span if step is one else span / step))
    if count is None:
        raise UnknownValueError(
            "its length is no integer formula of sizes; try shapes= to fix the dimension"
        )
    result: Tensor = dsl.compute([ix.maximum(count, 0)], lambda i: start + i * step, node.name)
    return result


@handler("EyeLike")
def eye_like(node: Node) -> Tensor:
    x = node.input(0)
    if x.ndim != 2:
        raise ShapeError(f"{x!r} must be a matrix")
    dtype = dtype_of(node.attribute("dtype")) if "dtype" in node.attributes else x.dtype
    return creation.eye(x.dims[0], x.dims[1], node.attribute("k", 0), dtype, node.name)


@handler("OneHot")
def one_hot(node: Node) -> Tensor:
    values, (depth,) = node.input(2), node.sizes(1)
    if values.shape != (2,):
        raise ShapeError(f"{values!r} must be the pair [off, on]")
    off, on = node.known.elements(values)
    axis = node.attribute("axis", -1)
    return creation.one_hot(node.input(0), on, off, depth, axis, values.dtype, node.name)
