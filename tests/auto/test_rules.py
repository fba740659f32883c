"""What the automatic schedule chooses."""

import numpy as np
import pytest
from computes import integers, row_sums, scheduled

from opsched import dsl, ops, vdevice


def test_a_chain_becomes_one_vectorized_parallel_loop():
    x = dsl.placeholder((dsl.var("n"),), name="x")
    a = dsl.compute(x.shape, lambda i: x[i] * 2, name="a")
    mod, s = scheduled([x], dsl.compute(x.shape, lambda i: dsl.max(a[i] + 1, 0), name="b"))
    text = s.lower()
    assert "allocate" not in text
    assert "parallel(" in text
    assert "vectorized(" in text
    data = integers(1001, dtype="float32")
    np.testing.assert_array_equal(mod.compile()(data), np.maximum(data * 2 + 1, 0))


def test_a_costly_stage_that_is_read_again_is_kept():
    x = dsl.placeholder((64,), name="x")
    e = dsl.compute(x.shape, lambda i: dsl.exp(x[i]), name="e")
    _, s = scheduled([x], dsl.compute((64, 64), lambda i, j: e[i] * e[j], name="outer"))
    assert "allocate e" in s.lower()


def test_small_work_stays_on_one_thread():
    assert "parallel" not in row_sums(8, 64)[1].lower()


def test_row_sums_run_along_the_rows():
    mod, s = row_sums(50, 1000)
    assert "for k.inner in vectorized(" in s.lower()
    np.testing.assert_array_equal(mod.compile()(integers(50, 1000)), integers(50, 1000).sum(1))


def test_a_stage_that_is_read_once_is_inlined_and_a_reduction_is_not():
    x = dsl.placeholder((8, 64), name="x")
    sums = ops.sum(ops.exp(x, name="e"), 1, name="sums")
    _, s = scheduled([x], ops.negative(sums, name="y"))
    s.auto()
    assert s.script().count("compute_inline") == 1
    assert 's["e"].compute_inline()' in s.script()


def test_a_softmax_runs_row_by_row_on_threads():
    x = dsl.placeholder((300, 257), name="x")
    mod, s = scheduled([x], ops.softmax(x))
    text = s.lower()
    assert text.index("in parallel(") < text.index("allocate")
    data = integers(300, 257, dtype="float32")
    expected = np.exp(data) / np.exp(data).sum(1, keepdims=True)
    np.testing.assert_allclose(mod.compile(threads=2)(data), expected, rtol=1e-5)


def test_a_stencil_computes_its_producer_in_strips():
    x = dsl.placeholder((203, 400), "int32", name="x")
    a = dsl.compute((203, 398), lambda i, j: x[i, j] + x[i, j + 1] * x[i, j + 2], name="a")
    b = dsl.compute((201, 398), lambda i, j: a[i, j] + a[i + 1, j] - a[i + 2, j], name="b")
    mod, s = scheduled([x], b)
    assert "allocate a: int32[18, " in s.lower()
    data = integers(203, 400)
    rows = data[:, :-2] + data[:, 1:-1] * data[:, 2:]
    np.testing.assert_array_equal(mod.compile(threads=2)(data), rows[:-2] + rows[1:-1] - rows[2:])


def test_a_transpose_is_cut_into_bands():
    x = dsl.placeholder((150, 131), name="x")
    mod, s = scheduled([x], ops.transpose(x))
    s.auto()
    assert s.script().count(".split(") == 4
    data = integers(150, 131, dtype="float32")
    np.testing.assert_array_equal(mod.compile()(data), data.T)


def test_short_rows_are_vectorized_as_one():
    x = dsl.placeholder((5, 7, 3), name="x")
    assert "vectorized(105)" in scheduled([x], ops.negative(x))[1].lower()


def test_column_sums_run_across_the_columns():
    x = dsl.placeholder((100, 64), name="x")
    k = dsl.reduce_axis((0, 100), name="k")
    _, s = scheduled([x], dsl.compute((64,), lambda j: dsl.sum(x[k, j], axis=k), name="sums"))
    assert "for j.inner in vectorized(" in s.lower()


def test_short_rows_are_taken_several_at_a_time():
    x = dsl.placeholder((dsl.var("n"), 3, 29), name="x")
    mod, s = scheduled([x], ops.log_softmax(x, name="y"))
    assert "allocate y.max: float32[8, 3]" in s.lower()
    exe = mod.compile()
    for count in (1, 8, 21):
        data = integers(count, 3, 29, dtype="float32") / 4
        expected = data - np.log(np.exp(data.astype(float)).sum(-1, keepdims=True))
        np.testing.assert_allclose(exe(data), expected, rtol=1e-6)


def test_the_next_rows_are_fetched_while_a_function_is_evaluated():
    x = dsl.placeholder((8192, 100), name="x")
    mod, s = scheduled([x], ops.softmax(x, name="y"))
    busy = s.lower().partition("compute y.exp")[2].partition("compute y.sum")[0]
    assert "prefetch(&x[" in busy
    assert "prefetch(&y[" in busy
    data = integers(8192, 100, dtype="float32") / 4
    powers = np.exp(data.astype(float))
    np.testing.assert_allclose(mod.compile()(data), powers / powers.sum(1)[:, None], rtol=1e-5)


