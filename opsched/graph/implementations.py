"""The schedules that custom operators bring with them, for the targets that they name."""

from collections.abc import Callable, Iterable, Mapping
from weakref import WeakKeyDictionary

from opsched.dsl.tensor import Operation, Tensor, operations_of

Implementation = Callable[..., object]
"""Called with the stage of a node's first result, and with its attributes as keywords."""

IMPLEMENTED: WeakKeyDictionary[Operation, Mapping[str, Implementation]] = WeakKeyDictionary()
"""By what makes a node's first result, and then by target, with the attributes given."""


def implemented(
    inputs: Iterable[Tensor], outputs: Iterable[Tensor], target: str
) -> dict[Operation, Implementation]:
    """The custom nodes between these tensors that have their own schedules on a target."""
    operations = operations_of(outputs, inputs) if IMPLEMENTED else ()
    return {op: own for op in operations if (own := IMPLEMENTED.get(op, {}).get(target))}
