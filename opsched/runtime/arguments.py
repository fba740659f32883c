"""Checks what a caller passes against a function's signature, and turns it into arrays."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from opsched.dsl.dtypes import is_float, is_integer, to_numpy
from opsched.emit.program import Argument, Entry
from opsched.errors import ShapeError
from opsched.runtime.buffers import Array, Shape
from opsched.runtime.dlpack import from_dlpack


def check_count(entry: Entry, role: str, expected: Sequence[Argument], count: int) -> None:
    if count != len(expected):
        plural = "" if len(expected) == 1 else "s"
        with_outputs = role == "input" and count == len(expected) + len(entry.outputs)
        fix = "\n  try: only the inputs; outputs are returned, or given as out=" * with_outputs
        raise ShapeError(
            f"{entry.name} has {len(expected)} {role}{plural} "
            f"({_names(a.name for a in expected)}), but got {count}{fix}"
        )


def _check_names(entry: Entry, role: str, expected: Sequence[Argument], got: Iterable[Any]) -> None:
    names = dict.fromkeys(argument.name for argument in expected)
    if unknown := [name for name in got if name not in names]:
        raise ShapeError(
            f"{entry.name} has no {role} named {_names(unknown)}; its {role}s are {_names(names)}"
        )


def _names(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def inputs_in_order(entry: Entry, named: Mapping[str, object]) -> list[object]:
    if type(named) is dict and len(named) == len(entry.inputs):
        try:  # the usual case, ahead of checks that cost more than a small kernel
            return [named[argument.name] for argument in entry.inputs]
        except KeyError:
            pass
    if not isinstance(named, Mapping):
        raise ShapeError(f"run takes a dict from input names to arrays, not {type(named).__name__}")
    _check_names(entry, "input", entry.inputs, named)
    if missing := [argument.name for argument in entry.inputs if argument.name not in named]:
        raise ShapeError(f"{entry.name} got no value for {_names(missing)}")
    return [named[argument.name] for argument in entry.inputs]


def outputs_by_name(entry: Entry, result: Any) -> dict[str, Array]:
    """Names what a call returned: one array, or a tuple."""
    if len(entry.outputs) == 1:
        return {entry.outputs[0].name: result}
    return {argument.name: array for argument, array in zip(entry.outputs, result, strict=True)}


def outputs_in_order(entry: Entry, out: object) -> Sequence[object]:
    """What `out=` gives for each output, with None for those to allocate."""
    if out is None:
        return [None] * len(entry.outputs)
    if isinstance(out, Mapping):
        _check_names(entry, "output", entry.outputs, out)
        return [out.get(argument.name) for argument in entry.outputs]
    given = out if isinstance(out, list | tuple) else [out]
    check_count(entry, "output", entry.outputs, len(given))
    return given


def as_input(argument: Argument, value: object) -> Array:
    if isinstance(value, Real | list | tuple) and not isinstance(value, np.generic):
        return _from_python(argument, value)
    return _view(argument, "input", value)


def as_output(argument: Argument, value: object, shape: Shape) -> Array:
    if not hasattr(value, "__dlpack__"):  # NumPy would convert it, and we would fill the copy
        raise ShapeError(f"output {argument.name} must be an array, not {type(value).__name__}")
    array = _view(argument, "output", value)
    if array.shape != shape:
        raise ShapeError(f"output {argument.name} has shape {shape}, but out= has {array.shape}")
    if not array.flags.writeable:
        raise ShapeError(f"output {argument.name} cannot be written: out= is read-only")
    return array


def _view(argument: Argument, role: str, value: object) -> Array:
    what = f"{role} {argument.name}"
    try:
        foreign = not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")
        array = from_dlpack(value) if foreign else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ShapeError(f"{what} cannot be read as an array on the CPU: {error}") from error
    dtype = to_numpy(argument.dtype)
    if array.dtype == dtype or array.dtype == dtype.newbyteorder():
        return array
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        raise ShapeError(f"{what} must be an array of {argument.dtype}, not {type(value).__name__}")
    advice = f'\n  try: .astype("{argument.dtype}")' if role == "input" else ""
    raise ShapeError(f"{what} must be {argument.dtype}, but is {array.dtype.name}{advice}")


def _from_python(argument: Argument, value: object) -> Array:
    """Python's numbers have no width, so they take any type of their own kind or a wider kind."""
    dtype = argument.dtype
    kind = Real if is_float(dtype) else Integral if is_integer(dtype) else bool | np.bool_
    try:
        items = np.array(value, dtype=object)
        for item in items.flat:
            if not isinstance(item, kind):
                raise ValueError(f"it holds {item!r}")
        # Through Python's int, since NumPy lets its own integers wrap.
        numbers = [*map(float if is_float(dtype) else int, items.flat)]
        return np.array(numbers, to_numpy(dtype)).reshape(items.shape)
    except (OverflowError, ValueError) as error:
        raise ShapeError(f"input {argument.name} is not an array of {dtype}: {error}") from None
