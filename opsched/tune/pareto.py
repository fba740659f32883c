"""Which of some points no other beats, where less is better in every column."""

from collections.abc import Sequence

import numpy as np


def front(points: Sequence[Sequence[float]]) -> list[int]:
    """Their positions, in order. Equal points do not beat each other."""
    values = np.array(points, np.float64).reshape(len(points), -1 if len(points) else 1)
    kept: list[int] = []
    for n in np.lexsort(values.T[::-1]).tolist():
        earlier = values[kept]
        if not ((earlier <= values[n]).all(1) & (earlier < values[n]).any(1)).any():
            kept.append(n)
    return sorted(kept)
