"""Define tensor computes, schedule them, and run them as C or on a simulated accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING

from opsched.errors import Error, ScheduleError, ShapeError, UnsupportedError

if TYPE_CHECKING:
    from opsched import dsl, onnx_backend, ops, rtl, vdevice, workloads
    from opsched.api.checking import check_device
    from opsched.api.devices import show_device
    from opsched.api.executable import Executable, load
    from opsched.api.models import (
        from_onnx,
        from_tflite,
        from_torch,
        partition_onnx,
        register_compiler,
        register_op,
    )
    from opsched.api.module import Module
    from opsched.api.quantizing import Pictures, QuantizedModule, Table, quantize
    from opsched.api.saved_modules import load_module
    from opsched.api.streams import disassemble
    from opsched.api.trace import Estimate, Trace

__all__ = [
    "Error",
    "Estimate",
    "Executable",
    "Module",
    "Pictures",
    "QuantizedModule",
    "ScheduleError",
    "ShapeError",
    "Table",
    "Trace",
    "UnsupportedError",
    "check_device",
    "disassemble",
    "dsl",
    "from_onnx",
    "from_tflite",
    "from_torch",
    "load",
    "load_module",
    "onnx_backend",
    "ops",
    "partition_onnx",
    "quantize",
    "register_compiler",
    "register_op",
    "rtl",
    "show_device",
    "vdevice",
    "workloads",
]

# Imported on first use, so that a program that only loads and runs does not pay for the compiler.
_HOMES = {
    "Executable": "executable",
    "load": "executable",
    "from_onnx": "models",
    "from_tflite": "models",
    "from_torch": "models",
    "partition_onnx": "models",
    "register_compiler": "models",
    "register_op": "models",
    "Module": "module",
    "Pictures": "quantizing",
    "QuantizedModule": "quantizing",
    "Table": "quantizing",
    "quantize": "quantizing",
    "load_module": "saved_modules",
    "Estimate": "trace",
    "Trace": "trace",
    "disassemble": "streams",
    "check_device": "checking",
    "show_device": "devices",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"opsched.api.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"opsched.{name}")
    raise AttributeError(f"module 'opsched' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
