"""The same operation, reading other tensors: what a pass over a graph builds its result from."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Axis, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter, substituter
from opsched.dsl.scans import dependents
from opsched.dsl.tensor import (
    Compute,
    Definition,
    Extern,
    Operation,
    Placeholder,
    Scan,
    Scatter,
    StopFusion,
    Tensor,
)


def rebuilt(op: Operation, mapping: Mapping[Tensor, Tensor]) -> Operation:
    """`op` reading `mapping[t]`, of the same shape and type, in place of each tensor `t`.

    It is `op` itself if it reads none of them. A scan gets new states and a new cell; `mapping`
    may hold its `outer_inputs`, or tensors of its cell that have been rebuilt already.
    """
    reads = (*op.input_tensors, *op.outer_inputs)
    if all(mapping.get(tensor, tensor) is tensor for tensor in reads):
        return op
    match op:
        case Compute():
            return Compute(op.name, _reading(op.definition, mapping))
        case Scatter():
            init = mapping.get(op.init, op.init)
            return Scatter(op.name, init, _reading(op.definition, mapping), op.loops)
        case Scan():
            return _scan(op, mapping)
        case StopFusion():
            return StopFusion(mapping[op.source])
    assert isinstance(op, Extern)
    results = [(tensor.dims, tensor.dtype) for tensor in op.outputs]
    new = Extern(op.name, results, _swapped(op.inputs, mapping), op.function, op.sizes)
    for own, old in zip(new.outputs, op.outputs, strict=True):
        own.name = old.name
    return new


def _swapped(tensors: tuple[Tensor, ...], mapping: Mapping[Tensor, Tensor]) -> tuple[Tensor, ...]:
    return tuple(mapping.get(tensor, tensor) for tensor in tensors)


def redirector(mapping: Mapping[Tensor, Tensor]) -> Callable[[Expr], Expr]:
    """A function that makes an expression read `mapping[t]` in place of each tensor `t`."""

    def swap(load: Load) -> Load:
        assert isinstance(load.source, Tensor)
        return Load(mapping[load.source], load.indices) if load.source in mapping else load

    return load_rewriter(swap)


def with_own_axes(definition: Definition) -> Definition:
    """For one whose axes another stage has too. Its reduce axes must not depend on them."""
    own: dict[Var, Axis] = {axis: Axis(axis.name, ZERO, axis.extent) for axis in definition.axes}
    return replace(definition.map(substituter(own)), axes=tuple(own.values()))


def _reading(definition: Definition, mapping: Mapping[Tensor, Tensor]) -> Definition:
    return definition.map(redirector(mapping))


def _scan(op: Scan, mapping: Mapping[Tensor, Tensor]) -> Scan:
    updates = _swapped(op.update, mapping)
    states = tuple(Placeholder(t.name, [(t.dims, t.dtype)]).outputs[0] for t in op.state)
    inner = dict(zip(op.state, states, strict=True))
    cell = []
    for step in dependents(updates, op.state, op.name):
        read = {t: inner.get(t, mapping.get(t, t)) for t in step.input_tensors}
        cell.append(Compute(step.name, _reading(step.definition, read)))
        inner.update(zip(step.outputs, cell[-1].outputs, strict=True))
    inits = _swapped(op.init, mapping)
    return Scan(op.name, op.scan_axis, inits, _swapped(updates, inner), states, tuple(cell))
