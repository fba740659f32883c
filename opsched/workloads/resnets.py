"""ResNet-50, with the stride on each 3x3 convolution, and its bottleneck block."""

from opsched import ops
from opsched.dsl.tensor import Tensor
from opsched.workloads.parameters import Parameters

_BLOCKS = (3, 4, 6, 3)
_EXPANSION = 4


def resnet_block(p: Parameters, *, batch: int = 1, width: int = 64, size: int = 56) -> Tensor:
    """A bottleneck block of ResNet-50: three convolutions, batch norms, ReLUs and the residual."""
    return _bottleneck(p, p.input("x", batch, _EXPANSION * width, size, size), width, 1, "block")


def resnet50(
    p: Parameters, *, batch: int = 1, width: int = 64, size: int = 224, classes: int = 1000
) -> Tensor:
    """ResNet-50, from a picture to its logits."""
    x = _normed(p, p.input("image", batch, 3, size, size), width, 7, 2, "stem")
    x = ops.max_pool(ops.relu(x, name="stem.relu"), 3, 2, 1, name="stem.pool")
    for stage, count in enumerate(_BLOCKS):
        for n in range(count):
            stride = 2 if stage and not n else 1
            x = _bottleneck(p, x, width << stage, stride, f"stage{stage}.block{n}")
    weight = p.filters("logits.weight", classes, int(x.dims[1]))
    means = ops.mean(x, (2, 3), name="means")
    return ops.dense(means, weight, p.bias("logits.bias", classes), name="logits")


def _bottleneck(p: Parameters, x: Tensor, width: int, stride: int, name: str) -> Tensor:
    wide, shortcut = _EXPANSION * width, x
    if stride > 1 or int(x.dims[1]) != wide:
        shortcut = _normed(p, x, wide, 1, stride, f"{name}.shortcut")
    y = ops.relu(_normed(p, x, width, 1, 1, f"{name}.reduce"), name=f"{name}.reduce.relu")
    y = ops.relu(_normed(p, y, width, 3, stride, f"{name}.window"), name=f"{name}.window.relu")
    y = _normed(p, y, wide, 1, 1, f"{name}.expand")
    return ops.relu(ops.add(y, shortcut, name=f"{name}.add"), name=name)


def _normed(p: Parameters, x: Tensor, filters: int, kernel: int, stride: int, name: str) -> Tensor:
    """A convolution and its batch norm."""
    weight = p.filters(f"{name}.weight", filters, int(x.dims[1]), kernel, kernel)
    return ops.batch_norm(
        ops.conv(x, weight, strides=stride, padding=kernel // 2, name=name),
        p.gain(f"{name}.gain", filters),
        p.bias(f"{name}.bias", filters),
        p.bias(f"{name}.mean", filters),
        p.gain(f"{name}.variance", filters),
        name=f"{name}.norm",
    )
