"""Reading images at positions that come from data.

Each spatial dimension has a table of indices and one of weights, which all channels share.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import to_size
from opsched.dsl.expr import Checked
from opsched.dsl.index import Axis, Index, Var, flat_index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.ops import sliding
from opsched.ops.arithmetic import cast
from opsched.ops.convolution import group_channel, group_share, with_bias
from opsched.ops.interpolation import RADIUS, kernel, real_type
from opsched.ops.operands import one_of, require_floats, with_shape, working_type
from opsched.ops.sliding import spatial_names


@dataclass(frozen=True, slots=True)
class _Neighbours:
    """For each of some positions along one dimension, the elements to read and their weights."""

    index: Tensor
    weight: Tensor
    axis: Axis


def _neighbours(
    shape: Sequence[Any],
    position: Callable[..., Expr],
    length: Index,
    method: str,
    outside: str,
    label: str,
    name: str,
    *,
    aligned: bool = False,
) -> _Neighbours:
    """An element `outside` the image is "zeros", its "border", or its "reflection"."""
    last = (length - 1).astype("int64")

    def element(*at: Index) -> tuple[Expr, Expr]:
        x = position(*at[:-1])
        if method == "nearest":
            source, weight = dsl.round(x), dsl.cast(1, x.dtype)
        else:
            step = (at[-1] - RADIUS[method] + 1).astype(x.dtype)
            source, weight = dsl.floor(x) + step, kernel(method, dsl.floor(x) - x + step)
        i = source.astype("int64")
        if outside == "reflection":
            period = 2 * last if aligned else 2 * last + 2
            return dsl.min(i % period, period - int(not aligned) - i % period), weight
        if outside == "zeros":
            weight = dsl.if_then_else(dsl.all(i >= 0, i <= last), weight, 0)
        return dsl.max(dsl.min(i, last), 0), weight

    taps = 2 * RADIUS[method] if method in RADIUS else 1
    index, weight = (
        dsl.compute([*shape, taps], lambda *at, n=n: element(*at)[n], f"{name}.{label}_{part}")
        for n, part in enumerate(("index", "weight"))
    )
    return _Neighbours(index, weight, dsl.reduce_axis((0, taps), f"k{label}"))


def _weighted(
    data: Tensor,
    image: Sequence[Any],
    tables: Sequence[_Neighbours],
    rows: Sequence[Sequence[Index]],
) -> Expr:
    """One term of the interpolation in `data[image]`, at a row of each dimension's tables."""
    pairs = list(zip(tables, rows, strict=True))
    first, *others = (table.weight(*row, table.axis) for table, row in pairs)
    weight: Any = math.prod(others, start=first)
    value = data(*image, *(table.index(*row, table.axis) for table, row in pairs))
    # What stands in for an element outside the image may be infinite.
    return dsl.if_then_else(weight == 0, 0, value.astype(first.dtype) * weight)


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    name: str = "grid_sample",
) -> Tensor:
    """`data` (N, C, *spatial) at the points in `grid` (N, *size, rank), which list x first.

    The image spans -1 to 1: to the centres of its corner elements with `align_corners`, or else to
    their outer edges. Beyond it are "zeros", its "border" or its "reflection".
    """
    rank = sliding.spatial_rank(data, name)
    require_floats(grid, name)
    grid = with_shape(grid, [data.dims[0], *[None] * rank, rank], f"the grid of {name}")
    one_of(method, ("nearest", *RADIUS), f"the method of {name}")
    one_of(padding_mode, ("zeros", "border", "reflection"), f"the padding_mode of {name}")
    real = dtypes.promote(real_type(data.dtype), grid.dtype)

    def along(d: int, label: str) -> _Neighbours:
        length = data.dims[2 + d].astype(real)

        def position(*at: Index) -> Any:
            shifted = grid(*at, rank - 1 - d).astype(real) + 1
            return shifted / 2 * (length - 1) if align_corners else (shifted * length - 1) / 2

        settings = data.dims[2 + d], method, padding_mode, label, name
        return _neighbours(grid.dims[:-1], position, *settings, aligned=align_corners)

    tables = [along(d, label) for d, label in enumerate(spatial_names(rank))]

    def element(n: Index, c: Index, *at: Index) -> Any:
        term = _weighted(data, (n, c), tables, [(n, *at)] * rank)
        return dsl.sum(term, axis=[table.axis for table in tables])

    shape, names = [*data.dims[:2], *grid.dims[1:-1]], spatial_names(rank)
    is_last = real == data.dtype
    sums: Tensor = dsl.compute(
        shape, element, name if is_last else f"{name}.sum", varargs_names=names
    )
    return sums if is_last else cast(sums, data.dtype, name)


