"""Calls and loads, however many, leave nothing behind."""

import ctypes
import gc
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from boards import launch, make
from stored import A, B, layers, on_device, product

import opsched
from opsched import dsl, vdevice
from opsched.dsl.tensor import Compute
from opsched.runtime.library import Library, build_library

pytestmark = pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc")
slow = pytest.mark.slow


class Heap(ctypes.Structure):
    _fields_ = (("sizes", ctypes.c_size_t * 10),)


def held():
    """Python's objects, the C heap's bytes, mappings, open files and threads."""
    gc.collect()
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = Heap
    sizes, maps = measure().sizes, Path("/proc/self/maps").read_text().count("\n")
    listed = (len([*Path("/proc/self", name).iterdir()]) for name in ("fd", "task"))
    return np.array([sys.getallocatedblocks(), sizes[4] + sizes[7], maps, *listed])


def assert_steady(action, count, warm):
    """The least that can leak is an object, or 32 bytes, at each call."""
    for n in range(warm):
        action(n)
    before = held()
    for n in range(warm, warm + count):
        action(n)
    grown = held() - before
    assert (grown <= [300 + count // 100, 100_000, 8, 0, 0]).all(), grown


def threaded():
    mod = layers()
    s = mod.get_op_schedule("main", "y")
    s["y"].parallel(s["y"].op.axis[0])
    return mod.compile(threads=2)


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=slow)])
def test_calls_on_threads_with_ever_other_shapes(count):
    exe, x = threaded(), np.ones((600, 3), "float32")

    def call(n):
        exe(x[: n % 600])
        if n % 10 == 0:
            with pytest.raises(opsched.ShapeError):
                exe(x[:, :2])

    assert_steady(call, count, 1200)


@slow
def test_calls_with_state():
    n = dsl.var("n")
    past, x = dsl.placeholder((n, 4), name="past"), dsl.placeholder((1, 4), name="x")
    present = opsched.ops.concatenate([past, x], name="present")
    total = opsched.ops.sum(present, name="total")
    exe = opsched.Module([past, x], [present, total]).compile(state={"present": "past"})
    row = np.ones((1, 4), "float32")
    assert_steady(lambda n: exe(row) if n % 100 else exe.reset_state(), 100_000, 1000)


@slow
def test_simulated_calls_and_traces():
    exe = on_device().compile()
    assert_steady(lambda n: (exe if n % 4 else exe.trace)(A + n, B), 4000, 400)


def test_libraries_are_unloaded_but_not_under_their_functions():
    image = build_library({"a.c": "int answer(void) { return 42; }"}).image
    distinct = lambda n: Library.from_image(image + b"%d" % n)
    first = distinct(-1).function("answer", [])
    assert_steady(distinct, 100, 70)
    assert first() == 42


@slow
@pytest.mark.parametrize(
    ("name", "parameters"), [("cpu", {}), ("rocc8", {}), ("rocc8", {"pes": 2})]
)
def test_only_bounded_memos_outlive_a_module(name, parameters, tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(tmp_path))
    product("mortal").retarget(vdevice.get(name, **parameters)).compile().save(tmp_path / "model")
    opsched.load(tmp_path / "model")
    for memo in (thing for thing in gc.get_objects() if type(thing) is type(cache(int))):
        if memo.cache_info().maxsize and str(memo.__module__).startswith("opsched.dsl"):
            memo.cache_clear()
    while gc.collect():
        pass
    computes = (thing for thing in gc.get_objects() if type(thing) is Compute)
    assert not [op.name for op in computes if "mortal" in op.name]


@slow
def test_an_export_under_the_leak_sanitizer(tmp_path):
    threaded().export(tmp_path)
    make(tmp_path, "CFLAGS=-fsanitize=address", "LDFLAGS=-fsanitize=address")
    np.save(tmp_path / "x.npy", np.ones((8, 3), "float32"))
    ended = launch(tmp_path, "--repeat", "100000", "x.npy", "y.npy")
    assert ended.returncode == 0, ended.stderr
    assert np.load(tmp_path / "y.npy").tolist() == [[0, 8]] * 8
