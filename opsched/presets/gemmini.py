"""Berkeley's Gemmini in its default configuration: a 16x16 int8 array, used weight-stationary.

Its encodings and arithmetic are the makers'. Its timing and energy are our assumptions.
"""

from collections.abc import Callable, Sequence

from opsched import dsl
from opsched.errors import ShapeError
from opsched.vdevice import VPE, Field, HostCosts, Instruction, Memory, Operand, Unit, VDevice, Word

DIM = 16
SCRATCHPAD, ACCUMULATOR = "scratchpad", "accumulator"
BASES, ROW_BYTES = {SCRATCHPAD: 0, ACCUMULATOR: 1 << 20}, {SCRATCHPAD: DIM, ACCUMULATOR: 4 * DIM}
ROW_BITS = 14

CONFIG, MVOUT, COMPUTE_PRELOADED, COMPUTE_KEPT, PRELOAD, FLUSH = 0, 3, 4, 5, 6, 7
MVIN = (2, 1, 14)
"""The three loads differ only in which settings they use."""
IN_ACCUMULATOR, ADD, RAW = 4, 2, 1
"""Bits 31 to 29 of a local address."""
ONE = 0x3F800000
NO_TILE = [Field(DIM, 48, 16), Field(DIM, 32, 16), Field(0xFFFFFFFF, 0, 32)]

DRAM_LATENCY = 30
HOST = HostCosts(issue_cycles=2, fence_cycles=10, element_cycles=2, issue_pj=20, element_pj=20)
MAC_PJ, CHIP_BYTE_PJ, DRAM_BYTE_PJ = 0.25, 1, 100


def gemmini(
    scratchpad_rows: int = 16_384, accumulator_rows: int = 1_024, dram_bytes_per_cycle: int = 16
) -> VDevice:
    rows = {SCRATCHPAD: scratchpad_rows, ACCUMULATOR: accumulator_rows}
    if not all(DIM <= count <= 1 << ROW_BITS for count in rows.values()):
        raise ShapeError(f"gemmini's memories have {DIM} to {1 << ROW_BITS} rows, not {rows}")
    if (bus := dram_bytes_per_cycle) < 1:
        raise ShapeError(f"gemmini needs dram_bytes_per_cycle of at least 1, not {bus}")
    memories = [
        Memory(name, BASES[name], count * ROW_BYTES[name], ROW_BYTES[name], row=ROW_BYTES[name])
        for name, count in rows.items()
    ]
    instructions = [
        _wide_load(bus),
        _load(bus, "mvin", 0, "int8", SCRATCHPAD, lambda x, _: x),
        _zeros(bus),
        *(
            _load(bus, name + "_add" * adds, slot, dtype, ACCUMULATOR, value, adds=adds)
            for name, slot, dtype, value in (
                ("mvin_widen", 0, "int8", lambda x, _: x.astype("int32")),
                ("mvin_scale", 1, "int8", lambda x, s: requantize(x, s).astype("int32")),
                ("mvin_int32", 2, "int32", lambda x, _: x),
            )
            for adds in (False, True)
        ),
        _store(bus, "mvout", SCRATCHPAD, lambda x, _: x),
        _store(bus, "mvout_int32", ACCUMULATOR, lambda x, _: x, flags=RAW),
        _store(bus, "mvout_scale", ACCUMULATOR, requantize),
        _store(
            bus, "mvout_relu", ACCUMULATOR, lambda x, s: dsl.max(requantize(x, s), 0), relu=True
        ),
        *_products(),
    ]
    units = [Unit("load", queue=8), Unit("execute", queue=16), Unit("store", queue=4)]
    # The second word clears the normalisation state, which has no dependable reset value.
    prologue = [Word(FLUSH, name="flush"), Word(CONFIG, [Field(0x20003)], name="config_norm")]
    return VDevice("gemmini", [VPE(memories, units, instructions, host=HOST, prologue=prologue)])


def requantize(x: dsl.Expr, scale: dsl.Expr | float) -> dsl.Expr:
    """The scaler of loads and stores: a float32 product, ties to even, saturated to int8."""
    return dsl.round(x.astype("float32") * scale).astype("int8")


