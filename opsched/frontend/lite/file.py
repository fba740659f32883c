"""Reading a TFLite file into records, and refusing one that is damaged."""

import math
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.dsl import dtypes
from opsched.dsl.semantics import Values
from opsched.errors import ShapeError, UnsupportedError

try:
    import tflite
except ImportError:
    raise UnsupportedError(
        'reading TFLite needs its schema\n  try: pip install "opsched[tflite]"'
    ) from None

MOST_ELEMENTS = 2**31 - 1
"""Of a tensor: TFLite's kernels count them in an int32."""
_MOST_DIMENSIONS = 32


@dataclass(frozen=True, slots=True)
class Quantization:
    """A real number is `(integer - zero) * scale`. There is one pair, or several along `axis`."""

    scales: NDArray[np.float32]
    zeros: NDArray[np.int64]
    axis: int

    @property
    def scale(self) -> np.float32:
        return np.float32(self.scales[0])

    @property
    def zero(self) -> int:
        return int(self.zeros[0])


@dataclass(frozen=True, slots=True)
class Entry:
    """A tensor. A dimension that may change is None. `lacking` says why it cannot be held."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    quantization: Quantization | None
    data: Values | None
    lacking: str


@dataclass(frozen=True, slots=True)
class Call:
    """An operator, with its tensors' numbers. An input that is left out is -1."""

    operator: str
    inputs: list[int]
    outputs: list[int]
    options: Mapping[str, Any]


@cache
def _names(enumeration: str) -> dict[int, str]:
    members = vars(getattr(tflite, enumeration))
    return {number: name for name, number in members.items() if isinstance(number, int)}


