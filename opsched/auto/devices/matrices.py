"""Seeing a reduction as a product of matrices: its rows, columns and depth, cut into blocks."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.contractions import find_contraction
from opsched.auto.devices.matrix_unit import INSIDE
from opsched.auto.digits import combined, unflattened
from opsched.dsl import index as ix
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substituter
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Definition
from opsched.schedule.domains import over

_ROW_AXES = 2
"""Earlier ones count matrices, so that images have one layout whether a window slides or not."""

_FOLDED = 16
"""Blocks in each row of a folded vector."""


@dataclass(frozen=True, slots=True, eq=False)
class Slide:
    """An operand's index is `stride * row + dilation * tap` and a rest that uses neither.

    Each value of `tap` then reads the same matrix from a later row, so no window is copied for it.
    """

    row: Axis
    tap: Axis
    stride: int
    dilation: int

    @property
    def reach(self) -> int:
        """By how many values of `row` the last tap is ahead of the first."""
        return (int(self.tap.extent) - 1) * self.dilation // self.stride


@dataclass(frozen=True, slots=True, eq=False)
class Matrices:
    """`digits` are the pieces of each axis of a definition. Each is in `batch`, or in the `spans`
    of a letter, most significant first, or is the tap of the `slide`."""

    digits: Mapping[Axis, tuple[Axis, ...]]
    batch: tuple[Axis, ...]
    spans: Mapping[str, tuple[Axis, ...]]
    slide: Slide | None = None

    def length(self, letter: str) -> Index:
        return ix.product(axis.extent for axis in self.spans[letter])

    def cut(self, value: Expr) -> Expr:
        """An expression of the definition's axes as one of their digits."""
        places: dict[Var, Index] = {
            axis: axis.start + combined(own, own) for axis, own in self.digits.items()
        }
        return substituter(places)(value)

    def digits_of(self, indices: Mapping[Axis, Index]) -> dict[Var, Index]:
        return {
            digit: value
            for axis, index in indices.items()
            for digit, value in unflattened(index, self.digits[axis]).items()
        }


def offset_along(load: Load, axes: Iterable[Axis], facts: Facts) -> Index:
    """In elements, and without the axes that have one value, so that equal offsets are the same."""
    own = list(axes)
    single: dict[Var, Index] = {axis: axis.start for axis in own if axis.extent is ONE}
    return ix.substitute_index(access.offset(load, over(own, facts)), single)


def as_matrices(
    definition: Definition, left: Expr, right: Expr, facts: Facts, grain: int
) -> Matrices:
    """Rows are the axes that only `left` varies with, and columns those that only `right` does.

    A load of `left` can start only at multiples of `grain` rows.
    """
    found = find_contraction(definition, facts)
    roots = (*definition.axes, *definition.reduce_axes)
    digits: dict[Axis, tuple[Axis, ...]] = dict.fromkeys(roots, ())
    for axis in access.moving(roots):
        own = Axis(axis.name, ZERO, ix.maximum(axis.extent, 0), reduces=axis.reduces)
        digits[axis] = found.digits.get(axis, (own,)) if found else (own,)
    every = [digit for own in digits.values() for digit in own]
    facts = over(every, facts)
    cut = Matrices(digits, (), {}).cut
    left, right = simplify(cut(left), facts), simplify(cut(right), facts)

    spatial, depth = [a for a in every if not a.reduces], [a for a in every if a.reduces]
    rows = _trailing([a for a in spatial if a not in right.vars][-_ROW_AXES:])
    columns = _trailing([a for a in spatial if a in right.vars and a not in left.vars])
    slide = None
    if not definition.ordered:
        # The order in which the operand is stored keeps a layer's result as the next one's input.
        offsets = (access.offset(load, facts) for load in loads_in(left)[:1])
        strides = ((axis, ix.stride_of(offset, axis)) for offset in offsets for axis in depth)
        steps = {axis: access.typical(step) for axis, step in strides if step is not None}
        if len(steps) == len(depth):
            depth.sort(key=steps.__getitem__, reverse=True)
        widths = [ix.product(axis.extent for axis in rows[n + 1 :]) for n in range(len(rows))]
        able = [row for row, own in zip(rows, widths, strict=True) if ix.mod(own, grain) is ZERO]
        slides = (_slide(left, row, tap) for row in able for tap in depth)
        if slide := next(filter(None, slides), None):
            rows = rows[[row is slide.row for row in rows].index(True) :]
            depth = [axis for axis in depth if axis is not slide.tap]
    batch = tuple(axis for axis in spatial if axis not in {*rows, *columns})
    spans = dict(zip(INSIDE, map(tuple, (rows, columns, depth)), strict=True))
    return Matrices(digits, batch, spans, slide)


def as_rows(definition: Definition, width: int) -> Matrices | None:
    """An element-wise result as one matrix, if its rows can be whole multiples of a width."""
    digits: dict[Axis, tuple[Axis, ...]] = dict.fromkeys(definition.axes, ())
    digits |= {a: (Axis(a.name, ZERO, a.extent),) for a in access.moving(definition.axes)}
    axes = [digit for own in digits.values() for digit in own]
    lengths = (ix.product(axis.extent for axis in axes[n:]) for n in range(len(axes)))
    whole = [n for n, length in enumerate(lengths) if ix.mod(length, width) is ZERO]
    if not whole or len(_trailing(axes[whole[-1] :])) < len(axes) - whole[-1]:
        return None
    rows, columns = _trailing(axes[: whole[-1]]), axes[whole[-1] :]
    if len(axes) == 1 and axes[0].extent.is_constant:
        # Numbers are repeated along one row, so a long one is folded.
        length = math.gcd(int(axes[0].extent), _FOLDED * width)
        extents = axes[0].extent // length, ix.as_index(length)
        rows, columns = ([Axis(axes[0].name, ZERO, extent)] for extent in extents)
        digits[access.moving(definition.axes)[0]], axes = (*rows, *columns), []
    batch = tuple(axis for axis in axes if axis not in {*rows, *columns})
    return Matrices(digits, batch, {"m": tuple(rows), "n": tuple(columns), "k": ()})


def _trailing(axes: list[Axis]) -> list[Axis]:
    """The last axes, as many as can be counted as one with constant divisors."""
    symbolic = [n for n, axis in enumerate(axes) if not axis.extent.is_constant]
    return axes[max(symbolic, default=0) :]


def _slide(operand: Expr, row: Axis, tap: Axis) -> Slide | None:
    if not isinstance(operand, Load) or not (tap.extent.is_constant and row.extent.is_constant):
        return None
    using = [index for index in operand.indices if not index.vars.isdisjoint((row, tap))]
    steps = [ix.stride_of(index, axis) for index in using for axis in (row, tap)]
    numbers = [int(step) for step in steps if step is not None and step.is_constant]
    if len(using) != 1 or len(numbers) != 2 or min(numbers) < 1:
        return None
    slide = Slide(row, tap, *numbers)
    return slide if slide.stride < int(tap.extent) else None
