"""Binds a function of a module to its machine code, and calls it with any valid arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsched.emit.program import Entry, Program
from opsched.runtime import arguments
from opsched.runtime.abi import pointer_to
from opsched.runtime.buffers import Array, is_usable, usable
from opsched.runtime.frame import Frame
from opsched.runtime.library import Native
from opsched.runtime.plan import Plan, planner

Launch = Callable[[Frame, Sequence[Array]], None]
Settled = tuple[Plan, Mapping[int, Array], Mapping[int, Array]]
"""The plan to run, and by position, arrays that hold inputs and arrays that take outputs."""
Settle = Callable[[Plan, Sequence[Array]], Settled]


class Function:
    """Takes the inputs in order, and returns one array or a tuple. Any thread may call it."""

    def __init__(self, entry: Entry, program: Program, native: Native, threads: int) -> None:
        self.entry = entry
        self.alignment = program.code.argument_alignment
        self.plan_for = planner(entry, native.library, threads, self.alignment)
        self.kernel = native.library.function(
            f"{entry.symbol}_run",
            ["void *"] * (1 + len(entry.inputs) + len(entry.outputs)),
        )
        self.idle_frames: list[Frame] = []  # pop and append are atomic, so this needs no lock
        self._program = replace(
            program, weights=usable(program.weights, program.code.buffer_alignment, "the weights")
        )
        self._pool = native.pool
        self._threads = threads

    def __call__(self, *inputs: object, out: object = None) -> Any:
        results = self.results(inputs, out)
        return results[0] if len(results) == 1 else tuple(results)

    def results(
        self,
        inputs: Sequence[object],
        out: object = None,
        launch: Launch | None = None,
        settle: Settle | None = None,
    ) -> list[Any]:
        """Every output, in order. Those that `out` gives come back as the same objects.

        `settle` may choose the arrays of some inputs and of other outputs.
        """
        entry = self.entry
        arguments.check_count(entry, "input", entry.inputs, len(inputs))
        given = arguments.outputs_in_order(entry, out)
        views = list(map(arguments.as_input, entry.inputs, inputs))
        plan = self.plan_for(*[view.shape for view in views])
        plan, homes, places = settle(plan, views) if settle else (plan, {}, {})
        arrays = [
            homes[n] if n in homes else usable(view, self.alignment, "a dense copy of an input")
            for n, view in enumerate(views)
        ]
        targets = [
            None if value is None else arguments.as_output(argument, value, shape)
            for argument, value, shape in zip(entry.outputs, given, plan.output_shapes, strict=True)
        ]
        outputs = self._place_outputs(plan, arrays, targets, places)
        self._execute(plan, [*arrays, *outputs], launch or self.launch)
        for target, output in zip(targets, outputs, strict=True):
            if target is not None and target is not output:
                target[...] = output
        return [new if old is None else old for old, new in zip(given, outputs, strict=True)]

    def _place_outputs(
        self,
        plan: Plan,
        inputs: list[Array],
        targets: list[Array | None],
        places: Mapping[int, Array],
    ) -> list[Array]:
        """Where C writes: in the caller's array if it suits C and overlaps nothing in use.

        The rest are copied afterwards, in order, so a later output wins where two overlap.
        """
        outputs = []
        in_use = inputs.copy()
        for n, (target, allocate) in enumerate(zip(targets, plan.allocators, strict=True)):
            if target is None:
                outputs.append(places[n] if n in places else allocate())
                continue
            overlaps = any(np.may_share_memory(target, array) for array in in_use)
            outputs.append(
                target if is_usable(target, self.alignment) and not overlaps else allocate()
            )
            in_use.append(target)
        return outputs

    def _execute(self, plan: Plan, arrays: Sequence[Array], launch: Launch) -> None:
        try:
            frame = self.idle_frames.pop()
        except IndexError:
            frame = self.new_frame()
        if frame.plan is not plan:
            frame.adopt(plan)
        try:
            launch(frame, arrays)
        finally:
            self.idle_frames.append(frame)

    def new_frame(self) -> Frame:
        return Frame(self._program, self._pool, self._threads)

    def launch(self, frame: Frame, arrays: Sequence[Array]) -> None:
        """Runs the C on inputs and then outputs, all of which keep the contract of opsched.h."""
        if self.kernel(frame.pointer, *map(pointer_to, arrays)):
            raise frame.take_failure()
