"""Writing a planned chain with primitives: its last layer in bands, and the others inside them."""

from dataclasses import dataclass

from opsched.auto.devices.bands import Plan
from opsched.auto.devices.blocking import Blocked
from opsched.auto.devices.links import Link, linked
from opsched.auto.devices.pipelines import Owner, Part
from opsched.auto.devices.selection import operands_of
from opsched.auto.devices.tiles import Tiler
from opsched.auto.writer import Writer
from opsched.dsl.expr import Const, Select
from opsched.dsl.index import ONE, Axis
from opsched.dsl.tensor import Tensor


def write_links(writer: Writer, plan: Plan) -> None:
    """These replace stages, so they come before any other step."""
    for member in plan.members:
        if member.writes is not None:
            writer.schedule = linked(writer.schedule, member.writes, writer.line)


def schedule_chain(writer: Writer, plan: Plan) -> None:
    bands = None
    for n in reversed(range(len(plan.members))):
        tiler = _BandTiler(writer, plan, n, bands)
        tiler.run()
        bands = tiler.bands


@dataclass(frozen=True, slots=True)
class _Bands:
    """The stage that has the `loop` over them, and the loop `around` that if an image slides."""

    host: str
    loop: Axis
    around: Axis | None


class _BandTiler(Tiler):
    """For the n-th member. The last makes the `bands`."""

    def __init__(self, writer: Writer, plan: Plan, n: int, bands: _Bands | None) -> None:
        self.plan, self.member, self.bands = plan, plan.members[n], bands
        super().__init__(writer, plan.pipelines[n], self.member.owners, plan.tilings[n])

    def result(self, stage: Blocked) -> None:
        if self.member.writes is None:
            self.store(stage)
        else:
            self.keep(stage, self.member.writes)
        # Each layer has the memories to itself in turn, so none holds its constants throughout.
        self.sites["root"] = self.sites["outer"]

    def store(self, stage: Blocked) -> None:
        writer, rows, around = self.writer, stage.letters["m"], None
        symid, loops = self.loops_of(stage)
        band, loops[rows] = writer.split(symid, loops[rows], self.plan.rows)
        if self.plan.slides:
            around, band = writer.apply("split", symid, band, nparts=1)
        inside = (loops[axis] for axis in (*self.member.groups, *stage.axis[-4:]))
        writer.order(symid, [band, *inside])
        letters = {letter: loops[axis] for letter, axis in stage.letters.items()}
        self.tile(symid, letters, stage.order, stage.instruction)
        self.bands = _Bands(symid, band, around)

    def keep(self, stage: Blocked, link: Link) -> None:
        """The kept tensor takes the place of the stored one."""
        writer, member, bands = self.writer, self.member, self.bands
        symid, rows = link.kept.name, self.tiling.rows
        assert bands is not None
        if stage.outputs != member.stored.outputs:
            writer.apply("compute_inline", link.name)
        writer.apply("set_scope", symid, member.memory)
        writer.apply("compute_at", symid, writer[bands.host], bands.loop)
        if bands.around is not None and member is self.plan.members[0]:
            writer.apply("store_at", symid, writer[bands.host], bands.around)
        # The reader's depth is this layer's columns.
        loops = {{"k": "n", "t": "j"}.get(c, c): axis for c, axis in link.letters.items()}
        if member.groups:
            group, loops["n"] = writer.split(symid, loops["n"], int(stage.letters["n"].extent))
            writer.order(symid, [group, *loops.values()])
        if link.image is not None:
            rows = max(n for n in range(1, rows * member.side + 1) if member.blocks_for(n) <= rows)
            self.pad(link)
        self.tile(symid, loops, "".join(loops), stage.instruction, rows)

    def pad(self, link: Link) -> None:
        """Where no instruction fills the memory with the padding, a line of that is loaded."""
        match link.kept.body:
            case (Select(_, _, Const() as padding),) if not self.fills(padding):
                run = "ik" if link.letters["t"].extent is ONE else "it"
                axes = [link.letters[letter] for letter in run if letter in link.letters]
                self.writer.add("cache_expression", link.kept.name, padding, "global", axes=axes)

    def fills(self, padding: Const) -> bool:
        return any(
            next(operands_of(item, item.definition.values[0], padding), None) is not None
            for item in self.pipeline.machine.instructions
            if not item.sources and self.member.memory in item.results[0].memories
        )

    def prepare(self, n: int, symid: str) -> None:
        """With the columns of blocks outermost, a line is one run wherever in a block it starts."""
        part, member = self.pipeline.parts[n], self.member
        last = self.pipeline.parts[-1].sources == (n,) and part.role == "tail"
        if last and member.image and member.side > 1 and self.tiling.columns > 1:
            moved = [part.order.index(letter) - 4 for letter in "nmij"]
            self.writer.lay_out(symid, lambda i: [*i[:-4], *(i[k] for k in moved)])

    def rows_of(self, stage: Blocked) -> list[Axis]:
        """An instruction that reads an image where it lies takes a line at a time."""
        image = self.member.source
        if image is None or any(owner.need is stage.needs[0] for owner in self.owners):
            return super().rows_of(stage)
        self.writer.apply("compute_inline", image.windows.name)
        return list(self.writer.split(self.id_of(stage), stage.letters["m"], image.reader_width))

    def fetched(self, part: Part, owner: Owner, kept: Tensor | None = None) -> str:
        image = self.member.source
        if image and owner.need and owner.need.load.source is image.windows.outputs[0]:
            self.writer.apply("set_scope", image.windows.name, part.memory)
            return image.windows.name
        return super().fetched(part, owner, kept)
