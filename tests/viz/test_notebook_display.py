"""What IPython shows of the objects that a notebook's cell may end in."""

import pytest

import opsched
from opsched import dsl, vdevice

formatters = pytest.importorskip("IPython.core.formatters")


def shown(thing):
    return formatters.DisplayFormatter().format(thing)[0]


def test_a_device_shows_its_memories():
    data = shown(vdevice.get("rocc8"))
    assert all(name in data["image/svg+xml"] for name in ("feature", "mid_a", "gemm"))


def test_an_executable_shows_where_it_runs_and_each_function():
    x = dsl.placeholder((4,), name="x")
    y = dsl.compute((4,), lambda i: x[i] + 1, name="y")
    mod = opsched.Module([x], [y])
    mod.add_function("again", [x], [y])
    assert shown(mod.compile(threads=1))["text/plain"].splitlines() == [
        "Executable for the CPU, 1 thread",
        "  main(x: float32[4]) -> (y: float32[4])",
        "  again(x: float32[4]) -> (y: float32[4])",
    ]
