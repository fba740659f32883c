"""A weight-stationary array and a machine of whole operators, with programs for them."""

import struct
from dataclasses import replace

import numpy as np
from streams import device_program, random_bytes

from opsched import dsl
from opsched.dsl.facts import Facts
from opsched.dsl.index import as_index
from opsched.emit.call_sites import call_lines
from opsched.emit.driver import driver_names
from opsched.emit.names import Namer
from opsched.vdevice import (
    VPE,
    Driver,
    Field,
    Instruction,
    Memory,
    Operand,
    Poll,
    Unit,
    VDevice,
    Word,
    Write,
)
from opsched.vdevice.issuing import closure

X = random_bytes(4096)
PAD, SUMS = 0x1000, 0x8000


def _row(operand, low=0):
    if operand.memory == "pad":
        return Field((operand.address - PAD) // 4, low, 32)
    return Field((operand.address - SUMS) // 16 + 0x80000000, low, 32)


def _take():
    n, stride = dsl.var("n", min=1, max=16), dsl.var("stride", max=1020)
    x = dsl.placeholder((n, 4), "int8", name="x")
    y = Operand(dsl.compute(x.shape, lambda i, j: x[i, j], name="y"), "pad", align=4)
    x = Operand(x, strides=(stride, 1))
    words = [
        Word(0, [Field(1)], [Field(stride // 4, 0, 8)], register="load"),
        Word(2, [Field(x.address)], [_row(y), Field(n, 32, 8), Field(n, 48, 8)]),
    ]
    options = {"unit": "dma", "cycles": n, "latency": 30, "requires": [stride % 4 == 0]}
    return Instruction("take", y, [x], encoding=words, **options)


def _give(name, relu):
    n, bits = dsl.var("n", min=1, max=16), dsl.var("scale", max=2**32 - 1)
    x = dsl.placeholder((n, 4), "int32", name="x")

    def value(i, j):
        scaled = x[i, j].astype("float32") * dsl.reinterpret("float32", bits.astype("uint32")) + 0.1
        return dsl.max(scaled, 0) if relu else scaled

    x_, y = Operand(x, "sums", align=16), Operand(dsl.compute(x.shape, value, name="y"))
    words = [
        Word(0, [Field(2, 0, 2), Field(int(relu), 2, 1)], [Field(bits, 32, 32)], register="store"),
        Word(3, [Field(y.address)], [_row(x_), Field(n, 32, 8)]),
    ]
    return Instruction(name, y, [x_], encoding=words, unit="dma")


def stationary_device():
    n, depth = dsl.var("n", min=1, max=16), dsl.var("depth", min=1, max=4)
    pitch = dsl.var("pitch", min=1, max=8)
    a, b = dsl.placeholder((n, 4), "int8", name="a"), dsl.placeholder((depth, 4), "int8", name="b")
    k = dsl.reduce_axis((0, depth), name="k")
    c = dsl.compute((n, 4), lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j], axis=k), "c")
    more = dsl.compute((n, 4), lambda i, j: dsl.sum(a[i, j].astype("int32"), axis=[]), "c")
    a, b = Operand(a, "pad", align=4), Operand(b, "pad", align=4, strides=(4 * pitch, 1))
    c, more = (Operand(tensor, "sums", align=16) for tensor in (c, more))
    left = [_row(a), Field(n, 32, 8)]
    preload = Word(6, [_row(b), Field(depth, 32, 8), Field(pitch, 40, 8)], [_row(c)])
    options = {"unit": "array", "overwrites": True, "cycles": 16}
    product = Instruction("product", c, [a, b], encoding=[preload, Word(4, left)], **options)
    words = [Word(6, [Field(0xFFFFFFFF)], [_row(c)]), Word(5, left)]
    instructions = [
        _take(),
        _give("give", relu=False),
        _give("give_relu", relu=True),
        product,
        Instruction("again", keeps=(product, "b"), encoding=words, cycles=n),
        Instruction("add", more, [a], encoding=[Word(8, left, [_row(more)])], unit="array"),
    ]
    memories = [Memory("pad", PAD, 1024, row=4), Memory("sums", SUMS, 1024, row=16)]
    units = [Unit("dma", 4), Unit("array", 4)]
    return VDevice("stationary", [VPE(memories, units, instructions, prologue=[Word(7)])])


def stationary_case():
    """A program, and its output for X."""
    (scale,) = struct.unpack("I", struct.pack("f", -0.3))
    body = f"""take(PAD, X, 16, 8);
      product(SUMS, PAD, PAD + 32, 2, 3, 2); again(SUMS + 32, PAD + 8, 0, 2, 0, 0);
      add(SUMS, PAD, 4);
      give(Y, SUMS, 4, {scale}); give_relu(Y + 64, SUMS, 4, {scale}); opsched_fence();"""
    rows = X[:128].view(np.int8).reshape(16, 8)[:, :4].astype(np.int32)
    sums = rows[:4, :3] @ rows[8:14:2] + rows[:4]
    scaled = sums.astype(np.float32) * np.float32(-0.3) + np.float32(0.1)
    expected = np.concatenate([scaled, np.maximum(scaled, 0)]).view(np.uint8).ravel()
    return device_program(body, stationary_device(), output=128), expected


IDLE = Poll(0x4, 0x3, 0x2)


def _address(offset, operand):
    parts = operand.address % 2**32, operand.address // 2**32
    return [Write(offset + 4 * n, [Field(x)], f"at{offset}_{n}") for n, x in enumerate(parts)]


def _quantizer(name, tokens, encoding):
    """Rows of 6 values, centred and scaled, in groups of 4 with room for `room` tokens each."""
    room = dsl.var("room", max=4096)
    x = dsl.placeholder((tokens, 6), "int8", name="x")
    j, k = (dsl.reduce_axis((0, 6), name=name) for name in "jk")
    total = dsl.compute((tokens,), lambda t: dsl.sum(x[t, j].astype("int32"), axis=j), "total")
    centred = dsl.compute(x.shape, lambda t, c: x[t, c].astype("int32") * 6 - total[t], "centred")
    peak = dsl.compute((tokens,), lambda t: dsl.max(dsl.abs(centred[t, k]), axis=k), "peak")
    scale = dsl.compute((tokens,), lambda t: (peak[t] + 1).astype("float32") / 127, "scale")
    q = dsl.compute(x.shape, lambda t, c: dsl.round(centred[t, c] / scale[t]).astype("int8"), "q")
    q = Operand(q, layout=lambda t, c: (c // 4, t, c % 4), strides=(4 * room, 4, 1))
    scale, x = Operand(scale), Operand(x)
    return Instruction(
        name, [q, scale], [x], encoding=encoding(q, scale, x, room), cycles=tokens * 10
    )


def operator_device():
    tokens = dsl.var("tokens", min=1, max=8)

    def writes(q, scale, x, room):
        addresses = [*_address(0x10, q), *_address(0x18, scale), *_address(0x20, x)]
        sizes = Write(0x8, [Field(tokens, 0, 8), Field(room, 8, 16)], name="sizes")
        return [IDLE, *addresses, sizes, Write(0, [Field(1)])]

    def drive(d, q, scale, x, tokens, room):
        def start(first, count):
            places = {"q": q + 4 * first, "scale": scale + 4 * first, "x": x + 6 * first}
            d.issue(unit, **places, tokens=count, room=room)

        for first in d.range(0, tokens - 7, 8):
            start(first, 8)
        with d.when(tokens % 8 > 0):
            start(tokens - tokens % 8, tokens % 8)

    unit = _quantizer("unit", tokens, writes)
    whole = _quantizer("quantize", dsl.var("tokens"), lambda *_: Driver(drive))
    vpe = VPE([], [Unit("core")], [unit, whole], fence=[IDLE], prologue=[Write(0, [Field(2)])])
    return VDevice("operators", [vpe])


def site(device, instruction, addresses, arguments):
    """The C of one call, in which a symbolic size keeps its name."""
    symbols = driver_names(device, closure([instruction]))
    values, name = list(map(as_index, arguments)), lambda var: var.name
    fresh = Namer(symbols.values()).fresh
    return call_lines(device, instruction, addresses, values, name, Facts(), symbols, fresh)


def quantized(x, room=64):
    """What `operator_program` gives."""
    rows = x[: len(x) // 100 * 6].view(np.int8).reshape(-1, 6).astype(np.int32)
    centred = rows * 6 - rows.sum(1, keepdims=True)
    scale = (np.abs(centred).max(1) + 1).astype(np.float32) / np.float32(127)
    q = np.zeros((room, 8), np.int8)
    q[: len(rows), :6] = np.round(centred.astype(np.float32) / scale[:, None])
    parts = q.reshape(room, 2, 4).transpose(1, 0, 2), np.pad(scale, (0, room - len(rows)))
    return np.frombuffer(b"".join(part.tobytes() for part in parts), np.uint8)


def operator_program(whole=None):
    """Quantizes a token for each 100 bytes of its input."""
    device = operator_device()
    whole = whole or device.instructions["quantize"]
    lines = site(device, whole, ["Y", "Y + 512", "X"], [dsl.var("n") // 100, 64])
    body = "\n".join([*lines, "opsched_fence();"])
    return device_program(body, device, closure([whole]), output=768)


def driven_by(function):
    return replace(operator_device().instructions["quantize"], encoding=Driver(function))