def affine_grid(
    theta: Tensor, size: Sequence[Any], align_corners: bool = False, name: str = "affine_grid"
) -> Tensor:
    """The grid (N, *size, rank) for `grid_sample`, moved by `theta` (N, rank, rank + 1)."""
    require_floats(theta, name)
    lengths, rank = [to_size(length, f"the size of {name}") for length in size], len(size)
    theta = with_shape(theta, [None, rank, rank + 1], f"the theta of {name}")
    real = working_type(theta.dtype)

    def element(n: Index, *at: Index) -> Any:
        value = theta(n, at[-1], rank).astype(real)
        for d, length in enumerate(lengths):
            span = ix.maximum(length - 1, 1) if align_corners else length
            x = (2 * at[d] + int(not align_corners) - span).astype(real) / span.astype(real)
            value = value + theta(n, at[-1], rank - 1 - d).astype(real) * x
        return value.astype(theta.dtype)

    names = [*spatial_names(rank), "d"]
    grid: Tensor = dsl.compute([theta.dims[0], *lengths, rank], element, name, varargs_names=names)
    return grid


def roi_align(
    data: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    mode: str = "avg",
    aligned: bool = True,
    name: str = "roi_align",
) -> Tensor:
    """Pools each box (x1, y1, x2, y2) of `rois`, in its image of `data`, to `output_size` bins.

    A bin is sampled `sampling_ratio` times each way. With 0 that is once for each element that it
    spans, and a box may be at most twice as large as the image. "max" takes, as ONNX does, the
    greatest weighted neighbour of any sample. `aligned` moves the boxes back by half an element.
    """
    require_floats(data, name)
    with_shape(data, [None] * 4, f"the data of {name}")
    rois = with_shape(rois, [None, 4], f"the rois of {name}")
    images = with_shape(batch_indices, rois.dims[:1], f"the batch_indices of {name}")
    one_of(mode, ("avg", "max"), f"the mode of {name}")
    role, real = f"the output_size of {name}", working_type(data.dtype)
    bins = [sliding.positive(size, role) for size in sliding.per_dimension(output_size, 2, role)]

    def along(d: int, label: str) -> tuple[_Neighbours, Axis, Callable[[Index], Expr]]:
        length = data.dims[2 + d]
        fixed = sampling_ratio > 0
        most = ix.as_index(sampling_ratio) if fixed else ix.ceildiv(2 * length, bins[d])

        def edge(r: Index, column: int) -> Expr:
            return rois(r, column - d).astype(real) * spatial_scale - 0.5 * aligned

        def width(r: Index) -> Any:
            extent = edge(r, 3) - edge(r, 1)
            return (extent if aligned else dsl.max(extent, 1)) / bins[d]

        def needed(r: Index) -> Expr:
            count, var = (
                dsl.max(dsl.ceil(width(r)), 0).astype("int64"),
                Var("samples", 0, most.high),
            )
            subject = f"the number of samples along {label} in a bin of {name}"
            return Checked(var, count, most + 1, var.astype("int32"), subject)

        count: Callable[[Index], Expr] = lambda _: dsl.const(sampling_ratio)
        if not fixed:
            count = dsl.compute(rois.dims[:1], needed, f"{name}.{label}_samples")

        def exact(r: Index, part: Index, sample: Index) -> Any:
            within = (sample.astype(real) + 0.5) * width(r) / count(r).astype(real)
            return edge(r, 1) + part.astype(real) * width(r) + within

        def position(*at: Index) -> Expr:
            x, size = exact(*at), length.astype(real)
            return dsl.if_then_else(dsl.all(x >= -1, x <= size), dsl.clip(x, 0, size - 1), -2)

        shape = [rois.dims[0], bins[d], most]
        table = _neighbours(shape, position, length, "linear", "zeros", label, name)
        sample = dsl.reduce_axis((0, most), f"s{label}")
        return table, sample, count

    (rows, sy, down), (columns, sx, across) = along(0, "y"), along(1, "x")
    reducer = dsl.sum if mode == "avg" else dsl.max

    def pooled(r: Index, c: Index, y: Index, x: Index) -> Any:
        term = _weighted(data, (images(r), c), [rows, columns], [(r, y, sy), (r, x, sx)])
        used = sampling_ratio > 0 or dsl.all(sy < down(r), sx < across(r))
        return reducer(term, axis=[sy, sx, rows.axis, columns.axis], where=used)

    totals = dsl.compute([rois.dims[0], data.dims[1], *bins], pooled, f"{name}.pooled")

    def element(r: Index, c: Index, y: Index, x: Index) -> Expr:
        count = down(r).astype(real) * across(r).astype(real)
        value = totals(r, c, y, x) / count if mode == "avg" else totals(r, c, y, x)
        return dsl.if_then_else(count == 0, 0, value).astype(data.dtype)

    result: Tensor = dsl.compute(totals.dims, element, name)
    return result


