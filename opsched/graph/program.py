"""From a module's functions to the program that the runtime builds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from opsched.collector import rare_collection
from opsched.dsl import index as ix
from opsched.dsl.index import Var
from opsched.dsl.sizes import Solution
from opsched.dsl.tensor import CFunction, Tensor
from opsched.emit.driver import driver_names, own_instructions
from opsched.emit.module import Symbols, arguments_of, emit_module, instructions_of, routine_file
from opsched.emit.program import Program
from opsched.emit.routine import Routine
from opsched.graph.blocks import describe_block
from opsched.graph.function import Function
from opsched.graph.growth import Growing, find_growth
from opsched.graph.sharing import Candidate, block_name, effective, may_share, share
from opsched.graph.signature import unique_names
from opsched.graph.tasks.planning import Order, check_way, order_of
from opsched.graph.tasks.versions import Versions
from opsched.graph.waits import Ordering
from opsched.graph.weights import Weights
from opsched.graph.work import work_of
from opsched.graph.workspace import lay_out
from opsched.lower.appending import Room
from opsched.lower.hollow import hollow_steps
from opsched.lower.pipeline import lower
from opsched.lower.plan import ExternCall, FunctionPlan, RoutineCall, Step, carriers, tensors_of
from opsched.lower.residents import keeps_residents
from opsched.runtime.library import Precompiler
from opsched.runtime.state import checked_state
from opsched.schedule.state import Schedule
from opsched.vdevice import VDevice


@rare_collection()
def build_program(
    functions: Sequence[Function],
    defined: Sequence[Function],
    device: VDevice,
    *,
    auto: bool,
    state: Mapping[str, str] | None = None,
    spread: str | None = None,
    threads: int = 1,
    hollow: bool = False,
    packs: bool = True,
    keeps: bool = False,
) -> tuple[Program, list[FunctionPlan]]:
    """`defined` are the same functions before any step was applied to their blocks.

    Unless they are `spread` over vPEs, or a CPU's `threads`, each step of a plan is one op-block.
    A `hollow` program only issues its instructions: it has no weights, and computes nothing. One
    that `keeps` its tensors still has them all when a call ends. Unless it `packs` its weights, a
    program is only for reading its code.
    """
    check_way(spread)
    signatures = [function.signature for function in functions]
    inputs = [argument for s in signatures for argument in arguments_of(s.inputs, s.symids)]
    outputs = [argument for s in signatures for argument in arguments_of(s.outputs, s.symids)]
    kept = checked_state({} if state is None else state, inputs, outputs)
    externs = [b.op.function for f in functions for b in f.blocks if isinstance(b, ExternCall)]
    symbols = Symbols(
        [function.signature.name for function in functions],
        [
            *(function.name for function in externs if isinstance(function, CFunction)),
            *(driver_names(device, own_instructions(device)).values() if device.vpes else ()),
        ],
    )
    named = [
        [
            symbols.block(f.signature.name, block_name(b)) if isinstance(b, Schedule) else ""
            for b in f.blocks
        ]
        for f in defined
    ]
    growing = [find_growth(function, kept) for function in functions]
    versions = [
        Versions(function, device, spread, threads, cuts=auto and not own.rooms)
        for function, own in zip(functions, growing, strict=True)
    ]
    sharing = [n for n, own in enumerate(versions) if _has_own_blocks(own)]
    now, before = (_candidates(listed, sharing, named, growing) for listed in (functions, defined))
    strict = any(graph.strict for function in defined for graph in function.graphs.values())
    with Precompiler(exact=strict) as compiler:

        def start(routine: Routine) -> None:
            if routine.apart and packs:
                compiler.start(*routine_file(routine, device))

        calls, routines = share(
            list(now.values()), list(before.values()), start, auto=auto, hollow=hollow
        )
        steps = []
        for n, own in enumerate(versions):
            shared = {k: calls[block] for (m, k), block in now.items() if m == n and block in calls}
            lowering = partial(_steps, own.function, shared, growing[n].rooms, auto=auto)
            order = order_of(own, lowering)
            steps.append(replace(order, places={}) if keeps else order)
        called = {s.symbol for order in steps for s in order.steps if isinstance(s, RoutineCall)}
        routines = [routine for routine in routines if routine.symbol in called]
        if hollow:
            steps = [replace(order, steps=hollow_steps(order.steps)) for order in steps]
        used = (tensor for listed in steps for step in listed.steps for tensor in tensors_of(step))
        weights = Weights(used, device.dram_alignment)
        plan = partial(_plan, weights=weights.offsets, align=device.dram_alignment, keeps=keeps)
        plans = [
            plan(_with_sizes(function, own.sizes), listed)
            for function, listed, own in zip(functions, steps, growing, strict=True)
        ]
        code = structs.replace(
            emit_module(plans, routines, symbols, device), state=kept, strict=strict
        )
        works = (work_of(function) if device.is_accelerator else () for function in functions)
        entries = tuple(
            structs.replace(entry, growing=own.arguments, work=work)
            for entry, own, work in zip(code.entries, growing, works, strict=True)
        )
        code = structs.replace(code, entries=entries)
        compiler.start_rest(code)
        packed = np.empty(0, np.uint8) if hollow or not packs else weights.pack()
    callbacks = tuple(function for function in externs if not isinstance(function, CFunction))
    return Program(code, packed, callbacks, device, instructions_of(plans)), plans


def _has_own_blocks(versions: Versions) -> bool:
    """Whether no block's C depends on another's: through what stays on chip, or through signals."""
    blocks = [block for block in versions.function.blocks if isinstance(block, Schedule)]
    alone = versions.is_fixed and not any(block.vpe or keeps_residents(block) for block in blocks)
    return alone or not versions.device.is_accelerator


def _candidates(
    functions: Sequence[Function],
    chosen: Sequence[int],
    named: Sequence[Sequence[str]],
    growing: Sequence[Growing],
) -> dict[tuple[int, int], Candidate]:
    """By the positions of function and block. Starting the C compiler takes as long as compiling a
    small block, so a function's only block has no file of its own. Nor has an accelerator's."""
    return {
        (n, k): Candidate(block, named[n][k], len(blocks) > 1 and not block.device.vpes, growing[n])
        for n, blocks in ((n, functions[n].blocks) for n in chosen)
        for k, block in enumerate(blocks)
        if isinstance(block, Schedule) and may_share(block)
    }


def _steps(
    function: Function,
    shared: Mapping[int, RoutineCall],
    rooms: Mapping[Tensor, Room],
    positions: Sequence[int],
    *,
    auto: bool,
) -> list[Step]:
    """Of the blocks at these positions. Those that call no routine are lowered together."""
    steps = [shared.get(n, function.blocks[n]) for n in positions]
    settled = [effective(step, auto=auto) for step in steps if isinstance(step, Schedule)]
    kernels = iter(lower({block_name(block): block for block in settled}, rooms))
    return [next(kernels) if isinstance(step, Schedule) else step for step in steps]


def _with_sizes(function: Function, more: Sequence[Var]) -> Function:
    """With further sizes, which its plan sets to 0."""
    old = function.signature
    sizes = unique_names([*old.sizes.values(), *more])
    solutions = (*old.solutions, *(Solution(size, ix.ZERO) for size in more))
    return replace(function, signature=replace(old, sizes=sizes, solutions=solutions))


def _plan(
    function: Function, order: Order, weights: Mapping[Tensor, int], align: int, *, keeps: bool
) -> FunctionPlan:
    signature, steps = function.signature, order.steps
    own = {t: weights[t] for step in steps for t in tensors_of(step) if t in weights}
    vpes = [step.vpe for step in steps]
    ordering = Ordering(vpes, order.sources, order.barriers, carriers(order.company))
    outside = {*signature.inputs, *signature.outputs, *own}
    space = lay_out(order, ordering, outside, align, keeps=keeps)
    symids = [describe_block(signature, block).symids for block in function.blocks]
    return FunctionPlan(
        signature,
        tuple(steps),
        tuple(symids[n] for n in order.blocks),
        own,
        space.between,
        space.scratch,
        ordering.waits,
        order.barriers,
        order.company,
        space.items,
    )


def planned_vpes(
    function: Function, device: VDevice, spread: str | None, threads: int
) -> dict[int, tuple[int, ...]]:
    """By the position of each block, those that a plan gives its tasks. There may be no choice."""
    check_way(spread)
    versions = Versions(function, device, spread, threads, cuts=True)
    if versions.is_fixed:
        return {}
    order = order_of(versions, partial(_steps, function, {}, {}, auto=True))
    found: dict[int, set[int]] = {}
    for position, step in zip(order.blocks, order.steps, strict=True):
        found.setdefault(position, set()).add(step.vpe)
    return {position: tuple(sorted(vpes)) for position, vpes in found.items()}
