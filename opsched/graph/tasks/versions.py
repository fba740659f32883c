"""Each op-block of a function as operators for each kind of vPE that may run it."""

from collections.abc import Callable, Sequence
from functools import partial

from opsched.auto.devices.placement import offload
from opsched.errors import ScheduleError
from opsched.graph.function import Block, Function
from opsched.graph.sharing import block_name
from opsched.graph.tasks.lending import Lender
from opsched.graph.tasks.operators import Cutting, Operator, operators_of, uncut, whole_operator
from opsched.graph.tasks.shares import Version
from opsched.lower.ir import Kernel
from opsched.lower.plan import ExternCall, Step
from opsched.progress import track
from opsched.schedule.refusal import refused
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import direction_of, for_vpe, placing, vpes_of
from opsched.vdevice import VDevice
from opsched.vdevice.kinds import kind_of, kinds

Lowering = Callable[[Sequence[int]], Sequence[Step]]
"""Lowers the blocks at these positions together, each to one step."""


class Versions:
    """A function that is to be spread in some `way`. Without `cuts`, only placements count.

    It `is_fixed` if there is nothing to choose: each block is one step, on one vPE.
    """

    def __init__(
        self, function: Function, device: VDevice, way: str | None, threads: int, *, cuts: bool
    ) -> None:
        self.function, self.device, self.way, self._threads = function, device, way, threads
        self.cuts = cuts and way not in (None, "blocks")
        self._lender = Lender()
        self._chooses = way is not None and (cuts or not device.is_accelerator)
        self._vpes = [self._allowed(block, cuts=cuts) for block in function.blocks]
        placed = not device.is_accelerator and any(vpes != (0,) for vpes in self._vpes)
        self.is_fixed = not placed and all(len(vpes) == 1 for vpes in self._vpes)

    def _allowed(self, block: Block, *, cuts: bool) -> tuple[int, ...]:
        if isinstance(block, ExternCall):
            return (0,)
        if self.device.is_accelerator:
            _check_able(block)
            return vpes_of(block) if self._chooses else (block.vpe,)
        if self._chooses and placing(block):
            return vpes_of(block)
        return tuple(range(self._threads)) if self._chooses and cuts else (0,)

    def of_blocks(self, lowering: Lowering) -> list[list[Version]]:
        """A CPU lowers in one piece what it does not cut. An accelerator first lowers the blocks
        that have one vPE, since the others must keep clear of their resident buffers."""
        blocks, found = self.function.blocks, dict[int, list[Version]]()
        free = {
            n: block
            for n, block in enumerate(blocks)
            if isinstance(block, Schedule) and len(self._vpes[n]) > 1
        }
        if not self.device.is_accelerator:
            for n, block in free.items():
                if operators := self._on_threads(block, self._vpes[n]):
                    found[n] = [Version(operators, self._vpes[n])]
            free = {}
        whole = [n for n in range(len(blocks)) if n not in found and n not in free]
        steps = lowering(whole)
        for n, step in zip(whole, steps, strict=True):
            found[n] = [Version([self._whole(blocks[n], step)], self._vpes[n])]
        reserved = _reserved(steps)
        for n in track("Cutting op-blocks", list(free)) if free else ():
            found[n] = self._by_kind(free[n], self._vpes[n], reserved)
        return [found[n] for n in range(len(blocks))]

    def _whole(self, block: Block, step: Step) -> Operator:
        if self.is_fixed or isinstance(block, ExternCall):
            return uncut(block, step, estimated=False)
        found = offload(block) if self.device.is_accelerator and block.is_automatic else None
        return uncut(found.schedule if found else block, step, found)

    def _on_threads(self, block: Schedule, vpes: tuple[int, ...]) -> list[Operator] | None:
        """Unless they have a fixed length, parallel loops share out better than tasks."""
        if not self.cuts or not (placing(block) or (self.way != "auto" and block.is_automatic)):
            return None
        operators = operators_of(block, Cutting(len(vpes), direction_of(block)))
        return _checked_cut(block, operators)

    def _by_kind(
        self, block: Schedule, vpes: tuple[int, ...], reserved: dict[int, dict[str, int]]
    ) -> list[Version]:
        found, parts = [], 1 if self.way == "pipeline" else len(vpes)
        numbers = kinds(self.device)
        for kind in dict.fromkeys(numbers[vpe] for vpe in vpes):
            own, kept = for_vpe(block, kind), tuple(reserved.get(kind, {}).items())
            cutting = Cutting(parts, direction_of(block), kept)
            alike = tuple(vpe for vpe in vpes if numbers[vpe] == kind)
            cut = partial(self._cut, cutting=cutting, vpe=alike[0])
            found.append(Version(self._lender.operators(own, (cutting, self.cuts), cut), alike))
        return found

    def _cut(self, block: Schedule, cutting: Cutting, vpe: int) -> list[Operator]:
        operators = _checked_cut(block, operators_of(block, cutting)) if self.cuts else None
        try:
            return operators or [whole_operator(block, cutting)]
        except ScheduleError as error:
            raise ScheduleError(f"on vPE {vpe}, {error}") from None


def _reserved(steps: Sequence[Step]) -> dict[int, dict[str, int]]:
    """By kind and memory, the most bytes that a vPE keeps for resident buffers."""
    found: dict[int, dict[str, int]] = {}
    for kernel in (step for step in steps if isinstance(step, Kernel)):
        own = found.setdefault(kind_of(kernel.device), {})
        own |= {name: max(size, own.get(name, 0)) for name, size in kernel.reserved.items()}
    return found


def _check_able(block: Schedule) -> None:
    """Refuses a placement that would silently move a device's work to a core."""
    step, numbers = placing(block), kinds(block.device)
    if step is None or not block.is_automatic or block.is_on_host or len(set(numbers)) == 1:
        return
    found = {kind: offload(for_vpe(block, kind)) for kind in dict.fromkeys(numbers)}
    able = [kind for kind, own in found.items() if any(s.requests for s in own.schedule.stages)]
    if able and not any(numbers[vpe] in able for vpe in vpes_of(block)):
        raise refused(
            f"run the op-block of {block_name(block)} on vPE {block.vpe}",
            step.line,
            found[numbers[block.vpe]].reason,
            f'vPE {able[0]}, or s.place("host") as well',
        )


def _checked_cut(block: Schedule, operators: list[Operator] | None) -> list[Operator] | None:
    step, along = placing(block), direction_of(block)
    if step and along and not any(_along(one, along) for one in (operators or ())[-1:]):
        why = (
            f"no outer loop of a fixed length above 1 runs along its {along}"
            if operators
            else "its stages must run together"
        )
        what = f"cut the op-block of {block_name(block)} along its {along}"
        raise refused(what, step.line, why, "another direction, or none")
    return operators


def _along(operator: Operator, along: str) -> list[int]:
    dimension = operator.dimensions.get(along)
    return [] if dimension is None else operator.loops_along(dimension)


def loops_to_cut(operator: Operator, along: str | None) -> tuple[int, ...]:
    """A copy that has no such direction, as a product's operand may not, is cut in any."""
    return tuple((_along(operator, along) if along else []) or range(len(operator.extents)))
