"""Output stages that wrap, saturate or round in their own way keep a layer near its float form."""

import numpy as np
import pytest
from engine import STAGES, engine
from quantizable import error, pictures, reference, residual_network

import opsched
from opsched import dsl, ops
from opsched.quant.arithmetic import rescaling_note

pytestmark = pytest.mark.slow


def quantized(stage, depth, bias=1.0):
    """A product with its float result. A deep one has large sums, a shallow one a large ratio."""
    rng = np.random.default_rng(0)
    w, b = rng.choice([-1, 1], (5, depth)).astype("f"), bias * rng.standard_normal(5, np.float32)
    data = rng.uniform(-1, 1, (9, depth)).astype("f")
    x = dsl.placeholder(data.shape, name="x")
    sums = ops.dense(x, dsl.constant(w))
    offsets = dsl.constant(b)
    y = dsl.compute(sums.shape, lambda i, j: sums[i, j] + offsets[j], name="y")
    mod, target = opsched.Module([x], [y]), engine(STAGES[stage])
    return opsched.quantize(mod, [data], target=target, method="minmax"), data, data @ w.T + b


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("depth", "bias"), [(1, 0.1), (21, 3.0), (700, 1.0)])
def test_a_layer_is_near_its_float_form(stage, depth, bias):
    q, data, expected = quantized(stage, depth, bias)
    assert error(reference(q, {"x": data}), expected) < 0.03


@pytest.mark.parametrize("stage", ["signed multiplier", "16-bit sums"])
def test_it_still_runs_on_the_device(stage):
    q, data, expected = quantized(stage, 21)
    trace = q.compile().trace(data)
    assert trace.counts["convert"] > 0
    assert error(trace.outputs["y"], expected) < 0.03


def test_a_signed_multiplier_stays_positive_in_pools_and_additions():
    mod, samples = residual_network(), pictures(2)
    q = opsched.quantize(mod, samples, target=engine(STAGES["signed multiplier"]))
    assert error(reference(q, samples[0]), reference(mod, samples[0])) < 0.03


def test_the_sheet_says_that_other_integers_are_not_written():
    assert rescaling_note(engine(STAGES["floor"], "uint8", (0, 255))).endswith("multiplies uint8")
