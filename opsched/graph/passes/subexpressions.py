"""Computing once what several computes define alike."""

from collections import defaultdict

from opsched.dsl.index import Axis, Index, Var
from opsched.dsl.rewrite import substituter
from opsched.dsl.tensor import Compute, Definition
from opsched.graph.dataflow import Graph


class EqualComputes:
    """Remembers computes. Few have the same inputs and shape, so only those are ever compared."""

    def __init__(self) -> None:
        self._pending: dict[object, list[Compute]] = defaultdict(list)
        self._known: dict[object, Compute] = {}
        self._places: dict[object, Var] = {}
        self._alive: list[object] = []

    def first_like(self, new: Compute) -> Compute:
        definition, pending = new.definition, self._pending
        rough = tuple(map(id, (*definition.reads, *definition.dims)))
        if rough not in pending:
            pending[rough].append(new)
            return new
        while pending[rough]:
            other = pending[rough].pop()
            self._known[self._key(other.definition)] = other
        return self._known.setdefault(self._key(definition), new)

    def _key(self, definition: Definition) -> object:
        """Equal for definitions that differ only in which objects their axes are."""
        axes = (*definition.axes, *definition.reduce_axes)
        ranges = tuple((n, id(axis.start), id(axis.extent)) for n, axis in enumerate(axes))
        renamed: dict[Var, Index] = {
            axis: self._places.setdefault(place, Axis(axis.name, axis.start, axis.extent))
            for axis, place in zip(axes, ranges, strict=True)
        }
        combiner = definition.combiner
        merging = (*combiner.results, *combiner.identity) if combiner else ()
        parts = (*map(substituter(renamed), definition.expressions), *merging)
        self._alive.append(parts)
        return ranges, len(definition.axes), definition.ordered, tuple(map(id, parts))


def merge_equal_computes(graph: Graph) -> Graph:
    equals = EqualComputes()

    def change(op: Compute, definition: Definition) -> Compute:
        first = equals.first_like(new := Compute(op.name, definition))
        return new if graph.is_output(op) else first

    return graph.rewritten(change)
