"""Integer contractions on the processor's dot products, against NumPy in 64 bits."""

import random

import numpy as np
import pytest
from integer_products import ISAS, convolved, drawn, extreme, layer

import opsched
from opsched import dsl, ops, vdevice


def cpu(isa):
    return vdevice.get("cpu", isa=isa)


def product(rows, depth, columns, types=("int8", "int8"), weights=None):
    a = dsl.placeholder((rows, depth), types[0], name="a")
    b = dsl.placeholder((depth, columns), types[1], name="b")
    c = ops.matmul(a, b if weights is None else dsl.constant(weights), out_dtype="int32", name="c")
    return [a, b][: 1 + (weights is None)], [c]


@pytest.mark.parametrize("isa", ["native", "sse2", "avx2"])
def test_no_product_saturates(isa):
    weights = np.full((2, 16), 127, np.int8)
    mod = opsched.Module(*product(12, 2, 16, ("uint8", "int8"), weights), target=cpu(isa))
    assert (mod.compile()(np.full((12, 2), 255, np.uint8)) == 64770).all()


@pytest.mark.parametrize(
    ("isa", "types", "rows", "name"),
    [
        ("sse2", ("uint8", "int8"), 40, "pmaddwd"),
        ("avx2", ("int8", "int8"), 40, "vpmaddwd"),
        ("avx2", ("int8", "int8"), 1, "vpmaddwd_bytes"),
        ("avx2", ("int8", "uint8"), 1, "vpmaddwd"),
        ("avx2", ("int16", "int16"), 40, "vpmaddwd"),
        ("avx2", ("uint16", "int8"), 40, None),
        ("avx2", ("int32", "int8"), 40, None),
        ("avx-vnni", ("uint8", "int8"), 40, "vpdpbusd"),
        ("avx512-vnni", ("int8", "uint8"), 40, "vpdpbusd_swapped"),
        ("avx512-vnni", ("int8", "int8"), 40, "vpdpwssd"),
        ("neon", ("int8", "int8"), 40, "smlal"),
        ("neon-dot", ("int8", "int8"), 40, "sdot"),
        ("neon-dot", ("uint8", "uint8"), 40, "udot"),
        ("neon-dot", ("uint8", "int8"), 40, "smlal"),
        ("generic", ("int8", "int8"), 40, None),
    ],
)
def test_the_instruction_follows_from_the_types_and_the_rows(isa, types, rows, name):
    weights = np.ones((64, 128), types[1])
    mod = opsched.Module(*product(rows, 64, 128, types, weights), target=cpu(isa))
    text = mod.get_op_schedule("main", "c").lower()
    assert [n for n in cpu(isa).instructions if f" {n}(" in text] == [name] * bool(name)


def test_a_users_own_record_is_found_by_its_meaning():
    p, q = dsl.placeholder((3,), "int8", name="p"), dsl.placeholder((4, 3), "int8", name="q")
    k = dsl.reduce_axis((0, 3), name="k")
    r = dsl.compute((4,), lambda n: dsl.sum(q[n, k].astype("int32") * p[k].astype("int32"), k))
    source = """static inline void triple(int32_t *r, const int8_t *q, const int8_t *p) {
      int32_t sums[4];
      __builtin_memcpy(sums, r, 16);
      for (int n = 0; n < 12; n++) sums[n / 3] += q[n] * p[n % 3];
      __builtin_memcpy(r, sums, 16);
    }"""
    record = vdevice.Instruction("any", r, [q, p], encoding=vdevice.CCall("triple", source))
    device = vdevice.VDevice("mine", processor=vdevice.Processor(instructions=[record]))
    exe = opsched.Module(*product(29, 20, 11), target=device).compile()
    rng = np.random.default_rng(0)
    a, b = extreme(rng, (29, 20), "int8"), extreme(rng, (20, 11), "int8")
    assert "triple((int32_t *)&" in exe.source
    assert np.array_equal(exe(a, b), a.astype(np.int64) @ b)


def test_equal_layers_share_one_routine_and_keep_their_own_weights():
    rng = np.random.default_rng(0)
    weights = [extreme(rng, (32, 32), "int8") for _ in range(3)]
    y = x = dsl.placeholder((20, 32), "int8", name="x")
    data = expected = extreme(rng, (20, 32), "int8")
    for w in weights:
        y = dsl.stop_fusion(ops.cast(ops.matmul(y, dsl.constant(w), out_dtype="int32"), "int8"))
        expected = (expected.astype(np.int64) @ w).astype(np.int8)
    exe = opsched.Module([x], [y], target=cpu("avx2")).compile()
    assert exe.source.count("Op-block: matmul") == 1
    assert "opsched_vpmaddwd((int32_t *)&" in exe.source
    assert np.array_equal(exe(data), expected)


