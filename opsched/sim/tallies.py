"""The figures of a run, or of a part of one, that follow from how often each step ran."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from opsched.sim.score import Phrase
from opsched.sim.steps import Step, Variant
from opsched.vdevice import VDevice


class Tally:
    """Of phrases, each with its vPE. No figure depends on how a run was cut into those."""

    def __init__(
        self, steps: Sequence[Step], device: VDevice, played: Iterable[tuple[int, Phrase]]
    ) -> None:
        self._device, self._dram = device, device.host_name("dram")
        self.words = self.fences = self.host_elements = 0
        self._host_energy: Counter[float] = Counter()  # how many times each amount is spent
        counts: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for (vpe, phrase), times in Counter(played).items():
            own, host = counts[vpe], device.vpes[vpe].host
            self.words += times * phrase.words
            self.fences += times * phrase.fences
            self.host_elements += times * phrase.host_elements
            self._host_energy[host.issue_pj] += times * phrase.words
            self._host_energy[host.element_pj] += times * phrase.host_elements
            for number, count in phrase.steps.items():
                own[number] += times * count
        self._runs = [(vpe, steps[n], k) for vpe, own in counts.items() for n, k in own.items()]
        self.dram_bytes = sum(count * step.dram_bytes for _, step, count in self._runs)
        self.variants: Counter[Variant] = Counter()
        for _, step, count in self._runs:
            self.variants[step.variant] += count

    @cached_property
    def energy_pj(self) -> float:
        amounts = self._host_energy.copy()
        for variant, count in self.variants.items():
            amounts[variant.energy_pj] += count
        return math.fsum(amount * count for amount, count in amounts.items())

    @cached_property
    def macs(self) -> int:
        return sum(count * variant.macs for variant, count in self.variants.items())

    def counts(self) -> Counter[str]:
        """Of each instruction."""
        found: Counter[str] = Counter()
        for variant, count in self.variants.items():
            found[variant.rules.instruction.name] += count
        return found

    def busy(self) -> Counter[tuple[int, str]]:
        """Cycles, by vPE and unit."""
        found: Counter[tuple[int, str]] = Counter()
        for vpe, step, count in self._runs:
            found[vpe, step.variant.rules.unit.name] += count * step.variant.cycles
        return found

    def _reads(self) -> Iterator[tuple[Step, int, int]]:
        """Each input that a step reads, by its position, and how many times."""
        for _, step, count in self._runs:
            instruction = step.variant.rules.instruction
            for n in range(len(instruction.results), len(instruction.operands)):
                if instruction.operands[n] is not instruction.kept:
                    yield step, n, count

    def traffic(self) -> dict[tuple[str, str], int]:
        """Bytes of inputs, by their memory and their result's. A store counts those it writes."""
        found: Counter[tuple[str, str]] = Counter()
        for step, n, count in self._reads():
            stores = len(step.places) == 2 and step.places[n] and not step.places[0]
            size = step.variant.footprints[0 if stores else n].bytes
            found[self._memory(step, n), self._memory(step, 0)] += count * size
        return dict(sorted(found.items()))

    def reuse(self) -> float:
        """Bytes read on chip for each that is read from DRAM."""
        read = [0, 0]
        for step, n, count in self._reads():
            read[step.places[n] is not None] += count * step.variant.footprints[n].bytes
        return read[1] / read[0] if read[0] else 0.0

    def memory_bytes(self) -> dict[str, int]:
        """How many of each memory's bytes are touched, on the vPE that touches the most."""
        spans: dict[tuple[int, str], set[tuple[int, int]]] = defaultdict(set)
        for vpe, step, _ in self._runs:
            for access in (*step.reads, *step.writes):
                spans[vpe, self._memory(step, access.operand)].add((access.start, access.stop))
        found = {memory.name: 0 for vpe in self._device.vpes for memory in vpe.memories}
        for (_, name), own in spans.items():
            size = reached = 0
            for start, stop in sorted(own):
                size += max(stop - max(start, reached), 0)
                reached = max(reached, stop)
            found[name] = max(found[name], size)
        return found

    def _memory(self, step: Step, operand: int) -> str:
        place = step.places[operand]
        return self._dram if place is None else place.name.removeprefix(f"vpe{step.vpe}.")
