"""The search for one kind of op-block: its methods take turns, and a screen picks their best."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsched.api.strategies import GIVEN, STRATEGY, Point
from opsched.tune.search.costs import Costs
from opsched.tune.search.methods import Method, make_method
from opsched.tune.search.objectives import Objectives, Vector, as_vector
from opsched.tune.search.screen import Screen
from opsched.tune.search.space import BlockSpace, Key, key_of

_ATTEMPTS, _LAST_TRIES = 4, 300
_CURIOSITY = 0.5
"""How much of its doubt counts in a candidate's favour."""

_FAILED = np.ones(3)
_LEAST_HEADROOM = 0.05
_AVERSION = 2
"""What a loss counts for, where the winner may have none."""


class BlockSearch:
    """`shares` say what part of the whole module's latency, energy and memory it has at the start.

    `noise` is the relative error of a latency.
    """

    def __init__(
        self,
        space: BlockSpace,
        start: tuple[Point, Costs],
        shares: Vector,
        objectives: Objectives,
        algorithms: Sequence[str],
        rng: random.Random,
        noise: float,
    ) -> None:
        self.space, (self.start, self.first) = space, start
        self._shares, self._objectives, self._rng, self._noise = shares, objectives, rng, noise
        self._weights = self._weighted(objectives.vector)
        self.costs: dict[Key, Costs] = {}
        """Of the points that worked, in the order in which they were tried."""
        self._logs: dict[Key, Vector] = {}
        self._taken: set[Key] = set()
        self._algorithms = algorithms
        self._methods: dict[str, Method] = {}
        self._screen: Screen | None = None
        self.trials = self._stale = 0
        self.is_exhausted = False
        self.best = self.start
        self.observe(self.start, self.first)
        others = space.choices[STRATEGY].options[1:] if STRATEGY in space.choices else ()
        self._seeds: list[Point] = [{}, *({STRATEGY: name} for name in others)]

    def _weighted(self, weights: Vector) -> Vector:
        own = weights * self._shares
        return own / own.sum() if own.sum() else weights

    def _log(self, costs: Costs) -> Vector:
        return np.log((as_vector(costs) + 1e-12) / (as_vector(self.first) + 1e-12))

    def _score(self, logs: Vector) -> Any:
        loss = self._objectives.loss(shares := np.exp(logs)) * (not self._objectives.pareto)
        return np.log(shares @ self._weights + _AVERSION * loss)

    def value(self, costs: Costs) -> float:
        """Its part of the whole module's score."""
        return float(self._objectives.vector * self._shares @ np.exp(self._log(costs)))

    @property
    def priority(self) -> float:
        """What is left to gain above its floor, discounted by the trials that gained nothing."""
        best = self.costs[key_of(self.best)]
        time = 1 - self.first.floor / best.latency if best.latency else 0
        headroom = np.array([max(time, _LEAST_HEADROOM), 0.25, 0.25])
        left = self._objectives.vector * self._shares * headroom @ np.exp(self._log(best))
        return float(left) / (1 + self._stale + self.trials / 8)

    def propose(self) -> tuple[str, Point] | None:
        """A method's name and a point that was not yet tried. None once there is no such point."""
        found = self._next()
        if found is None:
            self.is_exhausted = True
        else:
            self._taken.add(key_of(found[1]))
            self.trials, self._stale = self.trials + 1, self._stale + 1
        return found

    def _next(self) -> tuple[str, Point] | None:
        while self._seeds:
            if (point := self._fresh(self._seeds.pop(0))) is not None:
                return "default", point
        if not self.space.choices:
            return None
        if self._objectives.pareto:
            odds = [
                self._rng.expovariate(1) ** 2 * (n in self._objectives.places) for n in range(3)
            ]
            self._weights = np.array(odds) / sum(odds)
        name = self._algorithms[self.trials % len(self._algorithms)]
        for _ in range(_ATTEMPTS):
            if (point := self._best_of(self._method(name))) is not None:
                return name, point
        # Its proposals have all been tried, or cannot work.
        drawn = (self._fresh(self.space.anywhere(self._rng)) for _ in range(_LAST_TRIES))
        return next(((name, point) for point in drawn if point is not None), None)

    def _method(self, name: str) -> Method:
        if name not in self._methods:
            places = self._objectives.places
            self._methods[name] = make_method(name, self.space, self._score, places, self._rng)
            for key, logs in self._logs.items():
                self._methods[name].observe(dict(key), logs)
        return self._methods[name]

    def _fresh(self, point: Point) -> Point | None:
        settled = self.space.settled(point)
        return None if settled is None or key_of(settled) in self._taken else settled

    def _best_of(self, method: Method) -> Point | None:
        proposals = [self.space.settled(point, roughly=True) for point in method.propose()]
        able = {key_of(point): point for point in proposals if point is not None}
        unknown = [point for key, point in able.items() if key not in self._logs]
        expected, ranks = {key: self._logs[key] for key in able if key in self._logs}, []
        if unknown:
            if self._screen is None:
                ruled = {k: logs for k, logs in self._logs.items() if (STRATEGY, GIVEN) not in k}
                self._screen = Screen(self.space, ruled or self._logs, self._noise)
            means, doubts = self._screen.predict(unknown)
            expected |= dict(zip(map(key_of, unknown), means, strict=True))
            ranks = [self._score(m) - _CURIOSITY * d for m, d in zip(means, doubts, strict=True)]
        method.screened([None if point is None else expected[key_of(point)] for point in proposals])
        ranked = (self._fresh(unknown[n]) for n in np.argsort(ranks, kind="stable"))
        return next((point for point in ranked if point is not None), None)

    def observe(self, point: Point, costs: Costs | None) -> None:
        """None stands for a candidate that failed."""
        key, self._screen = key_of(point), None
        self._taken.add(key)
        self._logs[key] = _FAILED if costs is None else self._log(costs)
        for method in self._methods.values():
            method.observe(point, self._logs[key])
        if costs is not None:
            self.costs[key] = costs
            gain = 1 - self.value(costs) / (self.value(self.costs[key_of(self.best)]) or 1)
            self.best = point if gain > 0 else self.best
            self._stale = 0 if gain > self._noise else self._stale
