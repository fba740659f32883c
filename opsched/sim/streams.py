"""Command streams: written from a simulated call, replayed through their C loader, and listed."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from opsched.dsl.dtypes import byte_size
from opsched.emit import toolchain
from opsched.emit.program import Argument, Code, Entry, Program
from opsched.emit.streamed import streamed_code
from opsched.errors import Error, UnsupportedError
from opsched.runtime import stream_file
from opsched.runtime.arguments import as_input, check_count
from opsched.runtime.buffers import Shape
from opsched.runtime.stream_file import Description, Slot, Stream, read_stream
from opsched.sim import disassembly
from opsched.sim.function import SimulatedFunction
from opsched.sim.log import HOST_WORK, Log
from opsched.sim.recording import Recorder
from opsched.vdevice import Instruction, VDevice, storage


def require_streamable(code: Code, entry: Entry) -> None:
    toolchain.require_standalone(code, "write a command stream for")
    if len(entry.vpes) > 1:
        problem = f"{entry.name} runs on several vPEs, and a stream has the words of one"
    elif code.issued:
        problem = f"vPE {max(code.issued)} is in use, and a stream has the words of vPE 0's kind"
    elif entry.steered:
        name = entry.blocks[entry.steered[0]][-1]
        problem = f"the words of {name} depend on the values of its inputs"
    else:
        return
    hint = "exe.export(...)" + ", or compile(spread=None)" * (len(entry.vpes) > 1)
    raise UnsupportedError(f"cannot write a command stream: {problem}\n  try: {hint}")


def record(program: Program, function: SimulatedFunction, given: Sequence[object]) -> Stream:
    """The words of a first call with the shapes of these inputs."""
    code, device, entry = program.code, program.accelerator, function.entry
    assert device is not None
    check_count(entry, "input", entry.inputs, len(given))
    # Copies, since an address must tell which array it is in.
    arrays = [array.copy() for array in map(as_input, entry.inputs, given)]
    machine, places = function.inspect(arrays, lambda _: None, 0)
    shapes = [array.shape for array in arrays]
    plan = function.plan_for(*shapes)
    recorder = Recorder(device, program.instructions, machine.log, places)
    commands = b"".join(recorder.commands())
    roles = [stream_file.WEIGHTS, stream_file.WORKSPACE]
    roles += [stream_file.INPUT] * len(entry.inputs) + [stream_file.OUTPUT] * len(entry.outputs)
    alignments = [code.buffer_alignment] * 2 + [
        math.lcm(code.argument_alignment, byte_size(argument.dtype))
        for argument in (*entry.inputs, *entry.outputs)
    ]
    slots = tuple(map(Slot, map(len, places), recorder.reaches, alignments, roles))
    host = None
    if _has_host_work(machine.log):
        host = Code((), toolchain.without_sites(code.sources), parallel=code.parallel)
    inputs, outputs = _fixed(entry.inputs, shapes), _fixed(entry.outputs, plan.output_shapes)
    whole = tuple(output.name for output in outputs)
    fixed = structs.replace(
        entry,
        inputs=inputs,
        outputs=outputs,
        sizes=(),
        vpes=(0,),
        blocks=(whole,),
        results=(outputs,),
    )
    sizes = tuple(plan.sizes)
    description = Description(fixed, storage.to_bytes(device, program.instructions), host, sizes)
    dram = device.vpes[0].dram_addresses
    return Stream(device.name, dram, slots, commands, description, program.weights)


def _fixed(arguments: Sequence[Argument], shapes: Sequence[Shape]) -> tuple[Argument, ...]:
    pairs = zip(arguments, shapes, strict=True)
    return tuple(structs.replace(argument, shape=shape) for argument, shape in pairs)


def _has_host_work(log: Log) -> bool:
    """An extern stage's work is not counted, so any block without an instruction may have some."""
    ends = [end for end, _ in log.block_ends]
    idle = (max(log.events[a:b], default=-1) < 0 for a, b in zip([0, *ends], ends, strict=False))
    return HOST_WORK in log.events or any(idle)


def replaying(path: Path) -> Program:
    """A program whose weights are the file, and whose C is the loader."""
    stream, whole = read_stream(path)
    description, (device, instructions) = stream.description, _device(path, stream)
    reaches = [slot.reach for slot in stream.slots]
    facts = {
        "file_bytes": whole.size,
        "sizes": description.sizes,
        "sizes_of_arrays": [slot.size for slot in stream.slots],
        "reaches": reaches,
        "reached": [n for n, reach in enumerate(reaches) if reach],
    }
    alignment = math.gcd(*(slot.alignment for slot in stream.slots))
    code = streamed_code(
        description.entry, device, instructions, description.host, facts, alignment
    )
    return Program(code, whole, device=device, instructions=instructions)


def disassemble(path: str | os.PathLike[str]) -> Iterator[str]:
    """The lines that list what `exe.save_stream` wrote. It runs none of the file's code."""
    stream, _ = read_stream(Path(path))
    return disassembly.disassemble(stream, *_device(Path(path), stream))


def _device(path: Path, stream: Stream) -> tuple[VDevice, Sequence[Instruction]]:
    try:
        return storage.from_bytes(stream.description.device)
    except Error as error:
        raise type(error)(f"cannot load {path}: {error}") from None
