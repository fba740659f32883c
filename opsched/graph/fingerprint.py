"""A digest of definitions and schedules that is equal whenever their C is, names apart."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from opsched.auto.devices.blocking import Blocked
from opsched.dsl.expr import Apply, Checked, Const, Load, Node, Slot
from opsched.dsl.facts import Facts
from opsched.dsl.index import Axis, Derived, Index, Var
from opsched.dsl.tensor import Compute, Constant, Operation, Tensor
from opsched.schedule.stage import Lookahead, Site, Stage
from opsched.schedule.state import Pick, Schedule
from opsched.vdevice import Instruction, Operand

# Where a step was written does not change what it does, and stages already show its effect.
_IGNORED = ("line", "scope_line", "origin", "notes", "primitives")
_APART = ("device", "symids", "steps", "sizes", "by_id", "results")
_NAMES = {(Stage, "id"), (Site, "stage"), (Lookahead, "symid"), (Pick, "stage")}
_PLAIN = frozenset({type(None), str, int, float, bool, bytes})


@dataclass(frozen=True, slots=True)
class Description:
    """Things with equal digests differ only in their names and in the values of their constants.

    The rest lists what the digest leaves out, in an order in which equal things correspond: the
    `names` of tensors and stages, the `labels` of variables, and the `subjects` of checks.
    It is `lasting` unless it met something that no text describes, such as a Python function.
    """

    digest: str
    tensors: tuple[Tensor, ...]
    names: tuple[str, ...]
    labels: tuple[str, ...]
    subjects: tuple[str, ...]
    lasting: bool


def describe_schedule(schedule: Schedule) -> Description:
    """Of the block alone: it takes no longer in a larger function, and leaves out the device.

    An accelerator's C tells the simulator its lines and the names of its loops, so those count.
    """
    results = [tensor in schedule.results for stage in schedule.stages for tensor in stage.tensors]
    rest = [getattr(schedule, f.name) for f in dataclasses.fields(schedule) if f.name not in _APART]
    whole = [list(schedule.sizes.values()), schedule.stages, results, schedule.is_automatic, rest]
    if traced := schedule.device.is_accelerator:
        lines = [[asked.line for asked in stage.requests.values()] for stage in schedule.stages]
        whole += [lines, [_as_laid_out(s.origin) for s in schedule.stages], schedule.is_on_host]
    return _Describer(schedule.symids, definitions=False).run(whole, labelled=traced)


def _as_laid_out(op: Operation) -> object:
    """What an accelerator's rules read from the operation that a stage began as."""
    if not isinstance(op, Blocked):
        return type(op).__name__
    unit = op.unit and op.unit.instruction
    return op.definition, op.letters, op.order, unit, op.instruction, op.memory, op.needs


def describe(thing: object) -> Description:
    """Of a device, or of a tensor with the definitions that it follows from."""
    return _Describer({}, definitions=True).run(thing)


class _Describer:
    def __init__(self, symids: Mapping[Tensor, str], *, definitions: bool) -> None:
        self.symids, self.definitions = symids, definitions
        self.tokens: list[object] = []
        self.seen: dict[int, tuple[int, object]] = {}  # holds each, so that no id is reused
        self.tensors: list[Tensor] = []
        self.names: dict[str, int] = {}
        self.labels: list[str] = []
        self.subjects: dict[str, int] = {}
        self.lasting = True

    def run(self, root: object, *, labelled: bool = False) -> Description:
        self.visit((root, self.labels) if labelled else (root,))
        digest = hashlib.sha256(ascii(self.tokens).encode()).hexdigest()[:32]
        texts = tuple(self.names), tuple(self.labels), tuple(self.subjects)
        return Description(digest, tuple(self.tensors), *texts, self.lasting)

    def visit(self, things: Iterable[Any]) -> None:
        tokens, seen = self.tokens, self.seen
        for thing in things:
            kind: type = type(thing)
            if kind in _PLAIN:
                tokens.append(thing)
            elif kind is tuple or kind is list:
                tokens.append([len(thing)])
                self.visit(thing)
            elif (known := seen.get(id(thing))) is not None:
                tokens.append(known[:1])
            else:
                seen[id(thing)] = len(seen), thing
                tokens.append([kind.__name__])
                self.visit(_reader(kind)(self, thing))

    def name(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def variable(self, var: Var) -> Iterable[object]:
        self.labels.append(var.name)
        return (var.start, var.extent, var.reduces) if type(var) is Axis else (var.low, var.high)

    def tensor(self, tensor: Tensor) -> Iterable[object]:
        self.tensors.append(tensor)
        op, kind = tensor.op, (tensor.dtype, tensor.dims, isinstance(tensor.op, Constant))
        if not self.definitions:
            return self.name(self.symids.get(tensor, tensor.name)), *kind
        return (tensor.value_index, op.definition) if isinstance(op, Compute) else kind

    def instruction(self, item: Instruction) -> Iterable[object]:
        """A schedule only names one of its device's."""
        fields = dataclasses.fields(item) if self.definitions else dataclasses.fields(item)[:1]
        return [getattr(item, field.name) for field in fields]

    def operand(self, operand: Operand) -> Iterable[object]:
        names = (field.name for field in dataclasses.fields(operand) if field.name != "layout")
        return operand.name, operand.index_map, *(getattr(operand, name) for name in names)

    def opaque(self, thing: object) -> Iterable[object]:
        """Blocks with equal digests share their C, so in them it equals only itself."""
        self.lasting = False
        return (getattr(thing, "__qualname__", None) if self.definitions else id(thing),)

    def checked(self, checked: Checked) -> Iterable[object]:
        subject = self.subjects.setdefault(checked.subject, len(self.subjects))
        return checked.var, subject, checked.children


_Reader = Callable[[_Describer, Any], Iterable[object]]
_READERS: dict[type, _Reader] = {
    Var: _Describer.variable,
    Derived: lambda _, index: (index.op, index.args),
    Index: lambda _, index: (index.terms, index.offset),
    Const: lambda _, const: (const.dtype, const.array.tobytes()),
    Slot: lambda _, slot: (slot.name, slot.dtype),
    Load: lambda _, load: (load.source, load.indices),
    Apply: lambda _, apply: (apply.op, apply.args, apply.dtype),
    Checked: _Describer.checked,
    Node: lambda _, node: node.children,
    Instruction: _Describer.instruction,
    Operand: _Describer.operand,
    Tensor: _Describer.tensor,
    Operation: lambda _, op: (op.outputs,),
    Facts: lambda _, facts: (facts.claims,),
    range: lambda _, span: (span.start, span.stop),
    Mapping: lambda _, mapping: (list(mapping.items()),),
    str | int | float: lambda _, value: (repr(value),),  # type: ignore[dict-item]
}


@cache
def _reader(kind: type) -> _Reader:
    """What gives the parts of a thing of this type."""
    for base, reader in _READERS.items():
        if issubclass(kind, base):
            return reader
    if not dataclasses.is_dataclass(kind):
        return _Describer.opaque
    fields = [field.name for field in dataclasses.fields(kind) if field.name not in _IGNORED]
    names = [field for field in fields if (kind, field) in _NAMES]
    others = [field for field in fields if field not in names]
    return lambda describer, record: (
        *[describer.name(getattr(record, field)) for field in names],
        *[getattr(record, field) for field in others],
    )
