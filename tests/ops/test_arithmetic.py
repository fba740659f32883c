"""Element-wise operators and broadcasting against NumPy."""

import math

import numpy as np
import pytest
from operator_checks import agrees, numbers

from opsched import dsl, ops
from opsched.errors import ShapeError

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SAME_NAME = """negative abs sign reciprocal floor ceil trunc round sqrt exp expm1 log log2 log10
log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite
logical_not"""
UNARY = {name: getattr(np, name) for name in SAME_NAME.split()} | {
    "identity": np.copy,
    "rsqrt": lambda x: x**-0.5,
    "erf": np.vectorize(math.erf, otypes=["float32"]),
}
ON_BOTH = """add subtract multiply floor_divide maximum minimum equal not_equal less less_equal
greater greater_equal logical_and logical_or logical_xor"""
BINARY = {name: getattr(np, name) for name in ON_BOTH.split()} | {
    "mod": np.fmod,
    "floor_mod": np.mod,
    "divide": lambda a, b: a / b if a.dtype.kind == "f" else np.trunc(a / b).astype(a.dtype),
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_operand(name):
    x = np.append(numbers(20), np.float32([0, 0.5, 1.5, -2.5, np.inf, np.nan]))
    agrees(getattr(ops, name), [x], UNARY[name](x))


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("name", BINARY)
def test_functions_of_two_operands_broadcast(name, dtype):
    a, b = numbers(2, 1, 5, dtype=dtype), numbers(3, 1, dtype=dtype)
    b[b == 0] = -4
    agrees(getattr(ops, name), [a, b], BINARY[name](a, b))


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_bits(name):
    a, b = numbers(4, 5, dtype="int32"), numbers(5, dtype="int32")
    agrees(getattr(ops, name), [a, b], getattr(np, name)(a, b))


def test_shifts_signs_and_scalars():
    a = numbers(7, dtype="int8")
    agrees(lambda x: [ops.left_shift(x, 2), ops.right_shift(x, 1)], [a], [a << 2, a >> 1])
    agrees(lambda x: [ops.bitwise_not(x), ops.subtract(3, x)], [a], [~a, 3 - a])
    agrees(ops.sign, [a], np.sign(a))
    agrees(ops.sign, [a.view("uint8")], np.sign(a.view("uint8")))


def test_powers_keep_the_type_of_the_base():
    x = np.abs(numbers(6))
    for exponent in (2, 3.0, 0.5, -1, 0):
        agrees(lambda a, e=exponent: ops.power(a, e), [x], x ** np.float32(exponent))
    base, exponent = np.int64([3, -2, 1, -1, 5, 7]), np.int64([39, 5, -3, -3, -1, 0])
    agrees(ops.power, [base, exponent], np.int64([3**39, -32, 1, -1, 0, 1]), compiled=True)
    agrees(ops.power, [np.int32([4, 9]), np.float32([0.5, 1.5])], np.int32([2, 27]))


def test_choices_and_casts():
    c, a, b = numbers(3, 1) > 0, numbers(4), numbers(3, 4)
    agrees(ops.where, [c, a, b], np.where(c, a, b))
    agrees(lambda x: [ops.clip(x, -1, None), ops.clip(x, 2, 1)], [b], [b.clip(-1), b.clip(2, 1)])
    agrees(lambda x: ops.cast(x, "int8"), [np.float32([1.9, -1.9, 1e9])], np.int8([1, -1, 127]))
    agrees(lambda x: ops.reinterpret(x, "int32"), [a], a.view("int32"))
    agrees(lambda *xs: ops.elemwise_sum(xs), [a, b, a], a + b + a)


def test_broadcasting_to_a_shape():
    a = numbers(3, 1)
    agrees(lambda x: ops.broadcast_to(x, (2, x.shape[0], 4)), [a], np.broadcast_to(a, (2, 3, 4)))
    agrees(lambda x: ops.expand(x, (2, 1, 0)), [a], np.broadcast_to(a, (2, 3, 0)))
    with pytest.raises(ShapeError, match=r"\(3, 1\) and \(1, 4\): 3 is not 1"):
        ops.broadcast_to(dsl.placeholder((3, 1)), (1, 4))


def test_shapes_that_cannot_broadcast_are_named():
    with pytest.raises(ShapeError, match=r"add cannot take the shapes \(2, 3\) and \(4,\)"):
        ops.add(dsl.placeholder((2, 3)), dsl.placeholder((4,)))


@pytest.mark.parametrize("length", [1, 3, 5])
def test_a_symbolic_dimension_must_equal_the_fixed_one_that_it_meets(length):
    a, b = dsl.placeholder((dsl.var("n"),), name="A"), dsl.placeholder((4,), name="B")
    total = ops.add(a, b)
    assert total.shape == (4,)
    with pytest.raises(ShapeError, match="dimensions n and 4"):
        dsl.evaluate(total, {"A": numbers(length), "B": numbers(4)})


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_power_of_a_python_number_has_the_type_of_its_exponents(dtype):
    x = np.array([0.5, 3, 37.25]).astype(dtype)
    agrees(lambda a: ops.power(3, a), [x], 3**x)
