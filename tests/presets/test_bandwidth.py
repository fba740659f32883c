"""Each preset's DRAM bandwidth is a parameter, and its transfers follow the data sheet."""

import pytest

import opsched
from opsched import vdevice
from opsched.dsl.sizes import value_of


@pytest.mark.parametrize(
    ("name", "instruction", "sizes", "parameters", "cycles"),
    [
        ("rocc8", "load", {"length": 100}, {}, 130),
        ("rocc8", "store", {"length": 100}, {"dram_bytes_per_cycle": 32}, 55),
        ("rocc8", "load", {"length": 100}, {"dram_bytes_per_cycle": 3, "dram_latency": 0}, 267),
        ("gemmini", "mvin", {"rows": 16, "cols": 16}, {}, 16),
        ("gemmini", "mvout", {"rows": 16, "cols": 16}, {"dram_bytes_per_cycle": 4}, 64),
        ("cim", "load", {"height": 4, "width": 256}, {}, 64),
        ("cim", "store", {"height": 4, "width": 256}, {"dram_bytes_per_cycle": 64}, 16),
    ],
)
def test_transfer_cycles(name, instruction, sizes, parameters, cycles):
    formula = vdevice.get(name, **parameters).instructions[instruction].duration
    assert value_of(formula, {var: sizes[var.name] for var in formula.vars}) == cycles


def test_the_channels_of_rocc8_are_as_wide_as_its_transfers():
    shared = vdevice.get("rocc8", pes=8, channels=2, dram_bytes_per_cycle=16).interconnect
    assert (shared.channels, shared.channel_bytes) == (2, 16)


@pytest.mark.parametrize("name", ["rocc8", "gemmini", "cim"])
def test_no_bandwidth_is_refused(name):
    with pytest.raises(opsched.ShapeError, match="dram_bytes_per_cycle"):
        vdevice.get(name, dram_bytes_per_cycle=0)
