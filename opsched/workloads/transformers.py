"""The layers of BERT, GPT-2 and LLaMA, and the parts around them."""

from collections.abc import Callable

import numpy as np

from opsched import dsl, ops
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.attentions import merge_heads, split_heads
from opsched.workloads.parameters import Parameters

_ROTARY_BASE = 10_000
_BERT_EPSILON, _GPT_EPSILON, _LLAMA_EPSILON = 1e-12, 1e-5, 1e-6


def transformer_block(
    p: Parameters,
    *,
    batch: int = 1,
    tokens: int = 128,
    width: int = 768,
    heads: int = 12,
    hidden: int = 3072,
) -> Tensor:
    """An encoder layer of BERT-base: attention and a GELU network, each with a norm after it."""
    return _encoder(p, p.input("x", batch, tokens, width), heads, hidden, "layer")


def bert_base(
    p: Parameters,
    *,
    batch: int = 1,
    tokens: int = 128,
    width: int = 768,
    heads: int = 12,
    hidden: int = 3072,
    layers: int = 12,
    vocabulary: int = 30_522,
) -> Tensor:
    """BERT-base, from the tokens of one segment to their last hidden states."""
    words = embedding(p, batch=batch, tokens=tokens, width=width, vocabulary=vocabulary)
    x = ops.add(words, p.uniform("positions", (tokens, width), -1, 1), name="placed")
    x = _norm(p, x, _BERT_EPSILON, "embedding.norm")
    for n in range(layers):
        x = _encoder(p, x, heads, hidden, f"layer{n}")
    return x


def gpt_layer(
    p: Parameters,
    *,
    batch: int = 1,
    tokens: int = 128,
    width: int = 768,
    heads: int = 12,
    hidden: int = 3072,
) -> Tensor:
    """A layer of GPT-2: causal attention and a GELU network, each with a norm before it."""
    x = p.input("x", batch, tokens, width)
    y = _norm(p, x, _GPT_EPSILON, "attention.norm")
    x = ops.add(x, _attention(p, y, heads, "attention", causal=True), name="attention.add")
    y = _norm(p, x, _GPT_EPSILON, "network.norm")
    return ops.add(x, _network(p, y, hidden, "tanh", "network"), name="y")


def llama_layer(
    p: Parameters,
    *,
    batch: int = 1,
    tokens: int = 128,
    width: int = 4096,
    heads: int = 32,
    hidden: int = 11_008,
) -> Tensor:
    """A layer of LLaMA-7B: RMS norms, causal attention with rotary embeddings, and SwiGLU."""
    if width % (2 * heads):
        raise ShapeError(
            f"rotary embeddings need {heads} heads of an even width, not {width} in all"
        )
    x, pairs = p.input("x", batch, tokens, width), width // heads // 2
    angles = np.outer(np.arange(tokens), float(_ROTARY_BASE) ** (-np.arange(pairs) / pairs))
    cos, sin = (dsl.constant(f(angles).astype(np.float32), f.__name__) for f in (np.cos, np.sin))

    def turn(tensor: Tensor) -> Tensor:
        return ops.rotary_embedding(tensor, cos, sin, name=f"{tensor.name}.turned")

    y = _rms_norm(p, x, "attention.norm")
    y = _attention(p, y, heads, "attention", causal=True, biased=False, turn=turn)
    x = ops.add(x, y, name="attention.add")
    y = _rms_norm(p, x, "network.norm")
    gate, up = (_dense(p, y, hidden, f"network.{part}", biased=False) for part in ("gate", "up"))
    y = ops.multiply(ops.swish(gate, name="network.swish"), up, name="network.gated")
    return ops.add(x, _dense(p, y, width, "network.down", biased=False), name="y")


def embedding(
    p: Parameters, *, batch: int = 1, tokens: int = 128, width: int = 4096, vocabulary: int = 32_000
) -> Tensor:
    """Each token's row of a table."""
    ids = p.ids("ids", batch, tokens, count=vocabulary)
    return ops.take(p.uniform("words", (vocabulary, width), -1, 1), ids, 0, name="embedding")


def llama_head(
    p: Parameters, *, batch: int = 1, tokens: int = 128, width: int = 4096, vocabulary: int = 32_000
) -> Tensor:
    """The logits of the token after the last."""
    last = ops.take(p.input("x", batch, tokens, width), tokens - 1, 1, name="last")
    return _dense(p, _rms_norm(p, last, "last.norm"), vocabulary, "logits", biased=False)


def _encoder(p: Parameters, x: Tensor, heads: int, hidden: int, name: str) -> Tensor:
    x = ops.add(x, _attention(p, x, heads, f"{name}.attention"), name=f"{name}.attention.add")
    x = _norm(p, x, _BERT_EPSILON, f"{name}.attention.norm")
    x = ops.add(x, _network(p, x, hidden, "none", f"{name}.network"), name=f"{name}.network.add")
    return _norm(p, x, _BERT_EPSILON, f"{name}.network.norm")


def _attention(
    p: Parameters,
    x: Tensor,
    heads: int,
    name: str,
    *,
    causal: bool = False,
    biased: bool = True,
    turn: Callable[[Tensor], Tensor] = lambda tensor: tensor,
) -> Tensor:
    width = int(x.dims[-1])
    query, key, value = (
        split_heads(_dense(p, x, width, part, biased=biased), heads, f"{part}.heads")
        for part in (f"{name}.query", f"{name}.key", f"{name}.value")
    )
    y = ops.attention(turn(query), turn(key), value, name, causal=causal)
    return _dense(p, merge_heads(y, f"{name}.merged"), width, f"{name}.output", biased=biased)


def _network(p: Parameters, x: Tensor, hidden: int, approximate: str, name: str) -> Tensor:
    y = ops.gelu(_dense(p, x, hidden, f"{name}.up"), approximate, f"{name}.gelu")
    return _dense(p, y, int(x.dims[-1]), f"{name}.down")


def _dense(p: Parameters, x: Tensor, outputs: int, name: str, *, biased: bool = True) -> Tensor:
    weight = p.filters(f"{name}.weight", outputs, int(x.dims[-1]))
    return ops.dense(x, weight, p.bias(f"{name}.bias", outputs) if biased else None, name=name)


def _norm(p: Parameters, x: Tensor, epsilon: float, name: str) -> Tensor:
    gain, bias = p.gain(f"{name}.gain", int(x.dims[-1])), p.bias(f"{name}.bias", int(x.dims[-1]))
    return ops.layer_norm(x, gain, bias, epsilon=epsilon, name=name)


def _rms_norm(p: Parameters, x: Tensor, name: str) -> Tensor:
    gain = p.gain(f"{name}.gain", int(x.dims[-1]))
    return ops.rms_norm(x, gain, epsilon=_LLAMA_EPSILON, name=name)
