"""The automatic schedule on an accelerator: what runs on the device, what on the host, and why."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from weakref import WeakKeyDictionary

from opsched.auto import access
from opsched.auto.devices.chains import Chainer, Chains
from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.offloading import Offload, inline_on_host, with_tilings
from opsched.auto.devices.operators import choose_operators
from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.pooling import cuts, pooler_of, schedule_pooling, serial_cycles
from opsched.auto.devices.rewriting import (
    as_matrices,
    blocked_stages,
    find_layers,
    in_blocks,
    lacking_instructions,
)
from opsched.auto.devices.tile_search import best_tilings, plain_tiling
from opsched.auto.devices.tiling import Tiling
from opsched.auto.writer import Writer
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError, ScheduleError
from opsched.lower.ir import Kernel
from opsched.lower.pipeline import lower, settle
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import vpes_of

_ATTEMPTS = 4
_CHOSEN = "the host was chosen for it"


_decided: WeakKeyDictionary[Schedule, Offload] = WeakKeyDictionary()


def offload(schedule: Schedule, line: str = "") -> Offload:
    """Takes a block that has no step on its stages."""
    if line:
        return _offload(schedule, line)
    if schedule not in _decided:
        _decided[schedule] = _offload(replace(schedule), line)
    return _decided[schedule]


def plain_offload(schedule: Schedule, line: str) -> Offload:
    """The same placement, with every stage stored and one instruction's tile at a time."""
    return _offload(schedule, line, plain=True)


def _offload(schedule: Schedule, line: str, *, plain: bool = False) -> Offload:
    on_host = partial(_on_host, schedule, line, plain=plain)
    if schedule.is_on_host:
        return on_host('place("host") was called')
    if schedule.device.unconstrained:
        return on_host("the device has no instructions of its own")
    if lacking := lacking_instructions(schedule):
        return on_host(f"its vPE lacks {', '.join(lacking)}")
    choose = Writer(schedule, line).choose
    is_wanted = partial(choose, schedule.stages[-1].id, "device", "operator", "placement", True)
    if (found := _with_operators(schedule, line, plain=plain)) is not None:
        return found if is_wanted() else on_host(_CHOSEN)
    layers, reasons = find_layers(schedule)
    blocked = in_blocks(schedule, layers, line) if layers else schedule
    if not blocked_stages(blocked):
        hosted = on_host(next(iter(reasons.values()), "it has nothing to compute in a call"))
        pooled = _with_pooling(schedule, hosted, reasons, line, plain=plain)
        return pooled if pooled.schedule is hosted.schedule or is_wanted() else on_host(_CHOSEN)
    if not is_wanted():
        return on_host(_CHOSEN)
    left = (why for t, why in reasons.items() if schedule.producers[t].definition.combiner)
    chained, notes = (None, []) if plain else _chains_or_note(blocked, line)
    notes = [*islice(left, 1), *notes]
    if chained is not None:
        return replace(chained, reason="; but ".join([chained.reason, *notes]))
    problem = "no tile of it fits the memories"
    for attempt in range(_ATTEMPTS):
        try:
            found = with_tilings(
                blocked,
                partial(_plain_choice if plain else _choice, attempt),
                line,
                inline=not plain,
                early=not (plain or attempt) and len(vpes_of(blocked)) == 1,
            )
            _try_lowering(found)
        except ScheduleError as error:
            problem = problem if attempt else _summary(error)
        else:
            return replace(found, reason="; but ".join([found.reason, *notes]))
    return on_host(problem)


def chain(schedule: Schedule, rows: object, line: str) -> Schedule:
    """The automatic steps with every result on chip that only the next product reads."""
    if not schedule.is_automatic:
        raise RefusalError("it writes all the steps of its op-block", "s.reset() first")
    if rows is not None and (type(rows) is not int or rows < 1):
        raise RefusalError(f"rows is {rows!r}", "a positive integer, or None")
    if not schedule.device.is_accelerator or schedule.is_on_host:
        raise RefusalError("it does not run on an accelerator", "compute_at")
    blocked = schedule if blocked_stages(schedule) else as_matrices(schedule, line)
    chainer = Chainer(blocked)
    if not chainer.links:
        for symid, refusal in chainer.refusals.items():
            raise RefusalError(f"{symid} must pass through DRAM: {refusal.why}", refusal.fix)
        raise RefusalError("none of its products reads another's result", "s.merge(...) first")
    found, _ = _chained(blocked, partial(chainer.whole, rows), line)
    assert found is not None
    return found.schedule


def _chains_or_note(blocked: Schedule, line: str) -> tuple[Offload | None, list[str]]:
    """With what is to be said of a result that one layer passes to the next through DRAM."""
    chainer = Chainer(blocked)
    refusals: Mapping[str, RefusalError] = chainer.refusals
    found, last = None, blocked.stages[-1].id
    if chainer.links:
        try:
            if len(vpes_of(blocked)) > 1:
                raise RefusalError("the op-block is cut into tasks for several vPEs", "s.chain()")
            if not Writer(blocked, line).choose(last, "chain", "operator", "chains", True):
                raise RefusalError("that was chosen", "s.reset()")
            found, refusals = _chained(blocked, chainer.cheapest, line)
        except RefusalError as refusal:
            refusals = {link.name: refusal for link in chainer.links.values()}
    notes = (f"{symid} passes through DRAM: {own.why}" for symid, own in refusals.items())
    return found, list(islice(notes, 1))


