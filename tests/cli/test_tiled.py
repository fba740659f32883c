"""The quantized convolution and its tiled schedule, at sizes that are no whole tiles."""

import numpy as np
import pytest
from accelerated import integers

import opsched
from opsched import dsl
from opsched.cli.demo.quantized import Layer, convolution, expected, random_layer
from opsched.cli.demo.tiled import schedule_tiled


def on_rocc8(pixels, layer):
    image = dsl.placeholder(pixels.shape, "int8", name="image")
    product = convolution(image, layer)
    mod = opsched.Module([image], [product.result], target="rocc8")
    schedule_tiled(mod, product)
    return mod.compile()(pixels).reshape(*pixels.shape[:2], -1)


@pytest.mark.parametrize(("shape", "channels", "size"), [((9, 13, 11), 70, 3), ((1, 2, 5), 7, 1)])
def test_ragged_layers(shape, channels, size):
    layer = random_layer(np.random.default_rng(0), channels, size, shape[2])
    pixels = integers(shape, "int8", -128, 128)
    np.testing.assert_array_equal(on_rocc8(pixels, layer), expected(pixels, layer))


@pytest.mark.parametrize(
    ("lowest", "wanted"), [(0, [0, 0, 0, 1, 2, 127]), (-127, [-127, -2, -1, 1, 2, 127])]
)
def test_halves_round_up_and_the_ends_clip(lowest, wanted):
    pixels = np.int8([-128, -1, 0, 1, 2, 127]).reshape(1, 6, 1)
    # (5 x - 3) / 4 is -160.75, -2, -0.75, 0.5, 1.75 and 158.
    layer = Layer(np.full((1, 1, 1, 1), 5, np.int8), np.int32([-3]), shift=2, lowest=lowest)
    assert expected(pixels, layer).ravel().tolist() == wanted
    assert on_rocc8(pixels, layer).ravel().tolist() == wanted
