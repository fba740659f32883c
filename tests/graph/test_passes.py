"""What each graph pass does to a function, and that its values stay NumPy's."""

import numpy as np
import pytest
from computes import copy, integers
from onnx_text import parsed

import opsched
from opsched import dsl, ops


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("OPSCHED_CFLAGS", "-O0")


def floats(*shape, seed=0):
    return integers(*shape, dtype="float32", seed=seed)


def mapped(name, function, *tensors):
    return dsl.compute(tensors[0].shape, lambda *i: function(*(t[i] for t in tensors)), name=name)


def product(a, b, name):
    k = dsl.reduce_axis((0, a.shape[1]), name="k")
    shape = (a.shape[0], b.shape[1])
    return dsl.compute(shape, lambda i, j: dsl.sum(a[i, k] * b[k, j], axis=k), name=name)


def fused(inputs, outputs):
    return opsched.Module(inputs, outputs, fuse=True)


def groups(mod):
    return [block.symids for block in mod.blocks()]


def line(mod, symid, stage=None):
    """What the graph's text says of a tensor after its name."""
    lines = (text.strip() for text in mod.graph(stage).splitlines())
    return next((text.split(": ", 1)[1] for text in lines if text.startswith(f"{symid}: ")), None)


X, x = dsl.placeholder((6, 8), name="X"), floats(6, 8)
w = floats(8, 8, seed=1)
W = dsl.constant(w, name="W")


def test_what_depends_on_constants_alone_is_folded():
    twice = mapped("twice", lambda a: a * 2, W)
    total = ops.sum(twice, name="total")
    y = dsl.compute(X.shape, lambda i, j: X[i, j] * twice[i, j] + total(), name="y")
    mod = fused([X], [y])
    assert line(mod, "twice", "constants") == "float32[8, 8] = constant()"
    assert line(mod, "y", "constants").endswith(f"{abs(2 * w.sum())}")
    assert groups(mod) == [("y",)]
    np.testing.assert_array_equal(mod.compile()(x), x * 2 * w[:6] + 2 * w.sum())


def test_a_constant_output_is_still_written():
    mod = fused([X], [mapped("twice", lambda a: a * 2, W), copy(X, "same")])
    np.testing.assert_array_equal(mod.compile()(x)[0], 2 * w)


def normalized():
    """A product, its bias and a batch norm, with NumPy's value of each of the last two."""
    bias, gamma, beta, mean = (floats(8, seed=n) for n in range(4))
    variance = np.abs(bias) + 1
    c = product(X, W, "c")
    biased = ops.add(c, dsl.constant(bias), name="biased")
    statistics = map(dsl.constant, (gamma, beta, mean, variance))
    y = ops.batch_norm(biased, *statistics, epsilon=0, name="y")
    return biased, y, x @ w + bias, (x @ w + bias - mean) / np.sqrt(variance) * gamma + beta


def test_a_batch_norm_moves_into_the_weights():
    _, y, _, expected = normalized()
    mod = fused([X], [y])
    assert "*" in line(mod, "y", "import")
    assert "*" not in line(mod, "y", "scales")
    assert "c.weight[" in line(mod, "c", "scales")
    np.testing.assert_allclose(mod.compile()(x), expected, rtol=1e-5, atol=1e-3)


def test_a_batch_norm_leaves_alone_what_others_read():
    biased, y, before, expected = normalized()
    found = fused([X], [y, mapped("other", lambda a: a + 1, biased)]).compile()(x)
    np.testing.assert_allclose(found[0], expected, rtol=1e-5, atol=1e-3)
    np.testing.assert_array_equal(found[1], before + 1)


def test_a_factor_does_not_change_weights_that_are_shared():
    y = mapped("y", lambda a: a * 3, product(X, W, "first"))
    np.testing.assert_array_equal(fused([X], product(y, W, "z")).compile()(x), 3 * x @ w @ w)


@pytest.mark.parametrize("factor", [np.float32(np.inf), floats(6, 1)], ids=["infinite", "by row"])
def test_a_factor_that_weights_cannot_hold_stays(factor):
    y = ops.multiply(product(X, W, "c"), dsl.constant(factor), name="y")
    assert "*" in line(fused([X], y), "y", "scales")


def test_equal_computes_run_once():
    first, second = (mapped(name, dsl.abs, product(X, W, f"{name}.c")) for name in "ab")
    mod = fused([X], mapped("y", lambda a, b: a * b, first, second))
    assert groups(mod) == [("a.c", "a", "y")]
    assert mod.get_op_schedule("main", "b.c") is mod.get_op_schedule("main", "a.c")
    np.testing.assert_array_equal(mod.compile()(x), (x @ w) ** 2)


def test_equal_outputs_are_both_written():
    found = fused([X], [mapped(name, dsl.abs, X) for name in "ab"]).compile()(x)
    np.testing.assert_array_equal(found, [np.abs(x)] * 2)


