"""Turning graph passes on and off."""

import numpy as np
import pytest

import opsched
from opsched import dsl, ops

RNG = np.random.default_rng(0)
GAIN, WEIGHTS, DATA = (RNG.standard_normal(s, np.float32) for s in ((24,), (24, 10), (5, 24)))


def normed(fuse):
    x = dsl.placeholder((dsl.var("n"), 24), name="x")
    norm = ops.rms_norm(x, dsl.constant(GAIN, name="g"), name="norm")
    return opsched.Module([x], [ops.matmul(norm, dsl.constant(WEIGHTS), name="y")], fuse=fuse)


@pytest.mark.parametrize("fuse", [False, True])
def test_a_norm_divides_after_the_product(fuse):
    mod = normed(fuse)
    assert "norm" in [symid for block in mod.blocks() for symid in block.symids]
    mod.choose({"divisions": True})
    assert "norm" not in [symid for block in mod.blocks() for symid in block.symids]
    expected = DATA / np.sqrt((DATA**2).mean(1, keepdims=True) + 1e-5) * GAIN @ WEIGHTS
    np.testing.assert_allclose(mod.compile()(DATA), expected, atol=1e-4)
    exec(mod.script(), {"mod": (replayed := normed(fuse))})
    assert replayed.graph() == mod.graph()


def test_a_softmax_divides_after_the_product():
    x, v = dsl.placeholder((5, 24), name="x"), dsl.placeholder((24, 10), name="v")
    mod = opsched.Module([x, v], [ops.matmul(ops.softmax(x), v, name="y")], fuse=True)
    mod.choose({"divisions": True})
    assert "y.undivided" in mod.graph()
    expected = np.exp(DATA) / np.exp(DATA).sum(1, keepdims=True) @ WEIGHTS
    np.testing.assert_allclose(mod.compile()(DATA, WEIGHTS), expected, atol=1e-5)


def test_only_what_would_change_something_is_offered():
    assert set(normed(False).choices()) == {"simplify", "divisions"}
    x = dsl.placeholder((5, 24), name="x")
    mod = opsched.Module([x], [ops.matmul(x, dsl.constant(WEIGHTS))], fuse=True)
    with pytest.raises(opsched.ScheduleError, match="no choice 'divisions'"):
        mod.choose({"divisions": True})


def test_steps_are_not_lost_and_old_handles_say_why_they_are_stale():
    mod = normed(True)
    s = mod.get_op_schedule("main", "y")
    s.auto()
    with pytest.raises(opsched.ScheduleError, match="have steps, which would be lost"):
        mod.choose({"divisions": True})
    s.reset()
    copy = mod.copy()
    mod.choose({"divisions": True})
    with pytest.raises(opsched.ScheduleError, match="gone since the choice at"):
        s.lower()
    assert copy.graph() == normed(True).graph()
