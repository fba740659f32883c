"""The points of a sweep: each set of parameters, and its device or why there is none."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsched import vdevice
from opsched.errors import Error
from opsched.graph.named_devices import is_given_by_name
from opsched.tune.executors import Failure
from opsched.vdevice import VDevice
from opsched.vdevice.loading import Factory
from opsched.vdevice.registry import ParameterError, Target, changed_parameters

MOST_POINTS = 10_000

Family = Target | Factory
"""A device's name, file or function, or a device that was made from a name."""
Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""The values of each parameter, to be taken in all combinations, or the points themselves."""


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    parameters: dict[str, Any]
    device: VDevice | Failure


def variants(family: Family, grid: Grid) -> list[Variant]:
    """Values that the hardware refuses make a failed point. A name or type is the user's slip."""
    points = _points(grid)
    source, fixed = _source(family)
    found = [Variant(point, _device(source, fixed | point)) for point in points]
    first = found[0].device
    if isinstance(first, Failure) and all(isinstance(v.device, Failure) for v in found):
        raise Error(f"no point of the sweep has a device: {first.message}")
    return found


def _points(grid: Grid) -> list[dict[str, Any]]:
    example = '\n  try: {"array": [8, 16], "pes": [1, 2]}, or a list of such points'
    points: list[Any]
    if isinstance(grid, Mapping):
        values = [_values(name, given) for name, given in grid.items()]
        _check_count(math.prod(map(len, values)))
        points = [dict(zip(grid, point, strict=True)) for point in itertools.product(*values)]
    else:
        points = list(itertools.islice(grid, MOST_POINTS + 1)) if _is_several(grid) else [grid]
        _check_count(len(points))
    if not all(isinstance(p, Mapping) and all(isinstance(k, str) for k in p) for p in points):
        raise Error(f"a grid maps the names of parameters to their values{example}")
    if not any(points):
        raise Error(f"the sweep has nothing to vary{example}")
    points = [{name: _plain(value) for name, value in point.items()} for point in points]
    seen: set[str] = set()
    for point in points:
        if (text := spelled(dict(sorted(point.items())))) in seen:
            raise Error(f"the sweep has the point {text} twice")
        seen.add(text)
    return points


def _values(name: str, given: Any) -> list[Any]:
    values = list(itertools.islice(given, MOST_POINTS + 1)) if _is_several(given) else [given]
    if not values:
        raise Error(f"the sweep has no value for {name}")
    return values


def _is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.generic) else value


def _check_count(count: int) -> None:
    if count > MOST_POINTS:
        raise Error(f"a sweep has at most {MOST_POINTS:,} points\n  try: fewer values")


def spelled(parameters: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in parameters.items())


def _source(family: Family) -> tuple[str | os.PathLike[str] | Factory, dict[str, Any]]:
    """What makes the devices, and the parameters that they share."""
    if not isinstance(family, VDevice):
        return family, {}
    if is_given_by_name(family, changed := changed_parameters(family)):
        return family.name, changed
    raise Error(
        f"cannot vary the device {family.name}, since the function that made it is not known\n"
        "  try: that function, or its file, in place of the device"
    )


def _device(
    source: str | os.PathLike[str] | Factory, parameters: dict[str, Any]
) -> VDevice | Failure:
    try:
        device = vdevice.get(source, **parameters)
    except ParameterError:
        raise
    except Exception as error:  # a user's function may refuse in any way
        return Failure.of(error)
    if not device.is_accelerator:
        raise Error(
            f"cannot sweep {device.name}: only accelerators are simulated\n"
            "  try: a target that is an accelerator, as `opsched devices` lists them"
        )
    return device
