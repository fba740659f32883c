"""A picture made of boxes, lines and text, as SVG or PNG."""

import io
import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw, ImageFont

from opsched.errors import UnsupportedError
from opsched.runtime.atomic import save_file

FONT_SIZE = 12
_PNG_SCALE = 2

COLOURS = (
    *("#2f6fb5", "#e07b24", "#3a9a5c", "#c8434b", "#8560b5", "#1f9e9e"),
    *("#b5952f", "#cf62a0", "#7a5546", "#6f9bd8", "#7d8f2b", "#4b3f8f"),
)

Anchor = Literal["start", "middle", "end"]


@dataclass(frozen=True, slots=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    colour: str


@dataclass(frozen=True, slots=True)
class Line:
    x1: float
    y1: float
    x2: float
    y2: float
    colour: str


@dataclass(frozen=True, slots=True)
class Text:
    """`y` is the middle of the line."""

    x: float
    y: float
    text: str
    anchor: Anchor = "start"
    colour: str = "#222222"

    @property
    def visible(self) -> str:
        """XML cannot hold control characters, even escaped."""
        return "".join(c if c.isprintable() else "?" for c in self.text)


def text_width(text: str) -> float:
    """An estimate, since a viewer of SVG chooses its own font."""
    return 0.6 * FONT_SIZE * len(text)


@dataclass(slots=True)
class Drawing:
    """Text lies above lines and lines above boxes. Later boxes lie above earlier ones."""

    width: int
    height: int
    boxes: list[Box] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)

    def svg(self) -> str:
        opening = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self.width}" height="{self.height}" '
            f'viewBox="0 0 {self.width} {self.height}" font-family="sans-serif" '
            f'font-size="{FONT_SIZE}">'
        )
        lines = [opening, '<rect width="100%" height="100%" fill="white"/>']
        lines += [
            f'<path d="M{b.x:.1f} {b.y:.1f}h{b.width:.1f}v{b.height:.1f}h-{b.width:.1f}" '
            f'fill="{b.colour}"/>'
            for b in self.boxes
        ]
        lines += [
            f'<path d="M{n.x1:.1f} {n.y1:.1f}L{n.x2:.1f} {n.y2:.1f}" stroke="{n.colour}"/>'
            for n in self.lines
        ]
        lines += [
            f'<text x="{t.x:.1f}" y="{t.y + 0.35 * FONT_SIZE:.1f}" text-anchor="{t.anchor}" '
            f'fill="{t.colour}">{escape(t.visible)}</text>'
            for t in self.texts
        ]
        return "\n".join([*lines, "</svg>\n"])

    def png(self) -> bytes:
        scale = _PNG_SCALE
        image = Image.new("RGB", (scale * self.width, scale * self.height), "white")
        draw, font = ImageDraw.Draw(image), ImageFont.load_default(scale * FONT_SIZE)
        for box in self.boxes:
            edges = (box.x, box.y, box.x + box.width, box.y + box.height)
            left, top, right, bottom = (round(scale * edge) for edge in edges)
            draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), box.colour)
        for line in self.lines:
            ends = (line.x1, line.y1, line.x2, line.y2)
            draw.line([scale * end for end in ends], line.colour, scale)
        for text in self.texts:
            anchor = {"start": "lm", "middle": "mm", "end": "rm"}[text.anchor]
            draw.text((scale * text.x, scale * text.y), text.visible, text.colour, font, anchor)
        file = io.BytesIO()
        image.save(file, "PNG")
        return file.getvalue()


class Chart:
    """A drawing that shows itself in a notebook, and can be saved."""

    drawing: Drawing

    def _repr_svg_(self) -> str:
        return self.drawing.svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .svg or a .png file."""
        file = Path(path)
        kind = file.suffix.lower()
        if kind not in (".svg", ".png"):
            what = type(self).__name__.lower()
            raise UnsupportedError(f"cannot save a {what} to {file}: it must end in .svg or .png")
        image = self.drawing.png() if kind == ".png" else self.drawing.svg().encode()
        save_file(file, [image])
