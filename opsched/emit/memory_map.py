"""Where each buffer of a function lies, and for how long."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

import msgspec

from opsched.dsl import index as ix
from opsched.dsl.index import Index
from opsched.dsl.printing import show
from opsched.emit.program import Placement
from opsched.lower import ir
from opsched.lower.ir import REGISTER, Body, Buffer, Kernel
from opsched.lower.plan import ExternCall, FunctionPlan, RoutineCall, item_bytes, tensors_of
from opsched.vdevice import VDevice


class KernelMap(msgspec.Struct, frozen=True):
    """The first and the last stage that use each argument, and the kernel's own buffers. Those in
    the workspace count from the start of its scratch."""

    arguments: tuple[tuple[str, str], ...]
    own: tuple[Placement, ...]


def kernel_map(kernel: Kernel) -> KernelMap:
    stages = _stages_using(kernel.body, kernel.name, {})
    users = (stages.get(buffer, [kernel.name]) for buffer in kernel.arguments.values())
    own = (
        Placement(
            "", kernel.name, buffer.name, *_place(buffer, kernel), _plain(buffer.bytes),
            stages[buffer][0], stages[buffer][-1], buffer.copies, buffer.resident,
        )
        for buffer in ir.allocated(kernel.body)
        if buffer.scope != REGISTER and buffer in stages
    )  # fmt: skip
    return KernelMap(tuple((names[0], names[-1]) for names in users), tuple(own))


def memory_map(
    plan: FunctionPlan, routines: Mapping[str, KernelMap], device: VDevice
) -> Iterator[Placement]:
    """On chip an address is the device's. In the workspace and the weights it is an offset.

    A kernel that is cut into tasks is listed once, on the vPE of one of them.
    """
    function, symids = plan.signature.name, plan.signature.symids
    users: dict[object, list[str]] = {}
    workspace, weights = map(device.host_name, ("workspace", "weights"))
    starts = {vpe: _plain(start) for vpe, start in plan.scratch.items()}
    mapped = cache(lambda kernel, vpe: kernel_map(replace(kernel, vpe=vpe)))
    for step in {s.whole if isinstance(s, Kernel) else s: s for s in plan.steps}.values():
        renamed: Callable[[str], str] = str
        if isinstance(step, ExternCall):
            found = KernelMap(((step.op.name, step.op.name),) * len(tensors_of(step)), ())
        elif isinstance(step, RoutineCall):
            found, renamed = routines[step.symbol], step.renamed
        elif step.like is not None:
            found, renamed = mapped(step.like.original, step.vpe), step.like.renamed
        else:
            found = kernel_map(step)
        for tensor, names in zip(tensors_of(step), found.arguments, strict=True):
            users.setdefault(tensor, []).extend(map(renamed, names))
        for place in found.own:
            start = starts[step.vpe] if place.scope == workspace else 0
            yield msgspec.structs.replace(
                place,
                function=function,
                address=_added(start, place.address),
                **{key: renamed(getattr(place, key)) for key in ("block", "name", "first", "last")},
            )
    plain = {index: _plain(index) for index in {*plan.between.values()}}
    between = {tensor: plain[offset] for tensor, offset in plan.between.items()}
    for scope, addresses in ((workspace, between), (weights, plan.weights)):
        for tensor, address in addresses.items():
            name, size = symids.get(tensor, tensor.name), _plain(tensor.bytes)
            first, last = users[tensor][0], users[tensor][-1]
            yield Placement(function, "", name, scope, address, size, first, last, 1, False)
    for tensor, places in plan.items.items():
        name, size = symids.get(tensor, tensor.name), _plain(item_bytes(tensor))
        first, last = users[tensor][0], users[tensor][-1]
        for address in map(_plain, dict.fromkeys(places)):
            yield Placement(function, "", name, workspace, address, size, first, last, 1, False)


def _plain(index: Index) -> int | str:
    return index.offset if index.is_constant else show(index)


def _added(start: int | str, offset: int | str) -> int | str:
    if isinstance(start, int) and isinstance(offset, int):
        return start + offset
    return " + ".join(str(part) for part in (start, offset) if part)


def _place(buffer: Buffer, kernel: Kernel) -> tuple[str, int | str]:
    offset, memory = kernel.offsets.get(buffer), kernel.device.memories.get(buffer.scope)
    if offset is None:
        return kernel.device.host_name("stack"), ""
    if memory is not None:
        return memory.of_vpe(kernel.vpe).name, memory.address + int(offset)
    if buffer in kernel.private:
        offset += kernel.shared + kernel.per_thread * ix.Var("thread", 0)
    return kernel.device.host_name("workspace"), _plain(offset)


def _stages_using(
    body: Body, stage: str, found: dict[Buffer, list[str]]
) -> dict[Buffer, list[str]]:
    for stmt in body:
        for load in (*ir.read(stmt), *ir.written(stmt)):
            found.setdefault(ir.buffer_of(load), []).append(
                stmt.stage if isinstance(stmt, ir.Call) else stage
            )
        for inner in ir.bodies(stmt):
            _stages_using(inner, stmt.stage if isinstance(stmt, ir.Produce) else stage, found)
    return found
