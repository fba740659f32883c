"""What `mod.estimate` and `exe.trace` return: a run's modelled costs, and its results."""

import os
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from opsched.dsl import dtypes
from opsched.emit.program import Entry
from opsched.errors import ShapeError
from opsched.graph.naming import did_you_mean
from opsched.runtime.atomic import save_file
from opsched.runtime.buffers import Array
from opsched.runtime.plan import Plan
from opsched.sim.accounts import BlockCost, BlockCosts, block_costs, issued_macs, useful_macs
from opsched.sim.chrome import chrome_trace
from opsched.sim.function import Replay
from opsched.sim.history import History, LoggedHistory
from opsched.sim.listing import Listing
from opsched.sim.peaks import peak_rates, reached_rates
from opsched.vdevice.kinds import kinds

if TYPE_CHECKING:
    from opsched.viz.roofline import Roofline
    from opsched.viz.timeline import Timeline


class Estimate:
    """Cycles and energy follow from the device's description; they are no measurement.

    `cycles` includes the host's own computation, and `device_cycles` takes it as free. `busy` has
    the cycles for which each unit worked, over all vPEs, and `busy_by_vpe` has them for each.
    `counts` says how many times each instruction ran.
    """

    def __init__(self, entry: Entry, plan: Plan, history: History) -> None:
        self._entry, self._plan, self._history = entry, plan, history
        self._title, total = f"{entry.name} on {history.device.name}", history.total
        self.cycles, self.device_cycles = history.timing.cycles, history.device_cycles
        self.dram_bytes, self.energy_pj = total.dram_bytes, total.energy_pj
        self.words, self.fences, self.host_elements = total.words, total.fences, total.host_elements
        self.counts, busy, units = total.counts(), total.busy(), history.units
        self.busy_by_vpe = {n: {unit: busy[n, unit] for unit in units[n]} for n in history.vpes}
        names = (unit for n in history.vpes for unit in units[n])
        self.busy = {unit: sum(busy[n, unit] for n in history.vpes) for unit in names}

    @cached_property
    def blocks(self) -> BlockCosts:
        """For each op-block: its cycles, its floor, the unit that bounds it and its stalls."""
        return block_costs(self._history, self._entry, list(self._plan.sizes))

    @cached_property
    def _issued_macs(self) -> Counter[tuple[str, ...]]:
        return issued_macs(self._history, self._entry)

    @cached_property
    def utilisation(self) -> float:
        """Useful multiply-adds, as a share of what all the device's arrays can do in `cycles`."""
        device, steps = self._history.device, self._history.score.steps
        peak = sum(
            n * peak_rates(device, vpe, steps)[0] for vpe, n in Counter(kinds(device)).items()
        )
        useful = useful_macs(self._issued_macs, self._entry, list(self._plan.sizes))
        return useful / (peak * self.cycles) if peak * self.cycles else 0.0

    @cached_property
    def memory_bytes(self) -> dict[str, int]:
        """The bytes in use of each on-chip memory, on its fullest vPE, and of the "workspace"."""
        workspace = self._history.device.host_name("workspace")
        return self._history.total.memory_bytes() | {workspace: self._plan.workspace_bytes}

    @cached_property
    def reuse(self) -> float:
        """The bytes that instructions read on chip, for each that they read from DRAM."""
        return self._history.total.reuse()

    @cached_property
    def traffic(self) -> dict[tuple[str, str], int]:
        """Bytes, by the memory of an instruction's input and that of its result, or "dram"."""
        return self._history.total.traffic()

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
        return Timeline(self._title, self._history.lanes_within, start, stop, self.blocks)

    def roofline(self) -> "Roofline":
        """A picture of how close each op-block comes to the device's arithmetic or DRAM limit."""
        from opsched.viz.roofline import Roofline

        return Roofline(self._title, self.blocks, *reached_rates(self._history.score.steps))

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

    _history: LoggedHistory

    def __init__(
        self,
        entry: Entry,
        plan: Plan,
        history: LoggedHistory,
        outputs: dict[str, Array],
        replay: Replay,
    ) -> None:
        super().__init__(entry, plan, history)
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
        save_file(Path(path), chrome_trace(self._history, self._title))
