"""Winograd's minimal filtering: a sliding sum of products, with fewer multiplications."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any

from opsched.dsl import dtypes, reducers
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, cast, const, holds, select
from opsched.dsl.expr import Apply, Load
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Definition, Tensor
from opsched.errors import RefusalError
from opsched.schedule.caches import new_stage, without_reduce_loops
from opsched.schedule.edit import Edit, Outcome
from opsched.schedule.stage import Stage

_POINTS = (0, 1, -1, 2, -2)
"""Where the polynomials are evaluated, besides infinity. More would lose too many bits."""

LARGEST_PATCH = len(_POINTS) + 1

_Matrix = list[list[Fraction]]


@dataclass(frozen=True, slots=True, eq=False)
class Filtering:
    """The sum of `data * weight`, in which `data` slides along `places` by the square `taps`.

    `images` are the other axes of the data, `filters` those of the weight, and `channels` the
    other reduce axes.
    """

    data: Load
    weight: Load
    places: tuple[Axis, ...]
    taps: tuple[Axis, ...]
    images: tuple[Axis, ...]
    filters: tuple[Axis, ...]
    channels: tuple[Axis, ...]

    @property
    def size(self) -> int:
        return int(self.taps[0].extent)

    @property
    def is_integer(self) -> bool:
        return dtypes.is_integer(self.data.dtype)

    @property
    def dtype(self) -> str:
        """Of the transformed data and weights."""
        return "int16" if self.is_integer else self.data.dtype

    @property
    def tiles(self) -> list[int]:
        """The sizes that it allows. Those of an integer sum give exactly the same result."""
        sizes = range(2, LARGEST_PATCH + 2 - self.size)
        return [tile for tile in sizes if not self.is_integer or _is_exact(self, tile)]


def find_filtering(definition: Definition) -> Filtering | None:
    if not definition.is_sum or definition.where is not TRUE:
        return None
    match definition.values[0]:
        case Apply("mul", (Load() as a, Load() as b), dtype="float32" | "float64"):
            pass
        case Apply(
            "mul", (Apply("cast", (Load() as a,)), Apply("cast", (Load() as b,))), dtype="int32"
        ) if {a.dtype, b.dtype} <= {"int8", "uint8"}:
            pass
        case _:
            return None
    plain = all(axis.start is ZERO for axis in definition.reduce_axes)
    return _roles(definition, a, b) or _roles(definition, b, a) if plain else None


def _roles(definition: Definition, data: Load, weight: Load) -> Filtering | None:
    pairs = [
        (place, tap)
        for place in definition.axes
        for tap in definition.reduce_axes
        if tap.extent.is_constant and 1 < int(tap.extent) < LARGEST_PATCH
        if [i for i in data.indices if i.vars & {place, tap}]
        and all(i is place + tap for i in data.indices if i.vars & {place, tap})
    ][-2:]
    if len(pairs) < 2 or pairs[0][1].extent is not pairs[1][1].extent:
        return None
    places, taps = zip(*pairs, strict=True)
    others = [axis for axis in definition.axes if axis not in set(places)]
    filters = tuple(axis for axis in others if axis in weight.vars and axis.extent is not ONE)
    if not weight.vars.isdisjoint(places) or not data.vars.isdisjoint(filters):
        return None
    images = tuple(axis for axis in others if axis not in set(filters))
    channels = tuple(axis for axis in definition.reduce_axes if axis not in set(taps))
    return Filtering(data, weight, places, taps, images, filters, channels)


def winograd(edit: Edit, tile: Any = 4) -> Outcome:
    """Returns the patches, their two transforms, the weights', the products and their transform."""
    stage = edit.stage
    found = None if stage.storage or stage.valid is not TRUE else find_filtering(stage.definition)
    if found is None or stage.id in edit.schedule.scans:
        raise RefusalError(
            f"{stage.id} is no sum of data[y + dy, x + dx] * weight[dy, dx] over a square",
            "the direct sum, for other strides, dilations, groups and types",
        )
    if not found.tiles:
        raise RefusalError(f"the integers of {stage.id} might overflow", "the direct sum")
    if not isinstance(tile, int) or tile not in found.tiles:
        raise RefusalError(f"the tile is {tile!r}", f"an integer from 2 to {found.tiles[-1]}")
    builder = _Builder(edit, found, tile)
    value = builder.build()
    old = stage.definition
    start = () if old.is_plain_sum else old.init
    whole = Definition(old.axes, (reduce(lambda a, b: a + b, (*start, value)),))
    schedule = builder.schedule.updated(without_reduce_loops(stage, whole))
    return schedule, tuple(builder.made)


