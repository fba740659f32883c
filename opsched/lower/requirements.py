"""What any call of an instruction must be proved to meet: memories, alignment and ranges."""

from collections.abc import Mapping

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Var
from opsched.dsl.rewrite import substitute
from opsched.dsl.simplify import simplify, simplify_index
from opsched.lower import ir
from opsched.lower.advice import other_memory
from opsched.lower.fitting import CONDITIONS, Mismatch, quotient
from opsched.lower.flatten import flat_offset
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import Instruction, Operand


def wrong_memory(
    stage: str, instruction: Instruction, loads: Mapping[Operand, Load], device: VDevice
) -> Mismatch | None:
    if device.unconstrained:
        return None
    places = {operand: (load, ir.memory_of(load, device)) for operand, load in loads.items()}
    return other_memory(stage, instruction, places)


def misaligned(
    instruction: Instruction, operand: Operand, first: Load, facts: Facts
) -> Mismatch | None:
    buffer, alignment = ir.buffer_of(first), operand.alignment
    start = simplify_index(flat_offset(first), facts) * dtypes.byte_size(first.dtype)
    if buffer.align % alignment == 0 and quotient(start, ix.as_index(alignment)) is not None:
        return None
    return Mismatch(
        CONDITIONS,
        f"operand {buffer.name} starts at byte {start}; {instruction.name} needs a "
        f"multiple of {alignment}",
        f"tiles and rows of {buffer.name} padded to multiples of {alignment} bytes",
    )


def unmet_condition(
    instruction: Instruction, values: Mapping[Var, Index], facts: Facts
) -> Mismatch | None:
    for parameter in instruction.parameters:
        value, low, high = values[parameter], parameter.low, parameter.high
        if (isinstance(low, int) and not facts.proves(value - low)) or (
            isinstance(high, int) and not facts.proves(high - value)
        ):
            why = f"{parameter.name} would be {value}; {instruction.name} needs {low} to {high}"
            return Mismatch(
                CONDITIONS + 1, why, "a split, or a min= and max= on the sizes involved"
            )
    for condition in instruction.requires:
        if simplify(given := substitute(condition, values), facts) is not TRUE:
            why = f"{instruction.name} requires {condition}, and here that is {given}"
            return Mismatch(CONDITIONS + 2, why, "tile sizes for which it is sure to hold")
    return None