class LiteFile:
    """The first subgraph of a model, which is the one that an interpreter runs."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, bytes | bytearray | memoryview):
            self._data, label = bytes(model), "the model"
        elif isinstance(model, str | os.PathLike):
            try:
                self._data, label = Path(model).read_bytes(), str(model)
            except (OSError, ValueError) as error:
                raise ShapeError(f"cannot read {model}: {error}") from None
        else:
            raise ShapeError(f"a TFLite model is a path or bytes, not {type(model).__name__}")
        if self._data[4:8] != b"TFL3":
            raise ShapeError(f"{label} is no TFLite model: it lacks the identifier TFL3")
        # Tables may share their lists, so a small file could otherwise take long to read.
        self._allowance = 16 * len(self._data)
        try:
            self._read(tflite.Model.GetRootAs(self._data))
        except ShapeError as error:
            raise ShapeError(f"{label} is damaged: {error}") from None
        except (struct.error, IndexError, OverflowError, TypeError, ValueError):
            raise ShapeError(f"{label} is truncated or damaged: it points past its end") from None

    def _read(self, model: Any) -> None:
        if model.Version() != 3:
            raise UnsupportedError(f"the TFLite schema has version 3, not {model.Version()}")
        if not model.SubgraphsLength():
            raise ShapeError("it has no graph")
        graph = model.Subgraphs(0)
        codes = [self._operator(code) for code in self._tables(model, "OperatorCodes")]
        buffers = [self._buffer(buffer) for buffer in self._tables(model, "Buffers")]
        tensors = enumerate(self._tables(graph, "Tensors"))
        self.tensors = [self._entry(n, tensor, buffers) for n, tensor in tensors]
        self.inputs = self._numbers(graph, "Inputs", "the graph")
        self.outputs = self._numbers(graph, "Outputs", "the graph")
        if not self.outputs:
            raise ShapeError("its graph has no outputs")
        self.calls = []
        for n, operator in enumerate(self._tables(graph, "Operators")):
            who = f"operator {n}"
            code = codes[_within(operator.OpcodeIndex(), len(codes), who, "operator code")]
            inputs = self._numbers(operator, "Inputs", who, omissible=True)
            outputs = self._numbers(operator, "Outputs", who)
            self.calls.append(Call(code, inputs, outputs, self._options(operator)))

    def _spend(self, count: int) -> int:
        self._allowance -= count
        if self._allowance < 0:
            raise ShapeError("its lists are longer than the file")
        return count

    def _tables(self, table: Any, field: str) -> list[Any]:
        count = self._spend(getattr(table, f"{field}Length")())
        return [getattr(table, field)(n) for n in range(count)]

    def _vector(self, table: Any, field: str) -> Values:
        count = self._spend(getattr(table, f"{field}Length")())
        return np.asarray(getattr(table, f"{field}AsNumpy")() if count else np.empty(0, np.int32))

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _numbers(self, table: Any, field: str, who: str, *, omissible: bool = False) -> list[int]:
        return [
            n if omissible and n == -1 else _within(n, len(self.tensors), who, "tensor")
            for n in self._vector(table, field).tolist()
        ]

    def _operator(self, code: Any) -> str:
        number = code.BuiltinCode()
        name = _names("BuiltinOperator").get(number, f"builtin operator {number}")
        return f"CUSTOM {self._text(code.CustomCode())}" if name == "CUSTOM" else name

    def _buffer(self, buffer: Any) -> Values:
        if buffer.Offset() > 1:  # a large model keeps its weights after the flatbuffer
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return self._vector(buffer, "Data")

    def _options(self, operator: Any) -> dict[str, Any]:
        """By the names of the schema's accessors, such as "StrideW"."""
        kind = getattr(
            tflite, _names("BuiltinOptions").get(operator.BuiltinOptionsType(), ""), None
        )
        if kind is None or (table := operator.BuiltinOptions()) is None:
            return {}
        options, found = kind(), {}
        options.Init(table.Bytes, table.Pos)
        for field, accessor in vars(kind).items():
            if hasattr(kind, f"{field}AsNumpy"):
                found[field] = self._vector(options, field).tolist()
            elif hasattr(accessor, "__code__") and accessor.__code__.co_argcount == 1:
                found[field] = accessor(options)
        return found

    def _entry(self, number: int, tensor: Any, buffers: list[Values]) -> Entry:
        name = self._text(tensor.Name()) or f"tensor{number}"
        who, shape = f"the tensor {name!r}", self._vector(tensor, "Shape").tolist()
        if len(shape) > _MOST_DIMENSIONS:
            raise ShapeError(f"{who} has {len(shape)} dimensions")
        if min(shape, default=0) < 0 or math.prod(max(n, 1) for n in shape) > MOST_ELEMENTS:
            raise ShapeError(f"{who} has the impossible shape {tuple(shape)}")
        dtype = _names("TensorType").get(tensor.Type(), f"number {tensor.Type()}").lower()
        lacking = "" if dtype in dtypes.BITS else f"the type {dtype} is not supported"
        if tensor.Sparsity() is not None:
            lacking = "sparse tensors are not supported"
        if tensor.IsVariable():
            lacking = "variables are not supported"
        given, quantization = tensor.Quantization(), None
        if given is not None and given.DetailsType():
            lacking = "custom and blockwise quantization are not supported"
        elif given is not None and not lacking and dtypes.is_integer(dtype):
            quantization = self._quantization(given, shape, who)
        data, slot = None, tensor.Buffer()
        raw = buffers[_within(slot, len(buffers), who, "buffer")] if slot else np.empty(0, np.uint8)
        if not lacking and (raw.size or 0 in shape):
            kind = dtypes.to_numpy(dtype)
            if raw.size != (size := math.prod(shape) * kind.itemsize):
                raise ShapeError(f"{who} needs {size} bytes, and its buffer has {raw.size}")
            data = raw.view(np.uint8) != 0 if dtype == "bool" else raw.view(np.uint8).view(kind)
            data = np.require(data.reshape(shape), requirements="A")
        signature = self._vector(tensor, "ShapeSignature").tolist()
        if len(signature) == len(shape):
            shape = [None if free == -1 else n for n, free in zip(shape, signature, strict=True)]
        return Entry(name, tuple(shape), dtype, quantization, data, lacking)

    def _quantization(self, given: Any, shape: list[int], who: str) -> Quantization | None:
        scales, zeros = self._vector(given, "Scale"), self._vector(given, "ZeroPoint")
        if not scales.size:
            return None
        # Early converters give a bias the axis of its weight.
        axis = given.QuantizedDimension() if len(shape) > 1 else 0
        if zeros.size not in (1, scales.size):
            raise ShapeError(f"{who} has {scales.size} scales and {zeros.size} zero points")
        if scales.size > 1 and shape[axis : axis + 1] != [scales.size]:
            raise ShapeError(
                f"{who} of shape {tuple(shape)} has {scales.size} scales on axis {axis}"
            )
        return Quantization(scales, np.broadcast_to(zeros, scales.shape), axis % max(len(shape), 1))


def _within(number: int, count: int, who: str, what: str) -> int:
    if not 0 <= number < count:
        raise ShapeError(f"{who} refers to {what} {number}, and there are {count}")
    return number
