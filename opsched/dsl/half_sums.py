"""A sum of 16-bit floats is kept in float32 until it is complete.

Rounded at each step, 5,000 ones would sum to 2,048 or to 5,076, depending on the order.
"""

from dataclasses import replace

from opsched.dsl import reducers
from opsched.dsl.arithmetic import binary
from opsched.dsl.dtypes import HALVES
from opsched.dsl.expr import Apply, Checked
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Definition


def sums_halves(definition: Definition) -> bool:
    return definition.is_sum and definition.values[0].dtype in HALVES


def in_float32(old: Definition) -> Definition:
    new: Definition = reducers.sum(_widened(old.values[0]), axis=old.reduce_axes).reduction
    return replace(new, axes=old.axes, where=old.where, init=(old.init[0].astype("float32"),))


def _widened(term: Expr) -> Expr:
    """A term in float32. A product of two 16-bit floats is not rounded to 16 bits on the way."""
    match term:
        case Apply("mul", (a, b)):
            return binary("mul", a.astype("float32"), b.astype("float32"))
        case Checked(var, position, extent, body):
            return Checked(var, position, extent, _widened(body), term.subject)
    return term.astype("float32")
