"""Quantizing a module, and judging the result."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

from opsched import vdevice
from opsched.api.module import Module
from opsched.dsl.dtypes import is_float
from opsched.dsl.tensor import Tensor, operations_of
from opsched.errors import ShapeError
from opsched.quant.calibration import Run, Sample, calibrate, check_method, observing
from opsched.quant.equalizing import equalized
from opsched.quant.pictures import Pictures
from opsched.quant.preparing import prepared
from opsched.quant.products import Product, named
from opsched.quant.reports import Report, compared
from opsched.quant.samples import each_sample
from opsched.quant.schemes import Model, Quantized, Scheme, choose_scheme, quantized
from opsched.quant.sensitivity import layers_to_keep
from opsched.quant.table import Table
from opsched.vdevice.registry import Target

__all__ = ["Pictures", "QuantizedModule", "Table", "quantize"]


class QuantizedModule(Module):
    """`scheme` is the one that was used. `table` gives the same module again, with no samples."""

    def __init__(
        self, model: Model, made: Quantized, scheme: str, table: Table, name: str, target: Target
    ) -> None:
        super().__init__(model.graph.inputs, made.outputs, name=name, target=target, fuse=True)
        self.scheme, self.table, self._model, self._made = scheme, table, model, made
        # A layer's float stages are gone, so their names lead to its sum.
        stages = {op.name: op.outputs[0] for op in operations_of(made.outputs, model.graph.inputs)}
        self._aliases |= {
            symid: total
            for product in made.precisions
            if (total := stages.get(f"{product.name}.sum")) is not None
            for symid in product.symids
        }

    @property
    def layers(self) -> dict[str, str]:
        """The precision of each convolution and matrix product, in order."""
        return {product.name: precision for product, precision in self._made.precisions.items()}

    def report(self, samples: Any) -> Report:
        """Each layer's and each output's similarity to the float model's, on the CPU."""
        model, made = self._model, self._made
        tensors = [made.ends[product] for product in made.precisions]
        labels = [*self.layers.items(), *((t.name, "output") for t in _floats(model))]
        exact, rounded = (_runner(model, own) for own in made.both(*tensors, *_floats(model)))
        rows = compared(exact, rounded, each_sample(samples, model.inputs), labels)
        return Report(tuple(rows[: len(tensors)]), tuple(rows[len(tensors) :]))


def quantize(
    mod: Module,
    samples: Any = None,
    *,
    target: Target | None = None,
    scheme: str | None = None,
    per_channel: bool = True,
    method: str = "mse",
    percentile: float = 99.99,
    global_scale: float | None = None,
    table: Table | str | os.PathLike[str] | None = None,
    skip: Iterable[str | int] | str | int = (),
    goal: float | None = None,
    score: Callable[[Module], float] | None = None,
    function: str | None = None,
) -> QuantizedModule:
    """A new module that computes in the arithmetic of `target`, by default the module's own.

    The ranges of activations come from a `table`, from `global_scale`, or else from `samples` by
    `method`. Layers in `skip` stay float. With a `goal`, so do as many more as it takes for the
    outputs' cosine to float on the samples to reach it, or for `score` of a CPU module to.
    """
    if not isinstance(mod, Module):
        raise ShapeError(f"quantize takes a Module, not {mod!r}\n  try: opsched.from_onnx first")
    if function is None and len(mod.functions) > 1:
        raise ShapeError(f"quantize needs function=, one of {', '.join(mod.functions)}")
    _check_options(global_scale, table, goal, score)
    check_method(method, percentile)
    if table is not None and not isinstance(table, Table):
        table = Table.load(table)
    device, defined = (
        mod.target if target is None else vdevice.resolve(target),
        mod._function(function),
    )
    graph, name = prepared(defined), defined.signature.name
    model = Model(graph, {tensor: defined.signature.symids[tensor] for tensor in graph.inputs})
    has_scale = global_scale is not None
    chosen = choose_scheme(model, device, scheme, per_channel=per_channel, has_scale=has_scale)
    if has_scale and chosen.static is None:
        raise ShapeError(f"global_scale gives ranges, and the scheme {chosen.name} takes none")
    names = {
        p.name for own in (skip, table.skip if table else ()) for p in named(model.products, own)
    }
    evened = chosen.shares_scales if table is None else table.equalized
    if evened:
        model = Model(equalized(graph), model.names)
    skipped = {product for product in model.products if product.name in names}

    samples = () if samples is None else samples
    if goal is not None and isinstance(samples, Iterator):
        samples = list(each_sample(samples, model.inputs))  # a search reads them many times
    if table is not None:
        table.check_fits(model.measured)
    elif global_scale is not None:
        table = Table(dict.fromkeys(model.measured, (-global_scale, global_scale)))
    else:
        tensors = model.measured if chosen.static else {}
        every = each_sample(samples, model.inputs)
        table = Table(calibrate(tensors, every, partial(_compiled, model), method, percentile))
    if goal is not None:
        skipped |= _search(model, chosen, table, skipped, samples, goal, score)
    kept = tuple(product.name for product in model.products if product in skipped)
    made = quantized(model, chosen, table, skipped)
    table = replace(table, skip=kept, equalized=evened)
    return QuantizedModule(model, made, chosen.name, table, name, device)


def _check_options(global_scale: object, table: object, goal: object, score: object) -> None:
    if global_scale is not None and table is not None:
        raise ShapeError("give either global_scale or a table, since each has all the ranges")
    if global_scale is not None and not (_is_number(global_scale) and 0 < global_scale < 1e38):  # type: ignore[operator]
        raise ShapeError(f"global_scale is a positive number, not {global_scale!r}")
    if not isinstance(table, Table | str | os.PathLike | None):
        raise ShapeError(f"table is an opsched.Table or its file, not {table!r}")
    if (goal is not None or score is not None) and not _is_number(goal):
        raise ShapeError(f"goal is the number for the score to reach, not {goal!r}")
    if score is not None and not callable(score):
        raise ShapeError(f"score is a function of a module, not {score!r}")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _floats(model: Model) -> list[Tensor]:
    return [tensor for tensor in model.graph.outputs if is_float(tensor.dtype)]


def _compiled(model: Model, outputs: Sequence[Tensor]) -> Run:
    exe = Module(model.graph.inputs, outputs, fuse=True).compile()

    def run(sample: Sample) -> Sequence[Any]:
        results = exe(*(sample[name] for name in model.inputs))
        return results if isinstance(results, tuple) else [results]

    return run


def _runner(model: Model, tensors: Sequence[Tensor]) -> Run:
    return observing(partial(_compiled, model), tensors)


def _search(
    model: Model,
    scheme: Scheme,
    table: Table,
    skipped: set[Product],
    samples: Any,
    goal: float,
    score: Callable[[Module], float] | None,
) -> set[Product]:
    outputs = _floats(model)
    if score is None and not outputs:
        raise ShapeError("the model has no float output to compare\n  try: score=")
    exact = cache(lambda: _runner(model, outputs))

    def scored(more: frozenset[Product]) -> float:
        made = quantized(model, scheme, table, skipped | more)
        if score is not None:
            return float(score(Module(model.graph.inputs, made.outputs, fuse=True)))
        rounded, labels = _runner(model, made.both(*outputs)[1]), [("", "")] * len(outputs)
        rows = compared(exact(), rounded, each_sample(samples, model.inputs), labels)
        return min(row.cosine for row in rows)

    others = [product for product in model.products if product not in skipped]
    return set(layers_to_keep(others, scored, goal))
