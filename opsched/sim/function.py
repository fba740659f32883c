"""A function of an accelerator's module: its own C on the host, and its words on the simulator."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opsched.emit.program import Entry, Program
from opsched.errors import Error, ShapeError
from opsched.runtime.abi import address_of
from opsched.runtime.buffers import Array, aligned_empty
from opsched.runtime.frame import Frame
from opsched.runtime.function import Function, Launch, Settle
from opsched.runtime.library import Native
from opsched.runtime.plan import Plan
from opsched.sim.arena import in_arena
from opsched.sim.decoder import InstructionSet, WordError
from opsched.sim.devices import Chip, Devices
from opsched.sim.hooks import Hooks
from opsched.sim.log import Log, Region
from opsched.sim.machine import Machine, UnwrittenRead
from opsched.sim.origins import Origins
from opsched.sim.races import check_units
from opsched.sim.vpe_races import check_vpes

Replay = Callable[[str, int], bytes]
"""Runs a call again, and gives the bytes of a named memory or array after a word."""


class SimulatedFunction(Function):
    """The host is one core, so parallel loops run on the calling thread, which has the stream."""

    def __init__(
        self,
        entry: Entry,
        program: Program,
        native: Native,
        instructions: InstructionSet,
        devices: Devices,
    ) -> None:
        super().__init__(entry, program, native, threads=1)
        assert program.device is not None
        self.device, self.vpe = program.device, program.device.vpes[0]
        self._host_name = program.device.host_name
        self.instructions, self._devices = instructions, devices
        self._hooks = Hooks(native.library)

    def launch(self, frame: Frame, arrays: Sequence[Array]) -> None:
        self._simulate(frame, arrays)

    def results(
        self,
        inputs: Sequence[object],
        out: object = None,
        launch: Launch | None = None,
        settle: Settle | None = None,
    ) -> list[Any]:
        """A `launch` is given copies, at places that follow from their sizes alone."""

        def on_copies(frame: Frame, arrays: Sequence[Array]) -> None:
            assert launch is not None
            assert frame.plan is not None
            own, copies = in_arena(self._program, self._pool, frame.plan, arrays)
            launch(own, copies)
            for n in range(len(inputs), len(arrays)):
                arrays[n][...] = copies[n]

        return super().results(inputs, out, launch and on_copies, settle)

    def record(
        self, inputs: Sequence[object], out: object = None
    ) -> tuple[list[Any], Log, Replay, Plan]:
        """The results, what was issued, a way to look into the run, and its plan."""
        records: list[tuple[Log, Replay, Plan]] = []

        def launch(frame: Frame, arrays: Sequence[Array]) -> None:
            assert frame.plan is not None
            before = self._copies(arrays)
            chip, log = self._simulate(frame, arrays)
            replay = partial(self._replay, frame.plan, before, chip)
            records.append((log, replay, frame.plan))

        results = self.results(inputs, out, launch)
        return results, *records[0]

    def inspect(
        self,
        inputs: Sequence[object],
        after: Callable[[Log], object],
        fill: int,
        inverted: Sequence[UnwrittenRead] = (),
        watch: tuple[range, Callable[[Machine], object]] | None = None,
    ) -> tuple[Machine, list[range]]:
        """A first call on a new device, which calls `after` as each op-block ends.

        The workspace and the outputs start as bytes of `fill`. It gives the machine, and the
        addresses of the weights, the workspace and the arguments. `watch` follows some words.
        """
        found: list[tuple[Machine, list[range]]] = []

        def launch(frame: Frame, arrays: Sequence[Array]) -> None:
            workspace, weights, *_ = (array for _, array, _ in self._dram(frame, arrays))
            for array in (workspace, *arrays[len(self.entry.inputs) :]):
                _as_bytes(array)[...] = fill
            machine = self._machine(frame, arrays, self._devices.fresh, inverted)
            machine.watch = watch and (watch[0], partial(watch[1], machine))
            with frame.watched(lambda _: after(machine.log)):
                self._run(frame, arrays, machine, self._devices.fresh)
            places = ((address_of(a), a.nbytes) for a in (weights, workspace, *arrays))
            found.append((machine, [range(start, start + size) for start, size in places]))

        self.results(inputs, launch=launch)
        return found[0]

    def _simulate(self, frame: Frame, arrays: Sequence[Array]) -> tuple[Chip, Log]:
        """The chip as the call found it, and what the call issued."""
        with self._devices.borrowed() as device:
            chip = device.chip
            machine = self._machine(frame, arrays, chip)
            self._run(frame, arrays, machine, chip)
            check_units(machine.log, self.device)
            check_vpes(machine.log, self._program.code.uses)
            reads, inverse = machine.unwritten, None
            harmless = partial(self._inverse, frame, arrays, chip)
            if reads and not (inverse := harmless(reads)):
                counts = range(1, len(reads))
                read = reads[bisect_left(counts, True, key=lambda n: not harmless(reads[:n]))]
                raise Error(
                    f"unwritten memory reaches a result of {self.entry.name}: instruction "
                    f"{read.word} ({read.instruction}) reads {read.stop - read.start} bytes of "
                    f"{read.memory.name} at {read.start:#x} as {read.operand}, and nothing has "
                    f"written them{machine.log.origins.note(read.word)}"
                )
            device.chip = machine.left_by(self.entry.name, inverse)
        return chip, machine.log

    def _inverse(
        self, frame: Frame, arrays: Sequence[Array], chip: Chip, reads: Sequence[UnwrittenRead]
    ) -> Machine | None:
        """A run in which those bytes start with every bit inverted, unless its outputs differ."""
        count = len(self.entry.inputs)
        outputs = arrays[count:]
        others = self._copies(outputs)
        arrays = [*arrays[:count], *others]
        machine = self._machine(frame, arrays, chip, reads)
        try:
            self._run(frame, arrays, machine, chip)
        except ShapeError:  # a position that was read from memory is now out of range
            return None
        same = all(map(np.array_equal, map(_as_bytes, outputs), map(_as_bytes, others)))
        return machine if same else None

    def _replay(
        self, plan: Plan, before: Sequence[Array], chip: Chip, name: str, word: int
    ) -> bytes:
        frame, arrays = in_arena(self._program, self._pool, plan, before)
        assert frame.workspace is not None
        frame.workspace[...] = 0
        machine = self._machine(frame, arrays, chip)
        places: dict[str, Array | memoryview] = {n: a for n, a, _ in self._dram(frame, arrays)}
        places |= machine.contents
        if name not in places:
            raise ShapeError(f"no memory or array is named {name!r}; there are {', '.join(places)}")
        found: list[bytes] = []
        machine.watch = range(word, word + 1), lambda: found.append(places[name].tobytes())
        self._run(frame, arrays, machine, chip)
        if not found:
            raise Error(f"{self.entry.name} issued fewer words when it was run again")
        return found[0]

    def _copies(self, arrays: Sequence[Array]) -> list[Array]:
        copies = [aligned_empty(a.shape, a.dtype, self.alignment, "an argument") for a in arrays]
        for copy, array in zip(copies, arrays, strict=True):
            copy[...] = array
        return copies

    def _dram(self, frame: Frame, arrays: Sequence[Array]) -> list[tuple[str, Array, bool]]:
        """Each array that the program may use, and whether it may write there."""
        assert frame.plan is not None
        assert frame.workspace is not None
        entry = self.entry
        named = [
            ("workspace", frame.workspace[: frame.plan.workspace_bytes], True),
            ("weights", frame.weights, False),
        ]
        for n, argument in enumerate((*entry.inputs, *entry.outputs)):
            named.append((argument.name, arrays[n], n >= len(entry.inputs)))
        return [(self._host_name(name), array, writable) for name, array, writable in named]

    def _machine(
        self,
        frame: Frame,
        arrays: Sequence[Array],
        chip: Chip,
        inverted: Sequence[UnwrittenRead] = (),
    ) -> Machine:
        regions = [
            Region(name, start := address_of(array), start + array.nbytes, writable)
            for name, array, writable in self._dram(frame, arrays)
            if array.size
        ]
        log = Log(regions=regions, origins=Origins(self._program.code.sites))
        return Machine(self.instructions, chip, log, inverted)

    def _run(self, frame: Frame, arrays: Sequence[Array], machine: Machine, chip: Chip) -> None:
        frame.set_resident(chip.function == self.entry.name)
        origins, program = machine.log.origins, partial(super().launch, frame, arrays)
        try:
            self._hooks.run(program, machine.consume, origins, machine.log.end_block)
        except WordError as error:
            raise Error(f"{error}{origins.note(error.word)}") from None


def _as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
