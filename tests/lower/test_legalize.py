"""Legalized expressions keep their values, and hold only what C does safely on any input."""

import itertools
import math

import numpy as np
import pytest
from edge_values import HALVES, assert_same, edges, every, pairs, samples

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import binary, bitcast, const, unary
from opsched.dsl.expr import Apply, Checked, Const, Load, Select, walk
from opsched.dsl.index import Index, Var
from opsched.dsl.interpreter import evaluate_expression
from opsched.dsl.rewrite import rewriter
from opsched.dsl.semantics import COMPARISONS, FLOAT_FUNCTIONS, ROUNDINGS
from opsched.errors import ShapeError
from opsched.lower.legalize import legalizer

INTEGERS = [name for name in dtypes.BITS if dtypes.is_integer(name)]
FLOATS = [*HALVES, "float32", "float64"]
ALLOWED = {
    *("add", "sub", "mul", "neg", "div", "quot", "rem", "and", "or", "xor", "not", "shl", "shr"),
    *("bitcast", "cast", *COMPARISONS, *FLOAT_FUNCTIONS),
} - set(ROUNDINGS)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def legalized(function, *arrays):
    """The legal expression of `function` on elements, and a way to evaluate any part of it."""
    i = Var("i", 0)
    tensors = [dsl.placeholder(array.shape, array.dtype) for array in arrays]
    original = function(*(tensor[i] for tensor in tensors))
    legal = legalizer(converts=False)(original)
    assert legal.dtype == original.dtype
    data = dict(zip(tensors, arrays, strict=True))
    return legal, lambda expr: evaluate_expression(expr, {i: np.arange(len(arrays[0]))}, data)


def assert_allowed(legal):
    for node in walk(legal):
        if isinstance(node, Apply) and node.op == "bitcast":
            types = {node.dtype, node.args[0].dtype}
            assert types.isdisjoint(HALVES) or "uint16" in types
        elif isinstance(node, Apply | Select | Checked):
            assert all(part.dtype not in HALVES for part in (node, *node.children))
            assert not isinstance(node, Apply) or node.op in ALLOWED
        else:
            assert isinstance(node, Const | Load | Index)


def run(function, *arrays):
    legal, value = legalized(function, *arrays)
    assert_allowed(legal)
    # Each node is checked at every point, whatever selects stand above it.
    for node in walk(legal):
        match node:
            case Apply("quot" | "rem", (a, b)):
                least = dtypes.limits(node.dtype)[0]
                assert not np.any((value(b) == 0) | ((value(b) == -1) & (value(a) == least)))
            case Apply("shl" | "shr", (_, count)):
                assert np.all((value(count) >= 0) & (value(count) < dtypes.BITS[node.dtype]))
            case Apply("cast", (x,)) if dtypes.is_float(x.dtype) and dtypes.is_integer(node.dtype):
                low, high = dtypes.limits(node.dtype)
                assert low <= int(value(x).min()) <= int(value(x).max()) <= high
    return value(legal)