def test_sums_that_share_axes_in_other_roles_are_not_equal():
    A, a = dsl.placeholder((4, 4), name="A"), floats(4, 4)
    i, k = dsl.reduce_axis((0, 4), "i"), dsl.reduce_axis((0, 4), "k")
    sums = [dsl.compute((), lambda n=n: dsl.sum(A[k, k] * n, axis=k)) for n in (1, 2)]
    sums += [dsl.compute((), lambda r=r: dsl.sum(A[i, k] * A[r, 0], axis=[i, k])) for r in (i, k)]
    y = dsl.compute((), lambda: sums[0]() + sums[1]() + sums[2]() - sums[3]())
    expected = 3 * a.trace() + (a * a[:, :1]).sum() - (a * a[:, 0]).sum()
    assert fused([A], y).compile()(a) == expected


def test_views_become_indices():
    turned = ops.transpose(ops.reshape(X, (6, 2, 4), name="heads"), (1, 0, 2), name="turned")
    mod = fused([X], mapped("y", dsl.abs, turned))
    assert line(mod, "turned", "import")
    assert groups(mod) == [("y",)]
    np.testing.assert_array_equal(mod.compile()(x), np.abs(x.reshape(6, 2, 4).swapaxes(0, 1)))


def test_a_view_that_a_sum_would_divide_to_read_stays_a_copy():
    mixed = ops.reshape(ops.transpose(X), (6, 8), name="mixed")
    mod = fused([X], product(mixed, W, "c"))
    assert groups(mod) == [("mixed", "c")]
    np.testing.assert_array_equal(mod.compile()(x), x.T.reshape(6, 8) @ w)


def test_a_view_may_be_an_output_and_be_read():
    turned = ops.transpose(product(X, W, "c"), name="turned")
    found = fused([X], [turned, mapped("y", dsl.abs, turned)]).compile()(x)
    np.testing.assert_array_equal(found, [(x @ w).T, np.abs(x @ w).T])


def test_the_later_product_takes_a_residual_add():
    first = mapped("relu", lambda a: dsl.max(a, 0), product(X, W, "first"))
    beside, second = product(X, dsl.constant(w.T), "beside"), product(first, W, "second")
    y = mapped("y", dsl.abs, mapped("add", lambda a, b: a + b, beside, second))
    mod = fused([X], y)
    assert groups(mod) == [("first", "relu"), ("beside",), ("second", "add", "y")]
    np.testing.assert_array_equal(mod.compile()(x), np.abs(x @ w.T + np.maximum(x @ w, 0) @ w))


def test_a_cheap_producer_joins_its_only_reader():
    own, shared = mapped("own", dsl.abs, X), mapped("shared", lambda a: a + 1, X)
    outputs = [product(own, W, "a"), product(shared, W, "b"), product(shared, W, "c")]
    assert groups(fused([X], outputs)) == [("shared",), ("own", "a"), ("b",), ("c",)]


def test_a_norm_is_one_block_and_a_cut_is_kept():
    y = ops.layer_norm(dsl.stop_fusion(mapped("before", dsl.abs, X)), name="y")
    first, second = groups(fused([X], y))
    assert first == ("before",)
    assert second[-1] == "y"


def test_channels_go_last_between_convolutions():
    image, data = dsl.placeholder((1, 16, 5, 5), name="image"), floats(1, 16, 5, 5)
    weights = floats(16, 16, 1, 1, seed=1)
    inner = ops.conv(image, dsl.constant(weights), name="inner")
    mod = fused([image], ops.conv(inner, dsl.constant(weights), name="y"))
    assert line(mod, "inner", "fusion").startswith("float32[1, 16, 5, 5]")
    assert line(mod, "inner", "layouts").startswith("float32[1, 5, 5, 16]")
    assert line(mod, "y", "layouts").startswith("float32[1, 16, 5, 5]")
    matrix = weights[:, :, 0, 0]
    np.testing.assert_array_equal(
        mod.compile()(data), np.einsum("fc,nchw->nfhw", matrix @ matrix, data)
    )


def test_a_tail_may_gather_from_a_product_of_its_own_size():
    ids, c = dsl.placeholder((6,), "int32", name="ids"), product(X, W, "c")
    y = dsl.compute(c.shape, lambda i, j: c[ids[i], j] + 1, name="y")
    order = np.array([5, 0, 0, 3, 1, 1], "int32")
    np.testing.assert_array_equal(fused([X, ids], y).compile()(x, order), (x @ w)[order] + 1)


