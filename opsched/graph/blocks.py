"""What users and pictures are told of an op-block."""

from dataclasses import dataclass, field, replace
from typing import Literal

from opsched.auto.devices.placement import offload
from opsched.graph.function import Block, Function
from opsched.lower.plan import ExternCall, Signature
from opsched.schedule.vpes import vpes_of

Placement = Literal["host", "device", "extern"]


@dataclass(frozen=True, slots=True, repr=False)
class OpBlock:
    """`vpes` are the numbers of those that may run it or its tasks, and `vpe` is the first.

    `planned` are those to which a plan gave its tasks, where one has been made.
    """

    function: str
    symids: tuple[str, ...]
    schedulable: bool
    content: Block = field(compare=False)
    vpe: int = 0
    planned: tuple[int, ...] = ()

    @property
    def vpes(self) -> tuple[int, ...]:
        return (self.vpe,) if isinstance(self.content, ExternCall) else vpes_of(self.content)

    @property
    def where(self) -> str:
        """Its vPEs, as text."""
        first, *others = vpes = self.planned or self.vpes
        if others and others[-1] - first == len(others):
            return f"vPEs {first}-{others[-1]}"
        return f"vPE{'s' * bool(others)} {', '.join(map(str, vpes))}"

    @property
    def placement(self) -> Placement:
        """The device, if its own steps or else the automatic ones choose any instruction."""
        block = self.content
        if isinstance(block, ExternCall):
            return "extern"
        if not block.device.is_accelerator:
            return "host"
        stages = (offload(block).schedule if block.is_automatic else block).stages
        return "device" if any(stage.requests for stage in stages) else "host"

    @property
    def reason(self) -> str:
        """Why it has that placement."""
        block = self.content
        if isinstance(block, ExternCall):
            return "it calls outside code"
        if not block.device.is_accelerator:
            return "the target has no accelerator"
        if block.is_automatic:
            return offload(block).reason
        return f"its steps choose {'' if self.placement == 'device' else 'no '}instructions"

    def __repr__(self) -> str:
        names = ("function", "symids", "schedulable", "placement", "vpe")
        return f"OpBlock({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"


def describe_blocks(function: Function) -> list[OpBlock]:
    blocks = [describe_block(function.signature, block) for block in function.blocks]
    return [replace(block, planned=function.planned.get(n, ())) for n, block in enumerate(blocks)]


def describe_block(signature: Signature, block: Block) -> OpBlock:
    if isinstance(block, ExternCall):
        symids = tuple(signature.symids[tensor] for tensor in block.op.outputs)
        return OpBlock(signature.name, symids, False, block)
    symids = tuple(block.symids[tensor] for stage in block.stages for tensor in stage.tensors)
    return OpBlock(signature.name, symids, True, block, block.vpe)
