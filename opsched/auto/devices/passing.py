"""How a product's left operand follows from the result of an earlier layer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from opsched.auto.devices.blocking import Blocked, Reading
from opsched.auto.digits import combined
from opsched.dsl import index as ix
from opsched.dsl.conditions import exact_claims
from opsched.dsl.expr import Const, Load, Select
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.inline import element
from opsched.dsl.node import Expr
from opsched.dsl.simplify import simplify, simplify_index
from opsched.dsl.tensor import Tensor
from opsched.schedule.domains import over
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM


@dataclass(frozen=True, eq=False)
class Passing:
    """A product reads a tensor at `indices`, which are by its coordinates and over the digits of
    the `reading`. Where the `claims` hold, that tensor's element is the `root`'s at `places`, by
    the root's axes. Elsewhere it is `padding`."""

    reading: Reading
    indices: Mapping[Axis, Index]
    stored: Tensor
    root: Blocked
    places: Mapping[Axis, Index]
    claims: tuple[Index, ...]
    padding: Const | None
    facts: Facts

    def position(self, outer: str, inner: str) -> Index:
        """The root's row or column, over the coordinates."""
        block, inside = self.root.letters[outer], self.root.letters[inner]
        place = self.places[block] * inside.extent + self.places[inside]
        return simplify_index(place, over(self.indices, self.facts).assume(*self.claims))

    @cached_property
    def steps(self) -> dict[Axis, int] | None:
        """The root's rows in a step of each coordinate that moves them, the longest first."""
        row = self.position("m", "i")
        steps = {axis: ix.stride_of(row, axis) for axis in self.indices if axis in row.vars}
        even = {a: int(n) for a, n in steps.items() if n is not None and n.is_constant}
        return dict(sorted(even.items(), key=lambda s: -s[1])) if len(even) == len(steps) else None

    @cached_property
    def channel(self) -> tuple[Axis, Axis] | None:
        """The one coordinate that moves the root's columns, and the digit that sums over it."""
        column, depth = self.position("n", "j"), self.reading.depth
        moving = (axis for axis in self.indices if axis in column.vars)
        pairs = [(axis, d) for axis in moving for d in depth if d in self.indices[axis].vars]
        return pairs[0] if len(pairs) == len(column.vars & self.indices.keys()) == 1 else None

    @property
    def keeps_rows(self) -> bool:
        """Whether each row of the product reads only the root's row with its own number."""
        rows, lines = self.reading.matrices.spans["m"], self.steps or ()
        row = ix.substitute_index(self.position("m", "i"), dict(self.indices.items()))
        others = (index for axis, index in self.indices.items() if axis not in lines)
        return (
            not self.claims
            and len(self.reading.depth) == 1
            and simplify_index(row, self.reading.known(self.facts)) is combined(rows, rows)
            and all(index.vars.isdisjoint(rows) for index in others)
        )


def passing_to(schedule: Schedule, sums: Blocked) -> Passing | None:
    """None unless only moves and one kind of padding lie between it and a product's result."""
    if (reading := sums.reading) is None:
        return None
    read, tests, padding = _unpadded(simplify(reading.left, reading.known(schedule.facts)))
    value, claims = reading.source.values[0], list[Index]()
    while True:
        value, more, own = _unpadded(value)
        if not (isinstance(value, Load) and isinstance(read, Load)):
            return None
        stage = schedule.producers.get(value.source)  # type: ignore[call-overload]
        if stage is None or (own is not None and padding is not None and own is not padding):
            return None
        claims, padding = claims + more, padding if own is None else own
        if isinstance(root := stage.origin, Blocked):
            break
        if stage.definition.combiner or stage.storage or len(stage.tensors) > 1 or stage.is_scan:
            return None
        value = element(value, stage.definition)
    if root.unit is None or root.memory != DRAM:
        return None
    indices = dict(zip(reading.source.axes, read.indices, strict=True))
    places = dict(zip(root.axis, value.indices, strict=True))
    found = Passing(
        reading, indices, stage.tensors[0], root, places, tuple(claims), padding, schedule.facts
    )
    return _with_border(found, tests) if tests else found


def _unpadded(value: Expr) -> tuple[Expr, list[Index], Const | None]:
    match value:
        case Select(test, Load() as load, Const() as padding) if claims := exact_claims(test):
            return load, claims, padding
    return value, [], None


def _with_border(passing: Passing, tests: list[Index]) -> Passing | None:
    """With the padding that the product itself tests for as part of the tensor that it reads."""
    ends = [end for a, index in passing.indices.items() for end in (index, a.extent - 1 - index)]
    known = passing.reading.known(passing.facts)
    if not all(map(known.assume(*ends).proves, tests)):
        return None
    moved: dict[Var, Index] = {}
    indices, claims = {}, list(passing.claims)
    for axis, index in passing.indices.items():
        if known.proves(index) and known.proves(axis.extent - 1 - index):
            indices[axis] = index
        elif isinstance(index.low, int) and isinstance(index.high, int):
            first = min(index.low, 0)
            wide = Axis(axis.name, ZERO, ix.maximum(axis.extent, index.high + 1) - first)
            moved[axis], indices[wide] = wide + first, index - first
            claims += [axis, axis.extent - 1 - axis]
        else:
            return None
    return replace(
        passing,
        indices=indices,
        places={axis: ix.substitute_index(at, moved) for axis, at in passing.places.items()},
        claims=tuple(ix.substitute_index(claim, moved) for claim in claims),
    )