def test_the_script_replays():
    mod = opsched.Module(*product(30, 21, 19), target=cpu("avx2"))
    s = mod.get_op_schedule("main", "c")
    s.auto()
    lowered, script = s.lower(), mod.script()
    s.reset()
    exec(script, {"mod": mod})
    assert "vpmaddwd(" in lowered
    assert s.lower().replace(".c", "").replace("_c", "") == lowered.replace(".c", "")


def test_an_expression_is_cached_only_in_a_type_that_holds_it():
    x = dsl.placeholder((4,), "uint8", name="x")
    y = dsl.compute((4,), lambda i: (x[i].astype("int32") - 100) * 3, name="y")
    mod = opsched.Module([x], [y])
    s = mod.get_op_schedule("main", y)
    with pytest.raises(opsched.ScheduleError, match="int8 is not sure to hold every value"):
        s.cache_expression(y, lambda i: x[i].astype("int32") - 100, "global", dtype="int8")
    cache = s.cache_expression(y, lambda i: x[i].astype("int32") - 100, "global", dtype="int16")
    assert cache.dtype == "int16"
    assert mod.compile()(np.uint8([0, 100, 228, 255])).tolist() == [-300, 0, 384, 465]


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 64))]
)
def test_drawn_layers(seed):
    """Where this machine lacks the instructions, their plain C runs."""
    case = layer(*drawn(random.Random(seed)), seed=seed)
    target = cpu(ISAS[seed % len(ISAS)] if seed % 2 else "native")
    exe = opsched.Module(case.inputs, [case.output], target=target, fuse=seed % 3 == 0).compile()
    assert np.array_equal(exe(*case.arrays), case.expected)


@pytest.mark.parametrize(
    ("types", "channels", "patch"),
    [
        (("int8", "int8"), 226, 6),
        pytest.param(("int8", "int8"), 228, 5, marks=pytest.mark.slow),
        (("uint8", "uint8"), 58, 5),
        pytest.param(("uint8", "int8"), 114, 6, marks=pytest.mark.slow),
    ],
)
def test_winograd_is_exact_up_to_the_largest_sums(types, channels, patch):
    """The first filter and the middle of the picture are all at the far end of their types."""
    rng = np.random.default_rng(0)
    x, w = (
        extreme(rng, (1, channels, 27, 26), types[0]),
        extreme(rng, (40, channels, 3, 3), types[1]),
    )
    x[..., 5:12, 5:12], w[0] = (-128 if dtype == "int8" else 255 for dtype in types)
    data = dsl.placeholder(x.shape, types[0], name="x")
    y = ops.integer_conv(data, dsl.constant(w), padding=1, name="y")
    mod = opsched.Module([data], [y], target=cpu("avx2"))
    assert f"y.data: int16[{patch}, {patch}," in mod.get_op_schedule("main", "y").lower()
    assert np.array_equal(mod.compile()(x), convolved(x.astype(np.int64), w.astype(np.int64), 1, 1))


def test_winograd_is_refused_where_integers_might_overflow():
    data = dsl.placeholder((1, 8, 9, 9), "int8", name="x")
    y = ops.integer_conv(data, dsl.constant(np.ones((4, 8, 5, 5), np.int8)), name="y")
    with pytest.raises(opsched.ScheduleError, match="might overflow"):
        opsched.Module([data], [y]).get_op_schedule("main", "y").winograd(y, tile=2)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_model_of_bytes_gets_the_dot_product_of_mixed_signs(dtype):
    rng = np.random.default_rng(0)
    data, weights = extreme(rng, (13, 30), dtype), extreme(rng, (30, 21), "int8")
    graph = product(13, 30, 21, (dtype, "int8"), weights)
    mod = opsched.Module(*graph, target=cpu("avx-vnni"), fuse=True)
    assert " vpdpbusd(" in mod.get_op_schedule("main", "c").lower()
    assert np.array_equal(mod.compile()(data), data.astype(np.int32) @ weights)


def test_weights_that_a_symbolic_number_of_terms_share_stay_signed():
    n, w = dsl.var("n"), dsl.constant(np.ones((64, 32), np.int8))
    x, t, k = (
        dsl.placeholder((40, n, 64), "int8"),
        dsl.reduce_axis((0, n)),
        dsl.reduce_axis((0, 64)),
    )
    y = dsl.compute(
        (40, 32), lambda i, j: dsl.sum(x[i, t, k].astype("int32") * w[k, j].astype("int32"), [t, k])
    )
    assert "uint8" not in opsched.Module([x], [y], target=cpu("avx-vnni"), fuse=True).graph()
