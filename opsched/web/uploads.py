"""Reads an uploaded model as data: nothing in it is run, and no file that it names is read."""

from collections.abc import Iterator
from typing import Any

import onnx
import onnx.parser
from google.protobuf.message import DecodeError, Message

from opsched.errors import Error
from opsched.viz.labels import shortened


def read_model(data: bytes, name: str, *, is_text: bool) -> onnx.ModelProto:
    try:
        if is_text:
            model = onnx.parser.parse_model(data.decode("utf-8-sig"))
        else:
            model = onnx.load_from_string(data)
    except (DecodeError, UnicodeDecodeError):
        raise Error(f"{name} is truncated, or is no ONNX model") from None
    except (onnx.parser.ParseError, IndexError, RuntimeError, ValueError) as error:
        (said,) = error.args
        reason = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
        raise Error(
            f"this is not a model in ONNX's text format\n{shortened(reason, 500)}"
        ) from None
    for tensor in _tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            raise Error(
                f"the tensor {tensor.name!r} has its data in another file, and an upload must be "
                "one file\n  try: `opsched optimize` in a shell"
            )
    return model


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are: in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from _tensors(part)
