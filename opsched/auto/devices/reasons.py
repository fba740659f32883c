"""Saying what the rules make of a device's instructions, and why a reduction stays on the host."""

from collections.abc import Sequence

from opsched.auto.devices.layers import Product, is_zero
from opsched.auto.devices.machine import Machine, is_copy
from opsched.auto.devices.pooling import Pooler
from opsched.auto.devices.selection import operands_of
from opsched.dsl import dtypes
from opsched.dsl.expr import Checked, Load, loads_in, walk
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Definition
from opsched.vdevice.instruction import DRAM, Instruction


def use_of(machine: Machine, item: Instruction) -> str:
    """How it may come to be in a schedule."""
    if item.keeps:
        return f"automatically, in place of {item.keeps[0].name}"
    if item.is_operator:
        return "automatically, for whole stages that have its meaning"
    if any(unit.instruction is item for unit in machine.units):
        return "automatically, for matrix products"
    if started := [other.name for other in machine.instructions if other.reset is item]:
        return f"with {' or '.join(started)}, to start a reduction"
    if item.accumulates and not item.definition.reduce_axes and len(item.sources) > 1:
        return "automatically, for depthwise filters and element-wise stages"
    if item in machine.elementwise:
        return f"automatically, for {'copies' if is_copy(item) else 'element-wise stages'}"
    if item.definition.combiner and len(item.sources) == 1:
        return "automatically, for pooling"
    return "by hand" if item.sources else "for padding and initial values"


def why_no_unit(machine: Machine, definition: Definition) -> str:
    """For a reduction whose term no matrix unit has."""
    assert definition.combiner is not None
    loads = loads_in(*definition.values)
    operands = " and ".join(dict.fromkeys(load.dtype for load in loads)) or "indices"
    what = f"this {definition.combiner.name} of {'products of ' * (len(loads) > 1)}{operands}"
    units = {unit.instruction for unit in machine.units}
    alike = [item for item in machine.instructions if _reduces_alike(item, definition)]
    if not alike or units.intersection(alike):
        return f"no instruction takes {what}" + _other_term(machine, loads)
    item = max(alike, key=lambda item: (bool(item.definition.reduce_axes), item.accumulates))
    if len(item.sources) == 1:
        why = "an automatic one needs copies from and to DRAM, and no product in the op-block"
    elif not item.accumulates:
        why = "it overwrites its result, where an automatic schedule adds to it"
    elif any(operand.memories == (DRAM,) for operand in item.operands):
        why = "an automatic schedule has all of a product's operands on chip"
    else:
        why = "its meaning is no plain product of two matrices"
    return f"{item.name} needs a hand schedule for {what}: {why}"


def _other_term(machine: Machine, loads: Sequence[Load]) -> str:
    """A unit for the same types may still widen them at another point, or not at all."""
    for unit in machine.units:
        item = unit.instruction
        if [load.dtype for load in loads] == [operand.tensor.dtype for operand in item.sources]:
            term = item.definition.values[0]
            return f": {item.name} adds up {term}, in {term.dtype}"
    for item in machine.instructions:
        types, combiner = [x.tensor.dtype for x in item.sources], item.definition.combiner
        integers = all(map(dtypes.is_integer, (*types, *(load.dtype for load in loads))))
        if combiner and item.definition.reduce_axes and integers and len(types) == len(loads) == 2:
            return f": {item.name} is a {combiner.name} over {' and '.join(types)}"
    return ""


def why_not_pooled(pooler: Pooler) -> str:
    """For a reduction that it could take. Where it is then tried, the outcome replaces this."""
    reduction = pooler.steps[0].tensor.name
    return f"{pooler.names[0]} takes {reduction} only if the rest of its op-block is on the host"


def why_not_covered(machine: Machine, value: Expr) -> str:
    """For element-wise stages."""
    lookups = [[x.dtype for x in loads_in(e)] for e in walk(value) if isinstance(e, Checked)]
    for item in machine.instructions:
        meaning = item.definition.values[0]
        if isinstance(meaning, Checked) and [x.dtype for x in loads_in(meaning)] in lookups:
            return f"{item.name} needs a hand schedule, as it reads a table"
    return "no instructions compute all of it"


def _reduces_alike(instruction: Instruction, definition: Definition) -> bool:
    meaning = instruction.definition
    names = {own.combiner and own.combiner.name for own in (meaning, definition)}
    ways = operands_of(instruction, meaning.values[0], definition.values[0])
    return len(names) == 1 and bool(meaning.reduce_axes) and any(ways)


def why_unfinished(machine: Machine, product: Product, tail: Expr) -> str:
    """For sums that cannot reach DRAM, alone or through the stages whose value is `tail`."""
    memory, dtype = product.unit.result.memory, product.tensor.dtype
    why = f"no instructions finish these {dtype} sums and store them"
    if machine.path(memory, DRAM, dtype) is not None:
        return f"{why}: none adds their initial value, and no copies bring it to {memory}"
    readers = [
        item.name
        for item in machine.instructions
        if not (is_copy(item) or item.definition.reduce_axes)
        and any(memory in operand.memories for operand in item.sources)
    ]
    why = f"{why}: no copies lead from {memory} to DRAM"
    if not readers or tail is product.total:
        return why
    unloaded = not is_zero(product.start) and machine.path(DRAM, memory, dtype) is None
    what = "adding their bias, with what follows," if unloaded else "what follows them"
    return f"{why}, and {what} is not the meaning of {' or '.join(readers)}"
