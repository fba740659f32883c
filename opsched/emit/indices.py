"""Indices as C over int64_t. C's / and % appear only where they round as Python's do."""

from collections.abc import Callable
from functools import reduce

from opsched.dsl.facts import Facts
from opsched.dsl.index import Derived, Index, Var
from opsched.dsl.printing import sum_of_products

_SUM, _PRODUCT, _ATOM = range(3)


def c_index(index: Index, name: Callable[[Var], str], facts: Facts | None = None) -> str:
    """The C for an index. It binds at least as tightly as a sum."""
    return _spelled(index, name, facts or Facts())[0]


def _spelled(index: Index, name: Callable[[Var], str], facts: Facts) -> tuple[str, int]:
    """With how tightly it binds."""
    if isinstance(index, Var):
        return name(index), _ATOM
    if index.is_constant:
        return str(index.offset), _ATOM if index.offset >= 0 else _PRODUCT

    def text(part: Index, level: int = _SUM) -> str:
        body, own = _spelled(part, name, facts)
        return body if own >= level else f"({body})"

    match index:
        case Derived("select", (test, a, b)):
            return f"({text(test)} >= 0 ? {text(a, _ATOM)} : (int64_t){text(b, _ATOM)})", _ATOM
        case Derived("min" | "max" as op, args):
            return reduce(lambda a, b: f"opsched_{op}({a}, {b})", map(text, args)), _ATOM
        case Derived(op, (x, d)):
            n = d.offset
            if d.is_constant and n & (n - 1) == 0:
                rest = f">> {n.bit_length() - 1}" if op == "floordiv" else f"& {n - 1}"
                return f"({text(x, _ATOM)} {rest})", _ATOM
            if facts.positive(d) and facts.proves(x):
                symbol = "/" if op == "floordiv" else "%"
                return f"{text(x, _PRODUCT)} {symbol} {text(d, _ATOM)}", _PRODUCT
            return f"opsched_{op}({text(x)}, {text(d)})", _ATOM
    body, several = sum_of_products(
        index, lambda atom, alone: text(atom, _PRODUCT if alone else _ATOM)
    )
    return body, _SUM if several else _PRODUCT
