"""HTML pages that need no script and no network. Templates extend `base.html.j2`."""

from opsched.viz.pages.rendering import inline_svg, render

__all__ = ["inline_svg", "render"]
