"""The model of a sweep, and its form for each device: quantized once for each arithmetic."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opsched.api.module import Module
from opsched.api.quantizing import quantize
from opsched.auto.contractions import find_contraction
from opsched.dsl.dtypes import is_float
from opsched.dsl.expr import loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.multiply_adds import multiply_adds
from opsched.dsl.tensor import Definition
from opsched.errors import Error, ShapeError, UnsupportedError
from opsched.graph.call_sizes import input_shapes, least_sizes
from opsched.graph.fingerprint import describe
from opsched.graph.function import Function
from opsched.graph.index_inputs import index_inputs
from opsched.graph.tasks.planning import check_way
from opsched.quant.arithmetic import arithmetic_of
from opsched.quant.calibration import Sample
from opsched.quant.operators import operators_of
from opsched.quant.samples import each_sample
from opsched.quant.schemes import SCHEMES
from opsched.runtime.cache import fingerprint
from opsched.runtime.samples import random_array
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.tune.digests import arrays_digest, function_digest, weights_digest
from opsched.vdevice import VDevice

AS_IT_IS = "none"
"""The scheme that leaves a float model float."""


def is_product(definition: Definition, facts: Facts) -> bool:
    """Whether it is a convolution or a matrix product. A sum of squares is neither."""
    return multiply_adds(definition).high > 0 and find_contraction(definition, facts) is not None


def products(function: Function) -> Iterator[tuple[int, Stage]]:
    """Each with the position of its op-block."""
    for n, block in enumerate(function.blocks):
        for stage in block.stages if isinstance(block, Schedule) else ():
            if is_product(stage.definition, function.signature.facts):
                yield n, stage


def check_scheme(scheme: str | None) -> None:
    if scheme not in (None, AS_IT_IS, *SCHEMES):
        known = ", ".join([*SCHEMES, AS_IT_IS])
        raise ShapeError(f"there is no scheme {scheme!r}; they are {known}")


class Subject:
    """It checks its options at once. A symbolic size with no number is as near 1 as it may be."""

    def __init__(
        self,
        module: Module,
        function: str | None,
        sizes: Mapping[str, int] | None,
        samples: Any,
        scheme: str | None,
        spread: str | None,
    ) -> None:
        if not isinstance(module, Module):
            raise ShapeError(f"sweep takes a Module, not {module!r}\n  try: opsched.from_onnx")
        check_scheme(scheme)
        check_way(spread)
        signature = module.signature(function)
        self._module, self._scheme = module, scheme
        self.function, self.spread = signature.name, spread
        given = {} if sizes is None else sizes
        chosen = {**least_sizes(signature), **given} if isinstance(given, Mapping) else given
        self._shapes = input_shapes(signature, chosen)
        self.sizes = {name: int(value) for name, value in chosen.items()}
        self._inputs = {signature.symids[tensor]: tensor for tensor in signature.inputs}
        self._samples = None if samples is None else list(each_sample(samples, self._inputs))
        self._script = module.script()
        self._types = {
            load.dtype
            for _, stage in products(module._functions[self.function])
            for load in loads_in(*stage.definition.values)
        }

    @cached_property
    def digest(self) -> str:
        arrays = (array for sample in self._samples or () for array in sample.values())
        function = self._module._function(self.function)
        model = function_digest(function), weights_digest(function), self._module._fuse
        return fingerprint(model, self.sizes, self._scheme, self.spread, arrays_digest(arrays))

    def steps_for(self, device: VDevice) -> str:
        """A module's own steps hold on other sizes of the device that they were written for."""
        own = self._module.target
        alike = own.name == device.name or own.memories.keys() == device.memories.keys() != set()
        return self._script if alike and self._scheme in (None, AS_IT_IS) else ""

    def arithmetic(self, device: VDevice) -> str:
        """Equal for devices that get the same module, and empty if that is the one given."""
        if self._scheme == AS_IT_IS or self.steps_for(device):
            return ""
        found = arithmetic_of(device)
        all_float = all(map(is_float, self._types))
        if self._scheme is None and (not all_float or self._types <= found.sums.keys()):
            return ""
        operators = operators_of(device)
        whole = operators.matmul, operators.linear, operators.softmax, operators.layer_norm
        meanings = [item and [meaning for _, meaning in item.stages] for item in whole]
        rest = found.sums, sorted(found.vector), found.narrowing, found.widening, found.stores_sums
        return describe((rest, meanings)).digest

    def module_for(self, device: VDevice) -> Module:
        """To be retargeted to any device with the arithmetic of this one."""
        if not self.arithmetic(device):
            return self._module
        made_up = self._samples is None
        try:
            quantized = quantize(
                self._module,
                [self._random_sample()] if made_up else self._samples,
                target=device,
                scheme=self._scheme,
                method="minmax" if made_up else "mse",
                function=self.function,
            )
        except UnsupportedError:
            if self._scheme is not None:
                raise
            return self._module  # each point then says what its device cannot take
        except ShapeError as error:
            raise Error(
                f"{error}" + "\n  try: samples, since these were random" * made_up
            ) from None
        return quantized.retarget(device)  # without the float model, which workers do not need

    def _random_sample(self) -> Sample:
        rng = np.random.default_rng(0)
        inputs = zip(self._inputs.values(), self._shapes, strict=True)
        arrays = [random_array(rng, tensor.dtype, shape) for tensor, shape in inputs]
        for n in index_inputs(self._module.signature(self.function)):
            arrays[n] &= 1
        return dict(zip(self._inputs, arrays, strict=True))
