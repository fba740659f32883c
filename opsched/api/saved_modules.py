"""Loading a module that `mod.save` wrote."""

import os
from pathlib import Path

from opsched import vdevice
from opsched.api.module import Module
from opsched.errors import Error
from opsched.graph.saving import read_module
from opsched.vdevice.registry import Target


def load_module(path: str | os.PathLike[str], *, target: Target | None = None) -> Module:
    """The module, with no steps, for the target that it had unless another is given."""
    saved = read_module(Path(path))
    if target is None:
        # Only a name is looked up, so that the file cannot have a Python file run.
        if saved.target not in vdevice.names():
            raise Error(
                f"{path} is for the device {saved.target!r}, which is not registered\n"
                "  try: the file that describes it, as --target FILE.py or target=, "
                "or vdevice.register first"
            )
        target = vdevice.get(saved.target, **saved.parameters)
    (first, sides), *others = saved.functions.items()
    module = Module(*sides, name=first, target=target, fuse=saved.fuse)
    for name, other in others:
        module.add_function(name, *other)
    return module
