"""Primitives that say where and when a stage is computed and stored."""

from collections.abc import Iterator
from typing import Any

from opsched.dsl.index import as_index
from opsched.errors import RefusalError
from opsched.schedule.edit import Edit, Outcome, check_scope, own_axis, require_private
from opsched.schedule.refusal import handle
from opsched.schedule.stage import Lookahead, Site, Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM


def _downstream(schedule: Schedule, stage: Stage) -> Iterator[str]:
    """The ids of the stages that depend on this one, nearest first."""
    reached, queue = {stage.id}, [stage]
    for source in queue:
        for reader in schedule.readers[source.id]:
            # Within its steps, a scan's state is no way back to the stages before.
            if reader.id not in reached and schedule.scans.get(reader.id) is not source:
                reached.add(reader.id)
                queue.append(reader)
                yield reader.id


def _site(edit: Edit, parent: Stage, axis: Any) -> Site:
    if parent.id not in _downstream(edit.schedule, edit.stage):
        consumers = list(_downstream(edit.schedule, edit.stage))
        raise RefusalError(
            f"{parent.id} does not depend on {edit.stage.id}",
            f"a stage that does: {', '.join(consumers)}" if consumers else "leaving it at the root",
        )
    return Site(parent.id, own_axis(parent, axis), edit.line)


def compute_at(edit: Edit, parent: Stage, scope: Any) -> Outcome:
    scan = edit.schedule.scans.get(edit.stage.id)
    if scan is None or scan.id != parent.id:
        require_private(edit.schedule, edit.stage)
    return edit.changed(compute_site=_site(edit, parent, scope), during=None, inlined=False)


def compute_during(edit: Edit, parent: Stage, scope: Any) -> Outcome:
    require_private(edit.schedule, edit.stage)
    if parent.id == edit.stage.id or edit.stage.id in edit.schedule.scans:
        raise RefusalError("that is its own loop, or it runs inside a scan", "compute_at")
    site = Site(parent.id, own_axis(parent, scope), edit.line)
    return edit.changed(compute_site=None, store_site=None, during=site, inlined=False)


def store_at(edit: Edit, parent: Stage, scope: Any) -> Outcome:
    require_private(edit.schedule, edit.stage)
    return edit.changed(store_site=_site(edit, parent, scope))


def compute_root(edit: Edit) -> Outcome:
    return edit.changed(compute_site=None, store_site=None, during=None, inlined=False)


def compute_inline(edit: Edit) -> Outcome:
    stage = edit.stage
    if stage.definition.combiner is not None and not stage.is_scatter:
        raise RefusalError(
            f"{stage.id} is a reduction, which needs loops of its own",
            f"{handle(stage.id)}.compute_at, on the innermost loop of its reader",
        )
    if stage.is_scan or stage.storage or any(t in edit.schedule.results for t in stage.tensors):
        require_private(edit.schedule, stage)
    return edit.changed(compute_site=None, store_site=None, during=None, inlined=True)


def set_scope(edit: Edit, scope: Any) -> Outcome:
    if check_scope(edit.schedule, scope) != DRAM:
        require_private(edit.schedule, edit.stage)
    return edit.changed(scope=scope, scope_line=edit.line)


def double_buffer(edit: Edit) -> Outcome:
    require_private(edit.schedule, edit.stage)
    return edit.changed(double_buffer_line=edit.line)


def keep_resident(edit: Edit) -> Outcome:
    require_private(edit.schedule, edit.stage)
    return edit.changed(resident_line=edit.line)


def annotate(edit: Edit, key: Any, value: Any) -> Outcome:
    if not isinstance(key, str) or not isinstance(value, str | int | float):
        raise RefusalError(f"the note is {key!r}: {value!r}", "a name, and a number or a string")
    return edit.changed(notes={**edit.stage.notes, key: value})


def prefetch(edit: Edit, tensor: str, var: Any, offset: Any) -> Outcome:
    axis = own_axis(edit.stage, var)
    distance = as_index(0) if offset == 0 else edit.size(offset, "the offset")
    ahead = Lookahead(tensor, axis, distance, edit.line)
    return edit.changed(prefetches=(*edit.stage.prefetches, ahead))
