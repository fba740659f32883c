"""How a definition walks through memory. Every rule decides from this, and from the machine."""

from collections.abc import Container, Iterable, Sequence

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Array, Load, loads_in, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Axis, Derived, Index, Size, Var
from opsched.dsl.simplify import simplify_index
from opsched.dsl.sizes import value_near
from opsched.dsl.tensor import Definition
from opsched.lower.flatten import flat_offset
from opsched.vdevice.device import Processor

_TYPICAL_SIZE = 128
_TYPICAL_CACHES = 32 << 10, 512 << 10


def typical(index: Index) -> int:
    """The value to plan for, when it depends on symbolic sizes."""
    return value_near(index, _TYPICAL_SIZE)


def points(axes: Iterable[Axis]) -> int:
    return typical(ix.product(axis.extent for axis in axes))


def cache_bytes(processor: Processor, level: int) -> int:
    """Of the first or the second level."""
    return (*processor.caches, *_TYPICAL_CACHES[len(processor.caches) :])[level - 1]


def lanes(definition: Definition, processor: Processor) -> int:
    """Of a vector of the widest type that a definition computes with."""
    parts = (part for part in walk(*definition.values) if not isinstance(part, Index))
    return max(processor.vector_bytes // max(dtypes.working_bytes(p.dtype) for p in parts), 1)


def moving(axes: Iterable[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.extent is not ONE]


def offset(load: Load, facts: Facts) -> Index:
    """In elements. Divisions cancel where a reshape only regroups adjacent dimensions."""
    return simplify_index(flat_offset(load), facts)


def is_scattered(place: Index, axis: Axis) -> bool:
    """Whether an axis steps through an offset by anything but 0 or 1."""
    return ix.stride_of(place, axis) not in (ZERO, ONE)


def divided(index: Index) -> set[Var]:
    """The axes that an index does not follow linearly."""
    atoms = (atom for atom in ix.atoms_of(index) if isinstance(atom, Derived))
    return {var for atom in atoms for var in atom.vars if not isinstance(var, Size)}


def is_view(definition: Definition) -> bool:
    """Whether it only rearranges, repeats or drops the elements of another tensor."""
    values = definition.values
    return definition.combiner is None and len(values) == 1 and isinstance(values[0], Load)


def reads_fixed_rows(definition: Definition, tensors: Container[Array]) -> bool:
    """Whether sizes alone decide the first index of each of its reads of these tensors."""
    reads = [load for load in loads_in(*definition.expressions) if load.source in tensors]
    return bool(reads) and all(ix.only_sizes(load.indices[0]) for load in reads)


def matched_axes(
    indices: Sequence[Index], producer: Definition, reader: Definition
) -> dict[Axis, Axis] | None:
    """The reader's axis for each of the producer's, if a read takes each element once, as it is."""
    pairs = {
        own: index
        for own, index in zip(producer.axes, indices, strict=True)
        if isinstance(index, Axis) and own.extent is index.extent and own.extent is not ONE
    }
    whole = len(pairs) == len(moving(producer.axes)) == len(moving(reader.axes))
    return pairs if whole and set(pairs.values()) == set(moving(reader.axes)) else None


def contiguous(offsets: Sequence[Index], axes: Sequence[Axis]) -> list[Axis]:
    """The last axes, as many as every read walks like one."""
    joined = [axes[-1]]
    for axis in axes[-2::-1]:
        for place in offsets:
            inner, own = ix.stride_of(place, joined[0]), ix.stride_of(place, axis)
            if inner is None or own is not inner * joined[0].extent or not axis.extent.is_constant:
                return joined
        joined.insert(0, axis)
    return joined
