"""What `mod.estimate` and `exe.trace` return: a run's modelled costs, and its results."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from opsched.dsl import dtypes
from opsched.errors import Error, ShapeError
from opsched.graph.naming import did_you_mean
from opsched.runtime.atomic import write_atomically
from opsched.runtime.buffers import Array
from opsched.sim.accounts import (
    BlockCost,
    BlockCosts,
    block_costs,
    memory_bytes,
    peak_rates,
    reuse,
    traffic,
)
from opsched.sim.chrome import chrome_trace
from opsched.sim.function import Replay
from opsched.sim.history import History
from opsched.sim.listing import Listing

if TYPE_CHECKING:
    from opsched.viz.roofline import Roofline
    from opsched.viz.timeline import Timeline


class Estimate:
    """Cycles and energy follow from the device's description; they are no measurement.

    `cycles` includes the host's own computation, and `device_cycles` takes it as free. `busy` has
    the cycles for which each unit worked, over all vPEs, and `busy_by_vpe` has them for each.
    `counts` says how many times each instruction ran.
    """

    def __init__(
        self, title: str, history: History, symids: Sequence[tuple[str, ...]], workspace: int
    ) -> None:
        self._title, self._history, self._symids = title, history, symids
        self.cycles = history.timing.cycles
        self.device_cycles = history.timing.device_cycles
        self.dram_bytes = history.dram_bytes
        self.energy_pj = history.energy_pj
        self.busy = history.busy
        self.busy_by_vpe = history.busy_by_vpe
        self.counts = history.counts
        self.fences = history.fences
        self.host_elements = history.host_elements
        self.words = len(history.words)
        self.traffic, self.reuse = traffic(history), reuse(history)
        self.memory_bytes = memory_bytes(history) | {"workspace": workspace}

    @cached_property
    def utilisation(self) -> float:
        """The share of the arrays' peak that the run's multiply-adds use."""
        peak = peak_rates(self._history)[0] * len(self._history.hosts) * self.cycles
        return sum(block.macs for block in self.blocks) / peak if peak else 0.0

    @cached_property
    def blocks(self) -> BlockCosts:
        """For each op-block: its cycles, its floor, the unit that bounds it and its stalls."""
        return block_costs(self._history, self._symids)

    def block(self, which: str | int) -> BlockCost:
        """The one of `blocks` that has this symid or this number."""
        for block in self.blocks:
            if which in block.symids or which == block.number:
                return block
        known = [symid for block in self.blocks for symid in block.symids]
        raise ShapeError(
            f"no op-block of the {len(self.blocks)} is {which!r}\n"
            f"  try: {did_you_mean(which, known)}"
        )

    def timeline(
        self,
        *,
        start: float | None = None,
        stop: float | None = None,
        block: str | int | None = None,
    ) -> "Timeline":
        """A picture of the host and the units, in all cycles, a range of them or a block."""
        from opsched.viz.timeline import Timeline  # pillow is slow to import

        first, length = 0, self.cycles
        if block is not None:
            first, length = self.block(block).start, self.block(block).cycles
        start, stop = (
            first if start is None else start,
            first + max(length, 1) if stop is None else stop,
        )
        return Timeline(self._title, self._history.lanes, start, stop, self.blocks)

    def roofline(self) -> "Roofline":
        """A picture of how close each op-block comes to the device's arithmetic or DRAM limit."""
        from opsched.viz.roofline import Roofline

        return Roofline(self._title, self.blocks, *peak_rates(self._history))

    def __repr__(self) -> str:
        title, whole, words = self._history.title, max(self.cycles, 1), self.words
        busy = ("\n" + " " * 19).join(
            ", ".join(f"{title(vpe, unit)} {n / whole:.1%}" for unit, n in units.items())
            for vpe, units in self.busy_by_vpe.items()
        )
        return (
            f"{type(self).__name__} of {self._title}\n"
            f"  modelled cycles  {self.cycles:,} ({self.device_cycles:,} without host work)\n"
            f"  modelled energy  {self.energy_pj:,.0f} pJ\n"
            f"  busy             {busy}\n"
            f"  DRAM traffic     {self.dram_bytes:,} bytes\n"
            f"  issued           {words:,} word{'s' * (words != 1)} "
            f"and {self.fences:,} fence{'s' * (self.fences != 1)}"
        )


class Trace(Estimate):
    """With the run's `outputs`, and an entry of `instructions` for each issued word."""

    def __init__(
        self,
        title: str,
        history: History,
        symids: Sequence[tuple[str, ...]],
        workspace: int,
        outputs: dict[str, Array],
        replay: Replay,
    ) -> None:
        super().__init__(title, history, symids, workspace)
        self.outputs, self._replay = outputs, replay
        self.instructions = Listing(history)

    def memory(self, name: str, after: int = -1, dtype: str = "uint8") -> Array:
        """An on-chip memory, an argument or "workspace" after that entry of `instructions`.

        The result is flat. The call is run again, from the inputs and the device as they were.
        """
        element, count = dtypes.to_numpy(dtypes.canonical(dtype)), len(self.instructions)
        if not isinstance(after, int | np.integer) or not -count <= after < count:
            raise ShapeError(f"after must be the number of one of {count} words, not {after!r}")
        data = self._replay(name, int(after) % count)
        return np.frombuffer(data, element, len(data) // element.itemsize).copy()

    def listing(self, start: int | None = None, stop: int | None = None) -> str:
        """A table of the words, or of those that a slice from `start` to `stop` has."""
        return self.instructions[start:stop].table()

    def save_chrome(self, path: str | os.PathLike[str]) -> None:
        """Writes a file for ui.perfetto.dev or chrome://tracing."""
        try:
            write_atomically(Path(path), chrome_trace(self._history, self._title))
        except OSError as error:
            raise Error(f"cannot save to {path}: {error.strerror}") from None
