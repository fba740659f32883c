"""Planning a chain of layers: the bands whose intermediate results fit on chip, and their tiles."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.auto.devices.members import Member
from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.tile_search import best_tilings
from opsched.auto.devices.tiling import Model, Tiling
from opsched.dsl import dtypes
from opsched.errors import RefusalError

_TRIED = 3
"""Of the bands that fit, so many of the tallest are compared, with and without sliding."""

_NEAR = 1.08
"""A chain is there to spare DRAM, so of the options that cost at most this much more than the
cheapest, it takes the one with the least energy."""


@dataclass(frozen=True, slots=True)
class Share:
    """A member's part in one band: the `blocks` of rows that it computes, the `heights` that its
    tiles may have, if not any, and the `size` in bytes of what it keeps."""

    blocks: int
    heights: tuple[int, ...]
    size: int


@dataclass(frozen=True, slots=True, eq=False)
class Plan:
    """A band has so many blocks of the last member's `rows`. Each has a pipeline for one band.

    If it `slides`, the first image is a circular buffer, whose lines are each computed once.
    Otherwise a band computes all that it needs, and so some lines of its neighbours' again.
    """

    members: Sequence[Member]
    rows: int
    slides: bool
    pipelines: Sequence[Pipeline]
    tilings: Sequence[Tiling]
    cost: float
    energy: float

    @property
    def summary(self) -> str:
        kept = (f"{m.writes.name} in {m.memory}" for m in self.members if m.writes)
        last = self.members[-1]
        rows = min(self.rows, last.blocks) * last.side
        return f"it keeps {' and '.join(kept)}, for bands of {rows:,} rows"


def best_plan(members: Sequence[Member], rows: int | None = None, spare: float = 0.0) -> Plan:
    """With bands of at least so many `rows`, if given. Tiles leave a part of their room `spare`."""
    last, grain = members[-1], 1
    for member in reversed(members):
        grain = math.lcm(grain, member.grain)
        if member.source is not None:
            break
    count = math.ceil(last.blocks / grain)
    heights = {math.ceil(count / n) for n in range(1, min(count, 16) + 1)}
    heights |= {n << k for n in (1, 3, 7) for k in range(count.bit_length()) if n << k < count}
    if rows is not None:
        heights = {min(math.ceil(rows / (grain * last.side)), count)}
    image = members[0].image
    plans: list[Plan] = []
    refusals: list[RefusalError] = []
    for slides in (False, True)[: 1 + bool(image and image.span > image.stride > 0)]:
        enough = len(plans) + _TRIED
        for height in sorted(heights - {count} if slides else heights, reverse=True):
            try:
                plans += [_plan(members, height * grain, spare, slides=slides)]
            except RefusalError as refusal:
                refusals += [refusal] * (not slides)
            if len(plans) == enough:
                break
    if not plans:
        raise refusals[-1]
    most = min(plan.cost for plan in plans) * _NEAR
    return min((plan for plan in plans if plan.cost <= most), key=lambda plan: plan.energy)


def _shares(members: Sequence[Member], rows: int, *, slides: bool) -> list[Share]:
    """From the last member, each as its reader needs."""
    blocks, aligned = min(rows, members[-1].blocks), True
    shares = [Share(blocks, _heights(members[-1], blocks), 0)]
    for member, reader in zip(members[-2::-1], members[::-1], strict=False):
        link, lines = member.writes, blocks
        assert link is not None
        if (image := link.image) is None:
            heights = _heights(member, blocks)
        else:
            read, rest = divmod(blocks * reader.side, image.reader_width)
            read += bool(rest) + (blocks < reader.blocks and (rest > 0 or not aligned))
            lines = min((read - 1) * image.stride + image.span, int(link.letters["m"].extent))
            # A tile that overhangs a band would widen what that reads of an image.
            steps = _divisors(lines) if member.source else _even_parts(lines)
            blocks = min(member.blocks_for(lines), member.blocks)
            if slides and member is members[0]:
                if rest or not aligned:
                    raise RefusalError("its bands do not start with a line", "no sliding")
                steps = {step := math.gcd(lines, read * image.stride)}
                blocks = read * image.stride // step * member.blocks_for(step)
                lines = 1 << (lines - 1).bit_length()
            heights = tuple(sorted({member.blocks_for(n) for n in steps}))
            aligned = image.width % member.side == 0
        across = access.points(axis for c, axis in link.letters.items() if c != "m")
        size = lines * across * dtypes.byte_size(link.stored.dtype)
        shares.append(Share(blocks, heights, size))
    return shares[::-1]


def _heights(member: Member, blocks: int) -> tuple[int, ...]:
    """Of the tiles of one that writes no image."""
    if member.source is None:
        return ()
    count = math.ceil(blocks / member.grain)
    counts = _divisors(count) if blocks < member.blocks else _even_parts(count)
    return tuple(sorted({min(n * member.grain, blocks) for n in counts}))


def _even_parts(count: int) -> set[int]:
    return {math.ceil(count / pieces) for pieces in range(1, count + 1)}


def _divisors(count: int) -> set[int]:
    return {n for n in _even_parts(count) if count % n == 0}


def _plan(members: Sequence[Member], rows: int, spare: float, *, slides: bool) -> Plan:
    shares, memories = (
        _shares(members, rows, slides=slides),
        members[0].pipeline.machine.device.memories,
    )
    pipelines = []
    for n, (member, share) in enumerate(zip(members, shares, strict=True)):
        live = [k for k in range(min(n + 1, len(members) - 1)) if k >= n - 1 or (slides and not k)]
        taken: Counter[str] = Counter()
        for k in live:
            taken[members[k].memory] += shares[k].size
        full = any(size > memories[name].size for name, size in taken.items())
        for name, memory in memories.items():
            taken[name] += int(max(memory.size - taken[name], 0) * spare)
        extents = dict(member.pipeline.extents) | {"m": share.blocks}
        pipeline = replace(
            member.pipeline,
            extents=tuple(extents.items()),
            taken=tuple((+taken).items()),
            heights=share.heights,
        )
        smallest = Tiling(min(share.heights, default=1), 1, 1, ahead=0)
        if full or not Model(pipeline, smallest).fits():
            held = " and ".join(
                f"{link.name} takes {shares[k].size:,} of the "
                f"{memories[members[k].memory].size:,} bytes of {members[k].memory}"
                for k in live
                if (link := members[k].writes)
            )
            raise RefusalError(
                f"in bands of {rows * members[-1].side:,} rows, {held}"
                + ", and no tile fits beside that" * (not full),
                "bands of fewer rows, fewer layers in the op-block, or a larger memory",
            )
        pipelines.append(pipeline)
    models, bands = list(map(_frugal, pipelines)), members[-1].blocks / shares[-1].blocks
    counts = [access.points(member.stored.batch) * bands for member in members]
    cost = sum(model.cost() * count for model, count in zip(models, counts, strict=True))
    energy = sum(model.energy() * count for model, count in zip(models, counts, strict=True))
    return Plan(members, rows, slides, pipelines, [m.tiling for m in models], cost, energy)


def _frugal(pipeline: Pipeline) -> Model:
    near: list[Model] = []
    for tiling in (own for own in best_tilings(pipeline) if own.units == 1):
        model = Model(pipeline, tiling)
        if near and model.cost() > near[0].cost() * _NEAR:
            break
        near.append(model)
    if not near:
        raise RefusalError("no tile fits beside what is kept", "bands of fewer rows")
    return min(near, key=Model.energy)
