"""Saying why a reduction stays on the host, in terms of the device's own instructions."""

from opsched.auto.devices.layers import Product
from opsched.auto.devices.machine import Machine, is_copy
from opsched.auto.devices.selection import operands_of
from opsched.dsl.expr import loads_in
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Definition
from opsched.vdevice.instruction import DRAM, Instruction


def why_no_unit(machine: Machine, definition: Definition) -> str:
    """For a reduction whose term no matrix unit has."""
    assert definition.combiner is not None
    loads = loads_in(*definition.values)
    operands = " and ".join(dict.fromkeys(load.dtype for load in loads)) or "indices"
    what = f"this {definition.combiner.name} of {'products of ' * (len(loads) > 1)}{operands}"
    units = {unit.instruction for unit in machine.units}
    alike = [item for item in machine.instructions if _reduces_alike(item, definition)]
    if not alike or units.intersection(alike):
        return f"no instruction takes {what}"
    item = max(alike, key=lambda item: (bool(item.definition.reduce_axes), item.accumulates))
    if len(loads) == 1:
        why = "only products are scheduled automatically"
    elif not item.accumulates:
        why = "it overwrites its result, where an automatic schedule adds to it"
    elif any(operand.memories == (DRAM,) for operand in item.operands):
        why = "an automatic schedule has all of a product's operands on chip"
    else:
        why = "its meaning is no plain product of two matrices"
    return f"{item.name} needs a hand schedule for {what}: {why}"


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
    return f"{why}, and what follows them is not the meaning of {' or '.join(readers)}"
