"""A device and a program's instructions as plain data, for saved executables, and
expressions likewise, for the cache.

The data is a list of nodes, each the name of one of a fixed set of constructors and its arguments.
An argument is a plain value, a list of arguments, or `{"node": n}` for an earlier node.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec
import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.dtypes import BITS, to_numpy
from opsched.dsl.expr import Apply, Checked, Const, Load, Select, Slot
from opsched.dsl.index import Axis, Derived, Index, Size, Var
from opsched.dsl.index_map import IndexMap
from opsched.dsl.node import Expr
from opsched.dsl.tensor import (
    Combiner,
    Compute,
    Constant,
    Definition,
    Operation,
    Placeholder,
    Tensor,
)
from opsched.errors import Error, UnsupportedError
from opsched.vdevice.device import Processor, VDevice
from opsched.vdevice.encoding import CCall, Driver, Fence, Field, Poll, Word, Write
from opsched.vdevice.instruction import Instruction, Operand
from opsched.vdevice.interconnect import Interconnect
from opsched.vdevice.tokens import Bit, Queue
from opsched.vdevice.vpe import VPE, HostCosts, Memory, Unit

VERSION = 1
"""Changes with the constructors below, and with the fields of the records among them."""

_RECORDS = (
    *(VDevice, VPE, Processor, Memory, Unit, HostCosts, Interconnect, Instruction, Operand),
    *(Word, Write, Poll, Field, Fence, CCall, Definition, Combiner, IndexMap, Queue, Bit),
)


def _record(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *pairs: kind(**dict(pairs))


def _unsaved_driver(*_: object, **__: object) -> None:
    raise UnsupportedError("a saved file holds the C of its drivers, and not their Python")


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: _record(kind) for kind in _RECORDS},
    **{kind.__name__: kind for kind in (Size, Var, Const, Slot, Load, Apply, Select, Checked)},
    "Axis": lambda name, start, extent, reduces: Axis(name, start, extent, reduces=reduces),
    "Address": lambda operand: operand.address,
    "Derived": lambda op, args: ix.DERIVE[op](*args),
    "Polynomial": lambda offset, terms: ix.total(map(ix.product, terms)) + offset,
    "Placeholder": lambda name, dims, dtype: Placeholder(name, [(dims, dtype)]).outputs[0],
    "Constant": lambda name, dims, dtype, raw: Constant(
        name, dims, dtype, np.frombuffer(raw, to_numpy(dtype)).reshape([*map(int, dims)])
    ).outputs[0],
    "Compute": Compute,
    "Output": Compute.output,
    "Driver": lambda: Driver(_unsaved_driver),
    "Parameters": _record(dict),
    "range": range,
}

_BOUND = int | float
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "Size": (str, _BOUND, _BOUND),
    "Var": (str, _BOUND, _BOUND),
    "Axis": (str, Index, Index, bool),
    "Derived": (str, [Index]),
    "Polynomial": (int, [[Index | int]]),
    "Const": (bytes, str),
    "Slot": (str, str),
    "Load": (Tensor, [Index]),
    "Apply": (str, [Expr], str),
    "Select": (Expr, Expr, Expr),
    "Checked": (Var, Expr, Index, Expr, str),
    "Placeholder": (str, [Index], str),
    "Constant": (str, [Index], str, bytes),
    "Compute": (str, Definition),
}
"""For `has_form`. These constructors, unlike those of a device's records, trust their callers."""

DAMAGE = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError),
    *(TypeError, ValueError, msgspec.DecodeError),
)
"""What decoding raises for data that `encode` did not write."""


def has_form(value: Any, form: Any) -> bool:
    """A form is a type, a list of one form for any count of it, or a tuple of forms."""
    if not isinstance(form, list | tuple):
        return isinstance(value, form)
    if not isinstance(value, tuple):
        return False
    forms = form * len(value) if isinstance(form, list) else form
    return len(value) == len(forms) and all(map(has_form, value, forms))


class _Data(msgspec.Struct, frozen=True):
    version: int
    nodes: list[tuple[str, list[Any]]]
    roots: list[Any]


def to_bytes(device: VDevice, instructions: Sequence[Instruction]) -> bytes:
    tables = (item for vpe in device.vpes for item in vpe.instructions)
    writer = _Writer([*tables, *instructions])
    roots = writer.argument([device, instructions])
    return msgspec.msgpack.encode(_Data(VERSION, writer.nodes, roots))


def from_bytes(data: bytes) -> tuple[VDevice, tuple[Instruction, ...]]:
    """Records that mean the same as those that were written."""
    try:
        device, instructions = decode(data, ())
        if not has_form((device, instructions), (VDevice, [Instruction])) or not device.vpes:
            raise TypeError
    except DAMAGE:
        raise Error("the description of its device is damaged") from None
    return device, instructions


def encode(roots: Sequence[object], outside: Sequence[object], ops: Iterable[Operation]) -> bytes:
    """Only refers to the things `outside`. It keeps the definitions of computes in `ops`."""
    writer = _Writer([], outside)
    writer.meanings |= {op: op.definition for op in ops if isinstance(op, Compute)}
    listed = writer.argument(roots)
    return msgspec.msgpack.encode(_Data(VERSION, writer.nodes, listed))


