"""Making C for the op-blocks of a CPU: once for all that are equal, and through the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from opsched.auto.rules import auto_schedule
from opsched.dsl.expr import Apply, walk
from opsched.dsl.tensor import Constant, Tensor, operations_of
from opsched.emit.routine import Routine, emit_routine
from opsched.graph.fingerprint import Description, describe, describe_schedule
from opsched.graph.growth import Growing
from opsched.graph.naming import with_new_stem
from opsched.lower.constants import Folded
from opsched.lower.pipeline import lower, settle
from opsched.lower.plan import RoutineCall
from opsched.progress import track
from opsched.runtime.cache import cached_record, fingerprint
from opsched.schedule.state import Schedule
from opsched.vdevice import Instruction, storage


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
    """No key describes passes, or instructions other than the processor's own."""
    device, stages = schedule.device, schedule.stages
    if device.is_accelerator or device.passes or any(stage.operator for stage in stages):
        return False
    issued = {i for stage in stages for asked in stage.requests.values() for i in asked.candidates}
    return all(map(_ignores_weights, issued)) and issued.issubset(device.processor.instructions)


def _ignores_weights(item: Instruction) -> bool:
    """Where an instruction takes only some bits of a value, lowering checks the constants."""
    values = (value for _, meaning in item.stages for value in meaning.values)
    return not any(isinstance(part, Apply) and part.op == "and" for part in walk(*values))


def share(
    blocks: Sequence[Candidate],
    defined: Sequence[Candidate],
    on_new: Callable[[Routine], None],
    *,
    auto: bool,
) -> tuple[dict[Candidate, RoutineCall], list[Routine]]:
    """A call for each block that may be shared, and the routines that they call.

    A routine has the names of the first of the blocks as they were `defined` that is equal to
    its own. So it stays the same text when any of those that share it is rescheduled.
    """
    described, device = cache(describe_schedule), cache(describe)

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
        key = fingerprint(model.digest, ascii(texts), device(lender.block.device).digest, auto)
        generate = partial(_routine, lender, model, on_new, auto=auto)
        routine: Routine | None = cached_record(key, Routine | None, generate)
        if routine is not None:
            routines.append(routine)
            calls |= {c: _call(routine, model, c.block, described(c.block)) for c in own}
    return calls, routines


def _rooms(candidate: Candidate, description: Description) -> tuple[object, ...]:
    """Which of a block's tensors may have spare places, and which sizes tell of them."""
    rooms, sizes = candidate.growing.rooms, candidate.growing.sizes
    own = [(n, rooms[tensor]) for n, tensor in enumerate(description.tensors) if tensor in rooms]
    if not own:
        return ()
    known = [*candidate.block.sizes.values(), *sizes]
    return describe((known, own)).digest, *(size.name for size in sizes)


def _outside(block: Schedule, description: Description) -> list[object]:
    """What the links of a routine refer to, and each block has its own of."""
    ports = {*block.inputs, *block.results}
    tensors = [tensor for tensor in description.tensors if tensor in ports]
    return [*block.sizes.values(), *tensors, *description.subjects]


def _routine(
    lender: Candidate, model: Description, on_new: Callable[[Routine], None], *, auto: bool
) -> Routine | None:
    """None if the automatic schedule cannot be shared."""
    block = lender.block
    # Steps copy the symids, which would take time in proportion to the whole function.
    own = {t: block.symids[t] for t in (*model.tensors, *block.producers) if t in block.symids}
    settled = effective(replace(block, symids=own), auto=auto)
    if not may_share(settled):
        return None
    (kernel,) = lower({block_name(settled): settled}, lender.growing.rooms)
    arguments = [t.op.recipe if isinstance(t.op, Folded) else t for t in kernel.arguments]
    folded = operations_of(arguments, (*block.inputs, *block.results))
    links = storage.encode(
        (arguments, kernel.shared, kernel.per_thread), _outside(block, model), folded
    )
    sizes = [*block.sizes.values(), *lender.growing.sizes]
    routine = emit_routine(kernel, lender.symbol, sizes, links, apart=lender.apart)
    on_new(routine)
    return routine


def _call(routine: Routine, model: Description, block: Schedule, own: Description) -> RoutineCall:
    arguments, shared, per_thread = storage.decode(routine.links, _outside(block, own))
    renamed = partial(with_new_stem, dict(zip(model.names, own.names, strict=True)))
    ports = {*block.inputs, *block.results}

    def argument(tensor: Tensor) -> Tensor:
        if tensor in ports or isinstance(tensor.op, Constant):
            return tensor
        return Folded(tensor, renamed(tensor.name)).outputs[0]

    subjects = zip(model.subjects, own.subjects, strict=True)
    return RoutineCall(
        routine.symbol,
        renamed(routine.name),
        tuple(map(argument, arguments)),
        shared,
        per_thread,
        renamed,
        {written: meant for written, meant in subjects if written != meant},
    )
