"""Suggesting the names that are nearest to one that is not there."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST = 12


def did_you_mean(name: object, known: Iterable[str]) -> str:
    options = list(dict.fromkeys(known))
    if len(options) > _MOST:
        options = get_close_matches(str(name), options, _MOST, 0)
    return f"one of {', '.join(options)}"
