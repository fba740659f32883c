"""A pickled module compiles to the same C in another process."""

from dataclasses import replace

import numpy as np
import pytest

import opsched
from opsched import dsl, ops, vdevice
from opsched.tune.executors import open_executor
from opsched.tune.pickling import dumps, loads


def product(dtype, rows=16, **options):
    a = dsl.placeholder((rows, 32), dtype, name="a")
    w = dsl.constant(np.arange(32 * 16).reshape(32, 16).astype(dtype), name="w")
    k, wide = dsl.reduce_axis((0, 32), name="k"), "int32" if dtype == "int8" else dtype
    term = lambda i, j: dsl.sum(a[i, k].astype(wide) * w[k, j].astype(wide), axis=k)
    return opsched.Module([a], [dsl.compute((rows, 16), term, name="c")], **options)


def test_steps_and_aliases_are_kept_as_they_were_when_pickled():
    mod = product("int8", dsl.var("n"))
    mod._aliases["other"] = mod.signature().outputs[0]
    s = mod.get_op_schedule("main", "c")
    s["c"].split(s["c"].op.axis[0], factor=3)
    copy, script, lowered = loads(dumps(mod)), mod.script(), s.lower()
    s.reset()
    assert copy.script() == script
    assert copy.get_op_schedule("main", "other").lower() == lowered
    a = np.arange(5 * 32).reshape(5, 32).astype("int8")
    expected = a.astype("int32") @ np.arange(512).reshape(32, 16).astype("int8")
    np.testing.assert_array_equal(copy.compile()(a), expected)


def test_a_deep_graph_needs_no_deep_recursion():
    x = y = dsl.placeholder((2,), "int32", name="x")
    for n in range(600):
        y = ops.add(y, n)
    assert len(loads(dumps(opsched.Module([x], [y]))).blocks()[0].symids) == 600


@pytest.mark.slow
def test_a_worker_compiles_the_same_c_for_every_kind_of_device():
    own = replace(vdevice.get("rocc8", array=4), name="own", primitives={"mine": lambda stage: 1})
    samples = [{"a": np.ones((16, 32), "float32")}]
    modules = [product("int8", target=own, fuse=True), product("float32", fuse=True)]
    names = ("cim", "gemmini", "fpga-vit")  # the last has drivers in Python
    modules += [opsched.quantize(product("float32"), samples, target=name) for name in names]
    with open_executor(1) as executor:
        shared = executor.share(modules)
        compiled = lambda copies, n: copies[n].compile().source
        sources = dict(executor.run(compiled, shared, range(len(modules)), timeout=None))
    assert sources == {n: module.compile().source for n, module in enumerate(modules)}
