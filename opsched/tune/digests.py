"""Digests that are equal, in any process, only if the modelled costs must be."""

import hashlib
import linecache
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from opsched.dsl.tensor import Constant, Tensor
from opsched.graph.fingerprint import Description, describe, describe_schedule
from opsched.graph.function import Function
from opsched.lower.plan import ExternCall
from opsched.runtime.cache import fingerprint
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import direction_of, vpes_of
from opsched.tune import pickling
from opsched.vdevice import Driver, VDevice, storage


def device_digest(device: VDevice) -> str:
    encodings = (item.encoding for vpe in device.vpes for item in vpe.instructions)
    functions = [
        *(encoding.function for encoding in encodings if isinstance(encoding, Driver)),
        *device.primitives.values(),
        *(function for listed in device.passes.values() for function in listed),
    ]
    records = storage.to_bytes(replace(device, primitives={}, passes={}), ())
    return fingerprint(records, [*device.primitives, *device.passes], [*map(_code, functions)])


def _code(function: Callable[..., Any]) -> object:
    """A pickle has the values that a function uses, or else its name, and then its file counts."""
    if getattr(function, "__module__", "").startswith("opsched."):
        return function.__qualname__
    code = getattr(function, "__code__", None)
    return pickling.dumps(function), linecache.getlines(code.co_filename) if code else []


def block_digest(block: Schedule) -> str:
    """Of its definitions, its steps and its place, whatever its names and its weights."""
    return _placed(block, describe_schedule(block))


def _placed(block: Schedule, description: Description) -> str:
    return fingerprint(description.digest, vpes_of(block), direction_of(block), block.is_on_host)


def function_digest(function: Function) -> str:
    """Of its op-blocks with their names, and of how they are joined."""
    signature = function.signature
    parts: list[object] = []
    tensors: list[Tensor] = [*signature.inputs, *signature.outputs]
    for block in function.blocks:
        if isinstance(block, ExternCall):
            parts.append(describe([tensor.dims for tensor in block.op.outputs]).digest)
            tensors += [*block.inputs, *block.op.outputs]
        else:
            description = describe_schedule(block)
            parts += [_placed(block, description), ascii(description.names)]
            tensors += description.tensors
    numbers = {tensor: n for n, tensor in enumerate(dict.fromkeys(tensors))}
    return fingerprint(parts, [numbers[tensor] for tensor in tensors])


def weights_digest(function: Function) -> str:
    read = (tensor for block in function.blocks for tensor in block.inputs)
    ops = dict.fromkeys(tensor.op for tensor in (*read, *function.signature.outputs))
    return arrays_digest(op.array for op in ops if isinstance(op, Constant))


def arrays_digest(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.ascontiguousarray, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
