"""What a schedule costs, and how the costs of several sizes and functions add up."""

from collections.abc import Sequence
from statistics import fmean

import msgspec
from msgspec import structs


class Costs(msgspec.Struct, frozen=True):
    """Of one call. On a CPU, `latency` is measured seconds. On an accelerator it is modelled
    cycles, and the fields from `utilisation` on are those of `mod.estimate()`.

    `stored` is the bytes of a CPU's packed weights, and `memory_bytes` has the peaks of the
    workspace and the on-chip memories. `bound` is the busiest resource, and `floor` the latency of
    the arithmetic, the least traffic or the host's work, whichever is longest.
    """

    latency: float
    energy_pj: float | None
    stored: int
    memory_bytes: dict[str, int]
    operations: int
    floor: float = 0.0
    bound: str = ""
    utilisation: float | None = None
    reuse: float | None = None
    dram_bytes: int | None = None
    traffic: dict[str, int] = {}
    """Bytes by route, such as "dram -> spad"."""

    @property
    def memory(self) -> int:
        return self.stored + sum(self.memory_bytes.values())

    @property
    def throughput(self) -> float:
        """Operations a second, or a cycle."""
        return self.operations / self.latency if self.latency else 0.0


class Measured(msgspec.Struct, frozen=True):
    """Costs at each of some sizes. A CPU's `paces` are its times over those of the schedule that
    search started from, which ran in turns with it. The work took `seconds`."""

    costs: list[Costs]
    paces: list[float] = []
    seconds: float = 0.0

    def against(self, start: "Measured") -> Costs:
        """One record, in which each size has the same say however long it takes."""
        firsts = [first.latency for first in start.costs]
        times = [own.latency for own in self.costs]
        if self.paces:
            times = [pace * first for pace, first in zip(self.paces, firsts, strict=True)]
        latency, energy = _evened(times, firsts), self.costs[-1].energy_pj
        if energy is not None:
            energy = _evened(*([own.energy_pj or 0 for own in m.costs] for m in (self, start)))
        return structs.replace(
            self.costs[-1],
            latency=latency,
            energy_pj=energy,
            floor=min(fmean(own.floor for own in self.costs), latency),
            operations=round(fmean(own.operations for own in self.costs)),
        )


def _evened(values: Sequence[float], firsts: Sequence[float]) -> float:
    """The mean of the firsts, times the mean of each value's ratio to its first."""
    mean, pairs = fmean(firsts), zip(values, firsts, strict=True)
    return fmean(value * (mean / first) if first else value for value, first in pairs)


def ratio(value: float, start: float) -> float:
    return value / start if start else 1.0 + value


def in_sequence(parts: Sequence[Costs]) -> Costs:
    """Of one call of each. Rates and routes are those of the longest."""
    longest = max(parts, key=lambda part: part.latency)
    names = (name for part in parts for name in part.memory_bytes)
    energies = [part.energy_pj for part in parts if part.energy_pj is not None]
    return structs.replace(
        longest,
        latency=sum(part.latency for part in parts),
        energy_pj=sum(energies) if energies else None,
        stored=sum(part.stored for part in parts),
        memory_bytes={
            name: max(part.memory_bytes.get(name, 0) for part in parts) for name in names
        },
        operations=sum(part.operations for part in parts),
        floor=sum(part.floor for part in parts),
    )
