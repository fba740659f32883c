"""Reductions: `sum`, `max`, `min`, and users' own through `comm_reducer`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE, as_value, binary, cast, const, operand, select, typed
from opsched.dsl.expr import Apply, Const, Slot, loads_in
from opsched.dsl.index import Axis
from opsched.dsl.node import Expr, Operand
from opsched.dsl.tensor import Combiner, Definition
from opsched.errors import ShapeError


@dataclass(frozen=True, slots=True, eq=False)
class Reduced(Operand):
    """One result of a reduction, on its way to being the whole body of a compute."""

    reduction: Definition
    position: int

    @staticmethod
    def define(
        axes: tuple[Axis, ...], results: Sequence[Any], name: str
    ) -> tuple[Definition, Sequence[int]]:
        """The definition that these results share, and which of its values each one is."""
        first = results[0]
        if not all(isinstance(r, Reduced) and r.reduction is first.reduction for r in results):
            raise ShapeError(
                f"the results of {name} must all come from one reduction\n"
                "  try: a compute for each, or a comm_reducer of several values"
            )
        return replace(first.reduction, axes=axes), [result.position for result in results]

    def __repr__(self) -> str:
        return "a reduction"

    def not_a_value(self) -> str:
        return (
            "a reduction must be the whole body of its compute\n"
            "  try: one compute for the reduction, and another that reads it"
        )


def _listed(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_reduce_axis(value: Any) -> bool:
    return isinstance(value, Axis) and value.reduces


@dataclass(frozen=True, slots=True)
class Reducer:
    """Called with values and `axis=` it reduces; called with several values it combines them."""

    fcombine: Callable[[Any, Any], Any]
    fidentity: Callable[..., Any]
    name: str = "reduce"
    ordered: bool = False

    def __call__(
        self, expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None
    ) -> Any:
        if others and axis is None:
            axis, *rest = others
            are_values = not _is_reduce_axis(axis) and not isinstance(axis, tuple | list | None)
            if are_values and where is None and init is None:
                return reduce(self.fcombine, others, expr)
            if rest:  # TE's order of arguments
                if where is not None or len(rest) + (init is not None) > 2:
                    raise ShapeError(f"{self.name} takes a value, axis, where and init, each once")
                where, init = (*rest, init)[:2]
        elif others:
            raise ShapeError(f"{self.name} takes several values or axis=, not both")
        if not _is_reduce_axis(axis) and not isinstance(axis, tuple | list):
            raise ShapeError(f"{self.name} needs axis= made by dsl.reduce_axis, not {axis!r}")
        axes = _listed(axis)
        if not all(map(_is_reduce_axis, axes)) or len(set(axes)) < len(axes):
            raise ShapeError(f"{self.name} needs distinct axes from dsl.reduce_axis, not {axis!r}")
        several = isinstance(expr, tuple | list)
        values = tuple(map(as_value, _listed(expr)))
        types = [value.dtype for value in values]
        combiner = self.combiner(types, several=several)
        reduction = Definition(
            axes=(),
            values=values,
            combiner=combiner,
            reduce_axes=axes,
            where=TRUE if where is None else cast(where, "bool"),
            init=combiner.identity if init is None else self.typed("init", init, types),
        )
        results = tuple(Reduced(reduction, n) for n in range(len(values)))
        return results if several else results[0]

    def combiner(self, types: list[str], *, several: bool) -> Combiner:
        left, right = (
            tuple(Slot(f"{side}{n}", dtype) for n, dtype in enumerate(types)) for side in "xy"
        )
        pair = (left, right) if several else (left[0], right[0])
        results = self._called("combining function", self.fcombine, pair, types)
        identity = self._called("identity", self.fidentity, types, types)
        if loads_in(*results, *identity) or any(e.vars for e in (*results, *identity)):
            raise ShapeError(f"the functions of {self.name} may use only their own arguments")
        return Combiner(self.name, left, right, results, identity, self.ordered)

    def _called(
        self, role: str, function: Callable[..., Any], arguments: Sequence[Any], types: list[str]
    ) -> tuple[Expr, ...]:
        count = f"{len(types)} value{'s' * (len(types) > 1)}"
        try:
            results = function(*arguments)
        except (TypeError, IndexError, ValueError) as error:
            raise ShapeError(
                f"{self.name} reduces {count}, and its {role} fails on that: {error}\n"
                "  try: a combining function of two arguments, which are tuples if there are "
                "several values, and an identity that takes a type for each value"
            ) from error
        return self.typed(role, results, types)

    def typed(self, role: str, given: Any, like: Sequence[str]) -> tuple[Expr, ...]:
        values = [operand(value) for value in _listed(given)]
        if len(values) != len(like):
            raise ShapeError(
                f"{self.name} reduces {len(like)} values; its {role} has {len(values)}"
            )
        for value, dtype in zip(values, like, strict=True):
            if not isinstance(value, Expr) or isinstance(value, Const):
                continue
            if dtypes.promote(value.dtype, dtype) != dtype:
                raise ShapeError(
                    f"{self.name} reduces {dtype}, and its {role} is {value.dtype}\n"
                    "  try: astype on one of them"
                )
        return tuple(typed(v, dtype) for v, dtype in zip(values, like, strict=True))


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer from a commutative, associative function, and its identity for given types."""
    return Reducer(fcombine, fidentity, name)


