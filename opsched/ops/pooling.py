"""Pooling over the spatial dimensions of (batch, channels, *spatial)."""

from collections.abc import Callable, Sequence
from typing import Any

from opsched import dsl
from opsched.dsl import index as ix
from opsched.dsl.define import to_size
from opsched.dsl.index import ZERO, Index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops import sliding
from opsched.ops.normalization import lp_power, lp_root
from opsched.ops.operands import one_of, require_floats, widened
from opsched.ops.sliding import Slide, spatial_names


def max_pool(
    data: Tensor,
    kernel: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    name: str = "max_pool",
) -> Tensor:
    """The greatest element of each window. The geometry is as for `conv`.

    `ceil_mode` adds a last window that overhangs, unless it would start in the padding.
    """
    window = _window(data, kernel, strides, padding, dilation, ceil_mode, name)
    source = sliding.padded(data, window, dsl.min_value(data.dtype), name)
    return _reduced(source, window, dsl.max, lambda value: value, name)


def max_pool_indices(
    data: Tensor,
    kernel: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    column_major: bool = False,
    name: str = "max_pool_indices",
) -> Tensor:
    """Where `max_pool` finds each first maximum, as an int64 position in the flattened `data`.

    With `column_major` the first spatial dimension counts fastest.
    """
    window = _window(data, kernel, strides, padding, dilation, ceil_mode, name)
    taps, lengths = sliding.tap_axes(window), data.dims[2:]

    def search(n: Index, c: Index, *place: Index) -> Any:
        at = [s.at(p, tap) - s.before for s, p, tap in zip(window, place, taps, strict=True)]
        inside = [dsl.all(i >= 0, i < length) for i, length in zip(at, lengths, strict=True)]
        flat = ix.flat_index(at, lengths)
        return dsl.argmax((flat.astype("int64"), data(n, c, *at)), taps, where=dsl.all(*inside))[0]

    best = _stage(data, window, search, f"{name}.search")

    def element(n: Index, c: Index, *place: Index) -> Expr:
        flat = best(n, c, *place)
        if column_major:
            row_major, flat = flat, dsl.const(0, "int64")
            for length, step in zip(lengths[::-1], ix.dense_strides(lengths)[::-1], strict=True):
                size = length.astype("int64")
                flat = flat * size + row_major // step.astype("int64") % size
        return flat + ((n * data.dims[1] + c) * ix.product(lengths)).astype("int64")

    return _stage(data, window, element, name)


def avg_pool(
    data: Tensor,
    kernel: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    name: str = "avg_pool",
) -> Tensor:
    """The mean of each window. Padding counts only on request, and an overhang never does."""
    require_floats(data, name)
    window = _window(data, kernel, strides, padding, dilation, ceil_mode, name)
    sums = _reduced(sliding.padded(data, window, 0, name), window, dsl.sum, widened, f"{name}.sum")

    def counted(*place: Index) -> Index:
        pairs = zip(window, place, strict=True)
        return ix.product(_taps_inside(slide, p, count_include_pad) for slide, p in pairs)

    counts = None
    if not all(_is_whole(slide, count_include_pad) for slide in window):
        counts = dsl.compute(
            sums.dims[2:],
            lambda *place: counted(*place).astype(sums.dtype),
            f"{name}.count",
            varargs_names=spatial_names(len(window)),
        )

    def element(n: Index, c: Index, *place: Index) -> Expr:
        count = counted(*place).astype(sums.dtype) if counts is None else counts(*place)
        return (sums(n, c, *place) / count).astype(data.dtype)

    return _stage(data, window, element, name)


def lp_pool(
    data: Tensor,
    kernel: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    p: float = 2,
    name: str = "lp_pool",
) -> Tensor:
    """The p-norm of each window."""
    require_floats(data, name)
    window = _window(data, kernel, strides, padding, dilation, ceil_mode, name)
    source = sliding.padded(data, window, 0, name)
    sums = _reduced(source, window, dsl.sum, lambda x: lp_power(x, p, name), f"{name}.sum")
    return _stage(
        data, window, lambda n, c, *place: lp_root(sums(n, c, *place), p).astype(data.dtype), name
    )


