"""A module's definitions in one file, which holds only data."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from opsched.dsl import dtypes
from opsched.dsl.expr import Apply, Load, walk
from opsched.dsl.index import Axis, Size, in_order
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.semantics import OPERATIONS
from opsched.dsl.tensor import (
    Compute,
    Constant,
    Defined,
    Definition,
    Extern,
    Operation,
    Placeholder,
    Scan,
    Scatter,
    StopFusion,
    Tensor,
    operations_of,
)
from opsched.errors import Error, UnsupportedError
from opsched.runtime.archive import MODULE_MAGIC
from opsched.vdevice import storage

VERSION = 1

_PREFIX = struct.Struct("<8sII")  # magic, version, CRC-32 of the rest

Sides = tuple[Sequence[Tensor], Sequence[Tensor]]
"""A function's inputs and outputs."""

_Plain = bool | int | float | str | None
Parameters = dict[str, _Plain | tuple[_Plain, ...]]


class _File(msgspec.Struct, frozen=True):
    target: str
    parameters: Parameters
    fuse: bool
    functions: dict[str, bytes]


@dataclass(frozen=True, slots=True, eq=False)
class SavedModule:
    """Its target is a device's name and parameters."""

    functions: dict[str, Sides]
    target: str
    parameters: Parameters
    fuse: bool


def module_file(module: SavedModule) -> list[bytes]:
    functions = {name: _encoded(*sides) for name, sides in module.functions.items()}
    body = msgspec.msgpack.encode(_File(module.target, module.parameters, module.fuse, functions))
    return [_PREFIX.pack(MODULE_MAGIC, VERSION, zlib.crc32(body)), body]


def read_module(path: Path) -> SavedModule:
    damaged = Error(f"cannot load {path}: it is truncated or damaged")
    try:
        with path.open("rb") as file:
            prefix = file.read(_PREFIX.size)
            if not prefix.startswith(MODULE_MAGIC):
                raise UnsupportedError(f"cannot load {path}: it is not a file that mod.save wrote")
            body = file.read()
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None
    if len(prefix) < _PREFIX.size:
        raise damaged
    _, version, checksum = _PREFIX.unpack(prefix)
    if version != VERSION:
        raise UnsupportedError(
            f"cannot load {path}: it has format {version}, and this opsched reads {VERSION}"
        )
    if zlib.crc32(body) != checksum:
        raise damaged
    try:
        saved = msgspec.msgpack.decode(body, type=_File)
        functions = {name: _decoded(data) for name, data in saved.functions.items()}
    except storage.DAMAGE:
        raise damaged from None
    if not functions:
        raise damaged
    return SavedModule(functions, saved.target, saved.parameters, saved.fuse)


def _encoded(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> bytes:
    """Tensors are written as bare placeholders, and each operation with those that it defines."""
    operations = operations_of(outputs, inputs)
    sizes = {v for tensor in inputs for dim in tensor.dims for v in dim.vars if isinstance(v, Size)}
    axes = {a for op in operations if isinstance(op, Defined) for a in (*op.axis, *op.reduce_axis)}
    records = [(op.outputs, op.name, *_record(op)) for op in operations]
    # Variables are ordered by age, so they must be made again in the same order.
    return storage.encode([in_order({*sizes, *axes}), inputs, records, outputs], (), ())


def _record(op: Operation) -> tuple[Any, ...]:
    match op:
        case Compute():
            return "compute", op.definition
        case Scatter():
            return "scatter", op.init, op.definition, op.loops
        case Scan():
            cell = [step.outputs[0] for step in op.cell]
            return "scan", op.scan_axis, op.init, op.update, op.state, cell
        case StopFusion():
            return "stop_fusion", op.source
        case Extern():
            raise UnsupportedError(
                f"cannot save the definitions of a module with the extern stage {op.name}, which "
                "is code\n  try: mod.compile().save"
            )
    return ("given",)


def _decoded(data: bytes) -> Sides:
    _, inputs, records, outputs = storage.decode(data, ())
    made: dict[Any, Tensor] = {tensor: _given(tensor) for tensor in inputs}
    redirect = load_rewriter(lambda load: Load(made[load.source], load.indices))

    def tensors(listed: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(made[tensor] for tensor in listed)

    for results, name, *record in records:
        op: Operation
        _require((results, name), ([Tensor], str))
        match record:
            case ["compute", definition]:
                op = Compute(name, _checked(definition).map(redirect))
            case ["scatter", init, definition, loops]:
                _require(loops, [Axis])
                op = Scatter(name, made[init], _checked(definition).map(redirect), loops)
            case ["scan", axis, init, update, state, cell]:
                _require((axis, init, update), (Axis, *[(Tensor,) * len(state)] * 2))
                steps: Any = tuple(tensor.op for tensor in tensors(cell))
                op = Scan(name, axis, tensors(init), tensors(update), tensors(state), steps)
            case ["stop_fusion", source]:
                op = StopFusion(made[source])
            case _:
                op = _given(results[0]).op
        if [tensor.ndim for tensor in results] != [tensor.ndim for tensor in op.outputs]:
            raise ValueError(name)
        made.update(zip(results, op.outputs, strict=True))
    return tensors(inputs), tensors(outputs)


def _given(tensor: Tensor) -> Tensor:
    """A new one, since operations are ordered by age too."""
    op, dtype = tensor.op, dtypes.canonical(tensor.dtype)
    if isinstance(op, Constant):
        return Constant(op.name, tensor.dims, dtype, op.array).outputs[0]
    return Placeholder(op.name, [(tensor.dims, dtype)]).outputs[0]


def _checked(definition: Definition) -> Definition:
    """The names of operations go into C, so they must be known ones."""
    combiner = definition.combiner
    merging = (*combiner.results, *combiner.identity) if combiner else ()
    for part in walk(*definition.expressions, *merging):
        if isinstance(part, Apply) and part.op not in (*OPERATIONS, "cast", "bitcast"):
            raise ValueError(part.op)
    return definition


def _require(value: object, form: object) -> None:
    if not storage.has_form(value, form):
        raise TypeError(form)
