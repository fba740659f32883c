"""Finds runs of words that stay on chip and recur, so that each run is decoded once.

A device with a small array takes thousands of words for a tile, and the next tile takes the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opsched.sim import hooks
from opsched.sim.decoder import Addresses, Decoder, InstructionSet, Registers
from opsched.sim.hooks import Entries
from opsched.sim.log import Log
from opsched.sim.steps import Step

_SHORTEST = 12
"""Fewer words are decoded as quickly as they are looked up."""

WORTH_SEARCHING = 400
"""Words between two fences. With fewer, looking for bursts costs more than they would save."""


@dataclass(frozen=True, slots=True)
class Burst:
    """The log's events and details for its words, and the registers that they `left`."""

    events: tuple[int, ...]
    details: list[Any]
    left: Registers

    def steps(self, steps: Sequence[Step]) -> Iterator[tuple[int, Step, Addresses]]:
        """Each with the number of its last word, from the start of the burst."""
        pairs = enumerate(zip(self.events, self.details, strict=True))
        return ((n, steps[event], at) for n, (event, at) in pairs if event >= 0)


class Bursts:
    """Those of one run of a device."""

    def __init__(self, instructions: InstructionSet, decoder: Decoder, log: Log) -> None:
        self._decoder, self._log = decoder, log
        sets = instructions, *instructions.others.values()
        ends = {funct for own in sets for funct in (*own.reaching_dram, *own.token_masks)}
        self._ends = np.array([*ends], np.uint64)
        self._known: dict[tuple[int, Registers, bytes], Burst] = {}

    def parts(self, entries: Entries) -> Iterator[Entries | Burst]:
        """Entries, which the caller decodes before it goes on, and bursts that it decoded earlier.

        A burst is already in the log, and the decoder is at its end.
        """
        decoder, log, done = self._decoder, self._log, 0
        for start, stop in self._runs(entries):
            yield entries[done:start]
            words, done = entries[start:stop], stop
            key = decoder.vpe, decoder.registers, words.data
            if (burst := self._known.get(key)) is None:
                first = len(log.events)
                yield words
                events, details = tuple(log.events[first:]), log.details[first:]
                self._known[key] = Burst(events, details, decoder.registers)
            else:
                log.events += burst.events
                log.details += burst.details
                decoder.registers, decoder.words = burst.left, decoder.words + len(words)
                yield burst
        yield entries[done:]

    def _runs(self, entries: Entries) -> list[list[int]]:
        functs = np.frombuffer(entries.data, np.uint64)[::3]
        ends = np.flatnonzero(np.isin(functs, self._ends) | (functs >= hooks.FENCE))
        runs = np.column_stack([np.append(0, ends + 1), np.append(ends, len(entries))])
        found: list[list[int]] = runs[runs[:, 1] - runs[:, 0] >= _SHORTEST].tolist()
        return found
