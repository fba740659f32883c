"""Draws each op-block's multiply-adds a cycle against its multiply-adds a byte of DRAM traffic."""

import math
from collections.abc import Sequence
from itertools import cycle

from opsched.errors import UnsupportedError
from opsched.sim.accounts import BlockCost
from opsched.viz.drawing import COLOURS, Box, Chart, Drawing, Line, Text, text_width

_LEFT, _TOP, _WIDTH, _HEIGHT, _LINE = 70, 52, 720, 380, 20
_LONGEST_NAME = 28


class Roofline(Chart):
    """The roofs are `peak` multiply-adds and `bandwidth` bytes a cycle."""

    def __init__(
        self, title: str, blocks: Sequence[BlockCost], peak: float, bandwidth: float
    ) -> None:
        shown = [block for block in blocks if block.macs and block.dram_bytes and block.cycles]
        if not shown:
            raise UnsupportedError(
                f"cannot draw a roofline of {title}: no op-block has multiply-adds on the device\n"
                "  try: the timeline, or the table of blocks"
            )
        self._title = title
        points = [(block.macs / block.dram_bytes, block.macs / block.cycles) for block in shown]
        xs, ys = zip(*points, (peak / bandwidth, peak), strict=True)
        self._xs, self._ys = _powers(min(xs) / 2, max(xs) * 2), _powers(min(ys) / 1.5, peak * 1.2)
        self.drawing = Drawing(_LEFT + _WIDTH + 30, _TOP + _HEIGHT + 4 * _LINE + 10)
        self._draw_axes()
        self._draw_roofs(peak, bandwidth)
        self._draw_blocks(shown, points, left_out=len(blocks) - len(shown))

    def __repr__(self) -> str:
        return f"<Roofline of {self._title}>"

    def _place(self, x: float, y: float) -> tuple[float, float]:
        across = (math.log2(x) - self._xs[0]) / (len(self._xs) - 1)
        up = (math.log2(y) - self._ys[0]) / (len(self._ys) - 1)
        return _LEFT + _WIDTH * across, _TOP + _HEIGHT * (1 - up)

    def _draw_axes(self) -> None:
        drawing, bottom = self.drawing, _TOP + _HEIGHT
        drawing.texts += [
            Text(_LEFT, 16, f"{self._title}: modelled roofline"),
            Text(14, _TOP - 16, "multiply-adds a cycle", colour="#555555"),
            Text(_LEFT + _WIDTH / 2, bottom + 32, "multiply-adds a DRAM byte", "middle", "#555555"),
        ]
        for power in self._xs[:: len(self._xs) // 14 + 1]:
            x, _ = self._place(2.0**power, 1)
            drawing.boxes.append(Box(x, _TOP, 1, _HEIGHT, "#e4e7eb"))
            drawing.texts.append(Text(x, bottom + 12, _number(2.0**power), "middle", "#555555"))
        for power in self._ys:
            _, y = self._place(1, 2.0**power)
            drawing.boxes.append(Box(_LEFT, y, _WIDTH, 1, "#e4e7eb"))
            drawing.texts.append(Text(_LEFT - 8, y, _number(2.0**power), "end", "#555555"))

    def _draw_roofs(self, peak: float, bandwidth: float) -> None:
        least = max(2.0 ** self._xs[0], 2.0 ** self._ys[0] / bandwidth)
        foot, ridge = self._place(least, least * bandwidth), self._place(peak / bandwidth, peak)
        end = (_LEFT + _WIDTH, ridge[1])
        self._roof = Box(*ridge, end[0] - ridge[0], 1, "")
        self.drawing.lines += [Line(*foot, *ridge, "#3e4c59"), Line(*ridge, *end, "#3e4c59")]
        roofs = f"roofs: {_number(bandwidth)} DRAM bytes and {_number(peak)} multiply-adds a cycle"
        self.drawing.texts.append(Text(end[0], _TOP - 16, roofs, "end"))

    def _draw_blocks(
        self, blocks: Sequence[BlockCost], points: Sequence[tuple[float, float]], left_out: int
    ) -> None:
        drawing, total = self.drawing, sum(block.cycles for block in blocks)
        colours = dict(zip(dict.fromkeys(block.bound for block in blocks), cycle(COLOURS)))
        dots = [(block, *self._place(*point)) for block, point in zip(blocks, points, strict=True)]
        taken = [self._roof]
        for block, x, y in sorted(dots, key=lambda dot: -dot[0].cycles):
            side = 6 + 10 * math.sqrt(block.cycles / total)
            taken.append(Box(x - side / 2, y - side / 2, side, side, colours[block.bound]))
            drawing.boxes += [Box(x - side / 2 - 1, y - side / 2 - 1, side + 2, side + 2, "white")]
            drawing.boxes.append(taken[-1])
        # The slowest are named first, where there is room, and equal ones only once.
        slowest = sorted(dots, key=lambda dot: dot[2])
        for (x, y), block in reversed({(x, y): block for block, x, y in slowest}.items()):
            self._name(block, x, y, taken)
        x, y = _LEFT, _TOP + _HEIGHT + 54
        for bound, colour in colours.items():
            drawing.boxes.append(Box(x, y - 5, 10, 10, colour))
            drawing.texts.append(Text(x + 16, y, f"bound by {bound}"))
            x += 30 + math.ceil(text_width(f"bound by {bound}"))
        note = "A larger square takes more cycles."
        note += f" Op-blocks with no multiply-adds on the device: {left_out}." * bool(left_out)
        drawing.texts.append(Text(_LEFT, y + _LINE, note, colour="#555555"))

    def _name(self, block: BlockCost, x: float, y: float, taken: list[Box]) -> None:
        for name in (f"#{block.number} {block.name[-_LONGEST_NAME:]}", f"#{block.number}"):
            width = text_width(name)
            for left, text in (
                (x + 10, Text(x + 10, y, name)),
                (x - 10 - width, Text(x - 10, y, name, "end")),
            ):
                place = Box(left, y - 7, width, 14, "")
                if _LEFT <= left <= _LEFT + _WIDTH - width and not any(
                    _meet(place, b) for b in taken
                ):
                    taken.append(place)
                    self.drawing.texts.append(text)
                    return


def _powers(least: float, most: float) -> range:
    """The exponents of the powers of two that span these."""
    low = math.floor(math.log2(least))
    return range(low, max(math.ceil(math.log2(most)), low + 1) + 1)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _meet(a: Box, b: Box) -> bool:
    across = a.x < b.x + b.width and b.x < a.x + a.width
    return across and a.y < b.y + b.height and b.y < a.y + a.height
