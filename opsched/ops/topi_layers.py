"""topi's call forms of convolutions, pooling and normalisations, for channels-first layouts."""

from typing import Any

from opsched.dsl.tensor import Tensor
from opsched.errors import UnsupportedError
from opsched.ops import normalization, pooling, sliding
from opsched.ops.agreement import axes_of
from opsched.ops.convolution import conv, conv_transpose
from opsched.ops.operands import one_of, with_shape
from opsched.ops.shapes import reshape


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    name: str = "conv1d",
) -> Tensor:
    """`ops.conv` in one dimension."""
    _require_layout(data_layout, "NCW")
    _require_layout(kernel_layout or "OIW", "OIW")
    return group_conv(data, kernel, strides, padding, dilation, groups, out_dtype, name)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    name: str = "conv2d",
) -> Tensor:
    """`ops.conv` in two dimensions."""
    _require_layout(data_layout, "NCHW")
    _require_layout(kernel_layout or "OIHW", "OIHW")
    return group_conv(input, filter, strides, padding, dilation, 1, out_dtype, name)


def conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
    name: str = "conv2d_nchw",
) -> Tensor:
    """`ops.conv` with one group."""
    return group_conv(Input, Filter, stride, padding, dilation, 1, out_dtype, name)


def group_conv(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: Any = None,
    name: str = "conv",
) -> Tensor:
    """`ops.conv`, with topi's "SAME": all but one element of the window, whatever the stride."""
    amounts = _amounts(padding, Filter, dilation, name)
    return conv(Input, Filter, None, stride, amounts, dilation, groups, out_dtype, name)


def depthwise_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
    name: str = "depthwise_conv2d",
) -> Tensor:
    """`ops.conv` with a group for each channel. `Filter` is (C, multiplier, height, width)."""
    channels, multiplier, *kernel = with_shape(Filter, [None] * 4, f"the filter of {name}").dims
    if multiplier != 1:
        Filter = reshape(Filter, [channels * multiplier, 1, *kernel], f"{name}.filter")
    return group_conv(Input, Filter, stride, padding, dilation, int(channels), out_dtype, name)


def transposed_conv(
    Input: Tensor,
    Filter: Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any = None,
    output_padding: Any = 0,
    groups: int = 1,
    name: str = "conv_transpose",
) -> Tensor:
    """`ops.conv_transpose`."""
    amounts = _amounts(padding, Filter, 1, name)
    return conv_transpose(
        Input, Filter, None, strides, amounts, 1, groups, output_padding, None, out_dtype, name
    )


def pool(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str | None = None,
    count_include_pad: bool = True,
    name: str = "pool",
) -> Tensor:
    """`ops.max_pool` or `ops.avg_pool`."""
    _require_layout(layout, None, "NCW", "NCHW", "NCDHW")
    window = kernel, stride, padding, dilation, ceil_mode
    if one_of(pool_type, ("max", "avg"), f"the pool_type of {name}") == "max":
        return pooling.max_pool(data, *window, name)
    return pooling.avg_pool(data, *window, count_include_pad, name)


def global_pool(
    data: Tensor, pool_type: str, layout: str = "NCHW", name: str = "global_pool"
) -> Tensor:
    """`ops.global_pool`."""
    _require_layout(layout, "NCHW")
    return pooling.global_pool(data, pool_type, name=name)


def adaptive_pool(
    data: Tensor,
    output_size: Any,
    pool_type: str,
    layout: str = "NCHW",
    name: str = "adaptive_pool",
) -> Tensor:
    """`ops.adaptive_pool`."""
    _require_layout(layout, "NCW", "NCHW", "NCDHW")
    return pooling.adaptive_pool(data, output_size, pool_type, name)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: int = 1,
    epsilon: float = 1e-5,
    name: str = "batch_norm",
) -> list[Tensor]:
    """The result of `ops.batch_norm`, and the two statistics as they were."""
    statistics = moving_mean, moving_var
    result = normalization.batch_norm(data, gamma, beta, *statistics, axis, epsilon, name)
    return [result, *statistics]


def group_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    name: str = "group_norm",
) -> Tensor:
    """`ops.group_norm`. `axes` must be the spatial ones."""
    _require_layout([channel_axis, *axes_of(axes, data.ndim, name)], list(range(1, data.ndim)))
    return normalization.group_norm(data, gamma, beta, num_groups, epsilon, name)


def instance_norm(
    data: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    axis: Any,
    epsilon: float = 1e-5,
    name: str = "instance_norm",
) -> Tensor:
    """`ops.instance_norm`. `axis` must list the spatial axes."""
    _require_layout(axes_of(axis, data.ndim, name), list(range(2, data.ndim)))
    return normalization.instance_norm(data, gamma, beta, epsilon, name)


def _amounts(padding: Any, weight: Tensor, dilation: Any, name: str) -> Any:
    if not (isinstance(padding, str) and padding == "SAME"):
        return padding
    sliding.spatial_rank(weight, name)
    window = sliding.unplaced(weight.dims[2:], weight.dims[2:], 1, dilation, name)
    before, after = zip(*(sliding.halves(s.span - 1, "SAME_LOWER") for s in window), strict=True)
    return [*before, *after]


def _require_layout(given: Any, *allowed: Any) -> None:
    if given not in allowed:
        raise UnsupportedError(
            f"the layout {given!r}; operators take {allowed[-1]!r}\n"
            "  try: ops.transpose around the operator"
        )
