"""Executes decoded instructions on byte-addressed memories, and notes reads of unwritten bytes."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from opsched.errors import ShapeError
from opsched.sim.bursts import WORTH_SEARCHING, Burst, Bursts
from opsched.sim.decoder import Addresses, Decoder, InstructionSet, outside_arrays
from opsched.sim.devices import Chip
from opsched.sim.hooks import FENCE, Entries, Entry
from opsched.sim.log import Log
from opsched.sim.meanings import Action
from opsched.sim.products import batched
from opsched.sim.steps import IllegalError, Step, check_alignment
from opsched.vdevice import Memory, Operand

_NOTHING = memoryview(bytearray())


@dataclass(frozen=True, slots=True)
class UnwrittenRead:
    """The first read of the bytes [`start`, `stop`) of a memory, which nothing had written."""

    memory: Memory
    start: int
    stop: int
    word: int
    instruction: str
    operand: str


def host_bytes(start: int, stop: int) -> memoryview:
    """This process's own memory between two addresses, which the caller has checked."""
    return memoryview((ctypes.c_uint8 * max(stop - start, 0)).from_address(start)).cast("B")


class Machine:
    """One run of a device. Its memories start as `chip`, with every bit of `inverted` changed.

    If `watch` has words' numbers and a function, that is called as each of them has run.
    """

    def __init__(
        self,
        instructions: InstructionSet,
        chip: Chip,
        log: Log,
        inverted: Iterable[UnwrittenRead] = (),
    ) -> None:
        self.log = log
        self.watch: tuple[range, Callable[[], object]] | None = None
        self.unwritten: list[UnwrittenRead] = []
        self._decoder = Decoder(instructions, self.log)
        self._bursts: Bursts | None = Bursts(instructions, self._decoder, log)
        self._plans: dict[tuple[int, ...], list[tuple[Action, int, Step]]] = {}
        self.contents = {name: memoryview(bytearray(data)) for name, data in chip.contents.items()}
        self._seen = {name: bytearray(flags) for name, flags in chip.written.items()}
        self._dram = [
            (r.start, r.stop, r.writable, host_bytes(r.start, r.stop)) for r in log.regions
        ]
        self._stack = range(0)
        # By step. One that touches DRAM takes addresses; any other is bound to its bytes once.
        self._actions: list[tuple[Action | None, Callable[[Addresses], Action]] | None] = []
        for read in inverted:
            np.asarray(self._window(read.memory, read.start, read.stop))[...] ^= 0xFF

    def consume(self, entries: Iterable[Entry], stack: range) -> None:
        self._stack = stack
        if self.watch:
            self._execute(self._watched(entries))
        elif self._bursts and isinstance(entries, Entries) and len(entries) >= WORTH_SEARCHING:
            for part in self._bursts.parts(entries):
                if isinstance(part, Burst):
                    self._repeat(part)
                else:
                    self._execute(part)
        else:
            self._execute(entries)

    def _execute(self, entries: Iterable[Entry]) -> None:
        actions = self._actions
        for step, addresses in self._decoder.decode(entries):
            try:
                if step.number == len(actions):
                    # Keeping the views of steps that never recur would triple the memory used.
                    actions.append(None)
                    self._note_accesses(step)
                    prepared = self._prepare(step, addresses)
                elif (kept := actions[step.number]) is None:
                    prepared = actions[step.number] = self._prepare(step, addresses)
                else:
                    prepared = kept
                fixed, bind = prepared
                (fixed or bind(addresses))()
            except IllegalError as problem:
                raise self._decoder.illegal(step.variant.rules.instruction.name, problem) from None
            except ShapeError as problem:
                raise self._bad_index(self._decoder.words, step, problem) from None

    def _repeat(self, burst: Burst) -> None:
        """It has run before, so its instructions are legal, and read nothing new."""
        if (plan := self._plans.get(burst.events)) is None:
            steps = list(burst.steps(self.log.steps))
            actions = [self._prepare(step, at)[1](at) for _, step, at in steps]
            plan = [(action, *steps[n][:2]) for n, action in batched(actions)]
            self._plans[burst.events] = plan
        for action, word, step in plan:
            try:
                action()
            except ShapeError as problem:
                first = self._decoder.words - len(burst.events)
                raise self._bad_index(first + word, step, problem) from None

    def _bad_index(self, word: int, step: Step, problem: ShapeError) -> ShapeError:
        """One from data, which is no fault of the words."""
        name, origin = step.variant.rules.instruction.name, self.log.origins.note(word)
        return ShapeError(f"in instruction {word} ({name}), {problem}{origin}")

    def left_by(self, function: str, inverse: "Machine | None") -> Chip:
        """The chip after the run. `inverse` ran with the unwritten bytes that this read inverted.

        A byte that differs there follows from unwritten ones, so later calls take it as unwritten.
        """
        for name, other in inverse.contents.items() if inverse else ():
            differs = np.asarray(self.contents[name]) != np.asarray(other)
            np.frombuffer(self._seen[name], np.uint8)[differs] = 0
        return Chip(self.contents, self._seen, function)

    def _watched(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        assert self.watch is not None
        words, action = self.watch
        for entry in entries:
            yield entry
            if entry[0] < FENCE and self._decoder.words - 1 in words:
                action()

    def _prepare(
        self, step: Step, addresses: Addresses
    ) -> tuple[Action | None, Callable[[Addresses], Action]]:
        variant = step.variant
        binder, operands = variant.binder, variant.rules.instruction.operands
        results = len(variant.rules.instruction.results)
        windows, in_dram = [], []
        for n, (place, footprint) in enumerate(zip(step.places, variant.footprints, strict=True)):
            low, high = footprint.window
            at = addresses[n]
            windows.append(self._window(place, at + low, at + high) if place else _NOTHING)
            if not place and footprint.bytes:
                in_dram.append((n, operands[n], low, high))

        def bind(addresses: Addresses) -> Action:
            for n, operand, low, high in in_dram:
                windows[n] = self._in_dram(operand, addresses[n], low, high, n < results)
            return binder(windows)

        return None if in_dram else binder(windows), bind

    def _window(self, memory: Memory, start: int, stop: int) -> memoryview:
        return self.contents[memory.name][start - memory.address : stop - memory.address]

    def _in_dram(
        self, operand: Operand, address: int, low: int, high: int, writes: bool
    ) -> memoryview:
        """The addresses are this process's own, so a wrong one must not be followed."""
        check_alignment(operand, address)
        low, high = address + low, address + high
        for start, stop, writable, data in self._dram:
            if start <= low and high <= stop and (writable or not writes):
                return data[low - start : high - start]
        if low in self._stack and high <= self._stack.stop:
            return host_bytes(low, high)
        for region in self.log.regions:
            if region.start <= low < region.stop:
                size = region.stop - region.start
                raise IllegalError(
                    f"{operand.name} covers bytes {low - region.start} to {high - region.start} of "
                    f"{region.name}, which "
                    + (f"has {size}" if high > region.stop else "is read-only")
                )
        raise outside_arrays(operand, address)

    def _note_accesses(self, step: Step) -> None:
        """Bytes never become unwritten again, so only a step's first execution can read any."""
        instruction = step.variant.rules.instruction
        for accesses in (step.reads, step.writes):
            for access in accesses:
                memory = step.places[access.operand]
                assert memory is not None
                seen, base = self._seen[memory.name], memory.address
                at, stop = access.start - base, access.stop - base
                while (first := seen.find(0, at, stop)) >= 0:
                    at = end if (end := seen.find(1, first, stop)) >= 0 else stop
                    seen[first:at] = b"\1" * (at - first)
                    if accesses is step.reads:
                        names = instruction.name, instruction.operands[access.operand].name
                        self.unwritten.append(
                            UnwrittenRead(
                                memory, base + first, base + at, self._decoder.words, *names
                            )
                        )
