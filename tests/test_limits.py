"""Long chains need no deep stack, and what is past a limit is refused."""

import sys

import numpy as np
import pytest
from onnx_text import parsed

import opsched
from opsched import dsl, vdevice
from opsched.tune.pickling import dumps, loads

X = np.arange(8, dtype=np.int32)


def written(count, *, fuse):
    x = y = dsl.placeholder((8,), "int32", "x")
    for _ in range(count):
        y = dsl.compute((8,), lambda i, y=y: y[i] + x[i], "y")
    return opsched.Module([x], [y], fuse=fuse)


def imported(count):
    nodes = " ".join(f"y{n + 1} = Add(y{n}, y0)" for n in range(count))
    return opsched.from_onnx(parsed(f"(int32[8] y0) => (int32[8] y{count}) {{ {nodes} }}"))


CHAINS = {
    "written": lambda count: written(count, fuse=False),
    "fused": lambda count: written(count, fuse=True),
    "imported": imported,
}


def evaluated(mod):
    known = mod.signature()
    return dsl.evaluate(known.outputs[0], {known.inputs[0]: X})


def through_everything(mod, folder):
    """Its results, by each route."""
    assert str(mod.show_schedule_tree())
    assert str(mod.summary())
    mod.save(folder / "module")
    mod.compile().save(folder / "exe")
    copies = (mod, opsched.load_module(folder / "module"), loads(dumps(mod)))
    return [opsched.load(folder / "exe")(X), *map(evaluated, copies)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHAINS)
def test_a_chain_that_is_longer_than_the_stack_is_deep(kind, tmp_path):
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)
    try:
        results = through_everything(CHAINS[kind](1100), tmp_path)
    finally:
        sys.setrecursionlimit(before)
    np.testing.assert_array_equal(results, [1101 * X] * 4)


@pytest.mark.slow
def test_an_expression_that_is_almost_too_deep(tmp_path):
    x = dsl.placeholder((8,), "int32", "x")
    y = dsl.compute((8,), lambda i: sum(x[i] for _ in range(1990)), "y")
    results = through_everything(opsched.Module([x], [y], fuse=True), tmp_path)
    np.testing.assert_array_equal(results, [1990 * X] * 4)


def test_an_index_that_is_too_deep():
    def scrambled(i):
        for n in range(3000):
            i = (i * 37 + 11) % (1000 + n)
        return i

    with pytest.raises(opsched.UnsupportedError, match="an index is nested more than"):
        dsl.compute((64,), scrambled)


def test_too_many_vpes():
    with pytest.raises(opsched.Error, match="at most 1024"):
        vdevice.get("rocc8", pes=2**40)


@pytest.mark.slow
def test_a_function_of_hundreds_of_arguments():
    inputs = [dsl.placeholder((2,), "int32", name=f"x{n}") for n in range(600)]
    ends = dsl.compute((2,), lambda i: inputs[0][i] - inputs[-1][i])
    arrays = [np.array([n, -n], "int32") for n in range(600)]
    assert opsched.Module(inputs, [ends]).compile()(*arrays).tolist() == [-599, 599]
