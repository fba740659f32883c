"""The handle through which users schedule one op-block."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opsched.api.stage import OpStage, StageOperation
from opsched.auto.choices import Choice
from opsched.auto.devices.links import cache_operand
from opsched.auto.devices.placement import chain
from opsched.auto.devices.rewriting import as_matrices
from opsched.auto.picking import choose, space_of, unscheduled
from opsched.auto.rules import auto_schedule
from opsched.dsl.index import Axis, Var
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Operation, Scan, Tensor
from opsched.errors import RefusalError, ScheduleError
from opsched.graph.blocks import describe_block
from opsched.graph.naming import did_you_mean
from opsched.graph.regrouping import up_to
from opsched.graph.sharing import block_name, effective
from opsched.lower.pipeline import PASSES, first_kernels, lower_stepwise
from opsched.lower.printer import show_kernel
from opsched.schedule.expressions import find_subexpression
from opsched.schedule.refusal import quoted, refused
from opsched.schedule.script import script
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule, Step, Value
from opsched.schedule.steps import apply_step, attempting
from opsched.schedule.targets import target_primitive
from opsched.schedule.vpes import place
from opsched.vdevice import VDevice

if TYPE_CHECKING:
    from graphviz import Digraph

    from opsched.api.grouping import Grouping

Key = str | Tensor | Operation | OpStage | StageOperation
"""Anything that stands for a stage."""


def users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("opsched.api"):
        frame = frame.f_back
    path = Path(frame.f_code.co_filename)
    # A notebook's cell runs from a temporary file whose name is a number.
    return (
        f"line {frame.f_lineno} of its cell"
        if path.stem.isdigit()
        else f"{path.name}:{frame.f_lineno}"
    )


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


class OpSchedule:
    """What `get_op_schedule` returns. The schedule lives here, and `compile` finds it."""

    def __init__(self, grouping: Grouping, initial: Schedule) -> None:
        self._grouping, self._signature = grouping, grouping.function.signature
        self.function = self._signature.name
        self.initial, self._state = initial, initial
        self._retired: str | None = None
        """The step after which this op-block no longer exists."""
        self._handles: dict[str, OpStage] = {}
        self._line: str | None = None
        """Where the user called the target's primitive that is now running."""

    @property
    def state(self) -> Schedule:
        self._check_current()
        return self._state

    @state.setter
    def state(self, state: Schedule) -> None:
        self._check_current()
        self._state = state

    def _check_current(self) -> None:
        if self._retired is not None:
            name = block_name(self.initial)
            raise refused(
                f"use this handle of {name}",
                users_line(),
                f"its op-block is gone since {self._retired}",
                f"mod.get_op_schedule({quoted(self.function)}, {quoted(name)})",
            )

    def retire(self, cause: str) -> None:
        """From now on, any use of this handle is an error."""
        self._retired = cause

    def _symid(self, key: Key) -> str:
        if isinstance(key, OpStage) and key.schedule is not self:
            raise ScheduleError(f"{key.symid} is a stage of another op-block or module")
        if isinstance(key, OpStage | StageOperation):
            return key.symid if isinstance(key, OpStage) else key.name
        tensor = key.outputs[0] if isinstance(key, Operation) else key
        for stage in self.initial.stages:
            # A scan's state stands for its result.
            if isinstance(scan := stage.origin, Scan) and isinstance(tensor, Tensor):
                tensor = dict(zip(scan.state, scan.outputs, strict=True)).get(tensor, tensor)
        if isinstance(tensor, Tensor) and unfenced(tensor) in self.state.symids:
            return self.state.symids[unfenced(tensor)]
        if isinstance(key, str):
            return key
        raise ScheduleError(f"{key!r} is not a tensor of {self.function}, as it is now scheduled")

    def _stage(self, key: Key) -> Stage:
        symid, state = self._symid(key), self.state
        if (stage := state.stage_of(symid)) is not None:
            return stage
        if any(state.symids[tensor] == symid for tensor in state.inputs):
            why = "it is an input of this op-block, so it has no loops here"
            fix = f's.cache_read({quoted(symid)}, "local", readers), and schedule that copy'
        elif symid in state.symids.values():
            why = "it is in another op-block"
            fix = f"mod.get_op_schedule({quoted(self.function)}, {quoted(symid)})"
        else:
            why, fix = "this op-block has no such stage", did_you_mean(symid, state.by_id)
        raise refused(f"schedule {symid}", users_line(), why, fix)

    def _attempting(self, primitive: str, symid: str) -> AbstractContextManager[None]:
        return attempting(primitive, symid, users_line())

    def _apply(self, primitive: str, symid: str, *arguments: object, **keywords: object) -> Any:
        if primitive != "cache_read":
            symid = self._stage(symid).id
        given = {key: _plain(value) for key, value in keywords.items()}
        self.state, result = apply_step(
            self.state,
            primitive,
            symid,
            self._line or users_line(),
            *map(_plain, arguments),
            **given,
        )
        return result

    def _target_primitive(self, name: str, owner: str) -> Callable[..., Any]:
        """A function of a stage and arguments. Its work is one recorded step, or is undone."""
        if name.startswith("_"):
            raise AttributeError(name)
        function = target_primitive(self.target, name, owner, users_line())

        def call(key: Key, /, *arguments: object, **keywords: object) -> Any:
            before, stage, line = self.state, self._stage(key), users_line()
            given = tuple(map(self._recordable, arguments))
            named = {word: self._recordable(value) for word, value in keywords.items()}
            outermost, self._line = self._line is None, self._line or line
            try:
                with attempting(name, stage.id, line):
                    result = function(self[stage.id], *arguments, **keywords)
            except BaseException:
                self.state = before
                raise
            finally:
                self._line = None if outermost else self._line
            step = Step(name, stage, given, named, result, line)
            self.state = replace(self.state, steps=(*before.steps, step))
            return result

        return call

    def _recordable(self, value: object) -> object:
        if isinstance(value, list | tuple):
            return [self._recordable(item) for item in value]
        if isinstance(value, OpStage):
            return self._stage(value)
        return self._symid(value) if isinstance(value, Tensor) else _plain(value)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The primitives that the target adds. Here they take the stage first."""
        return self._target_primitive(name, "a schedule")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.target.primitives]

    @property
    def target(self) -> VDevice:
        return self.state.device

    def __getitem__(self, key: Key) -> OpStage:
        symid = self._stage(key).id
        return self._handles.setdefault(symid, OpStage(self, symid))

    def __iter__(self) -> Iterator[OpStage]:
        return iter(self.stages)

    def __contains__(self, key: Key) -> bool:
        try:
            self._stage(key)
        except ScheduleError:
            return False
        return True

    @property
    def stages(self) -> list[OpStage]:
        """Producers first."""
        return [self[symid] for symid in self.state.by_id]

    @property
    def sizes(self) -> Mapping[str, Var]:
        """The function's symbolic sizes, by name."""
        return self.state.sizes

    def cache_read(self, tensor: Key, scope: str, readers: Sequence[Key] | Key) -> Tensor:
        """Adds a copy of a tensor, in a scope, for these readers to read instead."""
        listed: Any = readers if isinstance(readers, list | tuple) else [readers]
        ids = [self._stage(reader).id for reader in listed]
        cache: Tensor = self._apply("cache_read", self._symid(tensor), scope, ids)
        return cache

    def cache_write(self, tensor: Key | Sequence[Tensor], scope: str) -> Any:
        """Moves a stage's computation to a new stage in a scope, and leaves it a copy of that.

        A stage with several results returns several tensors.
        """
        key: Any = tensor[0] if isinstance(tensor, list | tuple) and tensor else tensor
        return self._apply("cache_write", self._symid(key), scope)

    def rfactor(self, tensor: Key, axis: Axis, factor_axis: int = 0) -> Any:
        """Adds a stage of partial results, one for each value of a reduction axis.

        B[i] = sum over k.outer, k.inner   ->   B.rf[k.inner, i] = sum over k.outer
                                                B[i] = sum over k.inner of B.rf
        """
        position = {"factor_axis": factor_axis} if factor_axis else {}
        return self._apply("rfactor", self._symid(tensor), axis, **position)

    def specialize(self, tensor: Key, axis: Axis, most: int) -> Any:
        """Adds two versions of a stage, to schedule apart: for an axis of up to `most`, and longer.

        Each has no elements in a call that takes the other.

        C[i] = f(i) for i < m   ->   C.short[i] = f(i), C.long[i] = f(i)
                                     C[i] = C.short[i] if m <= most else C.long[i]
        """
        return self._apply("specialize", self._symid(tensor), axis, most)

    def cache_expression(
        self,
        tensor: Key,
        expression: object,
        scope: str,
        *,
        axes: Sequence[Axis] | None = None,
        dtype: str | None = None,
    ) -> Tensor:
        """Makes part of a stage's definition a stage of its own.

        The part is a number, an expression over the stage's axes, or a function of them. The new
        stage has the given `axes`: by default the stage's own, or in a reduction those of the part.
        An integer part may be stored as any `dtype` that holds all its values.
        """
        stage = self._stage(tensor)
        with self._attempting("cache_expression", stage.id):
            part = find_subexpression(stage, _plain(expression))
        chosen: dict[str, object] = {} if axes is None else {"axes": list(axes)}
        chosen |= {} if dtype is None else {"dtype": dtype}
        cache: Tensor = self._apply("cache_expression", stage.id, part, scope, **chosen)
        return cache

    def winograd(self, tensor: Key, tile: int = 4) -> tuple[Tensor, ...]:
        """Computes a sliding sum of products by Winograd's algorithm, `tile` by `tile` at a time.

        y = sum of x[c, i + di, j + dj] * w[f, c, di, dj]   ->   y.patch, y.rows, y.data from x
                                                                 y.weight from w
                                                                 y.products = sum over c
                                                                 y.half, and y from it

        It returns those six stages. It multiplies less, and rounds more.
        """
        stages: tuple[Tensor, ...] = self._apply("winograd", self._symid(tensor), tile=tile)
        return stages

    def place(self, vpe: int | str | Sequence[int], *, along: str | None = None) -> None:
        """Runs this op-block on the vPE with that number, or as tasks on those with these numbers.

        `along` is how the tasks divide it: by "batch", "rows" or "channels". On a CPU, vPEs are
        threads. With "host", its automatic schedule uses no instruction.
        """
        with self._attempting("place", f"the op-block of {block_name(self.initial)}"):
            self.state = place(self.state, _plain(vpe), along, self._line or users_line())

    def merge(self, *others: OpSchedule | str | Tensor) -> OpSchedule:
        """Takes other op-blocks into this one, by their handles or any of their tensors.

        It comes before their steps, and returns this handle. Those of the others go stale.
        """
        self._check_current()
        with self._attempting("merge", f"the op-block of {block_name(self.initial)}"):
            stages = set(self.initial.by_id)
            for other in others:
                handle = other if isinstance(other, OpSchedule) else self._grouping.locate(other)[0]
                if handle._grouping is not self._grouping:
                    why = f"{block_name(handle.initial)} is in another function or module"
                    raise RefusalError(why, f"op-blocks of {self.function}")
                handle._check_current()
                stages.update(handle.initial.by_id)
            self._grouping.regroup([stages], f"the merge at {users_line()}", self)
        return self

    def split_after(self, tensor: str | Tensor) -> tuple[OpSchedule, OpSchedule]:
        """Cuts this op-block in two: a stage with all that it needs, and the rest.

        It comes before other steps, and returns the two handles. This one goes stale.
        """
        self._check_current()
        with self._attempting("split", f"the op-block of {block_name(self.initial)}"):
            handle, symid = self._grouping.locate(tensor)
            if handle is not self:
                fix = f"mod.get_op_schedule({quoted(self.function)}, {quoted(symid)})"
                raise RefusalError(f"{symid} is in another op-block", fix)
            first = up_to(self.initial, symid)
            rest = [other for other in self.initial.by_id if other not in first]
            if not rest:
                raise RefusalError(f"nothing in it comes after {symid}", "an earlier stage")
            self._grouping.regroup([first], f"the split at {users_line()}")
        return self._grouping.locate(symid)[0], self._grouping.locate(rest[0])[0]

    def as_matrices(self) -> None:
        """Writes each product that the device can run, with its tail, as stages over blocks.

        There is one for each instruction, and one for each operand that must be laid out.
        """
        with self._attempting("as_matrices", f"the op-block of {block_name(self.initial)}"):
            self.state = as_matrices(self.state, self._line or users_line())

    def cache_operand(self, sums: Key) -> Tensor:
        """Gives a product in blocks a copy of the layer before it, which it reads with no gather.

        For a window, that is a padded image, and the taps become an outer loop of the sum.
        """
        symid = self._stage(sums).id
        with self._attempting("cache_operand", symid):
            self.state, kept = cache_operand(self.state, symid, self._line or users_line())
        return kept

    def chain(self, rows: int | None = None) -> None:
        """Writes the steps that keep on chip each result which only the next product reads.

        The last layer runs in bands of at least so many `rows` of its matrix, around the others.
        """
        with self._attempting("chain", f"the op-block of {block_name(self.initial)}"):
            self.state = chain(self.state, _plain(rows), self._line or users_line())

    def choices(self) -> dict[str, Choice]:
        """The parameters of the automatic schedule, as far as those already chosen lead to them."""
        return space_of(unscheduled(self.initial, self.state)).choices

    def choose(self, values: Mapping[str, Value]) -> None:
        """Sets some of `choices()`, by name. The block stays automatic."""
        with self._attempting("choose", f"for the op-block of {block_name(self.initial)}"):
            self.state = choose(self.state, values, self._line or users_line())

    def auto(self, *, winograd: bool = True) -> None:
        """Replaces the steps by those of the automatic schedule. Its place and choices hold."""
        start = replace(unscheduled(self.initial, self.state), winograd=winograd)
        self.state = auto_schedule(start, users_line())

    def reset(self) -> None:
        """Clears the steps, so that the block is scheduled automatically again."""
        self.state = self.initial

    def script(self) -> str:
        """The Python that gives this block of a module called `mod` the same steps."""
        groups = (
            self._grouping.script()
            if self._grouping.is_regrouped(self.initial) or self._grouping.function.picks
            else ""
        )
        return groups + script(self.state, self.function, block_name(self.initial))

    def lower(self, after: str = "tensorize") -> str:
        """The loops, as they are after the named pass. It raises whatever `compile` would."""
        if not isinstance(after, str) or after not in PASSES:
            raise ScheduleError(f"no pass is named {after!r}; the passes are {', '.join(PASSES)}")
        (kernel,) = first_kernels({block_name(self.state): effective(self.state)})
        return show_kernel(lower_stepwise(kernel)[after])

    def show_schedule_tree(self) -> Digraph:
        """A picture of this block's loops, as they now stand."""
        from opsched.viz.loops import draw_loops

        return draw_loops(describe_block(self._signature, self.state))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from opsched.viz.picture import notebook_display

        return notebook_display(self.show_schedule_tree)

    def __repr__(self) -> str:
        if self._retired is not None:
            return f"<stale schedule of {block_name(self.initial)} in {self.function}>"
        steps = len(self.state.steps)
        stages = ", ".join(self.state.by_id)
        return f"<schedule of {stages} in {self.function}: {steps} step{'s' * (steps != 1)}>"
