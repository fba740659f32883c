"""Recurrent cells and layers against onnxruntime."""

import numpy as np
import pytest
from single_nodes import Fed, assert_agrees, assert_close, model_of, noise, ours, theirs

import opsched
from opsched import ShapeError, UnsupportedError, dsl, ops

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, INPUTS, UNITS = 5, 3, 7, 9


def node(op, direction="forward", *, full=True, lengths=(5, 1, 3), dtype="float32", **attributes):
    """The operands, and the other arguments of `assert_agrees`."""
    copies, rows = 1 + (direction == "bidirectional"), GATES[op] * UNITS

    def weight(*shape):
        return noise(copies, *shape, dtype=dtype) / 3

    def state(seed):
        return Fed(noise(copies, BATCH, UNITS, dtype=dtype, seed=seed), {1: "batch"})

    x = Fed(noise(STEPS, BATCH, INPUTS, dtype=dtype), {0: "steps", 1: "batch"})
    operands = [x, weight(rows, INPUTS), weight(rows, UNITS)]
    if full:
        ends = lengths and Fed(np.array(lengths, "int32"), {0: "batch"})
        operands += [weight(2 * rows), ends, state(1)]
        operands += [state(2), weight(3 * UNITS)] * (op == "LSTM")
    outputs = 2 + (op == "LSTM")
    return operands, {
        "outputs": outputs,
        "hidden_size": UNITS,
        "direction": direction,
        **attributes,
    }


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("full", [False, True])
def test_directions_and_optional_operands(op, direction, full):
    operands, settings = node(op, direction, full=full, opset=14 if full else 7)
    assert_agrees(
        op, operands, compiled=full and op == "LSTM" and direction == "bidirectional", **settings
    )


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {"clip": 0.4}) for op in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "full": False}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"lengths": None}),
        ("LSTM", {"lengths": (0, 5, 0)}),
        ("GRU", {"lengths": (0, 5, 0)}),
        ("RNN", {"activations": ["Relu", "Softplus"]}),
        ("RNN", {"activations": ["ThresholdedRelu", "Elu"], "activation_alpha": [0.3, 0.7]}),
        ("GRU", {"activations": ["HardSigmoid", "LeakyRelu", "Sigmoid", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "Affine", "Tanh", "HardSigmoid", "Relu", "ScaledTanh"],
                "activation_alpha": [0.5, 0.3, 1.5],
                "activation_beta": [0.1, 0.4, 0.8],
            },
        ),
    ],
)
def test_attributes(op, attributes):
    operands, settings = node(op, "bidirectional", **attributes)
    assert_agrees(op, operands, **settings)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_a_transposition(op):
    operands, settings = node(op, "bidirectional")
    every, *last = theirs(op, operands, **settings)
    swapped = [
        Fed(x.array.swapaxes(0, 1).copy()) if isinstance(x, Fed) and x.array.ndim == 3 else x
        for x in operands
    ]
    expected = [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    for got, want in zip(ours(op, swapped, layout=1, **settings), expected, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("dtype", [pytest.param("float16", marks=pytest.mark.slow), "float64"])
def test_other_types(dtype):
    operands, settings = node("LSTM", dtype=dtype)
    results = ours("LSTM", operands, compiled=dtype == "float16", **settings)
    for got, want in zip(results, theirs("LSTM", node("LSTM")[0], **settings), strict=True):
        assert_close(got, want.astype(dtype), 3e-3)


@pytest.mark.slow
def test_one_build_serves_every_length():
    operands, settings = node("GRU", "reverse", full=False)
    exe = opsched.from_onnx(model_of("GRU", operands, **settings)[0]).compile()
    for x in (noise(1, 1, INPUTS), noise(300, 17, INPUTS)):
        for got, want in zip(
            exe(x), theirs("GRU", [Fed(x), *operands[1:]], **settings), strict=True
        ):
            assert_close(got, want)
    every, last = exe(noise(0, 2, INPUTS))
    assert every.shape == (0, 1, 2, UNITS)
    assert_close(last, np.zeros((1, 2, UNITS), "float32"))


def test_the_input_projection_is_outside_the_scan():
    x = dsl.placeholder((STEPS, BATCH, INPUTS))
    W, R = (dsl.placeholder((1, 4 * UNITS, n)) for n in (INPUTS, UNITS))
    (history,) = ops.lstm(x, W, R)[0].op.input_tensors
    assert R in history.op.outer_inputs
    assert {x, W}.isdisjoint(history.op.outer_inputs)


@pytest.mark.parametrize(
    ("op", "cell"), [("RNN", ops.rnn_cell), ("GRU", ops.gru_cell), ("LSTM", ops.lstm_cell)]
)
def test_a_cell_is_one_step(op, cell):
    operands, settings = node(op, lengths=(1, 1, 1), clip=2.0)
    x, W, R, B, _, *rest = (dsl.constant(getattr(t, "array", t)[0]) for t in operands)
    results = cell(x, *rest[:2], W, R, B, *rest[2:], clip=2.0)
    states = dsl.evaluate(results if op == "LSTM" else [results])
    for got, want in zip(states, theirs(op, operands, **settings)[1:], strict=True):
        assert_close(got, want[0])


def test_a_cell_can_be_the_update_of_a_scan():
    operands, settings = node("GRU", full=False)
    X, shape = dsl.placeholder((STEPS, BATCH, INPUTS)), (STEPS + 1, BATCH, UNITS)
    state = dsl.placeholder(shape)
    before = dsl.compute(shape, lambda t, b, j: state[t - 1, b, j])
    weights = (dsl.constant(w[0]) for w in operands[1:])
    step = ops.gru_cell(ops.pad(X, [1, 0, 0], [0, 0, 0]), before, *weights)
    history = dsl.scan(dsl.compute((1, BATCH, UNITS), lambda *_: 0.0), step, state)
    got = dsl.evaluate(history, {X: operands[0].array})
    assert_close(got[1:], theirs("GRU", operands, **settings)[0][:, 0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"lengths": (5, 6, 1)}, ShapeError, "a sequence length of out0 is 6"),
        ({"direction": "up"}, ShapeError, "must be one of forward"),
        ({"hidden_size": 4}, ShapeError, "R of out0 must have the shape"),
        ({"activations": ["Tanh"]}, ShapeError, "takes 3 activation functions"),
        ({"activations": ["Tanh", "Tanh", "Gelu"]}, UnsupportedError, "Gelu"),
    ],
)
def test_bad_nodes(change, error, message):
    operands, settings = node("LSTM", **change)
    with pytest.raises(error, match=message):
        ours("LSTM", operands, **settings)