def deform_conv(
    data: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    offset_groups: int = 1,
    name: str = "deform_conv",
) -> Tensor:
    """`conv` with each tap moved by `offset` and scaled by `mask`, interpolating linearly.

    `offset` is (N, offset_groups * taps * rank, *result), and `mask` lacks the factor of `rank`.
    """
    require_floats(data, name)
    rank, real = sliding.spatial_rank(data, name), working_type(data.dtype)
    filters, group_size, *taps = with_shape(
        weight, [None] * data.ndim, f"the weight of {name}"
    ).dims
    per_group, batch = group_share(filters, groups, "filters", name), data.dims[0]
    data = with_shape(data, [None, group_size * groups, *[None] * rank], f"the data of {name}")
    shared = group_share(data.dims[1], offset_groups, "channels", name)
    window = sliding.slides(data.dims[2:], taps, strides, padding, dilation, name)
    counts, moves = [slide.count for slide in window], [ix.as_index(offset_groups), *taps]
    offset = with_shape(offset, [batch, ix.product(moves) * rank, *counts], f"the offset of {name}")
    if mask is not None:
        mask = with_shape(mask, [batch, ix.product(moves), *counts], f"the mask of {name}")

    def along(d: int, label: str) -> _Neighbours:
        def position(n: Index, g: Index, *at: Index) -> Expr:
            tap, place = at[:rank], at[rank:]
            moved = offset(n, flat_index([g, *tap], moves) * rank + d, *place).astype(real)
            return (window[d].at(place[d], tap[d]) - window[d].before).astype(real) + moved

        shape = [batch, *moves, *counts]
        return _neighbours(shape, position, window[d].length, "linear", "zeros", label, name)

    tables = [along(d, label) for d, label in enumerate(spatial_names(rank))]

    def sampled(n: Index, c: Index, *at: Index) -> Any:
        term = _weighted(data, (n, c), tables, [(n, c // shared, *at)] * rank)
        if mask is not None:
            term *= mask(n, flat_index([c // shared, *at[:rank]], moves), *at[rank:]).astype(real)
        return dsl.sum(term, axis=[table.axis for table in tables])

    names = [*spatial_names(rank, "d"), *spatial_names(rank)]
    shape = [*data.dims[:2], *taps, *counts]
    columns = dsl.compute(shape, sampled, f"{name}.columns", varargs_names=names)
    c, tap = dsl.reduce_axis((0, group_size), "c"), sliding.tap_axes(window)

    def total(n: Index, f: Index, *place: Index) -> Any:
        value = columns(n, group_channel(f, c, groups, per_group), *tap, *place)
        return dsl.sum(value * weight(f, c, *tap).astype(real), axis=[c, *tap])

    return with_bias([batch, filters, *counts], total, bias, data.dtype, name)
