"""A made-up 8x8 engine that memory-mapped registers start, with a choice of output stages.

Each stage has one 16-bit multiplier and one shift for a layer. A table gives activations.
"""

from functools import cache

from opsched import dsl
from opsched.vdevice import (
    DRAM,
    VPE,
    Field,
    Instruction,
    Memory,
    Operand,
    Poll,
    Unit,
    VDevice,
    Write,
)

MULTIPLIER, SHIFT = dsl.var("multiplier", max=2**15 - 1), dsl.var("shift", min=1, max=31)
SIGNED, ZERO = dsl.var("signed", max=2**16 - 1), dsl.var("zero", max=255)
IDLE = Poll(0x04, mask=1, value=0)


def wide(value):
    return value.astype("int64")


def rounded(product):
    return (product + (dsl.const(1, "int64") << (wide(SHIFT) - 1))) >> wide(SHIFT)


def scaled(total):
    return rounded(wide(total) * wide(MULTIPLIER))


def by_magnitude(function, total):
    return dsl.if_then_else(total < 0, -function(-wide(total)), function(wide(total)))


def floored(total):
    return (wide(total) * wide(MULTIPLIER)) >> wide(SHIFT)


STAGES = {
    "floor": lambda x, bias: floored(x + bias),
    "toward zero": lambda x, bias: by_magnitude(floored, x + bias),
    "half away": lambda x, bias: by_magnitude(scaled, x + bias),
    "zero point": lambda x, bias: scaled(x + bias) + wide(ZERO.astype("int8")),
    "signed multiplier": lambda x, bias: rounded(wide(x + bias) * wide(SIGNED.astype("int16"))),
    "16-bit sums": lambda x, bias: scaled(dsl.clip(x + bias, -(2**15), 2**15 - 1)),
    "16-bit sums, then bias": lambda x, bias: scaled(dsl.clip(x, -(2**15), 2**15 - 1) + bias),
    "24-bit sums": lambda x, bias: scaled(dsl.clip(x + bias, -(2**23), 2**23 - 1)),
    "16-bit bias": lambda x, bias: scaled(x + bias.astype("int16")),
    "32-bit product": lambda x, bias: rounded(
        dsl.clip(wide(x + bias) * wide(MULTIPLIER), -(2**31), 2**31 - 1)
    ),
    "low bits dropped": lambda x, bias: scaled((x + bias) >> 4 << 4),
    "16-bit result": lambda x, bias: wide(scaled(x + bias).astype("int16")),
}


def started(name, opcode, result, sources, **options):
    """Each address and parameter has a register, and the opcode's write starts the instruction."""
    unencoded = Instruction(name, result, sources, **options)
    values = [*(operand.address for operand in (result, *sources)), *unencoded.parameters]
    writes = [Write(0x10 + 4 * n, [Field(v)], register=f"r{n}") for n, v in enumerate(values)]
    return Instruction(
        name, result, sources, encoding=[IDLE, *writes, Write(0, [Field(opcode)])], **options
    )


@cache
def engine(stage, data="int8", limits=(-128, 127), adds=None):
    m, size = dsl.var("m", min=1, max=128), dsl.var("size", min=1, max=1024)
    n, k = dsl.var("n", min=1, max=8), dsl.var("k", min=1, max=8)

    def tile(t, memory):
        return Operand(t, memory, strides=(dsl.var(f"{t.name}_stride", max=2**20), 1))

    def copy(name, opcode, source, target):
        x = dsl.placeholder((m, size), "uint8", name="x")
        y = dsl.compute(x.shape, lambda i, j: x[i, j], name="y")
        costs = {"unit": "dma", "cycles": m * dsl.ceildiv(size, 8), "family": "dma_copy"}
        return started(name, opcode, tile(y, target), [tile(x, source)], **costs)

    def product(name, opcode, **options):
        a, w = dsl.placeholder((m, k), data, name="a"), dsl.placeholder((k, n), "int8", name="w")
        t = dsl.reduce_axis((0, k), name="t")
        total = adds or dsl.sum
        c = dsl.compute((m, n), lambda i, j: total(a[i, t].astype("int32") * w[t, j], axis=t), "c")
        sources = [tile(a, "buffer"), tile(w, "buffer")]
        return started(name, opcode, tile(c, "sums"), sources, unit="mac", cycles=m, **options)

    def pointwise(name, opcode, value, *sources):
        y = tile(dsl.compute((m, n), value, name="y"), "buffer")
        return started(name, opcode, y, sources, unit="point", family="alu", cycles=m)

    c, bias = dsl.placeholder((m, n), "int32", "c"), dsl.placeholder((n,), "int32", "bias")
    x, table = dsl.placeholder((m, n), "int8", "x"), dsl.placeholder((256,), "int8", "table")
    first = product("mac_first", 3, overwrites=True)
    instructions = [
        copy("load", 1, DRAM, "buffer"),
        copy("store", 2, "buffer", DRAM),
        first,
        product("mac", 4, reset=first),
        pointwise(
            "convert",
            5,
            lambda i, j: dsl.clip(stage(c[i, j], bias[j]), *limits).astype(data),
            tile(c, "sums"),
            Operand(bias, "buffer"),
        ),
        pointwise(
            "look_up",
            6,
            lambda i, j: table[x[i, j].astype("int32") + 128],
            tile(x, "buffer"),
            Operand(table, "buffer"),
        ),
    ]
    memories = [Memory("buffer", 0, 32768, align=4), Memory("sums", 0x10000, 8192, align=4)]
    units = [Unit(name, 2) for name in ("dma", "mac", "point")]
    return VDevice("engine", [VPE(memories, units, instructions, fence=[IDLE])])
