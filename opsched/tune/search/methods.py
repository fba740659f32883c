"""The search methods. Each proposes points, and is told what all of them found."""

import math
import random
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np

from opsched.api.strategies import Point
from opsched.errors import Error, UnsupportedError
from opsched.tune.search.objectives import Vector
from opsched.tune.search.space import BlockSpace

OPTUNA = ("genetic", "bayesian", "nsga2")
ALGORITHMS = ("annealing", *OPTUNA, "random")
DEFAULT = ("annealing",)

Score = Callable[[Vector], Any]
"""From the logs of a point's costs to one number, of which less is better. Or so for each row."""

_HEAT, _COOLING = 0.03, 0.95


class Method(Protocol):
    def propose(self) -> list[Point]:
        """Candidates for one trial. They need not be settled."""

    def screened(self, predictions: Sequence[Vector | None]) -> None:
        """What is known or expected of the last proposals. None means that one cannot work."""

    def observe(self, point: Point, costs: Vector) -> None:
        """A trial's result, whichever method proposed it."""


class Annealing:
    """Walks from neighbour to neighbour, and takes a worse one less and less often."""

    def __init__(self, space: BlockSpace, score: Score, rng: random.Random) -> None:
        self._space, self._score, self._rng = space, score, rng
        self._visited: list[Point] = []
        self._costs = np.empty((0, 3))
        self._current, self._heat = 0, _HEAT

    def propose(self) -> list[Point]:
        space, rng = self._space, self._rng
        leaders = np.argsort(self._score(self._costs), kind="stable")[:3]
        starts = [self._visited[n] for n in (*[self._current] * 3, *leaders)]
        near = [space.neighbour(rng.choice(starts), rng) for _ in range(32)]
        further = [space.neighbour(rng.choice(near), rng) for _ in range(12)]
        return [*near, *further, *(space.anywhere(rng) for _ in range(4))]

    def screened(self, predictions: Sequence[Vector | None]) -> None:
        pass

    def observe(self, point: Point, costs: Vector) -> None:
        self._visited.append(point)
        self._costs = np.vstack([self._costs, costs])
        loss = self._score(costs) - self._score(self._costs[self._current])
        if loss <= 0 or self._rng.random() < math.exp(-loss / self._heat):
            self._current = len(self._visited) - 1
        self._heat = max(self._heat * _COOLING, 1e-4)


class Random:
    """The baseline: any point that can work, with no screening."""

    def __init__(self, space: BlockSpace, rng: random.Random) -> None:
        self._space, self._rng = space, rng

    def propose(self) -> list[Point]:
        return [self._space.anywhere(self._rng)]

    def screened(self, predictions: Sequence[Vector | None]) -> None:
        pass

    def observe(self, point: Point, costs: Vector) -> None:
        pass


def checked_algorithms(algorithms: Sequence[str] | str | None) -> tuple[str, ...]:
    listed = DEFAULT if algorithms is None else algorithms
    names = (listed,) if isinstance(listed, str) else tuple(dict.fromkeys(listed))
    for name in names or [""]:
        if name not in ALGORITHMS:
            raise Error(f"{name!r} is no search algorithm\n  try: {', '.join(ALGORITHMS)}")
        if name in OPTUNA and find_spec("optuna") is None:
            raise UnsupportedError(
                f'{name} search needs the package optuna\n  try: pip install "opsched[search]"'
            )
    return names


def make_method(
    name: str, space: BlockSpace, score: Score, places: Sequence[int], rng: random.Random
) -> Method:
    """`places` are those of the objectives in a vector."""
    if name in OPTUNA:
        from opsched.tune.search.samplers import Sampler  # optuna is an extra, and slow to import

        return Sampler(name, space, score, places, rng.getrandbits(31))
    return Annealing(space, score, rng) if name == "annealing" else Random(space, rng)
