"""Runs a program that has no values, at addresses where nothing lies, for what it issues."""

import ctypes
import math
import re
from collections.abc import Sequence

from msgspec import structs

from opsched.dsl.dtypes import byte_size
from opsched.emit.program import Code, Program
from opsched.errors import Error, ShapeError
from opsched.runtime.abi import CallRecord, PythonHook, pointer_to
from opsched.runtime.buffers import Shape
from opsched.runtime.library import build
from opsched.runtime.plan import Plan, planner
from opsched.sim.arena import offsets
from opsched.sim.decoder import WordError, instruction_set
from opsched.sim.hooks import Hooks
from opsched.sim.origins import Origins
from opsched.sim.score import Score
from opsched.sim.transcript import Transcript
from opsched.vdevice.dram import HOST_ADDRESSES
from opsched.vdevice.kinds import kinds

_ARENA = 1 << 42
"""Where the arrays would start."""

_BATCH = 1 << 16
"""Entries that are decoded together."""

_NEEDLESS = re.compile(r"^[ \t]*(OPSCHED_(SITES?|USES)|if \(opsched_done)\(.*\n?", re.MULTILINE)
"""A line for the origins of words or the checks for races, or one that looks for an error after an
op-block. Python does that here, since thousands of branches are slow to compile."""

_UNOPTIMISED = """\
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC optimize("O0")
#endif
"""


def dry_run(program: Program, shapes: Sequence[Shape]) -> tuple[Score, Plan]:
    """A first call of a hollow program's one function, on inputs of these shapes."""
    (entry,), device = program.code.entries, program.accelerator
    assert device is not None
    native = build(_quick_to_build(program.code), simulated=True)
    library = native.library
    plan = planner(entry, library, 1, program.code.argument_alignment)(*shapes)
    arguments = zip((*entry.inputs, *entry.outputs), (*shapes, *plan.output_shapes), strict=True)
    sizes = (math.prod(shape) * byte_size(argument.dtype) for argument, shape in arguments)
    start = math.lcm(_ARENA, program.code.buffer_alignment)
    workspace, *arrays, weights = (start + offset for offset in offsets(program, plan, sizes))
    if weights >= HOST_ADDRESSES.stop - _ARENA:
        raise ShapeError(f"the arrays of {entry.name} need {weights - start:,} bytes of addresses")
    record = CallRecord(weights=weights, workspace=workspace, threads=1)
    record.sizes, record.python = ctypes.addressof(plan.sizes), PythonHook(lambda *_: 0)
    record.parallel = native.pool and native.pool.address("opsched_parallel")
    parameters = ["void *", *["uintptr_t"] * len(arrays)]
    run = library.function(f"{entry.symbol}_run", parameters)

    def call() -> None:
        if run(pointer_to(record), *arrays):
            raise ShapeError(record.error.message())

    transcript = Transcript(instruction_set(program), kinds(device))

    def ended(_: object) -> None:
        if record.error.format:
            raise ShapeError(record.error.message())
        transcript.score.end_block()

    try:
        Hooks(library).run(call, transcript.consume, Origins(), ended, _BATCH)
    except WordError as error:
        raise Error(f"{error}\n  try: exe.trace(...), which says what issued it") from None
    return transcript.score, plan


def _quick_to_build(code: Code) -> Code:
    """Optimising loops that only issue words takes longer than running them."""
    sources = {name: _UNOPTIMISED + _NEEDLESS.sub("", text) for name, text in code.sources.items()}
    return structs.replace(code, sources=sources)
