"""Writing the element-wise stages that follow a sum, one operation to each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opsched import dsl
from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Axis
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Compute, Definition, Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Stages:
    """Stages like one over `axes`, of which those at `channels` count its channels."""

    name: str
    axes: tuple[Axis, ...]
    channels: Sequence[int] = ()

    def add(self, part: str, function: Callable[..., Any], *operands: Tensor | Expr) -> Tensor:
        """`function` of an element of each tensor, and of what `constant` gave.

        With no `part`, it is the stage that has the name itself.
        """
        axes = tuple(Axis(axis.name, ZERO, axis.extent) for axis in self.axes)
        own = dict(zip(self.axes, axes, strict=True))

        def element(operand: Tensor | Expr) -> Expr:
            if isinstance(operand, Load):
                return Load(operand.source, tuple(own[i] for i in operand.indices))  # type: ignore[index]
            return Load(operand, axes) if isinstance(operand, Tensor) else operand

        value = function(*map(element, operands))
        name = f"{self.name}.{part}" if part else self.name
        return Compute(name, Definition(axes, (value,))).outputs[0]

    def constant(self, part: str, values: ArrayLike, dtype: str) -> Expr:
        """The value for a channel. It is a plain number if all channels have the same."""
        array = np.asarray(values).astype(dtype).ravel()
        if (array == array[0]).all():
            return const(array[0], dtype)
        return self.table(part, array, dtype)

    def table(self, part: str, values: ArrayLike, dtype: str) -> Load:
        """The value for a channel, as a read even if all have the same."""
        axes = tuple(self.axes[n] for n in self.channels)
        table = np.resize(np.asarray(values).astype(dtype), [int(axis.extent) for axis in axes])
        return Load(dsl.constant(table, f"{self.name}.{part}"), axes)
