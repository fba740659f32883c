"""The C of one op-block, made apart from its module so that it is shared and cached."""

from collections.abc import Sequence

import msgspec

from opsched.dsl.index import Var
from opsched.emit.dma import translated
from opsched.emit.driver import driver_names, own_instructions
from opsched.emit.kernel import kernel_function
from opsched.emit.lines import prototype, shared_function
from opsched.emit.marks import is_steered
from opsched.emit.memory_map import KernelMap, kernel_map
from opsched.emit.program import Site
from opsched.emit.text import comment
from opsched.emit.unit import Unit
from opsched.lower import ir
from opsched.lower.ir import Kernel
from opsched.vdevice.issuing import closure


class Routine(msgspec.Struct, frozen=True):
    """`text` defines the function `symbol`, which is static unless it is `apart`, in its own file.

    It calls the `instructions` at these positions among the device's own, from its `sites`.
    `links` says how its arguments and its scratch follow from the tensors and sizes of a block,
    and which constants were found to be in a range, or not. The rest is as in a `RoutineCall`.
    """

    symbol: str
    name: str
    apart: bool
    prototype: str
    text: str
    typedefs: tuple[str, ...]
    instructions: tuple[int, ...]
    uses_stack: bool
    parallel: bool
    buffers: KernelMap
    links: bytes
    sites: tuple[Site, ...]
    translated: tuple[int | None, ...]
    steered: bool


def titled(kernel: Kernel, function: str) -> str:
    """A kernel's function under a comment that names its stages."""
    produced = (s.stage for s in ir.statements(kernel.body) if isinstance(s, ir.Produce))
    return f"{comment(('Op-block: ' + ', '.join(dict.fromkeys(produced)))[:400])}\n{function}"


def emit_routine(
    kernel: Kernel, symbol: str, sizes: Sequence[Var], links: bytes, *, apart: bool
) -> Routine:
    device, called = kernel.device, ir.instructions_in(kernel.body)
    unit, arguments = Unit(), list(kernel.arguments)
    if device.is_accelerator:
        unit.use_driver(driver_names(device, closure(called)))
    else:
        unit.adopt(device.processor.instructions)
    function = kernel_function(kernel, symbol, sizes, unit)
    if apart:
        function = shared_function(function)
    return Routine(
        symbol=symbol,
        name=kernel.name,
        apart=apart,
        prototype=prototype(function),
        text="\n\n".join([*unit.functions, titled(kernel, function)]),
        typedefs=tuple(unit.typedefs),
        instructions=tuple(map(own_instructions(device).index, called)),
        uses_stack=unit.uses_stack,
        parallel=unit.parallel,
        buffers=kernel_map(kernel),
        links=links,
        sites=tuple(unit.sites),
        translated=tuple(None if t is None else arguments.index(t) for t in translated(kernel)),
        steered=is_steered(kernel),
    )
