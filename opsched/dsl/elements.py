"""Computing the elements of one definition with NumPy, a block of bounded size at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE, all_of, select
from opsched.dsl.contraction import contract
from opsched.dsl.expr import Apply
from opsched.dsl.half_sums import in_float32, sums_halves
from opsched.dsl.index import ZERO, Index, Var, in_order, substitute_index
from opsched.dsl.interpreter import Arrays, Interpreter
from opsched.dsl.node import Expr
from opsched.dsl.points import Box, Points
from opsched.dsl.reducers import plain_operation
from opsched.dsl.rewrite import substituter
from opsched.dsl.semantics import OPERATIONS, Values
from opsched.dsl.tensor import Combiner, Definition

BLOCK = 1 << 17
"""Elements in the largest temporary array, few enough to stay in a cache."""
_PRODUCT_BLOCK = 1 << 21
"""The same for a sum of products, which gains from large matrices."""

Places = Sequence[Values | None]
"""The array to fill for each value of a definition. A new one is made for those not given."""


class PreparedDefinition:
    """A definition as a NumPy function, to be called many times."""

    def __init__(self, definition: Definition) -> None:
        self._axes = definition.axes
        self._dtypes = [dtypes.to_numpy(value.dtype) for value in definition.values]
        combiner = definition.combiner
        self._first = Interpreter(definition.init if combiner else definition.values, self._axes)
        self._reduction = _Reduction(definition, combiner) if combiner else None

    def __call__(
        self, arrays: Arrays, sizes: Mapping[Var, int], rows: range | None = None, out: Places = ()
    ) -> tuple[Values, ...]:
        """An array for each value; with `rows`, only that part of the first axis."""
        fixed = Points(sizes)
        box: dict[Var, range] = {axis: range(fixed.value(axis.extent)) for axis in self._axes}
        if rows is not None:
            box[self._axes[0]] = rows
        shape = [len(span) for span in box.values()]
        pairs = zip_longest(self._dtypes, out)
        results = tuple([np.empty(shape, dtype) if at is None else at for dtype, at in pairs])
        if 0 in shape:
            return results
        with np.errstate(all="ignore"):
            for block in blocks(box, [self._axes], BLOCK):
                values = self._first(Points(sizes, block), arrays)
                for part, value in zip(_parts(results, box, block), values, strict=True):
                    part[...] = value
            if self._reduction:
                self._reduction.accumulate(results, box, arrays, sizes)
        return results


def evaluate_definition(
    definition: Definition, arrays: Arrays, sizes: Mapping[Var, int], out: Places = ()
) -> tuple[Values, ...]:
    if sums_halves(definition):
        (total,) = PreparedDefinition(in_float32(definition))(arrays, sizes)
        dtype = dtypes.to_numpy(definition.values[0].dtype)
        result = out[0] if out and out[0] is not None else np.empty(total.shape, dtype)
        with np.errstate(over="ignore"):
            result[...] = total
        return (result,)
    return PreparedDefinition(definition)(arrays, sizes, out=out)


class _Reduction:
    def __init__(self, definition: Definition, combiner: Combiner) -> None:
        self._combiner, self._combine = combiner, Interpreter(combiner.results)
        single = len(combiner.results) == 1 and not combiner.ordered
        self._op = single and plain_operation(*combiner.results, *combiner.left, *combiner.right)

        # Counting each axis from zero keeps a sliding window as narrow as it is.
        moved: dict[Var, Index] = {}
        counters: dict[Var, Var] = {}
        self._extents: dict[Var, Index] = {}
        ragged = []
        by_age = {axis: n for n, axis in enumerate(in_order(definition.reduce_axes))}
        for axis in sorted(definition.reduce_axes, key=by_age.__getitem__):
            extent = substitute_index(axis.extent, moved)
            varies = not extent.vars.isdisjoint((*definition.axes, *self._extents))
            counter = Var(axis.name, 0) if varies or axis.start is not ZERO else axis
            if counter is not axis:
                moved[axis] = substitute_index(axis.start, moved) + counter
            if varies:
                ragged.append(counter < extent)
            counters[axis], self._extents[counter] = counter, extent
        self._counters = [counters[axis] for axis in definition.reduce_axes]
        if moved:
            definition = definition.map(substituter(moved))
        where = select(all_of(*ragged), definition.where, False)

        axes = [*definition.axes, *self._counters]
        self._masked = where is not TRUE
        self._identity = Interpreter(combiner.identity)(Points({}), {})
        roots: Sequence[Expr] = (where, *definition.values)
        self._groups: list[Sequence[Var]] = [axes]
        match definition.values:
            case (Apply("mul", factors),) if self._op == "add" and not self._masked:
                roots = (where, *factors)
                self._groups = [
                    [axis for axis in axes if axis in factor.vars or axis in self._extents]
                    for factor in factors
                ] + [definition.axes]
        self._terms = Interpreter(roots, axes, guarded=True)

    def accumulate(
        self, results: Sequence[Values], box: Box, arrays: Arrays, sizes: Mapping[Var, int]
    ) -> None:
        spans = dict(box)
        for counter, extent in self._extents.items():
            longest = Points(sizes, spans).value(extent)
            spans[counter] = range(longest if isinstance(longest, int) else longest.max())
            if not spans[counter]:
                return
        whole = {**box, **{counter: spans[counter] for counter in self._counters}}
        is_product = len(self._groups) > 1
        for block in blocks(whole, self._groups, _PRODUCT_BLOCK if is_product else BLOCK):
            mask, *terms = self._terms(Points(sizes, block), arrays)
            shape = tuple([len(span) for span in block.values()])
            parts = _parts(results, box, block)
            if self._combiner.ordered:
                self._in_order(parts, [np.broadcast_to(x, shape) for x in (mask, *terms)])
                continue
            if is_product:
                totals = [contract(terms[0], terms[1], len(box), shape[len(box) :])]
            else:
                if self._masked:
                    pairs = zip(terms, self._identity, strict=True)
                    terms = [np.where(mask, term, identity) for term, identity in pairs]
                totals = self._fold([np.broadcast_to(term, shape) for term in terms], len(box))
            for part, merged in zip(parts, self._merge(parts, totals), strict=True):
                part[...] = merged

    def _in_order(self, totals: Sequence[Values], points: Sequence[Values]) -> None:
        """Takes in one point at a time. `points` has the mask, then the values."""
        mask, *terms = (x.reshape(*totals[0].shape, -1) for x in points)
        for n in range(mask.shape[-1]):
            merged = self._merge(totals, [term[..., n] for term in terms])
            for total, value in zip(totals, merged, strict=True):
                np.copyto(total, value, where=mask[..., n])

    def _merge(self, left: Sequence[Values], right: Sequence[Values]) -> list[Values]:
        if self._op:
            return [OPERATIONS[self._op](left[0], right[0])]
        slots = (*self._combiner.left, *self._combiner.right)
        merged = self._combine(Points({}), {}, dict(zip(slots, (*left, *right), strict=True)))
        # Copies, since a result may be a constant or one of the arguments.
        return [np.array(np.broadcast_to(value, left[0].shape)) for value in merged]

    def _fold(self, terms: list[Values], kept: int) -> list[Values]:
        """Reduces all but the first `kept` dimensions."""
        if self._op:
            ufunc, term = OPERATIONS[self._op], terms[0]
            assert isinstance(ufunc, np.ufunc)
            return [ufunc.reduce(term, tuple(range(kept, term.ndim)), term.dtype)]
        # Neighbours are merged, so a combiner that prefers its left argument keeps the first.
        terms = [term.reshape(*term.shape[:kept], -1) for term in terms]
        while (count := terms[0].shape[-1]) > 1:
            even = count - count % 2
            merged = self._merge([t[..., :even:2] for t in terms], [t[..., 1::2] for t in terms])
            terms = [
                np.concatenate((pairs, term[..., even:]), axis=-1)
                for pairs, term in zip(merged, terms, strict=True)
            ]
        return [term[..., 0] for term in terms]


def blocks(box: Box, groups: Sequence[Sequence[Var]], limit: int) -> Iterator[Box]:
    """Parts of a box in which no group of variables has more than `limit` points.

    With one group they come in row-major order.
    """
    counts = [math.prod([len(box[var]) for var in group]) for group in groups]
    if max(counts) <= limit:
        yield box
        return
    long = [var for var in groups[counts.index(max(counts))] if len(box[var]) > 1]
    var = long[0] if len(groups) == 1 else max(long, key=lambda var: len(box[var]))
    middle = len(box[var]) // 2
    for half in (box[var][:middle], box[var][middle:]):
        yield from blocks({**box, var: half}, groups, limit)


def _parts(results: Sequence[Values], box: Box, block: Box) -> list[Values]:
    """Views of what a block covers, in arrays that cover the box."""
    cuts = [slice(block[v].start - s.start, block[v].stop - s.start) for v, s in box.items()]
    key: Any = (*cuts, ...)
    return [result[key] for result in results]
