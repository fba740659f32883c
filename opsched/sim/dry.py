"""Runs a program that has no values, at addresses where nothing lies, for what it issues."""

import ctypes
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import count

from opsched.emit.program import Program
from opsched.errors import Error, ShapeError
from opsched.runtime.abi import CallRecord, PythonHook, c_function, pointer_to
from opsched.runtime.buffers import Shape
from opsched.runtime.library import build
from opsched.runtime.plan import Plan, planner
from opsched.sim.decoder import Decoder, WordError, instruction_set
from opsched.sim.hooks import Entry, Hooks
from opsched.sim.log import Log
from opsched.sim.origins import Origins

_SPACING = 1 << 40


def dry_run(program: Program, shapes: Sequence[Shape]) -> tuple[Log, Plan]:
    """A first call of the program's one function, on inputs of these shapes."""
    (entry,) = program.code.entries
    native = build(program.code, simulated=True)
    library = native.library
    plan = planner(entry, library, 1, program.code.argument_alignment)(*shapes)
    places = count(_SPACING, _SPACING)
    record = CallRecord(weights=next(places), workspace=next(places), threads=1)
    record.sizes = ctypes.addressof(plan.sizes)
    record.parallel = native.pool and native.pool.address("opsched_parallel")
    record.python = PythonHook(lambda *_: 0)
    arrays = [next(places) for _ in (*entry.inputs, *entry.outputs)]
    run = c_function(
        library.address(f"{entry.symbol}_run"), ["void *", *["uintptr_t"] * len(arrays)]
    )
    log = Log(origins=Origins(program.code.sites))
    decoder = Decoder(instruction_set(program), log)

    def call() -> None:
        if run(pointer_to(record), *arrays):
            raise ShapeError(record.error.message())

    def consume(entries: Iterable[Entry], _: range) -> None:
        deque(decoder.decode(entries), 0)

    try:
        Hooks(library).run(call, consume, log.origins, log.end_block)
    except WordError as error:
        raise Error(f"{error}{log.origins.note(error.word)}") from None
    return log, plan
