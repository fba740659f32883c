"""The C functions for a CPU's own instructions."""

from collections.abc import Sequence

from opsched.dsl.facts import Facts
from opsched.dsl.index import Var
from opsched.emit.kernel import c_statements
from opsched.emit.lines import block, unused
from opsched.emit.names import Namer
from opsched.emit.text import c_type
from opsched.emit.unit import Unit
from opsched.errors import ScheduleError, ShapeError
from opsched.lower.ir import Buffer
from opsched.lower.meaning import meaning_loops
from opsched.vdevice import CCall, Instruction


def instruction_functions(instructions: Sequence[Instruction], unit: Unit) -> list[str]:
    """The user's C for each instruction that has some, or else C made from its meaning."""
    given = {item: item.encoding for item in instructions if isinstance(item.encoding, CCall)}
    sources = sources_by_name([(call.name, call.source) for call in given.values()])
    unit.adopt(given)
    texts = list(sources.values())
    for item in instructions:
        if item not in given:
            unit.symbols[item] = symbol = unit.namer.fresh(f"{item.name}_instruction")
            buffers, body = meaning_loops(item)
            local = Namer((*unit.namer.taken, "call"))
            names: dict[Var | Buffer, str] = {x: local.fresh(x.name) for x in buffers}
            names |= {parameter: local.fresh(parameter.name) for parameter in item.parameters}
            if len(buffers) > len(item.operands):
                raise ScheduleError(
                    f"cannot run {item.name} on the CPU: its meaning has several stages, and no C\n"
                    "  try: encoding=vdevice.CCall(...), or leaving those stages as they are"
                )
            parameters = ["opsched_call *call"] + [
                f"{'const ' * (n >= len(item.results))}{c_type(b.dtype)} *{names[b]}"
                for n, b in enumerate(buffers)
            ]
            parameters += [f"int64_t {names[parameter]}" for parameter in item.parameters]
            lines = c_statements(body, Facts(), names, unit)
            head = f"static inline void {symbol}({', '.join(parameters)})"
            texts.append(
                "\n".join(block(head, [*unused(("call", *names.values()), lines), *lines]))
            )
    return texts


def sources_by_name(functions: list[tuple[str, str]]) -> dict[str, str]:
    """Each C function's source."""
    sources: dict[str, str] = {}
    for name, source in functions:
        if sources.setdefault(name, source) != source:
            raise ShapeError(f"two C functions are named {name}, and their sources differ")
    return sources
