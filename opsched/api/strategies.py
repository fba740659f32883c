"""Giving an op-block the schedule at one point of a search space: the rules', or a user's own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opsched.api.schedule import OpSchedule
from opsched.auto.choices import LEVELS, Level, Space
from opsched.auto.picking import chosen_unchecked, picks_of, unscheduled
from opsched.errors import ScheduleError
from opsched.graph.links import with_new_stem
from opsched.schedule.state import Value

Strategy = Callable[[OpSchedule, Callable[..., Any]], object]
"""Schedules a block, and gets each parameter from `choose(name, options, level="kernel")`.

It returns False, or raises ScheduleError, for a block that it is not meant for.
"""

Point = Mapping[str, Value]
"""Values of choices, by name. Those that it lacks have their defaults."""

STRATEGY, RULES, GIVEN = "strategy", "rules", "given"
"""The choice of who schedules a block: the rules, the steps that it has, or a user's strategy."""


def by_name(strategies: Iterable[Strategy]) -> dict[str, Strategy]:
    named: dict[str, Strategy] = {}
    for strategy in strategies:
        name = getattr(strategy, "__name__", "")
        if not callable(strategy) or not name.isidentifier() or name in (*named, RULES, GIVEN):
            raise ScheduleError(
                f"a strategy is a function with a name of its own, not {strategy!r}"
            )
        named[name] = strategy
    return named


def point_of(handle: OpSchedule) -> Point:
    """Where a block is now."""
    return picks_of(handle.state) if handle.state.is_automatic else {STRATEGY: GIVEN}


def move_to(handle: OpSchedule, point: Point, strategies: Mapping[str, Strategy]) -> Space:
    """Returns the choices that a user's strategy came to. The block keeps its place."""
    name, space = str(point.get(STRATEGY, RULES)), Space()
    if name == GIVEN:
        return space
    start = replace(unscheduled(handle.initial, handle.state), picks=())
    if name == RULES:
        handle.state = chosen_unchecked(start, point, "search") if point else start
        return space
    if name not in strategies:
        raise ScheduleError(
            f"a schedule was found by your strategy {name}\n"
            f"  try: mod.tuned(store, strategies=[{name}])"
        )

    def choose(parameter: str, options: Iterable[Value], level: Level = "kernel") -> Value:
        values, full = list(options), f"{name}.{parameter}"
        if not values or not all(isinstance(v, Value) for v in values) or level not in LEVELS:
            raise TypeError(
                f"{full} needs options that are integers, strings or bools, and one of the levels "
                f"{', '.join(LEVELS)}"
            )
        space.add(full, level, name, values[0], values)
        return next((value for value in values if value == point.get(full)), values[0])

    handle.state = start
    if strategies[name](handle, choose) is False:
        raise ScheduleError(f"the strategy {name} is not for this op-block")
    return space


def renamed(point: Point, old: Sequence[str], new: Sequence[str]) -> Point:
    """For an equal block, whose stages have other ids. A choice's name starts with its stage's."""
    if point.get(STRATEGY, RULES) != RULES:
        return point
    names = dict(zip(old, new, strict=True))
    parts = ((*name.rpartition(".")[::2], value) for name, value in point.items())
    return {
        f"{with_new_stem(names, stage)}.{parameter}": value for stage, parameter, value in parts
    }
