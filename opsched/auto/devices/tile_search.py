"""Choosing a pipeline's tiling: the cheapest, the plainest, or the one that was picked."""

import math
import operator
from bisect import bisect_left
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import permutations, product

from opsched.auto.choices import Forecast
from opsched.auto.devices.matrix_unit import INSIDE
from opsched.auto.devices.pipelines import Pipeline
from opsched.auto.devices.tiling import Model, Tiling, twins
from opsched.auto.writer import Options, Writer

_COARSEST = 256
"""Tiles are multiples or halvings of what one instruction takes, if that is no more than this."""

_GROWTHS = [*permutations((2, 0, 0)), (1, 1, 1)]
_TRADES = [*product((-1, 0, 1), repeat=3), *permutations((2, 0, 0)), *permutations((2, -2, 0))]
"""Steps through the lists of sizes for rows, columns and depth."""


@lru_cache(maxsize=1024)
def best_tilings(pipeline: Pipeline) -> list[Tiling]:
    """Some that fit the memories, fastest first. Each form climbs from the smallest tile."""
    sizes = [_sizes(pipeline, letter) for letter in "mnk"]
    known: dict[Tiling, float] = {}

    def cost(form: Tiling, point: tuple[int, ...]) -> float:
        if not all(0 <= n < len(own) for n, own in zip(point, sizes, strict=True)):
            return math.inf
        rows, columns, depth = map(operator.getitem, sizes, point)
        tiling = Tiling(rows, columns, depth, *form.form)
        if tiling not in known:
            model = Model(pipeline, tiling)
            known[tiling] = model.cost() if model.fits() else math.inf
        return known[tiling]

    def climb(form: Tiling) -> None:
        point: tuple[int, ...] = (0, 0, 0)
        key = cache(partial(cost, form))
        for moves in (_GROWTHS, _TRADES):
            while True:
                near = (tuple(map(operator.add, point, move)) for move in moves)
                best = min(point, *near, key=key)
                if best == point:
                    break
                point = best

    multiplies, most = any(part.role == "product" for part in pipeline.parts), len(twins(pipeline))
    forms = [Tiling(1, 1, 1, *form) for form in product("nm", (False, True)[: 1 + multiplies])]
    if most > 1:
        forms += [replace(form, units=most, across=c) for form in forms for c in "nm"]
    if any(part.span for part in pipeline.parts):
        forms += [replace(form, kept=True) for form in forms if form.outer == "n"]
    for form in forms:
        climb(form)
    first = min(known, key=known.__getitem__)
    for form in forms if math.isinf(known[first]) else [first]:
        for ahead in (1, 0):
            climb(replace(form, ahead=ahead))
    # Units that work side by side hide each other's copies, and can use the room.
    for form in forms:
        if form.units > 1:
            climb(replace(form, ahead=0))
    return sorted((tiling for tiling in known if known[tiling] < math.inf), key=known.__getitem__)


def opened_tiling(writer: Writer, symid: str, pipeline: Pipeline, tiling: Tiling) -> Tiling:
    """With what was picked for the stage that stores the pipeline's result."""

    def options() -> Options:
        multiplies = any(part.role == "product" for part in pipeline.parts)
        most = len(twins(pipeline))
        return {
            "rows": ("kernel", _sizes(pipeline, "m")),
            "columns": ("kernel", _sizes(pipeline, "n")),
            "depth": ("kernel", _sizes(pipeline, "k")),
            "outer": ("kernel", ("n", "m")),
            "held": ("kernel", (False, multiplies)),
            "kept": ("kernel", (False, any(part.span for part in pipeline.parts))),
            "units": ("kernel", range(1, most + 1)),
            "across": ("kernel", ("n", "m")[:most]),
            "ahead": ("instruction", (0, 1, 2)),
        }

    def forecast(own: Tiling) -> Forecast | None:
        model = Model(pipeline, own)
        if not model.fits():
            return None
        return Forecast(model.cycles(), model.energy() or 1.0, model.on_chip_bytes())

    return writer.opened(symid, "device tiles", tiling, options, forecast)


def plain_tiling(pipeline: Pipeline) -> Tiling | None:
    """One block at a time, and no second buffers. Where an instruction's size is no fixed block,
    the tile is the most that one takes, with as many rows as fit."""
    extents, unit = dict(pipeline.extents), pipeline.unit
    most = {letter: extents[letter] for letter in INSIDE}
    if unit is not None:
        most = {c: 1 if unit.most[INSIDE[c]] > 1 else min(unit.most[c], most[c]) for c in most}

    def overflows(rows: int) -> bool:
        return not Model(pipeline, Tiling(rows, most["n"], most["k"], "m", ahead=0)).fits()

    while overflows(1) and most["n"] * most["k"] > 1:
        wider = max("nk", key=most.__getitem__)
        most[wider] = math.ceil(most[wider] / 2)
    rows = bisect_left(range(1, most["m"] + 1), True, key=overflows)
    return Tiling(rows, most["n"], most["k"], "m", ahead=0) if rows else None


def _sizes(pipeline: Pipeline, letter: str) -> list[int]:
    """Each about half as large again as the last, and as even as the extent allows."""
    if letter == "m" and pipeline.heights:
        return list(pipeline.heights)
    extent, unit, grain = dict(pipeline.extents)[letter], pipeline.unit, 1
    if unit is not None and unit.most[INSIDE[letter]] == 1 and unit.most[letter] <= _COARSEST:
        grain = unit.most[letter]
    count = math.ceil(extent / grain)
    rough = {size << n for n in range(count.bit_length() + 1) for size in (1, 3)}
    sizes = {math.ceil(count / math.ceil(count / size)) for size in rough}
    sizes |= {size for size in range(1, 17) if count % size == 0}
    finer = (grain >> n for n in range(1, grain.bit_length()))
    return sorted({min(size, extent) for size in (*finer, *(size * grain for size in sizes))})
