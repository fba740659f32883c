"""The inputs for timing and checking: from files, or else random."""

from collections.abc import Mapping, Sequence

import numpy as np

from opsched.cli.arrays import named_files, read_inputs
from opsched.cli.model import Model
from opsched.dsl.dtypes import ALIGNMENT, BITS, to_numpy
from opsched.emit.program import Argument
from opsched.emit.signature import describe
from opsched.errors import Error, ShapeError
from opsched.graph.naming import did_you_mean
from opsched.runtime.buffers import Array, Shape, aligned_empty
from opsched.runtime.samples import random_array


def sample_inputs(model: Model, files: Sequence[str]) -> list[Array]:
    if files:
        if model.shapes:
            raise Error("give either input files or --shape, which is for making random inputs")
        return read_inputs(named_files(files, model.inputs, "input"), model.inputs)
    rng, arrays = np.random.default_rng(0), []
    for argument, shape in zip(model.inputs, _shapes(model), strict=True):
        what = f"input {argument.name}"
        arrays.append(array := aligned_empty(shape, to_numpy(argument.dtype), ALIGNMENT, what))
        # In 16 bits, 0 and 1 would test no sign or carry.
        wide = 1 << 16 if BITS[argument.dtype] == 16 else 2
        array[...] = random_array(rng, argument.dtype, shape, wide)
    if model.mod is not None:  # a saved executable does not tell where its indices come from
        from opsched.graph.index_inputs import index_inputs

        for n in index_inputs(model.mod.signature(model.function)):
            arrays[n] &= 1
    return arrays


def sample_sizes(model: Model, files: Sequence[str]) -> dict[str, int]:
    """The symbolic sizes that `sample_inputs` would have. It makes no random arrays."""
    from opsched.graph.call_sizes import input_shapes, sizes_of

    signature = model.module("--shape").signature(model.function)
    shapes = [array.shape for array in sample_inputs(model, files)] if files else _shapes(model)
    for argument, shape in zip(model.inputs, shapes, strict=True):
        if len(shape) != len(argument.shape):
            raise ShapeError(f"{shape} is no shape for {describe(argument)}")
    sizes = sizes_of(signature, shapes)
    for argument, *both in zip(model.inputs, shapes, input_shapes(signature, sizes), strict=True):
        if both[0] != both[1]:
            raise ShapeError(f"{describe(argument)} needs the shape {both[1]}, not {both[0]}")
    return sizes


def _shapes(model: Model) -> list[Shape]:
    """A size that `--shape` does not give is 1."""
    inputs = {argument.name: argument for argument in model.inputs}
    names, sizes, whole = _size_names(model), dict[str, int](), dict[str, Shape]()
    for name, value in model.shapes.items():
        if name in inputs and isinstance(value, tuple):
            whole[name] = shape = _whole(inputs[name], value)
            pairs = zip(inputs[name].shape, shape, strict=True)
            sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
        elif name in names and isinstance(value, int):
            sizes[name] = value
        else:
            raise ShapeError(
                f"--shape {name} is neither an input's shape nor a size's value\n"
                f"  try: {did_you_mean(name, [*names, *inputs])}"
            )
    sizes = _with_formulas(model, dict.fromkeys(names, 1) | sizes, sizes)
    for argument in model.inputs:
        if any(isinstance(dim, str) and dim not in sizes for dim in argument.shape):
            raise ShapeError(
                f"cannot make a random {describe(argument)}\n"
                f"  try: --shape {argument.name}=..., or a file for each input"
            )
    return [
        whole.get(name, tuple(sizes[d] if isinstance(d, str) else d for d in argument.shape))
        for name, argument in inputs.items()
    ]


def _size_names(model: Model) -> list[str]:
    if model.saved is None:
        return list(model.module("--shape").signature(model.function).sizes)
    entries = model.saved.program.code.entries
    return [size for entry in entries if entry.name == model.function for size in entry.sizes]


def _whole(argument: Argument, value: tuple[int | str, ...]) -> Shape:
    shape = tuple(size for size in value if isinstance(size, int))
    if len(shape) != len(value) or len(shape) != len(argument.shape):
        raise ShapeError(f"--shape gives {value}, which is no shape for {describe(argument)}")
    return shape


def _with_formulas(model: Model, sizes: dict[str, int], given: Mapping[str, int]) -> dict[str, int]:
    """Also the values of dimensions such as `past + 1`, which a saved module has only as text."""
    if model.mod is None:
        return sizes
    from opsched.dsl.sizes import value_of
    from opsched.graph.call_sizes import by_variable, least_sizes

    signature = model.mod.signature(model.function)
    values = by_variable(signature, {**least_sizes(signature), **given})
    return {
        text: max(value_of(dim, values), 0)
        for tensor, argument in zip(signature.inputs, model.inputs, strict=True)
        for dim, text in zip(tensor.dims, argument.shape, strict=True)
        if isinstance(text, str)
    } | dict(given)
