"""Which reductions count as contractions, and the register tiles that they get."""

import numpy as np
import pytest
from computes import integers, scheduled

import opsched
from opsched import dsl, ops, vdevice
from opsched.auto.contractions import find_contraction
from opsched.auto.tiling import default_tiling
from opsched.dsl.facts import Facts
from opsched.dsl.index import as_index

SMALL = vdevice.get("cpu", vector_bytes=16, vector_registers=16, caches=(256, 1024))
A, B = dsl.placeholder((37, 19), name="A"), dsl.placeholder((19, 43), name="B")
a, b = integers(37, 19, dtype="float32"), integers(19, 43, dtype="float32", seed=1)
k = dsl.reduce_axis((0, 19), name="k")


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("OPSCHED_CFLAGS", "-O0")


def roles(tensor, **options):
    found = find_contraction(tensor.op.definition, Facts(), **options)
    parts = found and (found.batch, found.rows, found.panels, [found.column])
    return parts and [[int(axis.extent) for axis in part] for part in parts]


def test_roles_follow_from_which_operands_vary_with_an_axis():
    assert roles(ops.matmul(A, B)) == [[], [37], [], [43]]
    many = [dsl.placeholder((5, *tensor.shape)) for tensor in (A, B)]
    assert roles(ops.matmul(*many)) == [[5], [37], [], [43]]


def test_groups_of_filters_are_a_batch():
    image, weights = (
        dsl.placeholder((1, 96, 3, 5)),
        dsl.constant(np.ones((192, 32, 1, 1), "float32")),
    )
    assert roles(ops.conv(image, weights, groups=3), any_layout=True) == [[3], [3, 5], [], [64]]


@pytest.mark.parametrize(
    "body",
    [
        lambda i, j: dsl.sum(A[i, k], axis=k),
        lambda i, j: dsl.sum(A[i, k] * A[i, 18 - k], axis=k),
        lambda i, j: dsl.sum(A[i, k] * B[k, j], axis=k, where=A[i, k] > 0),
    ],
    ids=["one operand", "no operand varies with the column", "conditional"],
)
def test_other_reductions_get_no_tiles(body):
    y = dsl.compute((37, 43), body, name="y")
    assert roles(y) is None
    assert "y.local" not in scheduled([A, B], y)[1].lower()


@pytest.mark.parametrize("registers", [8, 16, 32])
@pytest.mark.parametrize("rows", [1, 3, 1000])
def test_a_tile_fits_the_registers_and_its_panels_the_cache(registers, rows):
    processor = vdevice.get(
        "cpu", vector_bytes=32, vector_registers=registers, caches=(1 << 15, 1 << 20)
    ).processor
    tiling = default_tiling(as_index(rows), as_index(4096), 512, 8, processor, packs=False)
    assert registers // 4 <= tiling.height * tiling.width // 8 <= registers - 2
    assert tiling.height <= rows
    assert tiling.group * tiling.width * 512 * 4 <= 1 << 19


@pytest.mark.parametrize("constant", [False, True])
def test_an_operand_is_packed_at_each_call_unless_it_is_constant(constant):
    c = ops.matmul(A, dsl.constant(b) if constant else B, name="c")
    mod, s = scheduled([A, B], ops.relu(c, name="y"), SMALL)
    text = s.lower()
    assert "unrolled(" in text
    assert ("allocate c.expr" in text) != constant
    np.testing.assert_array_equal(mod.compile()(a, b), np.maximum(a @ b, 0))


def test_any_reducer_gets_tiles():
    y = dsl.compute((37, 43), lambda i, j: dsl.min(A[i, k] + B[k, j], axis=k), name="y")
    mod, s = scheduled([A, B], y, SMALL)
    assert "allocate y.local" in s.lower()
    np.testing.assert_array_equal(mod.compile()(a, b), (a[:, :, None] + b).min(1))


@pytest.mark.parametrize("constant", [False, True])
def test_a_product_in_a_scan_has_tiles_and_is_packed_before_the_steps(constant):
    shape = (dsl.var("n", min=1), dsl.var("batch"), 19)
    X, state = (dsl.placeholder(shape, "int32", name=name) for name in ("X", "state"))
    R, r = dsl.placeholder((19, 19), "int32", name="R"), integers(19, 19)
    weights = dsl.constant(r) if constant else R
    first = dsl.compute((1, *shape[1:]), lambda *at: X[at], name="first")
    step = dsl.compute(
        shape,
        lambda t, i, j: dsl.sum(state[t - 1, i, k] * weights[j, k], axis=k, init=X[t, i, j]),
        name="step",
    )
    mod, s = scheduled([X, R], dsl.scan(first, step, state, name="rows"), SMALL)
    before, steps = s.lower().split("compute rows:")
    assert "allocate step.local:" in steps
    assert ("compute step.local.expr" in before) != constant
    exe = mod.compile()
    for batch in (0, 1, 11):
        x = integers(5, batch, 19)
        expected = x.copy()
        for t in range(1, 5):
            expected[t] += expected[t - 1] @ r.T
        np.testing.assert_array_equal(exe(x, r), expected)


