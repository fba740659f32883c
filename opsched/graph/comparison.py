"""Comparing each op-block of a running call with the reference, on that block's own inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opsched.dsl.index import Var
from opsched.dsl.reference import evaluate_from
from opsched.dsl.tensor import CFunction, Constant, Tensor
from opsched.graph.function import Block
from opsched.graph.watching import View, watch_blocks
from opsched.lower.plan import ExternCall, FunctionPlan
from opsched.progress import track
from opsched.runtime.buffers import Array
from opsched.runtime.function import Function
from opsched.runtime.tables import table
from opsched.runtime.tolerances import TOLERANCES


@dataclass(frozen=True, slots=True)
class Difference:
    """The element of the tensor `symid` that is furthest from the reference.

    `error` is their distance as a part of the reference's largest finite magnitude.
    """

    symid: str
    index: tuple[int, ...]
    got: float
    expected: float
    error: float
    tolerance: float

    def __str__(self) -> str:
        return (
            f"{self.symid}{list(self.index)} is {self.got}, and the reference gives {self.expected}"
            f" (an error of {self.error:.2g}, where {self.tolerance:g} is allowed)"
        )


@dataclass(frozen=True, slots=True)
class BlockComparison:
    """`name` is the last of `symids`. With nothing to compare, `worst` is None."""

    name: str
    symids: tuple[str, ...]
    worst: Difference | None

    @property
    def agrees(self) -> bool:
        return self.worst is None or self.worst.error <= self.worst.tolerance


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """True if every block agrees. It prints as a table, with a verdict on the last line."""

    blocks: tuple[BlockComparison, ...]

    @property
    def first_difference(self) -> BlockComparison | None:
        return next((block for block in self.blocks if not block.agrees), None)

    @property
    def verdict(self) -> str:
        if (block := self.first_difference) is not None:
            return f"the first op-block that differs is {block.name}: {block.worst}"
        count = sum(block.worst is not None for block in self.blocks)
        return f"{count} of {len(self.blocks)} op-blocks were compared, and none differs"

    def __bool__(self) -> bool:
        return self.first_difference is None

    def __repr__(self) -> str:
        rows = (
            (b.name, f"{b.worst.error:.2g}", "" if b.agrees else "differs")
            if b.worst
            else (b.name, "", "not compared")
            for b in self.blocks
        )
        return f"{table(('block', 'error', ''), rows)}\n{self.verdict}"


def compare(
    function: Function,
    plan: FunctionPlan,
    blocks: Sequence[Block],
    inputs: Sequence[object],
    tolerance: float | None,
    at_end: Sequence[tuple[str, ...]] | None = None,
) -> Comparison:
    """`blocks` are as they were defined. A `tolerance` replaces those of all float types.

    A plan that keeps its tensors may be compared `at_end`, which has each block's symids.
    """
    signature = plan.signature
    found: list[BlockComparison] = []
    pending = track("Checking op-blocks", blocks)

    def after(n: int, view: View, sizes: Mapping[Var, int]) -> None:
        if at_end is None:
            check(plan.symids[n], view, sizes)
        for symids in at_end if at_end and n + 1 == len(plan.steps) else ():
            check(symids, view, sizes)

    def check(symids: tuple[str, ...], view: View, sizes: Mapping[Var, int]) -> None:
        block = next(pending)
        read = {t: view(t) for t in block.inputs if not isinstance(t.op, Constant)}
        differences = [
            _furthest(signature.symids[tensor], view(tensor), expected, tolerance)
            for tensor, expected in _reference(block, read, sizes).items()
            if expected.size
        ]
        worst = max(differences, key=lambda d: (d.error > d.tolerance, d.error), default=None)
        found.append(BlockComparison(symids[-1], symids, worst))

    watch_blocks(function, plan, inputs, after)
    next(pending, None)
    return Comparison(tuple(found))


def _reference(
    block: Block, read: Mapping[Tensor, Array], sizes: Mapping[Var, int]
) -> dict[Tensor, Array]:
    """An extern stage has one only if it is in C, and comes with the same job in Python."""
    if isinstance(block, ExternCall):
        known = isinstance(block.op.function, CFunction) and block.op.function.reference
        results = block.op.outputs if known else ()
    else:
        results = tuple(tensor for tensor in block.producers if tensor in block.results)
    return dict(zip(results, evaluate_from(results, read, sizes), strict=True))


def _furthest(symid: str, got: Array, expected: Array, tolerance: float | None) -> Difference:
    exact = expected.dtype.name not in TOLERANCES
    allowed = 0 if exact else TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
    with np.errstate(all="ignore"):
        wanted = expected.astype(np.float64)
        gap = np.nan_to_num(abs(got.astype(np.float64) - wanted), nan=np.inf, posinf=np.inf)
        same = (got == expected) | ((got != got) & (expected != expected))
        # Integers that differ may be one float.
        gap = np.where(same, 0, np.maximum(gap, exact))
        largest = float(np.max(abs(wanted), where=np.isfinite(wanted), initial=0))
    index = tuple(map(int, np.unravel_index(gap.argmax(), gap.shape)))
    error = float(gap[index]) / (largest or 1)
    return Difference(symid, index, got[index].item(), expected[index].item(), error, allowed)
