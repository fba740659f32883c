"""Genetic, Bayesian and NSGA-II search, by Optuna's samplers."""

import warnings
from collections.abc import Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from opsched.api.strategies import Point
from opsched.tune.pareto import front
from opsched.tune.search.methods import Score
from opsched.tune.search.objectives import Vector
from opsched.tune.search.space import BlockSpace, is_ordered

_POPULATION = 16
_PROPOSALS = {"genetic": 8, "nsga2": 8, "bayesian": 4}
"""For each trial. A sampler learns the screen's predictions for those that are not measured."""

_MOST_TRIALS, _CARRIED = 1024, 4 * _POPULATION
"""A sampler's time for a point grows with its study. So a long one starts again from its best."""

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
        self._observed: list[tuple[Point, Vector]] = []
        self._asked: list[optuna.Trial] = []
        self._seed = seed
        self._start()

    def _start(self) -> None:
        name, seed = self._name, self._seed + len(self._observed)
        sampler: optuna.samplers.BaseSampler
        with warnings.catch_warnings(action="ignore"):  # that multivariate is experimental
            if name == "bayesian":
                sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
            else:
                sampler = optuna.samplers.NSGAIISampler(seed=seed, population_size=_POPULATION)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        count = len(self._places) if name == "nsga2" else 1
        self._study = optuna.create_study(sampler=sampler, directions=["minimize"] * count)
        optuna.logging.set_verbosity(verbosity)
        for point, costs in self._best():
            self._tell(point, costs)

    def _best(self) -> list[tuple[Point, Vector]]:
        """Those of the front come first."""
        ordered = sorted(self._observed, key=lambda pair: self._score(pair[1]))
        leading = front([self._values(costs) for _, costs in ordered])
        return [ordered[n] for n in dict.fromkeys([*leading, *range(len(ordered))])][:_CARRIED]

    def _values(self, costs: Vector) -> list[float]:
        own = costs[list(self._places)] if self._name == "nsga2" else [self._score(costs)]
        return list(map(float, own))

    def propose(self) -> list[Point]:
        if self._asked and self._asked[-1].number > _MOST_TRIALS:
            self._start()
        self._asked = [self._study.ask(self._distributions) for _ in range(_PROPOSALS[self._name])]
        return [
            {name: self._choices[name].options[at] for name, at in trial.params.items()}
            for trial in self._asked
        ]

    def screened(self, predictions: Sequence[Vector | None]) -> None:
        for trial, costs in zip(self._asked, predictions, strict=True):
            self._study.tell(trial, self._values(_UNFIT if costs is None else costs))

    def observe(self, point: Point, costs: Vector) -> None:
        self._observed.append((point, costs))
        self._tell(point, costs)

    def _tell(self, point: Point, costs: Vector) -> None:
        """Asking for it, rather than adding it, makes it a member of the present generation."""
        names = list(self._choices)
        self._study.enqueue_trial(
            dict(zip(names, self._space.positions(point, names), strict=True))
        )
        self._study.tell(self._study.ask(self._distributions), self._values(costs))
