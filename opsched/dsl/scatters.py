"""Scatters: an initial tensor, and updates that are applied to it in order."""

from collections.abc import Callable
from typing import Any

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, cast, exact_index, operand
from opsched.dsl.define import call_definition, check_axes, parameter_names, tensors_from, to_dims
from opsched.dsl.expr import Checked
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.reducers import ordered_reducer
from opsched.dsl.rewrite import substituter
from opsched.dsl.tensor import Definition, Scatter, Tensor
from opsched.errors import ShapeError


def scatter(
    init: Tensor,
    shape: Any,
    fupdate: Callable[..., Any],
    combine: Callable[[Any, Any], Any] | None = None,
    where: Callable[..., Any] | None = None,
    name: str = "scatter",
) -> Tensor:
    """`init`, after an update for each index of `shape`, in row-major order.

    `fupdate(*index)` returns `(position, value)`. The element at `position` becomes `value`, or
    `combine(element, value)`. An update is skipped unless `where(*index)` holds. A position may
    come from data; one that is out of range is an error.
    """
    tensors_from([init], f"the init of {name}")
    dims = to_dims(shape, f"the updates of {name}")
    names = parameter_names(fupdate, len(dims), name)
    axes = [Axis(axis, ZERO, dim) for axis, dim in zip(names, dims, strict=True)]
    update = call_definition(fupdate, *axes)
    if not isinstance(update, tuple | list) or len(update) != 2:
        raise ShapeError(f"the function of {name} must return (position, value), not {update!r}")
    positions = _positions(update[0], init, name)
    condition: Expr = TRUE
    if where is not None:
        parameter_names(where, len(dims), f"the where of {name}")
        condition = cast(call_definition(where, *axes), "bool")
    if combine is not None and not callable(combine):
        raise ShapeError(f"{name} combines by a function such as dsl.add, not by {combine!r}")
    reducer = ordered_reducer(combine or (lambda _, new: new), lambda _: False, name)
    (value,) = reducer.typed("value", [update[1]], [init.dtype])

    ordered = {
        axis: Axis(axis.name, ZERO, axis.extent, reduces=True)
        for axis in axes
        if not any(_tells_apart(position, axis) for position in positions)
    }
    definition = Definition(
        axes=tuple(axis for axis in axes if axis not in ordered),
        values=(value,),
        combiner=reducer.combiner([init.dtype], several=False),
        reduce_axes=tuple(ordered.values()),
        where=condition,
        positions=_checked(positions, axes, init, name),
    ).map(substituter(dict(ordered.items())))
    check_axes(definition, name)
    loops = tuple(ordered.get(axis, axis) for axis in axes)
    return Scatter(name, init, definition, loops).outputs[0]


def _positions(given: Any, init: Tensor, name: str) -> tuple[Expr, ...]:
    """An index where no data is read, and otherwise an int64."""
    listed = tuple(given) if isinstance(given, tuple | list) else (given,)
    if len(listed) != init.ndim:
        raise ShapeError(f"a position in {init!r} has {init.ndim} indices; {name} gives {given!r}")
    positions: list[Expr] = []
    for n, item in enumerate(listed):
        index, value = exact_index(item), operand(item)
        if index is None and not (isinstance(value, Expr) and dtypes.is_integer(value.dtype)):
            raise ShapeError(f"index {n} of a position of {name} is no integer: {item}")
        positions.append(cast(value, "int64") if index is None else index)
    return tuple(positions)


def _checked(
    positions: tuple[Expr, ...], axes: list[Axis], init: Tensor, name: str
) -> tuple[Expr, ...]:
    facts = Facts()
    for axis in axes:
        facts = facts.within(axis, ZERO, axis.extent)
    checked: list[Expr] = []
    for n, (index, dim) in enumerate(zip(positions, init.dims, strict=True)):
        if isinstance(index, Index) and facts.proves(index) and facts.proves(dim - 1 - index):
            checked.append(index)
        else:
            var, subject = Var("index", 0, dim.high - 1), f"index {n} of an update to {name}"
            checked.append(Checked(var, cast(index, "int64"), dim, cast(var, "int64"), subject))
    return tuple(checked)


def _tells_apart(position: Expr, axis: Axis) -> bool:
    """Whether updates that differ in this axis are sure to differ in this index."""
    if not isinstance(position, Index) or (stride := ix.stride_of(position, axis)) is None:
        return False
    return stride.is_constant and stride is not ZERO and ix.only_sizes(position - stride * axis)
