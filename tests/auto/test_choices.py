"""Any values of the rules' parameters give the values of the definition."""

import random

import numpy as np
import pytest

import opsched
from opsched import dsl, ops

RNG = np.random.default_rng(0)


def product(dtype="float32", target="cpu"):
    a = dsl.placeholder((37, 50), dtype, name="a")
    w = dsl.constant(RNG.integers(-9, 9, (50, 43)).astype(dtype), name="w")
    k, wide = dsl.reduce_axis((0, 50), name="k"), "int32" if dtype == "int8" else dtype
    c = dsl.compute(
        (37, 43), lambda i, j: dsl.sum(a[i, k].astype(wide) * w[k, j].astype(wide), k), name="c"
    )
    return [a], dsl.compute(c.shape, lambda i, j: dsl.max(c[i, j], 0), name="y"), target


def convolution():
    x = dsl.placeholder((1, 8, 9, 11), "float32", name="x")
    w = dsl.constant(RNG.integers(-3, 3, (20, 8, 3, 3)).astype("float32"), name="w")
    return [x], ops.conv(x, w, padding=1, name="y"), "cpu"


def softmax():
    x = dsl.placeholder((dsl.var("n"), 70), "float32", name="x")
    return [x], ops.softmax(x, name="y"), "cpu"


CASES = {
    "product": product,
    "integers": lambda: product("int8"),
    "convolution": convolution,
    "softmax": softmax,
    "device": lambda: product("int8", "rocc8"),
}


def handle_of(case):
    inputs, y, target = CASES[case]()
    mod = opsched.Module(inputs, [y], target=target)
    return mod, mod.get_op_schedule("main", y), inputs[0], y


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_random_choices_keep_the_values(case, seed):
    mod, s, x, y = handle_of(case)
    rng, before, done = random.Random(seed), s.lower(), set()
    while left := [c for c in s.choices().values() if c.name not in done]:
        done.add(left[0].name)
        options = [o for o in left[0].options if left[0].strategy != "placement" or o]
        try:
            s.choose({left[0].name: rng.choice(options)})
        except opsched.ScheduleError as error:
            assert "does not fit" in str(error)  # noqa: PT017
    assert seed or s.lower() != before
    data = RNG.integers(-4, 5, [n if isinstance(n, int) else 5 for n in x.shape]).astype(x.dtype)
    (expected,) = dsl.evaluate([y], {x.name: data})
    np.testing.assert_allclose(mod.compile()(data), expected, atol=2e-4 * abs(expected).max())


def test_the_defaults_are_the_automatic_schedule():
    _, s, *_ = handle_of("convolution")
    before = s.lower()
    s.choose({name: choice.default for name, choice in s.choices().items()})
    assert s.lower() == before


def test_each_method_of_a_convolution_has_its_own_stages():
    _, s, *_ = handle_of("convolution")
    texts = set()
    for method in s.choices()["y.method"].options:
        s.choose({"y.method": method})
        texts.add(s.lower())
    assert {"direct", "im2col", "winograd2", "winograd4"} <= {*s.choices()["y.method"].options}
    assert len(texts) == len(s.choices()["y.method"].options)


def test_choices_are_replayed_and_become_steps():
    mod, s, *_ = handle_of("product")
    s.choose({"c.height": 3})
    text, script = s.lower(), mod.script()
    s.reset()
    assert s.lower() != text
    exec(script, {"mod": mod})
    assert s.lower() == text
    s.auto()
    assert "factor=3" in s.script()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"c.rows": 2}, "no choice 'c.rows'"),
        ({"c.height": 99}, "c.height cannot be 99"),
        ({"c.height": 14, "c.width": 32}, "does not fit"),
        (["c.height"], "no dict"),
    ],
)
def test_a_bad_choice_changes_nothing(values, message):
    _, s, *_ = handle_of("product")
    with pytest.raises(opsched.ScheduleError, match=message):
        s.choose(values)
    assert s.state is s.initial
