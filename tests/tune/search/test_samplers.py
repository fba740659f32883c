"""Optuna's samplers in a long search."""

import numpy as np
import pytest

from opsched import workloads
from opsched.tune.search import samplers
from opsched.tune.search.space import BlockSpace


@pytest.mark.slow
@pytest.mark.parametrize("name", ["genetic", "bayesian", "nsga2"])
def test_a_long_study_starts_again_from_its_best(name, monkeypatch):
    monkeypatch.setattr(samplers, "_MOST_TRIALS", 20)
    monkeypatch.setattr(samplers, "_CARRIED", 3)
    mod = workloads.get("matmul", m=32, k=32, n=32)
    space = BlockSpace(mod.get_op_schedule("main", mod.blocks()[-1].symids[-1]).initial, {})
    sampler = samplers.Sampler(name, space, lambda logs: logs[0], [0, 2], 0)
    for n in range(16):
        points = sampler.propose()
        sampler.screened([None] * len(points))
        sampler.observe(points[0], np.full(3, n / 10 - 1))
    trials = sampler._study.trials
    assert len(trials) < 40
    assert min(trial.values[0] for trial in trials) == -1
