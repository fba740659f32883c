"""The points of one op-block's search space, and what the rules' cost models say of them."""

import random
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from opsched.api.strategies import GIVEN, RULES, STRATEGY, Point
from opsched.auto.choices import LEVELS, Choice, Level, Space
from opsched.auto.picking import space_of, with_picks
from opsched.errors import ScheduleError
from opsched.schedule.state import Schedule, Value
from opsched.tune.search.objectives import Vector

Key = tuple[tuple[str, Value], ...]

_DOUBT = 0.08
"""What is expected of leaving a default that no model speaks of, as the log of a cost."""


def key_of(point: Point) -> Key:
    return tuple(sorted(point.items()))


def is_ordered(choice: Choice) -> bool:
    return len(choice.options) > 2 and all(type(option) is int for option in choice.options)


def _position(choice: Choice, value: Any) -> int:
    """A number that only another branch offers is placed beside the nearest."""
    if value in choice.options:
        return choice.options.index(value)
    return min(bisect(choice.options, value), len(choice.options) - 1) if is_ordered(choice) else 0


class BlockSpace:
    """`own` has the choices of each user's strategy that applies to the block.

    A point is settled if it has only choices that it comes to, and none at its default.
    `choices` has all that are known so far, and grows as points lead to others.
    """

    def __init__(self, block: Schedule, own: Mapping[str, Sequence[Choice]]) -> None:
        self._block = block
        self._spaces: dict[Key, Space | None] = {((STRATEGY, GIVEN),): Space()}
        self.choices: dict[str, Choice] = {}
        self._modelled: set[str] = set()
        self._forecasts: dict[Key, Vector | None] = {}
        self._who = Choice(STRATEGY, "algorithm", RULES, RULES, (RULES, *own)) if own else None
        for name, choices in own.items():
            space = Space({choice.name: choice for choice in choices})
            self._spaces[((STRATEGY, name),)] = self._noted(space)
        root = self._space({})
        for choice in [*root.choices.values()] if root else ():
            for option in choice.options if choice.level == "algorithm" else ():
                self._space({choice.name: option})

    def _noted(self, space: Space) -> Space:
        if self._who is not None:
            space.choices[STRATEGY] = self._who
        self.choices |= {n: c for n, c in space.choices.items() if n not in self.choices}
        self._modelled |= space.modelled
        return space

    def _branch(self, point: Point) -> Key:
        if (who := point.get(STRATEGY, RULES)) != RULES:
            return ((STRATEGY, who),)
        root = self._spaces.get(()) or Space()
        known = (n for n in point if n not in self._modelled and n != STRATEGY)
        moved = (n for n in known if n not in root.choices or point[n] != root.choices[n].default)
        return key_of({name: point[name] for name in moved})

    def _space(self, point: Point) -> Space | None:
        """It runs the rules once for each branch. None if they refuse."""
        if (branch := self._branch(point)) not in self._spaces:
            try:
                self._spaces[branch] = self._noted(space_of(with_picks(self._block, dict(branch))))
            except ScheduleError:
                self._spaces[branch] = None
        return self._spaces[branch]

    def nearest(self, point: Point) -> Space:
        """A branch that is already known, with as many of the point's picks as any has."""
        if space := self._spaces.get(branch := self._branch(point)):
            return space
        inside = [own for own, space in self._spaces.items() if space and {*own} <= {*branch}]
        return self._spaces[max(inside, key=len)] or Space() if inside else Space()

    def settled(self, point: Point, *, roughly: bool = False) -> Point | None:
        """None if it cannot work. `roughly`, no rule is run to learn of a new branch."""
        space = self.nearest(point) if roughly else self._space(point)
        if space is None:
            return None
        met = (
            (space.choices[name], point[name]) for name in sorted(point) if name in space.choices
        )
        own = {c.name: value for c, value in met if value != c.default and value in c.options}
        return None if self.forecast(own) is None else own

    def forecast(self, point: Point) -> Vector | None:
        """The logs of its costs over those of its branch's defaults. None if it cannot work."""
        if (key := key_of(point)) not in self._forecasts:
            self._forecasts[key] = self._forecast(point)
        return self._forecasts[key]

    def _forecast(self, point: Point) -> Vector | None:
        space, first, now = self.nearest(point), np.zeros(3), np.zeros(3)
        for model in space.models.values():
            if (own := model(point)) is None:
                return None
            default = model({}) or own
            first += (default.latency, default.energy, default.memory)
            now += (own.latency, own.energy, own.memory)
        doubted = sum(name not in self._modelled for name in point)
        logs: Vector = np.log((now + 1e-9) / (first + 1e-9))
        logs[0] += _DOUBT * doubted
        return logs

    def positions(self, point: Point, names: Sequence[str]) -> list[int]:
        """Of its values among these choices' options."""
        own = self.choices | self.nearest(point).choices
        return [_position(self.choices[name], point.get(name, own[name].default)) for name in names]

    def level(self, before: Point, after: Point) -> Level:
        """The outermost at which two points differ."""
        names = (n for n in {*before, *after} if before.get(n) != after.get(n))
        levels = (self.choices[n].level if n in self.choices else "kernel" for n in names)
        return min(levels, key=LEVELS.index, default="kernel")

    def neighbour(self, point: Point, rng: random.Random) -> Point:
        """With a few choices changed, and numbers mostly by one step."""
        moved = {} if point.get(STRATEGY) == GIVEN else dict(point)
        choices = list(self.nearest(moved).choices.values())
        for choice in rng.sample(choices, min(rng.choice((1, 1, 2, 2, 3)), len(choices))):
            options = choice.options
            value = moved.get(choice.name, choice.default)
            at = options.index(value) if value in options else 0
            others = [n for n in range(len(options)) if n != at]
            odds = [1 / (n - at) ** 2 if is_ordered(choice) else 1 for n in others]
            moved[choice.name] = options[rng.choices(others, odds)[0]]
        return moved

    def anywhere(self, rng: random.Random) -> Point:
        return {name: rng.choice(choice.options) for name, choice in self.choices.items()}

    def points(self) -> Iterator[Point]:
        """Each that can work, once."""
        seen, choices = set[Key](), dict(self.choices)
        for values in product(*(choice.options for choice in choices.values())):
            point = self.settled(dict(zip(choices, values, strict=True)))
            if point is not None and key_of(point) not in seen:
                seen.add(key_of(point))
                yield point