def adaptive_pool(
    data: Tensor, output_size: Any, pool_type: str, name: str = "adaptive_pool"
) -> Tensor:
    """The "max" or "avg" of windows that cut each spatial dimension into `output_size` parts.

    Part i of m runs from `floor(i * length / m)` up to `ceil((i + 1) * length / m)`.
    """
    rank, role = sliding.spatial_rank(data, name), f"the output_size of {name}"
    counts = [to_size(size, role) for size in sliding.per_dimension(output_size, rank, role)]
    one_of(pool_type, ("max", "avg"), f"the pool_type of {name}")
    shape, names = [*data.dims[:2], *counts], spatial_names(rank)

    def parts(place: Sequence[Index]) -> list[tuple[Index, Index]]:
        return [
            (i * length // m, ix.ceildiv((i + 1) * length, m) - i * length // m)
            for i, length, m in zip(place, data.dims[2:], counts, strict=True)
        ]

    def reduction(n: Index, c: Index, *place: Index) -> Any:
        ranges = list(zip(parts(place), spatial_names(rank, "d"), strict=True))
        taps = [dsl.reduce_axis((0, extent), label) for (_, extent), label in ranges]
        value = data(n, c, *(start + t for ((start, _), _), t in zip(ranges, taps, strict=True)))
        return dsl.max(value, taps) if pool_type == "max" else dsl.sum(widened(value), taps)

    if pool_type == "max":
        greatest: Tensor = dsl.compute(shape, reduction, name, varargs_names=names)
        return greatest
    require_floats(data, name)
    sums = dsl.compute(shape, reduction, f"{name}.sum", varargs_names=names)

    def mean(n: Index, c: Index, *place: Index) -> Any:
        count = ix.product(extent for _, extent in parts(place))
        return (sums(n, c, *place) / count.astype(sums.dtype)).astype(data.dtype)

    result: Tensor = dsl.compute(shape, mean, name, varargs_names=names)
    return result


def global_pool(data: Tensor, pool_type: str, p: float = 2, name: str = "global_pool") -> Tensor:
    """The "max", "avg" or "lp" (the p-norm) of each channel, with spatial dimensions of 1."""
    sliding.spatial_rank(data, name)
    if one_of(pool_type, ("max", "avg", "lp"), f"the pool_type of {name}") == "lp":
        return lp_pool(data, data.dims[2:], p=p, name=name)
    return (max_pool if pool_type == "max" else avg_pool)(data, data.dims[2:], name=name)


def _window(
    data: Tensor, kernel: Any, strides: Any, padding: Any, dilation: Any, ceil: bool, name: str
) -> list[Slide]:
    sliding.spatial_rank(data, name)
    return sliding.slides(data.dims[2:], kernel, strides, padding, dilation, name, ceil_mode=ceil)


def _stage(data: Tensor, window: Sequence[Slide], element: Any, name: str) -> Tensor:
    shape = [*data.dims[:2], *(slide.count for slide in window)]
    stage: Tensor = dsl.compute(shape, element, name, varargs_names=spatial_names(len(window)))
    return stage


def _reduced(
    source: Tensor, window: Sequence[Slide], reducer: Any, term: Callable[[Expr], Expr], name: str
) -> Tensor:
    taps = sliding.tap_axes(window)

    def element(n: Index, c: Index, *place: Index) -> Any:
        return reducer(term(source(n, c, *sliding.positions(window, place, taps))), axis=taps)

    return _stage(source, window, element, name)


def _is_whole(slide: Slide, include_pad: bool) -> bool:
    """Whether every tap of every window counts."""
    return slide.overhang is ZERO and (include_pad or slide.before is slide.after is ZERO)


def _taps_inside(slide: Slide, place: Index, include_pad: bool) -> Index:
    if _is_whole(slide, include_pad):
        return slide.taps
    start, stop = slide.before, slide.before + slide.length
    if include_pad:
        start, stop = ZERO, stop + slide.after
    first, end = (ix.ceildiv(edge - place * slide.stride, slide.dilation) for edge in (start, stop))
    return ix.minimum(end, slide.taps) - ix.maximum(first, 0)
