"""Giving every buffer a place: on the stack, in the workspace, or in an on-chip memory."""

import math
from collections.abc import Iterable
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.index import Index
from opsched.lower import ir
from opsched.lower.arena import Claim, pack
from opsched.lower.ir import REGISTER, Allocate, Body, Buffer, Call, For, Kernel
from opsched.schedule.refusal import refused
from opsched.vdevice.vpe import Memory

_MOST_ON_STACK, _STACK_BUDGET = 8 << 10, 64 << 10


def reserve(kernels: list[Kernel]) -> list[Kernel]:
    """Places a function's resident buffers at the ends of their memories, apart from all others."""
    reserved: dict[str, int] = {}
    placed = []
    for kernel in kernels:
        offsets = {}
        for buffer in (buffer for buffer in ir.allocated(kernel.body) if buffer.resident):
            memory = kernel.device.memories[buffer.scope]
            free = memory.size - reserved.get(memory.name, 0)
            if int(buffer.bytes) > free:
                left = f"{free:,} of its {memory.size:,} left"
                why = f"it needs {int(buffer.bytes):,} bytes, and {memory.name} has {left}"
                raise refused(
                    f"keep {buffer.name} resident",
                    buffer.line,
                    why,
                    "another memory, or tiles that are loaded in turn",
                )
            start = (free - int(buffer.bytes)) // buffer.align * buffer.align
            offsets[buffer], reserved[memory.name] = ix.as_index(start), memory.size - start
        placed.append(replace(kernel, offsets=offsets))
    return [replace(kernel, reserved=reserved) for kernel in placed]


def plan_memory(kernel: Kernel) -> Kernel:
    lives, private = _lifetimes(kernel.body)
    memories = kernel.device.memories
    offsets = dict(kernel.offsets)
    problems, crowded = [], []
    for memory in memories.values():
        claims = {
            buffer: claim
            for buffer, claim in lives.items()
            if buffer.scope == memory.name and not buffer.resident
        }
        kept = kernel.reserved.get(memory.name, 0)
        placed = _place_on_chip(claims, memory.size - kept)
        if placed is None:
            problems.append(
                _overflow(claims, memory) + f", and {kept:,} stay resident" * (kept > 0)
            )
            crowded.append(max(claims, key=lambda buffer: buffer.bytes.high))
        offsets |= placed or {}
    if problems:
        remedies = [b.remedy for b in lives if b.scope in memories and b.remedy]
        if stuck := [buffer.name for buffer in crowded if not buffer.remedy]:
            smaller = f"smaller tiles of {', '.join(stuck)}: split by less, or compute_at"
            remedies = [*(b.remedy for b in crowded if b.remedy), f"{smaller} a loop further in"]
        what = f"fit the op-block of {kernel.name} in {kernel.device.name}"
        raise refused(what, crowded[0].line, "\n".join(problems), "\n    and ".join(remedies))

    # An accelerator may still be using a buffer when its scope ends, so no stack can hold it.
    calls = [s for s in ir.statements(kernel.body) if isinstance(s, Call)]
    issued = (
        ir.buffers_read(calls) | ir.buffers_written(calls)
        if kernel.device.is_accelerator
        else set()
    )
    budget = _STACK_BUDGET
    workspace: dict[bool, dict[Buffer, Claim]] = {False: {}, True: {}}
    for buffer, claim in lives.items():
        if buffer.scope in memories or buffer.scope == REGISTER:
            continue
        size = buffer.bytes.high
        if size <= min(_MOST_ON_STACK, budget) and buffer not in issued:
            budget -= int(size)
        else:
            workspace[buffer in private][buffer] = claim
    align = kernel.device.dram_alignment
    (common, shared), (own, per_thread) = (pack(workspace[key], align) for key in (False, True))
    return replace(
        kernel,
        offsets=offsets | common | own,
        private=frozenset(own),
        shared=ix.ceildiv(shared, align) * align,
        per_thread=ix.ceildiv(per_thread, align) * align,
    )


def _lifetimes(body: Body) -> tuple[dict[Buffer, Claim], set[Buffer]]:
    """When each allocated buffer is in use, and which are allocated inside a parallel loop.

    A use inside a loop that the buffer outlives lasts for the whole of that loop.
    """
    depths: dict[Buffer, int] = {}
    spans: dict[Buffer, list[list[int]]] = {}
    private: set[Buffer] = set()
    clock = 0

    def visit(statements: Body, loops: list[list[int]], *, threaded: bool) -> None:
        nonlocal clock
        for stmt in statements:
            clock += 1
            now = [clock, clock]
            if isinstance(stmt, Allocate):
                depths.update(dict.fromkeys(stmt.buffers, len(loops)))
                private.update(stmt.buffers if threaded else ())
            for buffer in map(ir.buffer_of, (*ir.read(stmt), *ir.written(stmt))):
                if buffer in depths:
                    spans.setdefault(buffer, []).append([*loops, now][depths[buffer]])
            for inner in ir.bodies(stmt):
                if isinstance(stmt, For):
                    visit(inner, [*loops, now], threaded=threaded or stmt.kind == "parallel")
                    now[1] = clock
                else:
                    visit(inner, loops, threaded=threaded)

    visit(body, [], threaded=False)
    lives = {
        buffer: Claim(
            buffer.bytes, min(s[0] for s in spans[buffer]), max(s[1] for s in spans[buffer])
        )
        for buffer in depths
        if buffer in spans
    }
    return lives, private


def _alignment(buffers: Iterable[Buffer]) -> int:
    return math.lcm(*(buffer.align for buffer in buffers))


def _place_on_chip(claims: dict[Buffer, Claim], room: int) -> dict[Buffer, Index] | None:
    # Sharing bytes makes one buffer wait for another, so it is done only when room is short.
    apart = {buffer: Claim(claim.size, 0, 0) for buffer, claim in claims.items()}
    for option in (apart, claims):
        offsets, end = pack(option, _alignment(claims))
        if end.high <= room:
            return offsets
    return None


def _overflow(claims: dict[Buffer, Claim], memory: Memory) -> str:
    for buffer in claims:
        if not isinstance(buffer.bytes.high, int):
            sizes = " and ".join(var.name for var in ix.in_order(buffer.bytes.vars))
            need = f"{buffer.name} needs {buffer.bytes} bytes of {memory.name}"
            return f"{need}, and {sizes} has no max="
    moments = [
        [b for b, other in claims.items() if other.first <= claim.first <= other.last]
        for claim in claims.values()
    ]
    live = max(moments, key=lambda buffers: sum(b.bytes.high for b in buffers))
    needed = max(sum(b.bytes.high for b in live), pack(claims, _alignment(claims))[1].high)
    listed = ", ".join(
        f"{b.name} ({b.bytes.high:,}{', double-buffered' * (b.copies > 1)})" for b in live
    )
    capacity = f"{memory.name} has a capacity of {memory.size:,} bytes"
    return f"{capacity} and {needed:,} are needed, for {listed}"
