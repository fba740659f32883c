"""Solving symbolic sizes from the shapes of arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsched.dsl import index as ix
from opsched.dsl.index import Index, Var


@dataclass(frozen=True, slots=True)
class Solution:
    """`size` is `value`, in terms of the measured dimensions and of sizes solved before it."""

    size: Var
    value: Index


def solve(equations: Sequence[tuple[Index, Var]]) -> list[Solution]:
    """Solves `formula == measured` pairs, one size at a time, for all the sizes that it can.

    A caller must still check every equation with the results, and that no needed size is missing.
    """
    known: set[Var] = set()
    solutions: list[Solution] = []
    while True:
        options = [
            (not stride.is_constant, size, formula, measured, stride)
            for formula, measured in equations
            if len(unknown := formula.vars - known) == 1
            for size in unknown
            if (stride := ix.stride_of(formula, size)) is not None
        ]
        if not options:
            return solutions
        # A symbolic stride may be zero, so such an equation is the last resort.
        _, size, formula, measured, stride = min(options, key=lambda option: option[0])
        solutions.append(Solution(size, ix.floordiv(measured - (formula - stride * size), stride)))
        known.add(size)


def value_of(index: Index, values: Mapping[Var, int]) -> int:
    """An index at given values of all its variables."""
    return int(ix.substitute_index(index, {var: ix.as_index(values[var]) for var in index.vars}))


def value_near(index: Index, guess: int) -> int:
    """An index with each of its variables as near to a guess as its bounds allow."""
    return value_of(index, {var: int(min(max(guess, var.low), var.high)) for var in index.vars})
