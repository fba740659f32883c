"""Devices whose sums start from zero, and leave through a stage with a table for each channel."""

import re

import numpy as np
import pytest
from accelerated import integers
from npu import changed, npu
from quantizable import error, pictures, reference, residual_network

import opsched
from opsched import dsl

NPU = npu()
X, W = integers((5, 21), "int8"), integers((21, 37), "int8")
BIAS, MULTIPLIER, SHIFT = (
    integers(37, "int32", *ends) for ends in ((-9000, 9000), (2**29, 2**30), (37, 40))
)


def layer(target, *, as_init=True, rounding=1):
    x = dsl.placeholder(X.shape, "int8", name="x")
    w, bias, multiplier, shift = map(dsl.constant, (W, BIAS, MULTIPLIER, SHIFT))
    k = dsl.reduce_axis((0, 21))
    sums = dsl.compute(
        (5, 37),
        lambda i, j: dsl.sum(
            x[i, k].astype("int32") * w[k, j], axis=k, init=bias[j] if as_init else None
        ),
    )

    def narrowed(i, j):
        total = sums[i, j] if as_init else bias[j] + sums[i, j]
        by = shift[j].astype("int64")
        wide = total.astype("int64") * multiplier[j] + (dsl.const(rounding, "int64") << (by - 1))
        return dsl.clip((wide >> by) + 3, -100, 90).astype("int8")

    return opsched.Module([x], [dsl.compute(sums.shape, narrowed, name="y")], target=target)


@pytest.mark.parametrize("as_init", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_the_output_stage_adds_the_bias(as_init):
    mod = layer(NPU, as_init=as_init)
    assert mod.blocks()[0].reason == "it runs as mm_acc, requant, st_act"
    wide = (X.astype(np.int64) @ W + BIAS) * MULTIPLIER + 2 ** (SHIFT.astype(np.int64) - 1)
    np.testing.assert_array_equal(mod.compile()(X), np.clip((wide >> SHIFT) + 3, -100, 90))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"without": ["ld_wgt"]}, "no copies bring int8 from DRAM to wgt, where mm_acc reads it"),
        ({"mm_acc": {"reset": None}}, "mm_acc has no reset=, and no copies bring a first value"),
        ({"without": ["mm_acc"]}, "mm_set needs a hand schedule .* it overwrites its result"),
        ({"without": ["requant"]}, "no copies lead from acc to DRAM"),
    ],
)
def test_the_reason_names_what_the_device_lacks(changes, reason):
    (block,) = layer(changed(NPU, **changes)).blocks()
    assert block.placement == "host"
    assert re.search(reason, block.reason)


def test_the_reason_shows_the_term_of_a_unit_for_the_same_types():
    x, k = dsl.placeholder((4, 4), "int8"), dsl.reduce_axis((0, 4))
    y = dsl.compute((4, 4), lambda i, j: dsl.sum((x[i, k] * x[k, j]).astype("int32"), axis=k))
    (block,) = opsched.Module([x], [y], target=NPU).blocks()
    assert block.reason.endswith("mm_acc adds up int32(a[i, t]) * int32(w[t, j]), in int32")


def test_the_reason_names_the_instruction_that_rounds_otherwise():
    assert "is not the meaning of requant" in layer(NPU, rounding=0).blocks()[0].reason


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["int8", "int8-asymmetric"])
def test_a_quantized_network_runs_on_it(scheme):
    mod, samples = residual_network(), pictures(4)
    q = opsched.quantize(mod, samples, target=NPU, scheme=scheme)
    x = next(iter(samples[0].values()))
    trace = q.compile().trace(x)
    (actual,) = trace.outputs.values()
    np.testing.assert_array_equal(actual, q.retarget("cpu").compile()(x))
    assert error(actual, reference(mod, samples[0])) < 0.05
    products = [block for block in q.blocks() if "requant" in block.reason]
    assert [block.placement for block in products] == ["device"] * len(q.layers)
    assert ("add" in trace.counts) == (scheme == "int8")  # it has no field for a zero point
