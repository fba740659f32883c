"""Stages that stay on chip between calls, and the work that such a call skips."""

from opsched.dsl.index import Size
from opsched.dsl.tensor import Constant
from opsched.schedule.refusal import handle, refused
from opsched.schedule.state import Schedule


def keeps_residents(schedule: Schedule) -> bool:
    """Then the other blocks of its function have less room."""
    return any(stage.resident_line is not None for stage in schedule.stages)


def resident_stages(schedule: Schedule) -> tuple[set[str], set[str]]:
    """The ids of the stages that stay, and of all that only a first call needs to compute."""
    fixed: set[str] = set()
    staying: set[str] = set()
    for stage in schedule.stages:
        parts = (*stage.definition.expressions, *(axis.extent for axis in stage.roots))
        sources = (schedule.producers.get(t) for t in stage.reads if not isinstance(t.op, Constant))
        if all(source is not None and source.id in fixed for source in sources) and not any(
            isinstance(var, Size) for part in parts for var in part.vars
        ):
            fixed.add(stage.id)
        if stage.resident_line is None:
            continue
        what = f"keep {stage.id} resident"
        if stage.scope not in schedule.device.memories and not schedule.device.unconstrained:
            why = f"it is in {stage.scope}, which is no on-chip memory"
            raise refused(what, stage.resident_line, why, f"{handle(stage.id)}.set_scope first")
        if stage.compute_site is not None:
            why = f"it is attached to {stage.compute_site.stage}, so it changes with every tile"
            raise refused(what, stage.resident_line, why, f"{handle(stage.id)}.compute_root()")
        if stage.id in fixed and stage.scope in schedule.device.memories:
            staying.add(stage.id)
    once = set(staying)
    for stage in reversed(schedule.stages) if staying else ():
        readers = schedule.readers[stage.id]
        if not schedule.is_result(stage) and readers and all(r.id in once for r in readers):
            once.add(stage.id)
    return staying, once
