"""Writing layers in int8, with scales that are fixed beforehand."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opsched import dsl
from opsched.auto import access
from opsched.dsl import reducers
from opsched.dsl.arithmetic import TRUE, const
from opsched.dsl.expr import Apply, Const, Load, Select, walk
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Compute, Definition, Operation, Tensor
from opsched.graph.dataflow import Graph, as_sum, new_stage
from opsched.quant import patterns
from opsched.quant.grids import HIGH, Grid, Range, covering
from opsched.quant.layers import Addition, Layer, Sum, is_product
from opsched.quant.patterns import Reals
from opsched.quant.rescaling import Addend, Rescaler
from opsched.quant.rounding import balanced
from opsched.quant.stages import Stages
from opsched.quant.writer import Writer, check_accumulator, naming


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """A static scheme on a target. Unless it `stores_sums`, every product ends in int8."""

    rescaler: Rescaler
    asymmetric: bool
    powers: bool
    per_channel: bool
    stores_sums: bool


def measured(layers: Sequence[Layer], movers: Sequence[Compute]) -> list[Tensor]:
    """The tensors that need a range, whatever the scheme and whichever layers stay float."""
    wanted = _wanted(layers, movers, {layer.result for layer in layers if is_product(layer)})
    moved = {op.outputs[0] for op in movers}
    return sorted(wanted - moved, key=lambda tensor: tensor.op.serial)


def _wanted(layers: Sequence[Layer], movers: Sequence[Compute], more: set[Tensor]) -> set[Tensor]:
    """The tensors that are needed as int8: products' operands, and what those are made from."""
    wanted = more | {source for layer in layers if is_product(layer) for source in layer.sources}
    makers = {layer.result: layer.sources for layer in layers}
    makers |= {op.outputs[0]: patterns.activations(*op.definition.expressions) for op in movers}
    for tensor in sorted(makers, key=lambda tensor: -tensor.op.serial):
        if tensor in wanted:
            wanted.update(makers[tensor])
    return wanted


def _choices(mover: Definition) -> tuple[Expr, ...]:
    """A reduction also chooses between its terms and what it starts from."""
    return mover.combiner(mover.init, mover.values) if mover.combiner else mover.values


def _numbers(*roots: Expr) -> Iterator[Range]:
    """A range for each number that a choice may give, and that would not just be a limit."""
    for part in walk(*roots):
        for child in part.children if isinstance(part, Select | Apply) else ():
            if isinstance(child, Const) and isinstance(child.value, float):
                op = part.op if isinstance(part, Apply) else ""
                low, high = (0.0 if op == side else child.value for side in ("max", "min"))
                yield from [(low, high)] * math.isfinite(child.value)


