"""Recognising a reduction that reuses its operands as a matrix product does, whatever it means."""

from dataclasses import dataclass
from itertools import pairwise

from opsched.auto import access
from opsched.auto.digits import combined
from opsched.dsl import index as ix
from opsched.dsl.conditions import exact_claims
from opsched.dsl.expr import Checked, Load, Select, loads_in, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Derived, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substituter
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Constant, Definition, Tensor
from opsched.schedule.domains import over

_LANES = 8
"""Only to compare one choice of columns with another."""

_FEWEST_ROWS = 3
"""That repay packing an operand at each call."""


@dataclass(frozen=True, slots=True, eq=False)
class Contraction:
    """The roles of a reduction's axes. Each is first cut into `digits`, most significant first.

    Some operands vary with `column` and not with `rows`, so a vector of them serves every row. The
    others do not vary with `column`, nor with `panels`. Both kinds vary with `batch`.
    """

    digits: dict[Axis, tuple[Axis, ...]]
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    panels: tuple[Axis, ...]
    column: Axis
    has_weights: bool
    """Whether all that varies with the column is packed once: a constant, or ahead of a scan."""
    values: tuple[Expr, ...]
    """What is reduced, in terms of the digits."""
    time: tuple[Axis, ...]
    """The axis that a scan steps through."""

    @property
    def column_root(self) -> Axis:
        return next(axis for axis, digits in self.digits.items() if self.column in set(digits))


def find_contraction(
    definition: Definition,
    facts: Facts,
    constants: frozenset[Tensor] = frozenset(),
    *,
    any_layout: bool = False,
    in_scan: bool = False,
) -> Contraction | None:
    """`constants` are tensors that will be known at compile time.

    With `any_layout`, the result will be stored with the column last, whichever axis that is.
    `in_scan`, its first axis is time, and the operands that vary with the column must not.
    """
    if definition.combiner is None or exact_claims(definition.where) is None:
        return None
    parts = list(walk(*definition.values))
    if sum(isinstance(p, Load) for p in parts) < 2 or any(map(_is_conditional, parts)):
        return None
    facts = over((*definition.axes, *definition.reduce_axes), facts)
    offsets = [access.offset(load, facts) for load in loads_in(*definition.values)]
    time = definition.axes[:in_scan]
    digits = {axis: _digits(axis, offsets) for axis in access.moving(definition.axes[in_scan:])}
    axes = [digit for own in digits.values() for digit in own]
    facts = over(axes, facts)
    cut = substituter({axis: combined(own, own) for axis, own in digits.items()})
    values = tuple(simplify(cut(value), facts) for value in definition.values)
    loads = loads_in(*values)
    depth = access.points(definition.reduce_axes)

    options: list[tuple[float, Contraction]] = []
    for column in reversed(axes):
        vectors = [load for load in loads if column in load.vars]
        scalars = [load for load in loads if column not in load.vars]
        by_vectors, by_scalars = ({v for x in xs for v in x.vars} for xs in (vectors, scalars))
        if by_scalars.isdisjoint(definition.reduce_axes) or column in cut(definition.where).vars:
            continue
        if not vectors or not by_vectors.isdisjoint(time) or column.extent.high < 2:
            continue
        rows = tuple(axis for axis in axes if axis not in by_vectors)
        weights = in_scan or all(_is_known(load, constants) for load in vectors)
        if not weights and ix.product(axis.extent for axis in rows).high < _FEWEST_ROWS:
            continue
        shared = [axis for axis in axes if axis in by_vectors and axis is not column]
        batch = tuple(axis for axis in shared if axis in by_scalars)
        panels = tuple(axis for axis in shared if axis not in by_scalars)
        # Cycles for each element of the result: to compute it, to pack for it, and to store it.
        width = max(access.typical(column.extent), 1)
        cost = depth * -(-width // _LANES) / width / 2
        if not weights:
            packing = max(_packing(access.offset(x, facts), column) for x in vectors)
            cost += depth * packing / max(access.points(rows), 1)
            # An operand that is read down its columns costs more than packing it would.
            places = [access.offset(x, facts) for x in scalars]
            if any(all(access.is_scattered(p, k) for k in definition.reduce_axes) for p in places):
                cost += depth * 2 / _LANES / width
        cost += column is not axes[-1] and not any_layout
        roles = (digits, batch, rows, panels, column)
        options.append((cost, Contraction(*roles, weights, values, time)))
    return min(options, key=lambda option: option[0])[1] if options else None


def _packing(place: Index, column: Axis) -> float:
    """Cycles to copy an element, if the next is adjacent, within a shuffle's reach, or neither."""
    if not access.is_scattered(place, column):
        return 1 / _LANES
    return 2 / _LANES if ix.stride_of(place, column) is ix.as_index(2) else 1


def _is_conditional(part: object) -> bool:
    if isinstance(part, Select):
        return any(isinstance(inner, Index) for inner in walk(part.condition) if inner.vars)
    return isinstance(part, Checked)


def _is_known(load: Load, constants: frozenset[Tensor]) -> bool:
    tensor = load.source
    fixed = all(v.extent.is_constant for v in load.vars if isinstance(v, Axis))
    sized = any(not isinstance(var, Axis) for var in load.vars)
    assert isinstance(tensor, Tensor)
    return fixed and not sized and (tensor in constants or isinstance(tensor.op, Constant))


def _digits(axis: Axis, offsets: list[Index]) -> tuple[Axis, ...]:
    """An axis cut where the offsets divide it, as they do a convolution's filters into groups."""
    atoms = (atom for index in offsets for atom in ix.atoms_of(index))
    cuts = {cut for atom in atoms if (cut := _divisor(atom, axis)) is not None}
    if not cuts or not axis.extent.is_constant:
        return (axis,)
    ends = sorted({1, *cuts, int(axis.extent)}, reverse=True)
    if ends[0] != int(axis.extent) or ends[-1] != 1 or any(a % b for a, b in pairwise(ends)):
        return (axis,)
    return tuple(Axis(axis.name, ZERO, ix.as_index(a // b)) for a, b in pairwise(ends))


def _divisor(atom: Index, axis: Var) -> int | None:
    match atom:
        case Derived("floordiv" | "mod", (x, d)) if d.is_constant and x is axis:
            return d.offset
        case Derived("mod", (Derived("floordiv") as x, d)) if d.is_constant:
            inner = _divisor(x, axis)
            return None if inner is None else inner * d.offset
    return None
