"""The built-in workloads, against plain NumPy."""

import numpy as np
import pytest
from workload_references import REFERENCES, SMALL, expected

import opsched
from opsched import dsl, workloads
from opsched.dsl.tensor import Constant, operations_of


def case(name):
    inputs = workloads.sample(name, **SMALL[name])
    return inputs, expected(name, workloads.weights(name, **SMALL[name]), inputs)


def evaluated(mod, inputs):
    (result,) = dsl.evaluate(list(mod.signature().outputs), inputs)
    return result


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[pytest.mark.slow] * (n in ("resnet50", "bert-base")))
        for n in REFERENCES
    ],
)
def test_a_workload_computes_what_numpy_does(name):
    inputs, wanted = case(name)
    result = evaluated(workloads.get(name, **SMALL[name]), inputs)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, wanted, atol=2e-5 * np.abs(wanted).max())


@pytest.mark.slow
@pytest.mark.parametrize("target", ["rocc8", "cim"])
@pytest.mark.parametrize("name", ["conv2d", "attention", "resnet-block", "llama-7b-layer"])
def test_on_an_accelerator_it_is_quantized(name, target):
    inputs, wanted = case(name)
    mod = workloads.get(name, target, **SMALL[name])
    result = mod.compile()(*inputs.values())
    assert set(mod.layers.values()) == {"int8"}
    assert "device" in {block.placement for block in mod.blocks()}
    assert np.linalg.norm(result - wanted) < 0.1 * np.linalg.norm(wanted)


def test_a_workload_with_no_product_stays_float_on_an_accelerator():
    inputs, wanted = case("softmax")
    mod = workloads.get("softmax", "rocc8", **SMALL["softmax"])
    np.testing.assert_allclose(evaluated(mod, inputs), wanted, atol=1e-6)


@pytest.mark.parametrize("target", ["cpu", pytest.param("rocc8", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_model_for_timing_has_every_layer_and_one_row_of_each_matrix(target):
    mod = workloads.get("llama-7b", target, **SMALL["llama-7b"])
    inputs, outputs = mod._function(None).given
    operations = operations_of(outputs, inputs)
    products = [
        op
        for op in operations
        if len(getattr(op, "reduce_axis", ())) and len(op.input_tensors) == 2
    ]
    weighted = [op for op in products if any(isinstance(t.op, Constant) for t in op.input_tensors)]
    assert len(weighted) == 3 * 7 + 1
    matrices = [op.array for op in operations if isinstance(op, Constant) and op.array.ndim > 1]
    assert {array.strides[0] for array in matrices} == {0}
    assert evaluated(mod, workloads.sample("llama-7b", **SMALL["llama-7b"])).shape == (2, 30)
    assert [name for name in workloads.names() if workloads.timing_only(name)] == ["llama-7b"]


def test_the_default_sizes_are_the_published_ones():
    assert (
        sum(
            a.size
            for n, a in workloads.weights("resnet50").items()
            if "mean" not in n and "variance" not in n
        )
        == 25_557_032
    )
    assert sum(a.size for a in workloads.weights("gpt-layer").values()) == 7_087_872
    llama = workloads.sizes("llama-7b")
    width, layer = llama["width"], 4 * llama["width"] + 3 * llama["hidden"] + 2
    assert width * (llama["layers"] * layer + 2 * llama["vocabulary"] + 1) == 6_738_415_616


def test_every_workload_is_described_and_has_small_sizes():
    assert workloads.names() == list(SMALL)
    assert all(workloads.describe(name).endswith(".") for name in SMALL)


def test_samples_depend_only_on_their_seed():
    first, again, other = (workloads.sample("softmax", seed)["x"] for seed in (3, 3, 4))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: workloads.get("resnet"), "no workload 'resnet'.*\n.*resnet50"),
        (lambda: workloads.get("matmul", rows=3), "no size 'rows'\n  try: one of m, n, k"),
        (lambda: workloads.get("matmul", m=0), "m of matmul is a positive integer, not 0"),
        (lambda: workloads.get("matmul", m=2.5), "positive integer"),
        (lambda: workloads.get("matmul", m=1, k=10**8, n=10**8), "memory for weight"),
        (lambda: workloads.get("gpt-layer", width=10, heads=3), "3 heads"),
        (lambda: workloads.get("llama-7b-layer", width=6, heads=2), "even width"),
        (lambda: workloads.sample("matmul", -1), "a seed"),
        (lambda: workloads.weights("llama-7b"), "timing only"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(opsched.Error, match=message):
        call()
