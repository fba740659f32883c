"""Predicting a candidate's costs: the rules' cost model, corrected by what was measured near it."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from opsched.api.strategies import Point
from opsched.tune.search.objectives import Vector
from opsched.tune.search.space import BlockSpace, Key, is_ordered, key_of

_SPREAD = 0.1
"""How far the model is typically off, as the log of a cost."""

_WORST = 1.0
"""An error past this says no more of its neighbours."""

_REACH = 3.0
"""Steps through a number's options, at which two points count as differing in it."""

_MOST_POINTS = 256


class Screen:
    """A Gaussian process over the model's errors.

    `measured` has the logs of costs over the start's, and `noise` is that of a measurement.
    """

    def __init__(self, space: BlockSpace, measured: Mapping[Key, Vector], noise: float) -> None:
        self._space, self._names = space, list(space.choices)
        self._ordered = np.array([is_ordered(space.choices[n]) for n in self._names], bool)
        points = [dict(key) for key in list(measured)[-_MOST_POINTS:]]
        errors = np.array([measured[key_of(p)] for p in points]) - self._forecasts(points)
        self._known = self._positions(points)
        scatter = (noise / _SPREAD) ** 2 * np.eye(len(points))
        self._inverse = np.linalg.inv(self._likeness(self._known) + scatter)
        self._offset = errors[0] if len(points) < 3 else np.median(errors, axis=0)
        self._weights = self._inverse @ np.clip(errors - self._offset, -_WORST, _WORST)

    def predict(self, points: Sequence[Point]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The logs of each one's costs, and how far off they may be."""
        near = self._likeness(self._positions(points))
        doubt = np.sqrt(np.maximum(1 - ((near @ self._inverse) * near).sum(axis=1), 0)) * _SPREAD
        return self._forecasts(points) + self._offset + near @ self._weights, doubt

    def _forecasts(self, points: Sequence[Point]) -> NDArray[np.float64]:
        forecasts = map(self._space.forecast, points)
        return np.array([np.zeros(3) if own is None else own for own in forecasts])

    def _positions(self, points: Sequence[Point]) -> NDArray[np.float64]:
        rows = [self._space.positions(point, self._names) for point in points]
        return np.array(rows, np.float64).reshape(len(points), len(self._names))

    def _likeness(self, positions: NDArray[np.float64]) -> NDArray[np.float64]:
        gaps = abs(positions[:, None] - self._known)
        distance = np.where(self._ordered, gaps / _REACH, gaps > 0).sum(axis=2)
        likeness: NDArray[np.float64] = np.exp(-distance / 2)
        return likeness
