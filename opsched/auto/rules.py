"""The automatic schedule: rules that read access patterns, and write public primitives."""

from collections.abc import Container, Mapping
from dataclasses import replace

from opsched.auto import access
from opsched.auto.contractions import Contraction, find_contraction
from opsched.auto.devices.placement import offload
from opsched.auto.dots import best_dot, schedule_dots
from opsched.auto.filtering import allowed_tiles, best_tile, schedule_filtering
from opsched.auto.inlining import constants, is_border, to_inline
from opsched.auto.loops import (
    PARALLEL_WORK,
    schedule_vectors,
    share_out,
    short_rows,
    uses_threads,
    vector_axis,
)
from opsched.auto.phases import store_by_phase
from opsched.auto.strips import Strips, fetch_ahead, find_strips, rows_together
from opsched.auto.tiles import Band, schedule_tiles, spare_single_rows
from opsched.auto.writer import Writer
from opsched.dsl.conditions import guarded_loads
from opsched.dsl.index import Axis
from opsched.dsl.tensor import Tensor
from opsched.lower.inlining import inline_stages
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.schedule.winograd import Filtering, find_filtering

_DIRECT, _IM2COL, _WINOGRAD = "direct", "im2col", "winograd"


def auto_schedule(schedule: Schedule, line: str = "") -> Schedule:
    if schedule.device.is_accelerator:
        return offload(schedule, line).schedule
    writer = Writer(schedule, line)
    spare_single_rows(writer)
    for symid in to_inline(writer.schedule):
        if writer.choose(symid, "inline", "operator", "fusion", True):
            writer.apply("compute_inline", symid)
    _Rules(writer).run()
    return writer.schedule