def ordered_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer from any function of the total so far and the next value, such as a saturating sum.

    The points are taken in row-major order of the axes, and no schedule may change that.
    """
    return Reducer(fcombine, fidentity, name, ordered=True)


def min_value(dtype: Any) -> Const:
    """The least value of a type: minus infinity for a float."""
    name = dtypes.canonical(dtype)
    return const(-math.inf if dtypes.is_float(name) else dtypes.limits(name)[0], name)


def max_value(dtype: Any) -> Const:
    """The greatest value of a type: infinity for a float."""
    name = dtypes.canonical(dtype)
    return const(math.inf if dtypes.is_float(name) else dtypes.limits(name)[1], name)


def _extreme(op: str) -> Callable[[Any, Any], Any]:
    def combine(a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int:
            return getattr(builtins, op)(a, b)
        return binary(op, a, b)

    return combine


def _arg_reducer(name: str, better: Callable[[Expr, Expr], Expr], worst: Any) -> Reducer:
    def combine(x: Sequence[Expr], y: Sequence[Expr]) -> tuple[Expr, Expr]:
        x_nan, y_nan = x[1] != x[1], y[1] != y[1]
        tie = (x[1] == y[1]) | (x_nan & y_nan)
        keep = select(tie, x[0] <= y[0], better(x[1], y[1]) | x_nan)
        return select(keep, x[0], y[0]), select(keep, x[1], y[1])

    return Reducer(combine, lambda index, value: (max_value(index), worst(value)), name)


sum = Reducer(lambda a, b: binary("add", a, b), lambda dtype: const(0, dtype), "sum")
max = Reducer(_extreme("max"), min_value, "max")
min = Reducer(_extreme("min"), max_value, "min")
argmax = _arg_reducer("argmax", lambda a, b: a > b, min_value)
"""Reduces (index, value) pairs as NumPy does: the first greatest value, or the first NaN."""
argmin = _arg_reducer("argmin", lambda a, b: a < b, max_value)


def in_any_order(combiner: Combiner) -> bool:
    """Whether a combiner is known to be commutative and associative, and not only said to be."""
    if combiner.ordered:
        return False
    if all(map(plain_operation, combiner.results, combiner.left, combiner.right)):
        return True
    match combiner.results:
        case (index, value) if dtypes.is_integer(index.dtype):
            known = (r.combiner([index.dtype, value.dtype], several=True) for r in (argmax, argmin))
            return any(other.results == combiner.results for other in known)
    return False


def plain_operation(result: Expr, left: Expr, right: Expr) -> str | None:
    """The commutative and associative operation that a result is of its two arguments, if any."""
    match result:
        case Apply("add" | "mul" | "min" | "max" | "and" | "or" | "xor" as op, args):
            return op if set(args) == {left, right} else None
    return None
