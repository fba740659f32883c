"""One op-block is exported alone, with what it gets and gives in a whole call."""

import numpy as np
import pytest
from boards import IMAGE, LAYERS, compiled, make, network, network_result, run
from numpy.testing import assert_array_equal

import opsched
from opsched import dsl, ops
from opsched.cli.demo import quantized


@pytest.mark.slow
def test_a_devices_block_keeps_its_schedule_and_only_its_weights(tmp_path):
    whole, inputs, _ = compiled("network")
    exe = network()[0].export_block(tmp_path, "sums_1", *inputs)
    given = np.load(tmp_path / "input_0.npy")
    assert_array_equal(given, quantized.expected(IMAGE, LAYERS[0]).reshape(81, 64))
    assert_array_equal(np.load(tmp_path / "expected_0.npy"), network_result())
    assert exe.trace(given).cycles == whole.trace(*inputs).blocks[1].cycles
    assert exe.program.weights.size < whole.program.weights.size
    make(tmp_path)
    assert_array_equal(run(tmp_path, [given])[0], network_result())


def test_sizes_that_its_inputs_do_not_tell(tmp_path):
    n = dsl.var("n")
    x = dsl.placeholder((n,), "int32", name="x")
    pairs = dsl.stop_fusion(dsl.compute((n // 2,), lambda i: x[2 * i] + x[2 * i + 1], name="pairs"))
    y = dsl.compute((n // 2,), lambda i: pairs[i] * n.astype("int32"), name="y")
    exe = opsched.Module([x], [y]).export_block(tmp_path, "y", np.arange(7, dtype="int32"))
    assert np.load(tmp_path / "input_0.npy").tolist() == [1, 5, 9]
    assert np.load(tmp_path / "expected_0.npy").tolist() == exe([1, 5, 9]).tolist() == [7, 35, 63]
    with pytest.raises(opsched.ShapeError, match="0 of pairs is 2, and this op-block is for 3"):
        exe([1, 5])


@pytest.mark.slow
def test_a_block_may_be_exported_without_winograd(tmp_path):
    x, rng = dsl.placeholder((1, 64, 16, 16), name="x"), np.random.default_rng(0)
    w = dsl.constant(rng.standard_normal((64, 64, 3, 3), np.float32), name="w")
    mod = opsched.Module([x], [ops.conv(x, w, padding=1, name="y")])
    assert "y.products" in mod.get_op_schedule("main", "y").lower()
    exe = mod.export_block(tmp_path, "y", np.ones(x.shape, np.float32), winograd=False)
    assert "products" not in exe.source
