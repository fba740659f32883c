"""A `graphviz.Digraph` that draws itself with no Graphviz installed on the system."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import graphviz

from opsched.errors import Error, UnsupportedError
from opsched.runtime.atomic import write_atomically
from opsched.viz.labels import FONT, INK, LINE, Tone
from opsched.viz.layout import lay_out

FilePath = str | os.PathLike[str]


class Picture(graphviz.Digraph):  # type: ignore[misc]
    """`view` and notebook display are inherited, and come through `render` and `pipe`."""

    def __repr__(self) -> str:
        return f"<Picture of {len(self.source):,} characters of DOT; .save(path) draws it>"

    def pipe(
        self,
        format: str | None = None,
        renderer: str | None = None,
        formatter: str | None = None,
        neato_no_op: int | None = None,
        quiet: bool = False,
        *,
        engine: str | None = None,
        encoding: str | None = None,
    ) -> bytes | str:
        """The image, as text if an encoding is given."""
        kind = (format or self.format).lower()
        if kind not in graphviz.FORMATS:
            raise UnsupportedError(f"cannot draw a picture as {kind!r}\n  try: svg, png or pdf")
        parts = (kind, renderer or self.renderer, formatter or self.formatter)
        engine = f"nop{int(neato_no_op)}" if neato_no_op else engine or self.engine
        image = lay_out(self.source, engine, ":".join(filter(None, parts)))
        return image if encoding is None else image.decode(encoding)

    def render(
        self,
        filename: FilePath | None = None,
        directory: FilePath | None = None,
        view: bool = False,
        cleanup: bool = False,
        format: str | None = None,
        renderer: str | None = None,
        formatter: str | None = None,
        neato_no_op: int | None = None,
        quiet: bool = False,
        quiet_view: bool = False,
        *,
        outfile: FilePath | None = None,
        engine: str | None = None,
        raise_if_result_exists: bool = False,
        overwrite_source: bool = False,
    ) -> str:
        """Writes the image, and unless `cleanup` its DOT source. Returns the image's path."""
        folder = Path(self.directory if directory is None else directory)
        if outfile is None:
            kind = format or self.format
            source = folder / (filename or self.filename)
            target = Path(".".join(filter(None, (str(source), formatter, renderer, kind))))
        else:
            target = folder / outfile
            kind = format or target.suffix[1:]
            source = folder / filename if filename else target.with_suffix(".gv")
        if source == target and not (cleanup or overwrite_source):
            raise Error(f"{target} cannot hold both the picture and its source")
        if raise_if_result_exists and target.exists():
            raise graphviz.FileExistsError(f"output file exists: {str(target)!r}")
        image = self.pipe(kind, renderer, formatter, neato_no_op, engine=engine)
        assert isinstance(image, bytes)
        if not cleanup:
            with _writing(source):
                write_atomically(source, [self.source.encode()])
        with _writing(target):
            write_atomically(target, [image])
        if view or quiet_view:
            graphviz.view(target, quiet=quiet_view)
        return str(target)

    def save(
        self,
        filename: FilePath | None = None,
        directory: FilePath | None = None,
        *,
        skip_existing: bool | None = False,
    ) -> str:
        """Writes the image to an .svg, .png or .pdf file, and the DOT source to any other."""
        if filename is not None and Path(filename).suffix.lower() in (".svg", ".png", ".pdf"):
            return self.render(directory=directory, outfile=filename, cleanup=True)
        return str(super().save(filename, directory=directory, skip_existing=skip_existing))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise Error(f"cannot save to {path}: {error.strerror}") from None


def blank_picture(name: str, legend: str, **layout: str) -> Picture:
    """An empty graph in the style that all pictures share."""
    text = {"fontname": FONT, "fontsize": "11", "fontcolor": INK}
    return Picture(
        name,
        format="svg",
        graph_attr={**text, "label": legend, "labelloc": "b", "pad": "0.2", **layout},
        node_attr=text,
        edge_attr={**text, "color": LINE, "arrowsize": "0.7"},
    )


def box(tone: Tone, fill: str, style: str = "rounded") -> dict[str, str]:
    """The attributes of a node."""
    outline = {"shape": "box", "width": "1.4", "margin": "0.12,0.05", "color": tone.strong}
    return {**outline, "style": f"filled,{style}", "fillcolor": fill}


def cluster(name: str, title: str, tone: Tone, style: str = "solid") -> Picture:
    look = {"style": f"rounded,filled,{style}", "color": tone.strong, "fillcolor": tone.pale}
    place = {"label": title, "labelloc": "t", "labeljust": "l", "margin": "12"}
    return Picture(f"cluster_{name}", graph_attr={**look, **place})


def notebook_display(draw: Callable[[], Picture]) -> dict[str, str]:
    """What a notebook shows of an object: its picture, or if there can be none, just its repr."""
    try:
        return {"image/svg+xml": str(draw().pipe("svg", encoding="utf-8"))}
    except Error:
        return {}
