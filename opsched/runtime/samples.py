"""Calls whose results are known, for a board's self-test and for recording a command stream."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from opsched.dsl.dtypes import BITS, is_float, to_numpy
from opsched.emit.freestanding import Sample
from opsched.emit.signature import signature
from opsched.errors import ShapeError
from opsched.runtime.arguments import as_input, check_count
from opsched.runtime.buffers import Array, Shape
from opsched.runtime.function import Function
from opsched.runtime.tolerances import tolerance

Inputs = Sequence[object] | Mapping[str, Sequence[object]] | None
"""Those of one function in order, or of several by the functions' names."""

_LENGTHS = (5, 1, 2, 4, 8, 16, 32, 64, 128, 256)
"""Tried in turn, for all symbolic dimensions at once."""


def samples(functions: Mapping[str, Function], selected: str, inputs: Inputs) -> list[Sample]:
    """One for each function, which must use one thread. Those without inputs get random ones."""
    given = inputs if isinstance(inputs, Mapping) else {selected: inputs}
    for name in given.keys() - functions.keys():
        raise ShapeError(
            f"inputs= names {name!r}, and the functions are {', '.join(map(repr, functions))}\n"
            "  try: a list of one function's inputs, in order"
        )
    return [_sample(function, given.get(name)) for name, function in functions.items()]


def _sample(function: Function, inputs: Sequence[object] | None) -> Sample:
    entry = function.entry
    if inputs is None:
        arrays = random_inputs(function)
        try:
            outputs = function.results(arrays)
        except ShapeError as error:
            raise _needs_inputs(function, f"random ones fail, as {error}") from None
    else:
        if not isinstance(inputs, list | tuple):
            raise ShapeError(f"inputs= takes a list of arrays, not a {type(inputs).__name__}")
        check_count(entry, "input", entry.inputs, len(inputs))
        arrays = list(map(as_input, entry.inputs, inputs))
        outputs = function.results(arrays)
    plan = function.plan_for(*(array.shape for array in arrays))
    return Sample(entry, arrays, outputs, list(map(tolerance, outputs)), plan.workspace_bytes)


def random_array(rng: np.random.Generator, dtype: str, shape: Shape, wide: int = 2) -> Array:
    """Integers wider than a byte are below `wide`: by default 0 or 1, as they may be positions."""
    if is_float(dtype):
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(to_numpy(dtype))
    limit = 2 if dtype == "bool" else 256 if BITS[dtype] == 8 else wide
    return np.asarray(rng.integers(limit, size=shape)).astype(to_numpy(dtype))


def random_inputs(function: Function) -> list[Array]:
    rng, arguments = np.random.default_rng(0), function.entry.inputs
    for length in _LENGTHS:
        shapes = [tuple(length if isinstance(d, str) else d for d in a.shape) for a in arguments]
        with suppress(ShapeError):
            function.plan_for(*shapes)
            return [
                random_array(rng, a.dtype, shape)
                for a, shape in zip(arguments, shapes, strict=True)
            ]
    raise _needs_inputs(function, "no shapes were found that it accepts")


def _needs_inputs(function: Function, reason: str) -> ShapeError:
    return ShapeError(
        f"cannot make up inputs for {signature(function.entry)}: {reason}\n"
        f"  try: inputs={{{function.entry.name!r}: [...]}}"
    )
