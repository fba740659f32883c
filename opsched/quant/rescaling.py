"""Turning int32 sums into int8 with integer multiplications, shifts and limits."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from opsched import dsl
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError
from opsched.quant.grids import HIGH, LOW
from opsched.quant.patterns import Reals
from opsched.quant.stages import Stages

Addend = tuple[Tensor, float]
"""An int8 tensor, and how many steps of the result one of its own is."""

_FEWEST_BITS = 8
"""Of fraction, with which a ratio is still worth computing."""


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    """A way to multiply sums by `ratio`, which rounds to nearest if they are `offset` steps high.

    `write` takes the stages, the sums, and the least and the greatest result.
    """

    ratio: Reals
    offset: float
    write: Callable[[Stages, Tensor, int, int], Tensor]


class Rescaler(Protocol):
    """A target's way from int32 to int8. A `reach` bounds a result before its limits, in steps."""

    @property
    def per_channel(self) -> bool:
        """Whether each channel can have a ratio of its own."""

    @property
    def adds_to_sums(self) -> bool:
        """Whether `fit` takes addends."""

    def fit(self, ratio: Reals, reach: float, addends: Sequence[Addend], *, exact: bool) -> Fit:
        """With ratios no lower than these, for weights to make up for; or if `exact`, as near."""

    def add(
        self, stages: Stages, addends: Sequence[Addend], offset: float, low: int, high: int
    ) -> Tensor:
        """The sum of the addends and of `offset` steps."""


@dataclass(frozen=True, slots=True)
class Shifts:
    """`(sum * multiplier) >> shift`, in int32. The shift leaves room for any input.

    With `powers`, weights are scaled so that a shift is enough. Without `multiplies`, a power of
    two is written as a left shift.
    """

    powers: bool = False
    multiplies: bool = True
    per_channel: bool = True
    adds_to_sums: bool = True

    def fit(self, ratio: Reals, reach: float, addends: Sequence[Addend], *, exact: bool) -> Fit:
        shift = _shift_for(reach)
        wanted = np.maximum(ratio * 2.0**shift, 1)
        multipliers = np.rint(wanted) if exact else np.ceil(wanted)
        if self.powers and not exact:
            multipliers = 2 ** np.ceil(np.log2(multipliers))
        powers = np.log2(multipliers)

        def write(stages: Stages, sums: Tensor, low: int, high: int) -> Tensor:
            if not addends and (powers % 1 == 0).all() and powers.max() <= shift:
                return _narrowed(stages, sums, shift - powers, low, high)
            total = self._times(stages, "scaled", sums, multipliers)
            for term in self._terms(stages, addends, shift):
                total = stages.add("added", operator.add, total, term)
            return _narrowed(stages, total, shift, low, high)

        return Fit(multipliers / 2.0**shift, 0.5, write)

    def add(
        self, stages: Stages, addends: Sequence[Addend], offset: float, low: int, high: int
    ) -> Tensor:
        shift = _shift_for(sum(-LOW * ratio for _, ratio in addends) + abs(offset) - LOW)
        total = stages.add("added", operator.add, *self._terms(stages, addends, shift))
        start = round((offset + 0.5) * 2**shift)
        return _narrowed(
            stages, stages.add("rounded", lambda x: x + start, total), shift, low, high
        )

    def _terms(self, stages: Stages, addends: Sequence[Addend], shift: int) -> list[Tensor]:
        terms = []
        for n, (tensor, ratio) in enumerate(addends):
            wide = stages.add(f"wide{n}", lambda x: x.astype("int32"), tensor)
            terms.append(self._times(stages, f"term{n}", wide, np.rint([ratio * 2.0**shift])))
        return terms

    def _times(self, stages: Stages, part: str, x: Tensor, factors: Reals) -> Tensor:
        powers = np.log2(np.maximum(factors, 1))
        if not self.multiplies and (2 ** np.rint(powers) == factors).all():
            return stages.add(part, operator.lshift, x, stages.constant("left", powers, "int32"))
        return stages.add(part, operator.mul, x, stages.constant("multiplier", factors, "int32"))


def room_for(reach: float) -> int:
    """The bits of fraction that an int32 then has. Rounding a weight or a multiplier at most
    doubles it, which costs one."""
    return 30 - math.ceil(math.log2(reach + 1))


def _shift_for(reach: float) -> int:
    shift = room_for(reach)
    if shift < _FEWEST_BITS:
        raise RefusalError(
            f"its int32 accumulator would overflow: it can reach {reach / HIGH:,.0f} times the "
            "range of its result",
            "a wider range for its result, or skip= with its name",
        )
    return shift


def _narrowed(stages: Stages, total: Tensor, shift: Reals | int, low: int, high: int) -> Tensor:
    shifted = stages.add(
        "shifted", operator.rshift, total, stages.constant("shift", shift, "int32")
    )
    raised = stages.add("raised", lambda x: dsl.max(x, low), shifted)
    return stages.add("", lambda x: dsl.min(x, high).astype("int8"), raised)
