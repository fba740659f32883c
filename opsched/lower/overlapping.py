"""Computing a stage piece by piece inside the loops of an earlier one that does not read it."""

from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.index import ONE, ZERO
from opsched.lower.attachment import Attachments
from opsched.lower.loop_bounds import Nest
from opsched.lower.regions import Loop
from opsched.schedule.refusal import handle, refused
from opsched.schedule.stage import Site
from opsched.schedule.state import Schedule


def in_pieces(schedule: Schedule, found: Attachments, nest: Nest, site: Site) -> tuple[Loop, Nest]:
    """The loop that a stage runs in, and its nest for the piece that falls to one iteration."""
    stage, order = nest.stage, list(schedule.by_id)

    def require(holds: object, why: str, fix: str) -> None:
        if not holds:
            what = f"compute {stage.id} during {site.stage}'s {site.axis.name}"
            raise refused(what, site.line, why, fix)

    host = found.nests.get(site.stage)
    require(host and not host.site, f"{site.stage} has no loops at the root", "a stage that has")
    assert host is not None
    require(host.stage.during is None, f"{site.stage} is itself in pieces", "another stage")
    loops = host.down_to(site.axis)
    depth = len(loops)
    entered = host.shared.guard is TRUE and (
        depth <= len(host.shared.loops) or host.update.guard is TRUE
    )
    require(
        0 < depth <= host.marked and entered and all(map(_is_plain, loops)),
        "that loop and those around it must run in order a fixed number of times, and not reduce",
        "a loop further out",
    )
    own = next((n for n, loop in enumerate(nest.loops) if loop.extent is not ONE), 0)
    alone = not any(
        other.stage == stage.id
        for guest in schedule.stages
        for other in filter(None, (guest.compute_site, guest.store_site))
    )
    require(
        alone and nest.init is None and nest.loops and _is_plain(nest.loops[own]),
        "it must be element-wise, with a first loop of a fixed length and nothing attached",
        f"{handle(stage.id)}.compute_root()",
    )
    require(
        stage.resident_line is None and stage.double_buffer_line is None and not stage.storage,
        "it is resident, double-buffered or part of a scan",
        f"{handle(stage.id)}.compute_root()",
    )

    def position(symid: str) -> int:
        """Of the stage at the root in whose loops this one runs."""
        other = found.nests[symid]
        during = other.stage.during
        outermost = other.site[0].stage if other.site else during.stage if during else symid
        return order.index(outermost if outermost in found.nests else symid)

    now = position(site.stage)
    for source in (schedule.producers[t].id for t in stage.reads if t in schedule.producers):
        require(
            position(source) < now, f"it reads {source}, which is not yet done", "a later stage"
        )
    for reader in (other.id for other in schedule.readers[stage.id]):
        require(position(reader) > now, f"{reader} needs it before that ends", "an earlier stage")

    done = ix.flat_index((loop.var for loop in loops), (loop.extent for loop in loops))
    count, first = ix.product(loop.extent for loop in loops), nest.loops[own]
    start, stop = ((done + n) * first.extent // count for n in (0, 1))
    cut = (*nest.loops[:own], replace(first, start=start, stop=stop), *nest.loops[own + 1 :])
    return loops[-1], replace(nest, update=replace(nest.update, loops=cut))


def _is_plain(loop: Loop) -> bool:
    whole = loop.start is ZERO and loop.stop is loop.extent and loop.guard is TRUE
    sized = loop.extent.is_constant and loop.extent is not ZERO
    return whole and sized and loop.kind == "serial" and not loop.axis.reduces
