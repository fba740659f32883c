"""The functions with which users define sizes, axes and tensors."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import as_value, exact_index, is_operand
from opsched.dsl.index import ZERO, Axis, Index, Size, as_index, in_order, only_sizes
from opsched.dsl.node import defining
from opsched.dsl.reducers import Reduced
from opsched.dsl.tensor import (
    CFunction,
    Compute,
    Constant,
    Definition,
    Extern,
    Placeholder,
    PythonFunction,
    StopFusion,
    Tensor,
)
from opsched.errors import ShapeError
from opsched.te_names import without_keywords

MAX_ELEMENTS = 1 << 56
"""No dimension and no tensor is larger, which keeps every byte offset within 64 bits."""


def var(name: str = "n", dtype: Any = "int32", *, min: int = 0, max: int | None = None) -> Size:
    """A symbolic size, solved from the arguments of each call and checked against its bounds."""
    if not dtypes.is_integer(dtypes.canonical(dtype)):
        raise ShapeError(f"{name} is a size, so it cannot be a {dtype}\n  try: dsl.placeholder(())")
    if isinstance(min, int) and min < 0:
        raise ShapeError(
            f"the min of {name} is {min}, and must be from 0 to 2**56\n"
            '  try: for a signed field of an instruction, max=2**16 - 1 and .astype("int16")'
        )
    low = to_size(min, f"the min of {name}")
    high = None if max is None else to_size(max, f"the max of {name}")
    if high is not None and int(high) < int(low):
        raise ShapeError(f"{name} has a max of {high}, below its min of {low}")
    return Size(str(name), int(low), math.inf if high is None else int(high))


def to_index(value: Any, role: str) -> Index:
    if isinstance(value, float) and value.is_integer():  # such as 56 / 2
        value = int(value)
    index = exact_index(value) if is_operand(value) else None
    if index is None:
        raise ShapeError(f"{role} must be an integer or a symbolic size, not {value!r}")
    return index


def to_size(value: Any, role: str) -> Index:
    size = to_index(value, role)
    if not only_sizes(size):
        raise ShapeError(f"{role} is {size}, which depends on an axis")
    if size.high < 0 or size.low > MAX_ELEMENTS:
        raise ShapeError(f"{role} is {size}, and must be from 0 to 2**56")
    return size


def to_dims(shape: Any, name: str) -> tuple[Index, ...]:
    given = shape if isinstance(shape, tuple | list | np.ndarray) else (shape,)
    dims = tuple(to_size(dim, f"dimension {n} of {name}") for n, dim in enumerate(given))
    if math.prod(max(dim.low, 1) for dim in dims) > MAX_ELEMENTS:
        raise ShapeError(f"{name} has more than 2**56 elements")
    return dims


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An argument of a function. The default type is float32."""
    dtype = "float32" if dtype is None else dtypes.canonical(dtype)
    return Placeholder(name, [(to_dims(shape, name), dtype)]).outputs[0]


def constant(array: Any, name: str = "constant") -> Tensor:
    """A copy of an array, as a weight. Stages that read only constants run at compile time.

    What a broadcast repeats is stored once.
    """
    array = np.asarray(array)
    dtype = dtypes.canonical(array.dtype)
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    kept = np.broadcast_to(np.array(distinct, dtypes.to_numpy(dtype), order="C"), array.shape)
    return Constant(name, tuple(map(as_index, kept.shape)), dtype, kept).outputs[0]


def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """An axis over `[dom[0], dom[1])` to reduce along."""
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ShapeError(f"the range of {name} is a pair (start, stop), not {dom!r}")
    start, stop = (to_index(end, f"each end of {name}") for end in dom)
    return Axis(str(name), start, stop - start, reduces=True)


def parameter_names(function: Callable[..., Any], count: int, owner: str) -> list[str]:
    """Names for `count` indices that will be passed to a function, after its parameters."""
    if not callable(function):
        raise ShapeError(f"{owner} needs a function of its indices, and got {function!r}")
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*range(count))
    except TypeError:
        raise ShapeError(
            f"{owner} has {count} dimensions, and its function takes {signature}"
        ) from None
    names = [name for name, value in bound.arguments.items() if isinstance(value, int)]
    return names + [f"i{n}" for n in range(len(names), count)]


