"""Draws what the host and each unit did when, in a picture whose size is bounded."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle, groupby
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from opsched.errors import Error
from opsched.sim.accounts import BlockCost
from opsched.sim.lanes import HOST_LABELS, Lane
from opsched.viz.drawing import COLOURS, Box, Chart, Drawing, Text, text_width

_PLOT_WIDTH, _LANE_HEIGHT, _LANE_PITCH, _TOP, _MARGIN, _LINE = 800, 28, 36, 52, 14, 20
_MOST_SPANS = 300
"""In a lane that is drawn span by span. A fuller one shows how busy it is in each column."""
_COLUMNS = 200
_STRIP_PITCH, _STRIP_COLOURS = 24, ("#dde6f2", "#bccde3")

_HOST_COLOURS = ("#9aa5b1", "#e3c9a8", "#3e4c59")


class Timeline(Chart):
    """Cycles from `start` to `stop`. It draws itself in a notebook."""

    def __init__(
        self,
        title: str,
        lanes_within: Callable[[float, float], Sequence[Lane]],
        start: float,
        stop: float,
        blocks: Sequence[BlockCost] = (),
    ) -> None:
        if (
            not all(isinstance(end, Real) for end in (start, stop))
            or not 0 <= start < stop < math.inf
        ):
            raise Error(
                f"a timeline needs cycles with 0 <= start < stop, not {start!r} and {stop!r}"
            )
        self._title, self._start, self._stop = title, math.floor(start), math.ceil(stop)
        lanes = lanes_within(self._start, self._stop)
        self._left = 2 * _MARGIN + max(
            text_width(name) for name in ("block", *(n.name for n in lanes))
        )
        self.drawing = self._draw(lanes, blocks if len(blocks) > 1 else ())

    def __repr__(self) -> str:
        return f"<Timeline of {self._title}, cycles {self._start:,} to {self._stop:,}>"

    def _x(self, time: float) -> float:
        share = (time - self._start) / (self._stop - self._start)
        return self._left + _PLOT_WIDTH * min(max(share, 0), 1)

    def _draw(self, lanes: Sequence[Lane], blocks: Sequence[BlockCost]) -> Drawing:
        vpes = sorted({block.vpe for block in blocks})
        first = _TOP + _STRIP_PITCH * len(vpes)
        right, bottom = self._left + _PLOT_WIDTH, first + _LANE_PITCH * len(lanes)
        drawing = Drawing(math.ceil(right + 60), 0)
        drawing.texts += [
            Text(
                self._left, 16, f"{self._title}: modelled cycles {self._start:,} to {self._stop:,}"
            ),
            Text(right + 46, _TOP - 14, "busy", "end"),
        ]
        for tick in _ticks(self._start, self._stop):
            drawing.boxes.append(Box(self._x(tick), _TOP - 5, 1, bottom - _TOP + 2, "#cccccc"))
            if self._x(tick) + text_width(f"{tick:,}") / 2 < right + 12:  # clear of the heading
                number = Text(self._x(tick), _TOP - 14, f"{tick:,}", "middle", "#555555")
                drawing.texts.append(number)

        for n, vpe in enumerate(vpes):
            own = [block for block in blocks if block.vpe == vpe]
            self._draw_blocks(drawing, own, _TOP + n * _STRIP_PITCH)
        labels = dict.fromkeys(label for lane in lanes if not lane.is_host for label in lane.labels)
        host = dict(zip(HOST_LABELS, _HOST_COLOURS, strict=True))
        units = dict(zip(labels, cycle(COLOURS)))
        legend: dict[tuple[str, str], None] = {}
        dense = False
        for n, lane in enumerate(lanes):
            top, colours = first + n * _LANE_PITCH, host if lane.is_host else units
            shares = self._shares(lane)
            legend |= {(label, colours[label]): None for label in shares}
            drawing.boxes.append(Box(self._left, top, _PLOT_WIDTH, _LANE_HEIGHT, "#f3f4f6"))
            inside = np.flatnonzero((lane.ends > self._start) & (lane.starts < self._stop))
            if len(inside) <= _MOST_SPANS:
                self._draw_spans(drawing, lane, inside, top, colours)
            else:
                drawing.boxes += self._columns(shares, top, colours)
                dense = True
            # A host that waits at a fence is not busy.
            idle = "fence" if lane.is_host else None
            busy = sum(s.mean() for label, s in shares.items() if label != idle)
            middle = top + _LANE_HEIGHT / 2
            drawing.texts.append(Text(self._left - _MARGIN, middle, lane.name, "end"))
            drawing.texts.append(Text(right + 46, middle, f"{busy:.0%}", "end"))

        x, y = self._left, bottom + _LINE / 2
        for label, colour in legend:
            if x > self._left and x + 16 + text_width(label) > right:
                x, y = self._left, y + _LINE
            drawing.boxes.append(Box(x, y - 5, 10, 10, colour))
            drawing.texts.append(Text(x + 16, y, label))
            x += 30 + text_width(label)
        if dense:
            y += _LINE
            note = "Where spans are too many to draw, height is the share of the time they take."
            drawing.texts.append(Text(self._left, y, note, colour="#555555"))
        drawing.height = math.ceil(y + _LINE)
        return drawing

    def _draw_blocks(self, drawing: Drawing, blocks: Sequence[BlockCost], top: int) -> None:
        """A strip with each one's name where it fits, or else its number."""
        height = _STRIP_PITCH - 6
        drawing.texts.append(Text(self._left - _MARGIN, top + height / 2, "block", "end"))
        for n, block in enumerate(blocks):
            left = self._x(block.start)
            if (width := self._x(block.start + block.cycles) - left) < 0.5:
                continue
            drawing.boxes.append(Box(left, top, width, height, _STRIP_COLOURS[n % 2]))
            labels = (f"#{block.number} {block.name}", str(block.number))
            if label := next((text for text in labels if text_width(text) < width), None):
                drawing.texts.append(Text(left + width / 2, top + height / 2, label, "middle"))

    def _shares(self, lane: Lane) -> dict[str, NDArray[np.float64]]:
        """For each label that is in view, the part of each column's time that its spans cover."""
        edges = np.linspace(self._start, self._stop, _COLUMNS + 1)
        shares = {}
        for kind, label in enumerate(lane.labels):
            chosen = (lane.kinds == kind) & (lane.ends > self._start) & (lane.starts < self._stop)
            if chosen.any():
                starts, ends = lane.starts[chosen], lane.ends[chosen]
                covered = np.cumsum(ends - starts)
                times = np.column_stack((starts, ends)).ravel()
                totals = np.column_stack((covered - (ends - starts), covered)).ravel()
                shares[label] = np.diff(np.interp(edges, times, totals)) / np.diff(edges)
        return shares

    def _draw_spans(
        self,
        drawing: Drawing,
        lane: Lane,
        spans: NDArray[np.intp],
        top: int,
        colours: Mapping[str, str],
    ) -> None:
        for n in spans:
            label, left = lane.labels[lane.kinds[n]], self._x(lane.starts[n])
            width = self._x(lane.ends[n]) - left
            # A gap sets neighbours apart, and the shortest span stays visible.
            drawn = width - 1 if width > 3 else max(width, 0.5)
            drawing.boxes.append(Box(left, top, drawn, _LANE_HEIGHT, colours[label]))
            if width > text_width(label) + 12:
                ink = "#222222" if colours[label] in _HOST_COLOURS[:2] else "#ffffff"
                drawing.texts.append(
                    Text(left + width / 2, top + _LANE_HEIGHT / 2, label, "middle", ink)
                )

    def _columns(
        self, shares: Mapping[str, NDArray[np.float64]], top: int, colours: Mapping[str, str]
    ) -> Iterator[Box]:
        """Stacked bars, in half pixels, with equal neighbours merged."""
        width = _PLOT_WIDTH / _COLUMNS
        stacked = np.cumsum([np.zeros(_COLUMNS), *shares.values()], axis=0)
        levels = (np.rint(2 * _LANE_HEIGHT * stacked) / 2).tolist()
        for label, lower, upper in zip(shares, levels, levels[1:], strict=False):
            x = self._left
            for (low, high), run in groupby(zip(lower, upper, strict=True)):
                length = width * len(list(run))
                if high > low:
                    yield Box(x, top + _LANE_HEIGHT - high, length, high - low, colours[label])
                x += length


def _ticks(start: int, stop: int) -> range:
    """At most eight round numbers."""
    least = max((stop - start) / 7, 1)
    power = 10 ** math.floor(math.log10(least))
    step = next(power * n for n in (1, 2, 5, 10) if power * n >= least)
    return range(-(-start // step) * step, stop + 1, step)
