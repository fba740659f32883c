"""Compute-in-memory arrays, each with a scratchpad, around a shared one and a vector unit.

It describes no particular chip: every size, encoding, cycle count and energy is our assumption.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from opsched import dsl
from opsched.errors import RefusalError, ShapeError
from opsched.vdevice import (
    DRAM,
    VPE,
    Field,
    HostCosts,
    Instruction,
    Memory,
    Operand,
    Unit,
    VDevice,
    Word,
)

if TYPE_CHECKING:
    from opsched.api.stage import OpStage

L2_BASE, L1_BASE, ARRAY_BASE, SPACING = 0x10000000, 0x20000000, 0x30000000, 0x01000000
MOST_ARRAYS = 16

SHAPE, SIZES, LOAD, STORE, SCATTER, GATHER, SEND, WRITE, PRODUCT, VECTOR = range(10)

BUS_BYTES, LINK_BYTES = 64, 32  # in a cycle
DRAM_LATENCY, BUS_LATENCY, LINK_LATENCY, ARRAY_LATENCY = 40, 4, 8, 6
DRAM_PJ, L2_PJ, L1_PJ, LINK_PJ = 100, 2, 0.5, 1  # for a byte
LANE_PJ = 1
HOST = HostCosts(issue_cycles=2, fence_cycles=10, element_cycles=2, issue_pj=20, element_pj=20)

ordered_sum = dsl.ordered_reducer(operator.add, lambda dtype: dsl.const(0, dtype), name="sum")
"""How an array adds float16 products: in float32, where each is exact, from the first row on."""

# For each type of operand: that of the sum, its reducer, cycles for one input vector, pJ a MAC.
PRODUCTS: dict[str, tuple[str, Callable[..., Any], int, float]] = {
    "int8": ("int32", dsl.sum, 8, 0.05),
    "float16": ("float32", ordered_sum, 32, 0.4),
}

SHIFT = dsl.var("shift", min=0, max=31)
BINARY: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "max": dsl.max,
    "min": dsl.min,
}

# For each operation of the vector unit: the types of its inputs, and its value.
OPERATIONS: dict[str, tuple[Sequence[str], Callable[..., Any]]] = {
    **{f"{name}_{t}": ([t, t], f) for t in ("int32", "float32") for name, f in BINARY.items()},
    "shr_int32": (["int32", "int32"], lambda x, y: x >> (y & 31)),
    "relu_int32": (["int32"], lambda x: dsl.max(x, 0)),
    "relu_float32": (["float32"], lambda x: dsl.max(x, 0)),
    "requantize": (
        ["int32"],
        lambda x: dsl.clip(x >> SHIFT.astype("int32"), -128, 127).astype("int8"),
    ),
    "to_int8": (["int32"], lambda x: x.astype("int8")),
    "to_int32": (["int8"], lambda x: x.astype("int32")),
    "to_float16": (["float32"], lambda x: x.astype("float16")),
    "to_float32": (["float16"], lambda x: x.astype("float32")),
    "clear_int32": ([], lambda: dsl.const(0, "int32")),
    "clear_float32": ([], lambda: dsl.const(0, "float32")),
}


def cim(
    arrays: int = 4,
    rows: int = 256,
    columns: int = 256,
    l1_bytes: int = 65_536,
    l2_bytes: int = 1_048_576,
    lanes: int = 64,
    write_cycles: int = 128,
    write_pj: float = 200.0,
    queue: int = 16,
    dram_bytes_per_cycle: int = 16,
) -> VDevice:
    """An array has `rows` of `columns` bytes. A row takes `write_cycles`, and a byte `write_pj`."""
    for name, value, least, most in (
        ("arrays", arrays, 1, MOST_ARRAYS),
        ("rows", rows, 1, 4096),
        ("columns", columns, 2, 4096),
        ("l1_bytes", l1_bytes, 64, SPACING),
        ("l2_bytes", l2_bytes, 64, L1_BASE - L2_BASE),
        ("lanes", lanes, 1, 4096),
        ("write_cycles", write_cycles, 1, 10**6),
        ("write_pj", write_pj, 0, 10**6),
        ("dram_bytes_per_cycle", dram_bytes_per_cycle, 1, 10**6),
    ):
        if not least <= value <= most:
            raise ShapeError(f"cim needs {name} from {least:,} to {most:,}, not {value}")
    l1 = [f"l1_{n}" for n in range(arrays)]
    cells = [f"array_{n}" for n in range(arrays)]
    memories = [
        Memory("l2", L2_BASE, l2_bytes, 4),
        *(Memory(name, L1_BASE + n * SPACING, l1_bytes, 4) for n, name in enumerate(l1)),
        *(
            Memory(name, ARRAY_BASE + n * SPACING, rows * columns, 2)
            for n, name in enumerate(cells)
        ),
    ]
    dram = dram_bytes_per_cycle, DRAM_LATENCY, DRAM_PJ + L2_PJ
    instructions = [
        _move("load", LOAD, [(DRAM, "l2")], *dram),
        _move("store", STORE, [("l2", DRAM)], *dram),
        _move("scatter", SCATTER, [("l2", m) for m in l1], BUS_BYTES, BUS_LATENCY, L2_PJ + L1_PJ),
        _move("gather", GATHER, [(m, "l2") for m in l1], BUS_BYTES, BUS_LATENCY, L2_PJ + L1_PJ),
    ]
    if links := list(permutations(l1, 2)):
        instructions += [_move("send", SEND, links, LINK_BYTES, LINK_LATENCY, LINK_PJ + 2 * L1_PJ)]
    units = [*(item.name for item in instructions), *cells, "vector"]
    for n in range(arrays):
        instructions.append(_write(n, columns, write_cycles, write_pj))
        instructions += [item for dtype in PRODUCTS for item in _products(n, dtype, rows, columns)]
    instructions += [_vector(name, [*l1, "l2"], lanes) for name in OPERATIONS]
    vpe = VPE(
        memories, [Unit(name, queue) for name in units], instructions, host=HOST, orders_dram=True
    )
    return VDevice("cim", [vpe], primitives={"pin": pin})


def pin(stage: OpStage, array: int) -> None:
    """Writes a stage of weights to an array, where constant ones stay between calls."""
    target = stage.schedule.target
    count = sum(name.startswith("array_") for name in target.memories)
    if isinstance(array, bool) or not isinstance(array, int | np.integer) or not 0 <= array < count:
        raise RefusalError(
            f"{target.name} has no array {array!r}", f"an integer from 0 to {count - 1}"
        )
    weights, memory = stage.op.output(0), target.memories[f"array_{array}"]
    what = "a reduction" if stage.op.reduce_axis else weights.dtype if weights.ndim else "a scalar"
    if what not in PRODUCTS:
        raise RefusalError(
            f"an array holds a copy of {' or '.join(PRODUCTS)} weights, and this is {what}",
            's.cache_read(weights, "global", readers), and pin that copy',
        )
    size = math.prod(axis.extent.high for axis in stage.op.axis) * np.dtype(weights.dtype).itemsize
    if size > memory.size:
        need = f"it needs {size:,} bytes" if math.isfinite(size) else "its size has no bound"
        raise RefusalError(
            f"{need}, and {memory.name} has {memory.size:,}",
            "parts of it pinned to several arrays, or tiles that are written in turn",
        )
    stage.compute_root()
    stage.set_scope(memory.name)
    stage.pragma(stage.leaf_iter_vars[0], "dma_copy")
    stage.keep_resident()


def _count(name: str, most: int = 65_535) -> dsl.Index:
    return dsl.var(name, min=1, max=most)


def _rows_of(tensor: dsl.Tensor, memories: Sequence[str], most: int = 2**21 - 1) -> Operand:
    """A matrix whose rows are any number of elements apart. At 0, one row stands for all."""
    return Operand(tensor, memories, strides=(dsl.var(f"{tensor.name}_pitch", max=most), 1))


def _packed(values: Sequence[dsl.Index | int], bits: int) -> list[Field]:
    return [Field(value, n * bits, bits) for n, value in enumerate(values)]


def _copy(
    funct: int, routes: Sequence[tuple[str, str]]
) -> tuple[Operand, Operand, dsl.Index, list[Word]]:
    """A copy of `height` rows of `width` bytes: its result, input, size and words."""
    height, width = _count("height"), _count("width", 2**24)
    source = dsl.placeholder((height, width), "uint8", name="src")
    copy = dsl.compute(source.shape, lambda i, j: source[i, j], name="dst")
    sources, targets = (list(dict.fromkeys(ends)) for ends in zip(*routes, strict=True))
    src, dst = _rows_of(source, sources, 2**32 - 1), _rows_of(copy, targets, 2**32 - 1)
    shape = _packed([height, width], 32), _packed([dst.steps[0], src.steps[0]], 32)
    words = [
        Word(SHAPE, *shape, register="shape", name="shape"),
        Word(funct, [Field(dst.address)], [Field(src.address)]),
    ]
    return dst, src, height * width, words


def _move(
    name: str, funct: int, routes: Sequence[tuple[str, str]], rate: int, latency: int, pj: float
) -> Instruction:
    dst, src, size, words = _copy(funct, routes)
    return Instruction(
        name,
        dst,
        [src],
        encoding=words,
        routes=routes,
        family="dma_copy",
        unit=name,
        cycles=dsl.ceildiv(size, rate),
        latency=latency,
        energy_pj=size.astype("float64") * pj,
    )


def _write(array: int, columns: int, cycles: int, pj: float) -> Instruction:
    """The array computes nothing while its cells are written."""
    dst, src, size, words = _copy(WRITE, [(DRAM, f"array_{array}")])
    return Instruction(
        f"write_{array}",
        dst,
        [src],
        encoding=words,
        family="dma_copy",
        unit=f"array_{array}",
        cycles=DRAM_LATENCY + dsl.ceildiv(size, columns) * cycles,
        energy_pj=size.astype("float64") * (DRAM_PJ + pj),
    )


def _operation(funct: int, code: int, sizes: Sequence[dsl.Index], *operands: Operand) -> list[Word]:
    """The words of a product or of a vector operation."""
    pitches = _packed([operand.steps[0] for operand in operands], 21)
    addresses = [operand.address for operand in operands]
    return [
        Word(SIZES, _packed(sizes, 16), pitches, register="sizes", name="sizes"),
        Word(funct, _packed(addresses[:2], 32), _packed([code, *addresses[2:]], 32)),
    ]


def _products(array: int, dtype: str, rows: int, columns: int) -> list[Instruction]:
    """`y += x @ w` and `y = x @ w`. Each of the `m` input vectors drives all rows at once."""
    wide, add, cycles, mac_pj = PRODUCTS[dtype]
    size = np.dtype(dtype).itemsize
    m, n, k = _count("m"), _count("n", columns // size), _count("k", rows)
    left, right = dsl.placeholder((m, k), dtype, name="x"), dsl.placeholder((k, n), dtype, name="w")
    r = dsl.reduce_axis((0, k), name="r")
    sums = dsl.compute(
        (m, n), lambda i, j: add(left[i, r].astype(wide) * right[r, j].astype(wide), axis=r), "y"
    )
    y, x = (_rows_of(tensor, [f"l1_{array}"]) for tensor in (sums, left))
    w = _rows_of(right, [f"array_{array}"])

    def form(name: str, reset: Instruction | None) -> Instruction:
        code = array << 2 | (size == 2) << 1 | (reset is None)
        moved = m * k * size + m * n * (4 if reset is None else 8)
        return Instruction(
            f"{name}_{dtype}_{array}",
            y,
            [x, w],
            encoding=_operation(PRODUCT, code, [m, n, k], y, x, w),
            family=None if reset is None else "product",
            unit=f"array_{array}",
            cycles=m * cycles,
            latency=ARRAY_LATENCY,
            energy_pj=(m * n * k).astype("float64") * mac_pj + moved.astype("float64") * L1_PJ,
            overwrites=reset is None,
            reset=reset,
        )

    first = form("mul", None)
    return [form("mac", first), first]


def _vector(name: str, pads: Sequence[str], lanes: int) -> Instruction:
    """It works within one scratchpad, and may take a second input, such as a bias, from l2."""
    dtypes, value = OPERATIONS[name]
    m, n = _count("m"), _count("n")
    inputs = [dsl.placeholder((m, n), t, name=x) for t, x in zip(dtypes, "ab", strict=False)]
    result = dsl.compute((m, n), lambda i, j: value(*(x[i, j] for x in inputs)), name="d")
    d, *sources = operands = [_rows_of(tensor, pads) for tensor in (result, *inputs)]
    routes = [(pad,) * len(operands) for pad in pads]
    routes += [(pad, "l2", pad) for pad in pads if len(inputs) == 2 and pad != "l2"]
    sizes = [m, n, SHIFT] if name == "requantize" else [m, n]
    moved = sum(np.dtype(operand.tensor.dtype).itemsize for operand in operands)
    return Instruction(
        name,
        d,
        sources,
        encoding=_operation(VECTOR, list(OPERATIONS).index(name), sizes, *operands),
        routes=routes,
        family="alu",
        unit="vector",
        cycles=dsl.ceildiv(m * n, lanes),
        energy_pj=(m * n).astype("float64") * (LANE_PJ + moved * L1_PJ),
    )