Value = Callable[[dsl.Expr, dsl.Expr], dsl.Expr]


def _side(name: str) -> dsl.Index:
    return dsl.var(name, min=1, max=DIM)


def _on_chip(
    tensor: dsl.Tensor, memory: str, strides: Sequence[dsl.Index | int] = (DIM, 1)
) -> Operand:
    return Operand(tensor, memory, strides=strides, align=ROW_BYTES[memory])


def _tile(operand: Operand, rows: dsl.Index, cols: dsl.Index, flags: int = 0) -> list[Field]:
    (memory,) = operand.memories
    row = (operand.address - BASES[memory]) // ROW_BYTES[memory]
    flags |= IN_ACCUMULATOR * (memory == ACCUMULATOR)
    return [Field(rows, 48, 16), Field(cols, 32, 16), Field(flags, 29, 3), Field(row, 0, ROW_BITS)]


def _copy(
    dtype: str, value: Value, *, adds: bool = False
) -> tuple[dsl.Tensor, dsl.Tensor, dsl.Index | int]:
    """A tile, what is made of it, and the bits of the scale: a parameter, if the value uses it."""
    source = dsl.placeholder((_side("rows"), _side("cols")), dtype, name="src")
    bits = dsl.var("scale", max=2**32 - 1)
    scale = dsl.reinterpret("float32", bits.astype("uint32"))

    def element(i: dsl.Index, j: dsl.Index) -> dsl.Expr:
        result = value(source[i, j], scale)
        return dsl.sum(result, axis=[]) if adds else result

    target = dsl.compute(source.shape, element, name="dst")
    return source, target, bits if bits in target.op.body[0].vars else ONE