def test_tall_columns_are_summed_a_few_rows_at_a_time():
    x = dsl.placeholder((45, 1031), "int32", name="x")
    mod, s = scheduled([x], ops.sum(x, 0, name="y"))
    assert "for k0.outer in" in s.lower()
    np.testing.assert_array_equal(mod.compile()(integers(45, 1031)), integers(45, 1031).sum(0))


def test_a_strided_window_reads_its_padded_rows_by_phase():
    x = dsl.placeholder((1, 2, 9, 74), name="x")
    mod, s = scheduled([x], ops.max_pool(x, 3, 2, 1, name="y"))
    s.auto()
    assert "% 2" in s.script()
    data = integers(1, 2, 9, 74, dtype="float32")
    data[0, 1, 3, 59] = np.nan
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    np.testing.assert_array_equal(mod.compile()(data), windows.max((-2, -1)))


def test_one_row_times_an_argument_packs_nothing():
    a, b = dsl.placeholder((dsl.var("m"), 256), name="a"), dsl.placeholder((256, 259), name="b")
    mod, s = scheduled([a, b], ops.relu(ops.matmul(a, b, name="y")))
    short, _, long = s.lower().partition("compute y.short")[2].partition("compute y.long")
    assert ".expr" in long
    assert ".expr" not in short
    exe, right = mod.compile(), integers(256, 259, dtype="float32")
    for rows in (0, 1, 2, 7):
        left = integers(rows, 256, dtype="float32")
        np.testing.assert_array_equal(exe(left, right), np.maximum(left @ right, 0))


def test_each_part_of_a_concatenation_is_copied_as_vectors():
    parts = [dsl.placeholder((dsl.var(name),), "uint8", name=name) for name in "abc"]
    mod, s = scheduled(parts, ops.concatenate(parts, name="y"))
    vectors = [line for line in s.lower(after="unroll").splitlines() if "if_then_else" not in line]
    assert all(any(f"= {name}[" in line and "lane" in line for line in vectors) for name in "abc")
    arrays = [integers(count, dtype="uint8", seed=count) for count in (5000, 77, 4100)]
    np.testing.assert_array_equal(mod.compile()(*arrays), np.concatenate(arrays))


@pytest.mark.parametrize("shape", [(5, 17), (5, 46), (3, 11, 4), (3, 70, 3)])
def test_ragged_and_short_rows_are_reduced_in_whole_vectors(shape):
    x, axes = dsl.placeholder(shape, name="x"), tuple(range(1, len(shape)))
    target = vdevice.get("cpu", isa="avx2")
    mod, s = scheduled([x], ops.sum(x, axes, name="y"), target)
    data = integers(*shape, dtype="float32")
    reads = [line for line in s.lower(after="unroll").splitlines()[1:] if "x[" in line]
    assert all("lane" in line.partition("x[")[2] for line in reads)
    np.testing.assert_array_equal(mod.compile()(data), data.sum(axes))


def test_a_padded_source_that_is_stored_whole_has_phases_too():
    x = dsl.placeholder((1, 1, 7, 24), name="x")
    target = vdevice.get("cpu", vector_bytes=8)
    mod, _ = scheduled([x], ops.max_pool(x, [3, 5], [1, 2], [0, 2], name="y"), target)
    data = integers(1, 1, 7, 24, dtype="float32")
    padded = np.pad(data, [(0, 0), (0, 0), (0, 0), (2, 2)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 5), (2, 3))[:, :, :, ::2]
    np.testing.assert_array_equal(mod.compile()(data), windows.max((-2, -1)))


def test_a_concatenation_of_tiny_rows_copies_them_as_one():
    parts = [dsl.placeholder((3, 50, 2), "uint8", name=name) for name in "ab"]
    mod, s = scheduled(parts, ops.concatenate(parts, 1, name="y"))
    assert "in vectorized(200)" in s.lower()
    arrays = [integers(3, 50, 2, dtype="uint8", seed=seed) for seed in (1, 2)]
    np.testing.assert_array_equal(mod.compile()(*arrays), np.concatenate(arrays, 1))


def test_an_argmax_down_a_few_columns_fills_its_vectors():
    x = dsl.placeholder((1001, 3), name="x")
    mod, s = scheduled([x], ops.argmax(x, 0, name="y"))
    s.auto()
    assert ".vectorize(k0)" in s.script()
    data = integers(1001, 3, dtype="float32")
    data[700, 1] = data[900, 1] = np.nan
    np.testing.assert_array_equal(mod.compile()(data).ravel(), data.argmax(0))


def test_the_last_panel_of_a_strided_convolution_is_a_whole_tile():
    x = dsl.placeholder((1, 44, 27, 27), name="x")
    weights = dsl.constant(integers(31, 44, 3, 3, dtype="float32"))
    target = vdevice.get("cpu", vector_bytes=32, vector_registers=16)
    _, s = scheduled([x], ops.conv(x, weights, strides=2, padding=1, name="y"), target)
    assert "for f.c in vectorized(16):" in s.lower()
