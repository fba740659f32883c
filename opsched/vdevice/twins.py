"""Units that are copies of each other, each with memories of its own or all with the same."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from opsched.dsl.expr import Array, Load
from opsched.dsl.index import Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter, substituter
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.routes import routes_of


@dataclass(frozen=True, slots=True, eq=False)
class Twin:
    """A unit that can do another's work. `memories` are its own in place of the other's."""

    unit: str
    memories: Mapping[str, str]


@lru_cache(maxsize=256)
def twins_of(device: VDevice, unit: str) -> tuple[Twin, ...]:
    """The unit itself, and then the others, in their order from it on."""
    vpe = device.vpes[0]
    own: dict[str, list[Instruction]] = {other.name: [] for other in vpe.units}
    for item in device.instructions.values():
        own[vpe.unit_of(item).name].append(item)
    names = list(own)
    others = *names[names.index(unit) + 1 :], *names[: names.index(unit)]
    found = {name: _memories(device, own[unit], own[name]) for name in others}
    return Twin(unit, {}), *(Twin(name, m) for name, m in found.items() if m is not None)


def _memories(
    device: VDevice, ours: list[Instruction], theirs: list[Instruction]
) -> dict[str, str] | None:
    """Those that differ, if the instructions are otherwise alike, one by one."""
    if len(ours) != len(theirs) or not all(map(are_alike, ours, theirs)):
        return None
    pairs: set[tuple[str, str]] = set()
    for one, other in zip(ours, theirs, strict=True):
        for a, b in zip(one.operands, other.operands, strict=True):
            if len(a.memories) != len(b.memories):
                return None
            pairs.update(zip(a.memories, b.memories, strict=True))
    moved = {a: b for a, b in pairs if a != b}
    names = [*(a for a, _ in pairs), *moved.values()]
    if len(set(names)) < len(names) or DRAM in (*moved, *moved.values()):
        return None
    kinds = {name: (memory.align, memory.row) for name, memory in device.memories.items()}
    return moved if all(kinds[a] == kinds[b] for a, b in moved.items()) else None


@lru_cache(maxsize=4096)
def counterpart(
    device: VDevice, item: Instruction, places: tuple[str, ...], unit: str
) -> Instruction | None:
    """One like `item` that takes its operands in these memories, on `unit` if that has any."""
    able = [
        other
        for other in (item, *device.instructions.values())
        if are_alike(item, other) and any(r.places == places for r in routes_of(device, other))
    ]
    on_unit = (other for other in able if device.vpes[0].unit_of(other).name == unit)
    return next(on_unit, able[0] if able else None)


def are_alike(one: Instruction, other: Instruction) -> bool:
    """Whether they compute the same from the same arguments, wherever their operands lie."""
    if one is other:
        return True
    if one.is_operator or other.is_operator or _outline(one) != _outline(other):
        return False
    values: dict[Var, Index] = dict(zip(_variables(other), _variables(one), strict=True))
    arrays: dict[Array, Array] = {
        b.tensor: a.tensor for a, b in zip(one.operands, other.operands, strict=True)
    }
    rename = substituter(values)
    redirect = load_rewriter(lambda load: Load(arrays[load.source], load.indices))
    return [redirect(rename(part)) for part in _formulas(other)] == _formulas(one)


def _outline(item: Instruction) -> object:
    meaning = item.definition
    combiner = meaning.combiner and (meaning.combiner.results, meaning.ordered)
    return (
        (item.overwrites, item.keeps is None, len(meaning.axes), len(meaning.reduce_axes)),
        combiner,
        [(o.tensor.dtype, o.tensor.ndim, o.alignment) for o in item.operands],
        [(var.low, var.high) for var in item.parameters],
    )


def _variables(item: Instruction) -> tuple[Var, ...]:
    return *item.parameters, *item.definition.axes, *item.definition.reduce_axes


def _formulas(item: Instruction) -> list[Expr]:
    meaning = item.definition
    ends = (end for axis in meaning.reduce_axes for end in (axis.start, axis.extent))
    shapes = (part for operand in item.operands for part in (*operand.dims, *operand.steps))
    return [*meaning.expressions, *ends, *shapes, *item.requires]
