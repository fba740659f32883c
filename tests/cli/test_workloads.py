"""A built-in workload as a command's model."""

import json

import numpy as np

from opsched import workloads


def test_a_workload_runs_at_the_sizes_that_shape_gives(shell):
    np.save("x.npy", x := np.arange(6, dtype=np.float32).reshape(2, 3))
    sizes = ["--shape", "m=2", "--shape", "k=3", "--shape", "n=4"]
    assert shell("run", "workload:matmul", "x.npy", "-o", "y.npy", *sizes).status == 0
    weight = workloads.weights("matmul", m=2, k=3, n=4)["weight"]
    np.testing.assert_allclose(np.load("y.npy"), x @ weight, rtol=1e-5)


def test_a_workload_is_quantized_for_the_target(shell):
    sizes = ["--shape", "heads=1", "--shape", "tokens=8", "--shape", "head_width=8"]
    ended = shell("show", "workload:attention", "--target", "rocc8", "--json", *sizes)
    assert '"placement": "device"' in json.dumps(json.loads(ended.out))


def test_an_unknown_workload_or_size_lists_the_known(shell):
    ended = shell("show", "workload:")
    assert ended.status == 2
    assert "resnet-block" in ended.err
    assert "it has m, n, k" in shell("show", "workload:matmul", "--shape", "target=3").err
