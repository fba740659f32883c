"""The values of symbolic sizes at which one schedule is timed, and those at which it is checked."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral

from opsched.dsl.printing import show_shape
from opsched.dsl.sizes import value_of
from opsched.errors import ShapeError
from opsched.graph.call_sizes import Sizes, by_variable, sizes_of
from opsched.graph.function import Function
from opsched.graph.naming import did_you_mean
from opsched.lower.plan import Signature
from opsched.runtime.buffers import Shape
from opsched.tune.search.work import operations

Wanted = Mapping[str, int | Sequence[int]]
"""For each size: a number, a tuple of its least and its greatest, or a list of numbers."""

_TOPS = (256, 128, 64, 32, 16, 8, 4)
_MOST_OPERATIONS = 2e10
"""Sizes that nobody gave go up to the first of those at which a call takes no more than this."""

_NUDGES = 64


def check_wanted(wanted: Wanted, functions: Sequence[Function]) -> None:
    if not isinstance(wanted, Mapping):
        raise ShapeError(
            f"sizes maps the names of symbolic sizes to numbers, and is not {wanted!r}"
        )
    known = {name: var for f in functions for name, var in f.signature.sizes.items()}
    for name, given in wanted.items():
        if name not in known:
            hint = f"\n  try: {did_you_mean(name, known)}" if known else ": all shapes are fixed"
            raise ShapeError(f"there is no symbolic size {name!r}{hint}")
        low, high = max(known[name].low, 1), min(known[name].high, 2**31)
        for value in (given if isinstance(given, list | tuple) else [given]) or [given]:
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise ShapeError(
                    f"{name} must be a whole number from {low} to {high}, not {value!r}"
                )


def timed_sizes(
    function: Function, wanted: Wanted, shapes: Sequence[Sequence[Shape]]
) -> list[Sizes]:
    """Smallest first. Those that are not `wanted` follow the `shapes` of sample inputs, if any."""
    signature = function.signature
    if shapes and wanted.keys().isdisjoint(signature.sizes):
        found = _distinct([sizes_of(signature, own) for own in shapes])
        return _distinct([found[0], found[len(found) // 2], found[-1]])
    for top in _TOPS:
        lists = {
            name: _values(
                wanted.get(name, (min(max(v.low, 1), v.high), min(max(top, v.low), v.high)))
            )
            for name, v in signature.sizes.items()
        }
        count = max(map(len, lists.values()), default=1)
        rows = [
            {name: own[n * len(own) // count] for name, own in lists.items()} for n in range(count)
        ]
        if operations(function.blocks, by_variable(signature, rows[-1])) <= _MOST_OPERATIONS:
            break
    exact = {name for name, given in wanted.items() if not isinstance(given, tuple)}
    if not (valid := [own for row in rows if (own := _nudged(signature, row, exact)) is not None]):
        raise ShapeError(
            f"{signature.name} does not take the sizes {rows[-1]}\n"
            "  try: sizes= with numbers that it takes, or validation inputs"
        )
    return _distinct(valid)


def checked_sizes(signature: Signature, timed: Sequence[Sizes]) -> list[Sizes]:
    """Those too that are a little past them, where tiles have other edges."""
    beside = [{name: n + step for name, n in row.items()} for row in timed[:2] for step in (1, 6)]
    return _distinct([*timed, *(own for row in beside if (own := _nudged(signature, row, set())))])


def _values(given: float | Sequence[float]) -> list[int]:
    if isinstance(given, tuple) and len(given) == 2:
        given = [*given, round(math.sqrt(given[0] * given[1]))]
    return sorted({int(value) for value in given}) if isinstance(given, Sequence) else [int(given)]


def check_shapes(signature: Signature, shapes: Sequence[Shape]) -> None:
    tensors = signature.inputs
    fits = [len(shape) for shape in shapes] == [len(tensor.dims) for tensor in tensors]
    if (
        fits
        and _nudged(signature, sizes := sizes_of(signature, shapes), set(signature.sizes))
        is not None
    ):
        values = by_variable(signature, sizes)
        if [*shapes] == [tuple(value_of(dim, values) for dim in t.dims) for t in tensors]:
            return
    wanted = ", ".join(show_shape(tensor.dims) for tensor in tensors)
    raise ShapeError(
        f"validation inputs have the shapes {', '.join(map(str, shapes))}, and {signature.name} "
        f"takes {wanted}"
    )


def _nudged(signature: Signature, sizes: Sizes, exact: set[str]) -> Sizes | None:
    """The nearest above that a call accepts."""
    for step in range(_NUDGES):
        own = {name: value + step * (name not in exact) for name, value in sizes.items()}
        values = by_variable(signature, own)
        dims = [value_of(dim, values) for tensor in signature.inputs for dim in tensor.dims]
        bounded = all(var.low <= value <= var.high for var, value in values.items())
        values |= dict(zip(signature.measured, dims, strict=True))
        claims = (value_of(check.claim, values) for check in signature.checks)
        if bounded and min([0, *dims, *claims]) >= 0:
            return own
    return None


def _distinct(rows: Sequence[Sizes]) -> list[Sizes]:
    unique = {tuple(row.items()): row for row in rows}
    return sorted(unique.values(), key=lambda row: math.prod(row.values()))
