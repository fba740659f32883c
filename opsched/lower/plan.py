"""A whole function, lowered: how its sizes are found, its kernels, and its buffers' places."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Var
from opsched.dsl.sizes import Solution
from opsched.dsl.tensor import Extern, Tensor
from opsched.lower.ir import Kernel
from opsched.vdevice.instruction import Instruction


@dataclass(frozen=True, slots=True, eq=False)
class SizeCheck:
    """`claim` must not be negative. The message is text, and at most four indices."""

    claim: Index
    message: tuple[str | Index, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Signature:
    """`measured` has a variable for each dimension of each input, from which `solutions` follow.

    `checks` then imply `facts`. `symids` and `sizes` name every tensor and size.
    """

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    symids: Mapping[Tensor, str]
    sizes: Mapping[str, Var]
    measured: tuple[Var, ...]
    solutions: tuple[Solution, ...]
    checks: tuple[SizeCheck, ...]
    facts: Facts


@dataclass(frozen=True, slots=True, eq=False)
class ExternCall:
    op: Extern
    inputs: tuple[Tensor, ...]
    vpe: ClassVar[int] = 0


@dataclass(frozen=True, slots=True, eq=False)
class RoutineCall:
    """An op-block that runs the C function `symbol`, which may have been made for an equal one.

    `renamed` gives this block's name for a stage or a buffer of that one, and `subjects` has what
    its checks say in place of what that one's do. On an accelerator it issues `instructions`, takes
    the device's address of what is `translated`, and is `steered` if its words depend on values.
    The rest is as in a kernel.
    """

    symbol: str
    name: str
    arguments: tuple[Tensor, ...]
    shared: Index
    per_thread: Index
    renamed: Callable[[str], str]
    subjects: Mapping[str, str]
    instructions: tuple[Instruction, ...]
    translated: tuple[Tensor | None, ...]
    steered: bool
    vpe: ClassVar[int] = 0


Step = Kernel | RoutineCall | ExternCall


@dataclass(frozen=True, slots=True, eq=False)
class FunctionPlan:
    """Offsets are in bytes. `between` has tensors that pass from step to step, at the start of the
    workspace. `scratch` has, for each vPE in use, where the bytes for its kernels start. `waits`
    has, for each step, the positions of the steps on other vPEs for which it waits, and `symids`
    those of its op-block. A barrier follows the steps whose positions are in `barriers`."""

    signature: Signature
    steps: tuple[Step, ...]
    symids: tuple[tuple[str, ...], ...]
    weights: Mapping[Tensor, int]
    between: Mapping[Tensor, Index]
    scratch: Mapping[int, Index]
    waits: tuple[tuple[int, ...], ...]
    barriers: frozenset[int] = frozenset()


def kernels_of(steps: Iterable[Step]) -> list[Kernel]:
    """Those that have C of their own: one for all the tasks that are cut from it."""
    return list(dict.fromkeys(step.whole for step in steps if isinstance(step, Kernel)))


def tensors_of(step: Step) -> tuple[Tensor, ...]:
    """Those that a step reads or writes, and that live outside it."""
    return (*step.inputs, *step.op.outputs) if isinstance(step, ExternCall) else (*step.arguments,)
