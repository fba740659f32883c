"""The sizes of a contraction's tiles, from the registers and caches of the machine."""

from collections.abc import Container
from dataclasses import dataclass

from opsched.auto import access
from opsched.auto.choices import Forecast
from opsched.auto.writer import Options, Writer
from opsched.dsl.index import Index
from opsched.vdevice.device import Processor

_IN_FLIGHT = 8
"""Independent accumulators that keep two pipelines of four cycles busy."""

_SLACK = 1.25
"""A tile with only just that many loses a turn whenever a load is late."""

_MOST_ROWS = 8
"""Each row of a tile takes a general register for its address."""

_SPILLING, _MISSING = 1.1, 1.1
"""What it may cost to leave few registers for operands, and to outgrow the second-level cache."""

_TASKS = 8
"""Pieces of work that are enough to share out."""


@dataclass(frozen=True, slots=True)
class Tiling:
    """A tile of `height` rows and `width` columns stays in registers.

    The panels of `group` tiles side by side stay in the second-level cache while `block` tiles'
    rows pass over them. A loop over the depth takes `steps` at a time, and the next panels may be
    fetched `ahead`.
    """

    height: int
    width: int
    group: int
    block: int
    steps: int = 1
    ahead: bool = True


def default_tiling(
    rows: Index,
    columns: Index,
    depth: int,
    lanes: int,
    processor: Processor,
    *,
    packs: bool,
    bytewise: bool = False,
) -> Tiling:
    """`packs` says that each call packs the panels, so that a group of them is one task.

    `bytewise` says that panels are bytes, which memory delivers faster than one narrow row of
    accumulators can take them in.
    """
    shapes = [
        (height, vectors)
        for vectors in range(1, _IN_FLIGHT + 1)
        for height in range(_MOST_ROWS, 0, -1)
        if _fits(height, vectors, processor.vector_registers)
    ]
    height, vectors = min(
        shapes or [(1, 1)], key=lambda s: _cycles(rows, columns, lanes, s[0], s[1], bytewise)
    )
    width = vectors * lanes

    element = processor.vector_bytes // lanes
    room = access.cache_bytes(processor, 2)
    panels = max(-(-access.typical(columns) // width), 1)
    group = max(room // 2 // max(depth * width * element, 1), 1)
    if packs:
        group = min(group, max(panels // _TASKS, _TASKS // 2))
    group = -(-panels // -(-panels // group))
    # The rows come from the cache behind that one, which is some times larger.
    block = max(8 * room // max(depth * height * element, 1), 4 * _TASKS)
    return Tiling(height, width, group, min(block, 8 * _TASKS) if packs else block)


def _fits(height: int, vectors: int, registers: int) -> bool:
    return (
        height * vectors + min(height, 2) * vectors // 2 + 2 <= registers
        and (height + 1) * vectors < registers + (height == 1) * vectors
    )


def opened_tiling(
    writer: Writer,
    symid: str,
    tiling: Tiling,
    shape: tuple[Index, Index, int],
    lanes: int,
    *,
    only: Container[str] | None = None,
) -> Tiling:
    """With what was picked for a product of this `shape`: its rows, columns and depth."""
    (rows, columns, depth), processor = shape, writer.processor
    registers = processor.vector_registers

    def options() -> Options:
        height, vectors = max(access.typical(rows), 1), -(-access.typical(columns) // lanes)
        every: Options = {
            "height": ("kernel", range(1, min(height, registers - 2) + 1)),
            "width": ("kernel", [lanes * n for n in range(1, min(vectors, _IN_FLIGHT) + 1)]),
            "group": ("kernel", _doublings(vectors)),
            "block": ("kernel", _doublings(height)[1:]),
            "steps": ("instruction", [n for n in (1, 2, 4, 8) if n <= depth]),
            "ahead": ("instruction", (False, True)),
        }
        return {name: own for name, own in every.items() if only is None or name in only}

    def model(own: Tiling) -> Forecast | None:
        vectors = own.width // lanes
        if own.height * vectors + 2 > registers:
            return None
        spills = 1 if _fits(own.height, vectors, registers) else _SPILLING
        panels = min(own.group * own.width, access.typical(columns)) * depth
        far = panels * processor.vector_bytes > lanes * access.cache_bytes(processor, 2)
        cycles = _cycles(rows, columns, lanes, own.height, vectors, False)
        return Forecast(cycles * spills * (_MISSING if far else 1))

    return writer.opened(symid, "register tiles", tiling, options, model)


def _doublings(count: int) -> list[int]:
    return [1 << n for n in range(max(count - 1, 0).bit_length() + 1)]


def band_tiles(tiling: Tiling, depth: int, lanes: int, processor: Processor) -> int:
    """How many tiles' rows are computed at a time, so that two copies of them stay in the cache."""
    rows = access.cache_bytes(processor, 2) // 4 * lanes // max(depth * processor.vector_bytes, 1)
    return min(max(rows // tiling.height, _TASKS // 2), _TASKS)


def _cycles(
    rows: Index, columns: Index, lanes: int, height: int, vectors: int, bytewise: bool
) -> float:
    """Of one step of the reduction, over all tiles."""

    def tile(count: int) -> float:
        # A vector comes from further away than a scalar, which breaks ties toward tall tiles.
        loads = count + vectors * (2 if count == 2 else 1)
        return (
            max(count * vectors, _SLACK * _IN_FLIGHT, 1.1 * loads) / 2 + (loads + vectors) / 16
            if count
            else 0
        )

    across: float = -(-access.typical(columns) // (vectors * lanes))
    if not columns.is_constant:
        across = access.typical(columns) / (vectors * lanes) + 0.5
    if rows.is_constant:
        whole, left = divmod(int(rows), height)
        return across * (whole * tile(height) + tile(left)) + (height > int(rows))
    single = tile(1) / _TASKS if bytewise and rows.low <= 1 else 0
    return across * (tile(height) / min(height, max(rows.high, 1)) + single)
