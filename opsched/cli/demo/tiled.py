"""The schedule that keeps rocc8's GEMM unit busy on a quantized product."""

from collections.abc import Callable

from opsched import Module, dsl
from opsched.api.schedule import OpSchedule
from opsched.api.stage import OpStage
from opsched.cli.demo.quantized import TILE_COLUMNS, TILE_DEPTH, TILE_ROWS, Product

BLOCK = 8
"""The side of the square blocks that the GEMM unit multiplies."""

Loop = tuple[OpStage, dsl.Axis]


def schedule_tiled(mod: Module, product: Product) -> None:
    """The host lays the operands out in tiles. Then, while the GEMM unit works on one step of one
    tile, the next step's operands arrive and the vector engine finishes the tile before.
    """
    s = mod.get_op_schedule("main", product.sums)
    for stage in s.stages[: s.stages.index(s[product.left])]:
        stage.compute_inline()
    stored = s[s.cache_read(product.epilogue[-1][0], "global", [product.result])]
    _, column, inside, *_ = stored.transform_layout(_tiles(TILE_ROWS, TILE_COLUMNS))
    stored.pragma(inside, "dma_copy")
    _multiply(s, product, (stored, column))
    _finish(s, product, (stored, column))


def floor_cycles(macs: int) -> int:
    """The cycles that this many multiply-adds take if the GEMM unit never waits."""
    return macs // BLOCK**2


def _multiply(s: OpSchedule, product: Product, each_tile: Loop) -> None:
    sums = s[product.sums]
    _, column, m, n, i, j = sums.transform_layout(_tiles(TILE_ROWS, TILE_COLUMNS))
    step, k = sums.split(sums.op.reduce_axis[0], factor=TILE_DEPTH)
    block, t = sums.split(k, factor=BLOCK)
    sums.reorder(step, m, n, block, i, j, t)
    sums.tensorize(m, "gemm")
    sums.set_scope("mid_a")
    sums.compute_at(*each_tile)
    sums.double_buffer()

    # The weights are constants, so their copy is laid out at compile time.
    packed = s.cache_read(product.right, "global", [sums])
    for operand, rows, route in [
        (product.left, TILE_ROWS, ("input_a", "feature")),
        (packed, TILE_COLUMNS, ("input_b", "weight")),
    ]:
        s[operand].transform_layout(_tiles(rows, TILE_DEPTH))
        for scope in route:
            operand = s.cache_read(operand, scope, [sums])
            _issue(s[operand], "dma_copy", (sums, step))
            s[operand].double_buffer()

    # Moving the bias in starts a sum with no work for the GEMM unit or the vector engine.
    bias = product.bias[column * TILE_COLUMNS + n * BLOCK + j]
    row_of_blocks = s.cache_expression(sums, bias, "input_b", axes=[column, n, i, j])
    _issue(s[row_of_blocks], "dma_copy", each_tile)


def _finish(s: OpSchedule, product: Product, each_tile: Loop) -> None:
    previous = None
    for tensor, number in product.epilogue:
        _, _, *inside = s[tensor].transform_layout(_tiles(TILE_ROWS, TILE_COLUMNS))
        s[tensor].set_scope("out_b" if tensor.dtype == "int8" else "out_a")
        _issue(s[tensor], "alu", each_tile)
        # The engine has no scalar operands, so a tile filled with the number stays on chip.
        _issue(s[s.cache_expression(tensor, number, "mid_b", axes=inside)], "dma_copy")
        if previous is not None:
            _issue(s[s.cache_read(previous, "mid_a", [tensor])], "dma_copy", each_tile)
        previous = tensor


def _issue(stage: OpStage, family: str, at: Loop | None = None) -> None:
    stage.pragma(stage.op.axis[0], family)
    if at is not None:
        stage.compute_at(*at)


def _tiles(rows: int, columns: int) -> Callable[[dsl.Index, dsl.Index], list[dsl.Expr]]:
    """The layout of a matrix in which each tile is contiguous, and so is each block in it."""

    def place(i: dsl.Index, j: dsl.Index) -> list[dsl.Expr]:
        block = [i % rows // BLOCK, j % columns // BLOCK]
        return [i // rows, j // columns, *block, i % BLOCK, j % BLOCK]

    return place
