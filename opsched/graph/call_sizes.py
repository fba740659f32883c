"""From the numbers of a function's symbolic sizes to its inputs' shapes, and back."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Integral

from opsched.dsl.index import Var
from opsched.dsl.sizes import value_of
from opsched.errors import ShapeError
from opsched.graph.naming import did_you_mean
from opsched.lower.plan import Signature
from opsched.runtime.buffers import Shape

Sizes = dict[str, int]


def by_variable(signature: Signature, sizes: Mapping[str, int]) -> dict[Var, int]:
    return {var: int(sizes[name]) for name, var in signature.sizes.items()}


def least_sizes(signature: Signature) -> Sizes:
    """Each as near 1 as it may be."""
    return {name: int(min(max(1, var.low), var.high)) for name, var in signature.sizes.items()}


def sizes_of(signature: Signature, shapes: Sequence[Shape]) -> Sizes:
    """As a call would solve them. The shapes must have the inputs' ranks, and are not checked."""
    values = dict(zip(signature.measured, chain(*shapes), strict=True))
    for solution in signature.solutions:
        values[solution.size] = value_of(solution.value, values)
    return {name: values[var] for name, var in signature.sizes.items()}


def input_shapes(signature: Signature, sizes: Mapping[str, int]) -> list[Shape]:
    name, known = signature.name, signature.sizes
    if not isinstance(sizes, Mapping):
        raise ShapeError(f"sizes maps the names of symbolic sizes to numbers, and is not {sizes!r}")
    for size, value in sizes.items():
        if size not in known:
            hint = f"\n  try: {did_you_mean(size, known)}" if known else ": its shapes are fixed"
            raise ShapeError(f"{name} has no symbolic size {size!r}{hint}")
        low, high = known[size].low, min(known[size].high, 2**62)
        if not isinstance(value, Integral) or isinstance(value, bool) or not low <= value <= high:
            raise ShapeError(f"{size} must be a whole number from {low} to {high}, not {value!r}")
    if missing := [size for size in known if size not in sizes]:
        example = ", ".join(f"{size!r}: ..." for size in known)
        raise ShapeError(
            f"an estimate of {name} needs a number for {' and '.join(missing)}\n"
            f"  try: sizes={{{example}}}"
        )
    values = by_variable(signature, sizes)
    return [tuple(value_of(dim, values) for dim in tensor.dims) for tensor in signature.inputs]
