"""A simulated device that hands some of its instructions over in jobs, and runs the rest itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from opsched.rtl.calls import Call, HostArray
from opsched.rtl.commands import Encoder, Signal
from opsched.rtl.differences import Outcome, is_float
from opsched.rtl.files import Files
from opsched.rtl.jobs import Job
from opsched.sim.decoder import Addresses, InstructionSet
from opsched.sim.devices import Chip
from opsched.sim.hooks import Entry
from opsched.sim.log import PREPARATION, Log
from opsched.sim.machine import Machine, host_bytes
from opsched.sim.meanings import Action
from opsched.sim.origins import Origins
from opsched.sim.steps import Step
from opsched.vdevice import Memory


@dataclass(frozen=True, slots=True)
class Handover:
    """`chosen` takes a step and its word's number. `run` gives what the bench made of a job.

    A job ends at a fence, before an instruction that is not chosen, and after `most` instructions.
    With `floats_end`, it also ends with each float result, before a copy can turn it into bytes.
    """

    encoder: Encoder
    files: Files
    chosen: Callable[[Step, int], bool]
    run: Callable[[Job], Mapping[int, Outcome]]
    origins: Origins
    most: int | None = None
    floats_end: bool = False


class GatheringMachine(Machine):
    def __init__(
        self,
        instructions: InstructionSet,
        chip: Chip,
        log: Log,
        handover: Handover,
        arrays: Sequence[HostArray],
    ) -> None:
        super().__init__(instructions, chip, log)
        self._bursts = None  # each instruction is taken with the decoder at its word
        self._handover, self._arrays = handover, arrays
        self._signals = handover.encoder.device.vpes[0].sync_words
        self._waiting: dict[int, Call] = {}  # by event
        self._vpe, self._is_whole = 0, True

    def consume(self, entries: Iterable[Entry], stack: range) -> None:
        log, self._is_whole = self.log, True
        start = len(log.events)
        super().consume(entries, stack)
        if not self._is_whole:
            self._hand_over()
        elif self._waiting:
            signals = {
                at: Signal(log.details[at][0], log.token_bits.get(at, 0))
                for at in range(start, len(log.events))
                if log.events[at] == PREPARATION and log.details[at][0] in self._signals
            }
            self._hand_over(signals)

    def _prepare(
        self, step: Step, addresses: Addresses
    ) -> tuple[Action | None, Callable[[Addresses], Action]]:
        _, bind = super()._prepare(step, addresses)
        return None, lambda at: partial(self._take, step, at, bind(at))

    def _take(self, step: Step, addresses: Addresses, action: Action) -> None:
        handover, word, event = self._handover, self._decoder.words, len(self.log.events) - 1
        chosen = handover.chosen(step, word)
        if not chosen or (self._waiting and step.vpe != self._vpe):
            self._is_whole = False
            self._hand_over()
        if not chosen:
            action()
            return
        self._vpe = step.vpe
        places = [
            place and next(m for m in memories if m.address == place.address)
            for place, memories in zip(step.places, step.variant.rules.memories, strict=True)
        ]
        homes = {
            n: (array, address - array.addresses.start)
            for n, address in enumerate(addresses)
            for array in self._arrays
            if places[n] is None and address in array.addresses
        }
        origin, tokens = handover.origins[word], self.log.token_bits.get(event, 0)
        call = Call(step.variant, places, addresses, word, origin, homes, tokens)
        self._waiting[event] = call
        floats = (is_float(step.variant.footprints[n].dtype) for n in call.results)
        if len(self._waiting) == handover.most or (handover.floats_end and any(floats)):
            self._is_whole = False
            self._hand_over()

    def _hand_over(self, signals: Mapping[int, Signal] | None = None) -> None:
        """Tokens balance only between two fences, so only such a job has them."""
        if self._waiting:
            handover = self._handover
            events: dict[int, Call | Signal] = {**self._waiting, **(signals or {})}
            items = [events[at] for at in sorted(events)]
            self._waiting.clear()
            tokens = signals is not None
            job = Job(handover.encoder, handover.files, items, self._peek, tokens=tokens)
            job.store(handover.run(job), self._peek)

    def _peek(self, memory: Memory | None, start: int, stop: int) -> memoryview:
        if memory is None:  # binding the call has checked these addresses
            return host_bytes(start, stop)
        return self._window(memory.of_vpe(self._vpe), start, stop)
