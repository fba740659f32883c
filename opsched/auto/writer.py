"""Writing a schedule with the public primitives, one recorded step at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from opsched.auto.choices import Forecast, Level, open_space
from opsched.dsl.index import Axis, Index, Var
from opsched.dsl.index_map import IndexMap
from opsched.errors import ScheduleError
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule, Value
from opsched.schedule.steps import apply_step

_Value = TypeVar("_Value", bound=Value)
_Record = TypeVar("_Record")

Options = Mapping[str, tuple[Level, Iterable[Value]]]


class Writer:
    """`line` is where the user asked for the automatic schedule."""

    def __init__(self, schedule: Schedule, line: str) -> None:
        self.schedule, self.line = schedule, line
        self.processor = schedule.device.processor

    def __getitem__(self, symid: str) -> Stage:
        return self.schedule.by_id[symid]

    def choose(
        self,
        symid: str,
        parameter: str,
        level: Level,
        strategy: str,
        default: _Value,
        options: Callable[[], Iterable[_Value]] | None = None,
    ) -> _Value:
        """The value that was picked for a parameter, or else the default.

        `options` gives its values, and only when they are needed. Without it they are both bools.
        """
        space, picked = open_space(), self._picked(symid).get(parameter)
        if space is None and picked is None:
            return default
        values: list[Any] = [False, True] if options is None else list(options())
        if space is not None:
            space.add(f"{symid}.{parameter}", level, strategy, default, values)
        return next((value for value in values if value == picked), default)

    def opened(
        self,
        symid: str,
        strategy: str,
        default: _Record,
        options: Callable[[], Options],
        model: Callable[[_Record], Forecast | None],
    ) -> _Record:
        """A dataclass with the picks for the fields that `options` has, if the model allows them.

        No value of these may change which other choices the rules come to.
        """
        space, picked = open_space(), self._picked(symid)
        if space is None and not picked:
            return default
        record: Any = default
        fields = {name: (level, [*values]) for name, (level, values) in options().items()}
        names = {f"{symid}.{name}": name for name in fields}

        def forecast(values: Mapping[str, Value]) -> Forecast | None:
            return model(replace(record, **{names[n]: v for n, v in values.items() if n in names}))

        if space is not None:
            space.models[tuple(names)] = forecast
            for full, name in names.items():
                space.add(full, fields[name][0], strategy, getattr(record, name), fields[name][1])
        own = {n: v for n, v in picked.items() if n in fields and v in fields[n][1]}
        chosen: _Record = replace(record, **own)
        return chosen if own and model(chosen) else default

    def _picked(self, symid: str) -> dict[str, Value]:
        return {pick.parameter: pick.value for pick in self.schedule.picks if pick.stage == symid}

    def apply(self, primitive: str, symid: str, *arguments: object, **keywords: object) -> Any:
        self.schedule, made = apply_step(
            self.schedule, primitive, symid, self.line, *arguments, **keywords
        )
        return made

    def add(self, primitive: str, symid: str, *arguments: object, **keywords: object) -> str:
        """Applies a primitive that adds a stage, and returns that stage's id."""
        made = self.apply(primitive, symid, *arguments, **keywords)
        return self.schedule.producers[made[0] if isinstance(made, tuple) else made].id

    def split(self, symid: str, axis: Axis, factor: int) -> tuple[Axis, Axis]:
        outer, inner = self.apply("split", symid, axis, factor=factor)
        return outer, inner

    def fuse(self, symid: str, axes: Sequence[Axis]) -> Axis:
        fused: Axis = self.apply("fuse", symid, *axes)[0] if len(axes) > 1 else axes[0]
        return fused

    def order(self, symid: str, axes: Sequence[Axis]) -> None:
        """Makes these the innermost loops, in this order."""
        leaves, moved = self[symid].leaves, set(axes)
        wanted = [*(axis for axis in leaves if axis not in moved), *axes]
        first = next((n for n, axis in enumerate(wanted) if axis is not leaves[n]), None)
        if first is not None:
            self.apply("reorder", symid, *wanted[first:])

    def lay_out(
        self, symid: str, places: Callable[[list[Var]], Sequence[Index]], **keywords: object
    ) -> tuple[Axis, ...]:
        """`transform_layout`, by a function of a list of indices."""
        axes = self[symid].definition.axes
        sources = [Var(axis.name, 0) for axis in axes]
        index_map = IndexMap(tuple(sources), tuple(places(sources)))
        if index_map.targets != index_map.sources:
            axes = self.apply("transform_layout", symid, index_map, **keywords)
        return axes

    @contextmanager
    def if_allowed(self) -> Iterator[None]:
        """Takes back the steps made inside, if one of them is refused."""
        before = self.schedule
        try:
            yield
        except ScheduleError:
            self.schedule = before