class _Builder:
    def __init__(self, edit: Edit, found: Filtering, tile: int) -> None:
        self.schedule, self.stage, self.found, self.tile = edit.schedule, edit.stage, found, tile
        self.patch = tile + found.size - 1
        self.made: list[Tensor] = []
        self.counts = [
            *(ix.maximum(axis.extent, 0) for axis in found.images),
            *(ix.ceildiv(ix.maximum(axis.extent, 0), tile) for axis in found.places),
        ]

    def add(
        self, suffix: str, shape: Sequence[tuple[str, Index | int]], body: Callable[..., Any]
    ) -> Tensor:
        axes = tuple(Axis(name, ZERO, ix.as_index(extent)) for name, extent in shape)
        value = body(*axes)
        summed = isinstance(value, reducers.Reduced)
        definition = replace(value.reduction, axes=axes) if summed else Definition(axes, (value,))
        stage: Stage = new_stage(self.schedule, f"{self.stage.id}.{suffix}", definition)
        self.schedule = self.schedule.inserted(stage, [self.stage])
        self.made.append(stage.tensors[0])
        return stage.tensors[0]

    def build(self) -> Expr:
        """Adds the stages, and returns the element of the sum."""
        found, tile, size = self.found, self.tile, self.patch
        before, weights, after = _matrices(tile, found.size)
        gain = 1
        if found.is_integer:
            weights, after, gain = _without_fractions(weights, after)
        tiles = ("tile", ix.product(self.counts))
        channels = [(axis.name, ix.maximum(axis.extent, 0)) for axis in found.channels]
        filters = [(axis.name, axis.extent) for axis in found.filters]
        a, b, i, j = ((name, size) for name in "abij")

        patches = self.add("patch", [tiles, i, j, *channels], self.patch_element)
        rows = self.add(
            "rows",
            [tiles, a, j, *channels],
            lambda t, a, j, *c: _transformed(before, a, lambda i: patches(t, i, j, *c)),
        )
        data = self.add(
            "data",
            [a, b, tiles, *channels],
            lambda a, b, t, *c: _transformed(before, b, lambda j: rows(t, a, j, *c)),
        )

        def weight(a: Axis, b: Axis, *rest: Axis) -> Any:
            taps = [Axis(tap.name, ZERO, tap.extent, reduces=True) for tap in found.taps]
            given = (*found.taps, *found.channels, *found.filters)
            places = dict.fromkeys(found.images, ZERO) | dict(
                zip(given, (*taps, *rest), strict=True)
            )
            dtype = found.dtype
            factor = _entry(weights, a, taps[0], dtype) * _entry(weights, b, taps[1], dtype)
            own = cast(substitute(found.weight, dict(places.items())), dtype)
            return reducers.sum(factor * own, axis=taps)

        kernel = self.add("weight", [a, b, *channels, *filters], weight)

        def product(a: Axis, b: Axis, t: Axis, *f: Axis) -> Any:
            c = [Axis(name, ZERO, extent, reduces=True) for name, extent in channels]
            dtype = self.stage.tensors[0].dtype
            term = cast(data(a, b, t, *c), dtype) * cast(kernel(a, b, *c, *f), dtype)
            return reducers.sum(term, axis=c) if c else term

        products = self.add("products", [a, b, tiles, *filters], product)
        halves = self.add(
            "half",
            [tiles, ("i", tile), b, *filters],
            lambda t, i, b, *f: _transformed(after, i, lambda a: products(a, b, t, *f)),
        )
        digits = (*found.images, *(place // tile for place in found.places))
        t = ix.flat_index(digits, self.counts)
        y, x = (ix.mod(place, tile) for place in found.places)
        return _divided(_transformed(after, x, lambda b: halves(t, y, b, *found.filters)), gain)

    def patch_element(self, t: Axis, i: Axis, j: Axis, *channels: Axis) -> Expr:
        """Zero where a tile hangs over the edge."""
        found = self.found
        digits: list[Index] = []
        rest: Index = t
        for count in self.counts[:0:-1]:
            digits.insert(0, ix.mod(rest, count))
            rest = ix.floordiv(rest, count)
        *images, y, x = rest, *digits
        reached = [y * self.tile + i, x * self.tile + j]
        given = (*found.images, *found.places, *found.taps, *found.channels)
        values = (*images, *reached, ZERO, ZERO, *channels)
        places: dict[Var, Index] = dict(zip(given, values, strict=True))
        inside = (
            axis.extent + found.size - 2 - at
            for axis, at in zip(found.places, reached, strict=True)
        )
        element = cast(substitute(found.data, places), found.dtype)
        return select(holds(*inside), element, const(0, found.dtype))


def _matrices(tile: int, taps: int) -> tuple[_Matrix, _Matrix, _Matrix]:
    """Of Toom and Cook's method: for the data, for the weights, and from products to results."""
    points = [Fraction(point) for point in _POINTS[: tile + taps - 2]]

    def with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
        coefficients = [Fraction(1)]
        for root in roots:
            pairs = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
            coefficients = [lower - root * same for lower, same in pairs]
        return [*coefficients, Fraction(0)][: len(points) + 1]

    def powers(count: int) -> _Matrix:
        at_infinity = [Fraction(n == count - 1) for n in range(count)]
        return [*([point**n for n in range(count)] for point in points), at_infinity]

    others = [[other for other in points if other != point] for point in points]
    scales = [
        math.prod(p - other for other in rest) for p, rest in zip(points, others, strict=True)
    ]
    weights = [[x / s for x in row] for row, s in zip(powers(taps), [*scales, 1], strict=True)]
    after = [list(column) for column in zip(*powers(tile), strict=True)]
    return [*map(with_roots, others), with_roots(points)], weights, after


def _without_fractions(weights: _Matrix, after: _Matrix) -> tuple[_Matrix, _Matrix, int]:
    """The same for integers, and the multiple of the sum that they then give."""
    scales = [math.lcm(*(x.denominator for x in row)) for row in weights]
    whole = math.lcm(*scales)
    return (
        [[x * scale for x in row] for row, scale in zip(weights, scales, strict=True)],
        [[x * whole / scale for x, scale in zip(row, scales, strict=True)] for row in after],
        whole**2,
    )


def _is_exact(found: Filtering, tile: int) -> bool:
    """The transforms must fit 16 bits. Sums may wrap, but the gain's twos cost their top bits."""
    before, weights, after = _matrices(tile, found.size)
    weights, _, gain = _without_fractions(weights, after)
    peaks = [max(map(abs, dtypes.limits(x.dtype))) for x in (found.data, found.weight)]
    growths = [max(sum(map(abs, row)) for row in matrix) ** 2 for matrix in (before, weights)]
    terms = ix.product(axis.extent for axis in (*found.taps, *found.channels)).high
    narrow = all(peak * growth < 2**15 for peak, growth in zip(peaks, growths, strict=True))
    return narrow and terms * math.prod(peaks) * (gain & -gain) < 2**31


def _divided(multiple: Expr, gain: int) -> Expr:
    """An odd factor has an inverse modulo 2**32, so it goes even where the multiple has wrapped."""
    twos = gain & -gain
    if gain > twos:
        multiple = multiple * ((pow(gain // twos, -1, 2**32) + 2**31) % 2**32 - 2**31)
    return multiple >> (twos.bit_length() - 1) if twos > 1 else multiple


def _number(x: Fraction, dtype: str) -> Expr:
    return const(int(x) if dtypes.is_integer(dtype) else float(x), dtype)


def _chosen(index: Index, options: Sequence[Expr]) -> Expr:
    """The option at an index. Unrolling its loop leaves only that one."""
    result = options[-1]
    for n in reversed(range(len(options) - 1)):
        result = select(index <= n, options[n], result)
    return result


def _entry(matrix: _Matrix, row: Index, column: Index, dtype: str) -> Expr:
    return _chosen(row, [_chosen(column, [_number(x, dtype) for x in r]) for r in matrix])


def _transformed(matrix: _Matrix, row: Index, element: Callable[[int], Expr]) -> Expr:
    return _chosen(row, [_combination(factors, element) for factors in matrix])


def _combination(factors: Sequence[Fraction], element: Callable[[int], Expr]) -> Expr:
    """Terms of one magnitude are added first, so that rows share those sums."""
    groups: dict[Fraction, tuple[Fraction, Expr]] = {}
    for n, factor in enumerate(factors):
        if abs(factor) in groups:
            first, total = groups[abs(factor)]
            groups[abs(factor)] = (
                first,
                total + element(n) if factor == first else total - element(n),
            )
        elif factor:
            groups[abs(factor)] = factor, element(n)
    (factor, result), *rest = sorted(groups.values(), key=lambda group: group[0] != 1)
    result = result if factor == 1 else result * _number(factor, result.dtype)
    for factor, term in rest:
        scaled = term if abs(factor) == 1 else term * _number(abs(factor), term.dtype)
        result = result + scaled if factor > 0 else result - scaled
    return result
