"""What a device computes in one sweep over a result: a product with its tail, or a tail alone."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from opsched.auto.devices.matrices import Matrices
from opsched.auto.devices.matrix_unit import MatrixUnit
from opsched.auto.devices.selection import Choice
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import const, select
from opsched.dsl.expr import Apply, Const, Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Index, as_index, mod
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Definition, Tensor

_WIDEST_GROUP = 32
"""A diagonal matrix's zeros grow with the square of this, and must be loaded."""


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """A reduction that a matrix unit computes from `left` and `right`, starting from `start`."""

    tensor: Tensor
    definition: Definition
    unit: MatrixUnit
    left: Expr
    right: Expr
    start: Expr

    @property
    def total(self) -> Load:
        return Load(self.tensor, self.definition.axes)

    def from_zero(self) -> "Product":
        """Without its start, if that may be added last instead."""
        return self if self.definition.ordered else replace(self, start=const(0, self.start.dtype))

    def loads_start(self, facts: Facts) -> bool:
        """Whether no reset can start it. One that overwrites does not run if the sum is empty."""
        reset = self.unit.instruction.reset
        runs = all(facts.positive(axis.extent) for axis in self.definition.reduce_axes)
        return not is_zero(self.start) or reset is None or (reset.overwrites and not runs)


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """The stages `members`, as expressions of `axes`. The last one's own axes are at `places`.

    `choice` computes that and stores it. A block has the `sides` of the letters i, j and t.
    """

    members: tuple[Tensor, ...]
    axes: tuple[Axis, ...]
    places: tuple[Index, ...]
    matrices: Matrices
    sides: Mapping[str, int]
    choice: Choice
    product: Product | None = None

    @property
    def last(self) -> Tensor:
        return self.members[-1]


def as_diagonal(value: Expr, unit: MatrixUnit) -> tuple[Expr, Expr] | None:
    """An operand and a number, if a unit can give this value as a product with a diagonal matrix.

    That widens integers where no element-wise instruction does.
    """
    narrow, factor = unit.right.operand.tensor.dtype, 1
    match value:
        case Apply("mul", (Const(int() as number), inner) | (inner, Const(int() as number))):
            value, factor = inner, number
        case Apply("shl", (inner, Const(int() as count))) if 0 <= count < 8:
            value, factor = inner, 1 << count
    match value:
        case Apply("cast", (operand,)) if dtypes.is_integer(narrow):
            low, high = dtypes.limits(narrow)
            types = unit.left.operand.tensor.dtype, unit.result.operand.tensor.dtype
            square = unit.most["j"] == unit.most["t"] > 1
            if square and (operand.dtype, value.dtype) == types and low <= factor <= high:
                return operand, const(factor, narrow)
    return None


def in_groups(product: Product, matrices: Matrices) -> tuple[Product, Matrices] | None:
    """A sliding sum with one filter for each channel, as groups of channels with diagonal filters.

    None unless the host then copies fewer values for the windows than it would have multiplied.
    """
    slide, most = matrices.slide, product.unit.most
    shared = [
        (axis, digits[0])
        for axis, digits in matrices.digits.items()
        if len(digits) == 1 and axis in product.left.vars & product.right.vars and not axis.reduces
    ]
    if slide is None or not shared or not dtypes.is_integer(product.left.dtype):
        return None
    (axis, digit), taps = shared[-1], matrices.length("k")
    if not (axis.extent.is_constant and taps.is_constant):
        return None
    side = most["j"] if most["j"] > 1 else most["n"]
    size = max(n for n in range(1, min(side, _WIDEST_GROUP) + 1) if int(axis.extent) % n == 0)
    copied = math.ceil(int(taps) * size / most["t"]) * most["t"] * slide.stride
    if size == 1 or copied >= int(taps) * int(slide.tap.extent) * size:
        return None
    group = Axis(f"{axis.name}.group", ZERO, axis.extent // size)
    column = Axis(axis.name, ZERO, as_index(size))
    source = Axis("channel", ZERO, column.extent, reduces=True)
    left = substitute(product.left, {axis: axis // size * size + source})
    right = select(source == mod(axis, size), product.right, const(0, product.right.dtype))
    groups = (group,) * (int(group.extent) > 1)
    return replace(product, left=left, right=right), replace(
        matrices,
        digits={**matrices.digits, axis: (*groups, column), source: (source,)},
        batch=(*(own for own in matrices.batch if own is not digit), *groups),
        spans={**matrices.spans, "n": (column,), "k": (*matrices.spans["k"], source)},
    )


def is_zero(value: Expr) -> bool:
    return isinstance(value, Const) and value.value == 0