def _chained(
    blocked: Schedule, plan: Callable[[float], Chains], line: str
) -> tuple[Offload | None, Mapping[str, RefusalError]]:
    """The model knows little of edges and alignments, so each retry leaves more room."""
    problems: list[str] = []
    for attempt in range(_ATTEMPTS):
        try:
            if not (chains := plan(1 - 0.7**attempt)).plans:
                if problems:
                    break
                return None, chains.refusals
            found = with_tilings(blocked, partial(_choice, attempt), line, plans=chains.plans)
            _lower(found.schedule)
        except RefusalError:
            if not problems:
                raise
        except ScheduleError as error:
            problems.append(_summary(error))
        else:
            return found, chains.refusals
    raise RefusalError(problems[0], "bands of fewer rows, or fewer layers in the op-block")


def _with_operators(schedule: Schedule, line: str, *, plain: bool) -> Offload | None:
    writer = Writer(schedule, line)
    names, stored = choose_operators(writer)
    if not names:
        return None
    if not plain:
        inline_on_host(writer, stored)
    try:
        _lower(writer.schedule)
    except ScheduleError as error:
        return _on_host(schedule, line, _summary(error), plain=plain)
    return Offload(writer.schedule, f"it runs as {', '.join(dict.fromkeys(names))}")


def _with_pooling(
    schedule: Schedule, hosted: Offload, left: Iterable[Tensor], line: str, *, plain: bool
) -> Offload:
    """With the first reduction of those `left` that the device does sooner than the host."""
    machine = machine_of(schedule.device)

    def cycles(own: Schedule) -> int:
        return serial_cycles(_lower(own).body, machine.vpe.host, {})

    for tensor in left:
        stage = schedule.producers[tensor]
        readers = () if schedule.is_result(stage) else schedule.readers[stage.id]
        after = {reader.tensors[0]: reader.definition for reader in readers}
        if (pooler := pooler_of(machine, tensor, stage.definition, after)) is None:
            continue
        name = pooler.names[0]
        problem = f"no tile of it fits the memories of {name}"
        used = (t for step in pooler.steps for t in (step.tensor, *step.definition.reads))
        made = [schedule.producers[t] for t in used if t in schedule.producers]
        for attempt, cut in enumerate(islice(cuts(machine, pooler), 2 * _ATTEMPTS)):
            writer = Writer(schedule, line)
            if not plain:
                inline_on_host(writer, {s.id for s in made if not access.is_view(s.definition)})
            try:
                schedule_pooling(writer, pooler, cut, ahead=not plain)
                if cycles(writer.schedule) < cycles(hosted.schedule):
                    return Offload(writer.schedule, f"it runs as {', '.join(pooler.names)}")
            except ScheduleError as error:
                problem = problem if attempt else _summary(error)
            else:
                problem = f"{name} would take longer than the host, as its operand is laid out"
                break
        hosted = replace(hosted, reason=problem)
    return hosted


def _lower(schedule: Schedule) -> Kernel:
    return lower({schedule.stages[-1].id: settle(schedule)})[0]


def _summary(error: ScheduleError) -> str:
    return ": ".join(line.strip() for line in str(error).splitlines()[:2])


def _try_lowering(found: Offload) -> None:
    """Only lowering knows for sure that instructions fit. Equal layers need one trial."""
    stages = blocked_stages(found.schedule).values()
    reads = (need.load.source.dims for stage in stages for need in stage.needs)
    dims = (*(stage.definition.dims for stage in stages), *reads)
    passed = _trials(found.pipelines, found.tilings, dims)
    if not passed or any(stage.during for stage in found.schedule.stages):
        _lower(found.schedule)
        passed.append(True)


@lru_cache(maxsize=1024)
def _trials(*_: object) -> list[bool]:
    """Those that such a layer has passed."""
    return []


def _choice(attempt: int, pipeline: Pipeline) -> Tiling:
    """The model knows little of edges and alignments, so each retry is smaller and plainer."""
    ranked, extents = best_tilings(pipeline), dict(pipeline.extents)
    if not ranked:
        raise ScheduleError("no tile of it fits the memories")
    most = ranked[0].rows * ranked[0].columns >> attempt
    for tiling in ranked:
        even = extents["n"] % tiling.columns == extents["k"] % tiling.depth == 0
        alone = not tiling.kept and (tiling.units == 1 or attempt < _ATTEMPTS // 2)
        if not attempt or (tiling.rows * tiling.columns <= max(most, 1) and even and alone):
            return tiling
    return ranked[-1]


def _plain_choice(attempt: int, pipeline: Pipeline) -> Tiling:
    if (tiling := plain_tiling(pipeline)) is None:
        raise ScheduleError("no tile of it fits the memories")
    return replace(tiling, rows=max(tiling.rows >> attempt, 1))


def _on_host(schedule: Schedule, line: str, reason: str, *, plain: bool) -> Offload:
    writer = Writer(schedule, line)
    if not plain:
        inline_on_host(writer, set())
    return Offload(writer.schedule, reason)
