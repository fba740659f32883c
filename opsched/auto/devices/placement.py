"""The automatic schedule on an accelerator: what runs on the device, what on the host, and why."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from weakref import WeakKeyDictionary

from opsched.auto import access
from opsched.auto.devices.banding import schedule_chain, write_links
from opsched.auto.devices.bands import Plan
from opsched.auto.devices.chains import Chainer, Chains
from opsched.auto.devices.lookahead import Work, fetch_early, work_before
from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.operators import choose_operators
from opsched.auto.devices.pipelines import Pipeline, pipeline_of
from opsched.auto.devices.rewriting import (
    as_matrices,
    blocked_stages,
    find_layers,
    lacking_instructions,
)
from opsched.auto.devices.tile_search import best_tilings, opened_tiling, plain_tiling
from opsched.auto.devices.tiles import schedule_pipeline
from opsched.auto.devices.tiling import Model, Tiling
from opsched.auto.inlining import constants, to_inline
from opsched.auto.writer import Writer
from opsched.dsl.expr import Const, Load, Select, loads_in
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError, ScheduleError
from opsched.lower.pipeline import lower, settle
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import vpes_of
from opsched.vdevice.instruction import DRAM

_ATTEMPTS = 4
_CHOSEN = "the host was chosen for it"


@dataclass(frozen=True, slots=True, eq=False)
class Offload:
    """A block with its automatic steps. Each result of the device has a pipeline and a tiling."""

    schedule: Schedule
    reason: str
    pipelines: tuple[Pipeline, ...] = ()
    tilings: tuple[Tiling, ...] = ()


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
    blocked = as_matrices(schedule, line) if layers else schedule
    if not blocked_stages(blocked):
        return on_host(next(iter(reasons.values()), "it has nothing to compute in a call"))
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
        _inline(writer, stored)
    try:
        _lower(writer.schedule)
    except ScheduleError as error:
        return _on_host(schedule, line, _summary(error), plain=plain)
    return Offload(writer.schedule, f"it runs as {', '.join(dict.fromkeys(names))}")


def _lower(schedule: Schedule) -> None:
    lower({schedule.stages[-1].id: settle(schedule)})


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


def with_tilings(
    blocked: Schedule,
    choose: Callable[[Pipeline], Tiling],
    line: str = "",
    *,
    inline: bool = True,
    plans: Sequence[Plan] = (),
    early: bool = False,
) -> Offload:
    """The steps for a block whose products are laid out, with a tiling of the caller's choice.

    That is for the layers which are in none of the `plans` for chains. With `early`, a layer may
    fetch its weights during the work before it.
    """
    writer = Writer(blocked, line)
    for plan in plans:
        write_links(writer, plan)
    blocked = writer.schedule
    stages = blocked_stages(blocked)
    stored = {member.stored: member.owners[-1].stage for plan in plans for member in plan.members}
    made = {op.name for plan in plans for m in plan.members if m.writes for op in m.writes.added}
    machine, known = machine_of(blocked.device), constants(blocked)
    read = (
        tensor for stage in stages.values() for tensor in (*stage.input_tensors, *stage.outputs)
    )
    if inline:
        _inline(writer, {blocked.producers[t].id for t in read if t in blocked.producers} | made)
    pipelines, tilings = [], []
    notes, layer = [plan.summary for plan in plans], None
    for plan in plans:
        schedule_chain(writer, plan)
    for stage in stages.values():
        if stage.memory == DRAM and stage not in stored:
            pipeline, owners = pipeline_of(machine, stage, stages, known, inlined=writer.schedule)
            tiling, symid = choose(pipeline), blocked.producers[stage.outputs[0]].id
            before = work_before(writer, symid, layer, known) if early else None
            if before and writer.choose(symid, "early", "kernel", "early weights", True):
                found = fetch_early(writer, before, Model(pipeline, tiling), owners, stages, known)
                pipeline, owners, tiling = found or (pipeline, owners, tiling)
                notes += [f"it fetches the weights of {symid} during {before.symid}"] * bool(found)
            tiling = opened_tiling(writer, stage.name, pipeline, tiling)
            pipelines.append(pipeline)
            tilings.append(tiling)
            site = schedule_pipeline(writer, pipeline, owners, tiling)
            layer = Work(*site, Model(pipeline, tiling), access.points(stage.batch))
    used = dict.fromkeys(stored.get(stage, stage).instruction.name for stage in stages.values())
    reason = "; ".join([f"it runs as {', '.join(used)}", *notes])
    return Offload(writer.schedule, reason, tuple(pipelines), tuple(tilings))


def _on_host(schedule: Schedule, line: str, reason: str, *, plain: bool) -> Offload:
    writer = Writer(schedule, line)
    if not plain:
        _inline(writer, set())
    return Offload(writer.schedule, reason)


def _inline(writer: Writer, stored: set[str]) -> None:
    """The host pays for each element that it stores, so it keeps no padded copies."""
    schedule = writer.schedule
    chosen = set(to_inline(schedule))
    for stage in schedule.stages:
        if stage.id not in stored and (stage.id in chosen or _only_moves(stage, writer.schedule)):
            writer.apply("compute_inline", stage.id)


def _only_moves(stage: Stage, schedule: Schedule) -> bool:
    """Whether it may be inlined, and pads a tensor or rearranges one that is stored."""
    fixed = stage.definition.combiner or stage.storage or stage.id in schedule.scans
    match () if fixed or schedule.is_result(stage) else stage.definition.values:
        case (Select(test, Load(), Const()),):
            return not loads_in(test)
        case (Load(Tensor() as source),):
            return source not in schedule.producers or not schedule.producers[source].inlined
    return False
