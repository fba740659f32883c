"""What the compiler hands to the runtime: C text, and the facts needed to call it.

`c/opsched.h` describes the C side of the same contract.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from opsched.dsl.dtypes import ALIGNMENT, BITS
from opsched.emit.formula import Formula

if TYPE_CHECKING:
    from opsched.vdevice import Instruction, VDevice


class Argument(msgspec.Struct, frozen=True):
    """A dense, row-major array. A symbolic dimension is its formula, for messages only."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def __post_init__(self) -> None:
        if self.dtype not in BITS:  # in a damaged file
            raise ValueError(self.dtype)


class Growth(msgspec.Struct, frozen=True):
    """An output that is an input with more elements along `axis`.

    The two may be one array that has spare places there. `sizes[room]` is then the count of its
    places. The plan makes it 0, which stands for two dense arrays.
    """

    input: str
    output: str
    axis: int
    room: int


class Work(msgspec.Struct, frozen=True):
    """The multiply-adds that an op-block is defined by, and the bytes of its inputs and results."""

    symids: tuple[str, ...]
    macs: Formula | int
    bytes: Formula | int


class Entry(msgspec.Struct, frozen=True):
    """A function of a module: `{symbol}_plan` and `{symbol}_run` in C.

    If it uses several `vpes`, each has `{symbol}_run_vpe{number}` too. `blocks` has the symids
    of each op-block. On an accelerator, `results` has what each block makes, and `steered` the
    positions of those whose words depend on the values of their inputs.
    """

    name: str
    symbol: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    sizes: tuple[str, ...]
    vpes: tuple[int, ...] = (0,)
    blocks: tuple[tuple[str, ...], ...] = ()
    growing: tuple[Growth, ...] = ()
    results: tuple[tuple[Argument, ...], ...] = ()
    steered: tuple[int, ...] = ()
    work: tuple[Work, ...] = ()


class Callback(msgspec.Struct, frozen=True):
    """An extern stage written in Python. Its position in `Code.callbacks` is its number."""

    name: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]


class Site(msgspec.Struct, frozen=True):
    """A place that calls an instruction: its stage, its line of the schedule, and its loops."""

    stage: str
    line: str
    loops: tuple[str, ...]


class Use(msgspec.Struct, frozen=True):
    """An array in DRAM that an op-block reads or writes. A task keeps within a `box` of it."""

    block: str
    array: str
    writes: bool
    box: tuple[tuple[int, int], ...] = ()


class Placement(msgspec.Struct, frozen=True):
    """Where a buffer lies, from stage `first` to stage `last`. A string is a formula."""

    function: str
    block: str
    name: str
    scope: str
    address: int | str
    bytes: int | str
    first: str
    last: str
    copies: int
    resident: bool


class Code(msgspec.Struct, frozen=True):
    """Everything that follows from definitions, schedules and the target, but not from weights.

    `sources` maps a file name to a translation unit: the generated C first, then the C that users
    gave for extern stages and instructions. An argument must start on a multiple of its element's
    size and of `argument_alignment`. `parallel` says whether any loop uses threads.
    A line `OPSCHED_SITE(number, index...);` says which of `sites` issues what follows,
    counting from the number in the last `OPSCHED_SITES(number);`.
    `OPSCHED_VPE(number);` says which vPE runs it, and `OPSCHED_USES(number, address, bytes);` where
    one of `uses` lies. `state` has the input that each kept output becomes.
    """

    entries: tuple[Entry, ...]
    sources: dict[str, str]
    callbacks: tuple[Callback, ...] = ()
    argument_alignment: Annotated[int, msgspec.Meta(ge=1, le=1 << 30)] = 1
    parallel: bool = False
    sites: tuple[Site, ...] = ()
    memory_map: tuple[Placement, ...] = ()
    uses: tuple[Use, ...] = ()
    state: dict[str, str] = {}
    strict: bool = False
    """Whether the C compiler must not fuse multiply-adds."""
    architecture: str = ""
    c_flags: tuple[str, ...] = ()
    """Those of the processor, for an export."""
    issued: dict[int, tuple[int, ...]] = {}
    """If a vPE in use differs from the first: for each kind, by the number of its first vPE, the
    positions of its instructions among the program's."""

    @property
    def has_several_vpes(self) -> bool:
        """Whether some function does, or runs on another kind than the first."""
        return bool(self.issued) or any(len(entry.vpes) > 1 for entry in self.entries)

    @property
    def buffer_alignment(self) -> int:
        """Where the weights and the workspace must start."""
        return math.lcm(ALIGNMENT, self.argument_alignment)


PythonExtern = Callable[[list[NDArray[Any]], list[NDArray[Any]]], object]
"""Called with an extern stage's inputs (read-only) and outputs (to fill); returns None."""


@dataclass(frozen=True, slots=True)
class Program:
    """Code with its data.

    `callbacks` holds a function for each of `code.callbacks`. A program for an accelerator also
    has its `device`, and the `instructions` in the order in which its driver was given them.
    """

    code: Code
    weights: NDArray[np.uint8]
    callbacks: tuple[PythonExtern, ...] = ()
    device: "VDevice | None" = None
    instructions: "Sequence[Instruction]" = ()

    @property
    def accelerator(self) -> "VDevice | None":
        """The device, unless it is a plain CPU."""
        return self.device if self.device is not None and self.device.is_accelerator else None

    @property
    def kinds(self) -> "dict[int, tuple[VDevice, Sequence[Instruction]]]":
        """By the first vPE of each kind in use, the device as it sees it and its instructions."""
        from opsched.vdevice.kinds import seen_from

        assert self.device is not None
        own = {n: [self.instructions[k] for k in at] for n, at in self.code.issued.items()}
        listed = own or {0: [*self.instructions]}
        return {n: (seen_from(self.device, n), items) for n, items in listed.items()}
