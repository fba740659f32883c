"""Decodes words in bulk, for a run in which only their times matter.

Words that differ only in DRAM addresses are made equal. A phrase of them is then decoded once for
each state in which it finds the device's registers.
"""

from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np

from opsched.sim import hooks
from opsched.sim.decoder import Decoder, InstructionSet, Registers
from opsched.sim.log import SWITCH, Log
from opsched.sim.score import Keys, Mark, Phrase, Score, between, cut
from opsched.vdevice.decoding import Pattern
from opsched.vdevice.tokens import sides

_Blank = tuple[Pattern, tuple[int, ...]]
"""Some words, and the bits of their rs1 and rs2 that only say where in DRAM an operand is."""


class Transcript:
    """Takes a run's entries in order, and adds them to `score`."""

    def __init__(self, instructions: InstructionSet, kinds: tuple[int, ...]) -> None:
        self._log, self._kinds = Log(), kinds
        self.score = Score(self._log.steps)
        self._decoder = Decoder(instructions, self._log, finds_pointers=False)
        self._blanks = {
            n: _blanks(own) for n, own in {0: instructions, **instructions.others}.items()
        }
        self._kind, self._words = 0, 0
        self._registers = self._fresh = self._decoder.registers
        self._phrases: dict[tuple[int, Registers, bytes], tuple[Phrase, Registers]] = {}

    def consume(self, taken: hooks.Entries, _: range) -> None:
        entries = np.frombuffer(taken.data, np.uint64).reshape(-1, 3).copy()
        marks = np.flatnonzero(entries[:, 0] >= hooks.SWITCH).tolist()
        for run in between(marks, 0, len(entries)):
            if run:
                self._add_phrases(entries[run.start : run.stop])
            if run.stop < len(entries):
                self._add_mark(*entries[run.stop].tolist())

    def _add_mark(self, mark: int, first: int, second: int) -> None:
        """vPEs of one kind share their steps. A driver sets the registers again after a switch."""
        if mark == hooks.SWITCH:
            self._kind, self._registers = self._kinds[first], self._fresh
            self._decode([(mark, self._kind, 0)])
            self.score.items.append(Mark(SWITCH, first))
        else:
            phrase = self._decode([(mark, first, second)])
            self.score.items += map(Mark, phrase.events, phrase.details)

    def _add_phrases(self, entries: Keys) -> None:
        for pattern, bits in self._blanks[self._kind]:
            chosen = entries[:, 0] == pattern.funct
            for side, mask in enumerate(pattern.masks):
                if mask:
                    chosen &= entries[:, 1 + side] & np.uint64(mask) == pattern.bits[side]
            for side in (side for side, blank in enumerate(bits) if blank):
                entries[:, 1 + side] &= ~(chosen * np.uint64(bits[side]))
        for part in cut(entries):
            data = entries[part.start : part.stop].tobytes()
            if (found := self._phrases.get(key := (self._kind, self._registers, data))) is None:
                self._decoder.registers, self._decoder.words = self._registers, self._words
                phrase = self._decode(hooks.Entries(data))
                found = self._phrases[key] = phrase, self._decoder.registers
            phrase, self._registers = found
            self._words += phrase.words
            self.score.items.append(phrase)

    def _decode(self, entries: Iterable[hooks.Entry]) -> Phrase:
        log = self._log
        log.events, log.details, log.token_bits, log.vpe_events = [], [], {}, []
        deque(self._decoder.decode(entries), maxlen=0)
        return Phrase(log.events, log.details, log.token_bits)


def _blanks(instructions: InstructionSet) -> list[_Blank]:
    """Bits count only if they are an address in every instruction that may have the word."""
    words: dict[int, set[_Blank]] = defaultdict(set)
    for pattern, bits in (
        *instructions.address_bits(),
        *((p, (0, 0)) for p, _ in instructions.constants),
    ):
        tokens = sides(instructions.token_masks.get(pattern.funct, 0))
        masks = tuple(mask & ~own for mask, own in zip(pattern.masks, tokens, strict=True))
        words[pattern.funct].add((Pattern(pattern.funct, masks, pattern.bits), bits))
    found = {}
    for alike in words.values():
        for pattern, (first, second) in alike:
            for other, bits in alike:
                if pattern.overlaps(other):
                    first, second = first & bits[0], second & bits[1]
            if first or second:
                found[pattern] = first, second
    return list(found.items())
