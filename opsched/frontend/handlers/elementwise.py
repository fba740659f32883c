"""Arithmetic, logic, casts and activations."""

from collections.abc import Callable
from functools import reduce

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.expr import Const
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import UnsupportedError
from opsched.frontend.elements import dtype_of
from opsched.frontend.node import Node
from opsched.frontend.registry import handler
from opsched.ops import activations, arithmetic
from opsched.ops.broadcast import elementwise
from opsched.ops.creation import full
from opsched.ops.operands import one_of, stretched_to, widened

_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": arithmetic.abs,
    "Acos": arithmetic.acos,
    "Acosh": arithmetic.acosh,
    "Add": arithmetic.add,
    "And": arithmetic.logical_and,
    "Asin": arithmetic.asin,
    "Asinh": arithmetic.asinh,
    "Atan": arithmetic.atan,
    "Atanh": arithmetic.atanh,
    "BitwiseAnd": arithmetic.bitwise_and,
    "BitwiseNot": arithmetic.bitwise_not,
    "BitwiseOr": arithmetic.bitwise_or,
    "BitwiseXor": arithmetic.bitwise_xor,
    "Ceil": arithmetic.ceil,
    "Cos": arithmetic.cos,
    "Cosh": arithmetic.cosh,
    "Div": arithmetic.divide,
    "Equal": arithmetic.equal,
    "Exp": arithmetic.exp,
    "Expm1": arithmetic.expm1,
    "Floor": arithmetic.floor,
    "Greater": arithmetic.greater,
    "GreaterOrEqual": arithmetic.greater_equal,
    "IsNaN": arithmetic.isnan,
    "Less": arithmetic.less,
    "LessOrEqual": arithmetic.less_equal,
    "Log1p": arithmetic.log1p,
    "Mul": arithmetic.multiply,
    "Neg": arithmetic.negative,
    "Not": arithmetic.logical_not,
    "Or": arithmetic.logical_or,
    "Reciprocal": arithmetic.reciprocal,
    "Round": arithmetic.round,
    "Sign": arithmetic.sign,
    "Sin": arithmetic.sin,
    "Sinh": arithmetic.sinh,
    "Sqrt": arithmetic.sqrt,
    "Sub": arithmetic.subtract,
    "Tan": arithmetic.tan,
    "Tanh": arithmetic.tanh,
    "Where": arithmetic.where,
    "Xor": arithmetic.logical_xor,
}

# Their attributes have the names and the defaults of these functions' parameters.
_ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Celu": activations.celu,
    "Elu": activations.elu,
    "Gelu": activations.gelu,
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "Mish": activations.mish,
    "Relu": activations.relu,
    "Selu": activations.selu,
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Swish": activations.swish,
    "ThresholdedRelu": activations.thresholded_relu,
}


def _operands(node: Node) -> list[Tensor | Expr]:
    return [node.operand(n) for n in range(len(node.operands))]


@handler(*_PLAIN)
def plain(node: Node) -> Tensor:
    return _PLAIN[node.op_type](*_operands(node), name=node.name)


@handler(*_ACTIVATIONS)
def activation(node: Node) -> Tensor:
    return _ACTIVATIONS[node.op_type](node.input(0), **node.attributes, name=node.name)


@handler("Erf")
def erf(node: Node) -> Tensor:
    return elementwise(lambda x: dsl.erf(x).astype(x.dtype), node.input(0), name=node.name)


@handler("PRelu")
def prelu(node: Node) -> Tensor:
    x, slope = node.inputs
    return activations.prelu(x, stretched_to(slope, x.dims, "the slope"), None, node.name)


@handler("Pow")
def power(node: Node) -> Tensor:
    base, exponent = node.inputs
    single = exponent.ndim <= base.ndim and set(exponent.shape) <= {1}
    return arithmetic.power(base, node.scalar(1) if single else exponent, node.name)


@handler("Mod")
def mod(node: Node) -> Tensor:
    operator = arithmetic.mod if node.attribute("fmod", 0) else arithmetic.floor_mod
    return operator(node.operand(0), node.operand(1), node.name)


@handler("BitShift")
def bit_shift(node: Node) -> Tensor:
    direction = one_of(node.attribute("direction"), ("LEFT", "RIGHT"), "the direction")
    operator = arithmetic.left_shift if direction == "LEFT" else arithmetic.right_shift
    return operator(node.operand(0), node.operand(1), node.name)


@handler("Sum", "Mean", "Max", "Min")
def variadic(node: Node) -> Tensor:
    def combine(*values: Expr) -> Expr:
        if node.op_type in ("Max", "Min"):
            return reduce(dsl.max if node.op_type == "Max" else dsl.min, values)
        total = reduce(dsl.add, map(widened, values))
        return (total if node.op_type == "Sum" else total / len(values)).astype(values[0].dtype)

    if len(node.operands) == 1:
        return node.input(0)
    return elementwise(combine, *_operands(node), name=node.name)


@handler("Clip")
def clip(node: Node) -> Tensor:
    if node.opset < 11:
        low, high = node.attribute("min", None), node.attribute("max", None)
    else:
        low, high = (node.scalar(n) if node.has(n) else None for n in (1, 2))
    return arithmetic.clip(node.input(0), low, high, node.name)


@handler("IsInf")
def is_inf(node: Node) -> Tensor:
    def test(x: Expr) -> Expr:
        ends = {"detect_negative": dsl.min_value, "detect_positive": dsl.max_value}
        return dsl.any(
            *(x == end(x.dtype) for side, end in ends.items() if node.attribute(side, 1))
        )

    return elementwise(test, node.input(0), name=node.name)


@handler("Shrink")
def shrink(node: Node) -> Tensor:
    bias, limit = node.attribute("bias", 0.0), node.attribute("lambd", 0.5)

    def shrunk(x: Expr) -> Expr:
        upper = dsl.if_then_else(x > limit, x - bias, 0)
        return dsl.if_then_else(x < -limit, x + bias, upper).astype(x.dtype)

    return elementwise(shrunk, node.input(0), name=node.name)


@handler("Cast", "CastLike")
def cast(node: Node) -> Tensor:
    x = node.input(0)
    dtype = dtype_of(node.attribute("to")) if node.op_type == "Cast" else node.input(1).dtype
    return x if x.dtype == dtype else arithmetic.cast(x, dtype, node.name)


@handler("BitCast")
def bit_cast(node: Node) -> Tensor:
    x, dtype = node.input(0), dtype_of(node.attribute("to"))
    if "bool" in (x.dtype, dtype) and dtypes.BITS[x.dtype] == dtypes.BITS[dtype]:
        return arithmetic.cast(x, dtype, node.name)
    return arithmetic.reinterpret(x, dtype, node.name)


@handler("Identity")
def identity(node: Node) -> Tensor:
    return node.input(0)


@handler("Dropout")
def dropout(node: Node) -> tuple[Tensor, Tensor]:
    x = node.input(0)
    settings = [node.scalar(n) for n in (1, 2) if node.has(n)]
    if node.has(2) and not any(isinstance(value, Const) and not value for value in settings):
        raise UnsupportedError("training mode is random")
    return x, full(x.dims, "bool" if node.opset >= 10 else x.dtype, 1, f"{node.name}.mask")
