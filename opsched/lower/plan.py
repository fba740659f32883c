"""A whole function, lowered: how its sizes are found, its kernels, and its buffers' places."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from opsched.dsl.dtypes import byte_size
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Var, product
from opsched.dsl.sizes import Solution
from opsched.dsl.tensor import Extern, Tensor
from opsched.lower.ir import For, Kernel, statements
from opsched.vdevice.instruction import DRAM, Instruction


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
    It is `parallel` if it has such a loop. The rest is as in a kernel.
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
    parallel: bool
    vpe: int = 0


Step = Kernel | RoutineCall | ExternCall


@dataclass(frozen=True, slots=True)
class Slicing:
    """A host task's loops go by `strides`, which makes `count` slices of about `cycles` each."""

    strides: tuple[int, ...]
    count: int
    cycles: int


@dataclass(frozen=True, slots=True)
class Company:
    """The steps that follow one, and ride with it: its core computes slices of them in order, for
    `pace` times the cycles and the `weight` of each instruction that it issues."""

    pace: float
    slicings: tuple[Slicing, ...]


@dataclass(frozen=True, slots=True, eq=False)
class FunctionPlan:
    """Offsets are in bytes. `between` has tensors that pass from step to step, at the start of the
    workspace. `scratch` has, for each vPE in use, where the bytes for its kernels start. `waits`
    has, for each step, the positions of the steps on other vPEs for which it waits, and `symids`
    those of its op-block. A barrier follows the steps whose positions are in `barriers`.

    `company` is by a step's position. A tensor in `items` is never whole: the entries of its first
    dimension take those places of the workspace in turn.
    """

    signature: Signature
    steps: tuple[Step, ...]
    symids: tuple[tuple[str, ...], ...]
    weights: Mapping[Tensor, int]
    between: Mapping[Tensor, Index]
    scratch: Mapping[int, Index]
    waits: tuple[tuple[int, ...], ...]
    barriers: frozenset[int] = frozenset()
    company: Mapping[int, Company] = field(default_factory=dict)
    items: Mapping[Tensor, tuple[Index, ...]] = field(default_factory=dict)

    def place_of(self, step: Step, tensor: Tensor) -> Index:
        """Where a step finds its item of a tensor that is in `items`."""
        return self.items[tensor][item_of(step, tensor) % len(self.items[tensor])]


def weight(instruction: Instruction) -> int:
    """One that reaches DRAM may wait for its channel, and comes in runs that fill a queue."""
    return 3 if any(DRAM in operand.memories for operand in instruction.operands) else 1


def item_of(step: Step, tensor: Tensor) -> int:
    """The one entry of a tensor's first dimension that a task uses."""
    assert isinstance(step, Kernel)
    return step.boxes[tensor][0][0]


def item_bytes(tensor: Tensor) -> Index:
    return product(tensor.dims[1:]) * byte_size(tensor.dtype)


def carriers(company: Mapping[int, Company]) -> dict[int, int]:
    """For each step that rides, the position of that with which it does."""
    return {at + 1 + n: at for at, own in company.items() for n in range(len(own.slicings))}


def has_threads(step: Step) -> bool:
    if isinstance(step, Kernel):
        return any(isinstance(s, For) and s.kind == "parallel" for s in statements(step.body))
    return isinstance(step, RoutineCall) and step.parallel


def kernels_of(steps: Iterable[Step]) -> list[Kernel]:
    """Those that have C of their own: one for all the tasks that are cut from it."""
    return list(dict.fromkeys(step.whole for step in steps if isinstance(step, Kernel)))


def tensors_of(step: Step) -> tuple[Tensor, ...]:
    """Those that a step reads or writes, and that live outside it."""
    return (*step.inputs, *step.op.outputs) if isinstance(step, ExternCall) else (*step.arguments,)
