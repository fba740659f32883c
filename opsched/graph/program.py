"""From a module's functions to the program that the runtime builds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from opsched.collector import rare_collection
from opsched.dsl import index as ix
from opsched.dsl.index import Index, Var
from opsched.dsl.sizes import Solution
from opsched.dsl.tensor import CFunction, Tensor
from opsched.emit.driver import driver_names, own_instructions
from opsched.emit.module import Symbols, arguments_of, emit_module, instructions_of, routine_file
from opsched.emit.program import Program
from opsched.emit.routine import Routine
from opsched.graph.function import Function
from opsched.graph.growth import Growing, find_growth
from opsched.graph.sharing import Candidate, block_name, effective, may_share, share
from opsched.graph.signature import unique_names
from opsched.graph.tasks.planning import Order, as_placed, check_way, has_choices, spread_function
from opsched.graph.waits import waits
from opsched.graph.weights import Weights
from opsched.graph.work import work_of
from opsched.lower.arena import Claim, pack
from opsched.lower.hollow import hollow_steps
from opsched.lower.pipeline import lower
from opsched.lower.plan import ExternCall, FunctionPlan, RoutineCall, Step, tensors_of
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
    hollow: bool = False,
    packs: bool = True,
) -> tuple[Program, list[FunctionPlan]]:
    """`defined` are the same functions before any step was applied to their blocks.

    Unless they are `spread` over vPEs, each step of a plan is one op-block. A `hollow` program
    only issues its instructions: it has no weights, and computes nothing. Unless it `packs` its
    weights, a program is only for reading its code.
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
    spreads = [
        bool(auto and spread and has_choices(function) and not own.rooms)
        for function, own in zip(functions, growing, strict=True)
    ]
    sharing = [n for n, f in enumerate(functions) if not spreads[n] and _has_own_blocks(f)]
    now, before = (_candidates(listed, sharing, named, growing) for listed in (functions, defined))
    strict = any(graph.strict for function in defined for graph in function.graphs.values())
    with Precompiler(exact=strict) as compiler:

        def start(routine: Routine) -> None:
            if routine.apart and packs:
                compiler.start(*routine_file(routine, device))

        calls, routines = share(
            list(now.values()), list(before.values()), start, auto=auto, hollow=hollow
        )
        shared = {place: calls[block] for place, block in now.items() if block in calls}
        steps = [
            spread_function(f, spread)
            if spread and spreads[n]
            else as_placed(f, _steps(f, n, shared, growing[n], auto=auto))
            for n, f in enumerate(functions)
        ]
        if hollow:
            steps = [replace(order, steps=hollow_steps(order.steps)) for order in steps]
        used = (tensor for listed in steps for step in listed.steps for tensor in tensors_of(step))
        weights = Weights(used, device.dram_alignment)
        plans = [
            _plan(_with_sizes(function, own.sizes), listed, weights.offsets, device.dram_alignment)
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


def _has_own_blocks(function: Function) -> bool:
    """Whether no block's C depends on another's: through what stays on chip, or through signals."""
    blocks = [block for block in function.blocks if isinstance(block, Schedule)]
    return not any(block.vpe or keeps_residents(block) for block in blocks)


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
    n: int,
    shared: Mapping[tuple[int, int], RoutineCall],
    growing: Growing,
    *,
    auto: bool,
) -> list[Step]:
    """Of the n-th function. Blocks that call no routine are lowered together."""
    steps = [shared.get((n, k), block) for k, block in enumerate(function.blocks)]
    settled = [effective(step, auto=auto) for step in steps if isinstance(step, Schedule)]
    kernels = iter(lower({block_name(block): block for block in settled}, growing.rooms))
    return [next(kernels) if isinstance(step, Schedule) else step for step in steps]


def _with_sizes(function: Function, more: Sequence[Var]) -> Function:
    """With further sizes, which its plan sets to 0."""
    old = function.signature
    sizes = unique_names([*old.sizes.values(), *more])
    solutions = (*old.solutions, *(Solution(size, ix.ZERO) for size in more))
    return replace(function, signature=replace(old, sizes=sizes, solutions=solutions))


def _plan(
    function: Function, order: Order, weights: Mapping[Tensor, int], align: int
) -> FunctionPlan:
    signature, steps = function.signature, order.steps
    times: dict[Tensor, list[int]] = {}
    for n, step in enumerate(steps):
        for tensor in tensors_of(step):
            times.setdefault(tensor, []).append(n)
    own = {tensor: weights[tensor] for tensor in times if tensor in weights}
    given, results = {*signature.inputs, *own}, {*signature.outputs}
    made = {tensor: used for tensor, used in times.items() if tensor not in given}
    passed = {tensor: used for tensor, used in made.items() if tensor not in results}
    awaited = waits([step.vpe for step in steps], order.sources)
    between, scratch = _workspace(steps, passed, align)
    symids = tuple(order.symids)
    return FunctionPlan(
        signature, tuple(steps), symids, own, between, scratch, awaited, order.barriers
    )


def _workspace(
    steps: Sequence[Step], times: Mapping[Tensor, Sequence[int]], align: int
) -> tuple[dict[Tensor, Index], dict[int, Index]]:
    """Where each tensor and each vPE's scratch lies. No bytes are reused across vPEs, since that
    would make one wait for another."""
    groups: dict[int | None, dict[Tensor, Claim]] = {}
    for tensor, used in times.items():
        vpe, *others = {steps[n].vpe for n in used}
        first, last = (0, len(steps)) if others else (used[0], used[-1])
        groups.setdefault(None if others else vpe, {})[tensor] = Claim(tensor.bytes, first, last)
    between: dict[Tensor, Index] = {}
    scratch, end = {}, ix.ZERO
    for claims in groups.values():
        offsets, size = pack(claims, align)
        between |= {tensor: end + offset for tensor, offset in offsets.items()}
        end += ix.ceildiv(size, align) * align
    needs: dict[int, set[Index]] = {}
    for step in steps:
        needs.setdefault(step.vpe, set()).add(
            ix.ZERO if isinstance(step, ExternCall) else step.shared
        )
    for vpe in sorted(needs):
        scratch[vpe] = end
        end += ix.ceildiv(ix.maximum(0, *needs[vpe]), align) * align
    return between, scratch
