"""How near a quantized model's tensors are to the float model's."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from opsched.errors import ShapeError
from opsched.quant.calibration import Run, Sample
from opsched.runtime.tables import table


@dataclass(frozen=True, slots=True)
class Similarity:
    """Over all samples: the `cosine` of the two tensors, and the signal to `noise` in decibels."""

    name: str
    precision: str
    cosine: float
    noise_db: float


@dataclass(frozen=True, slots=True)
class Report:
    """Errors add up, so each layer's holds those of the layers before it."""

    layers: tuple[Similarity, ...]
    outputs: tuple[Similarity, ...]

    def __str__(self) -> str:
        rows = (
            (row.name, row.precision, f"{row.cosine:8.5f}", f"{row.noise_db:9.1f} dB")
            for row in (*self.layers, *self.outputs)
        )
        return table(("layer", "precision", "  cosine", "signal/noise"), rows)

    __repr__ = __str__


def compared(
    exact: Run, rounded: Run, samples: Iterable[Sample], labels: Sequence[tuple[str, str]]
) -> list[Similarity]:
    """Of each result of the two, which has a name and a precision."""
    sums, count = np.zeros((len(labels), 4)), 0
    for count, sample in enumerate(samples, 1):  # noqa: B007
        for total, *pair in zip(sums, exact(sample), rounded(sample), strict=True):
            a, b = (array.astype(np.float64).ravel() for array in pair)
            a, b = (array[np.isfinite(a) | (a != b)] for array in (a, b))  # masks agree
            with np.errstate(invalid="ignore"):
                total += a @ a, b @ b, a @ b, (a - b) @ (a - b)
    if not count:
        raise ShapeError("there are no samples to compare the models on")
    return [Similarity(*label, *_scores(*total)) for label, total in zip(labels, sums, strict=True)]


def _scores(signal: float, other: float, dot: float, noise: float) -> tuple[float, float]:
    if noise == 0:
        return 1.0, math.inf
    if not signal > 0 or not other > 0 or not math.isfinite(noise):
        return 0.0, 0.0 if other == 0 else -math.inf
    return float(dot / math.sqrt(signal * other)), 10 * math.log10(signal / noise)
