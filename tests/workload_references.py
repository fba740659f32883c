"""The workloads in plain NumPy and float64, from their weights by name."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def conv(x, w, stride=1):
    side = w.shape[-1]
    padded = np.pad(x, [(0, 0), (0, 0), *[(side // 2, side // 2)] * 2])
    windows = sliding_window_view(padded, (side, side), (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,fcij->nfhw", windows, w)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def attend(q, k, v, causal=False):
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    if causal:
        scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    return softmax(scores) @ v


def norm(w, name, x, epsilon):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
    return x * w[f"{name}gain"] + w[f"{name}bias"]


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def heads_of(w, name, x, heads, causal=False, turn=lambda x: x):
    q, k, v = (
        linear(w, f"{name}.{part}", x).reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
        for part in ("query", "key", "value")
    )
    y = attend(turn(q), turn(k), v, causal)
    return linear(w, f"{name}.output", y.swapaxes(1, 2).reshape(x.shape))


def encoder(w, name, x, heads):
    x = x + heads_of(w, f"{name}.attention", x, heads)
    x = norm(w, f"{name}.attention.norm.", x, 1e-12)
    y = linear(w, f"{name}.network.up", x)
    y = y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2
    return norm(w, f"{name}.network.norm.", x + linear(w, f"{name}.network.down", y), 1e-12)


def bert(w, sizes, ids):
    x = norm(w, "embedding.norm.", w["words"][ids] + w["positions"], 1e-12)
    for n in range(sizes["layers"]):
        x = encoder(w, f"layer{n}", x, sizes["heads"])
    return x


def gpt(w, sizes, x):
    x = x + heads_of(w, "attention", norm(w, "attention.norm.", x, 1e-5), sizes["heads"], True)
    y = linear(w, "network.up", norm(w, "network.norm.", x, 1e-5))
    y = y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2
    return x + linear(w, "network.down", y)


def rotated(x):
    half = x.shape[-1] // 2
    angles = np.arange(x.shape[-2])[:, None] / 10000 ** (np.arange(half) / half)
    z = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
    return np.concatenate([z.real, z.imag], -1)


def rms(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain


def llama(w, sizes, x):
    x = x + heads_of(
        w, "attention", rms(x, w["attention.norm.gain"]), sizes["heads"], True, rotated
    )
    y = rms(x, w["network.norm.gain"])
    gate = linear(w, "network.gate", y)
    return x + linear(w, "network.down", gate / (1 + np.exp(-gate)) * linear(w, "network.up", y))


def normed(w, name, x, stride=1):
    gain, bias, mean, variance = (
        w[f"{name}.{part}"][:, None, None] for part in ("gain", "bias", "mean", "variance")
    )
    return (conv(x, w[f"{name}.weight"], stride) - mean) / np.sqrt(variance + 1e-5) * gain + bias


def bottleneck(w, name, x, stride=1, projects=False):
    y = np.maximum(normed(w, f"{name}.reduce", x), 0)
    y = np.maximum(normed(w, f"{name}.window", y, stride), 0)
    shortcut = normed(w, f"{name}.shortcut", x, stride) if projects else x
    return np.maximum(normed(w, f"{name}.expand", y) + shortcut, 0)


def resnet(w, sizes, image):
    x = np.pad(np.maximum(normed(w, "stem", image, 2), 0), [(0, 0), (0, 0), (1, 1), (1, 1)])
    x = sliding_window_view(x, (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5))
    for stage, (count, stride) in enumerate([(3, 1), (4, 2), (6, 2), (3, 2)]):
        x = bottleneck(w, f"stage{stage}.block0", x, stride, True)
        for n in range(1, count):
            x = bottleneck(w, f"stage{stage}.block{n}", x)
    return linear(w, "logits", x.mean((2, 3)))


REFERENCES = {
    "matmul": lambda w, sizes, x: x @ w["weight"],
    "conv2d": lambda w, sizes, x: conv(x, w["weight"], sizes["stride"]),
    "attention": lambda w, sizes, query, key, value: attend(query, key, value),
    "layernorm": lambda w, sizes, x: norm(w, "", x, 1e-5),
    "softmax": lambda w, sizes, x: softmax(x),
    "transformer-block": lambda w, sizes, x: encoder(w, "layer", x, sizes["heads"]),
    "resnet-block": lambda w, sizes, x: bottleneck(w, "block", x),
    "gpt-layer": gpt,
    "resnet50": resnet,
    "bert-base": bert,
    "llama-7b-layer": llama,
}

LAYER = {"batch": 2, "tokens": 5, "width": 16, "heads": 2, "hidden": 24}
SMALL = {
    "matmul": {"m": 5, "n": 11, "k": 19},
    "conv2d": {"batch": 2, "channels": 3, "filters": 5, "size": 9, "stride": 2},
    "attention": {"heads": 2, "tokens": 7, "head_width": 12},
    "layernorm": {"rows": 3, "width": 10},
    "softmax": {"rows": 3, "width": 10},
    "transformer-block": LAYER,
    "resnet-block": {"width": 4, "size": 6},
    "gpt-layer": LAYER,
    "resnet50": {"width": 2, "size": 40, "classes": 7},
    "bert-base": LAYER | {"layers": 2, "vocabulary": 30},
    "llama-7b-layer": LAYER,
    "llama-7b": LAYER | {"layers": 3, "vocabulary": 30},
}


def expected(name, weights, inputs):
    wide = {key: array.astype(np.float64) for key, array in weights.items()}
    return REFERENCES[name](wide, SMALL[name], **inputs)
