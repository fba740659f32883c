"""Computing now what depends on constants alone."""

import numpy as np

from opsched.auto import access
from opsched.dsl import index as ix
from opsched.dsl.elements import evaluate_definition
from opsched.dsl.expr import Array, Const, Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO
from opsched.dsl.node import Expr
from opsched.dsl.rebuilding import with_own_axes
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.semantics import Values
from opsched.dsl.tensor import Compute, Constant, Definition, Operation, Tensor
from opsched.graph.dataflow import Graph
from opsched.lower.constants import is_foldable
from opsched.schedule.domains import in_range, over


def fold_constants(graph: Graph) -> Graph:
    """A constant of one element becomes a number in the definitions that read it."""
    numbers = load_rewriter(_number)

    def change(op: Compute, definition: Definition) -> Definition | Operation:
        known = definition.reads and len(op.outputs) == 1 and is_foldable(definition)
        if known and not graph.is_output(op):
            return evaluated(op.name, definition).op
        return definition.map(numbers)

    return graph.rewritten(change)


def evaluated(name: str, definition: Definition) -> Tensor:
    """The constant that a definition of one value gives."""
    arrays: dict[Array, Values] = {
        tensor: tensor.op.array for tensor in definition.reads if isinstance(tensor.op, Constant)
    }
    (array,) = evaluate_definition(definition, arrays, {})
    return Constant(name, definition.dims, definition.values[0].dtype, array).outputs[0]


def is_fixed(expr: Expr) -> bool:
    sources = (load.source for load in loads_in(expr))
    return all(isinstance(t, Tensor) and isinstance(t.op, Constant) for t in sources)


def tabulated(name: str, value: Expr, user: Definition, like: Load | None = None) -> Expr | None:
    """A read of a constant that holds an expression's values, if they are finite.

    It is no larger than the constant that `like` reads.
    """
    if isinstance(value, Const):
        return value
    axes = [axis for axis in (*user.axes, *user.reduce_axes) if axis in value.vars]
    if like is not None:
        if access.points(axes) > access.typical(ix.product(like.source.dims)):
            return None
        axes.sort(key=lambda a: next(n for n, i in enumerate(like.indices) if a in i.vars))
    if not all(a.start is ZERO and a.extent.is_constant for a in axes) or value.vars - set(axes):
        return None
    table = with_own_axes(Definition(tuple(axes), (value,)))
    if not all(in_range(load, over(table.axes, Facts())) for load in loads_in(*table.values)):
        return None
    tensor = evaluated(name, table)
    assert isinstance(tensor.op, Constant)
    return Load(tensor, tuple(axes)) if np.isfinite(tensor.op.array).all() else None


def _number(load: Load) -> Expr:
    op = load.source.op if isinstance(load.source, Tensor) else None
    if isinstance(op, Constant) and op.array.size == 1:
        return Const(np.asarray(op.array).tobytes(), load.dtype)
    return load
