"""The state that one running call owns, kept for the calls after it."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from opsched.emit.program import Program
from opsched.errors import ShapeError
from opsched.runtime import host
from opsched.runtime.abi import (
    AfterHook,
    CallRecord,
    ErrorRecord,
    PythonHook,
    address_of,
    pointer_to,
)
from opsched.runtime.buffers import Array, aligned_empty
from opsched.runtime.externs import PythonExterns
from opsched.runtime.library import Library
from opsched.runtime.plan import Plan


class Frame:
    """An `opsched_call`, at `pointer`, with all that it points to."""

    __slots__ = ("_alignment", "_externs", "_record", "plan", "pointer", "weights", "workspace")

    def __init__(self, program: Program, pool: Library | None, threads: int) -> None:
        self.weights, self._alignment = program.weights, program.code.buffer_alignment
        self._externs = PythonExterns(program)
        self._record = CallRecord(weights=address_of(self.weights), threads=threads)
        if pool is not None:
            self._record.parallel = pool.address("opsched_parallel")
        if program.callbacks:
            self._record.python = PythonHook(self._externs)
        self.pointer = pointer_to(self._record)
        self.plan: Plan | None = None
        self.workspace: Array | None = None

    def adopt(self, plan: Plan, workspace: Array | None = None) -> None:
        if workspace is not None:
            self.workspace = workspace
        elif self.workspace is None or self.workspace.size < plan.workspace_bytes:
            # Sizes that creep up, as a cache's length does, would else need new pages every call.
            doubled = 0 if self.workspace is None else 2 * self.workspace.size
            shape = (max(plan.workspace_bytes, min(doubled, host.memory_bytes() // 4)),)
            self.plan = self.workspace = None  # so that the old and the new never coexist
            self.workspace = aligned_empty(
                shape, np.dtype(np.uint8), self._alignment, "the workspace"
            )
        self._record.workspace = address_of(self.workspace)
        self._record.sizes = ctypes.addressof(plan.sizes)
        self.plan = plan

    @contextmanager
    def watched(self, after: Callable[[int], object]) -> Iterator[None]:
        """Has runs call `after` with the position of each op-block that has ended."""
        raised: list[BaseException] = []

        def hook(call: int, block: int) -> None:
            try:
                if not raised:
                    after(block)
            except BaseException as error:  # an exception cannot cross C
                raised.append(error)

        self._record.after = AfterHook(hook)
        try:
            yield
        finally:
            self._record.after = AfterHook()
        if raised:
            raise raised[0]

    def set_resident(self, resident: bool) -> None:
        self._record.resident = resident

    def take_failure(self) -> BaseException:
        """Why the last run failed. Afterwards the frame is fit for another."""
        raised = self._externs.raised
        failure = raised[0] if raised else ShapeError(self._record.error.message())
        raised.clear()
        self._record.error = ErrorRecord()
        return failure
