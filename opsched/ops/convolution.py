"""Convolutions of any rank, on data laid out as (batch, channels, *spatial)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import to_index, to_size
from opsched.dsl.index import ONE, ZERO, Axis, Index, flat_index
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops import sliding
from opsched.ops.operands import with_shape, working_type
from opsched.ops.padding import pad
from opsched.ops.slicing import concatenate
from opsched.ops.sliding import Slide, spatial_names


def conv(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    out_dtype: Any = None,
    name: str = "conv",
) -> Tensor:
    """`data` (N, C, *spatial) correlated with `weight` (F, C / groups, *kernel), plus `bias` (F).

    `strides` and `dilation` are one number, or one for each spatial dimension. So is `padding`,
    which may also list the amounts before and then those after, or be "VALID", "SAME" (also
    "SAME_UPPER") or "SAME_LOWER". The products are taken in `out_dtype`, by default that of `data`.
    """
    rank = sliding.spatial_rank(data, name)
    with_shape(weight, [None] * data.ndim, f"the weight of {name}")
    filters, group_size, *kernel = weight.dims
    per_group = group_share(filters, groups, "filters", name)
    channels = [None, group_size * groups, *[None] * rank]
    data = with_shape(data, channels, f"the data of {name}, for {groups} x {weight!r},")
    window = sliding.slides(data.dims[2:], kernel, strides, padding, dilation, name)
    source = sliding.padded(data, window, 0, name)
    dtype = data.dtype if out_dtype is None else dtypes.canonical(out_dtype)
    wide = working_type(dtype)
    c, taps = dsl.reduce_axis((0, group_size), "c"), sliding.tap_axes(window)

    def element(n: Index, f: Index, *place: Index) -> Any:
        channel = group_channel(f, c, groups, per_group)
        value = source(n, channel, *sliding.positions(window, place, taps))
        return dsl.sum(value.astype(wide) * weight(f, c, *taps).astype(wide), axis=[c, *taps])

    shape = [data.dims[0], filters, *(slide.count for slide in window)]
    return with_bias(shape, element, bias, dtype, name)


def conv_transpose(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_padding: Any = 0,
    output_size: Any = None,
    out_dtype: Any = None,
    name: str = "conv_transpose",
) -> Tensor:
    """The transpose of `conv`, with `weight` (C, F / groups, *kernel).

    `padding` crops the result, and `output_padding` lengthens it at its end. A "SAME" mode crops to
    `strides` times the input's size, or to `output_size`, which needs such a mode. Each input
    element meets each weight once, and then the products that overlap are added up.
    """
    rank = sliding.spatial_rank(data, name)
    with_shape(weight, [None] * data.ndim, f"the weight of {name}")
    channels, per_group, *kernel = weight.dims
    group_size = group_share(channels, groups, "channels", name)
    data = with_shape(
        data, [None, channels, *[None] * rank], f"the data of {name}, for {weight!r},"
    )
    window = _transposed(
        sliding.unplaced(data.dims[2:], kernel, strides, dilation, name),
        padding,
        output_padding,
        output_size,
        name,
    )
    dtype = data.dtype if out_dtype is None else dtypes.canonical(out_dtype)
    wide = working_type(dtype)
    c = dsl.reduce_axis((0, group_size), "c")

    def product(n: Index, f: Index, *rest: Index) -> Any:
        channel, own = group_channel(f, c, groups, per_group), f if groups == 1 else f % per_group
        value, factor = data(n, channel, *rest[rank:]), weight(channel, own, *rest[:rank])
        return dsl.sum(value.astype(wide) * factor.astype(wide), axis=c)

    leading = [data.dims[0], per_group * groups]
    columns = dsl.compute(
        [*leading, *kernel, *data.dims[2:]],
        product,
        f"{name}.columns",
        varargs_names=[*spatial_names(rank, "d"), *spatial_names(rank)],
    )
    return with_bias(
        [*leading, *(slide.length for slide in window)],
        lambda n, f, *at: _overlaps(window, at, lambda tap, place: columns(n, f, *tap, *place)),
        bias,
        dtype,
        name,
    )


def causal_conv(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    dilation: int = 1,
    name: str = "causal_conv",
) -> tuple[Tensor, Tensor]:
    """A depthwise `conv` of a chunk (N, C, length) of a stream, and the state for the next chunk.

    A state holds the `(taps - 1) * dilation` elements before a chunk, and is zeros by default.
    """
    batch, channels, length = with_shape(data, [None] * 3, f"the data of {name}").dims
    with_shape(weight, [None, 1, None], f"the weight of {name}")
    kept = (weight.dims[2] - 1) * sliding.positive(dilation, f"the dilation of {name}")
    if state is None:
        stream = pad(data, [0, 0, kept], [0, 0, 0], name=f"{name}.stream")
    else:
        state = with_shape(state, [batch, channels, kept], f"the state of {name}")
        stream = concatenate([state, data], 2, f"{name}.stream")
    result = conv(stream, weight, bias, dilation=dilation, groups=int(weight.dims[0]), name=name)
    return result, pad(stream, [0, 0, -length], [0, 0, 0], name=f"{name}.state")


def col2im(
    columns: Tensor,
    size: Sequence[Any],
    kernel: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    name: str = "col2im",
) -> Tensor:
    """Adds the windows in `columns` (N, C * taps, places) into an image (N, C, *size)."""
    with_shape(columns, [None] * 3, f"the columns of {name}")
    lengths = [to_size(length, f"the size of {name}") for length in size]
    window = sliding.slides(lengths, kernel, strides, padding, dilation, name)
    taps, counts = [slide.taps for slide in window], [slide.count for slide in window]
    channels = columns.dims[1] // ix.product(taps)
    wanted = [None, channels * ix.product(taps), ix.product(counts)]
    columns = with_shape(columns, wanted, f"the columns of {name}")

    def element(n: Index, c: Index, *at: Index) -> Any:
        def read(tap: list[Index], place: list[Index]) -> Expr:
            return columns(n, flat_index([c, *tap], [channels, *taps]), flat_index(place, counts))

        return _overlaps(window, at, read)

    shape = [columns.dims[0], channels, *lengths]
    image: Tensor = dsl.compute(shape, element, name, varargs_names=spatial_names(len(window)))
    return image


def group_share(count: Index, groups: int, what: str, name: str) -> Index:
    """How many of `count` filters or channels each group has."""
    groups = sliding.positive(groups, f"the number of groups of {name}")
    if ix.mod(count, groups) is not ZERO:
        raise ShapeError(f"{name} cannot share {count} {what} among {groups} groups")
    return count // groups


def group_channel(f: Index, c: Axis, groups: int, per_group: Index) -> Index:
    """Channel `c` of the group that the result's channel `f` belongs to."""
    return c if groups == 1 else f // per_group * c.extent + c


