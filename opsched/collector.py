"""Running Python's collector of cycles less often while a graph or a program is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS = 1_000_000
"""How many are made between two collections. Python's own number is 700."""


@contextmanager
def rare_collection() -> Iterator[None]:
    """Most of a compiler's many small objects outlive the next few passes over them."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _OBJECTS:
        yield
        return
    gc.set_threshold(_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
