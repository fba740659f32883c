"""The workloads of one operator."""

from opsched import ops
from opsched.dsl.tensor import Tensor
from opsched.workloads.parameters import Parameters


def matmul(p: Parameters, *, m: int = 1024, n: int = 1024, k: int = 1024) -> Tensor:
    """A matrix times a matrix of weights."""
    bound = (3 / k) ** 0.5
    return ops.matmul(p.input("x", m, k), p.uniform("weight", (k, n), -bound, bound), name="y")


def conv2d(
    p: Parameters,
    *,
    batch: int = 1,
    channels: int = 64,
    filters: int = 64,
    size: int = 56,
    kernel: int = 3,
    stride: int = 1,
) -> Tensor:
    """A padded convolution, as in the first stage of a ResNet."""
    x = p.input("x", batch, channels, size, size)
    weight = p.filters("weight", filters, channels, kernel, kernel)
    return ops.conv(x, weight, strides=stride, padding=kernel // 2, name="y")


def attention(
    p: Parameters, *, batch: int = 1, heads: int = 12, tokens: int = 128, head_width: int = 64
) -> Tensor:
    """Scaled dot-product attention, with BERT-base's heads."""
    query, key, value = (
        p.input(name, batch, heads, tokens, head_width) for name in ("query", "key", "value")
    )
    return ops.attention(query, key, value, name="y")


def layernorm(p: Parameters, *, rows: int = 128, width: int = 768) -> Tensor:
    """A layer norm of each row, with a gain and a bias."""
    x = p.input("x", rows, width)
    return ops.layer_norm(x, p.gain("gain", width), p.bias("bias", width), name="y")


def softmax(p: Parameters, *, rows: int = 1536, width: int = 128) -> Tensor:
    """A softmax of each row, as in one layer of BERT-base."""
    return ops.softmax(p.input("x", rows, width), name="y")
