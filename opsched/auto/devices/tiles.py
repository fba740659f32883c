"""Scheduling a pipeline with a tiling: the loops, the copies, and what runs ahead."""

from collections.abc import Sequence

from opsched.auto import access
from opsched.auto.devices.blocking import TAP, Blocked
from opsched.auto.devices.gathering import apply_gather
from opsched.auto.devices.machine import is_copy
from opsched.auto.devices.matrices import offset_along
from opsched.auto.devices.matrix_unit import has_pitch
from opsched.auto.devices.pipelines import Owner, Part, Pipeline
from opsched.auto.devices.tiling import Tiling
from opsched.auto.writer import Writer
from opsched.dsl import index as ix
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.index import ONE, Axis, Index, Var
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Tensor
from opsched.schedule.stage import Stage
from opsched.vdevice.instruction import Instruction


def schedule_pipeline(
    writer: Writer, pipeline: Pipeline, owners: Sequence[Owner], tiling: Tiling
) -> tuple[str, Axis]:
    """Returns the stage that stores the result, and its loop over tiles."""
    tiler = Tiler(writer, pipeline, owners, tiling)
    tiler.run()
    return tiler.sites["tile"]


class Tiler:
    def __init__(
        self, writer: Writer, pipeline: Pipeline, owners: Sequence[Owner], tiling: Tiling
    ) -> None:
        self.writer, self.pipeline, self.owners, self.tiling = writer, pipeline, owners, tiling
        self.sites: dict[str, tuple[str, Axis]] = {}

    def id_of(self, stage: Blocked) -> str:
        return self.writer.schedule.producers[stage.outputs[0]].id

    def run(self) -> None:
        writer, parts = self.writer, self.pipeline.parts
        self.result(self.owners[-1].stage)
        for part, owner in zip(parts, self.owners, strict=True):
            if part.role == "product":
                self.product(owner.stage)
        symids: dict[int, str] = {}
        for n, (part, owner) in enumerate(zip(parts[:-1], self.owners, strict=False)):
            if part.memory is None:
                continue
            reader = self.id_of(owner.stage)
            if owner.need is None:
                symid = reader
                writer.apply("set_scope", symid, part.memory)
            elif owner.gather and self.tiling.kept:
                apply_gather(writer, owner.gather, part.memory)
                symid = owner.gather.stage
            elif self.tiling.site(part) == "matrix":
                assert isinstance(owner.need.load.source, Tensor)
                whole = writer.schedule.symids[unfenced(owner.need.load.source)]
                symid = writer.add("cache_read", whole, part.memory, [reader])
            elif part.sources and self.tiling.site(parts[part.sources[0]]) == "matrix":
                symid = self.fetched(part, owner, writer[symids[part.sources[0]]].tensors[0])
            elif part.sources:
                symid = writer.add("cache_read", symids[part.sources[0]], part.memory, [reader])
            else:
                symid = self.fetched(part, owner)
            symids[n] = symid
            self.prepare(n, symid)
            if part.role != "product":
                issue(writer, symid, writer[symid].leaves[0], part.instruction)
            if (site := self.tiling.site(part)) in self.sites:
                host, loop = self.sites[site]
                writer.apply("compute_at", symid, writer[host], loop)
            if self.tiling.is_doubled(part, self.pipeline):
                writer.apply("double_buffer", symid)
        if self.sites["tile"][0] != (last := self.id_of(self.owners[-1].stage)):
            writer.apply("compute_inline", last)

    def prepare(self, n: int, symid: str) -> None:
        """For steps on the stage of the n-th part that must come before those on its loops."""

    def result(self, stage: Blocked) -> None:
        symid, loops = self.loops_of(stage)
        letters = {letter: loops[axis] for letter, axis in stage.letters.items()}
        self.tile(symid, letters, stage.order, stage.instruction)

    def loops_of(self, stage: Blocked) -> tuple[str, dict[Axis, Axis]]:
        """The stage that is to store a result, and its loop for each of the result's axes."""
        if (view := self.same_bytes(stage)) is not None:
            return view.id, self.cut_alike(view, stage)
        return self.id_of(stage), {axis: axis for axis in stage.axis}

    def tile(
        self,
        symid: str,
        loops: dict[str, Axis],
        order: str,
        instruction: Instruction,
        rows: int = 0,
    ) -> None:
        """`rows` are a tile's, where the loop over them does not count blocks."""
        writer, tiling, outer = self.writer, self.tiling, {}
        for letter, size in (("m", rows or tiling.rows), ("n", tiling.columns)):
            outer[letter], loops[letter] = writer.split(symid, loops[letter], size)
        units: list[Axis] = []
        if tiling.units > 1:
            outer[tiling.across], *units = writer.split(symid, outer[tiling.across], tiling.units)
            writer.apply("distribute", symid, *units)
            self.sites["root"] = symid, units[0]
        around = [outer.pop(tiling.outer), *outer.values()]
        inside = [loops[letter] for letter in order]
        writer.order(symid, [*units, *around, *inside])
        for batch in writer[symid].leaves[: -len([*units, *around, *inside])]:
            self.sites["matrix"] = symid, batch
        issue(writer, symid, inside[0], instruction)
        self.sites |= {"outer": (symid, around[0]), "tile": (symid, around[1])}

    def same_bytes(self, stage: Blocked) -> Stage | None:
        """The block's result, if that is this stage in another shape, and so can take its place."""
        schedule = self.writer.schedule
        own = self.writer[self.id_of(stage)]
        match schedule.readers[own.id]:
            case [view] if access.is_view(view.definition) and schedule.is_result(view):
                (load,), axes = loads_in(*view.definition.values), view.definition.axes
                reads = load, Load(view.tensors[0], axes)
                places = (offset_along(read, axes, schedule.facts) for read in reads)
                sizes = (
                    ix.product(definition.dims) for definition in (view.definition, own.definition)
                )
                shaped = _split_point(view.definition.dims, own.definition.dims) is not None
                same = len({*places}) == len({*sizes}) == 1
                return view if same and shaped and not schedule.is_result(own) else None
        return None

    def cut_alike(self, view: Stage, stage: Blocked) -> dict[Axis, Axis]:
        """A loop of the view for each axis of the stage."""
        point = _split_point(view.definition.dims, stage.definition.dims)
        assert point is not None
        (theirs, ours), axes = point, view.definition.axes
        loops = dict(zip(stage.axis[:ours], access.moving(axes[:theirs]), strict=True))
        rest = self.writer.fuse(view.id, axes[theirs:])
        for axis in stage.axis[:ours:-1]:
            rest, loops[axis] = self.writer.split(view.id, rest, int(axis.extent))
        return loops | {stage.axis[ours]: rest}

    def rows_of(self, stage: Blocked) -> list[Axis]:
        """A product's loops over its blocks of rows."""
        return [stage.letters["m"]]

    def product(self, stage: Blocked) -> None:
        writer, symid, loops = self.writer, self.id_of(stage), stage.letters
        step, depth = writer.split(symid, loops["k"], self.tiling.depth)
        around = [*[loops[letter] for letter in TAP if letter in loops], step]
        inside = [x for c in stage.order for x in (self.rows_of(stage) if c == "m" else [loops[c]])]
        most = self.pipeline.depth_per_call
        if most == 1:
            around.append(depth)
        else:
            if most < self.tiling.depth:
                call, depth = writer.split(symid, depth, most)
                around.append(call)
            inside.append(depth)
        writer.order(symid, [*around, *inside, loops["t"]])
        writer.apply("tensorize", symid, inside[0], stage.instruction.name)
        self.sites["step"] = symid, step

    def fetched(self, part: Part, owner: Owner, kept: Tensor | None = None) -> str:
        """The first tile of what a stage reads from DRAM, or from a copy that is `kept` on chip,
        with its axes in the order on chip."""
        writer, stage, need = self.writer, owner.stage, owner.need
        assert need is not None
        assert isinstance(need.load.source, Tensor)
        load, reader = (
            Load(kept or unfenced(need.load.source), need.load.indices),
            self.id_of(stage),
        )
        axes = [axis for axis in stage.batch if axis in load.vars]
        axes += [stage.letters[letter] for letter in part.order]
        pitch = has_pitch(part.instruction.sources[0])
        if part.role != "operand" or not part.whole or pitch:
            return writer.add("cache_expression", reader, load, part.memory, axes=axes)
        # Constants are laid out at compile time, so one load can fetch what a step needs.
        packed = writer.add("cache_expression", reader, load, "global", axes=axes)
        sizes = {"m": self.tiling.rows, "n": self.tiling.columns, "k": self.tiling.depth}
        cuts = {stage.letters[c]: size for c, size in sizes.items() if c in part.order}
        first = min(n for n, axis in enumerate(axes) if axis in cuts)

        def places(indices: list[Var]) -> list[Index]:
            pairs = list(zip(axes, indices, strict=True))[first:]
            tiles = [index // cuts[axis] for axis, index in pairs if axis in cuts]
            inside = [ix.mod(index, cuts[axis]) if axis in cuts else index for axis, index in pairs]
            return [*indices[:first], *tiles, *inside]

        writer.lay_out(packed, places, pad_value=0)
        (tensor,) = writer[packed].tensors
        (read,) = (x for x in loads_in(*writer[reader].definition.values) if x.source is tensor)
        return writer.add("cache_expression", reader, read, part.memory, axes=axes)


def issue(writer: Writer, symid: str, axis: Axis, instruction: Instruction) -> None:
    """A copy may take any instruction of its family, since edges may need another."""
    if instruction.family and is_copy(instruction):
        writer.apply("pragma", symid, axis, instruction.family)
    else:
        writer.apply("tensorize", symid, axis, instruction.name)


def _split_point(dims: Sequence[Index], blocked: Sequence[Index]) -> tuple[int, int] | None:
    """Where each shape has its last symbolic dimension, if they agree before that."""
    symbolic = [n for n, dim in enumerate(blocked) if not dim.is_constant]
    ours = max(symbolic, default=0)
    moving = [n for n, dim in enumerate(dims) if dim is not ONE]
    if len(moving) <= ours or any(
        dims[n] is not d for n, d in zip(moving, blocked[:ours], strict=False)
    ):
        return None
    return moving[ours], ours
