"""Modelled cycles of rocc8 with interlocks, with tokens, and with signals and waits."""

import numpy as np
from one_tile import Convolution, one_tile

import opsched
from opsched import dsl, vdevice
from opsched.cli.demo.quantized import convolution, random_layer
from opsched.cli.demo.tiled import schedule_tiled

FORMS = ("hardware", "tokens", "signals")


def tiled(target, pixels=14, depth=128):
    """A 3x3 convolution with double buffers, and its inputs."""
    rng = np.random.default_rng(0)
    image = dsl.placeholder((pixels, pixels, depth), "int8", name="image")
    product = convolution(image, random_layer(rng, depth, 3, depth))
    mod = opsched.Module([image], [product.result], target=target)
    schedule_tiled(mod, product)
    return mod, [rng.integers(-128, 128, image.shape, np.int8)]


def tile_by_tile(target, pixels=14, depth=128):
    """The same size of layer, one 8x8 block at a time."""
    rng = np.random.default_rng(0)
    epilogue = [("add", np.arange(depth, dtype=np.int32)), ("max", 0), ("shr", 9), ("min", 127)]
    mod = one_tile(Convolution(pixels, depth, depth, 3, 1, epilogue), target)
    shapes = (1, pixels, pixels, depth), (depth, 3, 3, depth)
    return mod, [rng.integers(-128, 128, shape, np.int8) for shape in shapes]


def main():
    print("schedule      sync      device cycles    words")
    for schedule in (tiled, tile_by_tile):
        for sync in FORMS:
            mod, inputs = schedule(vdevice.get("rocc8", sync=sync))
            trace = mod.compile().trace(*inputs)
            figures = f"{trace.device_cycles:13,}  {len(trace.instructions):7,}"
            print(f"{schedule.__name__:12}  {sync:8}  {figures}")


if __name__ == "__main__":
    main()
