"""Asks the generated code what a call with given input shapes needs."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice

from opsched.dsl.dtypes import to_numpy
from opsched.emit.program import Argument, Entry
from opsched.emit.signature import describe
from opsched.errors import ShapeError
from opsched.runtime.abi import ErrorRecord, pointer_to
from opsched.runtime.buffers import Array, Shape, allocator
from opsched.runtime.library import Library

PLANS_KEPT = 256


@dataclass(frozen=True, slots=True)
class Plan:
    """The solved sizes, in the order of `Entry.sizes`, and what follows from them."""

    sizes: "ctypes.Array[ctypes.c_int64]"
    output_shapes: tuple[Shape, ...]
    allocators: tuple[Callable[[], Array], ...]
    workspace_bytes: int

    def with_sizes(self, changed: Mapping[int, int]) -> "Plan":
        sizes = type(self.sizes).from_buffer_copy(self.sizes)
        for position, value in changed.items():
            sizes[position] = value
        return replace(self, sizes=sizes)


def split_dims(arguments: Iterable[Argument], dims: Iterator[int]) -> tuple[Shape, ...]:
    """The shapes in a list where they stand end to end."""
    return tuple(tuple(islice(dims, len(argument.shape))) for argument in arguments)


def planner(entry: Entry, library: Library, threads: int, alignment: int) -> Callable[..., Plan]:
    """A function from the inputs' shapes to their plan, which remembers the latest ones."""
    solve = library.function(f"{entry.symbol}_plan", ["void *", "int32_t", *["void *"] * 4])

    @lru_cache(PLANS_KEPT)
    def plan(*shapes: Shape) -> Plan:
        for argument, shape in zip(entry.inputs, shapes, strict=True):
            if len(shape) != len(argument.shape):
                raise ShapeError(
                    f"input {argument.name} must have rank {len(argument.shape)}, as in "
                    f"{describe(argument)}, but has shape {shape}"
                )
        input_dims = (ctypes.c_int64 * sum(map(len, shapes)))(*chain(*shapes))
        sizes = (ctypes.c_int64 * len(entry.sizes))()
        output_dims = (ctypes.c_int64 * sum(len(output.shape) for output in entry.outputs))()
        workspace_bytes, error = ctypes.c_int64(), ErrorRecord()
        results = map(pointer_to, (sizes, output_dims, workspace_bytes, error))
        if solve(pointer_to(input_dims), threads, *results):
            raise ShapeError(error.message())
        output_shapes = split_dims(entry.outputs, iter(output_dims))
        allocators = tuple(
            allocator(shape, to_numpy(output.dtype), alignment, f"output {output.name}")
            for output, shape in zip(entry.outputs, output_shapes, strict=True)
        )
        return Plan(sizes, output_shapes, allocators, workspace_bytes.value)

    return plan
