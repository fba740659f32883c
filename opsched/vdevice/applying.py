"""Writing an instruction's meaning as computes over a user's tensors."""

from dataclasses import replace
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.define import tensors_from, to_index
from opsched.dsl.expr import Apply, Array, Load
from opsched.dsl.index import ONE, ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.printing import show_shape
from opsched.dsl.rewrite import load_rewriter, substituter
from opsched.dsl.sizes import solve
from opsched.dsl.tensor import Compute, Definition, Tensor, operations_of
from opsched.errors import ShapeError
from opsched.vdevice.instruction import Instruction


def apply(
    instruction: Instruction, *inputs: Tensor, name: str | None = None, **parameters: Any
) -> Any:
    """The instruction's results for these inputs, as ordinary tensors that any target can compute.

    Leading dimensions that an operand lacks are repeated over, and broadcast as in NumPy.
    Parameters that no shape gives are passed by name; for the bits of a float32, pass the number.
    The first result is called `name`.
    """
    if not isinstance(instruction, Instruction):
        raise ShapeError(f"apply takes an Instruction, not {instruction!r}")
    wanted = [operand.tensor for operand in instruction.operands[len(instruction.results) :]]
    given = tensors_from(inputs, f"the inputs of {instruction.name}")
    listed = f"{instruction.name} takes {', '.join(map(repr, wanted))}"
    if len(given) != len(wanted) or any(
        g.dtype != w.dtype or g.ndim < w.ndim for g, w in zip(given, wanted, strict=True)
    ):
        raise ShapeError(f"{listed}, and got {', '.join(map(repr, given)) or 'nothing'}")
    pairs = list(zip(wanted, given, strict=True))
    values = _parameters(instruction, pairs, parameters)
    batch = _broadcast([g.dims[: g.ndim - w.ndim] for w, g in pairs])
    for w, g in pairs:
        shape = tuple(ix.substitute_index(dim, values) for dim in w.dims)
        if g.dims[g.ndim - w.ndim :] != shape:
            raise ShapeError(f"{listed}, so the shape of {g!r} must end in {show_shape(shape)}")

    results = [operand.tensor for operand in instruction.results]
    stem = name or instruction.name
    made: dict[Array, Tensor] = dict(pairs)
    for op in operations_of(results, wanted):
        if isinstance(op, Compute):
            own = stem if results[0].op is op else f"{stem}.{op.name}"
            outputs = Compute(own, _instance(op.definition, batch, values, made)).outputs
            made.update(zip(op.outputs, outputs, strict=True))
    return made[results[0]] if len(results) == 1 else tuple(made[result] for result in results)


def _broadcast(shapes: list[tuple[Index, ...]]) -> tuple[Index, ...]:
    batch = []
    for dims in zip_longest(*map(reversed, shapes), fillvalue=ONE):
        first, *others = {dim for dim in dims if dim is not ONE} or {ONE}
        if others:
            listed = ", ".join(map(show_shape, shapes))
            raise ShapeError(f"the leading dimensions of the inputs do not broadcast: {listed}")
        batch.append(first)
    return tuple(reversed(batch))


def _is_float(instruction: Instruction, parameter: Var) -> bool:
    """Whether the meaning takes a parameter for the bits of a float32."""
    return any(
        (part.op, part.dtype) == ("bitcast", "float32") and part.vars == {parameter}
        for part in instruction.nodes()
        if isinstance(part, Apply)
    )


def _argument(instruction: Instruction, parameter: Var, value: Any) -> Index:
    if isinstance(value, Real) and _is_float(instruction, parameter):
        value = int(np.float32(float(value)).view(np.uint32))
    index = to_index(value, parameter.name)
    if index.high < parameter.low or index.low > parameter.high:
        raise ShapeError(f"{parameter} is from {parameter.low} to {parameter.high}, not {index}")
    return index


def _parameters(
    instruction: Instruction, pairs: list[tuple[Tensor, Tensor]], named: dict[str, Any]
) -> dict[Var, Index]:
    known = {parameter.name: parameter for parameter in instruction.parameters}
    for word in named.keys() - known.keys():
        raise ShapeError(f"{instruction.name} has no parameter {word}; it has {', '.join(known)}")
    values = {
        known[word]: _argument(instruction, known[word], value) for word, value in named.items()
    }
    dims = [pair for w, g in pairs for pair in zip(w.dims, g.dims[g.ndim - w.ndim :], strict=True)]
    # A user's size stands behind a variable of its own, so that it is not taken for an unknown.
    stand_ins = {Var("given"): value for value in (*values.values(), *(dim for _, dim in dims))}
    formulas = (*values, *(formula for formula, _ in dims))
    for solution in solve(list(zip(formulas, stand_ins, strict=True))):
        values[solution.size] = ix.substitute_index(solution.value, stand_ins | values)
    # The parameters of strides and layouts are no part of what is computed.
    parts: list[Expr] = [dim for w, _ in pairs for dim in w.dims]
    for _, meaning in instruction.stages:
        parts += [*meaning.expressions, *meaning.dims]
        parts += [end for axis in meaning.reduce_axes for end in (axis.start, axis.extent)]
    for parameter in instruction.parameters:
        if parameter not in values and any(parameter in part.vars for part in parts):
            raise ShapeError(
                f"no shape gives {parameter} of {instruction.name}\n  try: {parameter}= in apply"
            )
    return values


def _instance(
    meaning: Definition,
    batch: tuple[Index, ...],
    values: dict[Var, Index],
    made: dict[Array, Tensor],
) -> Definition:
    outer = tuple(Axis(f"b{n}", ZERO, dim) for n, dim in enumerate(batch))
    renamed = dict(values)
    axes = []
    for axis in (*meaning.axes, *meaning.reduce_axes):
        start, extent = (ix.substitute_index(end, renamed) for end in (axis.start, axis.extent))
        axes.append(Axis(axis.name, start, extent, reduces=axis.reduces))
        renamed[axis] = axes[-1]

    def redirect(load: Load) -> Load:
        tensor = made.get(load.source, load.source)
        extra = len(tensor.dims) - len(load.indices)
        pairs = zip(outer[len(outer) - extra :], tensor.dims[:extra], strict=True)
        return Load(tensor, (*(i if dim is i.extent else ZERO for i, dim in pairs), *load.indices))

    body = meaning.map(substituter(renamed)).map(load_rewriter(redirect))
    cut = len(meaning.axes)
    return replace(body, axes=(*outer, *axes[:cut]), reduce_axes=tuple(axes[cut:]))
