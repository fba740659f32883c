"""Whole TFLite models, compiled, and files that cannot be imported."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from lite_models import Net, assert_same, litert

import opsched
from opsched.frontend.lite.importer import import_tflite


def mobilenet(dtype, batch=1):
    """A stem, an inverted residual block and a head, with floats at both ends."""
    n = Net(dtype)
    x = n.input(batch, 9, 9, 3, dtype="float32")
    x = x if dtype == "float32" else n.op("QUANTIZE", [x])
    stem = n.conv(x, (8, 3, 3, 3), 2, activation=3)
    wide = n.conv(stem, (1, 3, 3, 16), activation=3, depthwise=True, depthMultiplier=2)
    block = n.op("ADD", [stem, n.conv(wide, (8, 1, 1, 16))], "Add")
    pooled = n.pool("AVERAGE_POOL_2D", n.op("HARD_SWISH", [block]), (2, 2), 2)
    flat = n.op("RESHAPE", [pooled, n.ints([-1, 72])], out=n.like(pooled))
    scores = n.softmax(n.dense(flat, (10, 72)))
    if dtype != "float32":
        scores = n.op("DEQUANTIZE", [scores], out=n.tensor(dtype="float32"))
    n.graph.outputs = [scores, block]
    return n


@pytest.mark.parametrize(
    "dtype", ["int8", *(pytest.param(t, marks=pytest.mark.slow) for t in ("uint8", "float32"))]
)
def test_one_build_serves_every_batch(dtype):
    net = mobilenet(dtype, -1)
    mod = opsched.from_tflite(net.file())
    # No block only transposes or rescales. uint8 weights have zero points, so each of the four
    # products also sums its rows, and two of their inputs are stored for both readers.
    assert len(mod.blocks()) <= 7 + (4 + 2) * (dtype == "uint8")
    exe = mod.compile()
    for batch in (1, 5):
        feeds = [net.random((batch, 9, 9, 3), "float32")]
        expected = litert(net.file(), feeds)
        assert len(np.unique(expected[1])) > 50
        assert_same(exe(*feeds), expected)


@pytest.mark.slow
def test_an_accelerator_gives_the_same_integers():
    net = mobilenet("int8")
    exe = opsched.from_tflite(net.file(), target="rocc8").compile()
    assert_same(exe(*net.feeds), litert(net.file(), net.feeds))


def test_shapes_computed_in_the_graph_and_a_mean_over_symbolic_sizes():
    n = Net()
    x = n.input(-1, -1, -1, 4)
    mean = n.op("MEAN", [x, n.ints([1, 2])], "Reducer", keepDims=True)
    shape = n.op("SHAPE", [x], "Shape", n.tensor(dtype="int32"), outType=2)
    first = [shape, n.ints([0]), n.ints([1]), n.ints([1])]
    batch = n.op("STRIDED_SLICE", first, "StridedSlice", n.tensor(dtype="int32"), shrinkAxisMask=1)
    wanted = n.op("PACK", [batch, n.ints(4)], "Pack", n.tensor([2], "int32"), valuesCount=2)
    n.op("RESHAPE", [mean, wanted], out=n.like(mean))
    exe = opsched.from_tflite(n.file()).compile()
    for dims in ((1, 1, 1, 4), (50, 7, 5, 4), (2, 16, 16, 4)):
        feeds = [n.random(dims, "int8")]
        assert_same(exe(*feeds), litert(n.file(), feeds))


@pytest.mark.parametrize("shapes", [{"t0": (4, 9, 9, 3)}, {"t0.0": 4}])
def test_shapes_fix_a_dimension(shapes):
    assert import_tflite(mobilenet("int8", -1).file(), shapes).outputs[0].shape == (4, 10)


def test_names_that_repeat_and_an_input_that_is_an_output():
    n = Net("float32")
    x = n.input(3)
    n.graph.outputs = [n.op("NEG", [n.op("ABS", [x])]), x]
    for tensor in n.graph.tensors:
        tensor.name = 'same";*/'
    results = opsched.from_tflite(n.file()).compile().run({'same";*/': n.feeds[0]})
    assert_same(list(results.values()), [-abs(n.feeds[0]), n.feeds[0]])


def test_weights_after_the_flatbuffer():
    net = Net("float32")
    net.op("NEG", [net.tensor([3], data=np.zeros(3, "float32"))])
    net.model.buffers[1] = schema.BufferT(offset=1024, size=12)
    content = net.file().ljust(1024, b"\0") + np.float32([1, 2, 3]).tobytes()
    assert list(opsched.dsl.evaluate(import_tflite(content).outputs[0], {})) == [-1, -2, -3]
    with pytest.raises(opsched.ShapeError, match="truncated"):
        import_tflite(content[:-1])


@pytest.mark.slow
def test_the_command_line(tmp_path):
    net = Net()
    net.dense(net.input(-1, 8), (4, 8))
    (tmp_path / "m.tflite").write_bytes(net.file())
    np.save(tmp_path / "x.npy", net.feeds[0])
    command = [sys.executable, "-m", "opsched", "run", "m.tflite", "x.npy", "-o", "y.npy"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert_same(np.load(tmp_path / "y.npy"), litert(net.file(), net.feeds))


def test_one_error_lists_everything_that_is_unsupported():
    n = Net()
    x = n.input(2, 3)
    n.op("SVDF", [n.op("RELU", [n.op("SVDF", [x])])])
    n.op("CUSTOM", [x])
    n.model.operatorCodes[-1].customCode = "Mine"
    n.op("TANH", [n.input(4, dtype="int16")], out=n.tensor(dtype="int16"))
    n.op("RELU", [n.tensor(dtype="string")])
    with pytest.raises(opsched.UnsupportedError) as caught:
        opsched.from_tflite(n.file())
    assert str(caught.value).splitlines()[1:] == [
        "  SVDF 't1', 't3': the operator is not supported",
        "  CUSTOM Mine 't4': the operator is not supported",
        "  TANH 't6': int16 to int16 is not supported",
        "  RELU 't8': the type string is not supported",
    ]


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        ("operator", "inputs", [0, 99, 2], "operator 0 refers to tensor 99, and there are 4"),
        ("operator", "inputs", [3, 1, 2], "no input, weight or earlier operator gives 't3'"),
        ("operator", "inputs", [0], "input 1 is missing"),
        ("operator", "outputs", [-1], "refers to tensor -1"),
        ("operator", "outputs", [0], "has a value already"),
        ("operator", "opcodeIndex", 7, "refers to operator code 7"),
        ("operator", "builtinOptions", None, "Padding is missing"),
        ("options", "strideH", 0, "stride .* must be a positive integer"),
        ("options", "dilationHFactor", 2**30, "more than 2147483647 elements"),
        ("graph", "outputs", [], "no outputs"),
        ("weight", "buffer", 50, "refers to buffer 50"),
        ("weight", "shape", [2, 3, 3, 5], "needs 90 bytes, and its buffer has 72"),
        ("weight", "shape", [2**30] * 4, "impossible shape"),
        ("weight", "shape", [-2, -3, 3, 4], "impossible shape"),
        ("scales", "scale", [0.1, np.nan], "has the scale nan"),
        ("scales", "zeroPoint", [500, 500], "has the zero point 500"),
        ("scales", "quantizedDimension", 9, "2 scales on axis 9"),
    ],
)
def test_a_wrong_field(part, field, value, message):
    n = Net()
    n.conv(n.input(1, 5, 5, 4), (2, 3, 3, 4))
    operator, weight = n.graph.operators[0], n.graph.tensors[1]
    parts = {"operator": operator, "options": operator.builtinOptions, "graph": n.graph}
    setattr((parts | {"weight": weight, "scales": weight.quantization})[part], field, value)
    with pytest.raises(opsched.ShapeError, match=message):
        opsched.from_tflite(n.file())


@pytest.mark.parametrize(
    ("model", "message"),
    [(b"", "no TFLite model"), ("missing.tflite", "cannot read"), (3, "a path or bytes")],
)
def test_what_is_no_model(model, message):
    with pytest.raises(opsched.ShapeError, match=message):
        opsched.from_tflite(model)


def test_a_truncated_file():
    content = mobilenet("int8").file()
    for size in range(8, len(content) - 8, 53):
        with pytest.raises(opsched.ShapeError, match="truncated"):
            opsched.from_tflite(content[:size])


@pytest.mark.parametrize("count", [30, pytest.param(600, marks=pytest.mark.slow)])
def test_damaged_bytes_raise_only_our_errors(count):
    rng, content, refused = np.random.default_rng(count), mobilenet("int8").file(), 0
    for _ in range(count):
        damaged = np.frombuffer(content, "uint8").copy()
        damaged[rng.integers(8, len(content), 3)] = rng.choice([0, 1, 4, 127, 255], 3)
        try:
            import_tflite(damaged.tobytes())
        except opsched.Error:
            refused += 1
    assert 0 < refused < count
