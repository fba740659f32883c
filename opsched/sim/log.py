"""What a run issued, in order: all that timing and listings need."""

from dataclasses import dataclass, field
from typing import Any

from opsched.sim.origins import Origins
from opsched.sim.steps import Step

PREPARATION, FENCE, HOST_WORK, WAIT = -1, -2, -3, -4
"""The events that are no step: a word that starts nothing, a fence, host work and a poll."""

SWITCH, SIGNAL, AWAIT, USE = -5, -6, -7, -8
"""The events of a program on several vPEs. A switch names the vPE of those that follow it.

The detail of a signal or a wait is (vPE, steps), and that of a use is (its number, its addresses).
"""

EVERY_VPE = 2**64 - 1
"""A wait for this is a barrier."""


@dataclass(frozen=True, slots=True)
class Region:
    """DRAM that the program may use: an argument, the weights, the workspace or the stack."""

    name: str
    start: int
    stop: int
    writable: bool


@dataclass(slots=True)
class Log:
    """An event is the number of one of `steps`, or a negative constant.

    The detail of a step is its operands' addresses, that of a preparation is its `Word` and the
    entry as issued, and that of host work is its count of elements. That of a poll is 0 if it
    waits for the last instruction, or 1 + the number of the unit in whose queue it waits for room.
    `token_bits` has, by event, those that were taken out of its word. `vpe_events` lists where
    the events of several vPEs are. `block_ends` has, for each op-block that has ended, the number
    of events so far and the values of its line in emit/marks.py.
    """

    steps: list[Step] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
    details: list[Any] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    origins: Origins = field(default_factory=Origins)
    token_bits: dict[int, int] = field(default_factory=dict)
    vpe_events: list[int] = field(default_factory=list)
    block_ends: list[tuple[int, list[int]]] = field(default_factory=list)

    def end_block(self, values: list[int]) -> None:
        self.block_ends.append((len(self.events), values))

    def stretches(self) -> list[tuple[int, range]]:
        """The runs of events on one vPE, each with its number."""
        switches = [at for at in self.vpe_events if self.events[at] == SWITCH]
        runs = map(range, [0, *switches], [*switches, len(self.events)])
        return list(zip([0, *(self.details[at] for at in switches)], runs, strict=True))

    def word_at(self, at: int) -> int:
        """How many words came before an event."""
        return sum(event >= PREPARATION for event in self.events[:at])

    def describe(self, at: int) -> str:
        """An event that is a word, for a message."""
        word, event = self.word_at(at), self.events[at]
        if event < 0:
            return f"instruction {word} ({self.details[at][0].name})"
        rules, origin = self.steps[event].variant.rules, str(self.origins[word])
        title = f"instruction {word} ({rules.instruction.name} on {rules.unit.name})"
        return title + (origin and f" of {origin}")
