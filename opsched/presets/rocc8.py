"""A RoCC accelerator with an 8x8 int8 GEMM unit, a 32-lane int32 vector engine and linear DMA.

Its timing, its energy and what docs/accelerators.md marks as ours are assumptions.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import NamedTuple

from opsched import dsl
from opsched.errors import ShapeError
from opsched.vdevice import (
    DRAM,
    VPE,
    Bit,
    Fence,
    Field,
    HostCosts,
    Instruction,
    Interconnect,
    Memory,
    Operand,
    Queue,
    Unit,
    VDevice,
    Word,
)

BASE, ALIGN = 0x20000000, 8
MOVE, WRITE_REG, GEMM = 0x70, 0x78, 0x40
NOOP, SIGNAL, WAIT = 0x79, 0x7A, 0x7B
FROM_DRAM, TO_DRAM = 0x2C, 0x25
POP_BITS, PUSH_BITS = 56, 60

UNITS = ("dram", "move", "gemm", "ve")

INPUTS, MIDS, OUTS = ("input_a", "input_b"), ("mid_a", "mid_b"), ("out_a", "out_b")
ROUTES = [
    ("input_a", "feature"),
    ("input_b", "weight"),
    ("mid_a", "mid_b"),
    *((source, mid) for source in INPUTS + OUTS for mid in MIDS),
]

VE_OPERATIONS: dict[str, tuple[int, Callable[[dsl.Expr, dsl.Expr], dsl.Expr]]] = {
    "add": (1, operator.add),
    "sub": (2, operator.sub),
    "mul": (3, operator.mul),
    "max": (5, dsl.max),
    "min": (6, dsl.min),
    "and": (7, operator.and_),
    "or": (8, operator.or_),
    "shr": (9, lambda x, y: x >> (y & 31)),
    "shl": (10, lambda x, y: x << (y & 31)),
}

HOST = HostCosts(issue_cycles=4, fence_cycles=10, element_cycles=2, issue_pj=20, element_pj=20)
MAC_PJ, LANE_PJ, CHIP_BYTE_PJ, DRAM_BYTE_PJ = 0.25, 1, 1, 100
MOST_PES = 1024


class _Dram(NamedTuple):
    bytes_per_cycle: int
    latency: int
    fenced: bool


def rocc8(
    array: int = 8,
    lanes: int = 32,
    input_bytes: int = 65_536,
    operand_blocks: int = 144,
    mid_bytes: int = 65_536,
    out_bytes: int = 65_536,
    queue: int = 16,
    pes: int = 1,
    fenced: bool = False,
    sync: str = "hardware",
    token_depth: int = 8,
    dram_bytes_per_cycle: int = 8,
    dram_latency: int = 30,
    channels: int = 4,
    loopback: bool = False,
) -> VDevice:
    """`array` is the side of a GEMM block. `fenced` fences before and after every DRAM move.

    With a `sync` of "tokens" or "signals" the units have no interlocks, and a queue of
    `token_depth` joins each of them to each other. The `pes` share up to `channels` to DRAM, and
    each channel moves `dram_bytes_per_cycle`.

    With `loopback`, a move may also take the vector engine's results to input_a, so that the next
    product can read them on chip.
    """
    if array < 4 or array % 4 or lanes < 8 or lanes % 8:
        raise ShapeError(
            "rocc8 moves whole 8-byte words, so array must be a positive multiple of 4 and lanes "
            f"of 8, not {array} and {lanes}"
        )
    if sync not in ("hardware", "tokens", "signals"):
        raise ShapeError(f'the sync of rocc8 is "hardware", "tokens" or "signals", not {sync!r}')
    for name, value, least in (
        ("pes", pes, 1),
        ("dram_bytes_per_cycle", dram_bytes_per_cycle, 1),
        ("dram_latency", dram_latency, 0),
        ("channels", channels, 1),
    ):
        if value < least:
            raise ShapeError(f"rocc8 needs {name} of at least {least}, not {value}")
    if pes > MOST_PES:
        raise ShapeError(f"rocc8 has pes of at most {MOST_PES}, not {pes}")
    dram = _Dram(dram_bytes_per_cycle, dram_latency, fenced)
    operand_bytes = operand_blocks * array * array
    memories = _memory_map(
        ("input_a", 0x20000000, input_bytes),
        ("input_b", 0x20010000, input_bytes),
        ("feature", 0x20020000, operand_bytes),
        ("weight", 0x20040000, operand_bytes),
        ("mid_a", 0x20060000, mid_bytes),
        ("mid_b", 0x20070000, mid_bytes),
        ("out_a", 0x20080000, out_bytes),
        ("out_b", 0x20090000, out_bytes),
    )
    units = [
        Unit(name, queue, Word(NOOP, [Field(n)], name="noop") if sync == "tokens" else None)
        for n, name in enumerate(UNITS)
    ]
    instructions = [
        _load(dram),
        _store(dram),
        _move(ROUTES + [(out, "input_a") for out in OUTS] * loopback),
        *_gemm(array),
        *(_ve(name, lanes, pack) for pack in (False, True) for name in VE_OPERATIONS),
    ]
    pairs = permutations(range(len(UNITS)), 2)
    queues = None if sync == "hardware" else [_queue(*pair, sync, token_depth) for pair in pairs]
    vpe = VPE(memories, units, instructions, host=HOST, orders_dram=True, sync=queues)
    shared = Interconnect(
        channels=min(pes, channels),
        channel_bytes=dram_bytes_per_cycle,
        link_cycles=25,
        barrier_cycles=50,
    )
    return VDevice("rocc8", [vpe] * pes, interconnect=shared)


def _queue(source: int, target: int, sync: str, depth: int) -> Queue:
    ends = UNITS[source], UNITS[target]
    if sync == "tokens":
        push, pop = Bit("rs2", PUSH_BITS + target), Bit("rs2", POP_BITS + source)
        return Queue(*ends, push=push, pop=pop, depth=depth)
    rs1, rs2 = [Field(source)], [Field(target)]
    signal, wait = Word(SIGNAL, rs1, rs2, name="signal"), Word(WAIT, rs1, rs2, name="wait")
    return Queue(*ends, push=signal, pop=wait, depth=depth)


def _memory_map(*rows: tuple[str, int, int]) -> list[Memory]:
    """A memory that outgrows its place pushes the next ones up."""
    memories: list[Memory] = []
    for name, address, size in rows:
        free = -(-memories[-1].end // ALIGN) * ALIGN if memories else 0
        memories.append(Memory(name, max(address, free), size, ALIGN))
    return memories


def _count(name: str) -> dsl.Index:
    return dsl.var(name, min=1, max=65_535)


def _low(operand: Operand, at: int) -> Field:
    return Field(operand.address - BASE, at, 20)


def _copy(sources: Sequence[str], targets: Sequence[str]) -> tuple[Operand, Operand, dsl.Index]:
    length = _count("length")
    src = dsl.placeholder((length, 8), "uint8", name="src")
    dst = dsl.compute((length, 8), lambda i, j: src[i, j], name="dst")
    return Operand(dst, targets, align=ALIGN), Operand(src, sources, align=ALIGN), length


def _move_word(dst: dsl.Index | int, src: dsl.Index | int, mask: int, length: dsl.Index) -> Word:
    rs1 = [Field(dst, 30, 30), Field(src, 0, 30)]
    return Word(MOVE, rs1, [Field(mask, 16, 8), Field(length, 0, 16)])


def _write_reg(number: int, register: str, operand: Operand) -> Word:
    return Word(WRITE_REG, [Field(number)], [Field(operand.address)], register, name="write_reg")


def _dram_move(
    name: str, dst: Operand, src: Operand, length: dsl.Index, words: list[Word], dram: _Dram
) -> Instruction:
    return Instruction(
        name,
        dst,
        [src],
        encoding=[words[0], Fence(), words[1], Fence()] if dram.fenced else words,
        family="dma_copy",
        unit="dram",
        cycles=dsl.ceildiv(length * 8, dram.bytes_per_cycle) + dram.latency,
        energy_pj=length * 8 * (DRAM_BYTE_PJ + CHIP_BYTE_PJ),
    )


def _load(dram: _Dram) -> Instruction:
    dst, src, length = _copy([DRAM], INPUTS + MIDS)
    words = [_write_reg(0, "read_address", src), _move_word(dst.address, 0, FROM_DRAM, length)]
    return _dram_move("load", dst, src, length, words, dram)


def _store(dram: _Dram) -> Instruction:
    dst, src, length = _copy(MIDS + OUTS, [DRAM])
    words = [_write_reg(1, "write_address", dst), _move_word(0, src.address, TO_DRAM, length)]
    return _dram_move("store", dst, src, length, words, dram)


def _move(routes: Sequence[tuple[str, str]]) -> Instruction:
    targets = list(dict.fromkeys(target for _, target in routes))
    dst, src, length = _copy([*INPUTS, "mid_a", *OUTS], targets)
    return Instruction(
        "move",
        dst,
        [src],
        encoding=[_move_word(dst.address, src.address, 0, length)],
        routes=routes,
        family="dma_copy",
        unit="move",
        cycles=dsl.ceildiv(length, 4),
        energy_pj=length * 8 * 2 * CHIP_BYTE_PJ,
    )


def _gemm(side: int) -> tuple[Instruction, Instruction]:
    m, n, k = _count("m"), _count("n"), _count("k")
    left = dsl.placeholder((m, k, side, side), "int8", name="a")
    right = dsl.placeholder((n, k, side, side), "int8", name="b")
    kb, t = dsl.reduce_axis((0, k), name="kb"), dsl.reduce_axis((0, side), name="t")
    product = dsl.compute(
        (m, n, side, side),
        lambda mb, nb, i, j: dsl.sum(
            left[mb, kb, i, t].astype("int32") * right[nb, kb, j, t].astype("int32"), axis=[kb, t]
        ),
        name="c",
    )
    zeros = dsl.compute(product.shape, lambda mb, nb, i, j: dsl.const(0, "int32"), name="c")
    a, b = Operand(left, "feature", align=ALIGN), Operand(right, "weight", align=ALIGN)
    c, cleared = Operand(product, "mid_a", align=ALIGN), Operand(zeros, "mid_a", align=ALIGN)
    counts = [Field(n, 32, 16), Field(m, 0, 16)]
    result_bytes = m * n * side**2 * 4
    clear = Instruction(
        "gemm_clear",
        cleared,
        encoding=[Word(GEMM, [_low(cleared, 40)], [Field(1, 48, 1), *counts])],
        unit="gemm",
        cycles=m * n * side,
        energy_pj=result_bytes * CHIP_BYTE_PJ,
    )
    gemm = Instruction(
        "gemm",
        c,
        [a, b],
        encoding=[Word(GEMM, [_low(c, 40), _low(a, 20), _low(b, 0)], [Field(k, 16, 16), *counts])],
        unit="gemm",
        cycles=m * n * k * side,
        energy_pj=(m * n * k * side**3).astype("float64") * MAC_PJ
        + ((m + n) * k * side**2 + result_bytes * 2) * CHIP_BYTE_PJ,
        reset=clear,
    )
    return gemm, clear


def _ve(name: str, lanes: int, pack: bool) -> Instruction:
    opcode, operation = VE_OPERATIONS[name]
    length = _count("length")
    first = dsl.placeholder((length, lanes), "int32", name="x")
    second = dsl.placeholder((length, lanes), "int32", name="y")
    result = dsl.compute(
        (length, lanes),
        lambda i, j: operation(first[i, j], second[i, j]).astype("int8" if pack else "int32"),
        name="d",
    )
    d = Operand(result, OUTS, align=ALIGN)
    x, y = Operand(first, "mid_a", align=ALIGN), Operand(second, "mid_b", align=ALIGN)
    rs1 = [_low(d, 40), _low(x, 20), _low(y, 0)]
    return Instruction(
        f"ve_{name}_pack" if pack else f"ve_{name}",
        d,
        [x, y],
        encoding=[Word(4 * opcode, rs1, [Field(int(pack), 16, 1), Field(length, 0, 16)])],
        family="alu",
        unit="ve",
        cycles=length,
        energy_pj=length * lanes * (LANE_PJ + (4 + 4 + (1 if pack else 4)) * CHIP_BYTE_PJ),
    )
