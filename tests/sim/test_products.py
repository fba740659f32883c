"""Products that run as a batch leave what they leave one at a time."""

import numpy as np
import pytest

from opsched.sim.products import Product, batched

LAYOUTS = {
    "one result": lambda rng: 0,
    "several results": lambda rng: 64 * rng.integers(4),
    "overlapping results": lambda rng: 4 * rng.integers(20),
    "results that are read": lambda rng: 1024 + 64 * rng.integers(4),
}


def views(memory, result, a, b, rows):
    def at(start, count, dtype):
        return np.ndarray((count, 4), dtype, memory, start)

    return at(result, rows, "int32"), at(a, rows, "int8"), at(b, 4, "int8")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("overwriting", [0, 0.1])
def test_against_integer_arithmetic(layout, overwriting):
    rng = np.random.default_rng(0)
    memory = bytearray(rng.bytes(2048))
    np.frombuffer(memory, "int32")[:16] = 2**31 - 9  # so that sums wrap
    expected, actions = bytearray(memory), []
    for _ in range(300):
        places = LAYOUTS[layout](rng), *(1024 + rng.integers(1000, size=2))
        rows, adds = 4 if layout == "one result" else rng.choice([3, 4]), rng.random() > overwriting
        result, a, b = views(expected, *places, rows)
        result[...] = result * adds + a.astype("int32") @ b.T
        own = views(memory, *places, rows)
        actions.append(Product(*own, (1, -1, 4), np.float32, np.int32, adds))
    fewer = list(batched(actions))
    for _, action in fewer:
        action()
    assert memory == expected
    if not overwriting:
        assert (len(fewer) <= 4) == (layout in ("one result", "several results"))
