"""A made-up int8 NPU with a 16x32 array, whose accumulators no copy reaches.

Its output stage reads a bias, a multiplier and a shift for each channel from tables.
"""

from dataclasses import replace

from opsched import dsl
from opsched.vdevice import (
    DRAM,
    VPE,
    Field,
    Instruction,
    Memory,
    Operand,
    Unit,
    VDevice,
    Word,
)


def i32(value):
    return value.astype("int32")


BASE = {"act": 0x0, "wgt": 0x100000, "acc": 0x200000, "par": 0x300000}


def npu(depth=16, width=32, act_kib=48, wgt_kib=16, acc_kib=16, bus=8, cores=1) -> VDevice:
    memories = [
        Memory("act", BASE["act"], act_kib * 1024),
        Memory("wgt", BASE["wgt"], wgt_kib * 1024, align=16),
        Memory("acc", BASE["acc"], acc_kib * 1024, align=4),
        Memory("par", BASE["par"], 2048, align=4),
    ]
    m = dsl.var("m", min=1, max=256)
    n = dsl.var("n", min=1, max=width)
    k = dsl.var("k", min=1, max=depth)
    size = dsl.var("size", min=1, max=4096)

    def tile(t, memory):
        return Operand(t, memory, strides=(dsl.var(f"{t.name}_stride", max=2**12 - 1), 1))

    def at(o, memory, low):  # 18 bits of address and 12 of stride
        return [Field(o.address - BASE[memory], low, 18), Field(o.strides[0], low + 18, 12)]

    def dma(name, op, memory, dtype, store=False):
        x = dsl.placeholder((m, size), dtype, name="x")
        y = dsl.compute(x.shape, lambda i, j: x[i, j], name="y")
        far = Operand(y if store else x, DRAM, strides=(dsl.var("pitch", max=2**24 - 1), 1))
        near = tile(x if store else y, memory)
        word = Word(
            op,
            [Field(far.address, 0, 32), Field(far.strides[0], 32, 24)],
            [*at(near, memory, 0), Field(m - 1, 32, 8), Field(size - 1, 40, 12)],
        )
        nbytes = size * (4 if dtype == "int32" else 1)
        y, x = (far, near) if store else (near, far)
        return Instruction(
            name,
            y,
            [x],
            encoding=[word],
            family="dma_copy",
            unit="wdma" if store else "rdma",
            cycles=m * dsl.ceildiv(nbytes, bus),
            latency=24,
            energy_pj=80 * m * nbytes,
        )

    copies = [
        dma("ld_act", 1, "act", "int8"),
        dma("ld_wgt", 2, "wgt", "int8"),
        dma("ld_par", 3, "par", "int32"),
        dma("st_act", 4, "act", "int8", store=True),
    ]
    shape = [Field(m - 1, 32, 8), Field(n - 1, 40, 8)]

    def product(name, op, **options):
        a = dsl.placeholder((m, k), "int8", name="a")
        w = dsl.placeholder((k, n), "int8", name="w")
        t = dsl.reduce_axis((0, k), name="t")
        c = dsl.compute(
            (m, n),
            lambda i, j: dsl.sum(a[i, t].astype("int32") * w[t, j].astype("int32"), axis=t),
            name="c",
        )
        a, w, c = tile(a, "act"), tile(w, "wgt"), tile(c, "acc")
        word = Word(
            op,
            [*at(a, "act", 0), *at(w, "wgt", 32)],
            [*at(c, "acc", 0), *shape, Field(k - 1, 48, 8)],
        )
        return Instruction(
            name,
            c,
            [a, w],
            encoding=[word],
            unit="mac",
            cycles=m + k,
            latency=depth + width,
            energy_pj=0.2 * m * n * k,
            **options,
        )

    mm_set = product("mm_set", 8, overwrites=True)
    mm_acc = product("mm_acc", 9, reset=mm_set)

    def depthwise(name, op, **options):  # one tap
        a = dsl.placeholder((m, n), "int8", name="a")
        w = dsl.placeholder((n,), "int8", name="w")
        c = dsl.compute(
            (m, n),
            lambda i, j: dsl.sum(a[i, j].astype("int32") * w[j].astype("int32"), axis=[]),
            name="c",
        )
        a, w, c = tile(a, "act"), Operand(w, "wgt"), tile(c, "acc")
        word = Word(
            op,
            [*at(a, "act", 0), Field(w.address - BASE["wgt"], 32, 18)],
            [*at(c, "acc", 0), *shape],
        )
        return Instruction(
            name,
            c,
            [a, w],
            encoding=[word],
            unit="mac",
            cycles=m + 1,
            energy_pj=0.2 * m * n,
            **options,
        )

    dw_set = depthwise("dw_set", 10, overwrites=True)
    dw_acc = depthwise("dw_acc", 11, reset=dw_set)

    # The output stage: per-channel bias, multiplier and shift, then a zero point and limits.
    zero, low, high = (dsl.var(name, max=255) for name in ("zero", "low", "high"))
    offset, least, most = (p.astype("int8").astype("int64") for p in (zero, low, high))
    limits = Word(16, [Field(zero, 0, 8), Field(low, 8, 8), Field(high, 16, 8)], register="limits")
    c = dsl.placeholder((m, n), "int32", name="c")
    bias, mult, shift = (
        dsl.placeholder((n,), "int32", name=name) for name in ("bias", "mult", "shift")
    )

    def requantize(i, j):
        wide = (c[i, j] + bias[j]).astype("int64") * mult[j].astype("int64")
        by = shift[j].astype("int64")
        rounded = (wide + (dsl.const(1, "int64") << (by - 1))) >> by
        return dsl.clip(rounded + offset, least, most).astype("int8")

    y = tile(dsl.compute((m, n), requantize, name="y"), "act")
    sums, tables = tile(c, "acc"), [Operand(t, "par") for t in (bias, mult, shift)]
    table_word = Word(
        17,
        [Field(t.address - BASE["par"], 16 * i, 16) for i, t in enumerate(tables)],
        register="tables",
    )
    requant = Instruction(
        "requant",
        y,
        [sums, *tables],
        unit="out",
        family="alu",
        cycles=m * dsl.ceildiv(n, 8),
        energy_pj=2 * m * n,
        encoding=[limits, table_word, Word(18, at(sums, "acc", 0), [*at(y, "act", 0), *shape])],
    )

    # Residual additions: each side has a multiplier.
    ma, mb = dsl.var("ma", max=2**16 - 1), dsl.var("mb", max=2**16 - 1)
    by = dsl.var("by", min=1, max=30)
    a, b = (dsl.placeholder((m, n), "int8", name=name) for name in "ab")

    def added(i, j):
        total = i32(a[i, j]) * i32(ma) + i32(b[i, j]) * i32(mb)
        rounded = (total + (dsl.const(1, "int32") << (i32(by) - 1))) >> i32(by)
        return dsl.clip(rounded, i32(low.astype("int8")), i32(high.astype("int8"))).astype("int8")

    y = tile(dsl.compute((m, n), added, name="y"), "act")
    a, b = tile(a, "act"), tile(b, "act")
    scales = Word(
        19,
        [
            Field(ma, 0, 16),
            Field(mb, 16, 16),
            Field(by, 32, 8),
            Field(low, 40, 8),
            Field(high, 48, 8),
        ],
        register="scales",
    )
    add = Instruction(
        "add",
        y,
        [a, b],
        unit="out",
        family="alu",
        cycles=m * dsl.ceildiv(n, 8),
        energy_pj=2 * m * n,
        encoding=[
            scales,
            Word(20, [*at(a, "act", 0), *at(b, "act", 32)], [*at(y, "act", 0), *shape]),
        ],
    )

    # Pooling: the maximum over a window whose taps have two strides.
    kh, kw = dsl.var("kh", min=1, max=8), dsl.var("kw", min=1, max=8)
    x = dsl.placeholder((m, kh, kw, n), "int8", name="x")
    r, s = dsl.reduce_axis((0, kh), name="r"), dsl.reduce_axis((0, kw), name="s")
    y = tile(dsl.compute((m, n), lambda i, j: dsl.max(x[i, r, s, j], axis=[r, s]), name="y"), "act")
    steps = [dsl.var(f"step{i}", max=2**12 - 1) for i in range(3)]
    x = Operand(x, "act", strides=(*steps, 1))
    window = [
        Field(steps[1], 32, 12),
        Field(steps[2], 44, 12),
        Field(kh - 1, 56, 3),
        Field(kw - 1, 59, 3),
    ]
    pool = Instruction(
        "maxpool",
        y,
        [x],
        unit="out",
        family="pool",
        overwrites=True,
        cycles=m * kh * kw,
        energy_pj=m * n * kh * kw,
        encoding=[Word(21, [*at(x, "act", 0), *window], [*at(y, "act", 0), *shape])],
    )

    units = [Unit("rdma", 8), Unit("wdma", 4), Unit("mac", 8), Unit("out", 4)]
    vpe = VPE(memories, units, [*copies, mm_set, mm_acc, dw_set, dw_acc, requant, add, pool])
    return VDevice("npu", [vpe] * cores)


def changed(device, *, without=(), **changes):
    """Without some instructions, and with other fields for those that are named."""
    (vpe,) = device.vpes
    kept = [item for item in vpe.instructions if item.name not in without]
    own = [replace(item, **changes[item.name]) if item.name in changes else item for item in kept]
    return VDevice(device.name, [replace(vpe, instructions=own)])
