"""Finding names: the nearest to one that is not there, and a stage's in an equal block."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST = 12


def did_you_mean(name: object, known: Iterable[str]) -> str:
    options = list(dict.fromkeys(known))
    if len(options) > _MOST:
        options = get_close_matches(str(name), options, _MOST, 0)
    return f"one of {', '.join(options)}"


def with_new_stem(names: dict[str, str], name: str) -> str:
    """A stage that a step adds is named after another, with a suffix that starts with a dot."""
    stem = name
    while stem and stem not in names:
        stem = stem.rpartition(".")[0]
    return names[stem] + name[len(stem) :] if stem else name
