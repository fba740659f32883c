"""Models of any depth with random weights, in ONNX."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

_CHANGES = (0, 0, 1, 1, -1, -1, 0, 1, 0, -1, 1, 2, -2, 0, 2, -1, -2, 1, -2, 2)


def transformer(depth, width=64, heads=4):
    """From `x` to `y`, both float32[batch, tokens, width]. A layer has 21 nodes."""
    rng, nodes = np.random.default_rng(0), []
    fixed = {
        "heads": np.array([0, 0, heads, width // heads]),
        "joined": np.array([0, 0, width]),
    }

    def node(kind, name, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def weight(name, *shape):
        fixed[name] = rng.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        return name

    def linear(name, x, given=width, made=width):
        return node("MatMul", name, x, weight(f"{name}.weight", given, made))

    def by_head(name, x, order):
        apart = node("Reshape", f"{name}.heads", linear(name, x), "heads")
        return node("Transpose", f"{name}.turned", apart, perm=order)

    def add_and_norm(name, x, change):
        total = node("Add", f"{name}.sum", x, change)
        return node("LayerNormalization", name, total, weight(f"{name}.scale", width))

    x = "x"
    for layer in (f"layer{n}" for n in range(depth)):
        query, value = (by_head(f"{layer}.{part}", x, [0, 2, 1, 3]) for part in ("query", "value"))
        scores = node("MatMul", f"{layer}.scores", query, by_head(f"{layer}.key", x, [0, 2, 3, 1]))
        mixed = node("MatMul", f"{layer}.mixed", node("Softmax", f"{layer}.shares", scores), value)
        mixed = node("Transpose", f"{layer}.back", mixed, perm=[0, 2, 1, 3])
        x = add_and_norm(f"{layer}.norm1", x, node("Reshape", f"{layer}.joined", mixed, "joined"))
        wide = node("Relu", f"{layer}.relu", linear(f"{layer}.up", x, made=4 * width))
        x = add_and_norm(f"{layer}.norm2", x, linear(f"{layer}.down", wide, given=4 * width))
    nodes[-1].output[0] = "y"
    given, made = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "tokens", width])
        for name in "xy"
    )
    weights = [numpy_helper.from_array(array, name) for name, array in fixed.items()]
    graph = helper.make_graph(nodes, "transformer", [given], [made], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def convolutions(depth, width=32, side=14):
    """From `x`, float32[1, width, side, side], to `y`: 3x3 and 1x1 convolutions in turn, and ReLUs.

    Their channels are `width` on average, and no two of the first 20 have the same shapes.
    """
    rng, nodes, weights = np.random.default_rng(0), [], []
    x, given = "x", width
    for n in range(depth):
        made, k = width + 8 * _CHANGES[n % len(_CHANGES)], 1 if n % 2 else 3
        filters = rng.standard_normal((made, given, k, k), np.float32) / (k * (given / 2) ** 0.5)
        weights.append(numpy_helper.from_array(filters, f"layer{n}.weight"))
        operands = [x, weights[-1].name]
        nodes.append(helper.make_node("Conv", operands, [f"layer{n}"], pads=[k // 2] * 4))
        x, given = "y" if n == depth - 1 else f"layer{n}.relu", made
        nodes.append(helper.make_node("Relu", [f"layer{n}"], [x]))
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, side, side])
        for name, channels in (("x", width), ("y", given))
    )
    graph = helper.make_graph(nodes, "convolutions", [first], [last], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
