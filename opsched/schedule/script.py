"""Recorded steps as the Python that replays them."""

import keyword
import math
from collections.abc import Sequence

from opsched.dsl.expr import Array, Const
from opsched.dsl.index import Axis, Index, Var
from opsched.dsl.index_map import IndexMap
from opsched.dsl.names import unused_name
from opsched.dsl.node import Expr
from opsched.dsl.printing import show
from opsched.schedule.expressions import subexpressions
from opsched.schedule.refusal import handle, quoted, variable
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule, Step
from opsched.schedule.steps import ADDS_A_STAGE
from opsched.vdevice.instruction import Instruction

_FUNCTIONS = ("if_then_else", "max", "min")


def script(schedule: Schedule, function: str, symid: str) -> str:
    """Python that gives a block of `mod` this schedule, whatever it had before."""
    writer = _Writer(schedule)
    for step in schedule.steps:
        writer.write(step)
    head = [f"s = mod.get_op_schedule({quoted(function)}, {quoted(symid)})", "s.reset()"]
    if writer.imports:
        head.insert(0, f"from opsched.dsl import {', '.join(sorted(writer.imports))}")
    return "\n".join([*writer.needs.values(), *head, *writer.lines]) + "\n"


class _Writer:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.lines: list[str] = []
        self.imports: set[str] = set()
        self.needs: dict[Instruction, str] = {}
        self.names: dict[object, str] = {}
        self.taken = {"s", "mod", "dsl", "opsched", "float", *_FUNCTIONS, *keyword.kwlist}

    def declare(self, thing: object, wanted: str) -> str:
        self.names[thing] = name = unused_name(variable(wanted), self.taken)
        self.taken.add(name)
        return name

    def unpack(self, axes: Sequence[Axis], value: str, *, several: bool = True) -> None:
        names = [self.names.get(axis) or self.declare(axis, axis.name) for axis in axes]
        target = f"({names[0]},)" if several and len(names) == 1 else ", ".join(names)
        self.lines.append(f"{target} = {value}" if names else value)

    def write(self, step: Step) -> None:
        owner = next((a for a in step.arguments if isinstance(a, Stage)), step.stage)
        arguments = [self.spell(value, owner) for value in step.arguments]
        arguments += [f"{key}={self.spell(value, owner)}" for key, value in step.keywords.items()]
        if step.primitive in ADDS_A_STAGE or step.stage is None:
            subject = [quoted(step.stage.id)] if step.stage else []
            self.lines.append(f"s.{step.primitive}({', '.join(subject + arguments)})")
        else:
            call = f"{handle(step.stage.id)}.{step.primitive}({', '.join(arguments)})"
            made = step.result if isinstance(step.result, tuple | list) else [step.result]
            axes = [axis for axis in made if isinstance(axis, Axis)]
            self.unpack(axes if len(axes) == len(made) else [], call, several=made is step.result)

    def spell(self, value: object, stage: Stage | None) -> str:
        match value:
            case str():
                return quoted(value)
            case Stage():
                return handle(value.id)
            case Axis() if stage is not None:
                return self.axis(stage.aliases.get(value, value), stage)
            case Index():
                return self.index(value, {})
            case Expr() if stage is not None:
                known = subexpressions(stage.definition)
                at = next(n for n, expr in enumerate(known) if expr is value)
                if isinstance(value, Const) and math.isfinite(value.value):
                    equal = [e for e in known if isinstance(e, Const) and e.value == value.value]
                    if len(equal) == 1:
                        return repr(value.value)
                return f"{handle(stage.id)}.op.subexpressions[{at}]"
            case IndexMap(sources=sources, targets=targets):
                inner = _Writer(self.schedule)
                local: dict[object, str] = {var: inner.declare(var, var.name) for var in sources}
                body = ", ".join(self.index(target, local) for target in targets)
                return f"lambda {', '.join(local.values())}: ({body}{',' * (len(targets) == 1)})"
            case Instruction():
                return self.instruction(value)
            case list() | tuple():
                return f"[{', '.join(self.spell(item, stage) for item in value)}]"
            case float() if not math.isfinite(value):
                return f'float("{value}")'
        return repr(value)

    def axis(self, axis: Axis, stage: Stage) -> str:
        if axis not in self.names:
            op = f"{handle(stage.id)}.op"
            if stage.is_scan:
                self.unpack([axis], f"{op}.scan_axis", several=False)
            elif axis.reduces:
                self.unpack(stage.definition.reduce_axes, f"{op}.reduce_axis")
            else:
                self.unpack(stage.definition.axes, f"{op}.axis")
        return self.names[axis]

    def index(self, index: Index, local: dict[object, str]) -> str:
        sizes: dict[object, str] = {size: name for name, size in self.schedule.sizes.items()}

        def name(var: Var | Array) -> str:
            return f"s.sizes[{quoted(sizes[var])}]" if var in sizes else local[var]

        text = show(index, name)
        self.imports.update(function for function in _FUNCTIONS if f"{function}(" in text)
        return text

    def instruction(self, instruction: Instruction) -> str:
        if self.schedule.device.instructions.get(instruction.name) is instruction:
            return quoted(instruction.name)
        if instruction not in self.needs:
            name = self.declare(instruction, instruction.name)
            self.needs[instruction] = f"# {name} must be your vdevice.Instruction of that name."
        return self.names[instruction]
