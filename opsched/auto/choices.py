"""The parameters that rules open to users and to search, and how to learn which a block has."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, get_args

from opsched.schedule.state import Value

Level = Literal["algorithm", "operator", "kernel", "instruction"]
LEVELS: tuple[Level, ...] = get_args(Level)


@dataclass(frozen=True, slots=True)
class Choice:
    """A parameter of a `strategy`, which is the name of a rule. Numbers are in rising order."""

    name: str
    level: Level
    strategy: str
    default: Value
    options: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class Forecast:
    """What a rule's cost model expects. Only ratios between two of one model mean anything."""

    latency: float
    energy: float = 1.0
    memory: float = 1.0


Model = Callable[[Mapping[str, Value]], Forecast | None]
"""Takes values by the choices' names, and gives None if they cannot work."""


@dataclass(slots=True)
class Space:
    """The choices that the rules met in one run.

    Another value for one of `modelled` changes only what `models` say. Any other choice may bring
    other choices with it.
    """

    choices: dict[str, Choice] = field(default_factory=dict)
    models: dict[tuple[str, ...], Model] = field(default_factory=dict)

    @property
    def modelled(self) -> set[str]:
        return {name for names in self.models for name in names}

    def add(self, name: str, level: Level, strategy: str, default: Value, options: object) -> None:
        """`options` are any iterable. A parameter with only one value is no choice."""
        values = list(dict.fromkeys((*options, default)))  # type: ignore[misc]
        if all(type(value) is int for value in values):
            values.sort()
        if len(values) > 1:
            self.choices[name] = Choice(name, level, strategy, default, tuple(values))


_space: ContextVar[Space | None] = ContextVar("space", default=None)


def open_space() -> Space | None:
    """None unless someone asks, so that an ordinary compile works out no options."""
    return _space.get()


@contextmanager
def noting_choices() -> Iterator[Space]:
    token = _space.set(space := Space())
    try:
        yield space
    finally:
        _space.reset(token)
