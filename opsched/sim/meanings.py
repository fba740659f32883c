"""An instruction's meaning as a NumPy function on the bytes of its operands.

The reference can evaluate any meaning, but spends about 100 microseconds finding out how. For the
three forms that make up nearly every stream, that work is done once for each set of parameters.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.elements import PreparedDefinition
from opsched.dsl.expr import Apply, Array, Const, Load, Slot, loads_in
from opsched.dsl.index import ZERO, Var
from opsched.dsl.interpreter import Interpreter
from opsched.dsl.node import Expr
from opsched.dsl.points import Points
from opsched.dsl.rewrite import replacer
from opsched.dsl.semantics import Values
from opsched.sim.footprint import Footprint
from opsched.sim.products import Product
from opsched.vdevice import Instruction

Action = Callable[[], object]
Binder = Callable[[Sequence[memoryview]], Action]
"""Takes the window of each operand, and gives what executes the instruction on them."""


class StagedMeaning:
    """Any meaning, stage by stage with the reference."""

    def __init__(self, instruction: Instruction) -> None:
        self._instruction = instruction

    def binder(self, sizes: Mapping[Var, int], footprints: Sequence[Footprint]) -> Binder:
        return lambda windows: partial(self._run, sizes, footprints, tuple(windows))

    @cached_property
    def _stages(self) -> list[tuple[Sequence[Array], PreparedDefinition]]:
        instruction = self._instruction
        return [
            (tensors, PreparedDefinition(instruction.effect if instruction.accumulates else stage))
            for tensors, stage in instruction.stages
        ]

    def _run(
        self,
        sizes: Mapping[Var, int],
        footprints: Sequence[Footprint],
        windows: Sequence[memoryview],
    ) -> None:
        instruction = self._instruction
        places = list(zip(instruction.operands, footprints, windows, strict=True))
        count = len(instruction.results)
        arrays: dict[Array, Values] = {
            operand.tensor: footprint.read(window)
            for operand, footprint, window in places[0 if instruction.accumulates else count :]
        }
        for tensors, stage in self._stages:
            arrays.update(zip(tensors, stage(arrays, sizes), strict=True))
        for operand, footprint, window in places[:count]:
            footprint.write(window, arrays[operand.tensor])


class Meaning(StagedMeaning):
    """That of an instruction that is no operator."""

    def __init__(self, instruction: Instruction) -> None:
        super().__init__(instruction)
        self._effect = effect = instruction.effect
        self._accumulates = instruction.accumulates
        self._operands: dict[Array, int] = {o.tensor: n for n, o in enumerate(instruction.operands)}
        self._axes = (*effect.axes, *effect.reduce_axes)
        self._loads = loads_in(*effect.values)
        # For each load, the axis that is each of its indices, if that is all they are.
        numbers: dict[Expr, int | None] = {ZERO: None} | {a: n for n, a in enumerate(self._axes)}
        self._positions = {load: [numbers.get(i) for i in load.indices] for load in self._loads}
        self._plain = all(i in numbers for load in self._loads for i in load.indices) and all(
            axis.start is ZERO and axis.extent.vars.isdisjoint(self._axes) for axis in self._axes
        )

    def binder(self, sizes: Mapping[Var, int], footprints: Sequence[Footprint]) -> Binder:
        """The quickest way to execute it with these parameters."""
        if not footprints[0].bytes:
            return lambda windows: tuple
        grid = tuple(Points(sizes).value(axis.extent) for axis in self._axes if self._plain)
        reads = self._reads(grid, footprints) if self._plain and min(grid, default=1) > 0 else None
        if reads is not None and self._effect.combiner is None:
            whole = footprints[0]
            if self._loads[:1] and self._loads[0] is self._effect.values[0]:
                source = reads[0].footprint
                entire = source.window == footprints[reads[0].operand].window
                if entire and whole.is_dense and source.is_dense and source.shape == whole.shape:
                    return partial(_copy, reads[0].operand)
                return partial(_strided_copy, whole, reads[0])
            return partial(self._elementwise, sizes, whole, reads)
        if reads is not None and (product := self._product(grid, footprints[0], reads)):
            return product
        if footprints[0].colliding:
            return self._in_steps(sizes, footprints)
        return super().binder(sizes, footprints)

    def _in_steps(self, sizes: Mapping[Var, int], footprints: Sequence[Footprint]) -> Binder:
        """For a result that overlaps itself: each step updates what the earlier ones have left."""
        axes, whole = self._effect.axes, footprints[0]
        stepped = {axes[n]: whole.shape[n] for n in whole.colliding}
        rest = tuple(axis for axis in axes if axis not in stepped)
        step = PreparedDefinition(replace(self._effect, axes=rest))

        def run(windows: Sequence[memoryview]) -> None:
            views = [f.view(window) for f, window in zip(footprints, windows, strict=True)]
            arrays = dict(zip(self._operands, views, strict=True))
            for point in np.ndindex(*stepped.values()):
                at: dict[Var, int] = dict(zip(stepped, point, strict=True))
                key = tuple(at.get(axis, slice(None)) for axis in axes)
                (views[0][key],) = step(arrays, {**sizes, **at})

        return lambda windows: partial(run, tuple(windows))

    def _reads(
        self, grid: tuple[int, ...], footprints: Sequence[Footprint]
    ) -> "list[_Read] | None":
        """Each load as a view on the grid of all axes, unless one leaves its operand."""
        reads = []
        for load, positions in self._positions.items():
            operand = self._operands[load.source]
            footprint = footprints[operand]
            lengths = (1 if n is None else grid[n] for n in positions)
            if any(n > limit for n, limit in zip(lengths, footprint.shape, strict=True)):
                return None
            reads.append(_Read(operand, footprint.over(grid, positions), footprint.window[0]))
        return reads

    @cached_property
    def _with_slots(self) -> tuple[list[Expr], Interpreter]:
        slots: list[Expr] = [Slot(f"read{n}", load.dtype) for n, load in enumerate(self._loads)]
        value = replacer(dict(zip(self._loads, slots, strict=True)))(self._effect.values[0])
        return slots, Interpreter([value], self._axes)

    def _elementwise(
        self,
        sizes: Mapping[Var, int],
        whole: Footprint,
        reads: "Sequence[_Read]",
        windows: Sequence[memoryview],
    ) -> Action:
        slots, interpreter = self._with_slots
        views = {slot: read.view(windows) for slot, read in zip(slots, reads, strict=True)}
        points = Points(sizes, dict(zip(self._axes, map(range, whole.shape), strict=True)))
        result = whole.view(windows[0])

        def run() -> None:
            result[...] = interpreter(points, {}, views)[0]

        return run

    def _product(
        self, grid: tuple[int, ...], whole: Footprint, reads: "Sequence[_Read]"
    ) -> Binder | None:
        """A sum of products of integers as one matrix product of floats, where that is exact."""
        effect = self._effect
        assert effect.combiner is not None
        match effect.combiner.results, effect.values:
            case (Apply("add", terms),), (Apply("mul", factors),) if effect.where is TRUE:
                loads = [
                    f.args[0] if isinstance(f, Apply) and f.op == "cast" else f for f in factors
                ]
            case _:
                return None
        start = effect.init[0]
        if not (
            set(terms) == {*effect.combiner.left, *effect.combiner.right}
            and (self._accumulates or (isinstance(start, Const) and not start.value))
            and all(isinstance(load, Load) for load in loads)
            and all(dtypes.is_integer(e.dtype) for e in (*loads, *factors))
        ):
            return None
        # Casts between integers keep the low bits, and only those reach the result.
        a, b = (dict(zip(self._loads, reads, strict=True))[load] for load in loads)  # type: ignore[index]
        # The result's axes with a stride of 0 are summed over, like the reduce axes.
        if any(whole.strides[n] for n in whole.colliding):
            return None
        order = sorted(
            range(len(grid)), key=lambda n: n in whole.colliding or n >= len(whole.shape)
        )
        kept = len(whole.shape) - len(whole.colliding)
        grid, whole = tuple(grid[n] for n in order), whole.along(order[:kept])
        a, b = a.along(order), b.along(order)
        largest = math.prod(grid[kept:]) * math.prod(
            max(map(abs, dtypes.limits(load.dtype))) for load in loads
        )
        shapes = a.footprint.shape, b.footprint.shape
        covered = tuple(map(max, *shapes))[:kept] == whole.shape
        if largest > 1 << 53 or not covered or any(s[kept:] != grid[kept:] for s in shapes):
            return None
        return _Product(whole, a, b, largest, self._accumulates)


class _Read:
    """What a load reads of an operand whose window starts at the offset `low`."""

    def __init__(self, operand: int, footprint: Footprint, low: int) -> None:
        self.operand, self.footprint = operand, footprint
        self._low, self._skipped = low, footprint.window[0] - low

    def along(self, order: Sequence[int]) -> "_Read":
        return _Read(self.operand, self.footprint.along(order), self._low)

    def view(self, windows: Sequence[memoryview]) -> Values:
        return self.footprint.view(windows[self.operand][self._skipped :])


def _copy(source: int, windows: Sequence[memoryview]) -> Action:
    return partial(windows[0].__setitem__, slice(None), windows[source])


def _strided_copy(whole: Footprint, source: _Read, windows: Sequence[memoryview]) -> Action:
    return partial(whole.view(windows[0]).__setitem__, ..., source.view(windows))


class _Product:
    """No sum exceeds `largest`, in whatever order it is taken."""

    def __init__(self, whole: Footprint, a: _Read, b: _Read, largest: int, adds: bool) -> None:
        self._whole, self._a, self._b, self._adds = whole, a, b, adds
        self._float: type[np.floating[Any]] = np.float32 if largest <= 1 << 24 else np.float64
        self._integer = np.int32 if largest < 1 << 31 else np.int64
        left, right, kept = a.footprint.shape, b.footprint.shape, len(whole.shape)
        batch = [n for n in range(kept) if left[n] == right[n]]
        rows = [n for n in range(kept) if left[n] > right[n]]
        columns = [n for n in range(kept) if left[n] < right[n]]
        self._result_order = [*batch, *rows, *columns]
        self._order = [*self._result_order, *range(kept, len(left))]
        self._matrices = math.prod(left[n] for n in batch), -1, math.prod(left[kept:])

    def __call__(self, windows: Sequence[memoryview]) -> Action:
        a, b = (read.view(windows).transpose(self._order) for read in (self._a, self._b))
        result = self._whole.view(windows[0]).transpose(self._result_order)
        return Product(result, a, b, self._matrices, self._float, self._integer, self._adds)
