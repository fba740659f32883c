"""Fills the templates of this folder. Every value is text, unless it comes from `inline_svg`."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


def render(template: str, /, **values: object) -> str:
    return _environment().get_template(template).render(values)


def inline_svg(svg: str) -> Markup:
    """For a picture that opsched drew, in which names are escaped already."""
    return Markup(svg[svg.index("<svg") :])


def _visible(value: object) -> object:
    """HTML cannot hold control characters or lone surrogates, so they are spelled out."""
    if type(value) is not str or value.replace("\n", "").isprintable():
        return value
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in value)


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("opsched.viz.pages", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
