"""Remembering the times of phrases changes none of them."""

from dataclasses import replace

import boards
import numpy as np
import pytest
from unusual_machines import X, operator_program, stationary_case

from opsched import vdevice, workloads
from opsched.api.executable import Executable
from opsched.sim import score
from opsched.sim.history import LoggedHistory
from opsched.vdevice import Interconnect


def written(case):
    exe, inputs, _ = boards.compiled(case)
    return exe.trace(*inputs)


def product(target):
    sizes = {"m": 160, "n": 96, "k": 320}
    exe = workloads.get("matmul", target, **sizes).compile()
    return exe.trace(*workloads.sample("matmul", **sizes).values())


NARROW_CHANNEL = Interconnect(channels=1, channel_bytes=4)
QUICK = {
    "latency": lambda: Executable(stationary_case()[0]).trace(X),
    "polls": lambda: Executable(operator_program()).trace(X),
    "gemmini": lambda: written("gemmini"),
}
SLOW = {
    "tokens": lambda: written("tokens"),
    "cim": lambda: product("cim"),
    "rocc8": lambda: product("rocc8"),
    "a channel for two units": lambda: product(
        replace(vdevice.get("gemmini"), interconnect=NARROW_CHANNEL)
    ),
    "a channel for three vPEs": lambda: product(
        replace(vdevice.get("rocc8", pes=3), interconnect=NARROW_CHANNEL)
    ),
}


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(c, marks=pytest.mark.slow) for c in SLOW)])
def test_phrases_of_any_length_give_the_times_of_uncut_blocks(case, monkeypatch):
    history = (QUICK | SLOW)[case]()._history

    def times(shortest, longest):
        monkeypatch.setattr(score, "_SHORTEST", shortest)
        monkeypatch.setattr(score, "_LONGEST", longest)
        again = LoggedHistory(history.log, history.device)
        totals = [again.timing.cycles, again.device_cycles, again.total.dram_bytes]
        return np.concatenate([totals, again.whole.clock, again.whole.ends])

    uncut = times(1, 1 << 40)
    for lengths in ((1, 2), (2, 7), (48, 400)):
        np.testing.assert_array_equal(times(*lengths), uncut)


def test_the_passes_of_a_loop_are_cut_alike_wherever_it_starts():
    rng = np.random.default_rng(0)
    for period in (3, 100, 1000):
        body, before = (rng.integers(1 << 40, size=(n, 3)).astype(np.uint64) for n in (period, 77))
        keys = np.concatenate([before, np.tile(body, (100_000 // period, 1))])
        parts = list(score.cut(keys))
        assert [at for part in parts for at in part] == list(range(len(keys)))
        assert sum(map(len, {keys[part].tobytes() for part in parts})) < keys.nbytes / 25
