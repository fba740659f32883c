"""Steps that issue their instructions and count the host's work, but read and write no array."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import cast
from opsched.dsl.expr import loads_in
from opsched.lower import ir
from opsched.lower.ir import Body, Check, Host, If, Kernel, Prefetch, Stmt, Store
from opsched.lower.plan import ExternCall, Step, kernels_of


def hollow_steps(steps: Sequence[Step]) -> list[Step]:
    """A condition on data holds, and a position from data counts up with the place that has it.

    An extern stage becomes a Python function that does nothing. Routines are made hollow.
    """
    wholes = {kernel: hollow_kernel(kernel) for kernel in kernels_of(steps)}

    def hollow(step: Step) -> Step:
        if isinstance(step, Kernel):
            whole = wholes[step.whole]
            return whole if step is step.whole else replace(step, body=whole.body, cut_from=whole)
        if not isinstance(step, ExternCall):
            return step
        op = copy(step.op)
        op.function = lambda *_: None
        return replace(step, op=op)

    return list(map(hollow, steps))


def hollow_kernel(kernel: Kernel) -> Kernel:
    return replace(kernel, body=ir.each(kernel.body, _hollow))


def _hollow(stmt: Stmt) -> Body:
    match stmt:
        case Store() | Prefetch():
            return ()
        case Host():
            return (Host(stmt.elements, ()),)
        case If() if loads_in(stmt.condition):
            return ir.each(stmt.body, _hollow)
        case Check() if loads := loads_in(stmt.position):
            indices = (at for load in loads for at in load.indices)
            place = ix.total(at for at in indices if at.vars <= stmt.position.vars)
            stmt = replace(stmt, position=cast(ix.mod(place, stmt.extent), "int64"))
    return (ir.descend(stmt, _hollow),)
