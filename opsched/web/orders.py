"""What the page asks for: a model, a target and a search's options, all as checked data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from opsched import vdevice, workloads
from opsched.errors import Error
from opsched.tune.search.methods import checked_algorithms
from opsched.tune.search.objectives import Weights, checked_objectives
from opsched.tune.search.optimizing import check_limits

Source = Literal["onnx", "text", "workload"]


class _Query(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: Source = "onnx"
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=255)] = "model"
    target: str = "cpu"
    objectives: str = ""
    weights: str = ""
    algorithms: str = ""
    sizes: str = ""
    budget: int = 100
    seed: int = 0
    time_limit: float | None = None


@dataclass(frozen=True, slots=True)
class Order:
    """`name` is a workload's, or else only a title. Neither it nor `target` is ever a path."""

    source: Source
    name: str
    target: str
    objectives: list[str] | None
    weights: Weights
    algorithms: tuple[str, ...]
    sizes: dict[str, int]
    budget: int
    seed: int
    time_limit: float | None


def read_order(parameters: Mapping[str, str]) -> Order:
    given = {name: text for name, text in parameters.items() if text and name != "token"}
    try:
        query = msgspec.convert(given, _Query, strict=False)
    except msgspec.ValidationError as error:
        raise Error(f"a bad option: {error}") from None
    if query.target not in vdevice.names():
        raise Error(f"{query.target!r} is no target\n  try: {', '.join(vdevice.names())}")
    objectives, weights = _listed(query.objectives), _weights(query.weights)
    checked_objectives(objectives, weights, vdevice.get(query.target))
    check_limits(query.budget, query.seed, query.time_limit, None, None)
    sizes = dict(map(_size, _listed(query.sizes) or ()))
    if query.source == "workload":
        known = workloads.sizes(query.name)
        for name in sizes.keys() - known.keys():
            raise Error(f"{query.name} has no size {name!r}; it has {', '.join(known)}")
    algorithms = checked_algorithms(_listed(query.algorithms))
    goals = query.target, objectives, weights, algorithms
    return Order(
        query.source, query.name, *goals, sizes, query.budget, query.seed, query.time_limit
    )


def _listed(text: str) -> list[str] | None:
    return [part.strip() for part in text.split(",") if part.strip()] or None


def _weights(text: str) -> Weights:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        return text or None


def _size(text: str) -> tuple[str, int]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name or not re.fullmatch(r"[1-9][0-9]{0,9}", value):
        raise Error(f"{text!r} is not a name with a positive size\n  try: batch=1, tokens=128")
    return name, int(value)
