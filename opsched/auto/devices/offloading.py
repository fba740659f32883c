"""Writing the steps of an op-block whose layers go to the device, with given tilings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.devices.banding import schedule_chain, write_links
from opsched.auto.devices.bands import Plan
from opsched.auto.devices.lookahead import Work, fetch_early, work_before
from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.pipelines import Pipeline, pipeline_of
from opsched.auto.devices.rewriting import (
    blocked_stages,
)
from opsched.auto.devices.tile_search import opened_tiling
from opsched.auto.devices.tiles import schedule_pipeline
from opsched.auto.devices.tiling import Model, Tiling
from opsched.auto.inlining import constants, to_inline
from opsched.auto.writer import Writer
from opsched.dsl.expr import Const, Load, Select, loads_in
from opsched.dsl.tensor import Tensor
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM


@dataclass(frozen=True, slots=True, eq=False)
class Offload:
    """A block with its automatic steps. Each result of the device has a pipeline and a tiling."""

    schedule: Schedule
    reason: str
    pipelines: tuple[Pipeline, ...] = ()
    tilings: tuple[Tiling, ...] = ()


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
        inline_on_host(
            writer, {blocked.producers[t].id for t in read if t in blocked.producers} | made
        )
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


def inline_on_host(writer: Writer, stored: set[str]) -> None:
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
