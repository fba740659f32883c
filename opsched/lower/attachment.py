"""Placing every stage in its readers' loops, readers first, and choosing its storage."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.conditions import guarded_loads, implied
from opsched.dsl.expr import Array, Load
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index
from opsched.dsl.index_map import IndexMap
from opsched.dsl.tensor import Tensor
from opsched.lower.ir import Buffer
from opsched.lower.loop_bounds import Nest, build_nest
from opsched.lower.padding import whole_tiles
from opsched.lower.regions import Loop, Path, Span, Use, region
from opsched.lower.residents import resident_stages
from opsched.lower.scan_rows import rows_to_keep
from opsched.lower.sliding import slide
from opsched.schedule.refusal import handle, refused, variable
from opsched.schedule.stage import Site, Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM
from opsched.vdevice.vpe import Memory


@dataclass(frozen=True, slots=True, eq=False)
class Storage:
    """A tensor's element at `origins` is its buffer's first. Dimension `folded` wraps around.

    Its last dimensions may then go through a `layout`.
    """

    buffer: Buffer
    origins: tuple[Index, ...]
    folded: int | None = None
    layout: IndexMap | None = None

    def element(self, indices: tuple[Index, ...]) -> Load:
        pairs = enumerate(zip(indices, self.origins, strict=True))
        dims = self.buffer.dims
        places = [ix.mod(i, dims[n]) if n == self.folded else i - at for n, (i, at) in pairs]
        if self.layout is not None:
            cut = len(places) - len(self.layout.sources)
            places[cut:] = self.layout(places[cut:])
        return Load(self.buffer, tuple(places))

    def first(self, outer: tuple[Index, ...]) -> Load:
        """Where the elements with these first indices begin."""
        places = [i - at for i, at in zip(outer, self.origins, strict=False)]
        return Load(self.buffer, (*places, *[ZERO] * (len(self.buffer.dims) - len(places))))


@dataclass(slots=True)
class Attachments:
    """Each stage's nest, each tensor's storage and uses, and where each buffer is allocated."""

    nests: dict[str, Nest] = field(default_factory=dict)
    storage: dict[Array, Storage] = field(default_factory=dict)
    uses: dict[Array, list[Use]] = field(default_factory=lambda: defaultdict(list))
    homes: dict[Buffer, Path] = field(default_factory=dict)
    arguments: dict[Tensor, Buffer] = field(default_factory=dict)
    once: set[str] = field(default_factory=set)
    """The stages that a call skips if resident data is still on chip."""


def attach(schedule: Schedule) -> Attachments:
    """Takes a schedule that has no inlined stage."""
    planner = _Planner(schedule)
    for tensor in (*schedule.inputs, *(t for t in schedule.producers if t in schedule.results)):
        name = schedule.symids.get(tensor, tensor.name)
        buffer = Buffer(
            name, tensor.dtype, tensor.dims, ix.product(tensor.dims), DRAM, planner.dram_alignment
        )
        planner.found.arguments[tensor] = buffer
        planner.found.storage[tensor] = Storage(buffer, (ZERO,) * tensor.ndim)
    for stage in reversed(schedule.stages):
        planner.place(stage)
    # An instruction cannot take a circular buffer.
    if not any(stage.requests or stage.operator for stage in schedule.stages):
        for stage in schedule.stages:
            for tensor in stage.tensors if stage.is_scan else ():
                planner.fold_rows(planner.found.nests[stage.id], tensor)
    return planner.found


class _Planner:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.found = Attachments()
        self.dram_alignment = schedule.device.dram_alignment
        self.resident, self.found.once = resident_stages(schedule)
        self.guests: dict[str, list[Site]] = defaultdict(list)
        for stage in schedule.stages:
            for site in filter(None, (stage.compute_site, stage.store_site)):
                self.guests[site.stage].append(site)

    def facts_at(self, path: Path) -> Facts:
        return path[-1].facts if path else self.schedule.facts

    def place(self, stage: Stage) -> None:
        found, scan = self.found, self.schedule.scans.get(stage.id)
        uses = [use for tensor in stage.tensors for use in found.uses[tensor]]
        site = self.compute_path(stage, scan, uses)
        home = self.store_path(stage, site, scan)
        facts, folded = self.facts_at(site), None
        spans = [Span(axis.start, axis.extent) for axis in stage.definition.axes]
        if stage.storage and scan is not None:
            spans[0] = Span(found.nests[scan.id].point[0], ONE)
        elif site:
            spans = region(uses, stage.definition.dims, site, facts)
            for layout in stage.layouts.values() if stage.operator is None else ():
                cut = len(spans) - len(layout.sources)
                spans[cut:] = [Span(ZERO, dim) for dim in stage.definition.dims[cut:]]
            if home is not site:
                between = site[len(home) :]
                nests = [found.nests[loop.stage] for loop in between]
                entries = [run.guard for nest in nests for run in (nest.shared, nest.update)]
                spans, folded = slide(spans, between, entries, stage.definition.dims, facts)
            elif scan is None and stage.operator is None and not stage.layouts:
                spans = whole_tiles(stage, spans, facts, self.schedule)
            spans = [span.trimmed() for span in spans]
        held = [guest.axis for guest in self.guests[stage.id]]
        held += [ahead.axis for ahead in stage.prefetches]
        hosts = {loop for axis in held for loop in stage.loops_of(axis)}
        depth = max((n + 1 for n, leaf in enumerate(stage.leaves) if leaf in hosts), default=0)
        nest = found.nests[stage.id] = build_nest(stage, spans, site, facts, self.schedule, depth)
        for run in filter(None, (nest.init, nest.update)):
            path = (*site, *nest.shared.loops, *run.loops)
            for roots, known in (((run.where,), ()), (run.values, implied(run.where))):
                for load, claims in guarded_loads(*roots):
                    use = Use(stage.id, load.indices, path, (*known, *claims), run.facts)
                    found.uses[load.source].append(use)
        for n, tensor in enumerate(stage.tensors):
            if stage.storage and not stage.is_scatter:
                found.storage[tensor] = found.storage[stage.storage[n]]
            elif tensor not in found.storage:
                found.storage[tensor] = self.allocate(nest, tensor, home, folded, uses)

    def resolve(self, stage: Stage, site: Site, primitive: str) -> Path:
        what = f"{primitive} {stage.id} at {site.stage}'s {site.axis.name}"
        host = self.found.nests.get(site.stage)
        if host is None:
            why = f"{site.stage} has no loops: it is inlined, or runs at compile time"
            raise refused(what, site.line, why, f"a loop of the stage that reads {site.stage}")
        if not (loops := host.down_to(site.axis)):
            why = f"a later step took {site.axis.name} away from {site.stage}"
            raise refused(what, site.line, why, f"{primitive} again, after that step")
        return (*host.site, *loops)

    def compute_path(self, stage: Stage, scan: Stage | None, uses: list[Use]) -> Path:
        step = self.found.nests[scan.id].loops if scan else ()
        site = stage.compute_site
        if site is None:
            return step
        path = self.resolve(stage, site, "compute_at")
        what = f"compute_at {stage.id} at {site.stage}'s {site.axis.name}"
        if scan is not None and path[: len(step)] != step:
            why = f"it reads the state of {scan.id}, so it must be computed in each of its steps"
            raise refused(what, site.line, why, f"{handle(stage.id)}.compute_root()")
        if outside := next((use for use in uses if use.path[: len(path)] != path), None):
            around = (
                loops[0]
                for loops in zip(*(use.path for use in uses), strict=False)
                if len(set(loops)) == 1 and loops[0] in self.found.nests[loops[0].stage].loops
            )
            legal = list(map(_attaching, around))
            raise refused(
                what,
                site.line,
                f"{outside.stage} reads {stage.id} outside that loop",
                "\n    or ".join(
                    f"{handle(stage.id)}.{call}" for call in (*legal[::-1], "compute_root()")
                ),
            )
        return path

    def store_path(self, stage: Stage, site: Path, scan: Stage | None) -> Path:
        if stage.store_site is None:
            return site
        home = self.resolve(stage, stage.store_site, "store_at")
        what, line = f"store_at {stage.id} at {stage.store_site.axis.name}", stage.store_site.line
        if site[: len(home)] != home:
            why = f"{stage.id} is computed outside that loop"
            raise refused(
                what, line, why, f"{handle(stage.id)}.compute_at that loop, or one inside it"
            )
        if len(home) == len(site):
            return site
        if scan is not None or stage.double_buffer_line is not None:
            why = f"it runs inside the scan {scan.id}" if scan else "it is double-buffered"
            raise refused(what, line, why, "storing it where it is computed")
        for loop in site[len(home) :]:
            if loop.kind in ("parallel", "vectorize", "distribute"):
                why = f"{loop.axis.name} is marked {loop.kind}, and its iterations would share it"
                raise refused(what, line, why, f"store_at {loop.axis.name}, or a loop inside it")
        return home

    def allocate(
        self, nest: Nest, tensor: Tensor, home: Path, folded: int | None, uses: list[Use]
    ) -> Storage:
        stage, spans, facts = nest.stage, nest.spans, self.facts_at(home)
        scope = (
            stage.operator.scopes[stage.tensors.index(tensor)] if stage.operator else stage.scope
        )
        memory, layout = self.schedule.device.memories.get(scope), stage.layouts.get(tensor)
        spans = [*spans, *(Span(ZERO, dim) for dim in tensor.dims[len(spans) :])]
        if stage.is_scan or stage.is_scatter:
            spans = [Span(ZERO, dim) for dim in tensor.dims]
        elif home is not nest.site:
            run = nest.init or nest.update
            write = Use(
                stage.id, nest.point, (*nest.site, *nest.shared.loops, *run.loops), (), run.facts
            )
            spans = [span.trimmed() for span in region([write], tensor.dims, home, facts)]
            folded = self.fold(spans, folded, nest)
        dims = bounds = [span.extent for span in spans]
        if memory is not None and home is nest.site:
            # Instructions want dense operands, so an edge tile's strides follow its own extents.
            ends = (
                [span.extent, *(high - span.origin + 1 for high in span.upper)] for span in spans
            )
            dims = [ix.extremum("min", extents, facts.proves) for extents in ends]
        dims, bounds = (
            self.stored(shape, layout, memory, tensor.dtype) for shape in (dims, bounds)
        )
        capacity = ix.product(bounds)
        align = self.dram_alignment if memory is None else self.alignment(memory, tensor.dtype)
        name = self.schedule.symids[tensor]
        buffer = Buffer(
            name,
            tensor.dtype,
            tuple(dims),
            capacity,
            scope,
            align,
            remedy=self.remedy(nest, uses),
            line=stage.scope_line,
            resident=stage.id in self.resident,
        )
        self.found.homes[buffer] = home
        return Storage(buffer, tuple(span.origin for span in spans), folded, layout)

    def stored(
        self, shape: list[Index], layout: IndexMap | None, memory: Memory | None, dtype: str
    ) -> list[Index]:
        """A shape after its layout, with its last dimension padded to the memory's rows."""
        if layout is not None:
            cut = len(shape) - len(layout.sources)
            shape = [*shape[:cut], *layout.shape(shape[cut:], self.schedule.facts)]
        row = memory.row // math.gcd(memory.row, dtypes.byte_size(dtype)) if memory else 1
        return [*shape[:-1], *(_whole_rows(dim, row) for dim in shape[-1:])]

    def alignment(self, memory: Memory, dtype: str) -> int:
        """Enough for the memory, the type, and each instruction that may be asked to use it."""
        usable = (align for align in self.alignments[memory.name] if memory.address % align == 0)
        return math.lcm(memory.align, memory.row, dtypes.byte_size(dtype), *usable)

    @cached_property
    def alignments(self) -> dict[str, set[int]]:
        """By memory, those that the instructions which may be issued ask for."""
        stages, wanted = self.schedule.stages, defaultdict[str, set[int]](set)
        items = {i for s in stages for request in s.requests.values() for i in request.candidates}
        items.update(stage.operator.instruction for stage in stages if stage.operator)
        for operand in (operand for item in items for operand in item.operands):
            for name in operand.memories:
                wanted[name].add(operand.alignment)
        return wanted

    def fold(self, spans: list[Span], n: int | None, nest: Nest) -> int | None:
        """Shrinks a sliding dimension to a power of two that holds its window, if that pays."""
        if n is None or not (window := nest.spans[n].extent).is_constant:
            return None
        size = 1 << max(window.offset - 1, 0).bit_length()
        kinds = {note.kind for s in self.schedule.stages for note in s.annotations.values()}
        breaks_vectors = n == len(spans) - 1 and "vectorize" in kinds
        if breaks_vectors or spans[n].extent.high <= size:
            return None
        spans[n] = Span(ZERO, ix.as_index(size))
        return n

    def fold_rows(self, scan: Nest, tensor: Tensor) -> None:
        """Makes a scan's buffer circular, if that holds all that is still to be read."""
        found, old = self.found, self.found.storage[tensor]
        rows = rows_to_keep(scan, found.uses[tensor])
        if tensor in self.schedule.results or rows is None or rows >= tensor.dims[0].high:
            return
        dims = (ix.as_index(rows), *old.buffer.dims[1:])
        buffer = replace(old.buffer, dims=dims, capacity=ix.product(dims))
        found.homes[buffer] = found.homes.pop(old.buffer)
        new = replace(old, buffer=buffer, folded=0)
        found.storage.update({array: new for array, kept in found.storage.items() if kept is old})

    def remedy(self, nest: Nest, uses: list[Use]) -> str:
        """A call that attaches a stage further in: to where its reader is, or to a first loop."""
        readers = {use.stage for use in uses}
        if len(readers) != 1:
            return ""
        reader = self.found.nests[readers.pop()]
        if len(reader.site) > len(nest.site):
            loop = reader.site[-1]
        elif not nest.site and reader.marked:
            loop = reader.loops[0]
        else:
            return ""
        return f"{handle(nest.stage.id)}.{_attaching(loop)}"


def _attaching(loop: Loop) -> str:
    return f"compute_at({handle(loop.stage)}, {variable(loop.axis.name)})"


def _whole_rows(dim: Index, row: int) -> Index:
    """An edge tile of one row is as wide as the others."""
    return ix.as_index(row) if row > 1 and dim.high <= row else ix.ceildiv(dim, row) * row
