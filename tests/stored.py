"""The definitions behind the samples of stored formats, and inputs for them."""

from pathlib import Path

import numpy as np

import opsched
from opsched import dsl

SAMPLES = Path(__file__).parent / "formats" / "samples"

A = np.arange(32, dtype=np.int32).reshape(1, 32) - 9
B = np.full((1, 32), 3, np.int32)


def layers():
    """y = max(x @ w, 0), for any count of rows."""
    x = dsl.placeholder((dsl.var("n"), 3), "float32", "x")
    w, k = dsl.constant(np.float32([[1, -2], [3, 4], [-5, 6]]), name="w"), dsl.reduce_axis((0, 3))
    sums = dsl.compute((x.shape[0], 2), lambda i, j: dsl.sum(x[i, k] * w[k, j], axis=k), "sums")
    y = dsl.compute(sums.shape, lambda i, j: dsl.max(sums[i, j], 0.0), "y")
    return opsched.Module([x], [y])


def scanned():
    """Running sums, and in a second function a lookup and a scatter."""
    x, state = (dsl.placeholder((5,), "int32", name) for name in ("x", "state"))
    first = dsl.compute((1,), lambda _: x[0], "first")
    sums = dsl.scan(first, dsl.compute((5,), lambda t: state[t - 1] + x[t], "next"), state)
    mod = opsched.Module([x], [sums], target=opsched.vdevice.get("rocc8", array=4))
    mod.add_function("sorted", [x], [opsched.ops.sort(x)])
    return mod


def on_device():
    """c = a * b, on a vector engine."""
    a, b = (dsl.placeholder(A.shape, "int32", name) for name in "ab")
    c = dsl.compute(A.shape, lambda i, j: a[i, j] * b[i, j], "c")
    mod = opsched.Module([a, b], [c], target="rocc8")
    s = mod.get_op_schedule("main", c)
    result = s.cache_write(c, "out_a")
    copies = [c, s.cache_read(a, "mid_a", [result]), s.cache_read(b, "mid_b", [result])]
    for tensor in (*copies, result):
        s[tensor].pragma(s[tensor].op.axis[0], "alu" if tensor is result else "dma_copy")
    return mod


def product(name="c"):
    a, b = dsl.placeholder((64, 48), "int8", "a"), dsl.placeholder((48, 64), "int8", "b")
    k = dsl.reduce_axis((0, 48), "k")
    term = lambda i, j: a[i, k].astype("int32") * b[k, j].astype("int32")
    c = dsl.compute((64, 64), lambda i, j: dsl.sum(term(i, j), axis=k), name)
    return opsched.Module([a, b], [c], target="rocc8")
