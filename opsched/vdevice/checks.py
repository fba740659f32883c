"""The checks that several records make of their own fields."""

import reprlib
from collections import Counter
from collections.abc import Iterable

from opsched.errors import ShapeError


def check_integer(value: object, role: str, least: int, most: int | None = None) -> None:
    if type(value) is not int or value < least or (most is not None and value > most):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ShapeError(f"{role} must be an integer {allowed}, not {value!r}")


def check_name(name: object, kind: str) -> None:
    if not isinstance(name, str) or not name:
        raise ShapeError(f"the name of {kind} is a string of at least one character, not {name!r}")


def check_items(items: object, role: str, *kinds: type) -> None:
    start = f"{role} must be a list of {' or '.join(kind.__name__ for kind in kinds)}"
    if isinstance(items, kinds):
        raise ShapeError(f"{start}, not one alone\n  try: [...] around it")
    if not isinstance(items, list | tuple):
        raise ShapeError(f"{start}, not {reprlib.repr(items)}")
    for n, item in enumerate(items):
        if not isinstance(item, kinds):
            raise ShapeError(f"{start}, but item {n} is {reprlib.repr(item)}")


def check_type(value: object, role: str, kind: type) -> None:
    if not isinstance(value, kind):
        raise ShapeError(f"{role} must be of type {kind.__name__}, not {reprlib.repr(value)}")


def check_distinct(names: Iterable[str], kinds: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ShapeError(f"{count} {kinds} are named {name!r}")
