"""Define tensor computes, schedule them, and run them as C or on a simulated accelerator."""

from importlib import import_module
from typing import TYPE_CHECKING

from opsched.errors import Error, ScheduleError, ShapeError, UnsupportedError
from opsched.te_names import missing_from

if TYPE_CHECKING:
    from opsched import dsl, onnx_backend, ops, rtl, vdevice, workloads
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
    from opsched.api.trace import Estimate, Trace
    from opsched.sim.checking import check_device
    from opsched.sim.streams import disassemble
    from opsched.tune.search.optimizing import analyze, optimize
    from opsched.tune.search.results import Optimization
    from opsched.tune.sweeps import Sweep, sweep

__all__ = [
    "Error",
    "Estimate",
    "Executable",
    "Module",
    "Optimization",
    "Pictures",
    "QuantizedModule",
    "ScheduleError",
    "ShapeError",
    "Sweep",
    "Table",
    "Trace",
    "UnsupportedError",
    "analyze",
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
    "optimize",
    "partition_onnx",
    "quantize",
    "register_compiler",
    "register_op",
    "rtl",
    "show_device",
    "sweep",
    "vdevice",
    "workloads",
]

# Imported on first use, so that a program that only loads and runs does not pay for the compiler.
_HOMES = {
    "Executable": "api.executable",
    "load": "api.executable",
    "from_onnx": "api.models",
    "from_tflite": "api.models",
    "from_torch": "api.models",
    "partition_onnx": "api.models",
    "register_compiler": "api.models",
    "register_op": "api.models",
    "Module": "api.module",
    "Pictures": "api.quantizing",
    "QuantizedModule": "api.quantizing",
    "Table": "api.quantizing",
    "quantize": "api.quantizing",
    "load_module": "api.saved_modules",
    "Estimate": "api.trace",
    "Trace": "api.trace",
    "disassemble": "sim.streams",
    "check_device": "sim.checking",
    "show_device": "api.devices",
    "analyze": "tune.search.optimizing",
    "optimize": "tune.search.optimizing",
    "Optimization": "tune.search.results",
    "sweep": "tune.sweeps",
    "Sweep": "tune.sweeps",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(import_module(f"opsched.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"opsched.{name}")
    if name in ("te", "topi"):  # `from opsched import te` would drop an AttributeError's text
        raise ImportError(missing_from(__name__, name))
    raise missing_from(__name__, name)


def __dir__() -> list[str]:
    return __all__
