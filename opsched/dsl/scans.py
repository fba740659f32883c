"""Scans: tensors whose rows are computed in order, each from earlier ones."""

from typing import Any

from opsched.dsl.conditions import guarded_loads
from opsched.dsl.define import tensors_from
from opsched.dsl.facts import Facts
from opsched.dsl.index import Axis
from opsched.dsl.tensor import Compute, Operation, Placeholder, Scan, Tensor, operations_of
from opsched.errors import ShapeError, UnsupportedError


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """The tensor that starts with the rows of `init` and goes on with those of `update`.

    `update` reads the result's earlier rows through `state_placeholder`. Each of the three may be a
    list, for several states. `inputs`, `tag` and `attrs` are TE's, and unused.
    """
    firsts = tensors_from(init, f"the init of {name}")
    updates = tensors_from(update, f"the update of {name}")
    states = tensors_from(state_placeholder, f"the state of {name}")
    if not len(firsts) == len(updates) == len(set(states)) == len(states) > 0:
        raise ShapeError(f"{name} needs one init and one update for each of its distinct states")
    for first, step, state in zip(firsts, updates, states, strict=True):
        if not isinstance(state.op, Placeholder) or not state.dims:
            raise ShapeError(f"the state of {name} is a placeholder with time first, not {state!r}")
        same = (
            first.dtype == step.dtype == state.dtype
            and first.ndim == state.ndim
            and step.dims == state.dims == (states[0].dims[0], *first.dims[1:])
            and first.dims[0] is firsts[0].dims[0]
        )
        if not same:
            raise ShapeError(
                f"{name} has the init {first!r}, the update {step!r} and the state {state!r}\n"
                "  they need one type, and one shape but for the init's number of rows"
            )
    start = firsts[0].dims[0]
    time = Axis(f"{name}.t", start, states[0].dims[0] - start)
    cell = dependents(updates, states, name)
    if dependents(firsts, states, name):
        raise ShapeError(f"the init of {name} reads its state")
    _check_order(cell, states, time, name)
    outputs = Scan(name, time, firsts, updates, states, cell).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def dependents(
    tensors: tuple[Tensor, ...], states: tuple[Tensor, ...], name: str
) -> tuple[Compute, ...]:
    """The computes behind these tensors that depend on a state, in order of definition."""
    reached: set[Operation] = {state.op for state in states}
    cell = []
    for op in operations_of(tensors, since=min(op.serial for op in reached)):
        if any(tensor.op in reached for tensor in op.input_tensors):
            if not isinstance(op, Compute):
                raise UnsupportedError(f"{op.name} reads the state of {name}, and is no compute")
            reached.add(op)
            cell.append(op)
    return tuple(cell)


def _check_order(
    cell: tuple[Compute, ...], states: tuple[Tensor, ...], time: Axis, name: str
) -> None:
    inside = {tensor for op in cell for tensor in op.outputs}
    for op in cell:
        if not op.axis or op.axis[0].extent is not states[0].dims[0]:
            raise ShapeError(f"{op.name} reads the state of {name}, so its first axis must be time")
        now = op.axis[0]
        facts = Facts().assume(now - time.start)
        for axis in (*op.axis, *op.reduce_axis):
            facts = facts.within(axis, axis.start, axis.start + axis.extent)
        for load, claims in guarded_loads(*op.definition.expressions):
            if load.source in inside and load.indices[0] is not now:
                raise ShapeError(f"{op.name} reads {load}, and may read only step {now} of it")
            if load.source in states and not facts.assume(*claims).positive(now - load.indices[0]):
                raise ShapeError(f"{op.name} reads {load}, and may read only steps before {now}")
