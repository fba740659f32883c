"""The passes from a schedule to the loop IR that is printed as C, in order."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from opsched.collector import rare_collection
from opsched.dsl.tensor import Tensor
from opsched.errors import ScheduleError
from opsched.lower import ir
from opsched.lower.appending import Room, with_room
from opsched.lower.constants import fold_constants
from opsched.lower.distributing import distribute
from opsched.lower.double_buffer import double_buffer
from opsched.lower.edges import specialize_edges
from opsched.lower.fences import place_fences
from opsched.lower.fission import cut_long_chains
from opsched.lower.flatten import flatten
from opsched.lower.half_sums import widen_half_sums
from opsched.lower.hoisting import hoist_divisions
from opsched.lower.host_work import count_host_work
from opsched.lower.inlining import inline_stages
from opsched.lower.ir import Kernel
from opsched.lower.legalize import legalizer
from opsched.lower.memory import plan_memory, reserve
from opsched.lower.nests import build_nests
from opsched.lower.operand_layouts import lay_out_operands
from opsched.lower.operators import match_operators
from opsched.lower.provenance import note_iterations
from opsched.lower.registers import promote_to_registers
from opsched.lower.residents import keeps_residents
from opsched.lower.stationary import keep_operands
from opsched.lower.tails import split_tails
from opsched.lower.tensorize import tensorize
from opsched.lower.threads import assign_threads, join_parallel_loops
from opsched.lower.tidy import tidy, tidy_keeping_loops
from opsched.lower.tokens import place_tokens
from opsched.lower.unguard import unguard
from opsched.lower.unroll import unroll
from opsched.lower.vectorize import vectorize
from opsched.lower.verify import verify
from opsched.schedule.state import Schedule


def legalize(kernel: Kernel) -> Kernel:
    return replace(kernel, body=ir.map_expressions(kernel.body, legalizer()))


Pass = Callable[[Kernel], Kernel]

PASSES: dict[str, tuple[Pass, ...]] = {
    "nests": (tidy_keeping_loops,),
    "tensorize": (tensorize, tidy_keeping_loops, assign_threads, note_iterations),
    "flatten": (flatten, distribute),
    "double_buffer": (double_buffer, tidy, keep_operands, count_host_work),
    "tails": (split_tails, tidy, specialize_edges),
    "vectorize": (vectorize,),
    "unroll": (unroll, tidy),
    "registers": (promote_to_registers,),
    "memory": (plan_memory, place_fences),
    "tokens": (place_tokens,),
    "legalize": (hoist_divisions, join_parallel_loops, legalize, cut_long_chains),
}


# The automatic rules lower a block to see that it fits, and the build then finds that work done.
_settled: WeakKeyDictionary[Schedule, Schedule] = WeakKeyDictionary()
_lowered: WeakKeyDictionary[Schedule, Kernel] = WeakKeyDictionary()


def settle(schedule: Schedule) -> Schedule:
    """What is left to run after inlining, matching whole operators and folding constants."""
    if schedule not in _settled:
        matched = match_operators(inline_stages(schedule))
        settled = lay_out_operands(unguard(fold_constants(widen_half_sums(matched))))
        _settled[schedule] = settled.noting(facts=schedule.facts.afresh())
    return _settled[schedule]


def lower_stepwise(kernel: Kernel) -> dict[str, Kernel]:
    """The kernel after each pass. A target's own passes run after the one that they name."""
    added, after = kernel.device.passes, {}
    for title in added.keys() - PASSES.keys():
        raise ScheduleError(
            f"{kernel.device.name} adds passes after {title!r}; the passes are {', '.join(PASSES)}"
        )
    tidied: dict[Pass, Kernel] = {}
    for title, passes in PASSES.items():
        for run in (*passes, *added.get(title, ())):
            if run not in (tidy, tidy_keeping_loops):
                kernel = run(kernel)
            elif kernel is not tidied.get(run):
                kernel = tidied[run] = run(kernel)
        after[title] = kernel
        if title in added:
            _verify_last(after)
    _verify_last(after)
    return after


def _verify_last(after: Mapping[str, Kernel]) -> None:
    """A fault is blamed on the first pass after which there is one."""
    title = next(reversed(list(after)))
    try:
        verify(after[title], title)
    except AssertionError:
        for title, kernel in after.items():
            verify(kernel, title)
        raise


def first_kernels(blocks: Mapping[str, Schedule]) -> list[Kernel]:
    """The nests of a function's settled blocks, by name, with room kept for what stays on chip."""
    kernels = [replace(build_nests(block, name), vpe=block.vpe) for name, block in blocks.items()]
    vpes = [kernel.vpe for kernel in kernels]
    reserved = {n: iter(reserve([k for k in kernels if k.vpe == n])) for n in sorted(set(vpes))}
    return [next(reserved[n]) for n in vpes]


@rare_collection()
def lower(
    blocks: Mapping[str, Schedule], rooms: Mapping[Tensor, Room] | None = None
) -> list[Kernel]:
    if not rooms and not any(map(keeps_residents, blocks.values())):
        return [replace(_alone(block, name), name=name) for name, block in blocks.items()]
    return [finished(with_room(kernel, rooms or {})) for kernel in first_kernels(blocks)]


def _alone(block: Schedule, name: str) -> Kernel:
    if block not in _lowered:
        _lowered[block] = finished(*first_kernels({name: block}))
    return _lowered[block]


def finished(kernel: Kernel) -> Kernel:
    """From a block's first nests."""
    return list(lower_stepwise(kernel).values())[-1]
