"""Primitives that ask for loops to run as instructions."""

from typing import Any

from opsched.errors import RefusalError
from opsched.schedule.edit import Edit, Outcome, own_axis
from opsched.schedule.stage import Request
from opsched.te_names import instead_of
from opsched.vdevice.instruction import Instruction


def _request(edit: Edit, given: Any, request: Request) -> Outcome:
    stage = edit.stage
    axis = own_axis(stage, given)
    if stage.is_scan:
        raise RefusalError(f"{stage.id} is a scan", "the same on an axis of its update")
    if stage.is_scatter:
        raise RefusalError(f"{stage.id} is a scatter", "the same on the stages around it")
    return edit.changed(requests={**stage.requests, axis: request})


def pragma(edit: Edit, var: Any, pragma_type: Any, pragma_value: Any = None) -> Outcome:
    device = edit.schedule.device
    candidates = (
        tuple(item for item in device.family(pragma_type) if not item.keeps)
        if isinstance(pragma_type, str)
        else ()
    )
    if not candidates and not (device.unconstrained and isinstance(pragma_type, str)):
        known = dict.fromkeys(i.family for i in device.instructions.values() if i.family)
        fix = f"one of {', '.join(known)}" if known else "a Module whose target= is an accelerator"
        raise RefusalError(
            f"{device.name} has no pragma {pragma_type!r}",
            instead_of("a pragma", pragma_type) or fix,
        )
    if pragma_value is not None:
        raise RefusalError(f"{pragma_type} takes no value", "annotate, for a target's own passes")
    return _request(edit, var, Request("pragma", pragma_type, candidates, edit.line))


def tensorize(edit: Edit, var: Any, instruction: Any) -> Outcome:
    device = edit.schedule.device
    if isinstance(instruction, str):
        instruction = device.instructions.get(instruction, instruction)
    if isinstance(instruction, Instruction):
        if instruction.keeps is not None:
            why = f"{instruction.name} is chosen by the compiler, where an operand stays the same"
            raise RefusalError(why, instruction.keeps[0].name)
        return _request(
            edit, var, Request("tensorize", instruction.name, (instruction,), edit.line)
        )
    if not (device.unconstrained and isinstance(instruction, str)):
        known = ", ".join(device.instructions)
        raise RefusalError(
            f"{device.name} has no instruction {instruction!r}",
            "a vdevice.Instruction" + (f", or one of {known}" if known else ""),
        )
    return _request(edit, var, Request("tensorize", instruction, (), edit.line))
