"""Finding the choices that the rules have for a block, and giving them values."""

from collections.abc import Mapping
from dataclasses import replace

from opsched.auto.choices import Choice, Space, noting_choices
from opsched.auto.rules import auto_schedule
from opsched.errors import RefusalError
from opsched.schedule.state import CHOOSE, PLACE, Pick, Schedule, Step, Value


def unscheduled(initial: Schedule, now: Schedule) -> Schedule:
    """A block as it was defined, with the place and the picks that it now has."""
    places = tuple(step for step in now.steps if step.primitive == PLACE)
    return replace(initial, device=now.device, steps=places, vpe=now.vpe, picks=now.picks)


def space_of(schedule: Schedule) -> Space:
    """Of a block whose stages have no steps."""
    with noting_choices() as space:
        auto_schedule(schedule, "search")
    return space


def with_picks(schedule: Schedule, values: Mapping[str, Value]) -> Schedule:
    """The rules pass over any that they do not come to, or do not allow."""
    parts = ((*name.rpartition(".")[::2], value) for name, value in sorted(values.items()))
    return replace(schedule, picks=tuple(Pick(*own) for own in parts))


def picks_of(schedule: Schedule) -> dict[str, Value]:
    return {f"{pick.stage}.{pick.parameter}": pick.value for pick in schedule.picks}


def choose(schedule: Schedule, values: Mapping[str, Value], line: str) -> Schedule:
    if not schedule.is_automatic:
        raise RefusalError("it has steps, so it is not automatic", "s.reset() first")
    _check_form(values)
    chosen = chosen_unchecked(schedule, values, line)
    wanted, space = picks_of(chosen), space_of(chosen)
    check_values(values, space.choices)
    for names, model in space.models.items():
        if (own := {n: wanted[n] for n in names if n in wanted}) and model(own) is None:
            listed = ", ".join(f"{name}={value!r}" for name, value in own.items())
            raise RefusalError(f"a tile with {listed} does not fit", "a smaller one")
    return chosen


def chosen_unchecked(schedule: Schedule, values: Mapping[str, Value], line: str) -> Schedule:
    step = Step(CHOOSE, None, (dict(values),), {}, None, line)
    return replace(
        with_picks(schedule, {**picks_of(schedule), **values}), steps=(*schedule.steps, step)
    )


def _check_form(values: object) -> None:
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise RefusalError(f"{values!r} is no dict by name", "names from choices()")


def check_values(values: Mapping[str, Value], choices: Mapping[str, Choice]) -> None:
    _check_form(values)
    for name, value in values.items():
        if name not in choices:
            raise RefusalError(f"it has no choice {name!r}", ", ".join(choices) or "other steps")
        if value not in (options := choices[name].options):
            raise RefusalError(f"{name} cannot be {value!r}", ", ".join(map(repr, options)))