def c_quotient(a, b):
    exact = [
        abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0
        for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    return np.array([n % 2**64 for n in exact], np.uint64).astype(a.dtype)


SHARED = {"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum}
ON_INTEGERS = {"quot": c_quotient, "rem": np.fmod, "shl": np.left_shift, "shr": np.right_shift}
ON_FLOATS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
ON_FLOATS |= {"lt": np.less, "ne": np.not_equal, "copysign": np.copysign, "fmod": np.fmod}


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS])
def test_binary_operations(dtype):
    a, b = pairs(dtype)
    for op, numpy in (SHARED | (ON_FLOATS if dtype in FLOATS else ON_INTEGERS)).items():
        got = run(lambda x, y, op=op: binary(op, x, y), a, b)
        assert_same(got, numpy(a, b), zero_signs=op not in ("min", "max"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_constant_divisors_and_counts(dtype):
    a = edges(dtype)
    for (op, numpy), b in itertools.product((SHARED | ON_INTEGERS).items(), a):
        got = run(lambda x, op=op, b=b: binary(op, x, const(b)), a)
        assert_same(got, numpy(a, np.full_like(a, b)))


@pytest.mark.parametrize("limit", [0.0, -1.5, math.inf, math.nan])
@pytest.mark.parametrize("op", ["min", "max"])
def test_extremes_with_a_constant_pass_nan_on(op, limit):
    a = edges("float32")
    assert_same(run(lambda x: binary(op, x, limit), a), SHARED[op](a, limit), zero_signs=False)
    assert_same(run(lambda x: binary(op, limit, x), a), SHARED[op](a, limit), zero_signs=False)


@pytest.mark.parametrize(
    ("function", "dtype", "ops"),
    [
        (lambda x: dsl.max(x, 0), "float32", ["le"]),
        (lambda x: x // 8, "int32", ["shr"]),
        (lambda x: x % 8, "int32", ["and"]),
        (lambda x: x // 7, "uint32", ["quot"]),
        (lambda x: x >> 3, "int8", ["shr"]),
        (lambda x: x << 3, "uint8", ["shl"]),
        (lambda x: -x, "float16", ["bitcast", "xor", "bitcast"]),
    ],
)
def test_common_cases_stay_cheap(function, dtype, ops):
    legal, _ = legalized(function, edges(dtype))
    assert [node.op for node in walk(legal) if isinstance(node, Apply)] == ops


@pytest.mark.parametrize("dtype", ["int8", "int64", *FLOATS])
def test_unary_operations(dtype):
    a = samples(dtype)
    for op in ("abs", "neg", *(ROUNDINGS if dtype in FLOATS else ())):
        numpy = np.negative if op == "neg" else getattr(np, op)
        assert_same(run(lambda x, op=op: unary(op, x), a), numpy(a))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("other", list(dtypes.BITS))
def test_casts_to_halves_round_once(other, half):
    a = samples(other)
    expected = (a.astype(np.float32) if other in HALVES else a).astype(dtypes.to_numpy(half))
    assert_same(run(lambda x: x.astype(half), a), expected)
    assert_same(run(lambda x: x.astype(half).astype("float64"), a), expected.astype(np.float64))


@pytest.mark.parametrize("source", FLOATS)
def test_casts_to_integers_saturate(source):
    a = np.concatenate([edges(source), samples(source)[:: 97 if source in HALVES else 37]])
    a = np.concatenate([a, (2.0 ** np.arange(66)).astype(a.dtype)])
    for target in INTEGERS:
        low, high = dtypes.limits(target)
        exact = [0 if x != x else int(max(low, min(high, x))) for x in a.astype(float).tolist()]
        assert_same(run(lambda x, target=target: x.astype(target), a), np.array(exact, target))
    assert_same(run(lambda x: x.astype("bool"), a), a.astype(float) != 0)


@pytest.mark.parametrize("half", HALVES)
def test_half_arithmetic_rounds_after_each_operation(half):
    a = every(half)
    b = np.random.default_rng(0).permutation(a)
    formula = lambda x, y: dsl.if_then_else(x < y, x * y + x, abs(x / y) - y) * x
    assert_same(run(formula, a, b), np.where(a < b, a * b + a, abs(a / b) - b) * a)
    narrowings = [n for n in walk(legalized(formula, a, b)[0]) if n.dtype == "uint16"]
    assert len(narrowings) == 3  # two loads and the result


def test_bitcasts_keep_every_bit_of_a_half():
    a = every("float16")
    got = run(lambda x: bitcast(bitcast(dsl.if_then_else(x < 1, -x, x), "bfloat16"), "int16"), a)
    assert_same(got, np.where(a < 1, -a, a).view(np.int16))


@pytest.mark.parametrize("dtype", ["bool", *HALVES])
def test_casts_of_an_index(dtype):
    i = Var("i", 0)
    steps = np.arange(600)
    for value in (i * 257, (i * 257).astype("int64")):
        legal = legalizer(converts=False)(value.astype(dtype))
        assert_allowed(legal)
        for node in walk(legal):
            if isinstance(node, Apply) and node.op == "cast" and isinstance(node.args[0], Index):
                assert node.dtype != "bool"
        expected = (steps * 257).astype(dtypes.to_numpy(dtype))
        assert_same(evaluate_expression(legal, {i: steps}), expected)


def test_a_checked_read_stays_checked():
    table, i = dsl.placeholder((3,), "float16", "table"), Var("i")
    legal = legalizer(converts=False)(table[i.astype("int16") // 3] * 2)
    assert_allowed(legal)
    data = {table: np.array([1, 2, 3], np.float16)}
    assert evaluate_expression(legal, {i: [0, 4, 8]}, data).tolist() == [2, 4, 6]
    with pytest.raises(ShapeError, match="of table is -1"):
        evaluate_expression(legal, {i: [-1]}, data)


def fuse_multiply_adds(node):
    match node:
        case Apply("add" | "sub" as op, args) if node.dtype == "float32":
            wide = [
                arg.args[0].astype("float64") * arg.args[1]
                if isinstance(arg, Apply) and arg.op == "mul"
                else arg.astype("float64")
                for arg in args
            ]
            return binary(op, *wide).astype("float32")
    return node


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("op", "reach"),
    [
        ("exp", 105),
        ("tanh", 10),
        ("erf", 4.2),
        ("log", 3),
        ("log1p", 3),
        ("sin", 7e4),
        ("cos", 7e4),
    ],
)
@pytest.mark.parametrize("stride", [100_003, pytest.param(1_009, marks=pytest.mark.slow)])
def test_polynomials_are_within_two_ulp(op, reach, fused, stride):
    spread = np.arange(0, 1 << 32, stride).astype(np.uint32).view(np.float32)
    dense = np.linspace(-reach, reach, len(spread), dtype=np.float32)
    a = np.concatenate([edges("float32"), np.float32([88.72283, 88.72284]), spread, dense])
    legal, value = legalized(lambda x: unary(op, x), a)
    near = legal.otherwise if op in ("sin", "cos") else legal
    assert not any(isinstance(node, Apply) and node.op in FLOAT_FUNCTIONS for node in walk(near))
    got = value(rewriter(fuse_multiply_adds)(legal) if fused else legal)
    exact = (np.vectorize(math.erf) if op == "erf" else getattr(np, op))(a.astype(float))
    nearest = exact.astype(np.float32)
    special = ~np.isfinite(nearest) | np.isinf(a) | (a == 0)
    assert_same(got[special], nearest[special])
    assert np.max((abs(got - exact) / np.spacing(abs(nearest)))[~special]) < 2


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("negative", [lambda x: dsl.min(0, x), lambda x: -abs(x)])
def test_the_exponential_of_a_negative_is_shorter_and_as_exact(negative, fused):
    a = np.concatenate([edges("float32"), np.linspace(-106, 1, 50_001, dtype=np.float32)])
    legal, value = legalized(lambda x: dsl.exp(negative(x)), a)
    assert len(list(walk(legal))) < len(list(walk(legalized(dsl.exp, a)[0])))
    got = value(rewriter(fuse_multiply_adds)(legal) if fused else legal)
    exact = np.exp(run(negative, a).astype(float))
    np.testing.assert_array_equal(np.isnan(got), np.isnan(a))
    assert np.nanmax(abs(got - exact) / np.spacing(exact.astype(np.float32))) < 2


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantizing_rounds_before_it_shifts_and_saturates(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ties = np.concatenate([end + np.arange(-1200, 1200) / 4 for end in (low, 0, high)])
    x = np.concatenate([ties, edges("float32")]).astype(np.float32)
    zeros = np.resize(np.arange(-128, 127), len(x)).astype(np.int8)

    def expected(shift):
        whole = np.rint(x.astype(np.float64)) + shift
        return np.clip(np.nan_to_num(whole), low, high).astype(dtype)

    assert_same(run(lambda v: dsl.round(v).astype(dtype), x), expected(0))
    for shift in (57, -128, 0.5):
        got = run(lambda v, n=shift: (dsl.round(v) + n).astype(dtype).astype("float32"), x)
        assert_same(got, expected(shift).astype(np.float32))
    got = run(lambda v, z: (dsl.round(v) + z.astype("float32")).astype(dtype), x, zeros)
    assert_same(got, expected(zeros))
