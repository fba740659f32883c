"""A module in the arithmetic of its own target, before a search."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsched.api.module import Module
from opsched.errors import Error
from opsched.tune.sweeps.subject import AS_IT_IS, Subject

RANDOM_CALIBRATION = (
    "the float model was quantized on a random input, which serves for timing but not for accuracy"
)


def for_its_target(
    module: Module,
    sizes: Mapping[str, int | Sequence[int]],
    samples: Any = None,
    scheme: str | None = None,
) -> Module:
    """The module itself, unless a `scheme` is given or its accelerator cannot take its floats."""
    if scheme is None and (not module.target.is_accelerator or len(module.functions) > 1):
        return module
    if scheme != AS_IT_IS and len(module.functions) > 1:
        raise Error(
            f"a scheme quantizes one function, and this module has {', '.join(module.functions)}\n"
            "  try: `opsched quantize --function NAME` first"
        )
    own = module.signature().sizes
    least = {k: min(v) if isinstance(v, Sequence) else v for k, v in sizes.items() if k in own}
    return Subject(module, None, least, samples, scheme, None).module_for(module.target)