def call_definition(function: Callable[..., Any], *args: Any) -> Any:
    token = defining.set(True)
    try:
        return function(*args)
    finally:
        defining.reset(token)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`.

    If the function returns several values, so does this. `tag` and `attrs` are TE's, and unused.
    """
    dims = to_dims(shape, name)
    names = parameter_names(fcompute, len(dims), name)
    if varargs_names:
        names[len(names) - len(varargs_names) :] = varargs_names
    axes = tuple(Axis(axis, ZERO, dim) for axis, dim in zip(names, dims, strict=True))
    body = call_definition(fcompute, *axes)
    if body is None or (isinstance(body, tuple | list) and not body):
        raise ShapeError(f"the function of {name} returns nothing")
    results = tuple(body) if isinstance(body, tuple | list) else (body,)
    if any(isinstance(result, Reduced) for result in results):
        definition, kept = Reduced.define(axes, results, name)
    else:
        definition, kept = Definition(axes, tuple(map(as_value, results))), range(len(results))
    check_axes(definition, name)
    outputs = Compute(name, definition).outputs
    return outputs[kept[0]] if len(kept) == 1 else tuple(outputs[n] for n in kept)


def check_axes(definition: Definition, name: str) -> None:
    own = set(definition.axes)
    ranges = [end for axis in definition.reduce_axes for end in (axis.start, axis.extent)]
    inner = own | set(definition.reduce_axes)
    for expressions, allowed in (
        (definition.init, own),
        ((*definition.expressions, *ranges), inner),
    ):
        for stray in in_order(set().union(*(e.vars for e in expressions)) - allowed):
            if not isinstance(stray, Size):
                reduces = isinstance(stray, Axis) and stray.reduces
                raise ShapeError(
                    f"{name} uses the axis {stray.name}, "
                    + ("but not inside a reduction over it" if reduces else "of another compute")
                )


def tensors_from(given: Any, role: str) -> tuple[Tensor, ...]:
    listed = tuple(given) if isinstance(given, tuple | list) else (given,)
    for item in listed:
        if not isinstance(item, Tensor):
            raise ShapeError(f"{role} must be tensors, and one is {item!r}")
    return listed


@without_keywords
def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: CFunction | PythonFunction,
    name: str = "extern",
    dtype: Any = None,
    *,
    sizes: Sequence[Any] = (),
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """A tensor, or one for each of a list of shapes, that a function of yours fills.

    A Python function is called as `fcompute(inputs, outputs)` with two lists of NumPy arrays. A
    `CFunction` gets a pointer for each input and output, then each of `sizes`. The default type is
    the one that all inputs share.
    """
    sources = tensors_from(inputs, f"the inputs of {name}")
    if not isinstance(fcompute, CFunction) and not callable(fcompute):
        raise ShapeError(f"{name} needs a Python function or a dsl.CFunction, not {fcompute!r}")
    if isinstance(fcompute, CFunction) and not (
        fcompute.name.isidentifier() and fcompute.name.isascii()
    ):
        raise ShapeError(f"{fcompute.name!r} is not the name of a C function")
    several = isinstance(shape, tuple | list) and any(isinstance(s, tuple | list) for s in shape)
    shapes = list(shape) if several else [shape]
    if dtype is None:
        shared = {tensor.dtype for tensor in sources}
        if len(shared) != 1:
            raise ShapeError(f"{name} needs a dtype, because its inputs do not share one")
        dtype = shared.pop()
    types = list(dtype) if isinstance(dtype, tuple | list) else [dtype] * len(shapes)
    if len(types) != len(shapes):
        raise ShapeError(f"{name} has {len(shapes)} shapes and {len(types)} types")
    results = [(to_dims(s, name), dtypes.canonical(t)) for s, t in zip(shapes, types, strict=True)]
    passed = tuple(to_size(size, f"a size passed to {name}") for size in sizes)
    outputs = Extern(name, results, sources, fcompute, passed).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def stop_fusion(tensor: Tensor) -> Tensor:
    """The same tensor. Whatever reads it under this name is in another op-block."""
    return StopFusion(tensors_from([tensor], "what stop_fusion takes")[0]).outputs[0]
