"""What a user of TVM's tensor expressions types first either works or says what to write."""

import math
import re

import numpy as np
import pytest

import opsched
from opsched import dsl, ops

A = dsl.placeholder((8, 8), name="A")
B = dsl.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
C = dsl.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
I, J = C.op.axis
ONES = np.ones((8, 8), "float32")


def schedule():
    return opsched.Module([A], [C]).get_op_schedule("main", C)


def built():
    return opsched.Module([A], [C]).compile()


@pytest.mark.parametrize(
    ("typed", "kind", "pointer"),
    [
        (lambda: exec("from opsched import te"), ImportError, "import dsl as te"),
        (lambda: opsched.build, AttributeError, ".compile()"),
        (lambda: dsl.create_schedule, AttributeError, "get_op_schedule"),
        (lambda: dsl.decl_tensor_intrin, AttributeError, "vdevice.Instruction"),
        (lambda: ops.x86, AttributeError, "s.auto()"),
        (lambda: schedule()[C].bind, AttributeError, "parallel"),
        (lambda: schedule()[B].storage_align, AttributeError, "transform_layout"),
        (lambda: schedule().create_group, AttributeError, "compute_at"),
        (lambda: schedule()[C].pragma(I, "unroll_explicit", 1), opsched.Error, "unroll(axis)"),
        (lambda: opsched.Module([A, C], [C]), opsched.Error, "leaving it out of the inputs"),
        (lambda: opsched.Module([A], [C], target="llvm -mcpu=znver3"), opsched.Error, '"cpu"'),
        (lambda: built().time_evaluator, AttributeError, "exe.time"),
        (lambda: built()(ONES, ONES), opsched.Error, "out="),
        (lambda: A + A, opsched.Error, "ops.add"),
        (lambda: ops.add(A, ONES), opsched.Error, "dsl.constant"),
        (lambda: A[1:3], opsched.Error, "ops.strided_slice"),
        (lambda: A.axis, AttributeError, "tensor.op.axis"),
        (lambda: B.op.tag, AttributeError, "no rule reads tags"),
        (lambda: math.exp(A[I, J]), opsched.Error, "dsl's functions"),
        (lambda: ops.nn.conv2d_nhwc, AttributeError, "ops.transpose"),
        (lambda: ops.take(A, 0, mode="clip"), opsched.Error, "ops.clip"),
        (lambda: ops.topk(A, 2, ret_type="values"), opsched.Error, "one of the two"),
        (lambda: dsl.extern(8, [A], print, in_buffers=[]), opsched.Error, "dense"),
    ],
)
def test_the_error_says_what_to_write(typed, kind, pointer):
    with pytest.raises(kind, match=f"try: .*{re.escape(pointer)}"):
        typed()


def test_lower_takes_no_list_of_arguments():
    with pytest.raises(opsched.ScheduleError, match="no pass is named"):
        schedule().lower([A, C])


def test_other_missing_names_get_no_pointer():
    for owner in (opsched, dsl, ops, ops.nn, schedule(), schedule()[C], built()):
        with pytest.raises(AttributeError, match="'nothing'$"):
            _ = owner.nothing


def test_primitives_take_te_keywords():
    ours, theirs = schedule(), schedule()
    outer, inner = ours[C].split(J, 4)
    ours[C].vectorize(inner)
    ours[B].compute_at(ours[C], outer)
    outer, inner = theirs[C].split(parent=J, factor=4)
    theirs[C].vectorize(var=inner)
    theirs[B].compute_at(parent=theirs[C], scope=outer)
    assert theirs.script() == ours.script()
    with pytest.raises(opsched.ScheduleError, match=r"\(test_te_names.py:\d+\)"):
        theirs[C].split(parent=I, factor=0)
    with pytest.raises(TypeError, match="multiple values"):
        theirs[C].unroll(var=I, axis=I)


@pytest.mark.parametrize(
    "typed",
    [
        lambda: dsl.compute(A.shape, lambda i, j: dsl.sum(A[i, j], axis=j)),
        lambda: dsl.compute(A.shape, lambda i, j: dsl.max(A[i, j], axis=1)),
        lambda: ops.topk(A, 2, -1, "both"),
    ],
)
def test_an_argument_is_not_taken_for_another(typed):
    with pytest.raises(opsched.ShapeError, match="made by dsl.reduce_axis|True or False"):
        typed()


def test_no_argument_of_a_reducer_is_dropped():
    k = dsl.reduce_axis((0, 4))
    for given, named in [
        ((k < 2,), {"where": k > 0}),
        ((k < 2, 1.0), {"init": 2.0}),
        ((k < 2, 1.0, 2.0), {}),
    ]:
        with pytest.raises(opsched.ShapeError, match="where and init, each once"):
            dsl.sum(A[0, k], k, *given, **named)