def test_an_empty_sum_of_bytes_is_zero():
    p, q = dsl.placeholder((5, 0), "int8"), dsl.placeholder((0, 9), "int8")
    mod, _ = scheduled([p, q], ops.matmul(p, q, out_dtype="int32"))
    found = mod.compile()(np.zeros((5, 0), "int8"), np.zeros((0, 9), "int8"))
    np.testing.assert_array_equal(found, np.zeros((5, 9)))


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_one_block_that_stores_only_a_band_of_scores(causal):
    Q, K, V = (dsl.placeholder((1, 2, 70, 8), name=name) for name in "QKV")
    y = ops.attention(Q, K, V, causal=causal, scale=0.01)
    mod = opsched.Module([Q, K, V], y, target=SMALL, fuse=True)
    (block,) = mod.blocks()
    assert "70, 70]" not in mod.get_op_schedule("main", block.symids[0]).lower()
    q, k, v = (integers(*Q.shape, dtype="float32", seed=n) for n in range(3))
    weights = np.exp(0.01 * q @ k.swapaxes(2, 3))
    weights = np.tril(weights) if causal else weights
    expected = weights / weights.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(mod.compile(threads=2)(q, k, v), expected, atol=1e-4)


def test_a_window_over_symbolic_sizes_needs_no_test_in_its_tile():
    n, h, w = (dsl.var(name) for name in "nhw")
    x = dsl.placeholder((n, 4, 2 * ((h + 3) // 4), 2 * ((w + 3) // 4)), name="x")
    sizes = dsl.placeholder((h, w), name="sizes")
    weight = dsl.constant(np.ones((16, 4, 3, 3), "float32"))
    mod = opsched.Module([sizes, x], [ops.conv(x, weight, strides=2, name="y")])
    assert "if " not in mod.get_op_schedule("main", "y").lower()


def test_a_product_of_few_columns_sums_whole_vectors():
    weights, a = integers(20, 7, dtype="float32"), dsl.placeholder((2, 20), name="a")
    mod, s = scheduled(
        [a], ops.matmul(a, dsl.constant(weights), name="y"), vdevice.get("cpu", isa="avx2")
    )
    assert "in vectorized(8)" in s.lower()
    data = integers(2, 20, dtype="float32")
    np.testing.assert_array_equal(mod.compile()(data), data @ weights)


def test_a_stage_is_specialized_only_on_an_axis_whose_extent_varies():
    x = dsl.placeholder((dsl.var("m"), 5), name="x")
    mod, s = scheduled([x], ops.sum(ops.abs(x, name="e"), 0))
    rows, columns = s["e"].op.axis
    with pytest.raises(opsched.ScheduleError, match="extent only a call knows"):
        s.specialize("e", columns, 2)
    short, _ = s.specialize("e", rows, 2)
    s[short].unroll(s[short].op.axis[0])
    exec(s.script(), {"mod": mod})
    exe = mod.compile()
    for count in (1, 2, 3):
        data = integers(count, 5, dtype="float32")
        np.testing.assert_array_equal(exe(data), abs(data).sum(0))


def test_a_panel_that_a_band_reads_in_part_keeps_its_width():
    m, keys = dsl.var("m"), dsl.var("keys", max=9)
    q, v = dsl.placeholder((4, keys, m, 9), name="q"), dsl.placeholder((4, m, keys, 9), name="v")
    k, t = dsl.reduce_axis((0, 9), name="k"), dsl.reduce_axis((0, keys), name="t")
    shape = 4, m, m, keys
    scores = dsl.compute(shape, lambda b, i, j, n: dsl.sum(q[b, n, i, k] * q[b, n, j, k], k))
    kept = dsl.compute(shape, lambda b, i, j, n: dsl.if_then_else(n <= j, scores[b, i, j, n], 2))

    def mixed(b, i, j, c):
        return dsl.sum(kept[b, i, j, t] * v[b, i, t, c], t, where=dsl.all(t <= j, t > j - 3))

    y = dsl.compute((4, m, m, 9), mixed)
    mod, _ = scheduled([q, v], y, vdevice.get("cpu", isa="avx2", caches=(256, 1024)))
    left, right = integers(4, 5, 30, 9, dtype="float32"), integers(4, 30, 5, 9, dtype="float32")
    gap = np.arange(30)[:, None] - np.arange(5)
    expected = np.einsum("bnik,bnjk,jn,binc->bijc", left, left, (gap >= 0) & (gap < 3), right)
    np.testing.assert_array_equal(mod.compile()(left, right), expected)