class _Rules:
    """`flat` is the block as the rules see it: with inlined stages written into their readers."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self.bands: dict[str, Band] = {}
        self.look(writer.schedule.by_id)

    def look(self, unscheduled: Container[str]) -> None:
        self.flat = inline_stages(self.writer.schedule)
        self.known = constants(self.flat)
        self.pending = {
            stage.id: stage
            for stage in self.flat.stages
            if stage.id in unscheduled and not (stage.is_scan or self.known >= {*stage.tensors})
        }

    def run(self) -> None:
        count = len(self.writer.schedule.by_id)
        # Of two contractions with one tail, the later has its operands nearer.
        for stage in list(self.pending.values())[::-1]:
            own = self.writer[stage.id].definition
            in_scan = stage.id in self.flat.scans
            if (in_scan or self.is_free(stage)) and (
                found := find_contraction(own, self.flat.facts, self.known, in_scan=in_scan)
            ):
                with self.writer.if_allowed():
                    self.tiles(stage, found)
        if len(self.writer.schedule.by_id) > count:
            self.look(self.pending)
        private = [stage for stage in self.pending.values() if self.is_attachable(stage)]
        if [s for s in private if store_by_phase(self.writer, s, self.flat.readers[s.id])]:
            self.look(self.pending)
        while self.pending:
            self.loops(self.pending.popitem()[1])

    def is_free(self, stage: Stage) -> bool:
        """Whether its place among the loops is not already fixed by a scan."""
        return stage.id not in self.flat.scans and not stage.storage

    def tiles(self, stage: Stage, found: Contraction) -> None:
        writer, tail = self.writer, self.tail(stage)
        definition = writer[stage.id].definition
        inside = self.bands.get(tail[0] if tail else stage.id)
        if tail and not inside and not writer.choose(stage.id, "tail", "operator", "fusion", True):
            tail = None
        sliding = None if inside or found.time else find_filtering(definition)
        method = self.method(stage, sliding) if sliding else _DIRECT
        if sliding and method not in (_DIRECT, _IM2COL):
            tile = int(method.removeprefix(_WINOGRAD))
            self.feed(schedule_filtering(writer, stage.id, sliding, tile, tail), stage, sliding)
        elif method == _DIRECT and not inside and (dot := best_dot(writer, stage.id, found)):
            schedule_dots(writer, stage.id, found, tail, dot)
        else:
            followers = [] if inside else self.followers(stage, found)
            banded = bool(followers) and writer.choose(
                stage.id, "bands", "operator", "fusion", True
            )
            how = {"banded": banded, "gathers": method == _IM2COL}
            if band := schedule_tiles(writer, stage.id, found, tail, inside=inside, **how):
                self.bands |= dict.fromkeys(followers, band)
        del self.pending[stage.id]
        if tail is not None:
            del self.pending[tail[0]]

    def method(self, stage: Stage, sliding: Filtering) -> str:
        """How a sliding sum is computed."""
        writer, processor = self.writer, self.writer.processor
        allowed = writer.schedule.winograd and sliding.weight.source in self.known
        best = best_tile(sliding, writer[stage.id].definition, processor) if allowed else None

        def options() -> list[str]:
            tiles = allowed_tiles(sliding, processor) if allowed else ()
            return [_DIRECT, _IM2COL, *(f"{_WINOGRAD}{tile}" for tile in tiles)]

        default = f"{_WINOGRAD}{best}" if best else _DIRECT
        return writer.choose(stage.id, "method", "algorithm", "convolution", default, options)

    def is_attachable(self, stage: Stage) -> bool:
        return stage.id in self.pending and self.is_free(stage) and not self.flat.is_result(stage)

    def followers(self, stage: Stage, found: Contraction) -> list[str]:
        """The stages that can compute a band of a product's rows just before it reads them.

        That pays where they reduce, as attention's scores and softmax do, and have no weights to
        read again for each band.
        """
        if found.has_weights or found.panels or len(found.rows) != 1:
            return []
        outer = [*found.batch, *found.rows]
        cut = replace(stage.definition, axes=(*outer, found.column), values=found.values)
        root = replace(stage, definition=cut)
        strips = find_strips(self.flat.updated(root), root, outer, self.is_attachable)
        depths = strips.depths.items()
        whole = [s for s, depth in depths if depth == len(outer) and s not in strips.overlapping]
        return whole if any(self.pending[s].definition.combiner for s in whole) else []

    def feed(self, patches: str, stage: Stage, sliding: Filtering) -> None:
        """Patches are read as vectors of channels: straight from the source if it has them last."""
        writer, data, channel = self.writer, sliding.data, sliding.channels[-1]
        assert isinstance(data.source, Tensor)
        source = self.flat.producers.get(data.source)
        own = source and self.flat.readers[source.id] == [stage] and source.id in self.pending
        private = source if own and source and not self.flat.is_result(source) else None
        dims = [n for n, index in enumerate(data.indices) if channel in index.vars]
        if len(dims) != 1 or dims[0] == len(data.indices) - 1:
            if private and is_border(private.definition) and self.is_free(private):
                writer.apply("compute_inline", private.id)
            return
        if private and private.definition.combiner is None and self.is_free(private):
            symid = private.id
        else:
            symid = writer.add(
                "cache_read", writer.schedule.symids[data.source], "global", [patches]
            )
            self.pending[symid] = writer[symid]
        writer.lay_out(symid, lambda i: [*i[: dims[0]], *i[dims[0] + 1 :], i[dims[0]]])

    def tail(self, stage: Stage) -> tuple[str, Mapping[Axis, Axis]] | None:
        """The element-wise stage that alone reads each element once, and its matching axes."""
        readers = self.flat.readers[stage.id]
        if self.flat.is_result(stage) or len(readers) != 1 or readers[0].id not in self.pending:
            return None
        reader = readers[0].definition
        if reader.combiner is not None or not (self.is_free(stage) and self.is_free(readers[0])):
            return None
        reads = guarded_loads(*reader.values, wanted=lambda load: load.source in stage.tensors)
        places = {(load.indices, claims) for load, claims in reads}
        indices, claims = places.pop()
        axes = None if places or claims else access.matched_axes(indices, stage.definition, reader)
        return None if axes is None else (readers[0].id, axes)

    def loops(self, root: Stage) -> None:
        """Schedules a stage at the root, with the producers that can run inside its loops."""
        writer, flat = self.writer, self.flat
        in_scan = root.id in flat.scans
        vector = vector_axis(writer, root, root.definition.axes[:in_scan])
        outer = [a for a in access.moving(root.definition.axes[in_scan:]) if a is not vector]

        def able(stage: Stage) -> bool:
            # In strips, a reduction could not join its short rows to fill vectors.
            joins = stage.definition.combiner and short_rows(writer, stage, stage.definition.axes)
            return self.is_free(root) and self.is_attachable(stage) and not joins

        strips = find_strips(flat, root, outer, able)
        if strips.depths and not writer.choose(root.id, "attach", "kernel", "strips", True):
            strips = find_strips(flat, root, outer, lambda _: False)
        sites, overlaps = list(outer), {}
        for depth in {strips.depths[symid] for symid in strips.overlapping}:
            rows = max(n for s, n in strips.overlapping.items() if strips.depths[s] == depth)
            overlaps[depth], sites[depth - 1] = writer.split(root.id, outer[depth - 1], rows)
        if strips.depths and not overlaps:
            self.take_rows(root, outer, strips, sites, overlaps)
        loops = schedule_vectors(
            writer, root, vector, sites, alone=not (strips.depths or root.id in self.bands)
        )

        work = access.points(root.roots)
        for symid, depth in strips.depths.items():
            stage = self.pending.pop(symid)
            site = overlaps[depth] if symid in strips.overlapping else sites[depth - 1]
            writer.apply("compute_at", symid, writer[root.id], site)
            own = vector_axis(writer, stage, strips.followed[symid])
            schedule_vectors(writer, stage, own, [], alone=False)
            work += access.points(stage.roots)
        if strips.depths:
            # Only loops that have nothing attached between them can be shared out together.
            depth = min(strips.depths.values())
            depth = min([depth, *overlaps])
            loops = [overlaps.get(n + 1, site) for n, site in enumerate(sites[:depth])]
        symbolic = not all(axis.extent.is_constant for axis in root.roots)
        if band := self.bands.get(root.id):
            writer.apply("compute_at", root.id, writer[band.host], band.rows)
        elif loops and not in_scan:
            large = work >= PARALLEL_WORK or (symbolic and _may_be_large(root))
            share_out(writer, root.id, loops if uses_threads(writer, root.id, large) else ())

    def take_rows(
        self,
        root: Stage,
        outer: list[Axis],
        strips: Strips,
        sites: list[Axis],
        cut: dict[int, Axis],
    ) -> None:
        """Moves the innermost producers out to a loop over several rows, and notes it in `cut`."""
        writer, deepest = self.writer, max(strips.depths.values())
        stages = [root, *(self.pending[s] for s, own in strips.depths.items() if own == deepest)]
        depth, rows = rows_together(writer, stages, outer[:deepest])
        if rows > 1:
            cut[depth], sites[depth - 1] = writer.split(root.id, outer[depth - 1], rows)
        for symid, own in strips.depths.items():
            if own >= depth:
                strips.depths[symid] = depth
                strips.overlapping.update({symid: rows} if rows > 1 else {})
                del strips.followed[symid][depth - (rows > 1) :]
        if root.id not in self.bands:
            fetch_ahead(writer, stages, outer[:deepest], cut.get(depth, outer[depth - 1]))


def _may_be_large(stage: Stage) -> bool:
    count = 1.0
    for axis in stage.roots:
        count *= max(axis.extent.high, 1)
    return count >= PARALLEL_WORK
