"""Counting several axes as one, with the first as the most significant digit."""

from collections.abc import Iterable, Sequence

from opsched.dsl import index as ix
from opsched.dsl.index import Axis, Index, Var


def combined(values: Iterable[Index], digits: Sequence[Axis]) -> Index:
    """The number that has these values for its digits."""
    return ix.flat_index(values, (digit.extent for digit in digits))


def unflattened(number: Index, digits: Sequence[Axis]) -> dict[Var, Index]:
    """The value of each digit. Past the last number, the first runs on."""
    values = ix.unflattened(number, (digit.extent for digit in digits))
    return dict(zip(digits, values, strict=True))
