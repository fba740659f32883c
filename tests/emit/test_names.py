"""A name that a user chose never meets one that the generated C has."""

from dataclasses import replace

import numpy as np
from accelerated import integers, vector_module

import opsched
from opsched import dsl, vdevice


def assert_adds(rows, target):
    mod, _ = vector_module((rows, 32), lambda a, b: a + b, tile=4, target=target)
    a = integers((5, 32))
    np.testing.assert_array_equal(mod.compile()(a, a[::-1]), a + a[::-1])


def test_a_size_named_like_the_macro_of_a_memory():
    assert_adds(dsl.var("MID_A"), "rocc8")


def test_instructions_named_like_the_parameters_of_a_kernel():
    (vpe,) = (device := vdevice.get("rocc8")).vpes
    names = iter(["call", "workspace"])
    own = [
        replace(item, name=next(names, item.name)) if item.family == "dma_copy" else item
        for item in vpe.instructions
    ]
    assert_adds(5, replace(device, vpes=[replace(vpe, instructions=own)]))


def test_a_size_named_like_a_macro_in_an_instructions_c():
    source = """#define N 8
    static inline void doubling(int32_t *y, const int32_t *x) {
      for (int i = 0; i < N; i++) y[i] = 2 * x[i];
    }"""
    x = dsl.placeholder((8,), "int32", name="x")
    y = dsl.compute((8,), lambda i: x[i] * 2, name="y")
    doubling = vdevice.Instruction("doubling", y, [x], encoding=vdevice.CCall("doubling", source))
    a = dsl.placeholder((dsl.var("N"), 8), "int32", name="a")
    b = dsl.compute(a.shape, lambda i, j: a[i, j] * 2, name="b")
    mod = opsched.Module([a], [b])
    stage = mod.get_op_schedule("main", b)[b]
    stage.tensorize(stage.op.axis[1], doubling)
    np.testing.assert_array_equal(mod.compile()(integers((3, 8))), integers((3, 8)) * 2)
