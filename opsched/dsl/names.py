"""Symids: the unique names by which users address tensors."""

from collections import Counter
from collections.abc import Container, Iterable
from itertools import count

from opsched.dsl.tensor import Operation, Scan, StopFusion, Tensor


def unfenced(tensor: Tensor) -> Tensor:
    """The tensor behind any number of `stop_fusion` calls."""
    while isinstance(tensor.op, StopFusion):
        tensor = tensor.op.source
    return tensor


def unused_name(wanted: str, taken: Container[str]) -> str:
    """The first of `x`, `x_1`, `x_2`, ... that is free."""
    names = (f"{wanted}_{n}" if n else wanted for n in count())
    return next(name for name in names if name not in taken)


def symids(operations: Iterable[Operation]) -> dict[Tensor, str]:
    """Each result's name. Repeats become `x_1`, `x_2`, ..., skipping names that are taken."""
    listed = list(operations)
    states = {state for op in listed if isinstance(op, Scan) for state in op.state}
    tensors = [tensor for op in listed for tensor in op.outputs]
    named = sorted(
        set(map(unfenced, tensors)), key=lambda t: (t in states, t.op.serial, t.value_index)
    )
    taken = {tensor.name for tensor in named}
    suffixes: Counter[str] = Counter()
    found: dict[Tensor, str] = {}
    for tensor in named:
        symid = name = tensor.name
        if name in suffixes:
            while symid in taken:
                suffixes[name] += 1
                symid = f"{name}_{suffixes[name]}"
            taken.add(symid)
        suffixes.setdefault(name, 0)
        found[tensor] = symid
    return found | {tensor: found[unfenced(tensor)] for tensor in tensors}
