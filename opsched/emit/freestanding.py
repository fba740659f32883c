"""The files that let an export run on a bare board: linked weights, hooks and a self-test."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.dsl.semantics import FLOAT_FUNCTIONS
from opsched.emit import toolchain
from opsched.emit.program import Code, Entry

TEMPLATES = {name: f"bare/{name}" for name in ("Makefile", "model.c", "self_test.c", "main.c")}
"""By the name of the file that each makes."""

_CALLS_LIBM = re.compile(rf"__builtin_({'|'.join(FLOAT_FUNCTIONS)})f?\(")

_BOARD = """\
#define OPSCHED_H

/* This export is for a bare board, so its driver calls the hooks of opsched_board.h. */
#define OPSCHED_BOARD
#ifndef OPSCHED_PER_CORE
#define OPSCHED_PER_CORE{}
#endif
"""


@dataclass(frozen=True, slots=True)
class Sample:
    """A call of a function, on one thread. A float output may be off by its one of `tolerances`."""

    entry: Entry
    inputs: Sequence[NDArray[Any]]
    outputs: Sequence[NDArray[Any]]
    tolerances: Sequence[float]
    workspace_bytes: int


def support_files(code: Code, model: str) -> dict[str, str]:
    """The C that takes the place of libc and of threads. `model` is that of the device."""
    calls_libm = any(map(_CALLS_LIBM.search, (*code.sources.values(), model)))
    names = ["opsched.h", "opsched_pool.h", "opsched_board.h", "opsched_board.c", "opsched_libc.c"]
    files = toolchain.support_files(*names, *["opsched_libm.c"] * calls_libm)
    board = _BOARD.format(" _Thread_local" * code.has_several_vpes)
    return files | {"opsched.h": files["opsched.h"].replace("#define OPSCHED_H\n", board)}


def self_test(samples: Sequence[Sample], alignment: int) -> tuple[bytes, Mapping[str, object]]:
    """The samples' arrays end to end, and the facts that the templates need of them."""
    data = bytearray()

    def stored(array: NDArray[Any]) -> int:
        data.extend(bytes(-len(data) % alignment))
        start = len(data)
        data.extend(np.ascontiguousarray(array).tobytes())
        return start

    tests, most = [], 0
    for sample in samples:
        entry, outputs, end = sample.entry, [], 0
        inputs = list(map(stored, sample.inputs))
        for argument, array, tolerance in zip(
            entry.outputs, sample.outputs, sample.tolerances, strict=True
        ):
            title = f"output {argument.name} of {entry.name}"
            output = {"title": title, "dtype": argument.dtype, "count": array.size, "place": end}
            outputs.append(output | {"expected": stored(array), "tolerance": tolerance.hex()})
            end += -(-array.nbytes // alignment) * alignment
        dims = [dim for array in sample.inputs for dim in array.shape]
        test = {"entry": entry, "input_dims": dims, "inputs": inputs, "outputs": outputs}
        tests.append(test | {"output_bytes": end})
        most = max(most, end)
    arena = max(sample.workspace_bytes for sample in samples) + alignment
    sizes = {"arena_bytes": arena, "self_test_bytes": alignment + most + arena}
    return bytes(data), {"tests": tests, **sizes}
