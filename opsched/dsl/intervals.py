"""Symbolic bounds of an index while some of its variables run over ranges."""

from collections.abc import Mapping

from opsched.dsl.facts import Facts
from opsched.dsl.index import (
    ZERO,
    Atom,
    Derived,
    Index,
    Var,
    as_index,
    extremum,
    factor_out,
    floordiv,
)

Ranges = Mapping[Var, tuple[Index, Index]]
"""The first and the last value of each variable. They may depend on earlier variables."""


def lowest(index: Index, ranges: Ranges, facts: Facts) -> Index | None:
    """A lower bound that is free of the ranging variables, or None if none is found."""
    bound = highest(-index, ranges, facts)
    return None if bound is None else -bound


def highest(index: Index, ranges: Ranges, facts: Facts) -> Index | None:
    """An upper bound that is free of the ranging variables, or None if none is found."""
    fixed = ranges.keys().isdisjoint
    while not fixed(index.vars):
        moving = [atom for monomial, _ in index.terms for atom in monomial if not fixed(atom.vars)]
        atom = max(moving, key=lambda atom: atom.key)
        weight, rest = factor_out(index, atom)
        rising = facts.proves(weight)
        if not rising and not facts.proves(-weight):
            return None
        edge = _edge(atom, ranges, facts, upper=rising)
        if edge is None:
            return None
        index = weight * edge + rest
    return index


def _edge(atom: Atom, ranges: Ranges, facts: Facts, *, upper: bool) -> Index | None:
    if isinstance(atom, Var):
        return ranges[atom][upper]
    assert isinstance(atom, Derived)
    bound = highest if upper else lowest
    widest = "max" if upper else "min"
    match atom.op, atom.args:
        case "floordiv" | "mod", (x, d) if d.vars.isdisjoint(ranges) and facts.positive(d):
            if atom.op == "floordiv":
                edge = bound(x, ranges, facts)
                return None if edge is None else floordiv(edge, d)
            first, last = lowest(x, ranges, facts), highest(x, ranges, facts)
            if first is not None and last is not None:
                period = floordiv(first, d)
                if facts.proves(period - floordiv(last, d)):
                    return (last if upper else first) - period * d
            return d - 1 if upper else ZERO
        case "min" | "max" | "select", args:
            arms = [bound(arg, ranges, facts) for arg in args[atom.op == "select" :]]
            found = [arm for arm in arms if arm is not None]
            op = widest if atom.op == "select" else atom.op
            if found and (len(found) == len(arms) or op != widest):
                return extremum(op, found, facts.proves)
    constant = atom.high if upper else atom.low
    return as_index(constant) if isinstance(constant, int) else None
