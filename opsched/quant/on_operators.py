"""Writing products, softmaxes and layer norms as a target's own operators on tokens."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from opsched import dsl
from opsched.auto import access
from opsched.auto.digits import combined, unflattened
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Load
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Compute, Definition, Operation, Tensor
from opsched.graph.dataflow import Graph, new_stage
from opsched.quant import patterns
from opsched.quant.dynamic import DynamicWriter, Scaled, summable_rows
from opsched.quant.grids import HIGH
from opsched.quant.layers import Sum
from opsched.quant.operators import Operators, with_epsilon
from opsched.quant.patterns import Reals
from opsched.quant.products import Product
from opsched.quant.rows import LayerNorm, find_rows
from opsched.vdevice.applying import apply

_DEPTH = 12.0
"""How far below its row's largest a softmax's input still counts. A mask lies far below that."""


class OperatorWriter(DynamicWriter):
    """What no operator computes is written as it is for any target."""

    def __init__(
        self, graph: Graph, products: Sequence[Product], operators: Operators, *, per_channel: bool
    ) -> None:
        super().__init__(graph, products, per_channel=per_channel)
        self.operators, self.rows = operators, find_rows(graph)

    def _rows_of(self, real: Tensor) -> Scaled:
        return self.tokens(real, tuple(range(real.ndim - 1)))

    def other(self, op: Operation) -> None:
        row, units, name = self.rows.get(op), self.operators, f"{op.name}.int8"
        unit = units.layer_norm if isinstance(row, LayerNorm) else units.softmax
        if row is None or unit is None or not isinstance(op, Compute):
            self.copy(op)
            return
        source, (tensor,) = self.real.get(row.source, row.source), op.outputs
        if isinstance(row, LayerNorm):
            affine = _floats(row.gain, f"{op.name}.gain"), _floats(row.bias, f"{op.name}.bias")
            named = with_epsilon(unit, row.epsilon)
            values, scale = apply(unit, *self._rows_of(source), *affine, name=name, **named)
        else:
            values, scale = apply(unit, *_scores(source), name=name)
        value = Load(values, op.axis).astype("float32") * Load(scale, op.axis[:-1])
        real = new_stage(op.name, Definition(op.axis, (value.astype(tensor.dtype),)))
        self.real[tensor] = real
        self.scaled[real, tuple(range(real.ndim - 1))] = values, scale

    def product(self, product: Product) -> None:
        op, layer, a, b = product.op, product.layer, product.data, product.other
        if b is not None and op.axis and op.axis[-1] in a.vars:
            a, b = b, a
        used = b.vars if b is not None else set(layer.channels if layer else ())
        columns = [axis for axis in op.axis if axis in used and axis not in a.vars]
        lead = [axis for axis in op.axis if axis not in set(columns)]
        unit = (layer and self.operators.linear) or self.operators.matmul
        shared = used & set(access.moving(lead))
        plain = op.definition.where is TRUE and all(k.start is ZERO for k in op.reduce_axis)
        if not (unit and lead and columns and plain) or lead[-1] in shared or (layer and shared):
            super().product(product)
            return
        left, bias = self._matrix(a, [[axis] for axis in lead], op), None
        if layer is None:
            assert b is not None
            right = self._matrix(b, [*([axis] for axis in lead[:-1]), columns], op)
            inputs = [*self._rows_of(left), *self._rows_of(right)]
        else:
            inputs, bias = self._weighted(layer, left, columns)
        if bias is not None and unit is self.operators.linear:
            inputs, bias = [*inputs, bias], None
        self._result(
            product, apply(unit, *inputs, name=f"{product.name}.int8"), lead, columns, bias
        )

    def _weighted(
        self, layer: Sum, data: Tensor, columns: Sequence[Axis]
    ) -> tuple[list[Tensor], Tensor]:
        """The tokens and the weights of a layer, and its bias."""
        weights = layer.weights
        assert weights is not None
        ranks = {axis: n for n, axis in enumerate([*columns, *layer.definition.reduce_axes])}

        def arranged(matrix: Reals, axes: Sequence[Axis]) -> Reals:
            order = np.argsort([ranks.get(axis, -1) for axis in axes])
            return matrix.transpose(order).reshape(len(layer.gain), -1)

        matrix = arranged(weights.stored(weights.matrix * layer.gain[:, None]), weights.axes)
        shape = [int(axis.extent) for axis in layer.channels]
        bias = arranged(layer.bias.reshape(shape), layer.channels).ravel()
        steps, scales = summable_rows(matrix, per_channel=self.per_channel)
        stored = dsl.constant(steps, weights.name), _floats(scales, f"{weights.name}.scale")
        return [*self._rows_of(data), *stored], _floats(bias, f"{layer.name}.bias")

    def _matrix(self, read: Expr, groups: Sequence[Sequence[Axis]], op: Compute) -> Tensor:
        """An operand with a dimension for each group of axes, and a last one for the terms."""
        groups = [[axis for axis in group if axis in read.vars] for group in groups]
        groups = [*groups, op.reduce_axis]
        dims = [ix.product(axis.extent for axis in group) for group in groups]
        axes = tuple(Axis(f"i{n}", ZERO, dim) for n, dim in enumerate(dims))
        places: dict[Var, Index] = {}
        for whole, group in zip(axes, groups, strict=True):
            places |= unflattened(whole, group)
        view = Definition(axes, (substitute(self.redirect(read), places),))
        source = patterns.whole_read(view.values[0], view)
        return source or Compute(f"{op.name}.operand", view).outputs[0]

    def _result(
        self,
        product: Product,
        scaled: Scaled,
        lead: Sequence[Axis],
        columns: Sequence[Axis],
        bias: Tensor | None,
    ) -> None:
        """The `bias` is one that no operator has added."""
        (values, scale), op, layer = scaled, product.op, product.layer
        row = tuple(ZERO if n is ONE else axis for axis, n in zip(lead, scale.dims, strict=True))
        column = combined(columns, columns)
        value = Load(values, (*row, column)).astype("float32") * Load(scale, row)
        if layer is None:
            self.finish(op, self.guarded(value, product))
            return
        _, low, high = patterns.clipping(layer.linear.body[0])
        (tensor,), whole = layer.linear.outputs, (low, high) == (-math.inf, math.inf)
        value = value if bias is None else value + bias[column]
        value = patterns.clipped(value.astype(tensor.dtype), low, high)
        real = self.real[tensor] = new_stage(layer.name, Definition(op.axis, (value,)))
        same = [*map(id, values.dims)] == [*map(id, real.dims)] and columns[0] is op.axis[-1]
        if bias is None and whole and same:
            self.scaled[real, tuple(range(real.ndim - 1))] = scaled


def _floats(values: ArrayLike, name: str) -> Tensor:
    return dsl.constant(np.asarray(values, np.float32), name)


def _scores(x: Tensor) -> Scaled:
    """A softmax ignores a shift of its row, so the 256 steps go to the values near the largest."""
    k, step = dsl.reduce_axis((0, x.dims[-1]), "k"), _DEPTH / (2 * HIGH)
    top = dsl.compute(x.dims[:-1], lambda *row: dsl.max(x(*row, k), axis=k), f"{x.name}.top")

    def steps(*i: Index) -> Expr:
        gap = (x(*i) - top(*i[:-1])).astype("float32")
        return (dsl.round(gap * (1 / step)) + HIGH).astype("int8")

    scale = dsl.compute(x.dims[:-1], lambda *_: step, f"{x.name}.scale")
    return dsl.compute(x.dims, steps, f"{x.name}.int8"), scale
