"""What this CPU's cores and memory can do at best, measured with two generated kernels."""

from functools import cache

import numpy as np

from opsched import dsl
from opsched.api.module import Module

_ROWS, _DEPTH, _COLUMNS = 192, 256, 64
"""Of a product whose operands stay in the caches."""

_COPIED = 1 << 23
_SECONDS = 0.03


@cache
def operations_a_second(*, integers: bool) -> float:
    """Of one core."""
    dtype, wide = ("int8", "int32") if integers else ("float32", "float32")
    a = dsl.placeholder((_ROWS, _DEPTH), dtype, name="a")
    b = dsl.constant(np.resize(np.arange(-128, 127), (_DEPTH, _COLUMNS)).astype(dtype), name="b")
    k = dsl.reduce_axis((0, _DEPTH), name="k")
    c = dsl.compute(
        (_ROWS, _COLUMNS), lambda i, j: dsl.sum(a[i, k].astype(wide) * b[k, j].astype(wide), k)
    )
    exe = Module([a], [c]).compile(threads=1)
    return 2 * _ROWS * _DEPTH * _COLUMNS / exe.time(np.ones(a.shape, dtype), seconds=_SECONDS)


@cache
def bytes_a_second(threads: int) -> float:
    """Read and written together."""
    a = dsl.placeholder((_COPIED,), "float32", name="a")
    exe = Module([a], [dsl.compute(a.shape, lambda i: a[i] + 1)]).compile(threads=threads)
    data, out = np.ones((2, _COPIED), np.float32)
    return 2 * data.nbytes / exe.time(data, out=out, seconds=_SECONDS)
