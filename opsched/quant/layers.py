"""Finding a graph's layers: sums and additions, each with the stages that finish it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opsched.auto import access
from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Apply, Select, walk
from opsched.dsl.index import ONE, ZERO, Axis
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Compute, Constant, Definition, Tensor
from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import evaluated, is_fixed
from opsched.graph.passes.scales import affine
from opsched.quant import patterns
from opsched.quant.patterns import Reals, Weights


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    """`stages` compute `clip(x, low, high)`, and nothing else reads any but the last of them."""

    stages: tuple[Compute, ...]
    low: float
    high: float

    @property
    def result(self) -> Tensor:
        return self.stages[-1].outputs[0]

    @property
    def name(self) -> str:
        return self.stages[0].name

    @property
    def sources(self) -> list[Tensor]:
        return patterns.activations(*self.stages[0].body)


@dataclass(frozen=True, slots=True, eq=False)
class Addition(Layer):
    """Its x is the sum of two activations."""


@dataclass(frozen=True, slots=True, eq=False)
class Sum(Layer):
    """Its x is `linear`: `sum(data * weights) * gain + bias`, with a gain and a bias per channel.

    A pool has no weights.
    """

    data: Expr
    weights: Weights | None
    gain: Reals
    bias: Reals
    linear: Compute

    @property
    def name(self) -> str:
        return self.linear.name

    @property
    def definition(self) -> Definition:
        return self.stages[0].definition

    @property
    def channels(self) -> tuple[Axis, ...]:
        return self.weights.channels if self.weights else ()


def find_layers(graph: Graph) -> tuple[list[Layer], list[Compute]]:
    """The layers, and the stages between them that only move values.

    A pool or an addition counts only where products' results reach it with nothing float between.
    """
    layers: list[Layer] = []
    movers: list[Compute] = []
    taken: set[Compute] = set()
    reached: set[Tensor] = set()
    for op in graph.operations:
        if not isinstance(op, Compute) or op in taken or len(op.outputs) > 1:
            continue
        layer = _sum(graph, op) or _addition(graph, op)
        if layer and (is_product(layer) or reached.issuperset(layer.sources)):
            layers.append(layer)
            taken.update(layer.stages)
            reached.add(layer.result)
        elif patterns.only_moves(op.definition):
            sources = patterns.activations(*op.definition.expressions)
            if not reached.isdisjoint(sources):
                reached.update(op.outputs)
            if op.outputs[0] in reached or _is_border(op.definition):
                movers.append(op)
    return layers, movers


def is_product(layer: Layer) -> bool:
    return isinstance(layer, Sum) and layer.weights is not None


def _is_border(definition: Definition) -> bool:
    (value,) = definition.values
    choices = any(isinstance(part, Select) for part in walk(value))
    return definition.combiner is None and choices and patterns.is_choice(value)


def _followers(graph: Graph, op: Compute) -> Iterator[tuple[Compute, Tensor]]:
    """Each next stage and the result before it, while an element-wise one is the only reader."""
    while graph.is_private(op) and len(graph.readers[op]) == 1:
        (reader,) = graph.readers[op]
        if not isinstance(reader, Compute) or reader.definition.combiner or len(reader.body) > 1:
            return
        yield reader, op.outputs[0]
        op = reader


def _clipped(graph: Graph, layer: Layer) -> Layer:
    for op, before in _followers(graph, layer.stages[-1]):
        inner, low, high = patterns.clipping(op.body[0])
        if inner is op.body[0] or patterns.whole_read(inner, op.definition) is not before:
            break
        limits = [min(max(limit, low), high) for limit in (layer.low, layer.high)]
        layer = replace(layer, stages=(*layer.stages, op), low=limits[0], high=limits[1])
    return layer


def _addition(graph: Graph, op: Compute) -> Layer | None:
    inner, low, high = patterns.clipping(op.body[0])
    match inner:
        case Apply("add", (a, b)) if op.definition.combiner is None and a is not b:
            first, second = (patterns.whole_read(x, op.definition) for x in (a, b))
            if first and second and first is not second:
                return _clipped(graph, Addition((op,), low, high))
    return None


def _operands(op: Compute) -> tuple[Expr, Weights | None] | None:
    definition = op.definition
    if patterns.combining(definition.combiner) != "add" or patterns.activations(definition.where):
        return None
    if not all(axis.extent.is_constant for axis in definition.reduce_axes):
        return None
    if (pair := patterns.factors(definition)) is None:
        return (op.body[0], None) if _is_data(op.body[0]) else None
    for data, factor in (pair, pair[::-1]):
        if _is_data(data) and (weights := patterns.weights_of(op, factor)):
            return data, weights
    return None


def _is_data(expr: Expr) -> bool:
    return patterns.is_choice(expr) and bool(patterns.activations(expr))


def _sum(graph: Graph, op: Compute) -> Layer | None:
    if (operands := _operands(op)) is None:
        return None
    data, weights = operands
    positions = [op.axis.index(axis) for axis in (weights.channels if weights else ())]
    if (bias := _per_channel(op.definition.init[0], op, positions)) is None:
        return None
    layer = Sum((op,), -math.inf, math.inf, data, weights, np.ones_like(bias), bias, op)
    for stage, before in _followers(graph, op):
        inner, low, high = patterns.clipping(stage.body[0])
        found = affine(replace(stage.definition, values=(inner,)))
        if found is None or patterns.whole_read(found[0], stage.definition) is not before:
            break
        gain = _per_channel(const(1.0) if found[1] is None else found[1], stage, positions)
        shift = _per_channel(const(0.0) if found[2] is None else found[2], stage, positions)
        if gain is None or shift is None or (weights is None and gain[0] <= 0):
            break
        if found[1] is None and found[2] is None:
            break
        stages, bias = (*layer.stages, stage), layer.bias * gain + shift
        layer = Sum(stages, low, high, data, weights, layer.gain * gain, bias, stage)
        if inner is not stage.body[0]:
            break
    return _clipped(graph, layer)


def _per_channel(expr: Expr, op: Compute, positions: list[int]) -> Reals | None:
    """A finite constant for each channel, if that is what an expression of a stage is."""
    channels = [op.axis[n] for n in positions]
    value = substitute(expr, {axis: ZERO for axis in op.axis if axis.extent is ONE})
    if not is_fixed(value) or value.vars - set(channels):
        return None
    table = evaluated(op.name, Definition(tuple(channels), (value,))).op
    assert isinstance(table, Constant)
    values = table.array.astype(np.float64).reshape(access.points(channels))
    return values if np.isfinite(values).all() else None
