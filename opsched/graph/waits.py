"""Which steps of a function must wait for which steps on other vPEs, and what they then know."""

from collections.abc import Collection, Container, Sequence

import numpy as np


class Ordering:
    """`waits` has, for each step, those of its `sources` that nothing else implies: neither its
    vPE's order, nor other waits, nor the `barriers` that follow some steps.

    Each of the `riders` starts together with the step before it.
    """

    def __init__(
        self,
        vpes: Sequence[int],
        sources: Sequence[Collection[int]],
        barriers: Container[int] = (),
        riders: Container[int] = (),
    ) -> None:
        columns = {vpe: n for n, vpe in enumerate(dict.fromkeys(vpes))}
        self._columns = own = [columns[vpe] for vpe in vpes]
        # For each vPE, and for each step as it starts: the last step known to be done on each vPE.
        known = np.full((len(columns), len(columns)), -1, np.int32)
        before = np.empty((len(vpes), len(columns)), np.int32)
        found = []
        for step, (column, needed) in enumerate(zip(own, sources, strict=True)):
            done, awaited = known[column], []
            # Only a later step can imply an earlier one.
            for source in sorted(needed, reverse=True):
                if done[own[source]] < source:
                    awaited.append(source)
                    np.maximum(done, before[source], out=done)
                    done[own[source]] = source
            before[step] = before[step - 1] if step in riders else done
            done[column] = step
            if step in barriers:
                known[:] = known.diagonal().copy()
            found.append(tuple(reversed(awaited)))
        self.waits = tuple(found)
        self._known_to_all = np.ascontiguousarray(np.minimum.accumulate(before[::-1])[::-1].T)

    def horizon(self, step: int) -> int:
        """The last step that may start before this one has ended."""
        return int(self._known_to_all[self._columns[step]].searchsorted(np.int32(step))) - 1