def decode(data: bytes, outside: Sequence[object]) -> Any:
    """The roots that were written, with these things in place of those outside."""
    built = list(outside)

    def value(item: Any) -> Any:
        if isinstance(item, list):
            return tuple(map(value, item))
        return built[item["node"]] if isinstance(item, dict) else item

    stored = msgspec.msgpack.decode(data, type=_Data)
    if stored.version != VERSION:
        raise UnsupportedError(
            f"its device has format {stored.version}, and this opsched reads {VERSION}"
        )
    for kind, listed in stored.nodes:
        arguments = value(listed)
        if not has_form(arguments, _ARGUMENTS.get(kind, tuple)):
            raise TypeError(f"no {kind} has these arguments")
        built.append(thing := construct(kind, *arguments))
        if not _is_sound(thing):
            raise ValueError(f"this {kind} cannot be")
    return value(stored.roots)


def _is_sound(thing: object) -> bool:
    """The names of types go into C, and passes pair the parts of a reduction."""
    match thing:
        case Load(source, indices):
            return len(indices) == len(source.dims)
        case Expr() | Tensor():
            return thing.dtype in BITS
        case Combiner(_, left, right, results, identity):
            paired = len(left) == len(right) == len(results) == len(identity) > 0
            return paired and has_form((thing.name, left, right), (str, [Slot], [Slot]))
        case Definition(axes, values, combiner, reduce_axes):
            parts = axes, reduce_axes, tuple(thing.expressions)
            paired = bool(values) if combiner is None else len(values) == len(combiner.left)
            return paired and has_form(parts, ([Axis], [Axis], [Expr]))
    return True


def construct(kind: str, *arguments: Any) -> Any:
    """What a node stands for, given what its arguments stand for."""
    return _CONSTRUCTORS[kind](*arguments)


def expression_node(thing: Expr) -> tuple[Any, ...]:
    """The arguments with which `construct` makes it again."""
    kind = type(thing).__name__
    match thing:
        case Axis():
            return kind, thing.name, thing.start, thing.extent, thing.reduces
        case Var():
            return kind, thing.name, thing.low, thing.high
        case Derived(op, args):
            return kind, op, args
        case Index():
            return "Polynomial", thing.offset, [(*atoms, c) for atoms, c in thing.terms]
        case Const():
            return kind, thing.array.tobytes(), thing.dtype
        case Slot():
            return kind, thing.name, thing.dtype
        case Load(source, indices):
            return kind, source, indices
        case Apply(op, args):
            return kind, op, args, thing.dtype
        case Select():
            return kind, *thing.children
        case Checked():
            return kind, thing.var, *thing.children, thing.subject
    raise TypeError(f"no constructor makes a {kind}")


class _Writer:
    def __init__(self, instructions: list[Instruction], outside: Sequence[object] = ()) -> None:
        self.nodes: list[tuple[str, list[Any]]] = []
        # It holds each thing, so that no id is reused.
        self._numbers = {id(thing): (n, thing) for n, thing in enumerate(outside)}
        self._texts = {text: n for n, text in enumerate(outside) if isinstance(text, str)}
        self._first = len(outside)
        self._operands: dict[Var, Operand] = {}
        self.meanings: dict[Operation, Definition] = {}
        for item in instructions:
            instructions += [item.reset] if item.reset else []
            instructions += item.keeps[:1] if item.keeps else []
            self._operands |= {operand.address: operand for operand in item.operands}
            self.meanings |= {tensors[0].op: meaning for tensors, meaning in item.stages}
        # Parameters are ordered by age, so they must be made again in the same order.
        self.argument(ix.in_order({var for item in instructions for var in item.parameters}))

    def argument(self, thing: Any) -> Any:
        if isinstance(thing, str) and thing in self._texts:
            return {"node": self._texts[thing]}
        if thing is None or isinstance(thing, str | bytes | int | float):
            return thing
        if isinstance(thing, Sequence) and not isinstance(thing, range):
            return [*map(self.argument, thing)]
        if id(thing) not in self._numbers:
            kind, *arguments = self._node(thing)
            self.nodes.append((kind, self.argument(arguments)))
            self._numbers[id(thing)] = self._first + len(self.nodes) - 1, thing
        return {"node": self._numbers[id(thing)][0]}

    def _node(self, thing: Any) -> tuple[Any, ...]:
        kind = type(thing).__name__
        match thing:
            case Var() if thing in self._operands:
                return "Address", self._operands[thing]
            case Expr():
                return expression_node(thing)
            case Tensor() if thing.op in self.meanings:
                return "Output", thing.op, thing.value_index
            case Compute():
                return kind, thing.name, self.meanings[thing]
            case range():
                return kind, thing.start, thing.stop
            case Driver():
                return (kind,)
            case Tensor(op=Constant() as op):
                return "Constant", thing.name, thing.dims, thing.dtype, op.array.tobytes()
            case Tensor():
                return "Placeholder", thing.name, thing.dims, thing.dtype
            case Mapping():
                return "Parameters", *(
                    (key, value if isinstance(value, str | int | float | None) else repr(value))
                    for key, value in thing.items()
                )
        assert is_dataclass(thing)
        (kind,) = (record.__name__ for record in _RECORDS if isinstance(thing, record))
        values = {f.name: getattr(thing, f.name) for f in fields(thing) if f.init}
        if isinstance(thing, Operand):
            values["layout"] = thing.index_map
        return kind, *values.items()
