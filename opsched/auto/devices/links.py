"""The step that lets a product read the layer before it with no copy by the host."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto.devices.blocking import TAP, Blocked, Need
from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.passing import Passing, passing_to
from opsched.auto.digits import unflattened
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import const, holds, select
from opsched.dsl.conditions import guarded_loads
from opsched.dsl.expr import Load
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import replacer, substitute
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Compute, Definition, Tensor
from opsched.errors import RefusalError
from opsched.lower.inlining import only_needed
from opsched.schedule.domains import in_range, over
from opsched.schedule.stage import plain_stage
from opsched.schedule.state import Schedule, Step

STEP = "cache_operand"


@dataclass(frozen=True, slots=True, eq=False)
class Image:
    """A result with its padding. Each of its lines holds `width` rows of the producer's matrix.

    A line of the reader has `reader_width` rows. It takes `span` lines, `stride` after those of the
    one before. `windows` has what each tap takes, in the reader's lines, and `taps` its weights.
    """

    width: int
    reader_width: int
    span: int
    stride: int
    windows: Compute
    taps: Compute


@dataclass(frozen=True, slots=True, eq=False)
class Link:
    """`kept` holds the result `stored`, whose stage has a `name`, for the product `replaced`.
    That then has the definition of `sums`.

    The last axes of `kept` have `letters`. In an `image`, "m" counts lines and "i" runs along one.
    """

    name: str
    stored: Tensor
    replaced: Tensor
    sums: Blocked
    kept: Compute
    letters: Mapping[str, Axis]
    image: Image | None

    @property
    def added(self) -> tuple[Compute, ...]:
        return (self.kept, self.image.windows, self.image.taps) if self.image else (self.kept,)


def cache_operand(schedule: Schedule, symid: str, line: str) -> tuple[Schedule, Tensor]:
    if any(step.stage is not None or step.primitive == "cache_read" for step in schedule.steps):
        raise RefusalError("it replaces stages that other steps refer to", "this step first")
    sums = schedule.by_id[symid].origin
    if not isinstance(sums, Blocked) or "k" not in sums.letters:
        raise RefusalError(f"{symid} is no product in blocks", "a stage of sums from as_matrices")
    if (passing := passing_to(schedule, sums)) is None:
        why = "its left operand is not the result of a product in this op-block, moved or padded"
        raise RefusalError(why, "s.merge with the op-block that computes it")
    link = link_of(schedule, symid, passing)
    return linked(schedule, link, line), link.kept.outputs[0]


def linked(schedule: Schedule, link: Link, line: str) -> Schedule:
    symid, stages = link.sums.name, []
    for stage in schedule.stages:
        if stage.id == symid:
            stages += [plain_stage(op.name, op, op.definition) for op in link.added]
            new = plain_stage(symid, link.sums, link.sums.definition)
            stages.append(replace(new, tensors=stage.tensors))
        else:
            stages.append(stage)
    symids = {**schedule.symids, **{op.outputs[0]: op.name for op in link.added}}
    step = Step(STEP, None, (symid,), {}, None, line)
    return only_needed(replace(schedule, symids=symids, steps=(*schedule.steps, step)), stages)


def link_of(schedule: Schedule, symid: str, passing: Passing) -> Link:
    linker = _Linker(schedule, symid, passing)
    return linker.same_rows() if passing.keeps_rows else linker.windowed()


def _position(block: Axis, inside: Axis) -> Index:
    return block if inside.extent is ONE else block * inside.extent + inside


def _fresh(axis: Axis) -> Axis:
    return Axis(axis.name, ZERO, axis.extent)


class _Linker:
    """The coordinates of the left operand are its `channel`, its `lines`, and `others`."""

    def __init__(self, schedule: Schedule, symid: str, passing: Passing) -> None:
        sums = schedule.by_id[symid].origin
        assert isinstance(sums, Blocked)
        assert sums.unit is not None
        self.schedule, self.symid, self.passing = schedule, symid, passing
        self.sums, self.unit, self.matrices = sums, sums.unit, passing.reading.matrices
        self.name, self.stem = schedule.producers[passing.stored].id, symid.removesuffix(".sums")
        if passing.steps is None or passing.channel is None or passing.channel[0] in passing.steps:
            raise self.refusal("by its rows, summing over its columns")
        self.lines, (self.channel, self.digit) = passing.steps, passing.channel
        self.others = [a for a in passing.indices if a not in {*self.lines, self.channel}]
        self.taps = [digit for digit in passing.reading.depth if digit is not self.digit]
        self.side = sums.letters["t"].extent
        # Whatever lies in the padding of a block meets zeros, which only an integer ignores.
        exact = ix.mod(self.digit.extent, self.side) is ZERO
        alike = self.side is passing.root.letters["j"].extent
        self.require_blocks(alike and (exact or dtypes.is_integer(passing.stored.dtype)))

    def refusal(self, how: str) -> RefusalError:
        why = f"{self.stem} does not read {self.name} {how}"
        return RefusalError(why, f"s.split_after({self.name!r})")

    def require_blocks(self, whole: bool) -> None:
        if not whole:
            raise self.refusal(f"in whole blocks of {self.side} columns")

    def compute(self, suffix: str, axes: Iterable[Axis], value: Expr) -> Compute:
        own = tuple(axes)
        definition = Definition(own, (simplify(value, over(own, self.schedule.facts)),))
        return Compute(self.schedule.fresh_name(f"{self.stem}.{suffix}"), definition)

    def copy(self, suffix: str, axes: Iterable[Axis], value: Expr, inner: Axis) -> Compute:
        """One whose read is in range, and steps evenly through a block along `inner`."""
        made = self.compute(suffix, axes, value)
        facts = over(made.axis, self.schedule.facts)
        for load, claims in guarded_loads(*made.body):
            even = all(ix.stride_of(index, inner) is not None for index in load.indices)
            self.require_blocks(even and in_range(load, facts.assume(*claims)))
        return made

    def depth_axes(self, length: Index, *, reduces: bool = False) -> dict[str, Axis]:
        extents = {"k": ix.ceildiv(length, self.side), "t": self.side}
        return {c: Axis(c, ZERO, extent, reduces=reduces) for c, extent in extents.items()}

    def kept(self, axes: Mapping[Axis, Axis], letters: Mapping[str, Axis], value: Expr) -> Compute:
        """`value` is over the coordinates, of which all but the channel have `axes`."""
        channel = _position(letters["k"], letters["t"])
        placed = substitute(value, {self.channel: channel} | dict(axes.items()))
        own = (*(axes[axis] for axis in self.others), *letters.values())
        return self.copy("kept", own, placed, letters["t"])

    def read(
        self, kept: Compute, order: Iterable[str], rows: Iterable[Index], digits: dict[Var, Index]
    ) -> Load:
        """Of the kept tensor, with these for "m" and "i", where the digits have these values."""
        indices = {a: ix.substitute_index(i, digits) for a, i in self.passing.indices.items()}
        channel = indices[self.channel]
        at = dict(zip("mi", rows, strict=False))
        at |= {"k": channel // self.side, "t": ix.mod(channel, self.side)}
        return Load(kept.outputs[0], (*(indices[a] for a in self.others), *(at[c] for c in order)))

    def same_rows(self) -> Link:
        passing, sums, root = self.passing, self.sums, self.passing.root
        own = self.depth_axes(self.channel.extent) | {c: _fresh(root.letters[c]) for c in "mi"}
        letters = {letter: own[letter] for letter in self.unit.left.order}
        places = {**passing.places, **{root.letters[c]: own[c] for c in "mi"}}
        load = Load(passing.stored, tuple(places.values()))
        kept = self.kept({axis: _fresh(axis) for axis in self.others}, letters, load)

        digits: dict[Var, Index] = dict(zip(self.matrices.batch, sums.batch, strict=True))
        digits[self.digit] = _position(sums.letters["k"], sums.letters["t"])
        facts = over((*sums.axis, *sums.reduce_axis), self.schedule.facts)
        left = simplify(
            self.read(kept, letters, map(sums.letters.__getitem__, "mi"), digits), facts
        )
        assert isinstance(left, Load)
        self.require_blocks(in_range(left, facts))
        return self.link(kept, letters, [replace(sums.needs[0], load=left), sums.needs[1]], {})

    def windowed(self) -> Link:
        """Taps become the outer loop of the sum, and each reads whole lines of a padded image."""
        passing, sums, spans = self.passing, self.sums, self.matrices.spans
        limited = {var for claim in passing.claims for var in claim.vars}
        if not spans["m"] or not 0 < len(self.lines) < 3 or not limited <= self.lines.keys():
            raise self.refusal("as an image")
        if not all(a.extent.is_constant for a in (*spans["m"], *self.lines, *self.taps)):
            raise self.refusal("as an image of a fixed size")
        (first, *rest), line = spans["m"], next(iter(self.lines))
        start = ix.substitute_index(passing.indices[line], {first: ZERO})
        stride = ix.stride_of(passing.indices[line], first)
        if stride is None or stride.low < 0 or not isinstance(start.high, int):
            raise self.refusal("line by line")

        # The last block of rows may reach into further lines.
        width = ix.product(axis.extent for axis in rest)
        count = ix.ceildiv(sums.letters["m"].extent * sums.letters["i"].extent, width)
        rows = [Axis(first.name, ZERO, count), *map(_fresh, rest)]
        own, depth = (self.tap_axes(reduces=reduces) for reduces in (False, True))
        batch = {d: _fresh(d) for d in self.matrices.batch if d in passing.reading.left.vars}
        digits = self.digits(own) | dict(batch.items()) | dict(zip(spans["m"], rows, strict=True))
        reached = {a: ix.substitute_index(index, digits) for a, index in passing.indices.items()}
        kept, letters = self.image(
            {a: i for a, i in reached.items() if not i.vars.isdisjoint(rows)}
        )

        parts = {"m": rows, "i": [], "k": [own["k"]], "t": [own["t"]]}
        axes = [*batch.values(), own[TAP], *(axis for c in self.order for axis in parts[c])]
        read = self.read(kept, letters, (reached[axis] for axis in self.lines), digits)
        windows = self.copy("windows", axes, read, own["t"])
        at = unflattened(_position(sums.letters["m"], sums.letters["i"]), rows)
        at |= {own[letter]: depth[letter] for letter in own}
        at |= {
            batch[d]: a for d, a in zip(self.matrices.batch, sums.batch, strict=True) if d in batch
        }
        taps, right = self.right(depth)
        operands = Load(windows.outputs[0], tuple(at[axis] for axis in axes)), right
        needs = [
            Need(load, side.memory, TAP + self.depth_first(side.order))
            for load, side in zip(operands, (self.unit.left, self.unit.right), strict=True)
        ]
        span = start.high - int(start.low) + 1
        image = Image(self.lines[line], int(width), span, int(stride), windows, taps)
        return self.link(kept, letters, needs, depth, image)

    @property
    def order(self) -> str:
        """Of an image. A line of one column of blocks is adjacent, or else all of a line is."""
        return "mikt" if self.side is ONE else "kmit"

    def depth_first(self, order: str) -> str:
        """Only a column of blocks can start at any row."""
        return "k" + order.replace("k", "") if self.unit.most["i"] > 1 else order

    def tap_axes(self, *, reduces: bool) -> dict[str, Axis]:
        tap = Axis(TAP, ZERO, ix.product(axis.extent for axis in self.taps), reduces=reduces)
        return {TAP: tap} | self.depth_axes(self.digit.extent, reduces=reduces)

    def digits(self, axes: Mapping[str, Axis]) -> dict[Var, Index]:
        return unflattened(axes[TAP], self.taps) | {self.digit: _position(axes["k"], axes["t"])}

    def image(self, reached: Mapping[Axis, Index]) -> tuple[Compute, dict[str, Axis]]:
        """With more padding where coordinates are reached beyond their ends."""
        passing, axes = self.passing, {a: _fresh(a) for a in (*self.others, *self.lines)}
        claims = list(passing.claims)
        for axis, index in reached.items():
            if axis in axes and isinstance(index.high, int) and index.high >= axis.extent.low:
                axes[axis] = Axis(axis.name, ZERO, ix.maximum(axis.extent, index.high + 1))
                claims.append(axis.extent - 1 - axis)
        own = self.depth_axes(self.channel.extent)
        own |= dict(zip("mi", (axes[axis] for axis in self.lines), strict=False))
        letters = {letter: own[letter] for letter in self.order if letter in own}
        wider: dict[Var, Index] = dict(axes.items())
        inside = holds(*(ix.substitute_index(claim, wider) for claim in claims))
        padding = const(0, passing.stored.dtype) if passing.padding is None else passing.padding
        data = Load(passing.stored, tuple(passing.places.values()))
        return self.kept(axes, letters, select(inside, data, padding)), letters

    def right(self, depth: Mapping[str, Axis]) -> tuple[Compute, Load]:
        """The right operand for each tap, with zeros in its padding, and the product's read."""
        sums, side, value = self.sums, self.unit.right, self.passing.reading.right
        by_rows = machine_of(self.schedule.device).loads_rows(side.memory, value.dtype)
        theirs = {**sums.letters, **depth}
        order = TAP + ("ktnj" if by_rows else self.depth_first(side.order))
        own = {letter: Axis(letter, ZERO, theirs[letter].extent) for letter in order}
        pairs = zip(self.matrices.batch, sums.batch, strict=True)
        used = {digit: axis for digit, axis in pairs if digit in value.vars}
        batch = {digit: _fresh(digit) for digit in used}
        column = _position(own["n"], own["j"])
        digits = self.digits(own) | unflattened(column, self.matrices.spans["n"])
        ends = self.matrices.length("n") - column, self.digit.extent - digits[self.digit]
        placed = substitute(value, digits | dict(batch.items()))
        padded = select(holds(*(end - 1 for end in ends)), placed, const(0, value.dtype))
        made = self.compute("taps", (*batch.values(), *own.values()), padded)
        return made, Load(made.outputs[0], (*used.values(), *(theirs[letter] for letter in own)))

    def link(
        self,
        kept: Compute,
        letters: Mapping[str, Axis],
        needs: Sequence[Need],
        depth: Mapping[str, Axis],
        image: Image | None = None,
    ) -> Link:
        """With the product's new operands, and its new `depth` if it has one."""
        old = self.sums
        swap = replacer({a.load: b.load for a, b in zip(old.needs, needs, strict=False)})
        values, reduced = tuple(map(swap, old.definition.values)), tuple(depth.values())
        sums = Blocked(
            self.symid,
            replace(old.definition, values=values, reduce_axes=reduced or old.reduce_axis),
            {**old.letters, **depth},
            order=old.order,
            unit=old.unit,
            instruction=old.instruction,
            memory=old.memory,
            needs=[*needs, *old.needs[2:]],
        )
        replaced = self.schedule.by_id[self.symid].tensors[0]
        return Link(self.name, self.passing.stored, replaced, sums, kept, letters, image)
