"""ResNet-50 layers on the simulated rocc8, against NumPy, a target in cycles and a referee."""

import argparse
import re
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from one_tile import Convolution, one_tile
from referee import DEFAULT_REFEREE, run_exported

import opsched
from opsched import dsl
from opsched.cli.demo import quantized
from opsched.cli.demo.tiled import floor_cycles, schedule_tiled

MOST_CYCLES = 1_901_406
"""For the tiled product: the GEMM unit must be busy for 95% of the time."""

NUMPY_OPERATIONS = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "shl": np.left_shift,
    "shr": np.right_shift,
}


def fused_layers(rng):
    """The four chains that follow a convolution in a quantized ResNet-50, each on a real layer."""

    def add(channels, bits):
        return "add", rng.integers(-1 << bits, 1 << bits, channels, dtype=np.int32)

    def requantize(shift):
        return [("add", 1 << shift - 1), ("shr", shift), ("min", 127), ("max", -127)]

    relu, scale = ("max", 0), ("mul", rng.integers(1, 256, 256, dtype=np.int32))
    rescaled = [("shl", 4), add(256, 18), *requantize(13), scale, add(256, 12), *requantize(7)]
    return {
        "shift, bias, ReLU, requantize": Convolution(
            56, 64, 64, 1, 1, [("shl", 11), add(64, 25), relu, *requantize(20)]
        ),
        "bias, ReLU, requantize": Convolution(
            56, 64, 64, 3, 1, [add(64, 16), relu, *requantize(11)]
        ),
        "shift, bias, requantize, scale, bias, requantize": Convolution(
            56, 64, 256, 1, 1, rescaled
        ),
        "bias, shift, clip": Convolution(14, 512, 512, 3, 2, [add(512, 17), *requantize(12)[1:]]),
    }


def random_inputs(rng, layer):
    image = (1, layer.pixels, layer.pixels, layer.depth)
    kernel = (layer.channels, layer.window, layer.window, layer.depth)
    return [rng.integers(-128, 128, shape, dtype=np.int8) for shape in (image, kernel)]


def with_numpy(layer, image, kernel):
    border = (layer.window // 2,) * 2
    padded = np.pad(image, [(0, 0), border, border, (0, 0)]).astype(np.float64)
    windows = sliding_window_view(padded, kernel.shape[1:3], axis=(1, 2))
    windows = windows[:, :: layer.stride, :: layer.stride]
    value = np.einsum("nyxcij,oijc->nyxo", windows, kernel, optimize=True).astype(np.int32)
    for name, operand in layer.epilogue:
        value = NUMPY_OPERATIONS[name](value, operand)
    return value


def issued_by(source):
    """Each instruction that the C calls, in order, with the number of loops around it."""
    calls, loops = [], []
    for line in source.splitlines():
        indent = len(line) - len(line.lstrip())
        loops = [outer for outer in loops if outer < indent]
        if line.lstrip().startswith("for ("):
            loops.append(indent)
        elif call := re.match(r"\s+(gemm\w*|load|move|store|ve_\w+)\(", line):
            calls.append((call[1], len(loops)))
    return calls


def has_one_tile_shape(source, layer):
    """Whether two loops over tiles hold a clear, the operands' way in, the product, each operation
    with its operands' way in, and a store. Only a long reduction adds a loop.
    """
    inside = 2 + (layer.window**2 * layer.depth > 128 * 8)
    wanted = [("gemm_clear", 2), *((name, inside) for name in ["load", "move"] * 2 + ["gemm"])]
    for n, (name, _) in enumerate(layer.epilogue):
        in_place = n == 0 and name in ("shl", "shr")
        wanted += [("move", 2), ("load", 2), (f"ve_{name}", 2)][in_place:]
    return issued_by(source) == [*wanted, ("store", 2)]


class Report:
    """Prints rows, and remembers whether all met their targets."""

    def __init__(self, referee):
        self.referee, self.met = referee, True

    def row(self, text, met):
        print(f"  {'ok    ' if met else 'MISSED'}  {text}", flush=True)
        self.met &= bool(met)

    def run(self, exe, inputs, expected):
        trace = exe.trace(*inputs)
        (result,) = trace.outputs.values()
        self.row(f"{result.size:,} values equal NumPy's", np.array_equal(result, expected))
        if self.referee is not None:
            values, counters = run_exported(exe, inputs, self.referee)
            self.row("exported, the referee gives the same values", np.array_equal(values, result))
            self.row(
                f"the referee counts {counters['device_cycles']:,} device cycles, "
                f"the simulator {trace.device_cycles:,}",
                counters["device_cycles"] == trace.device_cycles,
            )
        print(
            f"          modelled: {trace.device_cycles:,} device cycles, {trace.cycles:,} with the "
            f"host's work, {trace.dram_bytes:,} DRAM bytes"
        )
        return trace


def one_tile_rows(report, rng):
    for title, layer in fused_layers(rng).items():
        size = f"{layer.pixels}x{layer.pixels}x{layer.depth} to {layer.channels}"
        print(f"one tile at a time: {layer.window}x{layer.window}/{layer.stride}, {size}; {title}")
        exe, inputs = one_tile(layer).compile(), random_inputs(rng, layer)
        report.row(
            "the C is two tile loops around clear, load, move, load, move, gemm, ..., store",
            has_one_tile_shape(exe.source, layer),
        )
        report.run(exe, inputs, with_numpy(layer, *inputs))


def tiled_rows(report, rng):
    rows, channels, depth = 3136, 64, 576
    print(f"tiled: {rows}x{channels}x{depth} product; bias, ReLU, round, shift, clip, to int8")
    layer = quantized.random_layer(rng, channels, 1, depth)
    matrix = dsl.placeholder((rows, depth), "int8", name="matrix")
    product = quantized.product(matrix, layer)
    mod = opsched.Module([matrix], [product.result], target="rocc8")
    schedule_tiled(mod, product)
    data = rng.integers(-128, 128, (rows, depth), dtype=np.int8)
    cycles = report.run(
        mod.compile(), [data], quantized.expected(data[None], layer)[0]
    ).device_cycles
    floor = floor_cycles(rows * channels * depth)
    report.row(
        f"{cycles:,} device cycles against at most {MOST_CYCLES:,}; "
        f"the floor of {floor:,} is {floor / cycles:.1%} of that",
        cycles <= MOST_CYCLES,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "referee", nargs="?", type=Path, help="a C file with opsched_rocc and opsched_fence"
    )
    given = parser.parse_args().referee
    referee = given or DEFAULT_REFEREE
    if not referee.is_file():
        if given:
            parser.error(f"there is no file {given}")
        print(f"NOT RUN: the rows that need a referee, since there is no {referee}")
    report, rng = Report(referee if referee.is_file() else None), np.random.default_rng(0)
    one_tile_rows(report, rng)
    tiled_rows(report, rng)
    return int(not report.met)


if __name__ == "__main__":
    sys.exit(main())
