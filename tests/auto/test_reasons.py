"""A placement's reason names what really keeps a stage on the host."""

from dataclasses import replace

import numpy as np
import pytest
from engine import STAGES, engine
from npu import changed, i32, npu

import opsched
from opsched import dsl, ops
from opsched.vdevice import Instruction, Operand, VDevice

pytestmark = pytest.mark.slow


def reason(inputs, y, target):
    (block,) = opsched.Module(inputs, [y], target=target, fuse=True).blocks()
    return block.reason


def test_an_argmax_does_more_than_move_data():
    x = dsl.placeholder((8, 32), "int8")
    assert "takes this argmax" in reason([x], ops.argmax(x, 1), "rocc8")


def tap_by_tap():
    """The NPU, with a pooling instruction that takes one tap of a window."""
    x = dsl.placeholder((dsl.var("m", min=1, max=256), 32), "int8", name="x")
    y = dsl.compute(x.shape, lambda i, j: dsl.max(x[i, j], axis=[]), name="y")
    operands = Operand(y, "act"), [Operand(x, "act")]
    first = Instruction("first", *operands, overwrites=True)
    (vpe,) = changed(npu(), without=["maxpool"]).vpes
    more = [first, Instruction("maxpool", *operands, reset=first)]
    return VDevice("taps", [replace(vpe, instructions=[*vpe.instructions, *more])])


@pytest.mark.parametrize("device", [npu, tap_by_tap])
def test_pooling_whose_tail_is_on_the_device(device):
    x, z = dsl.placeholder((1, 8, 16, 64), "int8"), dsl.placeholder((1, 8, 8, 32), "int8")
    pooled = ops.max_pool(x, 2, 2, name="pooled")
    total = lambda i: i32(pooled[i]) * 300 + i32(z[i]) * 200 + 256
    y = dsl.compute(z.shape, lambda *i: dsl.clip(total(i) >> 9, -128, 127).astype("int8"))
    assert reason([x, z], y, device()) == (
        "it runs as add, st_act; but maxpool takes pooled only if the rest of its op-block is on "
        "the host"
    )


def test_a_lookup_needs_a_hand_schedule():
    x, table = dsl.placeholder((8, 32), "int8"), dsl.constant(np.arange(256).astype("int8"))
    y = dsl.compute(x.shape, lambda i, j: table[i32(x[i, j]) + 128])
    assert reason([x], y, engine(STAGES["floor"])).startswith("look_up needs a hand schedule")


SATURATING = dsl.comm_reducer(
    lambda a, b: dsl.clip(a + b, -(2**23), 2**23 - 1), lambda t: dsl.const(0, t), name="capped_sum"
)


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"data": "uint8", "limits": (0, 255)}, "is a sum over uint8 and int8"),
        ({"adds": SATURATING}, "is a capped_sum over int8 and int8"),
    ],
)
def test_a_matrix_unit_of_another_kind_is_named(options, ending):
    x, w = dsl.placeholder((4, 8), "int8"), dsl.placeholder((8, 8), "int8")
    k = dsl.reduce_axis((0, 8))
    y = dsl.compute((4, 8), lambda i, j: dsl.sum(i32(x[i, k]) * w[k, j], axis=k))
    assert reason([x, w], y, engine(STAGES["floor"], **options)).endswith(ending)