def with_bias(shape: list[Index], total: Any, bias: Tensor | None, dtype: str, name: str) -> Tensor:
    """The sums `total(n, f, *place)`, then a stage for the bias and the type if one is needed."""
    names = spatial_names(len(shape) - 2)
    is_last = bias is None and working_type(dtype) == dtype
    sums: Tensor = dsl.compute(
        shape, total, name if is_last else f"{name}.sum", varargs_names=names
    )
    if is_last:
        return sums
    offset = None if bias is None else with_shape(bias, shape[1:2], f"the bias of {name}")

    def element(n: Index, f: Index, *place: Index) -> Expr:
        value = sums(n, f, *place)
        return (value if offset is None else value + offset(f).astype(sums.dtype)).astype(dtype)

    result: Tensor = dsl.compute(shape, element, name, varargs_names=names)
    return result


def _transposed(
    window: list[Slide], padding: Any, output_padding: Any, output_size: Any, name: str
) -> list[Slide]:
    """The slides of the convolution whose results have the lengths in `window`."""
    rank, role = len(window), f"the output_padding of {name}"
    extras = [to_size(extra, role) for extra in sliding.per_dimension(output_padding, rank, role)]
    full = [(s.length - 1) * s.stride + s.span + e for s, e in zip(window, extras, strict=True)]
    if isinstance(padding, str) and padding in sliding.SAME:
        role = f"the output_size of {name}"
        sizes = [slide.length * slide.stride for slide in window]
        if output_size is not None:
            sizes = [to_index(s, role) for s in sliding.per_dimension(output_size, rank, role)]
        crops = [
            sliding.halves(ix.maximum(a - b, 0), padding) for a, b in zip(full, sizes, strict=True)
        ]
    elif output_size is not None:
        raise ShapeError(f'the output_size of {name} needs padding="SAME" or "SAME_LOWER"')
    else:
        crops = sliding.explicit_padding(padding, rank, name)
        sizes = [size - before - after for size, (before, after) in zip(full, crops, strict=True)]
    return [
        replace(slide, length=size, before=before, after=after, count=slide.length)
        for slide, size, (before, after) in zip(window, sizes, crops, strict=True)
    ]


def _overlaps(window: Sequence[Slide], at: Sequence[Index], read: Any) -> Any:
    """The sum of `read(tap, place)` over the taps that land on `at`, visiting no others."""
    axes, taps, places, conditions = [], [], [], []
    for slide, position, label in zip(window, at, spatial_names(len(window), "d"), strict=True):
        # tap * dilation = position (mod stride) holds for every `period`-th tap, or for none.
        common = math.gcd(slide.stride, slide.dilation)
        period, spacing = slide.stride // common, slide.dilation // common
        target = position + slide.before
        first = ix.mod(target // common * pow(spacing, -1, period), period)
        extent = ix.ceildiv(slide.taps, period)
        axes.append(dsl.reduce_axis((0, extent), label))
        step = ZERO if extent is ONE else axes[-1]
        reach = target if spacing == 1 else target - first * slide.dilation
        taps.append(first + step * period)
        places.append(reach // slide.stride - step * spacing)
        conditions += [ix.mod(target, common) == 0, taps[-1] < slide.taps]
        conditions += [places[-1] >= 0, places[-1] < slide.count]
    return dsl.sum(read(taps, places), axis=axes, where=dsl.all(*conditions))
