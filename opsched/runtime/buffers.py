"""Allocates arrays in the form that generated code needs: dense, native and aligned."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.dsl.dtypes import ALIGNMENT
from opsched.errors import ShapeError
from opsched.runtime import host
from opsched.runtime.abi import address_of

Array = NDArray[Any]
Shape = tuple[int, ...]

# Below this, aligning an array costs more than the loads that straddle cache lines.
_WORTH_ALIGNING_BYTES = 4096

_RECYCLED = range(31 << 20, 1 << 28)
"""Sizes that malloc takes from the system each time, which then has to clear every page."""

_spare: deque[Array] = deque(maxlen=2)


def aligned_empty(shape: Shape, dtype: np.dtype[Any], alignment: int, what: str) -> Array:
    """An array on a cache line and on a multiple of `alignment`. `what` names it in an error."""
    size = math.prod(shape) * dtype.itemsize
    alignment = math.lcm(alignment, ALIGNMENT)
    # A system that overcommits would grant more, and kill the process when it is used.
    if size <= host.memory_bytes():
        with suppress(MemoryError, ValueError):
            storage = np.empty(size + alignment, np.uint8)
            return np.ndarray(shape, dtype, storage, -address_of(storage) % alignment)
    raise ShapeError(f"not enough memory for {what}: shape {shape} of {dtype} is {size:,} bytes")


def allocator(shape: Shape, dtype: np.dtype[Any], alignment: int, what: str) -> Callable[[], Array]:
    """The cheapest way to make such an array again and again."""
    size = math.prod(shape) * dtype.itemsize
    if alignment == 1 and 0 < size < _WORTH_ALIGNING_BYTES:
        return partial(np.empty, shape, dtype)
    return partial(_recycled if size in _RECYCLED else aligned_empty, shape, dtype, alignment, what)


def _recycled(shape: Shape, dtype: np.dtype[Any], alignment: int, what: str) -> Array:
    """Its bytes become spare once neither it nor any view of it is left."""
    size, storage = math.prod(shape) * dtype.itemsize, None
    with suppress(IndexError):
        storage = _spare.popleft()
    if storage is None or storage.size != size or not is_usable(storage, alignment):
        storage = aligned_empty((size,), np.dtype(np.uint8), alignment, what)
    whole = np.frombuffer(storage.data, dtype)  # the base of all its views, as its own is no array
    weakref.finalize(whole, _spare.append, storage).atexit = False
    return whole.reshape(shape)


def is_usable(array: Array, alignment: int) -> bool:
    """Whether C can use the array where it is."""
    return (
        array.flags.c_contiguous
        and array.flags.aligned
        and array.dtype.isnative
        and (alignment == 1 or address_of(array) % alignment == 0)
    )


def usable(array: Array, alignment: int, what: str) -> Array:
    """The array itself if C can use it, or else a copy."""
    if is_usable(array, alignment):
        return array
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    copy = aligned_empty(array.shape, dtype, alignment, what)
    copy[...] = array
    return copy
