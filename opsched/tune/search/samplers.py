"""Genetic, Bayesian and NSGA-II search, by Optuna's samplers."""

import warnings
from collections.abc import Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from opsched.api.strategies import Point
from opsched.tune.search.methods import Score
from opsched.tune.search.objectives import Vector
from opsched.tune.search.space import BlockSpace, is_ordered

_POPULATION = 16
_PROPOSALS = {"genetic": 8, "nsga2": 8, "bayesian": 4}
"""For each trial. A sampler learns the screen's predictions for those that are not measured."""

_UNFIT = np.full(3, 5.0)


class Sampler:
    """Its parameters are positions among the options of the choices that are known at the start."""

    def __init__(
        self, name: str, space: BlockSpace, score: Score, places: Sequence[int], seed: int
    ) -> None:
        self._name, self._space, self._score, self._places = name, space, score, places
        self._choices = dict(space.choices)
        self._distributions: dict[str, BaseDistribution] = {
            choice.name: IntDistribution(0, len(choice.options) - 1)
            if is_ordered(choice)
            else CategoricalDistribution(range(len(choice.options)))
            for choice in self._choices.values()
        }
        sampler: optuna.samplers.BaseSampler
        with warnings.catch_warnings(action="ignore"):  # that multivariate is experimental
            if name == "bayesian":
                sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
            else:
                sampler = optuna.samplers.NSGAIISampler(seed=seed, population_size=_POPULATION)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        count = len(places) if name == "nsga2" else 1
        self._study = optuna.create_study(sampler=sampler, directions=["minimize"] * count)
        optuna.logging.set_verbosity(verbosity)
        self._asked: list[optuna.Trial] = []

    def _values(self, costs: Vector) -> list[float]:
        return costs[list(self._places)].tolist() if self._name == "nsga2" else [self._score(costs)]

    def propose(self) -> list[Point]:
        self._asked = [self._study.ask(self._distributions) for _ in range(_PROPOSALS[self._name])]
        return [
            {name: self._choices[name].options[at] for name, at in trial.params.items()}
            for trial in self._asked
        ]

    def screened(self, predictions: Sequence[Vector | None]) -> None:
        for trial, costs in zip(self._asked, predictions, strict=True):
            self._study.tell(trial, self._values(_UNFIT if costs is None else costs))

    def observe(self, point: Point, costs: Vector) -> None:
        """Asking for it, rather than adding it, makes it a member of the present generation."""
        names = list(self._choices)
        self._study.enqueue_trial(
            dict(zip(names, self._space.positions(point, names), strict=True))
        )
        self._study.tell(self._study.ask(self._distributions), self._values(costs))
