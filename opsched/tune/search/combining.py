"""From what each op-block's schedules cost to the best combinations for the whole module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opsched.tune.pareto import front
from opsched.tune.search.costs import Costs
from opsched.tune.search.objectives import Objectives, as_vector, shares_of
from opsched.tune.search.space import Key

_Sums = NDArray[np.float64]
"""Rows of latency, energy, stored bytes, and the peak of each memory."""

_CARRIED, _FRONT = 128, 12
"""Combinations that are kept from one block to the next, and at the end."""

_LEAST_GAP = 0.005
"""Points of the front differ by more than this part of their costs."""


@dataclass(frozen=True, slots=True)
class Menu:
    """The costs at each point of a block that runs `count` times. The first is its start."""

    count: int
    costs: Mapping[Key, Costs]


@dataclass(frozen=True, slots=True)
class Combination:
    """A point for each kind, and what the whole module should then cost."""

    points: tuple[Key, ...]
    costs: Costs


def combine(menus: Sequence[Menu], whole: Costs, objectives: Objectives) -> list[Combination]:
    """The front, with the best score first. `whole` is the module's costs at the start.

    Latency, energy and weights add up over blocks, but they share the memories.
    """
    names = list(whole.memory_bytes)
    rows = [np.array([_row(costs, m.count, names) for costs in m.costs.values()]) for m in menus]
    sums = start = np.zeros((1, 3 + len(names)))
    for own in rows:
        start = _joined(start, own[:1])
    columns = [*objectives.places, *range(3, 3 + len(names) * (2 in objectives.places))]
    first, picks = np.array(_row(whole, 1, names)), [tuple[int, ...]()]
    so_far = sums
    for own in rows:
        so_far = _joined(so_far, own[:1])
        able = _distinct_front(own[:, columns])
        sums, picks = _joined(sums, own[able]), [(*pick, n) for pick in picks for n in able]
        kept = _distinct_front(sums[:, columns])
        shares = shares_of(_vectors(_as_whole(sums, start, first)), as_vector(whole))
        scores = shares @ objectives.vector
        scores[objectives.loss(shares_of(_vectors(sums), _vectors(so_far))) > 0] = np.inf
        kept = _thinned(kept, sums[:, columns] / start[:, columns].clip(1), scores, _CARRIED, 0)
        sums, picks = sums[kept], [picks[n] for n in kept]
    wholes, keys = _as_whole(sums, start, first), [list(menu.costs) for menu in menus]
    combinations = []
    for n in _spread(_vectors(wholes), whole, objectives):
        latency, energy, stored, *peaks = wholes[n].tolist()
        peak = dict(zip(names, map(round, peaks), strict=True))
        costs = Costs(latency, whole.energy_pj and energy, round(stored), peak, whole.operations)
        points = tuple(own[at] for own, at in zip(keys, picks[n], strict=True))
        combinations.append(Combination(points, costs))
    return combinations


def best_first(
    combinations: Sequence[Combination], start: Costs, objectives: Objectives
) -> list[Combination]:
    """The front among these. Of equal ones, the first."""
    vectors = np.array([as_vector(own.costs) for own in combinations])
    return [combinations[n] for n in _spread(vectors, start, objectives)]


def _spread(vectors: NDArray[np.float64], start: Costs, objectives: Objectives) -> list[int]:
    """Some from all parts of the front, with the best score first."""
    shares = shares_of(vectors, as_vector(start))
    own, scores = shares[:, objectives.places], shares @ objectives.vector
    scores[objectives.loss(shares) > 0] = np.inf
    return _thinned(_distinct_front(own), own, scores, _FRONT, _LEAST_GAP)


def _row(costs: Costs, count: int, memories: Sequence[str]) -> list[float]:
    added = (count * own for own in (costs.latency, costs.energy_pj or 0, costs.stored))
    return [*added, *(costs.memory_bytes.get(name, 0) for name in memories)]


def _joined(one: _Sums, other: _Sums) -> _Sums:
    """Each row of one with each row of the other."""
    joined = one[:, None] + other
    joined[..., 3:] = np.maximum(one[:, None, 3:], other[:, 3:])
    return joined.reshape(-1, one.shape[1])


def _as_whole(sums: _Sums, start: _Sums, whole: _Sums) -> _Sums:
    """The module has costs that no block has alone, such as the tensors between blocks."""
    shares = np.where(start[:, :2] > 0, sums[:, :2] / start[:, :2].clip(1e-30), 1)
    return np.column_stack([shares * whole[:2], (whole + sums - start)[:, 2:].clip(0)])


def _vectors(sums: _Sums) -> NDArray[np.float64]:
    return np.column_stack([sums[:, :2], sums[:, 2:].sum(axis=1)])


def _distinct_front(values: NDArray[np.float64]) -> list[int]:
    """Of equal ones, the first."""
    first = np.sort(np.unique(values, axis=0, return_index=True)[1])
    return [int(first[n]) for n in front(values[first].tolist())]


def _thinned(
    kept: Sequence[int], places: _Sums, scores: NDArray[np.float64], most: int, least: float
) -> list[int]:
    """The best score, and then each time the one that is furthest from those before it."""
    own = np.log(places[list(kept)] + 1e-9)
    chosen, gaps = [int(np.argmin(scores[list(kept)]))], np.full(len(own), np.inf)
    while len(chosen) < most:
        gaps = np.minimum(gaps, abs(own - own[chosen[-1]]).sum(axis=1))
        if gaps.max() <= least:
            break
        chosen.append(int(gaps.argmax()))
    return [kept[n] for n in chosen]
