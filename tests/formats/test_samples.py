"""Files that an earlier opsched wrote still open, and mean what they meant."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stored import SAMPLES, A, B, layers, on_device, product

import opsched
from opsched import dsl, vdevice
from opsched.quant.table import Table

X = np.float32([[1, -2, 3], [0, 4, -1]])
Y = [[0, 8], [17, 10]]
PRODUCTS = [list(range(-27, 69, 3))]


def evaluated(mod, function, value):
    known = mod.signature(function)
    return dsl.evaluate(known.outputs[0], {known.inputs[0]: value})


def test_modules():
    mod = opsched.load_module(SAMPLES / "layers.module")
    assert_array_equal(evaluated(mod, "main", X), Y)
    mod, x = opsched.load_module(SAMPLES / "scanned.module"), [4, -1, 7, 0, 2]
    assert (mod.target.name, mod.target.parameters["array"]) == ("rocc8", 4)
    assert_array_equal(evaluated(mod, "main", x), [4, 3, 10, 10, 12])
    assert_array_equal(evaluated(mod, "sorted", x), [-1, 0, 2, 4, 7])


def test_an_executable_for_a_cpu():
    exe = opsched.load(SAMPLES / "cpu.opsched")
    assert exe.threads == 2
    assert_array_equal(exe(X), Y)
    assert_array_equal(exe(np.tile(X, (50, 1))), Y * 50)


@pytest.mark.parametrize("name", ["device.opsched", "device.cmds"])
def test_an_executable_and_a_stream_for_a_device(name):
    trace = opsched.load(SAMPLES / name).trace(A, B)
    assert_array_equal(trace.outputs["c"], PRODUCTS)
    assert trace.counts["load"] == 2


def test_a_debug_record():
    assert opsched.load(SAMPLES / "device.opsched").compare(SAMPLES / "record")


def test_a_table():
    table = Table.load(SAMPLES / "table.toml")
    assert table.ranges["x"] == (-2, 4)
    assert_allclose(evaluated(opsched.quantize(layers(), table=table), "main", X), Y, atol=0.3)


def test_a_tuning_store(tmp_path):
    store = shutil.copy(SAMPLES / "tuning.store", tmp_path)
    chosen = {"other.blocks.rows": 2, "other.blocks.columns": 4, "other.blocks.outer": "m"}
    by_hand = product("other")
    by_hand.get_op_schedule("main", "other").choose(chosen)
    tuned = product("other").tuned(store)
    assert tuned.script() == by_hand.script() != ""
    assert not product().retarget(vdevice.get("rocc8", dram_latency=99)).tuned(store).script()


@pytest.mark.slow
def test_a_sweeps_store_opens_and_another_installations_points_run_again(tmp_path):
    store, mod = shutil.copy(SAMPLES / "sweep.store", tmp_path), on_device()
    for resumed in (0, 1):
        swept = opsched.sweep(mod, "rocc8", {"dram_latency": 30}, store=store, workers=1)
        assert (swept.resumed, swept.rows[0]["cycles"]) == (resumed, mod.estimate().cycles)


@pytest.mark.parametrize("name", ["device.toml", "device.json"])
def test_device_files(name):
    assert vdevice.get(SAMPLES / name) is vdevice.get("rocc8", array=16, fenced=True)


def test_a_hex_file():
    assert opsched.rtl.read_hex(SAMPLES / "words.hex", "int16", 32).tolist() == [1, -2, 300, 4]
