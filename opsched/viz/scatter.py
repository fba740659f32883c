"""Draws designs as dots, with steps through those on the Pareto front."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from opsched.viz.drawing import COLOURS, Box, Chart, Drawing, Line, Text, text_width

_LEFT, _TOP, _WIDTH, _HEIGHT, _LINE = 70, 52, 720, 340, 18
_FRONT, _OTHER, _GRID, _FAINT = COLOURS[0], "#9aa5b1", "#e4e7eb", "#555555"
_MOST_NAMED = 24


@dataclass(frozen=True, slots=True)
class Dot:
    x: float
    y: float
    label: str
    on_front: bool


def is_wide(values: Sequence[float]) -> bool:
    """Whether they read better on a logarithmic axis."""
    return min(values) > 0 and max(values) >= 8 * min(values)


class _Axis:
    def __init__(self, values: Sequence[float]) -> None:
        self._logarithmic = is_wide(values)
        low, high = self._warped(min(values)), self._warped(max(values))
        margin = (high - low or abs(high) or 1) / 12
        self._low, self._span = low - margin, high - low + 2 * margin
        distinct = sorted(set(values))
        gaps = (self.share(b) - self.share(a) for a, b in pairwise(distinct))
        self.ticks = distinct if min(gaps, default=1) > 0.1 else self._round_numbers()

    def _warped(self, value: float) -> float:
        return math.log10(value) if self._logarithmic else value

    def share(self, value: float) -> float:
        """How far along it a value lies, from 0 to 1."""
        return (self._warped(value) - self._low) / self._span

    def _round_numbers(self) -> list[float]:
        if self._logarithmic:
            powers = range(math.floor(self._low), math.ceil(self._low + self._span))
            ticks = [n * 10.0**p for p in powers for n in ((1, 2, 5) if self._span < 4 else (1,))]
        else:
            unit = 10.0 ** math.floor(math.log10(self._span / 8))
            step = next(n * unit for n in (1, 2, 5, 10) if self._span / (n * unit) <= 8)
            ticks = [(math.ceil(self._low / step) + n) * step for n in range(9)]
        return [tick for tick in ticks if 0 <= self.share(tick) <= 1]


class Scatter(Chart):
    """The dots of the front are numbered from the left, and named below.

    Without `numbered`, every dot that has a label has it beside it. `legend` names the front.
    """

    def __init__(
        self,
        title: str,
        x_title: str,
        y_title: str,
        dots: Sequence[Dot],
        *,
        numbered: bool = True,
        legend: str = "the Pareto front of these two",
    ) -> None:
        self._title, self._x_title, self._y_title = title, x_title, y_title
        self._x, self._y = _Axis([dot.x for dot in dots]), _Axis([dot.y for dot in dots])
        front: dict[tuple[float, float], list[str]] = {}
        for dot in sorted((dot for dot in dots if dot.on_front), key=lambda dot: dot.x):
            front.setdefault(self._place(dot), []).append(dot.label)
        self.drawing = Drawing(_LEFT + _WIDTH + 30, _TOP + _HEIGHT + 46)
        self._draw_axes(legend)
        for x, y in (self._place(dot) for dot in dots if not dot.on_front):
            self.drawing.boxes.append(Box(x - 3, y - 3, 6, 6, _OTHER))
        for (x, y), (next_x, next_y) in pairwise(front):
            self.drawing.lines += [
                Line(x, y, next_x, y, _FRONT),
                Line(next_x, y, next_x, next_y, _FRONT),
            ]
        self.drawing.boxes += [Box(x - 4.5, y - 4.5, 9, 9, _FRONT) for x, y in front]
        if numbered:
            self._number(front)
        else:
            self._label(dots)

    def _label(self, dots: Sequence[Dot]) -> None:
        """A label that would cover an earlier one is left out."""
        taken: list[tuple[float, float, float]] = []
        for dot in (dot for dot in dots if dot.label):
            (x, y), width = self._place(dot), text_width(dot.label)
            left = min(x + 6, self.drawing.width - width)
            if all(abs(y - at) > 12 or left > b or left + width < a for a, b, at in taken):
                taken.append((left, left + width, y))
                colour = _FRONT if dot.on_front else _FAINT
                self.drawing.texts.append(Text(left, y - 12, dot.label, colour=colour))

    def _number(self, front: Mapping[tuple[float, float], Sequence[str]]) -> None:
        for n, ((x, y), (label, *equal)) in enumerate(list(front.items())[:_MOST_NAMED], 1):
            text = f"{n}: {label}" + f", and {len(equal)} more" * bool(equal)
            self.drawing.texts += [
                Text(x - 8, y + 9, str(n), "end", _FRONT),
                Text(_LEFT, self.drawing.height + 4, text),
            ]
            self.drawing.height += _LINE
            self.drawing.width = max(self.drawing.width, _LEFT + math.ceil(text_width(text)))

    def __repr__(self) -> str:
        return f"<Plot of {self._title}: {self._y_title} against {self._x_title}>"

    def _place(self, dot: Dot) -> tuple[float, float]:
        return _LEFT + _WIDTH * self._x.share(dot.x), _TOP + _HEIGHT * (1 - self._y.share(dot.y))

    def _draw_axes(self, legend: str) -> None:
        drawing, bottom = self.drawing, _TOP + _HEIGHT
        drawing.texts += [
            Text(_LEFT, 16, self._title),
            Text(_LEFT + _WIDTH, _TOP - 16, legend, "end", _FRONT),
            Text(14, _TOP - 16, self._y_title, colour=_FAINT),
            Text(_LEFT + _WIDTH / 2, bottom + 32, self._x_title, "middle", _FAINT),
        ]
        for tick in self._x.ticks:
            x = _LEFT + _WIDTH * self._x.share(tick)
            drawing.boxes.append(Box(x, _TOP, 1, _HEIGHT, _GRID))
            drawing.texts.append(Text(x, bottom + 12, _number(tick), "middle", _FAINT))
        for tick in self._y.ticks:
            y = bottom - _HEIGHT * self._y.share(tick)
            drawing.boxes.append(Box(_LEFT, y, _WIDTH, 1, _GRID))
            drawing.texts.append(Text(_LEFT - 8, y, _number(tick), "end", _FAINT))


def _number(value: float) -> str:
    for suffix, unit in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if abs(value) >= unit:
            return f"{value / unit:.4g}{suffix}"
    return f"{value:,.6g}"
