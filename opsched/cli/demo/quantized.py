"""A quantized convolution as a matrix product with an epilogue, defined once for any target."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from opsched import ShapeError, dsl, ops

TILE_ROWS, TILE_COLUMNS, TILE_DEPTH = 56, 64, 64
"""A product is padded to whole tiles of this size, since a DMA engine cannot skip an edge."""


@dataclass(frozen=True, eq=False)
class Layer:
    """`weights` is [output channel, y, x, input channel], with square windows of an odd size.

    Each sum starts from `bias`, is divided by 2**`shift`, rounded and clipped to 127. `lowest` is
    the other limit: 0 for a ReLU, or -127 for none.
    """

    weights: NDArray[np.int8]
    bias: NDArray[np.int32]
    shift: int
    lowest: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.shift <= 24:
            raise ShapeError(f"the shift must be from 1 to 24, not {self.shift}")


@dataclass(frozen=True, eq=False)
class Product:
    """What a schedule needs. Each step of `epilogue` combines the last with a number."""

    left: dsl.Tensor
    right: dsl.Tensor
    bias: dsl.Tensor
    sums: dsl.Tensor
    epilogue: list[tuple[dsl.Tensor, int]]
    result: dsl.Tensor


def product(rows: dsl.Tensor, layer: Layer) -> Product:
    """The layer applied to each row of a matrix, which holds one window of the input."""
    count, channels, depth = rows.shape[0], len(layer.weights), layer.weights[0].size
    extra_depth, extra_channels = -depth % TILE_DEPTH, -channels % TILE_COLUMNS
    left = ops.pad(rows, (0, 0), (-count % TILE_ROWS, extra_depth), name="left")
    matrix = np.pad(layer.weights.reshape(channels, -1), ((0, extra_channels), (0, extra_depth)))
    right = dsl.constant(matrix, name="right")
    bias = dsl.constant(np.pad(layer.bias, (0, extra_channels)), name="bias")

    k = dsl.reduce_axis((0, left.shape[1]), name="k")
    sums = dsl.compute(
        (left.shape[0], right.shape[0]),
        lambda p, c: dsl.sum(
            left[p, k].astype("int32") * right[c, k].astype("int32"), axis=k, init=bias[c]
        ),
        name="sums",
    )
    floor, half, shift = layer.lowest << layer.shift, 1 << layer.shift - 1, layer.shift
    raised = dsl.compute(sums.shape, lambda p, c: dsl.max(sums[p, c], floor), name="raised")
    rounded = dsl.compute(sums.shape, lambda p, c: raised[p, c] + half, name="rounded")
    shifted = dsl.compute(sums.shape, lambda p, c: rounded[p, c] >> shift, name="shifted")
    clipped = dsl.compute(
        sums.shape, lambda p, c: dsl.min(shifted[p, c], 127).astype("int8"), name="clipped"
    )
    result = dsl.compute((count, channels), lambda p, c: clipped[p, c], name="result")
    epilogue = [(raised, floor), (rounded, half), (shifted, shift), (clipped, 127)]
    return Product(left, right, bias, sums, epilogue, result)


def _windows(image: dsl.Tensor, size: int) -> dsl.Tensor:
    """A row for each pixel of a [y, x, channel] image, with the square of pixels around it."""
    height, width, channels = image.shape
    padded = ops.pad(image, (size // 2, size // 2, 0), name="padded")
    patches = dsl.compute(
        (height, width, size, size, channels),
        lambda y, x, dy, dx, c: padded[y + dy, x + dx, c],
        name="patches",
    )
    return ops.reshape(patches, (height * width, size * size * channels), name="rows")


def convolution(image: dsl.Tensor, layer: Layer) -> Product:
    """Its result has a row for each pixel."""
    return product(_windows(image, layer.weights.shape[1]), layer)


def random_layer(rng: np.random.Generator, channels: int, size: int, depth: int) -> Layer:
    """With a shift for which random int8 inputs give results of all sizes, some clipped."""
    weights = rng.integers(-128, 128, (channels, size, size, depth), dtype=np.int8)
    shift = 6 + weights[0].size.bit_length() // 2
    return Layer(weights, rng.integers(-64 << shift, 64 << shift, channels, dtype=np.int32), shift)


def expected(image: NDArray[np.int8], layer: Layer) -> NDArray[np.int8]:
    """The layer's result for a [y, x, channel] image, by NumPy alone."""
    (height, width, _), size = image.shape, layer.weights.shape[1]
    padded = np.pad(image, [(size // 2, size // 2)] * 2 + [(0, 0)])
    # float64 holds these sums exactly, and multiplies far faster than NumPy's integers.
    sums = sum(
        padded[y : y + height, x : x + width] @ layer.weights[:, y, x].T.astype(np.float64)
        for y, x in np.ndindex(size, size)
    )
    scaled = np.floor((sums + layer.bias) / 2**layer.shift + 0.5)
    result: NDArray[np.int8] = np.clip(scaled, layer.lowest, 127).astype(np.int8)
    return result
