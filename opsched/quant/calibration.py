"""Running the float model on samples, to find the range of each tensor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsched.dsl.tensor import Tensor, copy_of
from opsched.errors import ShapeError
from opsched.quant.grids import Range
from opsched.quant.histograms import METHODS, Histogram

Sample = Mapping[str, Any]
Run = Callable[[Sample], Sequence[NDArray[Any]]]
Builder = Callable[[Sequence[Tensor]], Run]
"""Given tensors of a graph, a compiled function from its inputs to their values."""


def observing(build: Builder, tensors: Sequence[Tensor]) -> Run:
    """Copies leave the tensors themselves free to be fused, and stored in any order."""
    return build([copy_of(tensor, f"{tensor.name}.seen").outputs[0] for tensor in tensors])


def check_method(method: object, percentile: object) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise ShapeError(f"there is no method {method!r}; they are {', '.join(METHODS)}")
    if not isinstance(percentile, int | float) or not 0 < percentile <= 100:
        raise ShapeError(f"the percentile is above 0 and at most 100, not {percentile!r}")


def calibrate(
    tensors: Mapping[str, Tensor],
    samples: Iterable[Sample],
    build: Builder,
    method: str,
    percentile: float,
) -> dict[str, Range]:
    """A range for each tensor. It holds one sample at a time, and with no tensor reads none."""
    histograms = {name: Histogram() for name in tensors}
    run, count = None, 0
    for count, sample in enumerate(samples if tensors else (), 1):
        run = run or observing(build, list(tensors.values()))
        try:
            arrays = run(sample)
        except ShapeError as error:
            raise ShapeError(f"calibration sample {count}: {error}") from None
        for name, values in zip(tensors, arrays, strict=True):
            if not np.isfinite(values).all():
                raise ShapeError(
                    f"cannot calibrate {name}: sample {count} gives it a NaN or an infinity"
                )
            if values.size:
                histograms[name].add(values)
        del arrays  # or the next sample's would lie beside them
    for name in (name for name, seen in histograms.items() if seen.low > seen.high):
        cause = "it is empty in every sample" if count else "there are no samples"
        raise ShapeError(f"cannot calibrate {name}: {cause}\n  try: samples, or global_scale=")
    return {name: seen.range(method, percentile) for name, seen in histograms.items()}
