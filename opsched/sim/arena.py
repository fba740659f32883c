"""Where the arrays of a watched call lie, so that its words do not depend on an allocator.

A driver drops the write of a register that already has the value, such as an address's high half.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from opsched.emit.program import Program
from opsched.runtime.buffers import Array, aligned_empty
from opsched.runtime.frame import Frame
from opsched.runtime.library import Library
from opsched.runtime.plan import Plan


def offsets(program: Program, plan: Plan, arguments: Iterable[int]) -> list[int]:
    """Of the workspace, of arguments with so many bytes, and of the weights. No two touch."""
    align = program.code.buffer_alignment
    sizes = (plan.workspace_bytes, *arguments)
    return list(accumulate((size // align * align + align for size in sizes), initial=0))


def in_arena(
    program: Program, pool: Library | None, plan: Plan, arrays: Sequence[Array]
) -> tuple[Frame, list[Array]]:
    """A new frame and copies of the arrays. They share all the high bits that they can."""
    *places, last = offsets(program, plan, (array.nbytes for array in arrays))
    size = last + program.weights.size
    align = math.lcm(1 << min(size.bit_length(), 32), program.code.buffer_alignment)
    arena = aligned_empty((size,), np.dtype(np.uint8), align, "the arrays of a simulated call")
    arena[last:] = program.weights
    frame = Frame(replace(program, weights=arena[last:]), pool, threads=1)
    frame.adopt(plan, arena[: plan.workspace_bytes])
    copies = []
    for array, place in zip(arrays, places[1:], strict=True):
        copies.append(np.ndarray(array.shape, array.dtype, arena, place))
        copies[-1][...] = array
    return frame, copies
