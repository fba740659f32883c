"""A function's op-blocks as they are now grouped, with their handles."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

from opsched.api.schedule import OpSchedule
from opsched.auto.picking import check_values
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError, ScheduleError
from opsched.graph.blocks import describe_block
from opsched.graph.choices import graph_choices
from opsched.graph.function import Function, define_function
from opsched.graph.naming import did_you_mean
from opsched.graph.regrouping import regrouped
from opsched.graph.sharing import block_name
from opsched.schedule.refusal import quoted
from opsched.schedule.state import PLACE, Schedule, Value
from opsched.schedule.vpes import vpes_of
from opsched.vdevice import VDevice


class Grouping:
    """`function` has no steps on its blocks. `handles` and `positions` count those blocks."""

    def __init__(self, function: Function, aliases: Mapping[str, Tensor]) -> None:
        self._aliases, self.unpicked = aliases, function
        """The function before its graph's choices got values."""
        self._start(function)

    def _start(self, function: Function) -> None:
        self._first = {frozenset(b.by_id) for b in function.blocks if isinstance(b, Schedule)}
        self._take(function, {})

    def _take(self, function: Function, kept: Mapping[Schedule, OpSchedule]) -> None:
        self.function = function
        self.handles = {
            n: kept[block] if block in kept else OpSchedule(self, block)
            for n, block in enumerate(function.blocks)
            if isinstance(block, Schedule)
        }
        described = (describe_block(function.signature, block) for block in function.blocks)
        own = {symid: n for n, block in enumerate(described) for symid in block.symids}
        own |= {s: n for n, handle in self.handles.items() for s in handle.initial.by_id}
        self.positions = own | {a: own[b] for a, b in function.absorbed.items() if b in own}

    def copy(self) -> Self:
        """With handles of its own."""
        other = copy.copy(self)
        other._take(self.function, {})
        for n, handle in self.handles.items():
            other.handles[n].state = handle.state
        return other

    def choose(self, values: Mapping[str, Value], device: VDevice, cause: str) -> None:
        """Defines the function again, with these values. All handles go stale for this `cause`."""
        first, choices = self.unpicked, graph_choices(self.unpicked.graphs, device)
        check_values(values, choices)
        wanted = {**self.function.picks, **values}
        picks = {name: value for name, value in wanted.items() if value != choices[name].default}
        if picks == self.function.picks:
            return
        if any(h.state.steps or self.is_regrouped(h.initial) for h in self.handles.values()):
            raise RefusalError("its op-blocks have steps, which would be lost", "this step first")
        name, fuse = first.signature.name, len(first.graphs) > 1
        function = define_function(name, *first.given, device, fuse=fuse, picks=picks)
        for handle in self.handles.values():
            handle.retire(cause)
        self._start(function)

    def scheduled(self, *, winograd: bool = True) -> Function:
        """With the steps of each block."""
        states = {n: handle.state for n, handle in self.handles.items()}
        if not winograd:
            states = {n: replace(state, winograd=False) for n, state in states.items()}
        blocks = (states.get(n, block) for n, block in enumerate(self.function.blocks))
        return replace(self.function, blocks=tuple(blocks))

    @property
    def is_untouched(self) -> bool:
        """Whether it has no steps, on its graph or on any block."""
        return not self.script() and not any(h.state.steps for h in self.handles.values())

    def _symid(self, key: object) -> object:
        """Of a tensor of the function as it was defined, or of an alias. Else the key itself."""
        is_other = isinstance(key, str) and key not in self.positions
        wanted = self._aliases.get(str(key), key) if is_other else key
        symids = self.function.signature.symids
        return symids.get(unfenced(wanted), key) if isinstance(wanted, Tensor) else wanted

    def position(self, key: object) -> int:
        """Of the block that holds a tensor, which a step may have added."""
        signature, wanted = self.function.signature, self._symid(key)
        if isinstance(wanted, str) and wanted in self.positions:
            return self.positions[wanted]
        blocks = [describe_block(signature, block) for block in self.scheduled().blocks]
        for n, handle in self.handles.items():
            state = handle.state
            own = state.symids.get(unfenced(wanted)) if isinstance(wanted, Tensor) else wanted
            if own in (*blocks[n].symids, *state.by_id):
                return n
        given = wanted in signature.symids.values()
        problem = "is an input or a constant, not a stage, of" if given else "is not a tensor of"
        hint = did_you_mean(wanted, (symid for block in blocks for symid in block.symids))
        raise ScheduleError(f"{key!r} {problem} {signature.name}\n  try: {hint}")

    def locate(self, symid: object) -> tuple[OpSchedule, str]:
        """The handle and the id of the stage that was defined to hold a tensor."""
        wanted = self._symid(symid)
        if not isinstance(wanted, str) or wanted not in self.positions:
            why = f"{symid!r} is not a stage of {self.function.signature.name}, as it was defined"
            raise RefusalError(why, did_you_mean(wanted, self.positions))
        if (handle := self.handles.get(self.positions[wanted])) is None:
            why = f"{wanted} is an extern stage, which is always an op-block of its own"
            raise RefusalError(why, "only blocks on one side of it")
        stage = handle.initial.stage_of(self.function.absorbed.get(wanted, wanted))
        assert stage is not None
        return handle, stage.id

    def regroup(
        self, groups: Sequence[Collection[str]], cause: str, heir: OpSchedule | None = None
    ) -> None:
        """Handles of blocks that change go stale for this `cause`, except for the `heir`."""
        function = regrouped(self.function, groups)
        blocks, before = set(function.blocks), {h.initial: h for h in self.handles.values()}
        gone = [handle for block, handle in before.items() if block not in blocks]
        for handle in gone:
            if any(step.primitive != PLACE for step in handle.state.steps):
                raise RefusalError(
                    f"the op-block of {block_name(handle.initial)} has steps, which would be lost",
                    "this before any other step, or after s.reset()",
                )
        states = {symid: handle.state for handle in gone for symid in handle.initial.by_id}
        placed = {
            block: _placed_like(block, [states[symid] for symid in block.by_id])
            for block in function.blocks
            if isinstance(block, Schedule) and block not in before
        }
        for block in placed:
            if heir is not None and heir.initial.by_id.keys() < block.by_id.keys():
                heir.initial, before[block] = block, heir
        for handle in gone:
            if handle is not heir:
                handle.retire(cause)
        self._take(function, before)
        for handle in self.handles.values():
            handle.state = placed.get(handle.initial, handle.state)

    def is_regrouped(self, block: Schedule) -> bool:
        return frozenset(block.by_id) not in self._first

    def script(self) -> str:
        """The Python that gives this function of a module called `mod` these op-blocks."""
        name, picks = quoted(self.function.signature.name), self.function.picks
        lines = "".join(f"    [{', '.join(map(quoted, group))}],\n" for group in self.groups)
        chosen = f"mod.choose({dict(picks)!r}, {name})\n" if picks else ""
        return chosen + (lines and f"mod.regroup({name}, [\n{lines}])\n")

    @property
    def groups(self) -> list[list[str]]:
        """The stages of each op-block that a merge or a split made."""
        blocks = (handle.initial for handle in self.handles.values())
        return [list(block.by_id) for block in blocks if self.is_regrouped(block)]


def _placed_like(block: Schedule, sources: Sequence[Schedule]) -> Schedule:
    """A new block runs where those did that its stages come from."""
    first = sources[0]
    for other in dict.fromkeys(sources):
        if (vpes_of(other), other.is_on_host) != (vpes_of(first), first.is_on_host):
            names = f"{block_name(first)} and {block_name(other)}"
            raise RefusalError(
                f"the op-blocks of {names} have different places",
                "the same s.place(...) for both, or s.reset()",
            )
    placed = replace(block, device=first.device, steps=first.steps, vpe=first.vpe)
    return placed if first.steps else block