@pytest.mark.parametrize("finish", [lambda last: last, lambda last: product(last, W, "y")])
def test_a_scan_keeps_only_the_rows_that_are_read(finish):
    n = dsl.var("n", min=1)
    steps, state = (dsl.placeholder((n, 6, 8), name=name) for name in ("steps", "state"))
    first = dsl.compute((1, 6, 8), lambda *at: steps[at], name="first")
    step = dsl.compute(steps.shape, lambda t, i, j: state[t - 1, i, j] + steps[t, i, j])
    rows = dsl.scan(first, step, state, name="rows")
    y = finish(dsl.compute((6, 8), lambda i, j: rows[n - 1, i, j], name="last"))
    mod, data = fused([steps], y), floats(9, 6, 8)
    assert "allocate rows: float32[2, 6, 8]" in mod.get_op_schedule("main", "rows").lower()
    expected = data.sum(0) if y.name == "last" else data.sum(0) @ w
    np.testing.assert_array_equal(mod.compile()(data), expected)


def test_linear_attention_keeps_no_state_for_each_token():
    q = dsl.placeholder((1, dsl.var("n"), 2, 4), name="q")
    mod, data = fused([q], ops.linear_attention(q, q, q, scale=1)[:2]), floats(1, 7, 2, 4)
    text = mod.get_op_schedule("main", "linear_attention.step").lower()
    assert "allocate linear_attention.scan.v0: float32[2, 1, 2, 4, 4]" in text
    states = np.einsum("bthi,bthj->bthij", data, data).cumsum(1)
    answers, present = mod.compile()(data)
    np.testing.assert_array_equal(answers, np.einsum("bthi,bthij->bthj", data, states))
    np.testing.assert_array_equal(present, states[:, -1])


def test_the_graph_is_shown_after_each_pass():
    k = dsl.reduce_axis((0, 8), name="k")
    y = dsl.compute((6,), lambda i: dsl.sum(X[i, k], axis=k, where=k < i, init=X[i, 0]), name="y")
    mod = fused([X], y)
    assert line(mod, "y").endswith("for k in 0..8 if k < i, init=X[i, 0])")
    assert "block 0:" in mod.graph("fusion")
    assert "block" not in mod.graph("views")
    with pytest.raises(opsched.ScheduleError, match="it has import, .*fusion"):
        mod.graph("fused")


def test_each_node_of_a_model_names_a_block():
    model = parsed("""(float[n, 2, 4] x, float[4, 4] w) => (float[4, 2, n] y)
        <int64[2] flat = {-1, 4}, int64[3] deep = {-1, 2, 4}> {
        rows = Reshape(x, flat)
        product = MatMul(rows, w)
        again = MatMul(rows, w)
        same = Identity(again)
        total = Add(product, same)
        shaped = Reshape(total, deep)
        turned = Transpose(shaped)
        soft = Softmax(turned)
        y = Relu(soft)
    }""")
    mod = opsched.from_onnx(model).retarget("cpu")
    first, last = (mod.get_op_schedule("main", name) for name in ("product", "y"))
    assert first is not last
    for name in ("again", "same", "total", "shaped", "turned"):
        assert mod.get_op_schedule("main", name) is first
    assert mod.get_op_schedule("main", "soft") is last
    assert mod.get_op_schedule("main", "rows") is first


@pytest.mark.parametrize(("factor", "moved"), [(0.25, True), (2.0**-20, False)])
def test_a_moderate_factor_moves_from_an_operand_to_the_result(factor, moved):
    B = dsl.placeholder((8, 8), name="B")
    mod = fused([X, B], product(mapped("scaled", lambda a: a * factor, X), B, "y"))
    assert (line(mod, "scaled", "views") is None) == moved
    np.testing.assert_array_equal(mod.compile()(x, w), factor * x @ w)


@pytest.mark.parametrize(
    ("rows", "last", "stored"),
    [
        (1, 1, "bfloat16"),
        (1, 1025, "float16"),
        (3, 1025, "float32"),
        (1, 2**16 + 1, "float32"),
        (17, 1, "float32"),
    ],
)
def test_weights_are_stored_narrow_where_that_is_exact_and_pays(rows, last, stored):
    weights, data = floats(256, 256), floats(rows, 256, seed=1)
    weights[-1, -1] = last
    A = dsl.placeholder(data.shape, name="A")
    mod = fused([A], product(A, dsl.constant(weights, name="weights"), "y"))
    assert line(mod, "weights") == f"{stored}[256, 256] = constant()"
    np.testing.assert_array_equal(mod.compile()(data), data @ weights)


def test_bytes_pass_between_blocks_before_they_are_widened():
    A = dsl.placeholder((8, 16), name="A")
    coded = ops.cast(product(A, dsl.constant(floats(16, 16)), "first"), "int8", name="coded")
    mod = fused([A], ops.sum(ops.cast(coded, "float32", name="wide"), 0, name="y"))
    assert [block.symids for block in mod.blocks()] == [("first", "coded"), ("wide", "y")]