def _stride(tensor: dsl.Tensor) -> tuple[dsl.Index, int]:
    """Elements between rows in DRAM, where 0 repeats one row, and the bytes in an element."""
    size = 4 if tensor.dtype == "int32" else 1
    return dsl.var("stride", max=2**32 // size - 1), size


def _config_load(
    slot: int,
    stride: dsl.Index | int,
    scale: dsl.Index | int = ONE,
    block: dsl.Index | int = DIM,
    *,
    narrow: bool = True,
) -> Word:
    kind = [Field(1, 0, 2), Field(int(narrow), 2, 1), Field(slot, 3, 2), Field(1, 8, 8)]
    settings = [*kind, Field(block, 16, ROW_BITS), Field(scale, 32, 32)]
    return Word(CONFIG, settings, [Field(stride, 0, 32)], f"load{slot}", name="config_ld")


def _transfer(
    bus: int,
    name: str,
    unit: str,
    dst: Operand,
    inputs: list[Operand],
    words: list[Word],
    rows: dsl.Index,
    moved: dsl.Index,
) -> Instruction:
    return Instruction(
        name,
        dst,
        inputs,
        encoding=words,
        family="dma_copy",
        unit=unit,
        cycles=dsl.max(rows, dsl.ceildiv(moved, bus)),
        latency=DRAM_LATENCY,
        energy_pj=moved * (DRAM_BYTE_PJ * len(inputs) + CHIP_BYTE_PJ),
    )


def _load(
    bus: int, name: str, slot: int, dtype: str, memory: str, value: Value, *, adds: bool = False
) -> Instruction:
    source, target, scale = _copy(dtype, value, adds=adds)
    (rows, cols), (stride, size) = source.dims, _stride(source)
    src, dst = Operand(source, strides=(stride, 1)), _on_chip(target, memory)
    config = _config_load(slot, stride * size, scale, narrow=size == 1)
    move = Word(MVIN[slot], [Field(src.address)], _tile(dst, rows, cols, ADD * adds))
    return _transfer(bus, name, "load", dst, [src], [config, move], rows, rows * cols * size)


def _wide_load(bus: int) -> Instruction:
    """Up to 64 bytes of each row at once. Each group of 16 lands `block` rows after the last."""
    rows, groups = _side("rows"), dsl.var("groups", min=2, max=4)
    source = dsl.placeholder((rows, groups, DIM), "int8", name="src")
    target = dsl.compute(source.shape, lambda i, g, j: source[i, g, j], name="dst")
    (stride, _), block = _stride(source), dsl.var("block", min=DIM, max=2**ROW_BITS - 1)
    src = Operand(source, strides=(stride, DIM, 1))
    dst = _on_chip(target, SCRATCHPAD, (DIM, block * DIM, 1))
    move = Word(MVIN[0], [Field(src.address)], _tile(dst, rows, groups * DIM))
    words = [_config_load(0, stride, block=block), move]
    return _transfer(bus, "mvin_wide", "load", dst, [src], words, rows, rows * groups * DIM)


def _zeros(bus: int) -> Instruction:
    """A load from address 0 reads nothing."""
    rows, cols = _side("rows"), _side("cols")
    dst = _on_chip(
        dsl.compute((rows, cols), lambda i, j: dsl.const(0, "int8"), name="dst"), SCRATCHPAD
    )
    words = [_config_load(2, 0), Word(MVIN[2], [], _tile(dst, rows, cols))]
    return _transfer(bus, "mvin_zeros", "load", dst, [], words, rows, rows * cols)


def _store(
    bus: int, name: str, memory: str, value: Value, *, flags: int = 0, relu: bool = False
) -> Instruction:
    source, target, scale = _copy("int8" if memory == SCRATCHPAD else "int32", value)
    (rows, cols), (stride, size) = source.dims, _stride(target)
    src, dst = _on_chip(source, memory), Operand(target, strides=(stride, 1))
    settings = [Field(stride * size, 0, 32), Field(scale, 32, 32)]
    config = Word(
        CONFIG, [Field(2, 0, 2), Field(int(relu), 2, 2)], settings, "store", name="config_st"
    )
    move = Word(MVOUT, [Field(dst.address)], _tile(src, rows, cols, flags))
    return _transfer(bus, name, "store", dst, [src], [config, move], rows, rows * cols * size)


def _products() -> list[Instruction]:
    """`c += a b` and `c = a b`, each with new weights `b` and with the last ones kept."""
    m, n, k = _side("m"), _side("n"), _side("k")
    step = dsl.var("step", min=1, max=2**ROW_BITS - 1)
    left, right = (
        dsl.placeholder((m, k), "int8", name="a"),
        dsl.placeholder((k, n), "int8", name="b"),
    )
    t = dsl.reduce_axis((0, k), name="t")
    product = dsl.compute(
        (m, n),
        lambda i, j: dsl.sum(left[i, t].astype("int32") * right[t, j].astype("int32"), axis=t),
        name="c",
    )
    a, b = _on_chip(left, SCRATCHPAD, (step * DIM, 1)), _on_chip(right, SCRATCHPAD)
    c = _on_chip(product, ACCUMULATOR)
    weight_stationary = [Field(1, 2, 1), Field(step, 16, 16), Field(ONE, 32, 32)]
    config = Word(CONFIG, weight_stationary, [Field(1, 48, 16)], "execute", name="config_ex")

    def words(funct: int, weights: list[Field], flags: int) -> list[Word]:
        preload = Word(PRELOAD, weights, _tile(c, m, n, flags), name="preload")
        return [config, preload, Word(funct, _tile(a, m, k), NO_TILE)]

    def forms(name: str, flags: int, reset: Instruction | None) -> list[Instruction]:
        moved = m * k + m * n * 4 * (2 if flags else 1)
        energy = (m * n * k).astype("float64") * MAC_PJ + moved * CHIP_BYTE_PJ
        fresh = Instruction(
            name,
            c,
            [a, b],
            encoding=words(COMPUTE_PRELOADED, _tile(b, k, n), flags),
            unit="execute",
            cycles=DIM,
            energy_pj=energy + k * n * CHIP_BYTE_PJ,
            overwrites=not flags,
            reset=reset,
        )
        encoding = words(COMPUTE_KEPT, NO_TILE, flags)
        kept = Instruction(
            f"{name}_kept",
            keeps=(fresh, "b"),
            encoding=encoding,
            cycles=dsl.max(m, 4),
            energy_pj=energy,
        )
        return [fresh, kept]

    overwriting = forms("matmul_first", 0, None)
    return [*forms("matmul", ADD, overwriting[0]), *overwriting]
