"""Scatters, running totals, top-k and sequence reversal."""

from opsched import ops
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.frontend.node import Node
from opsched.frontend.registry import Results, handler
from opsched.ops.operands import one_of


@handler("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> Tensor:
    axis, reduction = node.attribute("axis", 0), node.attribute("reduction", "none")
    return ops.scatter_elements(
        node.input(0), node.input(1), node.input(2), axis, reduction, node.name
    )


@handler("ScatterND")
def scatter_nd(node: Node) -> Tensor:
    reduction = node.attribute("reduction", "none")
    return ops.scatter_nd(node.input(0), node.input(1), node.input(2), reduction, node.name)


@handler("TensorScatter")
def tensor_scatter(node: Node) -> Tensor:
    axis, mode = node.attribute("axis", -2), node.attribute("mode", "linear")
    one_of(mode, ("linear", "circular"), "the mode")
    return ops.tensor_scatter(
        node.input(0), node.input(1), node.optional(2), axis, mode == "circular", node.name
    )


@handler("MaxUnpool")
def max_unpool(node: Node) -> Tensor:
    data, kernel = node.input(0), node.attribute("kernel_shape")
    rank = len(kernel)
    strides, pads = node.attribute("strides", [1] * rank), node.attribute("pads", [0] * 2 * rank)
    if not data.ndim - 2 == rank == len(strides) == len(pads) / 2:
        raise ShapeError(f"kernel_shape, strides and pads do not fit {data!r}")
    spatial = [
        (dim - 1) * strides[n] + kernel[n] - pads[n] - pads[rank + n]
        for n, dim in enumerate(data.dims[2:])
    ]
    shape = node.sizes(2) if node.has(2) else [*data.dims[:2], *spatial]
    return ops.max_unpool(data, node.input(1), shape, node.name)


@handler("CumSum", "CumProd")
def cumulative(node: Node) -> Tensor:
    axes = node.ints(1)
    if len(axes) != 1:
        raise ShapeError(f"the axis is {axes}, not one integer")
    return (ops.cumsum if node.op_type == "CumSum" else ops.cumprod)(
        node.input(0),
        axes[0],
        exclusive=bool(node.attribute("exclusive", 0)),
        reverse=bool(node.attribute("reverse", 0)),
        name=node.name,
    )


@handler("LogCumSumExp")
def logcumsumexp(node: Node) -> Tensor:
    return ops.logcumsumexp(node.input(0), node.attribute("axis", 0), name=node.name)


@handler("TopK")
def topk(node: Node) -> Results:
    counts = node.sizes(1) if node.opset >= 10 else [node.attribute("k")]
    if len(counts) != 1:
        raise ShapeError(f"k is {counts}, not one integer")
    is_ascend = not node.attribute("largest", 1)
    return ops.topk(node.input(0), counts[0], node.attribute("axis", -1), is_ascend, node.name)


@handler("ReverseSequence")
def reverse_sequence(node: Node) -> Tensor:
    time, batch = node.attribute("time_axis", 0), node.attribute("batch_axis", 1)
    return ops.reverse_sequence(node.input(0), node.input(1), time, batch, node.name)
