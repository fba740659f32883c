"""Pooling and depthwise filters run on instructions for them, where that beats the host."""

import numpy as np
import pytest
from accelerated import integers
from npu import changed, npu
from numpy.lib.stride_tricks import sliding_window_view
from quantizable import error, pictures, reference

import opsched
from opsched import dsl, ops

NPU = npu()
SYMBOLIC = dsl.var("batch"), dsl.var("height", min=3), dsl.var("width", min=3), 20


def pooling(shape, window, stride, pad=0, target=NPU):
    """With channels last."""
    x = dsl.placeholder(shape, "int8", name="x")
    padded = ops.pad(x, [0, pad, pad, 0], pad_value=-128) if pad else x
    r, s = dsl.reduce_axis((0, window)), dsl.reduce_axis((0, window))
    sides = [(side - window) // stride + 1 for side in padded.shape[1:3]]
    y = dsl.compute(
        (shape[0], *sides, shape[3]),
        lambda n, i, j, c: dsl.max(padded[n, stride * i + r, stride * j + s, c], axis=[r, s]),
        name="y",
    )
    return opsched.Module([x], [y], target=target)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "given", "window", "pad", "cores"),
    [
        ((2, 13, 11, 44), None, 3, 1, 1),
        slow((1, 9, 67, 70), None, 3, 0, 1),  # a whole row is more than a stride's field holds
        slow((1, 41, 23, 70), None, 2, 0, 2),
        slow(SYMBOLIC, (2, 7, 9, 20), 2, 0, 1),
    ],
)
def test_it_runs_on_the_device(shape, given, window, pad, cores):
    mod, x = pooling(shape, window, 2, pad, npu(cores=cores)), integers(given or shape, "int8")
    assert mod.blocks()[0].reason == "it runs as maxpool, st_act"
    trace = mod.compile().trace(x)
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)], constant_values=-128)
    windows = sliding_window_view(padded, (window, window), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(trace.outputs["y"], windows.max((-2, -1)))
    assert trace.host_elements == padded.size * bool(pad)


def test_a_window_that_is_too_large_stays_on_the_host():
    (block,) = pooling((1, 9, 9, 2), 9, 1).blocks()
    assert block.placement == "host"
    assert "maxpool overwrites its result, and cannot take the whole reduction" in block.reason


def test_it_stays_on_the_host_if_that_is_faster():
    x = dsl.placeholder((1, 1, 4, 4), "int8")
    slowed = changed(NPU, maxpool={"cycles": 1000})
    (block,) = opsched.Module([x], [ops.max_pool(x, 2, 2)], target=slowed).blocks()
    assert block.placement == "host"
    assert "maxpool would take longer than the host" in block.reason


def separable(target):
    """A strided depthwise layer between two pointwise ones, quantized."""
    rng, x = np.random.default_rng(0), dsl.placeholder((1, 20, 9, 7), name="x")
    taps, mixing = (rng.standard_normal(s, np.float32) for s in ((20, 1, 3, 3), (20, 20, 1, 1)))
    y = ops.relu(ops.conv(x, dsl.constant(mixing)))
    y = ops.conv(y, dsl.constant(taps), strides=2, padding=1, groups=20)
    mod = opsched.Module([x], [ops.conv(ops.relu(y), dsl.constant(mixing))], fuse=True)
    return mod, opsched.quantize(mod, pictures(1, x.shape), target=target)


@pytest.mark.slow
@pytest.mark.parametrize(("without", "used"), [([], "dw_acc"), (["dw_acc", "dw_set"], "mm_acc")])
def test_a_depthwise_layer_takes_its_own_instruction_if_there_is_one(without, used):
    mod, q = separable(changed(NPU, without=without))
    reasons = [f"it runs as {name}, requant, st_act" for name in ("mm_acc", used, "mm_acc")]
    assert [block.reason for block in q.blocks()] == reasons
    (sample,) = pictures(1, (1, 20, 9, 7))
    actual = q.compile()(sample["x"])
    np.testing.assert_array_equal(actual, reference(q, sample))
    assert error(actual, reference(mod, sample)) < 0.05
