"""A module as bytes, for a worker to rebuild."""

from functools import cached_property

from opsched.api.module import Module
from opsched.collector import rare_collection
from opsched.tune import pickling


class Packed:
    """A module as it was when packed: its functions, its target, its aliases and its steps."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    @cached_property
    def module(self) -> Module:
        """Rebuilt once in each process, so steps that one task takes are there for the next."""
        return self.unpack()

    def unpack(self) -> Module:
        """A new copy, with tensors and a device of its own."""
        with rare_collection():
            module: Module = pickling.loads(self.data)
        return module

    def __reduce__(self) -> tuple[type["Packed"], tuple[bytes]]:
        return Packed, (self.data,)


def pack(module: Module) -> Packed:
    with rare_collection():
        return Packed(pickling.dumps(module))
