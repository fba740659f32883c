"""What a definition does to float tensors, as far as integers can do it too."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.auto import access
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import binary, select
from opsched.dsl.expr import Apply, Checked, Const, Load, Select, loads_in
from opsched.dsl.index import ONE, ZERO, Axis
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Combiner, Compute, Constant, Definition, Tensor
from opsched.errors import ShapeError
from opsched.graph.passes.constants import is_fixed, tabulated

Reals = NDArray[np.float64]


def is_activation(expr: Expr) -> bool:
    return isinstance(expr, Load) and dtypes.is_float(expr.dtype) and not is_fixed(expr)


def tensor_of(load: Load) -> Tensor:
    assert isinstance(load.source, Tensor)
    return load.source


def activations(*roots: Expr) -> list[Tensor]:
    return list(dict.fromkeys(tensor_of(x) for x in loads_in(*roots) if is_activation(x)))


def is_choice(expr: Expr, *, extremes: bool = False) -> bool:
    """Whether it is one of several activations and numbers, chosen by position or by size."""
    match expr:
        case Const(float() as number):
            return not math.isnan(number)
        case Select(condition, then, otherwise):
            arms = all(is_choice(arm, extremes=extremes) for arm in (then, otherwise))
            return arms and not activations(condition)
        case Checked(_, position, _, body):
            return is_choice(body, extremes=extremes) and not activations(position)
        case Apply("max" | "min", args) if extremes:
            return all(is_choice(arg, extremes=True) for arg in args)
    return is_activation(expr)


def chosen(expr: Expr, leaf: Callable[[Expr], Expr]) -> Expr:
    """The same choice, among what `leaf` makes of each activation and number."""
    match expr:
        case Select(condition, then, otherwise):
            return select(condition, chosen(then, leaf), chosen(otherwise, leaf))
        case Checked(var, position, extent, body):
            return Checked(var, position, extent, chosen(body, leaf), expr.subject)
        case Apply(op, (a, b)):
            first = chosen(a, leaf)
            return Apply(op, (first, chosen(b, leaf)), first.dtype)
    return leaf(expr)


def combining(combiner: Combiner | None) -> str | None:
    """The operation of a reduction that is just one, in any order."""
    match combiner:
        case Combiner(results=(Apply(op, args),), ordered=False):
            return op if set(args) == {*combiner.left, *combiner.right} else None
    return None


def only_moves(definition: Definition) -> bool:
    """Whether each element is a choice, as in a view, a pad, a concatenation or a max pool."""
    if len(definition.values) > 1 or activations(definition.where):
        return False
    if definition.combiner and combining(definition.combiner) not in ("max", "min"):
        return False
    parts = (*definition.values, *definition.init)
    return bool(activations(*parts)) and all(is_choice(part, extremes=True) for part in parts)


def whole_read(expr: Expr, definition: Definition) -> Tensor | None:
    """The activation that an expression reads at the definition's own indices."""
    if not isinstance(expr, Load) or not is_activation(expr):
        return None
    if [*map(id, expr.source.dims)] != [*map(id, definition.dims)]:
        return None
    pairs = zip(expr.indices, definition.axes, strict=True)
    return tensor_of(expr) if all(i is axis or axis.extent is ONE for i, axis in pairs) else None


def clipping(expr: Expr) -> tuple[Expr, float, float]:
    """What is inside any limits, and those limits."""
    match expr:
        case Apply(
            "max" | "min" as op, (x, Const(float() as limit)) | (Const(float() as limit), x)
        ):
            if not math.isnan(limit):
                inner, low, high = clipping(x)
                pick = max if op == "max" else min
                return inner, pick(low, limit), pick(high, limit)
    return expr, -math.inf, math.inf


def clipped(value: Expr, low: float, high: float) -> Expr:
    value = binary("max", value, low) if low > -math.inf else value
    return binary("min", value, high) if high < math.inf else value


def factors(definition: Definition) -> tuple[Expr, Expr] | None:
    """Of a float sum of products."""
    match definition.values:
        case (Apply("mul", (a, b)),) if combining(definition.combiner) == "add":
            return (a, b) if dtypes.is_float(a.dtype) else None
    return None


@dataclass(frozen=True, slots=True, eq=False)
class Weights:
    """A constant factor of a sum, as a `matrix` with a row for each channel.

    It is stored by `axes`. Those among them that the sum keeps are its `channels`.
    """

    name: str
    axes: tuple[Axis, ...]
    channels: tuple[Axis, ...]
    array: NDArray[Any]

    @property
    def _order(self) -> list[int]:
        return sorted(range(len(self.axes)), key=lambda n: self.axes[n].reduces)

    @property
    def rows(self) -> NDArray[Any]:
        """The matrix in the array's own type, and if possible in its memory."""
        return self.array.transpose(self._order).reshape(access.points(self.channels), -1)

    @property
    def matrix(self) -> Reals:
        return self.rows.astype(np.float64)

    @property
    def window(self) -> int:
        """How many neighbours in a row share the first axis that is summed over."""
        return access.points([axis for axis in self.axes if axis.reduces][1:])

    def stored(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Other values for the matrix, in the shape of the array."""
        shape = [self.array.shape[n] for n in self._order]
        return matrix.reshape(shape).transpose(np.argsort(self._order))


def _reads_whole(load: Load) -> bool:
    """Whether an axis of its own runs along each dimension."""
    return len(set(load.indices)) == len(load.indices) and all(
        isinstance(index, Axis) and index.start is ZERO and index.extent is dim
        for index, dim in zip(load.indices, load.source.dims, strict=True)
    )


def weights_of(op: Compute, factor: Expr) -> Weights | None:
    """None unless it is a read of a constant, with a value of its own for each term."""
    if not isinstance(factor, Load) or not is_fixed(factor):
        return None
    source = tensor_of(factor).op
    assert isinstance(source, Constant)
    if not source.array.size or not set(access.moving(op.reduce_axis)) <= factor.vars:
        return None
    if not np.isfinite(source.array).all():
        raise ShapeError(f"cannot quantize {op.name}: {source.name} holds a NaN or an infinity")
    whole = _reads_whole(factor)
    read = factor if whole else tabulated(source.name, factor, op.definition, factor)
    if not isinstance(read, Load) or not isinstance(table := tensor_of(read).op, Constant):
        return None
    axes = tuple(index for index in read.indices if isinstance(index, Axis))
    channels = tuple(axis for axis in axes if not axis.reduces)
    return Weights(source.name, axes, channels, table.array)
