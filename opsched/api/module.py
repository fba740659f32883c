"""A module: functions, their op-blocks and schedules, and the target that they are for."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from opsched import vdevice
from opsched.api.executable import Executable
from opsched.api.grouping import Grouping
from opsched.api.schedule import OpSchedule, users_line
from opsched.api.strategies import Strategy
from opsched.auto.choices import Choice
from opsched.auto.picking import unscheduled
from opsched.auto.plain import plain_schedule
from opsched.collector import rare_collection
from opsched.dsl.define import tensors_from
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError, ScheduleError, ShapeError
from opsched.graph.blocks import OpBlock, describe_block
from opsched.graph.chaining import chain_groups
from opsched.graph.choices import graph_choices
from opsched.graph.comparison import Comparison, compare
from opsched.graph.function import Function, define_function
from opsched.graph.implementations import implemented
from opsched.graph.listing import show_graph
from opsched.graph.named_devices import plain_parameters, saved_name
from opsched.graph.naming import did_you_mean
from opsched.graph.program import build_program, planned_vpes
from opsched.graph.saving import SavedModule, Sides, module_file
from opsched.graph.sharing import block_name
from opsched.lower.plan import Signature
from opsched.runtime.atomic import save_file
from opsched.runtime.host import thread_count
from opsched.schedule.script import script
from opsched.schedule.state import Value
from opsched.schedule.steps import attempting
from opsched.vdevice.registry import Target

if TYPE_CHECKING:
    from graphviz import Digraph

    from opsched.api.trace import Estimate

Tensors = Sequence[Tensor] | Tensor


class Module:
    """Starts with one function, from `inputs` to `outputs`. `target` is a device or its name.

    With `fuse`, functions are simplified and cut into op-blocks as an imported model is.
    """

    def __init__(
        self,
        inputs: Tensors,
        outputs: Tensors,
        *,
        name: str = "main",
        target: Target = "cpu",
        fuse: bool = False,
    ) -> None:
        self.target, self._fuse = vdevice.resolve(target), fuse
        self._groupings: dict[str, Grouping] = {}
        self._aliases: dict[str, Tensor] = {}
        """Other names for tensors, from the model that this was imported from."""
        self.add_function(name, inputs, outputs)

    def add_function(self, name: str, inputs: Tensors, outputs: Tensors) -> None:
        """Adds a function, which is called as `exe[name](...)`."""
        taken = tensors_from(inputs, f"the inputs of {name}")
        given = tensors_from(outputs, f"the outputs of {name}")
        for tensor in set(given).intersection(taken):
            if tensor.op.input_tensors:
                raise ShapeError(
                    f"{tensor.name} is both an input and an output of {name}, so it would never be "
                    "computed\n  try: leaving it out of the inputs; a call returns it"
                )
        with rare_collection():
            function = define_function(name, inputs, outputs, self.target, fuse=self._fuse)
        if name in self._functions:
            raise ShapeError(f"the module already has a function named {name}")
        self._groupings[name] = Grouping(function, self._aliases)
        own = implemented(taken, given, self.target.name) if self._fuse else {}
        for op, implementation in own.items():
            symid = function.signature.symids[op.outputs[0]]
            implementation(self.get_op_schedule(name, symid)[symid])

    @property
    def _functions(self) -> dict[str, Function]:
        """As they are now cut into op-blocks, with no steps."""
        return {name: grouping.function for name, grouping in self._groupings.items()}

    @property
    def functions(self) -> list[str]:
        return list(self._functions)

    def _name(self, name: str | None) -> str:
        """Of a function. None means the first."""
        name = next(iter(self._functions)) if name is None else name
        if not isinstance(name, str) or name not in self._functions:
            raise ScheduleError(
                f"no function is named {name!r}\n  try: {did_you_mean(name, self._functions)}"
            )
        return name

    def _function(self, funcname: str | None, *, winograd: bool = True) -> Function:
        """As it is now scheduled."""
        return self._groupings[self._name(funcname)].scheduled(winograd=winograd)

    def blocks(self, funcname: str | None = None) -> list[OpBlock]:
        """A function's op-blocks, in the order in which they run."""
        function = self._function(funcname)
        return [describe_block(function.signature, block) for block in function.blocks]

    def _find(self, funcname: str | None, symid: str | Tensor) -> int:
        """The position of the block that holds a tensor."""
        return self._groupings[self._name(funcname)].position(symid)

    def get_op_schedule(self, funcname: str, symid: str | Tensor) -> OpSchedule:
        """The schedule of the op-block that holds a tensor: one object for all its symids."""
        position = self._find(funcname, symid)
        handle = self._groupings[self._name(funcname)].handles.get(position)
        if handle is None:
            name = self.blocks(funcname)[position].symids[0]
            raise ScheduleError(f"{name} is an extern stage, so it has no loops to schedule")
        return handle

    def regroup(self, funcname: str, groups: Sequence[Sequence[str | Tensor]]) -> None:
        """Makes each group of stages one op-block. What they leave of a block stays together.

        Scripts replay merges and splits with this. Blocks that change must have no steps.
        """
        grouping, line = self._groupings[self._name(funcname)], users_line()
        with attempting("regroup", grouping.function.signature.name, line):
            if not isinstance(groups, list | tuple) or not all(
                isinstance(group, list | tuple) for group in groups
            ):
                raise RefusalError("it takes a list of lists of stages", '[["a", "b"], ["c"]]')
            stages = [[grouping.locate(symid)[1] for symid in group] for group in groups]
            grouping.regroup(stages, f"the regrouping at {line}")

    def choices(self, funcname: str | None = None) -> dict[str, Choice]:
        """The graph passes that may be turned on or off, where that would change a function."""
        return graph_choices(self._groupings[self._name(funcname)].unpicked.graphs, self.target)

    def choose(self, values: Mapping[str, Value], funcname: str | None = None) -> None:
        """Sets some of `choices()`. It comes before other steps, and earlier handles go stale."""
        name, line = self._name(funcname), users_line()
        with attempting("choose", f"for {name}", line), rare_collection():
            self._groupings[name].choose(values, self.target, f"the choice at {line}")

    def merge_chains(self, funcname: str | None = None) -> list[OpSchedule]:
        """Merges the op-blocks with no steps whose layers can then pass their results on chip.

        It returns the handles of the new blocks.
        """
        grouping, line = self._groupings[self._name(funcname)], users_line()
        groups = chain_groups(grouping.function, self._function(funcname))
        grouping.regroup(groups, f"the merge at {line}")
        return [grouping.locate(group[0])[0] for group in groups]

    def signature(self, funcname: str | None = None) -> Signature:
        """A function's `inputs` and `outputs`, its symbolic `sizes`, and its tensors' `symids`."""
        return self._functions[self._name(funcname)].signature

    def graph(self, stage: str | None = None, funcname: str | None = None) -> str:
        """A function's graph as text, after the named pass. The default is the last."""
        name = self._name(funcname)
        graphs = self._functions[name].graphs
        stage = list(graphs)[-1] if stage is None else stage
        if not isinstance(stage, str) or stage not in graphs:
            raise ScheduleError(f"{name} has no stage {stage!r}; it has {', '.join(graphs)}")
        return show_graph(graphs[stage], name)

    def show_schedule_tree(
        self,
        funcname: str | None = None,
        symid: str | Tensor | None = None,
        *,
        around: str | Tensor | None = None,
        reach: int = 1,
        collapse: bool = True,
        spread: str | None = "auto",
        threads: int = 1,
    ) -> Digraph:
        """A picture of all functions' op-blocks, of one's, or of the loops of a symid's block.

        `around` a symid, it has that block and those up to `reach` edges before or after it.
        Without `collapse`, a large function's repeats are all drawn. Each block has the vPEs that
        `compile` gives it with this `spread` and these `threads`.
        """
        from opsched.viz.blocks import draw_blocks, draw_neighbourhood
        from opsched.viz.loops import draw_loops

        if symid is not None and around is not None:
            raise ScheduleError("a picture shows a symid's loops or what is around one, not both")
        if symid is not None:
            return draw_loops(self.blocks(funcname)[self._find(funcname, symid)])
        if around is not None:
            shown = self._planned(funcname, spread, threads)
            return draw_neighbourhood(shown, self._find(funcname, around), reach)
        names = self.functions if funcname is None else [funcname]
        return draw_blocks([self._planned(n, spread, threads) for n in names], collapse=collapse)

    def summary(
        self,
        funcname: str | None = None,
        *,
        around: str | Tensor | None = None,
        reach: int = 1,
        collapse: bool = True,
        spread: str | None = "auto",
        threads: int = 1,
    ) -> str:
        """What `show_schedule_tree` draws of the op-blocks, as a table with a line for each."""
        from opsched.viz.text import block_table

        names = self.functions if funcname is None and around is None else [self._name(funcname)]
        centre = None if around is None else self._find(funcname, around)
        return "\n\n".join(
            block_table(function, around=centre, reach=reach, collapse=collapse)
            for function in (self._planned(name, spread, threads) for name in names)
        )

    def _planned(self, funcname: str | None, spread: str | None, threads: int) -> Function:
        """A schedule that cannot be lowered yet is still shown, with the vPEs that it may use."""
        function = self._function(funcname)
        with suppress(*[ScheduleError] * (spread == "auto")):
            planned = planned_vpes(function, self.target, spread, thread_count(threads))
            return replace(function, planned=planned)
        return function

    def script(self, funcname: str | None = None) -> str:
        """The Python that gives a module called `mod` the steps of every function, or of one."""
        names = self.functions if funcname is None else [self._name(funcname)]
        groupings = {name: self._groupings[name] for name in names}
        parts = [grouping.script() for grouping in groupings.values()]
        for name, grouping in groupings.items():
            stepped = (handle for handle in grouping.handles.values() if handle.state.steps)
            parts += [script(handle.state, name, block_name(handle.initial)) for handle in stepped]
        return "\n".join(filter(None, parts))

    def copy(self) -> Self:
        """A module with the same functions and steps, which is scheduled on its own."""
        other = copy.copy(self)
        other._groupings = {name: own.copy() for name, own in self._groupings.items()}
        return other

    def tuned(self, store: str | os.PathLike[str], *, strategies: Sequence[Strategy] = ()) -> Self:
        """A copy whose automatic op-blocks take what `opsched.optimize` found for equal ones."""
        from opsched.api.records import apply_records

        other = self.copy()
        apply_records(other, Path(store), strategies)
        return other

    def retarget(self, target: Target) -> Module:
        """A new module with the same functions, for another target, and with no steps."""
        (first, function), *others = self._functions.items()
        module = Module(*function.given, name=first, target=target, fuse=self._fuse)
        module._aliases.update(self._aliases)
        for name, other in others:
            module.add_function(name, *other.given)
        return module

    def plain(self) -> Self:
        """A copy with the plain schedule, as a baseline. Its op-blocks and their places are these.

        Every stage is stored, in plain loops. A device takes one instruction's tile at a time.
        """
        module, line = self.copy(), users_line()
        for grouping in module._groupings.values():
            for handle in grouping.handles.values():
                placed = unscheduled(handle.initial, handle.state)
                handle.state = plain_schedule(replace(placed, picks=()), line)
        return module

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its definitions for `opsched.load_module`. Its steps are in `script()`."""
        save_file(Path(path), self._file())

    def _file(self) -> list[bytes]:
        functions: dict[str, Sides] = {name: f.given for name, f in self._functions.items()}
        target = saved_name(self.target), plain_parameters(self.target.parameters)
        return module_file(SavedModule(functions, *target, self._fuse))

    def compile(
        self,
        *,
        threads: int | None = None,
        auto: bool = True,
        state: Mapping[str, str] | None = None,
        winograd: bool = True,
        spread: str | None = "auto",
        tuning: str | os.PathLike[str] | None = None,
    ) -> Executable:
        """Builds every function. Without `auto`, a block with no steps stays as plain loops.

        `state` maps each output that the executable keeps to the input that it is in the next call.
        Without `winograd`, automatic schedules compute convolutions as direct sums. `spread` says
        how vPEs or threads share the work: "auto", "tiles", "barriers", "blocks", "pipeline", None.
        `tuning` is the store of `opsched.optimize`; see `tuned`.
        """
        own = self if tuning is None else self.tuned(tuning)
        functions = [own._function(name, winograd=winograd) for name in own._functions]
        defined = list(own._functions.values())
        count = thread_count(threads)
        program, _ = build_program(
            functions, defined, self.target, auto=auto, state=state, spread=spread, threads=count
        )
        return Executable(program, threads)

    def estimate(
        self,
        sizes: Mapping[str, int] | None = None,
        *,
        function: str | None = None,
        auto: bool = True,
        spread: str | None = "auto",
    ) -> Estimate:
        """The modelled costs that `compile().trace(...)` gives, with no inputs and no values.

        `sizes` has a number for each symbolic size, by its name.
        """
        from opsched.api.estimating import estimate

        name = self._name(function)
        both = self._function(name), self._functions[name]
        given = {} if sizes is None else sizes
        with rare_collection():
            return estimate(*both, self.target, given, auto=auto, spread=spread)

    def check(
        self,
        *inputs: object,
        function: str | None = None,
        tolerance: float | None = None,
        threads: int | None = None,
        auto: bool = True,
        winograd: bool = True,
        spread: str | None = None,
    ) -> Comparison:
        """Compiles and makes one call, comparing each op-block with the reference as it ends.

        The reference starts from that block's own inputs, so errors do not add up. Floats may be
        off by `tolerance` times their tensor's largest magnitude; the default depends on the type.
        With `spread`, blocks run as that plan's tasks, and are compared when the call has ended.
        """
        name = self._name(function)
        defined = self._functions[name]
        now = self._function(name, winograd=winograd)
        count, keeps = thread_count(threads), spread is not None
        program, (plan,) = build_program(
            [now], [defined], self.target, auto=auto, spread=spread, threads=count, keeps=keeps
        )
        at_end = [block.symids for block in self.blocks(name)] if keeps else None
        bound = Executable(program, threads)._function
        return compare(bound, plan, defined.blocks, inputs, tolerance, at_end)

    def export_block(
        self,
        folder: str | os.PathLike[str],
        symid: str | Tensor,
        *inputs: object,
        function: str | None = None,
        freestanding: bool = False,
        winograd: bool = True,
    ) -> Executable:
        """Exports a symid's op-block alone, with what it gets and gives in a call on `inputs`.

        Those are `input_N.npy` and `expected_N.npy`. It returns the block's own executable.
        """
        from opsched.api.excerpts import export_block

        name = self._name(function)
        now = self._function(name, winograd=winograd)
        place = now, self._functions[name], self._find(name, symid)
        return export_block(*place, self.target, inputs, Path(folder), freestanding=freestanding)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from opsched.viz.picture import notebook_display

        return notebook_display(self.show_schedule_tree)

    def __repr__(self) -> str:
        return f"<Module for {self.target.name}: {', '.join(self._functions)}>"
