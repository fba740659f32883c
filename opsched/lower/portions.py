"""Kernels that compute a portion of their result, and the elements that a portion touches."""

from collections.abc import Collection, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Self

from opsched.dsl import index as ix
from opsched.dsl.index import Derived, Index, Size, Var
from opsched.dsl.tensor import Constant, Tensor
from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, Box, For, If, Kernel, Produce, Stmt

Interval = tuple[int, int]
"""Its least and its greatest value."""

_HUGE = 1 << 62


def free_loops(kernel: Kernel) -> list[For]:
    """In a kernel's first nests, the outer loops of its last stage whose iterations are
    independent, and have a constant count above 1."""
    found: list[For] = []
    body, entered = kernel.body, False
    while True:
        own = [s for s in body if not isinstance(s, Produce)] if entered else body[-1:]
        if len(own) != 1 or not isinstance(stmt := own[0], For | If | Allocate | Produce):
            return found
        if isinstance(stmt, For):
            if stmt.reduces or stmt.kind not in ("serial", "parallel", "distribute"):
                return found
            counted = stmt.start is ix.ZERO and stmt.stop.is_constant and int(stmt.stop) > 1
            if counted and stmt.kind != "distribute":
                found.append(stmt)
        body, entered = stmt.body, entered or isinstance(stmt, Produce)


def with_bounds(kernel: Kernel, loops: Collection[For]) -> Kernel:
    """The start and the stop of each of these loops become `bounds`, in the loops' order.

    Tasks take the place of threads, so no loop is parallel once any has bounds.
    """
    ends = {
        loop.var: (
            Size(f"{loop.var.name}.start", 0, int(loop.stop) - 1),
            Size(f"{loop.var.name}.stop", 1, int(loop.stop)),
        )
        for loop in loops
    }

    def visit(stmt: Stmt) -> Body:
        if isinstance(stmt, For) and stmt.var in ends:
            stmt = replace(stmt, start=ends[stmt.var][0], stop=ends[stmt.var][1])
        if isinstance(stmt, For) and stmt.kind == "parallel" and ends:
            stmt = replace(stmt, kind="serial")
        return (ir.descend(stmt, visit),)

    facts = kernel.facts.assume(*(stop - start - 1 for start, stop in ends.values()))
    bounds: dict[Var, int] = {}
    for start, stop in ends.values():
        bounds |= {start: 0, stop: int(stop.high)}
    return replace(kernel, body=ir.each(kernel.body, visit), facts=facts, bounds=bounds)


class Footprints:
    """Of the arguments of a kernel's first nests, other than constants."""

    def __init__(self, kernel: Kernel) -> None:
        self._tensors: dict[object, Tensor] = {
            buffer: tensor
            for tensor, buffer in kernel.arguments.items()
            if not isinstance(tensor.op, Constant)
        }
        self._accesses = list(dict.fromkeys(self._walk(kernel.body, ())))
        self._own = {tensor: tensor for tensor in self._tensors.values()}
        self._boxes: dict[tuple[tuple[Var, int], ...], dict[Tensor, Box]] = {}

    def moved(self, tensors: Mapping[Tensor, Tensor]) -> Self:
        """Those of the same kernel, with other arguments in place of its own."""
        other = copy(self)
        other._own = {first: tensors[own] for first, own in self._own.items()}
        return other

    def _walk(
        self, body: Body, around: tuple[For, ...]
    ) -> Iterator[tuple[Tensor, tuple[Index, ...], tuple[For, ...]]]:
        for stmt in body:
            for load in (*ir.read(stmt), *ir.written(stmt)):
                if load.source in self._tensors:
                    yield self._tensors[load.source], load.indices, around
            for inner in ir.bodies(stmt):
                yield from self._walk(inner, (*around, stmt) if isinstance(stmt, For) else around)

    def boxes(self, bounds: Mapping[Var, int]) -> dict[Tensor, Box]:
        """Each holds all that is read or written of a tensor, at any symbolic size."""
        if (key := tuple(bounds.items())) not in self._boxes:
            self._boxes[key] = self._find(bounds)
        return {self._own[tensor]: box for tensor, box in self._boxes[key].items()}

    def _find(self, bounds: Mapping[Var, int]) -> dict[Tensor, Box]:
        found: dict[Tensor, Box] = {}
        given = {var: (value, value) for var, value in bounds.items()}
        inside: dict[For, dict[Var, Interval]] = {}
        for tensor, indices, around in self._accesses:
            known = given
            for loop in around:
                if loop not in inside:
                    first, last = interval(loop.start, known)[0], interval(loop.stop, known)[1] - 1
                    inside[loop] = known | {loop.var: (first, max(first, last))}
                known = inside[loop]
            box = tuple(interval(index, known) for index in indices)
            pairs = zip(box, found.get(tensor, box), strict=True)
            found[tensor] = tuple((min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs)
        return found


def meet(one: Box, other: Box) -> bool:
    """Whether two boxes of a tensor have an element in common. An empty tuple is all of it."""
    for (low, high), (least, most) in zip(one, other, strict=False):
        if low > most or least > high:
            return False
    return True


def interval(index: Index, known: Mapping[Var, Interval]) -> Interval:
    if not index.terms and -_HUGE <= index.offset <= _HUGE:
        return index.offset, index.offset
    low, high = -_HUGE, _HUGE
    if isinstance(index, Var):
        low, high = known.get(index, (low, high))
    elif isinstance(index, Derived):
        low, high = _derived(index.op, [interval(arg, known) for arg in index.args])
    else:
        low = high = index.offset
        for monomial, factor in index.terms:
            ends = [factor]
            for atom in monomial:
                ends = [end * other for other in interval(atom, known) for end in ends]
            low, high = low + min(ends), high + max(ends)
    return int(max(low, index.low, -_HUGE)), int(min(high, index.high, _HUGE))


def _derived(op: str, args: list[Interval]) -> Interval:
    lows, highs = zip(*args, strict=True)
    if op in ("min", "max"):
        return (min(lows), min(highs)) if op == "min" else (max(lows), max(highs))
    if op == "select":
        return min(lows[1:]), max(highs[1:])
    (low, high), (least, most) = args
    if least == most > 0 and low > -_HUGE and high < _HUGE:
        if op == "floordiv":
            return low // most, high // most
        if low // most == high // most:
            return low % most, high % most
    return -_HUGE, _HUGE
