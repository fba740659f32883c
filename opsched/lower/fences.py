"""Placing fences where an access to DRAM would race with instructions that are under way."""

from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from opsched.lower import ir
from opsched.lower.ir import Allocate, Body, Buffer, Call, Fence, For, Kernel, Produce, Stmt
from opsched.vdevice.encoding import Driver


class _Access(NamedTuple):
    """Of a DRAM buffer, by the host or by an instruction. `queue` is what orders it with others."""

    buffer: Buffer
    writes: bool
    queue: str | None
    late: bool


_Pending = frozenset[_Access]
"""What issued instructions may still be doing."""


def place_fences(kernel: Kernel) -> Kernel:
    """A kernel starts with the accelerator idle, and leaves it so."""
    if not kernel.device.is_accelerator or not ir.has_calls(kernel.body):
        return kernel
    body, _ = _Fencer(kernel).body(kernel.body, frozenset())
    return replace(kernel, body=body if _ends_idle(body) else (*body, Fence()))


def _ends_idle(body: Body) -> bool:
    """Whether a fence that is sure to run follows the last instruction."""
    for stmt in reversed(body):
        if isinstance(stmt, Fence):
            return True
        if ir.has_calls([stmt]):
            return isinstance(stmt, Allocate | Produce) and _ends_idle(stmt.body)
    return False


class _Fencer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.on_chip = set(kernel.device.memories)
        self.vpe = kernel.device.vpes[0]
        self.accesses, self.all_accesses = cache(self._accesses), cache(self._all_accesses)
        self.issues = cache(self._issues)

    def _accesses(self, stmt: Stmt) -> _Pending:
        queue, late = None, False
        if isinstance(stmt, Call) and self.vpe.orders_dram:
            queue = "every unit"
        elif isinstance(stmt, Call) and not isinstance(stmt.instruction.encoding, Driver):
            queue, late = self.vpe.unit_of(stmt.instruction).name, stmt.instruction.delay.high > 0
        return frozenset(
            _Access(buffer, writes, queue, late)
            for writes, loads in ((False, ir.read(stmt)), (True, ir.written(stmt)))
            for buffer in map(ir.buffer_of, loads)
            if buffer.scope not in self.on_chip
        )

    def _all_accesses(self, stmt: Stmt) -> _Pending:
        """With those of the statements inside it."""
        return self.accesses(stmt).union(*map(self.all_accesses, chain(*ir.bodies(stmt))))

    def _issues(self, stmt: Stmt) -> bool:
        return isinstance(stmt, Call) or any(map(self.issues, chain(*ir.bodies(stmt))))

    def overlap(self, a: Buffer, b: Buffer) -> bool:
        offsets, facts = self.kernel.offsets, self.kernel.facts
        if a is b or a not in offsets or b not in offsets:
            return a is b
        gap = offsets[b] - offsets[a]
        return not (facts.proves(gap - a.bytes) or facts.proves(-gap - b.bytes))

    def races(self, accesses: _Pending, pending: _Pending) -> bool:
        def ordered(old: _Access, new: _Access) -> bool:
            """A unit works in order, though it may start to read before a late result is there."""
            return new.queue is not None and new.queue == old.queue and (new.writes or not old.late)

        return any(
            (new.writes or old.writes)
            and not ordered(old, new)
            and self.overlap(new.buffer, old.buffer)
            for new in accesses
            for old in pending
        )

    def body(self, body: Body, pending: _Pending) -> tuple[Body, _Pending]:
        result: list[Stmt] = []
        for stmt in body:
            issues = self.issues(stmt)
            # One fence before a loop is cheaper than one in each of its iterations.
            whole = not issues or isinstance(stmt, For | Call)
            if self.races((self.all_accesses if whole else self.accesses)(stmt), pending):
                result.append(Fence())
                pending = frozenset()
            if isinstance(stmt, Call):
                pending |= self.accesses(stmt)
            elif issues:
                stmt, pending = self.nested(stmt, pending)
            result.append(stmt)
        return tuple(result), pending

    def nested(self, stmt: Stmt, pending: _Pending) -> tuple[Stmt, _Pending]:
        while True:
            outcomes = [self.body(inner, pending) for inner in ir.bodies(stmt)]
            after = frozenset().union(*(left for _, left in outcomes))
            if isinstance(stmt, For) and not after <= pending:
                pending |= after
                continue
            fenced = ir.with_bodies(stmt, [inner for inner, _ in outcomes])
            return fenced, pending if isinstance(stmt, For) else after
