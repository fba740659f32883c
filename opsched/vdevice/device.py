"""A machine as records: its processor, its vPEs and what they share."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from opsched.dsl.dtypes import ALIGNMENT
from opsched.errors import ShapeError
from opsched.vdevice.checks import (
    check_distinct,
    check_integer,
    check_items,
    check_name,
    check_type,
)
from opsched.vdevice.dram import HOST_ADDRESSES
from opsched.vdevice.encoding import CCall
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.interconnect import Interconnect
from opsched.vdevice.vpe import HOST_SCOPES, VPE, Memory


@dataclass(frozen=True, slots=True)
class Processor:
    """The core that runs C. Caches are data caches in bytes, nearest first.

    Each of `instructions` carries its C. With `c_flags`, a compiler for the `architecture` builds
    for this core; with none, an export is built for the machine that builds it.
    """

    vector_bytes: int = 16
    vector_registers: int = 16
    caches: tuple[int, ...] = ()
    cache_line: int = 64
    instructions: Sequence[Instruction] = ()
    architecture: str = ""
    c_flags: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("vector_bytes", "vector_registers", "cache_line"):
            check_integer(getattr(self, name), f"a processor's {name}", 1)
        if self.vector_bytes.bit_count() != 1:
            raise ShapeError(f"vector_bytes must be a power of two, not {self.vector_bytes}")
        check_items(self.caches, "a processor's caches", int)
        check_items(self.instructions, "a processor's instructions", Instruction)
        check_distinct((item.name for item in self.instructions), "instructions")
        for item in self.instructions:
            if not isinstance(item.encoding, CCall):
                raise ShapeError(f"a processor's instruction {item.name} needs a CCall")
        check_items(self.c_flags, "a processor's c_flags", str)
        for word in (self.architecture or "any", *self.c_flags):
            if not (isinstance(word, str) and re.fullmatch(r"[\w=+.,-]+", word, re.ASCII)):
                raise ShapeError(
                    f"a processor's architecture and c_flags are plain words: {word!r}"
                )
        for name in ("caches", "instructions", "c_flags"):
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, slots=True, eq=False)
class VDevice:
    """A target. One with no vPE is a plain CPU.

    An `unconstrained` device takes any scope name as a part of DRAM, and makes up an instruction
    for whatever loops a pragma or `tensorize` marks.

    Each of `primitives` is a function of a stage's handle, and becomes a method of such handles.
    `passes` has functions from a kernel to a kernel, under the name of the pass that they follow.
    """

    name: str
    vpes: Sequence[VPE] = ()
    _: KW_ONLY
    processor: Processor = Processor()
    interconnect: Interconnect = field(default_factory=Interconnect)
    unconstrained: bool = False
    parameters: Mapping[str, object] = field(default_factory=dict)
    primitives: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    passes: Mapping[str, Sequence[Callable[[Any], Any]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_name(self.name, "a device")
        check_items(self.vpes, f"the vpes of device {self.name}", VPE)
        check_type(self.interconnect, f"the interconnect of device {self.name}", Interconnect)
        check_type(self.processor, f"the processor of device {self.name}", Processor)
        object.__setattr__(self, "vpes", tuple(self.vpes))
        if self.unconstrained and not self.vpes:
            raise ShapeError(f"device {self.name} is unconstrained, so it needs a vPE")
        if self.unconstrained and self.vpes[0].sync is not None:
            raise ShapeError(f"device {self.name} is unconstrained, so it can have no sync")

    @property
    def is_accelerator(self) -> bool:
        return bool(self.vpes)

    @property
    def translates_addresses(self) -> bool:
        """Whether its DRAM addresses are other than the host's pointers."""
        narrow = any(vpe.dram_addresses != HOST_ADDRESSES for vpe in self.vpes[:1])
        return narrow and not self.unconstrained

    @property
    def memories(self) -> dict[str, Memory]:
        return {memory.name: memory for vpe in self.vpes[:1] for memory in vpe.memories}

    @property
    def instructions(self) -> dict[str, Instruction]:
        owner = self.vpes[0] if self.vpes else self.processor
        return {item.name: item for item in owner.instructions}

    @property
    def dram_alignment(self) -> int:
        """Bytes. Every array in the host's memory starts on such a boundary."""
        owners = dict.fromkeys(self.vpes) or [self.processor]
        operands = (o for owner in owners for item in owner.instructions for o in item.operands)
        return math.lcm(ALIGNMENT, *(o.alignment for o in operands if DRAM in o.memories))

    @property
    def scopes(self) -> tuple[str, ...]:
        return (*HOST_SCOPES, *self.memories)

    def host_name(self, name: str) -> str:
        """What maps and traces call an array of the host, so that it is not taken for a memory."""
        return f"{DRAM}.{name}" if name in self.memories else name

    def family(self, pragma: str) -> list[Instruction]:
        """The instructions that a pragma chooses from."""
        return [item for item in self.instructions.values() if item.family == pragma]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from opsched.viz.device import draw_device
        from opsched.viz.picture import notebook_display

        return notebook_display(lambda: draw_device(self))

    def __repr__(self) -> str:
        return f"VDevice({self.name})"
