"""Modules made from other frameworks' models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from opsched.api.module import Module
from opsched.collector import rare_collection
from opsched.frontend.custom import register_op
from opsched.frontend.importer import import_model
from opsched.frontend.outside.compilers import register_compiler
from opsched.frontend.outside.importer import import_with, partition_onnx
from opsched.frontend.torch_export import exported
from opsched.vdevice.registry import Target

__all__ = [
    "from_onnx",
    "from_tflite",
    "from_torch",
    "partition_onnx",
    "register_compiler",
    "register_op",
]


def from_onnx(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    target: Target = "cpu",
    shapes: Mapping[str, Any] | None = None,
    round_halves: bool = False,
    compilers: str | Sequence[str] = (),
) -> Module:
    """The module of an ONNX model. Its dynamic dimensions stay symbolic.

    `shapes` maps an input's name to its shape, or a dimension's name to an integer or to a pair
    `(min, max)`. float16 values stay in float32 between operators, unless `round_halves`.
    `compilers` names those from `register_compiler` that take the subgraphs that they support.
    """
    with rare_collection():
        if compilers:
            imported = import_with(compilers, model, shapes, round_halves=round_halves)
        else:
            imported = import_model(model, shapes, round_halves=round_halves)
        module = Module(imported.inputs, imported.outputs, target=target, fuse=True)
        module._aliases.update(imported.aliases)
        return module


def from_tflite(
    model: str | os.PathLike[str] | bytes,
    *,
    target: Target = "cpu",
    shapes: Mapping[str, Any] | None = None,
) -> Module:
    """The module of a TFLite model, float or quantized. `shapes` is as for `from_onnx`."""
    from opsched.frontend.lite.importer import import_tflite  # needs an extra

    with rare_collection():
        imported = import_tflite(model, shapes)
        return Module(imported.inputs, imported.outputs, target=target, fuse=True)


def from_torch(
    module: Any,
    example_inputs: Any,
    *,
    target: Target = "cpu",
    shapes: Mapping[str, Any] | None = None,
    **options: Any,
) -> Module:
    """The module of a `torch.nn.Module`, traced on a tensor, a tuple of them or a dict of keywords.

    `options`, such as `dynamic_shapes` and `output_names`, go to `torch.onnx.export`.
    """
    return from_onnx(exported(module, example_inputs, options), target=target, shapes=shapes)
