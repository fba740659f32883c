"""Equal op-blocks share their C, and each piece of C is lowered and compiled once."""

import numpy as np
import pytest
from layered import layers, rows_of

import opsched
from opsched import dsl, ops, vdevice
from opsched.graph import program, sharing
from opsched.graph.tasks import lending
from opsched.progress import reporting
from opsched.runtime.compiler import Compiler


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A function that gives the blocks lowered and the files compiled since it was last called."""
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(tmp_path))
    lowered, compiled = [], []
    lower, run = sharing.lower, Compiler._run
    monkeypatch.setattr(
        sharing, "lower", lambda blocks, *rest: lowered.extend(blocks) or lower(blocks, *rest)
    )
    monkeypatch.setattr(Compiler, "_run", lambda *words: compiled.extend(words[2:]) or run(*words))

    def take():
        done = list(lowered), sorted(name for name in compiled if name.startswith("block_"))
        lowered.clear(), compiled.clear()
        return done

    return take


def pack(mod, name):
    s = mod.get_op_schedule("main", name)
    cached = s.cache_read(f"{name}.weight", "global", [f"{name}.sum"])
    s[cached].transform_layout(lambda k, j: (j // 4, k, j % 4), pad_value=0)


def test_rescheduling_a_block_lowers_and_compiles_that_block_only(work):
    (mod, expected), x = layers([6, 6, 6, 6, 5, 6, 6]), rows_of(3, 6)
    assert np.array_equal(mod.compile()(x), expected(x))
    names = ["layer0", "layer3", "layer4"]
    assert work() == (names, [f"block_main_{name}.c" for name in names])
    mod.compile()
    assert work() == ([], [])
    # One that is alone, one that shares, and the one whose names the shared C has.
    for name, factor in (("layer3", 2), ("layer2", 3), ("layer0", 4)):
        s = mod.get_op_schedule("main", name)
        s[name].split(s[name].op.axis[1], factor=factor)
        assert np.array_equal(mod.compile()(x), expected(x))
        lowered, compiled = work()
        assert (lowered, len(compiled)) == ([name], 1)


def test_blocks_that_share_pack_their_own_weights(work):
    for _ in ("made", "cached"):
        (mod, expected), x = layers([6] * 4), rows_of(3, 6)
        for n in range(3):
            pack(mod, f"layer{n}")
        exe = mod.compile()
        assert np.array_equal(exe(x), expected(x))
        stored = [(p.name, p.bytes, p.first) for p in exe.memory_map if p.scope == "weights"]
        assert stored == [(f"layer{n}.weight.global", 192, f"layer{n}.sum") for n in range(3)]
    assert work()[0] == ["layer0"]


def test_blocks_that_differ_in_one_detail_do_not_share():
    n, m = dsl.var("n"), dsl.var("m")
    a, b, c = (
        dsl.placeholder((size,), "int32", name)
        for size, name in zip((n, n, m), "abc", strict=False)
    )
    bodies = [
        lambda i: a[i] - b[i],
        lambda i: b[i] - a[i],
        lambda i: a[i] * b[i] - a[i],
        lambda i: a[i] * b[i] - b[i],
        lambda i: a[i] + 1,
        lambda i: a[i] + 2,
        lambda i: a[i] + n,
        lambda i: a[i] + m,
        lambda i: a[n - 1 - i] + 1,
    ]
    outputs = [*(dsl.compute((n,), body) for body in bodies), dsl.compute((m,), lambda i: c[i] + 1)]
    x, y, z = (np.array(values, "int32") for values in ([1, 2, 3], [7, 5, 9], [4, 8]))
    expected = [x - y, y - x, x * y - x, x * y - y, x + 1, x + 2, x + 3, x + 2, x[::-1] + 1, z + 1]
    results = opsched.Module([a, b, c], outputs).compile(auto=False)(x, y, z)
    assert [result.tolist() for result in results] == [array.tolist() for array in expected]


def test_a_failed_check_names_the_tensors_of_its_own_block(work):
    ids = dsl.placeholder((2,), "int32", "ids")
    y = ids
    for name, table in (("first", [1, 2, 9]), ("second 100%", [0, 7, 1]), ("third", [5, 5, 5])):
        values = dsl.constant(np.array(table, "int32"), name)
        y = dsl.stop_fusion(dsl.compute((2,), lambda i: values[y[i]]))  # noqa: B023
    exe = opsched.Module([ids], [y]).compile()
    assert len(work()[0]) == 1
    assert exe([1, 1]).tolist() == [5, 5]
    for given, message in ((3, "first is 3"), (2, "second 100% is 9"), (0, "third is 7")):
        with pytest.raises(opsched.ShapeError, match=f"dimension 0 of {message}, outside"):
            exe([1, given])


def test_compiling_reports_its_progress(work):
    heard = {}
    with reporting(lambda title, done, total: heard.update({title: (done, total)})):
        layers([3, 3, 3, 2], rows=1)[0].compile()
    assert heard == {"Lowering op-blocks": (2, 2), "Packing weights": (3, 3), "Compiling C": (3, 3)}


def device_layers(shifts, target):
    """A product and a shift by column for each list of counts, with what NumPy makes of them."""
    rng = np.random.default_rng(0)
    y = x = dsl.placeholder((16, 16), "int8", name="x")
    expected = data = rng.integers(-128, 128, x.shape, np.int8)
    for n, counts in enumerate(shifts):
        w, counts = rng.integers(-128, 128, (16, 16), np.int8), np.int32(counts).repeat(8)
        sums = ops.matmul(y, dsl.constant(w, f"w{n}"), out_dtype="int32", name=f"sums{n}")
        by = dsl.constant(counts, f"counts{n}")
        body = lambda i, j: dsl.clip(sums[i, j] >> by[j], -128, 127).astype("int8")  # noqa: B023
        y = dsl.stop_fusion(dsl.compute(x.shape, body, name=f"layer{n}"))
        expected = np.clip(expected.astype("int64") @ w >> counts, -128, 127)
    return opsched.Module([x], [y], target=target), data, expected


@pytest.mark.parametrize("pes", [1, 2])
def test_a_devices_blocks_share_and_keep_their_own_names(work, monkeypatch, pes):
    mod, data, expected = device_layers([(7, 8), (8, 9), (9, 7)], vdevice.get("rocc8", pes=pes))
    exe = mod.compile()
    assert "void main_layer0(" in exe.source
    assert "void main_layer1(" not in exe.source
    trace, estimate = exe.trace(data), mod.estimate()
    assert np.array_equal(trace.outputs["layer2"], expected)
    for module in (program, lending):
        monkeypatch.setattr(module, "may_share", lambda _: False)
    apart = mod.compile()
    assert "void main_layer1(" in apart.source
    assert exe.memory_map == apart.memory_map
    alone = apart.trace(data)
    assert trace.cycles == estimate.cycles == alone.cycles
    origins = [[(i.stage, i.indices) for i in own.instructions] for own in (trace, alone)]
    assert origins[0] == origins[1]
    assert {stage[:5] for stage, _ in origins[0]} >= {"sums0", "sums1", "sums2"}


@pytest.mark.parametrize(
    ("shifts", "pes"), [([(8, 9), (40, 8)], 1), ([(40, 8), (8, 9)], 1), ([(8, 9), (40, 8)], 2)]
)
def test_a_count_that_the_device_would_wrap_keeps_its_block_apart(work, shifts, pes):
    for _ in ("made", "cached"):
        mod, data, expected = device_layers(shifts, vdevice.get("rocc8", pes=pes))
        assert np.array_equal(mod.compile()(data), expected)


def test_devices_that_differ_in_one_parameter_do_not_share(work):
    for target in ("rocc8", vdevice.get("rocc8"), vdevice.get("rocc8", dram_bytes_per_cycle=4)):
        device_layers([(8, 8)], target)[0].estimate()
    assert work()[0] == ["layer0"] * 2


def test_another_accelerator_starts_from_the_simplified_graph(work):
    plain, data, expected = device_layers([(8, 9)], "rocc8")
    sides = plain.signature().inputs, plain.signature().outputs
    mod, heard = opsched.Module(*sides, target="rocc8", fuse=True), set()
    with reporting(lambda title, done, total: heard.add(total)):
        other = mod.retarget(vdevice.get("rocc8", array=4))
    assert not heard
    assert other.graph("layouts") == mod.graph("layouts")
    assert other.graph("matrices") != mod.graph("matrices")
    assert np.array_equal(other.compile()(data), expected)
