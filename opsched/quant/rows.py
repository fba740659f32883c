"""Recognising a softmax or a layer norm by what it computes, however it is written.

Its stages may hold only smooth operations, so agreeing on random rows means agreeing everywhere.
"""

from dataclasses import dataclass

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Apply, Checked, Const, Load, Select, loads_in, walk
from opsched.dsl.index import Axis, Index, Size, Var
from opsched.dsl.reference import evaluate_from
from opsched.dsl.tensor import Compute, Constant, Operation, Tensor
from opsched.graph.dataflow import Graph
from opsched.quant import patterns
from opsched.quant.patterns import Reals

_SMOOTH = {"add", "sub", "mul", "div", "neg", "sqrt", "exp", "pow"}
_MOST_STAGES = 16
_SPREADS = (1.0, 3.0, 0.1, 0.003)
"""Of the random rows. The narrow ones show a layer norm's epsilon."""


@dataclass(frozen=True, slots=True, eq=False)
class Softmax:
    source: Tensor


@dataclass(frozen=True, slots=True, eq=False)
class LayerNorm:
    source: Tensor
    gain: Reals
    bias: Reals
    epsilon: float


def softmax(x: Reals) -> Reals:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]


def normalized(x: Reals, epsilon: float) -> Reals:
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / np.sqrt(x.var(axis=-1, keepdims=True) + epsilon)  # type: ignore[no-any-return]


def find_rows(graph: Graph) -> dict[Operation, Softmax | LayerNorm]:
    """Those over a tensor's last dimension, each by its last stage."""
    found: dict[Operation, Softmax | LayerNorm] = {}
    seen: set[object] = set()
    for op in graph.operations:
        if isinstance(op, Compute) and op not in seen and (source := _reduced_rows(op)):
            stages = _stages_after(graph, source)
            if op in stages and (last := _identify(source, stages)):
                found[last[0]] = last[1]
                seen.update(stages[: stages.index(last[0])])
    return found


def _reduced_rows(op: Compute) -> Tensor | None:
    read = op.body[0]
    if len(op.reduce_axis) == 1 and isinstance(read, Load) and patterns.is_activation(read):
        whole = (
            read.indices[-1:] == op.reduce_axis and read.source.dims[-1] is op.reduce_axis[0].extent
        )
        return patterns.tensor_of(read) if whole and len(read.indices) > 1 else None
    return None


def _stages_after(graph: Graph, source: Tensor) -> list[Compute]:
    """The smooth stages that read nothing but a tensor, each other and constants."""
    stages: list[Compute] = []
    known, pending = {source}, list(graph.readers[source.op])
    while pending and len(stages) < _MOST_STAGES:
        op = min(pending, key=lambda op: op.serial)
        pending = [other for other in pending if other is not op]
        if isinstance(op, Compute) and _is_smooth(op, known):
            stages.append(op)
            known.update(op.outputs)
            pending += graph.readers[op]
    return stages


def _is_smooth(op: Compute, known: set[Tensor]) -> bool:
    definition = op.definition
    others = [tensor for tensor in definition.reads if tensor not in known]
    if definition.where is not TRUE or not all(isinstance(t.op, Constant) for t in others):
        return False
    if definition.combiner and (others or not patterns.combining(definition.combiner)):
        return False
    return not any(
        isinstance(part, Select | Checked)
        or (isinstance(part, Apply) and not _is_smooth_step(part))
        or (isinstance(part, Index) and part.vars and not isinstance(part, Axis | Size))
        for part in walk(*definition.values)
    )


def _is_smooth_step(step: Apply) -> bool:
    """`min(0, x - max(x))` is its second argument."""
    match step:
        case Apply("min", (Const(0), Apply("sub", (x, Load(Tensor(op=Compute() as top)))))):
            combiner, sources = top.definition.combiner, {load.source for load in loads_in(x)}
            is_max = combiner is not None and patterns.combining(combiner) == "max"
            return is_max and sources == set(top.definition.reads)
    return step.op in _SMOOTH or not loads_in(step)


def _identify(source: Tensor, stages: list[Compute]) -> tuple[Compute, Softmax | LayerNorm] | None:
    """The last of the stages that is one, if any is."""
    shaped = [op for op in stages if [*map(id, op.outputs[0].dims)] == [*map(id, source.dims)]]
    used = {v for op in stages for a in (*op.axis, *op.reduce_axis) for v in a.extent.vars}
    sizes: dict[Var, int] = {v: int(min(max(v.low, 3), v.high)) for v in used}
    values = {var: ix.as_index(size) for var, size in sizes.items()}
    shape = [int(ix.substitute_index(dim, values)) for dim in source.dims]
    if not shaped or shape[-1] < 3 or not all(shape):
        return None
    rng, wanted = np.random.default_rng(0), [op.outputs[0] for op in shaped]
    inputs = [(rng.standard_normal(shape) * spread).astype(source.dtype) for spread in _SPREADS]
    runs = [evaluate_from(wanted, {source: x}, sizes) for x in inputs]
    x = np.reshape(inputs, (-1, shape[-1])).astype(np.float64)
    numbers = (p.value for op in stages for p in walk(*op.body) if isinstance(p, Const))
    epsilons = [*sorted({float(n) for n in numbers if 0 < n < 1}), 0.0]
    for n, op in reversed(list(enumerate(shaped))):
        y = np.reshape([run[n] for run in runs], x.shape).astype(np.float64)
        if np.allclose(y, softmax(x), rtol=1e-3, atol=1e-7):
            return op, Softmax(source)
        for epsilon in epsilons if source.dims[-1].is_constant and np.isfinite(y).all() else ():
            plain = normalized(x, epsilon)
            centred = plain - plain.mean(axis=0)
            gain = (centred * y).sum(axis=0) / (centred * centred).sum(axis=0)
            bias = (y - plain * gain).mean(axis=0)
            if gain.any() and np.abs(plain * gain + bias - y).max() < 1e-4 * np.abs(gain).max():
                return op, LayerNorm(source, gain, bias, epsilon)
    return None
