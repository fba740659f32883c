"""From what each op-block's schedules cost to the best combinations for the whole module."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from opsched.tune.pareto import front
from opsched.tune.search.costs import Costs
from opsched.tune.search.objectives import Objectives, as_vector
from opsched.tune.search.space import Key

_Sums = NDArray[np.float64]
"""Rows of latency, energy, stored bytes and scratch bytes."""

_CARRIED, _FRONT = 128, 12
"""Combinations that are kept from one block to the next, and at the end."""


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

    Latency, energy and weights add up over blocks, but they share their scratch.
    """
    rows = [np.array([_row(costs, m.count) for costs in m.costs.values()]) for m in menus]
    start = np.zeros(4)
    for own in rows:
        start = _joined(start[None], own[:1])[0]
    columns = [*objectives.places, *[3] * (2 in objectives.places)]
    weights = objectives.vector / np.maximum(as_vector(whole), 1e-30)
    sums, picks = np.zeros((1, 4)), [tuple[int, ...]()]
    for own in rows:
        able = _distinct_front(own[:, columns])
        sums, picks = _joined(sums, own[able]), [(*pick, n) for pick in picks for n in able]
        kept = _distinct_front(sums[:, columns])
        kept = _thinned(kept, _scaled(sums, start, whole), weights, _CARRIED)
        sums, picks = sums[kept], [picks[n] for n in kept]
    vectors, keys = _scaled(sums, start, whole), [list(menu.costs) for menu in menus]
    combinations = []
    for n in _thinned(_distinct_front(vectors[:, objectives.places]), vectors, weights, _FRONT):
        latency, energy, memory = vectors[n].tolist()
        stored = max(round(whole.stored + sums[n, 2] - start[2]), 0)
        costs = Costs(latency, None, stored, round(memory) - stored, whole.operations)
        costs = costs if whole.energy_pj is None else structs.replace(costs, energy_pj=energy)
        points = tuple(own[at] for own, at in zip(keys, picks[n], strict=True))
        combinations.append(Combination(points, costs))
    return combinations


def _row(costs: Costs, count: int) -> list[float]:
    return [
        count * costs.latency,
        count * (costs.energy_pj or 0),
        count * costs.stored,
        costs.scratch,
    ]


def _joined(one: _Sums, other: _Sums) -> _Sums:
    """Each row of one with each row of the other."""
    joined = one[:, None] + other
    joined[..., 3] = np.maximum(one[:, None, 3], other[:, 3])
    return joined.reshape(-1, 4)


def _scaled(sums: _Sums, start: NDArray[np.float64], whole: Costs) -> NDArray[np.float64]:
    """As vectors of the whole module, which has costs that no block has alone."""
    shares = np.where(start[:2] > 0, sums[:, :2] / np.maximum(start[:2], 1e-30), 1)
    memory = whole.memory + (sums - start)[:, 2:].sum(axis=1)
    return np.column_stack([shares * as_vector(whole)[:2], memory])


def _distinct_front(values: NDArray[np.float64]) -> list[int]:
    """Of equal ones, the first."""
    first = np.sort(np.unique(values, axis=0, return_index=True)[1])
    return [int(first[n]) for n in front(values[first].tolist())]


def _thinned(
    kept: Sequence[int], vectors: NDArray[np.float64], weights: NDArray[np.float64], most: int
) -> list[int]:
    """The best score, and then each time the one that is furthest from those before it."""
    own = vectors[list(kept)]
    spread = own / np.maximum(np.ptp(own, axis=0), 1e-30) * (np.ptp(own, axis=0) > 0)
    chosen, gaps = [int(np.argmin(own @ weights))], np.full(len(own), np.inf)
    while len(chosen) < min(most, len(own)):
        gaps = np.minimum(gaps, abs(spread - spread[chosen[-1]]).sum(axis=1))
        gaps[chosen] = -1
        chosen.append(int(gaps.argmax()))
    return [kept[n] for n in chosen]
