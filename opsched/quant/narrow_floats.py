"""Writing products with float sums: of 16-bit operands, or of weights that are stored small."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Axis
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Combiner, Tensor
from opsched.errors import RefusalError
from opsched.graph.dataflow import Graph
from opsched.quant import patterns
from opsched.quant.dynamic import rounded_rows, weight_terms
from opsched.quant.patterns import Reals
from opsched.quant.products import Product
from opsched.quant.writer import ProductWriter

_AT_ONCE = 1 << 15
"""Weights whose scales are searched together: few enough to stay in the cache."""

_GROUP = 32
"""The most 4-bit weights that share a scale."""


class HalfWriter(ProductWriter):
    """Both operands of each product are cast. `combiner` is the target's own way to add them."""

    def __init__(
        self, graph: Graph, products: Sequence[Product], dtype: str, combiner: Combiner | None
    ) -> None:
        super().__init__(graph, products)
        self.dtype, self.halves = dtype, dict[Tensor, Tensor]()
        self.combiner = combiner if combiner and combiner.left[0].dtype == "float32" else None

    def _half(self, part: Expr) -> Expr:
        if not isinstance(part, Load):
            return part.astype(self.dtype)
        source = patterns.tensor_of(part)
        if source not in self.halves:
            real, name = self.real.get(source, source), f"{source.name}.{self.dtype}"
            self.halves[source] = dsl.compute(
                real.dims, lambda *i: real(*i).astype(self.dtype), name
            )
        return Load(self.halves[source], part.indices)

    def product(self, product: Product) -> None:
        a = self.redirect(patterns.chosen(product.data, self._half))
        if weights := product.weights:
            with np.errstate(over="ignore"):
                array = weights.array.astype(dtypes.to_numpy(self.dtype))
            if not np.isfinite(array).all():
                raise RefusalError(
                    f"a weight of {np.abs(weights.array).max():g} is too large for {self.dtype}",
                    "skip= with its name",
                )
            b: Expr = Load(dsl.constant(array, weights.name), weights.axes)
        else:
            assert product.other is not None
            b = self._half(product.other)
        term = a.astype("float32") * b.astype("float32")
        self.finish(product.op, self.total(product.op, term, self.combiner))


class WeightWriter(ProductWriter):
    """Activations stay float. Weights are widened inside the sum, so they stay small in memory."""

    def __init__(
        self, graph: Graph, products: Sequence[Product], bits: int, *, per_channel: bool
    ) -> None:
        super().__init__(graph, [product for product in products if product.weights])
        self.rounded = partial(rounded_rows, per_channel=per_channel)
        self.packed = {p: axis for p in self.products if bits == 4 and (axis := _pairs(p))}

    def product(self, product: Product) -> None:
        data = self.redirect(product.data).astype("float32")
        if product in self.packed:
            total = self._in_nibbles(product, data, self.packed[product][0])
        else:
            steps, scale = weight_terms(product, self.rounded)
            total = self.total(product.op, data * steps.astype("float32")) * scale
        self.finish(product.op, total)

    def _in_nibbles(self, product: Product, data: Expr, axis: Axis) -> Expr:
        """A byte holds two neighbours along the axis, and a term has both of their products."""
        op, weights = product.op, product.weights
        assert weights is not None
        size = math.gcd(int(axis.extent), _GROUP)
        group = dsl.reduce_axis((0, int(axis.extent) // size), f"{axis.name}.group")
        pair = dsl.reduce_axis((0, size // 2), f"{axis.name}.pair")
        others = tuple(other for other in weights.axes if other is not axis)
        moved = np.moveaxis(weights.array, weights.axes.index(axis), -1).astype(np.float64)
        steps, scales = _nibbles(moved.reshape(*moved.shape[:-1], -1, size))
        stored = (steps[..., 1::2] * 16 + (steps[..., ::2] + 8)).astype(np.int8)
        byte = Load(dsl.constant(stored, weights.name), (*others, group, pair)).astype("int32")
        table = dsl.constant(scales.astype(np.float32), f"{weights.name}.scale")
        first, second = (substitute(data, {axis: group * size + pair * 2 + n}) for n in (0, 1))
        term = first * ((byte & 15) - 8).astype("float32") + second * (byte >> 4).astype("float32")
        axes = [*(other for other in op.reduce_axis if other is not axis), group, pair]
        return self.total(op, term * Load(table, (*others, group)), axes=axes)


def _pairs(product: Product) -> list[Axis]:
    """The axes along which weights can be grouped, the longest first."""
    able = (a for a in product.op.reduce_axis if a.start is ZERO and int(a.extent) % 8 == 0)
    plain = product.op.definition.where is TRUE
    return sorted(able, key=lambda axis: -int(axis.extent)) if plain else []


def _nibbles(groups: Reals) -> tuple[Reals, Reals]:
    """Steps from -8 to 7, and for each group the best of a few scales around its peak's."""
    flat = groups.reshape(-1, groups.shape[-1])
    parts = np.array_split(flat, flat.size // _AT_ONCE + 1)
    steps, scales = map(np.concatenate, zip(*map(_searched, parts), strict=True))
    return steps.reshape(groups.shape), scales.reshape(groups.shape[:-1])


def _searched(groups: Reals) -> tuple[Reals, Reals]:
    peaks = np.take_along_axis(groups, np.abs(groups).argmax(axis=-1)[..., None], axis=-1)
    peaks = np.where(peaks == 0, 1, peaks)
    best, least = peaks / -8, np.full(peaks.shape, np.inf)
    for levels in (-7.5, -8, -8.5, -9):
        scales = peaks / levels
        errors = np.rint(groups / scales).clip(-8, 7) * scales - groups
        loss = np.einsum("...k,...k", errors, errors)[..., None]
        best, least = np.where(loss < least, scales, best), np.minimum(loss, least)
    return np.rint(groups / best).clip(-8, 7), best[..., 0]
