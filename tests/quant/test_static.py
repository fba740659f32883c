"""Static int8 schemes, against the float model."""

import numpy as np
import pytest
from quantizable import Weights, error, pictures, reference, residual_network

import opsched
from opsched import dsl, ops
from opsched.quant.equalizing import equalized
from opsched.quant.preparing import prepared


def calibrated(mod, shape=(1, 3, 12, 12), **options):
    """The module, and its error on samples that it was calibrated on."""
    samples = pictures(3, shape)
    q = opsched.quantize(mod, samples, method="minmax", **options)
    return q, max(error(reference(q, x), reference(mod, x)) for x in samples)


def float_stages(q):
    lines = (line.strip() for line in q.graph("import").splitlines() if " -> " in line)
    return [line.partition(":")[0] for line in lines if ": float32" in line]


@pytest.mark.parametrize("target", ["cpu", "rocc8", "gemmini", "cim"])
@pytest.mark.parametrize("scheme", ["int8", "int8-asymmetric", "pow2", "fixed-point"])
def test_a_residual_network_stays_near_float_and_in_integers(target, scheme):
    mod = residual_network()
    q = opsched.quantize(mod, pictures(8), target=target, scheme=scheme)
    bound = 0.06 if scheme == "pow2" else 0.03  # its steps are up to twice as large
    for sample in pictures(2, seed=2):
        assert 0 < error(reference(q, sample), reference(mod, sample)) < bound
    assert float_stages(q) == ["logits"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rocc8", "gemmini", "cim"])
def test_the_cpu_and_the_simulator_give_the_bits_of_the_reference(target):
    q, (sample,) = opsched.quantize(residual_network(), pictures(4), target=target), pictures(1)
    for mod in (q, q.retarget("cpu")):
        np.testing.assert_array_equal(mod.compile()(sample["x"]), reference(q, sample))


def test_global_scale_gives_shifts_and_needs_no_samples():
    mod, (sample,) = residual_network(), pictures(1)
    q = opsched.quantize(mod, global_scale=8.0, target="rocc8")
    assert "x[i0, i1, i2, i3] * 16.0" in q.graph("import")
    assert "stem_relu.scaled" not in q.graph("import")
    assert error(reference(q, sample), reference(mod, sample)) < 0.05


def test_a_layer_by_hand():
    """At steps of 1/16: 0.5 * 2 + 0.25 * -1 + 0.125 is 14 steps, and 6 * 2 + 0.125 saturates."""
    x = dsl.placeholder((2, 2), name="x")
    first = ops.dense(
        x, dsl.constant(np.float32([[2, -1], [-2, 0]])), dsl.constant(np.float32([0.125, 0]))
    )
    y = ops.dense(ops.relu(first), dsl.constant(np.eye(2, dtype="float32")))
    q = opsched.quantize(opsched.Module([x], [y]), global_scale=8.0)
    result = q.compile()(np.float32([[0.5, 0.25], [6, 0]]))
    np.testing.assert_array_equal(result, [[14 / 16, 0], [127 / 16, 0]])


@pytest.mark.parametrize("scheme", ["int8", "int8-asymmetric"])
def test_pooling_upsampling_and_concatenation_stay_in_integers(scheme):
    w, x = Weights(), dsl.placeholder((1, 3, 12, 12), name="x")
    wide = ops.relu(w.conv(x, 16, 3, "first"))
    small = ops.relu(w.conv(ops.max_pool(wide, 2, 2), 24, 3, "second"))
    joined = ops.concatenate([wide, ops.resize(small, scales=(2, 2), method="nearest")], axis=1)
    q, worst = calibrated(opsched.Module([x], [w.conv(joined, 10, 1, "y")]), scheme=scheme)
    assert worst < 0.03
    assert float_stages(q) == ["y"]


KINDS = {
    "grouped": lambda w, x: w.conv(x, 6, 3, "a", groups=2, strides=2, dilation=2),
    "depthwise": lambda w, x: ops.clip(w.conv(x, 4, 3, "a", groups=4), 0, 1.5),
    "transposed": lambda w, x: ops.conv_transpose(x, w(4, 5, 3, 3, scale=0.3), w(5), 2, 1),
    "normalized": lambda w, x: ops.batch_norm(
        w.conv(x, 4, 3, "a"), w(4), w(4), w(4), w(4, scale=0.1, mean=1)
    ),
    "averaged": lambda w, x: ops.avg_pool(w.conv(x, 4, 1, "a"), 3, 2, 1),
    "gated": lambda w, x: ops.multiply(a := w.conv(x, 4, 3, "a"), ops.sigmoid(a)),
    "padded with a number": lambda w, x: ops.pad(w.conv(x, 4, 1, "a"), (0, 0, 1, 1), None, 9.0),
    "added to its input": lambda w, x: ops.add(ops.relu(w.conv(x, 4, 3, "a")), x),
    "added twice": lambda w, x: ops.add(
        ops.add(a := w.conv(x, 4, 1, "a"), w.conv(x, 4, 3, "b")), a
    ),
    "floored above 0": lambda w, x: ops.clip(w.conv(x, 4, 3, "a"), 0.5, 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_of_layer(kind):
    w, x = Weights(), dsl.placeholder((dsl.var("n"), 4, 6, 6), name="x")
    mod = opsched.Module([x], [w.conv(KINDS[kind](w, x), 3, 3, "y")])
    for options in ({"scheme": "int8-asymmetric"}, {"target": "gemmini"}, {"scheme": "dynamic"}):
        q, worst = calibrated(mod, (2, 4, 6, 6), **options)
        assert worst < 0.04
        assert set(q.layers.values()) == {"int8"}


def test_an_output_that_a_layer_also_reads_keeps_its_name():
    w, x = Weights(), dsl.placeholder((1, 3, 12, 12), name="x")
    hidden = ops.relu(w.conv(x, 4, 3, "a"), name="hidden")
    q, worst = calibrated(opsched.Module([x], [hidden, w.conv(hidden, 2, 1, "y")]))
    assert worst < 0.02
    assert list(q.compile().run(pictures(1)[0])) == ["hidden", "y"]


def test_dead_channels_and_huge_biases():
    x = dsl.placeholder((1, 3), name="x")
    weight = dsl.constant(np.float32([[0, 0, 0], [1e-20, 0, 0], [1, 2, 3], [1, 1, 1]]))
    hidden = ops.relu(ops.dense(x, weight, dsl.constant(np.float32([1, 2, 0, -1e12]))))
    mod = opsched.Module([x], [Weights().dense(hidden, 4, "y")])
    for target in ("rocc8", "gemmini"):
        assert calibrated(mod, (1, 3), target=target)[1] < 0.03


@pytest.mark.parametrize("skip", ["first", "first_relu", "fir*", 1, [-3]])
def test_skipped_layers_stay_float(skip):
    q, worst = calibrated(residual_network(), skip=skip)
    assert q.layers == {"stem": "int8", "first": "float", "second": "int8", "logits": "int8"}
    assert "first.sum" in float_stages(q)
    assert q.table.skip == ("first",)
    assert worst < 0.03


def uneven():
    w, x = Weights(), dsl.placeholder((1, 8), name="x")
    sizes = np.float32([1, 1 / 60] * 4)
    first, second = w(8, 8).op.array * sizes, w(8, 8).op.array / sizes[:, None]
    hidden = ops.relu(ops.matmul(x, dsl.constant(first)))
    return opsched.Module([x], [ops.matmul(hidden, dsl.constant(second))])


def test_equalizing_keeps_the_function():
    for mod, shape in ((residual_network(), (1, 3, 12, 12)), (uneven(), (1, 8))):
        (sample,), graph = pictures(1, shape), equalized(prepared(mod._function(None)))
        assert error(dsl.evaluate(graph.outputs[0], sample), reference(mod, sample)) < 1e-6


def test_one_scale_for_all_weights_evens_out_channels():
    assert calibrated(uneven(), (1, 8))[1] > 0.1
    assert calibrated(uneven(), (1, 8), target="gemmini")[1] < 0.03


@pytest.mark.parametrize("options", [{"global_scale": 1.0}, {"scheme": "dynamic"}])
def test_an_accumulator_that_would_overflow_is_refused(options):
    x = dsl.placeholder((1, 140_000), name="x")
    y = ops.dense(x, dsl.constant(np.ones((2, 140_000), "float32")), name="long")
    with pytest.raises(opsched.ShapeError, match=r"cannot quantize long: .* would overflow"):
        opsched.quantize(opsched.Module([x], [y]), **options)


def test_inputs_far_beyond_the_calibration_saturate_and_never_wrap():
    x, signs = dsl.placeholder((2, 4096), name="x"), np.sign(Weights()(1, 4096).op.array)
    hidden = ops.dense(x, dsl.constant(np.vstack([signs, signs / 2])))
    mod = opsched.Module([x], [ops.dense(hidden, dsl.constant(np.eye(2, dtype="float32")))])
    q, _ = calibrated(mod, (2, 4096), target="rocc8")
    result = reference(q, {"x": np.vstack([signs, -signs]) * 1e6})
    limit = max(map(abs, list(q.table.ranges.values())[1]))
    np.testing.assert_allclose(result, [[limit] * 2, [-limit] * 2], rtol=0.01)


def test_bad_models_and_options():
    x = dsl.placeholder((1, 2), name="x")
    broken = ops.dense(x, dsl.constant(np.float32([[1, np.nan], [0, 0]]), "w"), name="layer")
    mod = residual_network()
    for model, options, message in [
        (opsched.Module([x], [broken]), {}, "cannot quantize layer: w holds a NaN"),
        (opsched.Module([x], [ops.relu(x)]), {}, "nothing to quantize"),
        ("model.onnx", {}, "takes a Module"),
        (mod, {"skip": "frist"}, "no layer 'frist' to skip"),
        (mod, {"skip": [4]}, "no layer 4 to skip"),
        (mod, {"scheme": "int3"}, "no scheme 'int3'"),
        (mod, {"scheme": "dynamic"}, "takes none"),
        (mod, {"method": "best"}, "no method 'best'"),
        (mod, {"global_scale": -1}, "positive number"),
        (mod, {"goal": "high"}, "goal is the number"),
    ]:
        with pytest.raises(opsched.Error, match=message):
            opsched.quantize(model, **{"global_scale": 8.0} | options)


def test_the_grid_of_a_pool_holds_the_value_that_it_starts_from():
    x, k = dsl.placeholder((4, 8), name="x"), dsl.reduce_axis((0, 2))
    y = ops.matmul(x, dsl.constant(np.eye(8, dtype="float32")))
    top = dsl.compute((4, 4), lambda i, j: dsl.max(y[i, 2 * j + k], axis=k, init=30.0))
    mod = opsched.Module([x], [ops.matmul(top, dsl.constant(np.ones((4, 4), "float32")))])
    sample = {"x": np.linspace(-1, 1, 32, dtype="float32").reshape(4, 8)}
    np.testing.assert_allclose(reference(opsched.quantize(mod, [sample]), sample), 120, rtol=0.02)