class StaticWriter(Writer):
    def __init__(
        self,
        graph: Graph,
        layers: Sequence[Layer],
        movers: Sequence[Compute],
        range_of: Callable[[Tensor], Range],
        scheme: Static,
    ) -> None:
        super().__init__(graph)
        ends = {x.result for x in layers if is_product(x) and not scheme.stores_sums}
        self.scheme, self.wanted = scheme, _wanted(layers, movers, ends)
        self.layers = {x.result: x for x in layers if is_product(x) or x.result in self.wanted}
        self.movers = {op for op in movers if op.outputs[0] in self.wanted}
        self.absorbed: dict[Layer, Layer] = {
            layer: first
            for layer in self.layers.values()
            if isinstance(layer, Addition) and (first := self._absorbed_by(layer))
        }
        self.ends = {first.result: layer.result for layer, first in self.absorbed.items()}
        self.grids = self._grids(range_of)
        self.narrow: dict[Tensor, Tensor] = {}
        self.born: set[Tensor] = set()
        """Tensors that exist only as integers."""

    def _absorbed_by(self, addition: Addition) -> Sum | None:
        """The later product whose sums can go straight into an addition."""
        for source in sorted(addition.sources, key=lambda tensor: -tensor.op.serial):
            layer = self.layers.get(source)
            alone = self.graph.is_private(source.op) and len(self.graph.readers[source.op]) == 1
            whole = layer is not None and (layer.low, layer.high) == (-math.inf, math.inf)
            if isinstance(layer, Sum) and is_product(layer) and alone and whole:
                return layer if self.scheme.rescaler.adds_to_sums else None
        return None

    def _grids(self, range_of: Callable[[Tensor], Range]) -> dict[Tensor, Grid]:
        """Tensors between which values only move have one grid."""
        groups = {tensor: [tensor] for tensor in self.wanted}
        numbers: dict[Tensor, list[Range]] = {}
        joined = [([*op.outputs], _choices(op.definition)) for op in self.movers]
        joined += [([], (x.data,)) for x in self.layers.values() if isinstance(x, Sum)]
        for results, roots in joined:
            tensors = [*results, *patterns.activations(*roots)]
            numbers.setdefault(tensors[0], []).extend(_numbers(*roots))
            for tensor in tensors[1:]:
                small, large = sorted((groups[tensor], groups[tensors[0]]), key=len)
                if small is not large:
                    large += small
                    groups.update(dict.fromkeys(small, large))
        grids = {}
        for group in {id(group): group for group in groups.values()}.values():
            ranges = [range_of(tensor) for tensor in group if tensor.op not in self.movers]
            ranges += [pair for tensor in group for pair in numbers.get(tensor, ())]
            both = min(low for low, _ in ranges), max(high for _, high in ranges)
            grid = covering(both, asymmetric=self.scheme.asymmetric, powers=self.scheme.powers)
            grids.update(dict.fromkeys(group, grid))
        return grids

    def write(self) -> None:
        inner = {stage for layer in self.absorbed.values() for stage in layer.stages}
        for own in self.layers.values():
            if own.result in self.wanted:
                inner.update(own.stages[:-1])
        floating: dict[Operation, Sum] = {
            layer.stages[0]: layer
            for layer in self.layers.values()
            if isinstance(layer, Sum) and layer.result not in self.wanted
        }
        for op in self.graph.operations:
            layer = self.layers.get(op.outputs[0])
            if op in inner:
                continue
            if op in floating:
                with naming(floating[op].name):
                    inner.update(self._to_floats(floating[op]))
            elif layer and layer.result in self.wanted:
                with naming(self.absorbed.get(layer, layer).name):
                    self._keep(layer.result, self._to_integers(layer))
            elif isinstance(op, Compute) and op in self.movers:
                self._move(op)
            else:
                self.copy(op)

    def _stages(self, op: Operation, layer: Sum | None = None) -> Stages:
        """For a result in int8. An output leaves its name to its float form."""
        assert isinstance(op, Compute)
        name = f"{op.name}.int8" if self.graph.is_output(op) else op.name
        return _stages_of(layer, name) if layer else Stages(name, op.axis)

    def _keep(self, tensor: Tensor, narrow: Tensor) -> None:
        op = tensor.op
        assert isinstance(op, Compute)
        grid, stages = self.grids[tensor], Stages(op.name, op.axis)
        part = "" if self.graph.is_output(op) else "float"
        self.real[tensor] = stages.add(
            part, lambda x: grid.dequantize(x).astype(tensor.dtype), narrow
        )
        self.narrow[tensor] = narrow
        self.born.add(tensor)

    def _integers(self, tensor: Tensor) -> Tensor:
        if tensor not in self.narrow:
            real, grid = self.real.get(tensor, tensor), self.grids[tensor]
            name = f"{tensor.name}.int8"
            self.narrow[tensor] = dsl.compute(tensor.dims, lambda *i: grid.quantize(real(*i)), name)
        return self.narrow[tensor]

    def _chosen(self, expr: Expr, grid: Grid) -> Expr:
        def leaf(part: Expr) -> Expr:
            if isinstance(part, Load):
                return Load(self._integers(patterns.tensor_of(part)), part.indices)
            assert isinstance(part, Const)
            return const(grid.nearest(part.value), "int8")

        return self.redirect(patterns.chosen(expr, leaf))

    def _move(self, op: Compute) -> None:
        old, (tensor,) = op.definition, op.outputs
        grid, how = self.grids[tensor], patterns.combining(old.combiner)
        new = replace(
            old,
            values=(self._chosen(old.values[0], grid),),
            init=tuple(self._chosen(start, grid) for start in old.init),
            where=self.redirect(old.where),
            combiner=getattr(reducers, how).combiner(["int8"], several=False) if how else None,
        )
        if self.born.isdisjoint(old.reads):
            self.copy(op)
            self.narrow[tensor] = new_stage(f"{op.name}.int8", new)
        else:
            self._keep(tensor, Compute(self._stages(op).name, new).outputs[0])

    def _to_integers(self, layer: Layer) -> Tensor:
        grid, first = self.grids[layer.result], self.absorbed.get(layer, layer)
        low, high = grid.nearest(layer.low), grid.nearest(layer.high)
        others = [x for x in layer.sources if isinstance(layer, Addition) and x is not first.result]
        addends: list[Addend] = [
            (self._integers(x), self.grids[x].scale / grid.scale) for x in others
        ]
        zeros = [self.grids[x].zero * ratio for x, (_, ratio) in zip(others, addends, strict=True)]
        offset = grid.zero - sum(zeros)
        if not isinstance(first, Sum):
            stages = self._stages(layer.stages[-1])
            return self.scheme.rescaler.add(stages, addends, offset, low, high)
        source = self.grids[first.sources[0]]
        matrix = _matrix(first) * (source.scale / grid.scale)
        reach = np.abs(matrix).sum(axis=1) * source.span + 256 * (2 + sum(r for _, r in addends))
        bias = np.clip(first.bias / grid.scale, -reach, reach)  # more would only saturate too
        ratio = self._units(first, matrix, shared=not self.scheme.rescaler.per_channel)
        fit = self.scheme.rescaler.fit(
            ratio, (reach + np.abs(bias)).max(), addends, exact=first.weights is None
        )
        sums = self._sums(
            first, matrix / fit.ratio[:, None], (bias + offset + fit.offset) / fit.ratio
        )
        return fit.write(self._stages(layer.stages[-1], first), sums, low, high)

    def _to_floats(self, layer: Sum) -> Collection[Compute]:
        """Writes the stages that it returns, whose float result comes straight from the sums."""
        matrix = _matrix(layer) * self.grids[layer.sources[0]].scale
        units = np.maximum(self._units(layer, matrix, shared=False), np.abs(layer.bias) / 2**30)
        units = np.maximum(units, np.finfo(np.float32).tiny)
        if self.scheme.powers:
            units = 2 ** np.ceil(np.log2(units))
        sums = self._sums(layer, matrix / units[:, None], layer.bias / units)
        stages, dtype = _stages_of(layer, layer.name), layer.result.dtype
        _, low, high = patterns.clipping(layer.linear.body[0])

        def real(total: Expr, unit: Expr) -> Expr:
            return patterns.clipped((total.astype("float32") * unit).astype(dtype), low, high)

        result = stages.add("", real, sums, stages.constant("scale", units, "float32"))
        self.real[layer.linear.outputs[0]] = result
        return layer.stages[: layer.stages.index(layer.linear) + 1]

    def _units(self, layer: Sum, matrix: Reals, *, shared: bool) -> Reals:
        """What a step of each channel's sum is worth, if its largest weight becomes 127."""
        peaks = np.abs(matrix).max(axis=1)
        if shared or not self.scheme.per_channel:
            peaks = np.full_like(peaks, peaks.max())
        units: Reals = peaks / (HIGH if layer.weights else 1)
        steps = np.rint(matrix / np.where(units > 0, units, 1)[:, None])
        check_accumulator(np.abs(steps).sum(axis=1).max() * self.grids[layer.sources[0]].span)
        return units

    def _sums(self, layer: Sum, weights: Reals, bias: Reals) -> Tensor:
        """The zero point of the data goes into the bias, unless some terms are left out."""
        old, source = layer.definition, self.grids[layer.sources[0]]
        steps = balanced(weights, layer.weights.window) if layer.weights else np.ones_like(weights)
        term, bias = self._chosen(layer.data, source).astype("int32"), np.rint(bias)
        check_accumulator((np.abs(steps).sum(axis=1) * source.span + np.abs(bias)).max())
        if old.where is TRUE:
            bias = bias - source.zero * steps.sum(axis=1)
        elif source.zero:
            term = term - source.zero
        if layer.weights:
            table = dsl.constant(layer.weights.stored(steps.astype(np.int8)), layer.weights.name)
            term = term * Load(table, layer.weights.axes).astype("int32")
        start = _stages_of(layer, layer.name).constant("bias", bias, "int32")
        new = as_sum(replace(old, where=self.redirect(old.where)), term, start)
        return Compute(f"{layer.name}.sum", new).outputs[0]


def _stages_of(layer: Sum, name: str) -> Stages:
    axes = layer.definition.axes
    return Stages(name, axes, [axes.index(axis) for axis in layer.channels])


def _matrix(layer: Sum) -> Reals:
    """The factor of each term of each channel."""
    if layer.weights:
        return layer.weights.matrix * layer.gain[:, None]
    return np.full((1, max(access.points(layer.definition.reduce_axes), 1)), layer.gain[0])
