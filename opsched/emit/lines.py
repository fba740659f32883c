"""Lines of C: blocks, the identifiers that they use, and the declarations that these need."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache

from opsched.dsl.index import Var
from opsched.emit.toolchain import SIMULATOR_LINE

_MANY_LINES = 2000


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *indented(lines), "}"]


def mentions(lines: Iterable[str]) -> set[str]:
    """The identifiers that some C uses."""
    return set().union(*map(_identifiers, set(map(str.lstrip, lines))))


@lru_cache(maxsize=1 << 12)  # each enclosing statement asks about a line again
def _identifiers(line: str) -> tuple[str, ...]:
    code = re.sub(r'"(?:[^"\\]|\\.)*"|/\*.*?\*/', "", line)
    return tuple(re.findall(r"\b[A-Za-z_]\w*", code))


def _used(names: Collection[str], lines: Iterable[str]) -> set[str]:
    """Those of some identifiers that the lines mention. A function of tasks has very many lines."""
    distinct = set(lines)
    if len(distinct) < _MANY_LINES:
        return mentions(distinct).intersection(names)
    found = (name for name in names if any(name in _identifiers(t) for t in distinct if name in t))
    return set(found)


def shipped(lines: Iterable[str]) -> list[str]:
    """Without those that only tell the simulator where it is."""
    return [line for line in lines if "OPSCHED_" not in line or not SIMULATOR_LINE.match(line)]


def constants(values: Mapping[str, str], lines: Sequence[str]) -> list[str]:
    """Declarations of those of some integers, by name, that the lines use."""
    used = _used(values, lines) if values else set()
    kept = _used(used, shipped(lines)) if used else set()
    return [
        f"const int64_t {name}{' __attribute__((unused))' * (name not in kept)} = {value};"
        for name, value in values.items()
        if name in used
    ]


def size_declarations(
    sizes: Iterable[Var], names: Callable[[Var], str], lines: Sequence[str]
) -> list[str]:
    """Locals for those of a function's sizes that the lines use."""
    return constants({names(size): f"call->sizes[{n}]" for n, size in enumerate(sizes)}, lines)


def unused(parameters: Collection[str], lines: Iterable[str]) -> list[str]:
    """Statements that keep a compiler from warning of parameters that the lines do not use."""
    used = _used(parameters, shipped(lines))
    return [f"(void){name};" for name in parameters if name not in used]


def shared_function(function: str) -> str:
    """A static function's text, changed so that other files can call it."""
    return "OPSCHED_INTERNAL" + function.removeprefix("static")


def prototype(function: str) -> str:
    return function.partition(" {\n")[0] + ";"
