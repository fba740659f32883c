"""Making C for op-blocks: once for all that are equal, and through the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

from opsched.auto.devices.operators import operators_of
from opsched.auto.rules import auto_schedule
from opsched.dsl.tensor import Constant
from opsched.emit.driver import own_instructions
from opsched.emit.routine import Routine, emit_routine
from opsched.graph.fingerprint import Description, describe, describe_schedule
from opsched.graph.growth import Growing
from opsched.graph.links import apart, read_links, renaming, subjects_of, write_links
from opsched.lower.hollow import hollow_kernel
from opsched.lower.inspection import noting_answers
from opsched.lower.ir import instructions_in
from opsched.lower.pipeline import lower, settle
from opsched.lower.plan import RoutineCall
from opsched.progress import track
from opsched.runtime.cache import cached_record, fingerprint
from opsched.schedule.state import Schedule
from opsched.vdevice import VDevice


def effective(schedule: Schedule, *, auto: bool = True) -> Schedule:
    """What is lowered for a block: its own steps, or if it has none, the automatic ones."""
    return settle(auto_schedule(schedule) if auto and schedule.is_automatic else schedule)


def block_name(schedule: Schedule) -> str:
    return next(reversed(list(schedule.by_id)))


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """A block, and the name that its C would have. That is in a file of its own if `apart`."""

    block: Schedule
    symbol: str
    apart: bool
    growing: Growing


def may_share(schedule: Schedule) -> bool:
    """No key describes passes, or instructions other than the device's own. A whole operator's
    constants are laid out as it is lowered, with no recipe."""
    device, stages = schedule.device, schedule.stages
    if device.passes or device.unconstrained or any(stage.operator for stage in stages):
        return False
    if device.is_accelerator and operators_of(device):
        return False
    issued = {i for stage in stages for asked in stage.requests.values() for i in asked.candidates}
    return issued.issubset(device.instructions.values())


def share(
    blocks: Sequence[Candidate],
    defined: Sequence[Candidate],
    on_new: Callable[[Routine], None],
    *,
    auto: bool,
    hollow: bool,
) -> tuple[dict[Candidate, RoutineCall], list[Routine]]:
    """A call for each block that may be shared, and the routines that they call.

    A routine has the names of the first of the blocks as they were `defined` that is equal to
    its own. So it stays the same text when any of those that share it is rescheduled.
    """
    described = cache(describe_schedule)

    def kind(candidate: Candidate) -> tuple[object, ...]:
        own = described(candidate.block)
        return own.digest, candidate.apart, _rooms(candidate, own)

    lenders: dict[object, Candidate] = {}
    for candidate in (*defined, *blocks):
        lenders.setdefault(kind(candidate), candidate)
    sharers: dict[Candidate, list[Candidate]] = {}
    for candidate in blocks:
        lender = lenders[kind(candidate)]
        sharers.setdefault(lender, []).append(candidate)

    calls: dict[Candidate, RoutineCall] = {}
    routines = []
    lent = {lender.symbol for lender in defined if lender in sharers}
    for lender in track("Lowering op-blocks", sharers):
        model, own = described(lender.block), sharers[lender]
        if lender is own[0] and lender.symbol in lent:
            lender = replace(lender, symbol=f"{lender.symbol}__")
        texts = (model.names, model.labels, model.subjects, lender.symbol, kind(lender))
        make = partial(_routine, lender, model, on_new, auto=auto, hollow=hollow)
        if (device := _device_key(lender.block.device)) and model.lasting:
            key = fingerprint(model.digest, ascii(texts), device, auto, hollow)
            routine: Routine | None = cached_record(key, Routine | None, make)
        else:
            routine = make()
        if routine is not None:
            made = {c: _call(routine, model, c.block, described(c.block)) for c in own}
            calls |= {candidate: call for candidate, call in made.items() if call is not None}
            routines += [routine] * any(made.values())
    return calls, routines


@lru_cache(maxsize=16)
def _device_key(device: VDevice) -> str | None:
    """None if another process could not tell it from a device that differs."""
    own = describe(device)
    has_tables = any(isinstance(tensor.op, Constant) for tensor in own.tensors)
    return fingerprint(own.digest, ascii(own.labels)) if own.lasting and not has_tables else None


def _rooms(candidate: Candidate, description: Description) -> tuple[object, ...]:
    """Which of a block's tensors may have spare places, and which sizes tell of them."""
    rooms, sizes = candidate.growing.rooms, candidate.growing.sizes
    own = [(n, rooms[tensor]) for n, tensor in enumerate(description.tensors) if tensor in rooms]
    if not own:
        return ()
    known = [*candidate.block.sizes.values(), *sizes]
    return describe((known, own)).digest, *(size.name for size in sizes)


def _routine(
    lender: Candidate,
    model: Description,
    on_new: Callable[[Routine], None],
    *,
    auto: bool,
    hollow: bool,
) -> Routine | None:
    """None if the automatic schedule cannot be shared."""
    block = lender.block
    with noting_answers() as answers:
        settled = effective(apart(block, model), auto=auto)
        if not may_share(settled):
            return None
        (kernel,) = lower({block_name(settled): settled}, lender.growing.rooms)
    # An instruction may bring checks of its own, which a caller could not put in its words.
    if (called := {*instructions_in(kernel.body)}) and not (
        called.issubset(own_instructions(block.device)) and subjects_of(kernel) <= {*model.subjects}
    ):
        return None
    kernel = hollow_kernel(kernel) if hollow else kernel
    scratch = kernel.shared, kernel.per_thread
    links = write_links(block, model, list(kernel.arguments), scratch, answers)
    sizes = [*block.sizes.values(), *lender.growing.sizes]
    routine = emit_routine(kernel, lender.symbol, sizes, links, apart=lender.apart)
    on_new(routine)
    return routine


def _call(
    routine: Routine, model: Description, block: Schedule, own: Description
) -> RoutineCall | None:
    """None if the block's constants would have led to other C."""
    renamed = renaming(model, own)
    if (found := read_links(routine.links, block, own, renamed)) is None:
        return None
    (arguments, (shared, per_thread)), device = found, block.device
    issued = map(own_instructions(device).__getitem__, routine.instructions)
    subjects = zip(model.subjects, own.subjects, strict=True)
    return RoutineCall(
        routine.symbol,
        renamed(routine.name),
        arguments,
        shared,
        per_thread,
        renamed,
        {written: meant for written, meant in subjects if written != meant},
        tuple(issued) if device.is_accelerator else (),
        tuple(None if n is None else arguments[n] for n in routine.translated),
        routine.steered,
        routine.parallel,
    )
