"""Writing products in int8, with a scale for each token that is found as the model runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched import dsl
from opsched.auto import access
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, const, holds, select
from opsched.dsl.expr import Checked, Load
from opsched.dsl.index import Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Compute, Tensor
from opsched.graph.dataflow import Graph
from opsched.quant import patterns
from opsched.quant.grids import HIGH
from opsched.quant.products import Product
from opsched.quant.writer import ProductWriter, check_accumulator
from opsched.schedule import domains

Scaled = tuple[Tensor, Tensor]
"""int8 values, and a float32 scale for each row of them."""
_Rows = tuple[NDArray[np.int8], NDArray[np.float32]]

_MOST_TERMS = 2**31 // HIGH**2

_AT_ONCE = 1 << 18
"""Weights that are held in float64."""


def rounded_rows(matrix: NDArray[Any], *, per_channel: bool = True) -> _Rows:
    """int8 values in which each row's largest is 127, and the scale of each row."""
    count = max(_AT_ONCE // max(matrix.shape[1], 1), 1)
    bands = [slice(start, start + count) for start in range(0, len(matrix), count)]
    peaks = np.concatenate([np.abs(matrix[band].astype(np.float64)).max(axis=1) for band in bands])
    scales = np.maximum(peaks if per_channel else np.full_like(peaks, peaks.max()), 1e-30) / HIGH
    steps = np.empty(matrix.shape, np.int8)
    for band in bands:
        steps[band] = np.rint(matrix[band].astype(np.float64) / scales[band, None])
    return steps, scales.astype(np.float32)


def summable_rows(matrix: NDArray[Any], *, per_channel: bool) -> _Rows:
    """Rounded rows whose products with any int8 values fit an int32."""
    steps, scales = rounded_rows(matrix, per_channel=per_channel)
    check_accumulator(np.abs(steps).sum(axis=1, dtype=np.int64).max() * HIGH)
    return steps, scales


def weight_terms(product: Product, rounded: Callable[[NDArray[Any]], _Rows]) -> tuple[Load, Load]:
    """Reads of a product's weights as int8, and of their scale."""
    weights = product.weights
    assert weights is not None
    steps, scales = rounded(weights.rows)
    shape = [int(axis.extent) for axis in weights.channels]
    return (
        Load(dsl.constant(weights.stored(steps), weights.name), weights.axes),
        Load(dsl.constant(scales.reshape(shape), f"{weights.name}.scale"), weights.channels),
    )


class DynamicWriter(ProductWriter):
    def __init__(self, graph: Graph, products: Sequence[Product], *, per_channel: bool) -> None:
        super().__init__(graph, [p for p in products if isinstance(p.data, Load)])
        self.per_channel = per_channel
        self.scaled: dict[tuple[Tensor, tuple[int, ...]], Scaled] = {}

    def tokens(self, tensor: Tensor, kept: tuple[int, ...]) -> Scaled:
        """A float tensor of the new graph, with a scale for each place along some dimensions."""
        if (tensor, kept) in self.scaled:
            return self.scaled[tensor, kept]
        name, dims = tensor.name, [tensor.dims[n] for n in kept]
        over = {
            n: dsl.reduce_axis((0, dim), f"k{n}")
            for n, dim in enumerate(tensor.dims)
            if n not in kept
        }

        def largest(*row: Index) -> object:
            at = dict(zip(kept, row, strict=True)) | over
            size = abs(tensor(*(at[n] for n in range(tensor.ndim))).astype("float32"))
            return dsl.max(size, axis=list(over.values()), init=0.0)

        peak = dsl.compute(dims, largest, f"{name}.peak")
        steps = dsl.compute(dims, lambda *row: HIGH / dsl.max(peak(*row), 1e-30), f"{name}.steps")
        values = dsl.compute(
            tensor.dims,
            lambda *i: dsl.round(
                tensor(*i).astype("float32") * steps(*(i[n] for n in kept))
            ).astype("int8"),
            f"{name}.int8",
        )
        scale = dsl.compute(dims, lambda *row: peak(*row) / HIGH, f"{name}.scale")
        self.scaled[tensor, kept] = values, scale
        return values, scale

    def _operand(self, read: Expr, op: Compute) -> tuple[Expr, Expr]:
        assert isinstance(read, Load)
        summed, source = set(access.moving(op.reduce_axis)), patterns.tensor_of(read)
        kept = tuple(n for n, index in enumerate(read.indices) if summed.isdisjoint(index.vars))
        values, scale = self.tokens(self.real.get(source, source), kept)
        still: dict[Var, Index] = {axis: axis.start for axis in op.reduce_axis}
        row = tuple(ix.substitute_index(read.indices[n], still) for n in kept)
        factor: Expr = Load(scale, row)
        if op.definition.where is not TRUE:
            # A row that is not there has no terms.
            ends = (end for i, dim in zip(row, scale.dims, strict=True) for end in (i, dim - 1 - i))
            known = domains.over(op.axis, self.graph.facts)
            factor = select(holds(*(e for e in ends if not known.proves(e))), factor, const(0.0))
        return Load(values, read.indices), factor

    def guarded(self, value: Expr, product: Product) -> Expr:
        """With a check of the number of terms, if only the call can tell it."""
        depth = ix.product(axis.extent for axis in product.op.reduce_axis)
        check_accumulator(depth.low * HIGH**2)
        if self.graph.facts.proves(_MOST_TERMS - depth):
            return value
        subject = f"the number of terms that the int32 accumulator of {product.name} takes"
        limit = ix.as_index(_MOST_TERMS + 1)
        return Checked(Var("terms", 0, _MOST_TERMS), depth.astype("int64"), limit, value, subject)

    def product(self, product: Product) -> None:
        op = product.op
        a, a_scale = self._operand(product.data, op)
        b: Expr
        b_scale: Expr
        if product.other is None:
            b, b_scale = weight_terms(product, partial(summable_rows, per_channel=self.per_channel))
        else:
            b, b_scale = self._operand(product.other, op)
        total = self.total(op, a.astype("int32") * b.astype("int32"))
        value = total.astype("float32") * (a_scale * b_scale)
        self.finish(op, value if product.other is None else self.guarded(value, product))
