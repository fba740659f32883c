"""The types of opsched.h, as Python sees them."""

import ctypes
import re
from collections.abc import Callable
from typing import Any

# The FFI of cffi's compiled modules parses types in C. `cffi.FFI` would spend 17 ms on pycparser.
from _cffi_backend import FFI, new_function_type

_ffi = FFI()

pointer_to: Callable[[Any], Any] = _ffi.from_buffer
"""A C pointer to a contiguous array or a ctypes object, which it keeps alive."""


def address_of(buffer: Any) -> int:
    return int(_ffi.cast("uintptr_t", pointer_to(buffer)))


def c_function(address: int, parameters: list[str], owner: object) -> Callable[..., int]:
    """A function that returns int32_t, and keeps its `owner` alive.

    A call releases the GIL, and is cheaper than by ctypes.
    """
    # The type is not parsed as a whole, since the parser stops at about 400 parameters.
    kind = new_function_type(tuple(map(_ffi.typeof, parameters)), _ffi.typeof("int32_t"))
    pointer = _ffi.cast(kind, address)
    function: Callable[..., int] = _ffi.gc(pointer, lambda _: owner)
    return function


class ErrorRecord(ctypes.Structure):
    """`opsched_error`."""

    _fields_ = (("format", ctypes.c_char_p), ("values", ctypes.c_long * 4))

    def message(self) -> str:
        text = (self.format or b"the compiled code failed").decode(errors="replace")
        values = iter(self.values)
        return re.sub("%%|%ld", lambda m: "%" if m[0] == "%%" else str(next(values)), text)


PythonHook = ctypes.CFUNCTYPE(
    ctypes.c_int32,
    ctypes.c_void_p,
    ctypes.c_int32,
    ctypes.POINTER(ctypes.c_void_p),
    ctypes.POINTER(ctypes.c_int64),
)
AfterHook = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32)


class CallRecord(ctypes.Structure):
    """`opsched_call`."""

    _fields_ = (
        ("sizes", ctypes.c_void_p),
        ("weights", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("threads", ctypes.c_int32),
        ("resident", ctypes.c_int32),
        ("parallel", ctypes.c_void_p),
        ("python", PythonHook),
        ("after", AfterHook),
        ("error", ErrorRecord),
    )
