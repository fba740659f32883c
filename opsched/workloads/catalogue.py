"""The workloads by name, and the module of one for a target."""

import gc
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import NDArray

from opsched import vdevice
from opsched.api.module import Module
from opsched.api.quantizing import QuantizedModule, quantize
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.graph.naming import did_you_mean
from opsched.vdevice.registry import Target
from opsched.workloads import operators, resnets, transformers
from opsched.workloads.chains import Link, hollow, joined
from opsched.workloads.parameters import Parameters

_CALIBRATION_SEEDS = (1, 2)


@dataclass(frozen=True, slots=True)
class _Graph:
    """`define` takes `Parameters`, and its sizes by keyword."""

    define: Callable[..., Tensor]
    multiplies: bool = True

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.define) or ""

    @property
    def sizes(self) -> dict[str, int]:
        return dict(self.define.__kwdefaults__ or {})

    def defined(self, sizes: Mapping[str, int]) -> tuple[Parameters, Tensor]:
        parameters = Parameters()
        return parameters, self.define(parameters, **{name: sizes[name] for name in self.sizes})

    def module(self, device: vdevice.VDevice, sizes: Mapping[str, int]) -> Module:
        if device.is_accelerator and self.multiplies:
            return self.quantized(device, sizes, None)
        parameters, result = self.defined(sizes)
        return Module(parameters.inputs, [result], target=device, fuse=True)

    def quantized(
        self, device: vdevice.VDevice, sizes: Mapping[str, int], scheme: str | None
    ) -> QuantizedModule:
        """Calibrating keeps every layer's result, so it runs a batch of one."""
        table = None
        if sizes.get("batch", 1) > 1:
            table = self.quantized(device, {**sizes, "batch": 1}, scheme).table
        parameters, result = self.defined(sizes)
        samples = map(parameters.sample, _CALIBRATION_SEEDS)
        module = Module(parameters.inputs, [result])
        return quantize(module, samples, target=device, scheme=scheme, table=table)


@dataclass(frozen=True, slots=True)
class _Stack:
    """Equal layers between two other parts. Only one part has its weights at any time."""

    summary: str
    first: _Graph
    layer: _Graph
    last: _Graph
    layers: int

    @property
    def sizes(self) -> dict[str, int]:
        return self.layer.sizes | {"layers": self.layers} | self.first.sizes | self.last.sizes

    def module(self, device: vdevice.VDevice, sizes: Mapping[str, int]) -> Module:
        def link(part: _Graph, scheme: str | None) -> tuple[Link, str | None]:
            for _ in range(2):  # weights hang in cycles, and the second run frees those in caches
                gc.collect()
            if device.is_accelerator and part.multiplies:
                made = part.quantized(device, sizes, scheme)
                ((given,), (result,)), scheme = made._function(None).given, made.scheme
            else:
                parameters, result = part.defined(sizes)
                given = parameters.inputs[0]
            return hollow((given, result)), scheme

        layer, scheme = link(self.layer, None)
        first, last = (link(part, scheme)[0] for part in (self.first, self.last))
        return Module(*joined([first, *[layer] * sizes["layers"], last]), target=device, fuse=True)


_WORKLOADS: dict[str, _Graph | _Stack] = {
    "matmul": _Graph(operators.matmul),
    "conv2d": _Graph(operators.conv2d),
    "attention": _Graph(operators.attention),
    "layernorm": _Graph(operators.layernorm, multiplies=False),
    "softmax": _Graph(operators.softmax, multiplies=False),
    "transformer-block": _Graph(transformers.transformer_block),
    "resnet-block": _Graph(resnets.resnet_block),
    "gpt-layer": _Graph(transformers.gpt_layer),
    "resnet50": _Graph(resnets.resnet50),
    "bert-base": _Graph(transformers.bert_base),
    "llama-7b-layer": _Graph(transformers.llama_layer),
    "llama-7b": _Stack(
        "LLaMA-7B, from a prompt to the next token's logits, for timing only.",
        _Graph(transformers.embedding, multiplies=False),
        _Graph(transformers.llama_layer),
        _Graph(transformers.llama_head),
        layers=32,
    ),
}


def names() -> list[str]:
    """Operators first, then blocks, then whole models."""
    return list(_WORKLOADS)


def describe(name: str) -> str:
    """One sentence."""
    return _named(name).summary


def sizes(name: str) -> dict[str, int]:
    """Those that `get` takes, with their defaults."""
    return _named(name).sizes


def timing_only(name: str) -> bool:
    """Whether its module stores one row of each matrix of weights, so its results mean nothing."""
    return isinstance(_named(name), _Stack)


def get(name: str, /, target: Target = "cpu", **sizes: int) -> Module:
    """A new module: float32 on a CPU, and quantized for an accelerator if it has any product."""
    return _named(name).module(vdevice.resolve(target), _checked(name, sizes))


def sample(name: str, /, seed: int = 0, **sizes: int) -> dict[str, NDArray[Any]]:
    """Inputs by name, in order. Quantizing calibrates on the seeds 1 and 2, at batch 1."""
    if not _is_whole(seed) or seed < 0:
        raise ShapeError(f"a seed is an integer of at least 0, not {seed!r}")
    found = _named(name)
    part = found.first if isinstance(found, _Stack) else found
    return part.defined(_checked(name, sizes))[0].sample(seed)


def weights(name: str, /, **sizes: int) -> dict[str, NDArray[Any]]:
    """Its float32 weights by name, to run the same model elsewhere."""
    if isinstance(found := _named(name), _Stack):
        raise ShapeError(f"{name} is for timing only, so it has no weights")
    return found.defined(_checked(name, sizes))[0].weights


def _named(name: str) -> _Graph | _Stack:
    if not isinstance(name, str) or name not in _WORKLOADS:
        raise ShapeError(f"there is no workload {name!r}\n  try: {did_you_mean(name, _WORKLOADS)}")
    return _WORKLOADS[name]


def _checked(name: str, given: Mapping[str, Any]) -> dict[str, int]:
    """With the defaults of the others."""
    known = sizes(name)
    for size, value in given.items():
        if size not in known:
            raise ShapeError(f"{name} has no size {size!r}\n  try: {did_you_mean(size, known)}")
        if not _is_whole(value) or value < 1:
            raise ShapeError(f"the size {size} of {name} is a positive integer, not {value!r}")
    return known | {size: int(value) for size, value in given.items()}


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
