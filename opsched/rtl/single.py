"""A job of one instruction, with no model around it."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from opsched import vdevice
from opsched.dsl import dtypes
from opsched.dsl.expr import Apply, Checked, loads_in
from opsched.dsl.index import Var
from opsched.errors import ShapeError, UnsupportedError
from opsched.rtl.calls import Call
from opsched.rtl.commands import Encoder
from opsched.rtl.differences import is_float
from opsched.rtl.files import Files
from opsched.rtl.jobs import Job
from opsched.sim.cases import Case, Cases, FaultError
from opsched.sim.footprint import Footprint
from opsched.sim.steps import IllegalError, Rules, Variant
from opsched.vdevice import DRAM, Driver, Instruction, Memory, VDevice
from opsched.vdevice.checks import check_integer


def instruction(
    device: VDevice | str,
    name: str,
    values: Mapping[str, Any] | None = None,
    *,
    files: Files | None = None,
    seed: int = 0,
) -> Job:
    """`values` gives parameters, and the arrays of operands, by name.

    All else is random: the other parameters, the operands' memories and addresses, and their data.
    """
    device = device if isinstance(device, VDevice) else vdevice.get(device)
    record, files, given = _find(device, name), files or Files(), dict(values or {})
    check_integer(seed, "the seed", 0)
    known = [var.name for var in record.variables]
    for key in (key for key in given if key not in known):
        raise ShapeError(f"{name} has no parameter or operand {key!r}; it has {', '.join(known)}")
    records = (record, *device.instructions.values())
    files.check(device, (operand.name for item in records for operand in item.operands))
    fixed = {var: given[var.name] for var in record.parameters if var.name in given}
    for var, value in fixed.items():
        if not isinstance(value, int | np.integer) or not var.low <= value <= var.high:
            allowed = f"an integer from {var.low} to {var.high}"
            raise ShapeError(f"{var.name} of {name} must be {allowed}, not {value!r}")
    rng = np.random.default_rng(seed)
    fixed = _float_immediates(record, rng) | {var: int(value) for var, value in fixed.items()}
    try:
        case = next(Cases(device, record, random.Random(seed), fixed).runnable())
        variant = Variant(Rules(device, record), case.arguments)
    except (FaultError, IllegalError) as problem:
        raise ShapeError(f"cannot make a job of {name}: {problem}") from None
    return _job(Encoder(device, [record]), files, case, variant, given, rng)


def _float_immediates(record: Instruction, rng: np.random.Generator) -> dict[Var, int]:
    """Random bits would make them so small or large that every result is the same."""
    found: dict[Var, int] = {}
    for part in record.nodes():
        if isinstance(part, Apply) and part.op == "bitcast" and not loads_in(part):
            dtype = dtypes.to_numpy(part.dtype)
            number = np.array(2 ** rng.uniform(-4, 0), dtype).view(f"u{dtype.itemsize}").item()
            if is_float(dtype) and len(part.vars) == 1:
                found |= {var: number for var in part.vars if var.low <= number <= var.high}
    return found


def _find(device: VDevice, name: str) -> Instruction:
    known = dict(device.instructions) if device.vpes else {}
    known = {i.reset.name: i.reset for i in known.values() if i.reset} | known
    if name not in known:
        listed = ", ".join(known) or "none"
        raise ShapeError(f"{device.name} has no instruction {name!r}; it has {listed}")
    if isinstance(known[name].encoding, Driver):
        raise UnsupportedError(
            f"{name} is a driver, which issues other instructions\n"
            "  try: one of those, or exe.rtl_jobs(...) of a module that uses it"
        )
    return known[name]


def _job(
    encoder: Encoder,
    files: Files,
    case: Case,
    variant: Variant,
    given: Mapping[str, Any],
    rng: np.random.Generator,
) -> Job:
    record = case.instruction
    places = [
        None if scope == DRAM else encoder.device.memories[scope] for scope in case.route.places
    ]
    call = Call(variant, places, case.addresses)
    contents = {
        memory: memoryview(bytearray(rng.bytes(memory.size if memory else case.dram_bytes)))
        for memory in dict.fromkeys(places)
    }

    def peek(memory: Memory | None, start: int, stop: int) -> memoryview:
        base = memory.address if memory else 0
        return contents[memory][start - base : stop - base]

    # An operand that indexes another must stay inside it.
    positions = (part.position for part in record.nodes() if isinstance(part, Checked))
    steering = {load.source for load in loads_in(*positions)}
    shortest = min((n for f in variant.footprints for n in f.shape), default=1)
    for n, (operand, footprint) in enumerate(zip(record.operands, variant.footprints, strict=True)):
        dtype, shape = footprint.dtype, footprint.shape
        if operand.name in given:
            array = _fitted(given[operand.name], footprint, f"{operand.name} of {record.name}")
        elif is_float(dtype):
            array = rng.standard_normal(shape).astype(dtype)
        elif dtype.kind == "b":
            array = rng.integers(2, size=shape).astype(dtype)
        elif operand.tensor in steering:
            array = rng.integers(min(shortest, np.iinfo(dtype).max), size=shape).astype(dtype)
        else:
            continue
        footprint.write(peek(places[n], *call.window(n)), array)
    return Job(encoder, files, [call], peek)


def _fitted(value: Any, footprint: Footprint, role: str) -> Any:
    array = np.asarray(value)
    if (array.dtype, array.shape) != (footprint.dtype, footprint.shape):
        raise ShapeError(
            f"{role} must be {footprint.dtype}{list(footprint.shape)}, "
            f"not {array.dtype}{list(array.shape)}\n  try: a value for each of its parameters"
        )
    return array
