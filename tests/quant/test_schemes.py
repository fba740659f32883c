"""The schemes that need no calibration, the report and the search."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from quantizable import Weights, attention, error, pictures, reference, residual_network

import opsched
from opsched import dsl, ops
from opsched.quant.preparing import prepared
from opsched.quant.rows import LayerNorm, Softmax, find_rows
from opsched.quant.sensitivity import layers_to_keep

RNG = np.random.default_rng(0)
X, W = (RNG.standard_normal(shape).astype("float32") for shape in ((5, 64), (64, 24)))


def product(weight=W):
    x = dsl.placeholder((dsl.var("n"), 64), name="x")
    return opsched.Module([x], [ops.matmul(x, dsl.constant(weight), name="y")])


def rounded(array, axis):
    step = np.abs(array).max(axis, keepdims=True) / 127
    return np.rint(array / step) * step


def test_dynamic_scales_are_per_token_and_per_channel():
    x = X * np.float32([[1e-6], [1], [1e6], [3], [1]])
    exe = opsched.quantize(product(), scheme="dynamic").compile()
    expected = rounded(x, 1) @ rounded(W, 0)
    assert max(map(error, exe(x), expected)) < 1e-5
    assert not exe(0 * x).any()
    x[2, 3] = np.nan
    assert np.isnan(exe(x)).all(axis=1).tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(("scheme", "dtype"), [("float16", np.float16), ("bfloat16", bfloat16)])
def test_half_operands_are_summed_in_float32(scheme, dtype):
    expected = X.astype(dtype).astype("float64") @ W.astype(dtype).astype("float64")
    assert error(opsched.quantize(product(), scheme=scheme).compile()(X), expected) < 1e-6


def test_a_weight_beyond_float16_is_refused():
    with pytest.raises(opsched.ShapeError, match=r"cannot quantize y: .* too large for float16"):
        opsched.quantize(product(W * 1e6), scheme="float16")


def test_int8_weights_stay_small():
    exe = opsched.quantize(product(), scheme="weights-int8").compile()
    assert error(exe(X), X @ rounded(W, 0)) < 1e-6
    assert exe.program.weights.size < W.nbytes / 2.5


def test_int4_weights_stay_small_and_hold_sixteen_levels_for_each_group():
    steps = RNG.integers(-7, 8, W.shape)
    steps[::32] = -8
    weight = (steps * np.repeat(RNG.uniform(-2, 2, (2, 24)), 32, axis=0)).astype("float32")
    exe = opsched.quantize(product(weight), scheme="weights-int4").compile()
    assert error(exe(X), X @ weight) < 1e-6
    assert exe.program.weights.size < W.nbytes / 4


@pytest.mark.parametrize("target", ["cpu", "fpga-vit"])
def test_attention_gets_dynamic_scales(target):
    mod = attention(dsl.var("n", max=64), masked=True)
    q = opsched.quantize(mod, target=target)
    assert (q.scheme, set(q.layers.values()), len(q.layers)) == ("dynamic", {"int8"}, 6)
    for tokens in (1, 19):
        (sample,) = pictures(1, (1, tokens, 16))
        assert error(reference(q, sample), reference(mod, sample)) < 0.02


@pytest.mark.slow
def test_a_targets_own_operators_match_what_is_written():
    q, (sample,) = opsched.quantize(attention(), target="fpga-vit"), pictures(1, (1, 6, 16))
    hand = opsched.Module(*q._function(None).given, target="fpga-vit")
    for name in ("norm", "q", "k", "v", "scores", "shares", "mixed", "out"):
        stage = hand.get_op_schedule("main", f"{name}.int8")[f"{name}.int8"]
        stage.pragma(stage.op.axis[0], "operator")
    trace = hand.compile().trace(sample["x"])
    assert {"start_layer_norm", "start_softmax", "start_linear", "start_matmul"} <= {*trace.counts}
    assert error(trace.outputs["y"], q.retarget("cpu").compile()(sample["x"])) < 1e-3


def test_a_convolution_goes_to_a_targets_product():
    mod, (sample,) = residual_network(), pictures(1)
    q = opsched.quantize(mod, target="fpga-vit")
    assert "stem.int8.sums: int32[1, 12, 12, 8]" in q.graph("import")
    assert error(reference(q, sample), reference(mod, sample)) < 0.03


def test_rows_are_recognised_by_what_they_compute():
    x, gain = dsl.placeholder((dsl.var("n"), 8), name="x"), Weights()(8)
    centred = ops.subtract(x, ops.mean(x, -1, keepdims=True))
    variance = ops.mean(ops.multiply(centred, centred), -1, keepdims=True)
    spelled = ops.multiply(ops.divide(centred, ops.sqrt(ops.add(variance, 1e-3))), gain, "spelled")
    powers = ops.exp(doubled := ops.add(x, x))
    halved = ops.multiply(ops.softmax(ops.negative(x), name="plain"), 0.5, "halved")
    squares = ops.multiply(doubled, doubled)
    by_squares = ops.divide(powers, ops.sum(squares, -1, keepdims=True), "neither")
    graph = prepared(opsched.Module([x], [spelled, halved, by_squares])._function(None))
    found = {op.name: row for op, row in find_rows(graph).items()}
    assert {name: type(row) for name, row in found.items()} == {
        "spelled": LayerNorm,
        "plain": Softmax,
    }
    assert found["spelled"].epsilon == pytest.approx(1e-3)
    np.testing.assert_allclose(found["spelled"].gain, gain.op.array, rtol=1e-5)


def test_too_many_terms_for_an_accumulator_are_refused_at_the_call():
    n = dsl.var("n")
    a, b = dsl.placeholder((4, n), name="a"), dsl.placeholder((n, 4), name="b")
    exe = opsched.quantize(opsched.Module([a, b], [ops.matmul(a, b, name="y")])).compile()
    ones = np.ones((4, 140_000), "float32")
    np.testing.assert_allclose(exe(ones[:, :130_000], ones.T[:130_000]), 130_000, rtol=1e-6)
    with pytest.raises(opsched.ShapeError, match="accumulator of y"):
        exe(ones, ones.T)


@pytest.mark.slow
def test_the_report_has_each_layer_and_output():
    mod, samples = residual_network(), pictures(1)
    q = opsched.quantize(mod, samples, skip="stem")
    report = q.report(samples)
    assert [(row.name, row.precision) for row in report.layers] == list(q.layers.items())
    assert report.layers[0].noise_db > 100 > report.layers[1].noise_db > 25
    wrong = float(error(reference(q, samples[0]), reference(mod, samples[0])))
    assert report.outputs[0].noise_db == pytest.approx(-20 * np.log10(wrong), abs=0.01)
    assert report.outputs[0].cosine == pytest.approx(1 - wrong**2 / 2, abs=wrong**2 / 2)
    assert str(report).splitlines()[2].split()[:2] == ["first", "int8"]


def test_the_search_keeps_the_worst_layers():
    harm = {"a": 1, "b": 30, "c": 2, "d": 10}

    def score(kept):
        return -sum(value for name, value in harm.items() if name not in kept)

    found = [layers_to_keep(list(harm), score, goal) for goal in (-43, -13, -12, 0)]
    assert ["".join(names) for names in found] == ["", "b", "bd", "bdca"]
    with pytest.raises(opsched.ShapeError, match="float model itself scores 0"):
        layers_to_keep(list(harm), score, 1)


@pytest.mark.slow
def test_a_goal_finds_the_layer_with_an_outlier():
    w, x = Weights(), dsl.placeholder((8, 16), name="x")
    sizes = dsl.constant(np.float32([1000] + [1] * 15))
    spiked = ops.multiply(ops.tanh(w.dense(x, 16, "a")), sizes)
    undone = ops.matmul(
        spiked, dsl.constant(w(16, 16).op.array / sizes.op.array[:, None]), name="b"
    )
    mod = opsched.Module([x], [w.dense(ops.tanh(undone), 16, "c")])
    q = opsched.quantize(mod, iter(pictures(4, (8, 16))), goal=0.99)
    assert q.table.skip == ("b",)
    assert opsched.quantize(mod, table=q.table).layers == q.layers


@pytest.mark.slow
def test_attention_gives_the_same_bits_on_the_simulator_the_cpu_and_in_numpy():
    q, (sample,) = opsched.quantize(attention(19), target="rocc8"), pictures(1, (1, 19, 16))
    cpu = q.retarget("cpu")
    np.testing.assert_array_equal(q.compile()(sample["x"]), cpu.compile()(sample["x"]))
    assert cpu.check(sample["x"], tolerance=0)


@pytest.mark.parametrize("scheme", ["dynamic", "float16", "int8"])
def test_a_sum_may_leave_out_terms_and_rows(scheme):
    x, w = dsl.placeholder((5, 64), name="x"), dsl.constant(W)

    def earlier(i, j):
        k = dsl.reduce_axis((0, 8 * i))
        return dsl.sum(x[i - 1, k] * w[k, j], axis=k)

    mod = opsched.Module([x], [dsl.compute((5, 24), earlier)])
    expected = np.array([X[i - 1, : 8 * i] @ W[: 8 * i] for i in range(5)])
    assert error(reference(opsched.quantize(mod, [X], scheme=scheme), {"x": X}), expected) < 0.03
