"""What the automatic schedule puts on an accelerator, and that it gives the definition's values."""

import numpy as np
import pytest
from accelerated import integers
from tutorial_device import minitpu, rescale

import opsched
from opsched import dsl, ops, vdevice
from opsched.presets.gemmini import requantize

TAILS = {
    "rocc8": lambda v: dsl.min(dsl.max(v >> 9, 0), 127).astype("int8"),
    "gemmini": lambda v: dsl.max(requantize(v, 2.0**-9), 0),
    "cim": lambda v: dsl.clip(v >> 9, -128, 127).astype("int8"),
    "minitpu": lambda v: rescale(v, 1_518_500_250, 40, 0),
}
ONES = dsl.constant(np.ones((8, 1, 3, 3), "int8"))


def device(name):
    return minitpu() if name == "minitpu" else name


def mapped(f, *tensors, name="out"):
    return dsl.compute(tensors[0].shape, lambda *i: f(*(t[i] for t in tensors)), name=name)


def convolved(x, filters, kernel, *, name="conv", groups=1, **options):
    shape = (filters, x.shape[1] // groups, *[kernel] * (x.ndim - 2))
    weights = dsl.constant(integers(shape, "int8"), name=f"{name}.w")
    bias = dsl.constant(integers(filters, low=-9000, high=9000), name=f"{name}.b")
    options = {"padding": kernel // 2, **options}
    return ops.conv(x, weights, bias, groups=groups, out_dtype="int32", name=name, **options)


def product(a, b, name="sums"):
    k = dsl.reduce_axis((0, a.shape[1]), name="k")
    term = lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k)
    return dsl.compute((a.shape[0], b.shape[1]), term, name=name)


def traced(inputs, output, target, *, sizes=(), fuse=False):
    """The module and its trace, whose values must be the reference's. Symbolic dimensions take each
    of `sizes` in turn."""
    mod = opsched.Module(inputs, [output], target=device(target), fuse=fuse)
    exe = mod.compile()
    for size in sizes or [None]:
        shapes = ([d if isinstance(d, int) else size for d in x.shape] for x in inputs)
        feed = {x.name: integers(shape, x.dtype) for x, shape in zip(inputs, shapes, strict=True)}
        trace = exe.trace(*feed.values())
        (found,), (expected,) = trace.outputs.values(), dsl.evaluate([output], feed)
        np.testing.assert_array_equal(found, expected)
    return mod, trace


def placements(mod):
    return [block.placement for block in mod.blocks()]


@pytest.mark.parametrize("target", TAILS)
def test_two_convolutions_run_on_any_described_device(target):
    x = dsl.placeholder((1, 3, 13, 11), "int8", name="x")
    first = mapped(TAILS[target], convolved(x, 20, 3, strides=2), name="first")
    second = mapped(TAILS[target], convolved(first, 9, 1, name="other"))
    mod, trace = traced([x], second, target, fuse=True)
    assert placements(mod) == ["device", "device"]
    assert trace.host_elements < 7 * 6 * 20 * 9 // 2


def test_a_blocked_layout_is_kept_from_layer_to_layer_and_a_residual_is_widened_on_the_device():
    x = dsl.placeholder((1, 16, 5, 5), "int8", name="x")
    first = mapped(TAILS["rocc8"], convolved(x, 24, 1), name="first")
    added = lambda v, r: TAILS["rocc8"](v * 3 + r.astype("int32") * 700)
    mod, trace = traced(
        [x], mapped(added, convolved(first, 24, 1, name="b"), first), "rocc8", fuse=True
    )
    assert placements(mod) == ["device", "device"]
    assert trace.host_elements == 32 * 16 + 25 * 24  # the padded input, and the output


def test_two_products_of_one_block_are_added_on_the_device():
    x = dsl.placeholder((8, 64), "int8", name="x")
    first, second = (product(x, dsl.constant(integers((64, 8), "int8", n))) for n in (-9, -99))
    narrow = mapped(TAILS["rocc8"], first, name="narrow")
    _, trace = traced([x], mapped(lambda v, r: v + r.astype("int32"), second, narrow), "rocc8")
    assert trace.host_elements == 2 * 8 * 64  # each product's copy of x in blocks


@pytest.mark.parametrize("count", [7, 8, 9])
def test_a_shifted_residual_is_right_whether_or_not_its_factor_fits_a_weight(count):
    a, r = dsl.placeholder((8, 8), "int8", name="a"), dsl.placeholder((8, 16), "int8", name="r")
    sums = product(a, dsl.constant(integers((8, 16), "int8")))
    out = mapped(lambda v, r: v + (r.astype("int32") << count - 1), sums, r)
    assert traced([a, r], out, "rocc8")[1].counts["gemm"] >= 2


def test_the_array_stays_busy_on_a_real_layer():
    x = dsl.placeholder((1, 64, 28, 28), "int8", name="x")
    mod = opsched.Module([x], [mapped(TAILS["rocc8"], convolved(x, 64, 3))], target="rocc8")
    trace = mod.compile().trace(integers(x.shape, "int8"))
    assert 28 * 28 * 64 * 64 * 9 / 64 / trace.device_cycles > 0.97
    assert trace.host_elements < 4.5 * 28 * 28 * 64  # far from a copy of each window


@pytest.mark.parametrize("target", ["rocc8", "gemmini"])
def test_symbolic_rows_need_no_max(target):
    a = dsl.placeholder((dsl.var("rows"), 32), "int8", name="a")
    out = mapped(TAILS[target], product(a, dsl.constant(integers((32, 48), "int8"))))
    mod, trace = traced([a], out, target, sizes=[0, 1, 8, 201])
    assert placements(mod) == ["device"]
    if target == "gemmini":
        assert trace.host_elements == 0  # its DMA steps through row-major arrays


def test_the_host_finishes_what_no_instruction_can():
    a, b = dsl.placeholder((9, 20), "int8", name="a"), dsl.placeholder((20, 5), "int8", name="b")
    mod, trace = traced([a, b], mapped(lambda v: v.astype("float32") / 3, product(a, b)), "rocc8")
    assert mod.blocks()[0].reason == "it runs as gemm, store"
    assert trace.counts["gemm"] > 0


def test_a_product_may_be_spread_over_stages():
    a, b = dsl.placeholder((9, 1, 20), "int8", name="a"), dsl.placeholder((6, 20), "int8", name="b")
    terms = ops.multiply(ops.cast(a, "int32"), ops.cast(b, "int32"))
    assert placements(traced([a, b], ops.sum(terms, 2), "gemmini")[0]) == ["device"]


def test_operands_that_are_already_in_blocks_are_not_copied():
    a, b = (dsl.placeholder((n, 5, 8, 8), "int8", name=name) for n, name in ((3, "a"), (1, "b")))
    left = mapped(lambda v: v, a, name="left")
    k, t = dsl.reduce_axis((0, 5)), dsl.reduce_axis((0, 8))
    term = lambda m, n, i, j: left[m, k, i, t].astype("int32") * b[n, k, j, t]
    out = dsl.compute((3, 1, 8, 8), lambda *i: dsl.sum(term(*i), axis=[k, t]))
    assert traced([a, b], out, "rocc8")[1].host_elements == 0


@pytest.mark.parametrize(
    ("target", "channels", "stride"),
    [("rocc8", 16, 1), ("rocc8", 20, 2), ("gemmini", 24, 1), ("minitpu", 48, 2)],
)
def test_one_filter_for_each_channel_runs_as_diagonal_matrices(target, channels, stride):
    x = dsl.placeholder((2, channels, 7, 9), "int8", name="x")
    sums = convolved(x, channels, 3, groups=channels, strides=stride)
    mod, trace = traced([x], mapped(TAILS[target], sums), target)
    assert placements(mod) == ["device"]
    # The host would start each sum, add nine terms and scale it.
    assert trace.host_elements < 11 * np.prod(sums.shape)


def test_element_wise_work_streams_through_the_vector_engine():
    a = dsl.placeholder((dsl.var("n"), 64), "int32", name="a")
    b = dsl.placeholder(a.shape, "int32", name="b")
    out = mapped(lambda u, v: dsl.max(u * v, 5), a, b)
    mod, trace = traced([a, b], out, "rocc8", sizes=[1, 300])
    assert placements(mod) == ["device"]
    assert trace.host_elements == 0


@pytest.mark.parametrize(
    ("define", "reason"),
    [
        (lambda x: ops.max_pool(x, 2), "no instruction takes this max of int8"),
        (lambda x: ops.conv(x, ONES, None, 3, groups=8, out_dtype="int32"), "meets one filter"),
        (lambda x: mapped(lambda v: v // 3, x), "no instructions compute all of it"),
        (
            lambda x: ops.conv(ops.cast(x, "float32"), dsl.constant(np.ones((4, 8, 1, 1), "f"))),
            "no instruction takes this sum of products of float32",
        ),
    ],
)
def test_a_block_on_the_host_says_why(define, reason):
    x = dsl.placeholder((1, 8, 6, 6), "int8", name="x")
    mod = opsched.Module([x], [define(x)], target="rocc8")
    (block,) = mod.blocks()
    assert block.placement == "host"
    assert reason in block.reason
    assert f"host: {block.reason}" in mod.summary()


def test_an_operator_takes_a_size_with_no_max_but_not_one_whose_max_is_too_high():
    def block(tokens):
        x, scale = dsl.placeholder((tokens, 5), "int8"), dsl.placeholder((tokens,))
        outputs = vdevice.apply(vdevice.get("fpga-vit").instructions["softmax"], x, scale)
        return opsched.Module([x, scale], outputs, target="fpga-vit").blocks()[0]

    assert "tokens would be n" in block(dsl.var("n", max=2**25)).reason
    assert block(dsl.var("n")).placement == "device"


def test_memories_that_hold_no_tile_leave_a_block_on_the_host():
    a = dsl.placeholder((8, 8), "int8", name="a")
    mod, _ = traced([a], product(a, a), vdevice.get("rocc8", mid_bytes=64))
    assert mod.blocks()[0].reason == "no tile of it fits the memories"


@pytest.mark.parametrize("fuse", [False, True])
def test_the_steps_replay_and_a_block_can_be_forced_onto_the_host(fuse):
    x = dsl.placeholder((1, 8, 4, 4), "int8", name="x")
    out, data = mapped(TAILS["rocc8"], convolved(x, 8, 3)), integers((1, 8, 4, 4), "int8")
    shown, mod = (opsched.Module([x], [out], target="rocc8", fuse=fuse) for _ in range(2))
    untouched = mod.compile()
    shown.get_op_schedule("main", "out").auto()
    exec(shown.script(), {"mod": mod})
    s = mod.get_op_schedule("main", "out")
    assert mod.compile().trace(data).cycles == untouched.trace(data).cycles

    with pytest.raises(opsched.ScheduleError, match="already choose instructions"):
        s.place("host")
    s.reset()
    s.place("host")
    s.auto()
    trace = mod.compile().trace(data)
    assert (placements(mod), len(trace.instructions)) == (["host"], 0)
    np.testing.assert_array_equal(trace.outputs["out"], dsl.evaluate([out], {"x": data})[0])


def test_whole_operators_are_chosen():
    softmax = vdevice.get("fpga-vit").instructions["softmax"]
    x = dsl.placeholder((3, 10, 32), "int8", name="x")
    scale = dsl.placeholder((3, 10), "float32", name="scale")
    mod = opsched.Module([x, scale], vdevice.apply(softmax, x, scale), target="fpga-vit")
    assert mod.blocks()[0].reason == "it runs as softmax"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(48))
def test_drawn_convolutions(seed):
    rng = np.random.default_rng(seed)
    pick = lambda *options: options[rng.integers(len(options))]
    target, groups = list(TAILS)[seed % 4], pick(1, 1, 2)
    image = [pick(7, 8, 14, 23) for _ in range(pick(1, 2, 2))]
    batch = pick(1, 2, dsl.var("batch"))
    x = y = dsl.placeholder((batch, groups * pick(1, 3, 8, 20, 70), *image), "int8", name="x")
    for n in range(2):
        options = {"strides": pick(1, 1, 2, 3), "dilation": pick(1, 1, 2), "groups": groups}
        kernel = pick(1, 2, 3, 5)
        sums = convolved(y, 2 * pick(2, 8, 17, 40), kernel, name=f"c{n}", padding=kernel, **options)
        y = mapped(TAILS[target], sums, name=f"y{n}")
    mod, _ = traced([x], y, target, sizes=[2], fuse=pick(False, True))
    assert set(placements(mod)) == {"device"}, [block.reason for block in mod.blocks()]


@pytest.mark.slow
def test_an_image_of_symbolic_size():
    side = dsl.var("side", min=1)
    x = dsl.placeholder((1, 8, side, side), "int8", name="x")
    assert placements(traced([x], convolved(x, 8, 3), "rocc8", sizes=[1, 10])[0]) == ["device"]


@pytest.mark.slow
@pytest.mark.parametrize("target", TAILS)
def test_attention_products_with_a_symbolic_length(target):
    length = dsl.var("length", max=512)
    q, k, v = (dsl.placeholder((2, length, 24), "int8", name=name) for name in "qkv")
    d, p = dsl.reduce_axis((0, 24), name="d"), dsl.reduce_axis((0, length), name="p")
    score = lambda h, i, j: dsl.sum(q[h, i, d].astype("int32") * k[h, j, d], axis=d)
    weights = mapped(TAILS[target], dsl.compute((2, length, length), score), name="weights")
    mix = lambda h, i, j: dsl.sum(weights[h, i, p].astype("int32") * v[h, p, j], axis=p)
    out = mapped(TAILS[target], dsl.compute(q.shape, mix, name="mixed"))
    mod, _ = traced([q, k, v], out, target, sizes=[1, 37, 160], fuse=True)
    assert set(placements(mod)) == {"device"}, [block.reason for block in mod.blocks()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "parameters",
    [{"array": 16}, {"operand_blocks": 2}, {"mid_bytes": 2048}, {"sync": "tokens"}, {"lanes": 8}],
)
def test_other_sizes_of_a_device(parameters):
    x = dsl.placeholder((1, 20, 9, 9), "int8", name="x")
    out = mapped(TAILS["rocc8"], convolved(x, 24, 3))
    mod, _ = traced([x], out, vdevice.get("rocc8", **parameters))
    assert placements(mod) == ["device"], mod.blocks()[0].reason


def test_a_window_whose_rows_are_not_aligned_stays_on_the_device():
    """A row of 7 blocks of 4 bytes does not start on the 8 bytes that a load needs."""
    x = dsl.placeholder((1, 8, 7, 7), "int8", name="x")
    w = dsl.constant(np.random.default_rng(0).integers(-128, 128, (8, 8, 3, 3), np.int8))
    y = ops.conv(x, w, padding=1, out_dtype="int32")
    mod = opsched.Module([x], [y], target=vdevice.get("rocc8", array=4))
    assert mod.blocks()[0].placement == "device"
    data = np.random.default_rng(1).integers(-128, 128, x.shape, np.int8)
    np.testing.assert_array_equal(mod.compile()(data), *dsl.evaluate([y], {"x": data}))


def test_equal_arrays_share_the_columns_and_each_weight_is_written_once():
    x = dsl.placeholder((96, 300), "int8", name="x")
    sums = product(x, dsl.constant(integers((300, 500), "int8"), name="w"))
    _, four = traced([x], sums, "cim")
    _, one = traced([x], sums, vdevice.get("cim", arrays=1))
    assert all(four.busy[f"array_{n}"] for n in range(4))
    assert four.device_cycles < 0.4 * one.device_cycles
    assert four.dram_bytes <= 500 * 300 + 96 * 500 * 4 + 2 * 96 * 300


@pytest.mark.slow
def test_several_vpes_each_use_their_equal_arrays():
    x = dsl.placeholder((16, 200), "int8", name="x")
    sums = product(x, dsl.constant(integers((200, 1024), "int8"), name="w"))
    _, trace = traced([x], sums, vdevice.VDevice("pair", [vdevice.get("cim").vpes[0]] * 2))
    assert all(busy[f"array_{n}"] for busy in trace.busy_by_vpe.values() for n in range(4))
    assert len(trace.busy_by_vpe) == 2


@pytest.mark.parametrize("batch", [1, pytest.param(dsl.var("batch"), marks=pytest.mark.slow)])
def test_a_window_s_taps_read_one_copy_that_stays_on_chip(batch):
    x = dsl.placeholder((batch, 32, 40, 40), "int8", name="x")
    y = mapped(TAILS["cim"], convolved(x, 8, 3))
    _, trace = traced([x], y, "cim", sizes=[2])
    images, (rows, depth) = 1 if isinstance(batch, int) else 2, (42 * 40, 3 * 32)
    assert trace.dram_bytes < images * 2 * rows * depth
    padded, results = 32 * 42 * 42, 8 * 40 * 40
    assert trace.host_elements == images * (padded + results)


@pytest.mark.parametrize("target", ["rocc8", pytest.param("cim", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("condition", "placement"),
    [
        (lambda i, j, k: k <= i, "device"),
        pytest.param(lambda i, j, k: k > j, "device", marks=pytest.mark.slow),
        pytest.param(lambda i, j, k: k < i + j, "host", marks=pytest.mark.slow),
    ],
)
def test_terms_that_are_left_out_become_zeros_in_one_operand(target, condition, placement):
    a, b = (dsl.placeholder((20, 20), "int8", name=name) for name in "ab")
    k = dsl.reduce_axis((0, 20), name="k")
    term = lambda i, j: a[i, k].astype("int32") * b[k, j].astype("int32")
    y = dsl.compute((20, 20), lambda i, j: dsl.sum(term(i, j), k, where=condition(i, j, k)))
    assert placements(traced([a, b], y, target)[0]) == [placement]


def test_a_condition_that_keeps_the_other_operand_in_range_leaves_the_sum_on_the_host():
    a, b = dsl.placeholder((9, 20), "int8", name="a"), dsl.placeholder((9, 9), "int8", name="b")
    k = dsl.reduce_axis((0, 20), name="k")
    term = lambda i, j: a[i, k].astype("int32") * b[k, j].astype("int32")
    y = dsl.compute((9, 9), lambda i, j: dsl.sum(term(i, j), k, where=k <= i))
    assert placements(traced([a, b], y, "rocc8")[0]) == ["host"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_drawn_convolutions_on_drawn_numbers_and_sizes_of_arrays(seed):
    rng = np.random.default_rng(seed)
    pick = lambda *options: options[rng.integers(len(options))]
    sizes = {"rows": pick(16, 50, 256), "columns": pick(12, 64), "l1_bytes": pick(2048, 65_536)}
    target = vdevice.get("cim", arrays=pick(2, 3, 7), l2_bytes=pick(8192, 1 << 20), **sizes)
    groups, image = pick(1, 1, 2), pick([37], [13, 18], [13, 18], [5, 6, 7])
    x = dsl.placeholder((pick(1, 2), groups * pick(3, 16), *image), "int8", name="x")
    options = {"strides": pick(1, 2), "dilation": pick(1, 1, 2), "padding": pick(0, 1, 2)}
    first = mapped(TAILS["cim"], convolved(x, 10, 1, name="first"), name="middle")
    y = convolved(pick(x, first), groups * pick(5, 37), pick(2, 3), groups=groups, **options)
    mod, trace = traced([x], pick(y, mapped(TAILS["cim"], y)), target, fuse=pick(False, True))
    assert set(placements(mod)) == {"device"}
    assert trace.busy["array_0"]
