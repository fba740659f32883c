"""The lines with which an accelerator's function says where its arrays lie, block by block.

The simulator and a debug build listen to them, and in any other build they cost nothing.
"""

from collections.abc import Callable, Iterable

from opsched.dsl.expr import loads_in
from opsched.dsl.index import Index
from opsched.dsl.tensor import Tensor
from opsched.emit.text import string_literal
from opsched.lower import ir
from opsched.lower.plan import ExternCall, FunctionPlan, RoutineCall, kernels_of, tensors_of


def results_of(plan: FunctionPlan) -> list[list[Tensor]]:
    """For each step, the tensors that it makes for later ones or for the caller.

    What several tasks make together counts for the last of them. What is never whole counts
    for none.
    """
    seen, results = {*plan.signature.inputs, *plan.weights, *plan.items}, []
    latest: dict[ir.Kernel, int] = {}
    for step in plan.steps:
        results.append([tensor for tensor in tensors_of(step) if tensor not in seen])
        seen.update(results[-1])
        if isinstance(step, ir.Kernel):
            if (earlier := latest.get(step.whole)) is not None:
                results[-1], results[earlier] = results[earlier], []
            latest[step.whole] = len(results) - 1
    return results


def is_steered(kernel: ir.Kernel) -> bool:
    """Whether its words may depend on the values of its inputs."""

    def steers(stmt: ir.Stmt) -> bool:
        if not isinstance(stmt, ir.Check | ir.If):
            return False
        reads = bool(loads_in(stmt.position if isinstance(stmt, ir.Check) else stmt.condition))
        return reads and bool(ir.instructions_in([stmt]))

    return any(map(steers, ir.statements(kernel.body)))


def steered_blocks(plan: FunctionPlan) -> tuple[int, ...]:
    """Their positions."""
    steered = set(filter(is_steered, kernels_of(plan.steps)))
    return tuple(
        n
        for n, step in enumerate(plan.steps)
        if (isinstance(step, ir.Kernel) and step.whole in steered)
        or (isinstance(step, RoutineCall) and step.steered)
    )


def marks(
    plan: FunctionPlan,
    symbol: str,
    name: Callable[[Tensor], str],
    text: Callable[[Index], str],
    offset: Callable[[Index], str],
) -> tuple[str, list[str]]:
    """The line that starts a call, and the one that follows each step.

    The first has the weights, the workspace and the arguments. The others have the step's
    position, the offset and size of its scratch, and its results. A tensor is a pointer and dims.
    """

    def listed(tensors: Iterable[Tensor]) -> list[str]:
        return [part for t in tensors for part in (f"(intptr_t){name(t)}", *map(text, t.dims))]

    given = listed((*plan.signature.inputs, *plan.signature.outputs))
    first = [string_literal(symbol), "(intptr_t)call->weights", "(intptr_t)call->workspace", *given]
    ends = []
    for n, (step, results) in enumerate(zip(plan.steps, results_of(plan), strict=True)):
        scratch = ["0", "0"]
        if not isinstance(step, ExternCall):
            scratch = [offset(plan.scratch[step.vpe]), text(step.shared)]
        ends.append(f"OPSCHED_ENDED({', '.join([str(n), *scratch, *listed(results)])});")
    return f"OPSCHED_BEGUN({', '.join(first)});", ends
