"""An instruction that sums products of integers, as a matrix product of floats that is exact."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from opsched.dsl.semantics import Values

_SMALL = 4096
"""Operands with more elements than this outweigh the calls of NumPy."""

_MOST = 256
"""Products in one batch, which bounds its memory."""


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """`result` gets, or `adds`, `a` times the transpose of `b`, both in the shape `matrices`.

    `real` and `integer` hold every sum, in whatever order it is taken.
    """

    result: Values
    a: Values
    b: Values
    matrices: tuple[int, int, int]
    real: type[np.floating[Any]]
    integer: type[np.integer[Any]]
    adds: bool

    def __call__(self) -> None:
        result = self.result
        sums = self.sums(self.a, self.b, self.matrices).reshape(result.shape)
        if self.adds:
            np.add(result, sums, result)
        else:
            result[...] = sums

    def sums(self, a: Values, b: Values, shape: tuple[int, ...]) -> Values:
        left, right = a.astype(self.real, "C").reshape(shape), b.astype(self.real, "C")
        sums: Values = (left @ right.reshape(shape).mT).astype(self.integer)
        return sums.astype(self.result.dtype, copy=False)


def batched(
    actions: Sequence[Callable[[], object]],
) -> Iterator[tuple[int, Callable[[], object]]]:
    """Fewer actions that do the same, each with a position: its own, unless it is of products.

    Sums of integers wrap, so neighbours that only add to their results may do so in any order.
    """
    for kind, alike in groupby(enumerate(actions), lambda pair: _kind(*pair)):
        group = list(alike)
        products = [action for _, action in group if isinstance(action, Product)]
        if kind is None or _reads_results(products):
            yield from group
            continue
        by_form: dict[object, list[Product]] = {}
        for product in products:
            by_form.setdefault(_form(product), []).append(product)
        for own in by_form.values():
            together = [_batch(own)] if len(own) > 1 and _same_or_apart(own) else own
            yield from ((group[0][0], action) for action in together)


def _kind(position: int, action: object) -> object:
    """The same for neighbours that may change places, and None for any other action."""
    if not isinstance(action, Product) or not action.adds:
        return None
    result = action.result
    if result.size + action.a.size + action.b.size > _SMALL:
        return None
    return position // _MOST, result.dtype, result.ctypes.data % result.itemsize


def _form(product: Product) -> object:
    views = product.result, product.a, product.b
    forms = ((view.shape, view.strides, view.dtype, id(_memory(view))) for view in views)
    return product.matrices, product.real, product.integer, *forms


def _memory(view: Any) -> object:
    while isinstance(view, np.ndarray | memoryview):
        view = view.base if isinstance(view, np.ndarray) else view.obj
    return view


def _reads_results(products: Sequence[Product]) -> bool:
    starts, stops = zip(*(byte_bounds(product.result) for product in products), strict=True)
    low, high = min(starts), max(stops)
    read = (byte_bounds(view) for product in products for view in (product.a, product.b))
    return any(start < high and stop > low for start, stop in read)


def _same_or_apart(products: Sequence[Product]) -> bool:
    written = sorted({byte_bounds(product.result) for product in products})
    return all(a[1] <= b[0] for a, b in pairwise(written))


def _batch(products: Sequence[Product]) -> Callable[[], None]:
    products = sorted(products, key=lambda product: product.result.ctypes.data)
    first, shape = products[0], (len(products), *products[0].matrices)
    (a, of_a), (b, of_b) = _stacked([p.a for p in products]), _stacked([p.b for p in products])
    results, of_results = _stacked([product.result for product in products])
    targets, starts, counts = np.unique(of_results, return_index=True, return_counts=True)
    even = counts.min() == counts.max()

    def run() -> None:
        sums = first.sums(a[of_a], b[of_b], shape).reshape(-1, *first.result.shape)
        if even:  # several times as quick as reduceat
            totals = sums.reshape(len(targets), -1, *sums.shape[1:]).sum(1, sums.dtype)
        else:
            totals = np.add.reduceat(sums, starts, dtype=sums.dtype)
        results[targets] += totals

    return run


def _stacked(views: Sequence[Values]) -> tuple[Values, Values]:
    """Views with one form in one memory, as one with a new first axis, and their places on it."""
    addresses = np.array([view.ctypes.data for view in views], np.uint64)
    lowest, offsets = views[int(addresses.argmin())], (addresses - addresses.min()).astype(np.intp)
    step = math.gcd(*offsets.tolist()) or 1
    shape = offsets.max() // step + 1, *lowest.shape
    return as_strided(lowest, shape, (step, *lowest.strides)), offsets // step
