"""What search minimises: objectives, their weights, and the score that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.errors import Error
from opsched.tune.search.costs import Costs
from opsched.vdevice import VDevice

OBJECTIVES = ("latency", "throughput", "energy", "memory")
PARETO = "pareto"
PRESETS = {
    "inference": {"latency": 0.7, "energy": 0.2, "memory": 0.1},
    "throughput": {"throughput": 0.8, "energy": 0.1, "memory": 0.1},
    "edge": {"latency": 0.2, "energy": 0.4, "memory": 0.4},
}

Weights = Sequence[float] | Mapping[str, float] | str | None
Vector = NDArray[np.float64]
"""Latency, energy and memory."""

_PLACES = {"latency": 0, "throughput": 0, "energy": 1, "memory": 2}


@dataclass(frozen=True, slots=True)
class Objectives:
    """`weights` add up to 1. With `pareto`, trials go to the whole front, and not to one point.

    If they are `guarded`, as when nobody has weighed them, the winner gives up none for another.
    """

    weights: Mapping[str, float]
    pareto: bool = False
    guarded: bool = False

    def loss(self, shares: Vector) -> Any:
        """How much is given up that must not be, for each row of costs over the start's."""
        return (shares[..., self.places] - 1 - 1e-9).clip(0).sum(axis=-1) * self.guarded

    @property
    def vector(self) -> Vector:
        places = [_PLACES[name] for name in self.weights]
        return np.bincount(places, list(self.weights.values()), 3).astype(np.float64)

    @property
    def places(self) -> list[int]:
        """In a vector, of those that were named."""
        return sorted({_PLACES[name] for name in self.weights})

    def score(self, costs: Costs, start: Costs) -> float:
        """1 at the start, and less for what is better."""
        return float(shares_of(as_vector(costs), as_vector(start)) @ self.vector)


def as_vector(costs: Costs) -> Vector:
    return np.array([costs.latency, costs.energy_pj or 0, costs.memory], np.float64)


def shares_of(vectors: Vector, start: Vector) -> Vector:
    """Each row over the start. As in `ratio`, a cost that starts at 0 can only grow from 1."""
    return np.where(start > 0, vectors / start.clip(1e-30), 1 + vectors)


def has_energy_model(device: VDevice) -> bool:
    figures = [item.energy_pj for vpe in device.vpes for item in vpe.instructions]
    figures += [pj for vpe in device.vpes for pj in (vpe.host.issue_pj, vpe.host.element_pj)]
    return any(not isinstance(figure, int | float) or figure for figure in figures)


def checked_objectives(
    names: Sequence[str] | str | None, weights: Weights, device: VDevice | None
) -> Objectives:
    """A preset, or a dict of weights, also says which objectives count if they are not named.

    A device that is not known yet may have an energy model.
    """
    energy = device is None or has_energy_model(device)
    pareto = isinstance(weights, str) and weights == PARETO
    preset = isinstance(weights, str) and not pareto
    if isinstance(weights, str) and preset:
        if weights not in PRESETS:
            raise Error(f"no weights are named {weights!r}\n  try: {', '.join([*PRESETS, PARETO])}")
        weights = {name: w for name, w in PRESETS[weights].items() if energy or name != "energy"}
    if names is None:
        several = ["latency", "energy" if energy else "memory"] if pareto else ["latency"]
        names = list(weights) if isinstance(weights, Mapping) else several
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed or [""]:
        if name not in OBJECTIVES:
            meant = [own for own in OBJECTIVES if own in str(name).lower()]
            raise Error(f"{name!r} is no objective\n  try: {', '.join(meant or OBJECTIVES)}")
        if listed.count(name) > 1:
            raise Error(f"the objective {name} is named twice")
    if "energy" in listed and device is not None and not energy:
        raise Error(
            f"{device.name} has no energy model, so energy cannot be an objective\n"
            "  try: latency or memory, or a device whose instructions have energy_pj"
        )
    if weights is None or isinstance(weights, str):
        values: list[object] = [1.0] * len(listed)
    elif isinstance(weights, Mapping):
        if set(weights) != set(listed) and not (preset and set(listed) <= set(weights)):
            raise Error(
                f"the weights are for {', '.join(map(str, weights))}, and the objectives are "
                f"{', '.join(listed)}"
            )
        values = [weights[name] for name in listed]
    else:
        values = list(np.ravel(weights).tolist())
    if len(values) != len(listed):
        raise Error(
            f"there {'is 1 weight' if len(values) == 1 else f'are {len(values)} weights'} for "
            f"{len(listed)} objective{'s' * (len(listed) > 1)} ({', '.join(listed)})"
        )
    numbers = [float(v) if isinstance(v, Real) else math.nan for v in values]
    if not all(0 <= number < math.inf for number in numbers) or not sum(numbers):
        raise Error(f"weights must be numbers of at least 0, and not all 0; these are {values}")
    total = sum(numbers)
    return Objectives(
        {name: n / total for name, n in zip(listed, numbers, strict=True)},
        pareto,
        len(listed) > 1 and (weights is None or pareto),
    )
