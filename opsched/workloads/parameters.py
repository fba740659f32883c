"""Weights and inputs that are generated from their names, so they are the same in every run."""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched import dsl
from opsched.dsl.tensor import Tensor
from opsched.runtime.buffers import aligned_empty


class Parameters:
    """Makes a workload's inputs and weights, and remembers them."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []
        self.weights: dict[str, NDArray[Any]] = {}
        self._counts: dict[Tensor, int] = {}

    def input(self, name: str, *shape: int) -> Tensor:
        self.inputs.append(dsl.placeholder(shape, "float32", name=name))
        return self.inputs[-1]

    def ids(self, name: str, *shape: int, count: int) -> Tensor:
        """An input of integers from 0 to below `count`."""
        self.inputs.append(dsl.placeholder(shape, "int32", name=name))
        self._counts[self.inputs[-1]] = count
        return self.inputs[-1]

    def uniform(self, name: str, shape: Sequence[int], low: float, high: float) -> Tensor:
        values = _generator(name).random(dtype=np.float32, out=_empty(name, shape))
        values *= high - low
        values += low
        tensor = dsl.constant(values, name)
        self.weights[name] = tensor.op.array  # type: ignore[attr-defined]
        return tensor

    def filters(self, name: str, *shape: int) -> Tensor:
        """One for each index of the first axis. Their sums vary as much as what they take in."""
        bound = math.sqrt(3 / math.prod(shape[1:]))
        return self.uniform(name, shape, -bound, bound)

    def gain(self, name: str, length: int) -> Tensor:
        return self.uniform(name, [length], 0.75, 1.25)

    def bias(self, name: str, length: int) -> Tensor:
        return self.uniform(name, [length], -0.1, 0.1)

    def sample(self, seed: int) -> dict[str, NDArray[Any]]:
        """Floats are normal."""
        arrays: dict[str, NDArray[Any]] = {}
        for tensor in self.inputs:
            rng, shape = _generator(tensor.name, seed), [int(dim) for dim in tensor.dims]
            if tensor in self._counts:
                arrays[tensor.name] = rng.integers(self._counts[tensor], size=shape, dtype=np.int32)
            else:
                arrays[tensor.name] = rng.standard_normal(
                    dtype=np.float32, out=_empty(tensor.name, shape)
                )
        return arrays


def _generator(name: str, seed: int = 0) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def _empty(name: str, shape: Sequence[int]) -> NDArray[np.float32]:
    return aligned_empty(tuple(shape), np.dtype(np.float32), 1, name)
