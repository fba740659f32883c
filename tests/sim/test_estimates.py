"""An estimate has exactly the figures of a trace."""

import numpy as np
import pytest

import opsched
from opsched import dsl, vdevice

FIGURES = (
    *("cycles", "device_cycles", "dram_bytes", "energy_pj", "busy", "busy_by_vpe", "counts"),
    *("fences", "host_elements", "words", "blocks", "utilisation", "memory_bytes", "reuse"),
    "traffic",
)


def layers(target, rows=40, width=72):
    rng = np.random.default_rng(0)
    x = y = dsl.placeholder((rows, width), "int8", name="x")
    for n in range(2):
        w = dsl.constant(rng.integers(-9, 9, (width, width)).astype("int8"), name=f"w{n}")
        y = product(y, w, f"y{n}")
    return opsched.Module([x], [y], target=target, fuse=True)


def product(x, w, name):
    k = dsl.reduce_axis((0, w.shape[0]), name="k")
    sums = dsl.compute(
        (x.shape[0], w.shape[1]),
        lambda i, j: dsl.sum(x[i, k].astype("int32") * w[k, j].astype("int32"), axis=k),
        name=f"{name}.sums",
    )
    return dsl.compute(sums.shape, lambda i, j: (sums[i, j] >> 6).astype("int8"), name=name)


def assert_same(estimate, trace):
    for name in FIGURES:
        assert getattr(estimate, name) == getattr(trace, name), name


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("rocc8", {}),
        ("rocc8", {"pes": 3}),
        ("rocc8", {"sync": "tokens"}),
        ("gemmini", {}),
        ("cim", {}),
    ],
)
def test_it_agrees_with_a_trace(name, options):
    mod = layers(vdevice.get(name, **options))
    trace = mod.compile().trace(np.ones((40, 72), "int8"))
    assert trace.dram_bytes
    assert_same(mod.estimate(), trace)
