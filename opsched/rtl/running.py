"""Runs a function with the chosen instructions in a test bench, or keeps their jobs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opsched.emit.program import Entry, Program
from opsched.errors import Error, ShapeError
from opsched.progress import track
from opsched.rtl.benches import Bench
from opsched.rtl.calls import HostArray
from opsched.rtl.choices import Choice
from opsched.rtl.commands import Encoder
from opsched.rtl.differences import Difference, MismatchError, Outcome, Tolerance, first_difference
from opsched.rtl.files import FILL, Files
from opsched.rtl.gathering import GatheringMachine, Handover
from opsched.rtl.jobs import Job
from opsched.rtl.narrowing import narrowed
from opsched.runtime.buffers import Array
from opsched.runtime.frame import Frame
from opsched.runtime.library import Native
from opsched.sim.decoder import InstructionSet
from opsched.sim.devices import Devices
from opsched.sim.function import SimulatedFunction


@dataclass(slots=True)
class Cosimulation:
    """`outputs` follow from the RTL's results, and `expected` from the NumPy simulator's.

    `counts` says how many times each instruction ran in RTL. That took `jobs` jobs, and `starts`
    starts of the simulator. There is a `difference` only with `check=False`.
    """

    outputs: dict[str, Array] = field(default_factory=dict)
    expected: dict[str, Array] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    jobs: int = 0
    starts: int = 0
    difference: Difference | None = None

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.most_common())
        return (
            f"{self.difference or 'The RTL agrees with the description'}\n"
            f"  in RTL  {counts}\n"
            f"  in      {self.jobs:,} job{'s' * (self.jobs != 1)}, "
            f"with {self.starts:,} start{'s' * (self.starts != 1)} of the simulator"
        )


class CosimulatedFunction(SimulatedFunction):
    """It has a device of its own. A plain run comes first, and finds the program's own faults."""

    def __init__(self, entry: Entry, program: Program, native: Native) -> None:
        device = program.device
        assert device is not None
        memories = [m.of_vpe(vpe) for vpe in entry.vpes for m in device.memories.values()]
        instructions = InstructionSet(device, program.instructions)
        super().__init__(entry, program, native, instructions, Devices(memories))
        self._encoder = Encoder(device, program.instructions)

    def jobs(self, inputs: Sequence[object], files: Files, choice: Choice) -> list[Job]:
        jobs: list[Job] = []

        def keep(job: Job) -> Mapping[int, Outcome]:
            jobs.append(job)
            return {}

        self._both(inputs, files, choice, keep)
        return jobs

    def cosimulate(
        self,
        inputs: Sequence[object],
        bench: Bench,
        choice: Choice,
        tolerance: Tolerance,
        check: bool,
    ) -> Cosimulation:
        if not isinstance(bench, Bench):
            raise ShapeError(
                f"the first argument is a bench, not a {type(bench).__name__}\n"
                "  try: rtl.icarus(...), rtl.verilator(...) or rtl.Bench(command)"
            )
        result, compared = Cosimulation(), set[int]()

        def run(job: Job) -> Mapping[int, Outcome]:
            outcomes = session.run(job)
            result.jobs += 1
            result.counts.update(call.instruction.name for call in job.calls)
            compared.update(outcomes)
            unknown = any(outcome.unknown.any() for outcome in outcomes.values())
            wanted = unknown or result.difference is None
            if wanted and (seen := first_difference(job, outcomes, tolerance)):
                result.difference = narrowed(seen, session, tolerance)
                if check or unknown:
                    raise MismatchError(result.difference)
            return outcomes

        with bench.session() as session:
            result.expected, result.outputs = self._both(
                inputs, bench.files, choice, run, floats_end=bool(tolerance)
            )
        if not compared:
            raise Error("the chosen instructions write to no memory that has a file")
        result.starts = session.starts
        return result

    def _both(
        self,
        inputs: Sequence[object],
        files: Files,
        choice: Choice,
        run: Callable[[Job], Mapping[int, Outcome]],
        *,
        floats_end: bool = False,
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        """The outputs of the plain run, and of the one with jobs."""
        encoder, entry = self._encoder, self.entry
        if not isinstance(files, Files):
            raise ShapeError(f"files must be an rtl.Files, not {files!r}")
        files.check(encoder.device, (o.name for i in encoder.instructions for o in i.operands))
        expected, log, *_ = self.record(inputs)
        chosen, words = choice.among(entry, log)
        progress = track("Instructions in RTL", words)

        def counted(job: Job) -> Mapping[int, Outcome]:
            for _ in job.calls:
                next(progress, None)
            return run(job)

        most = 1 if files.per == "operand" else choice.batch
        handover = Handover(encoder, files, chosen, counted, log.origins, most, floats_end)

        def launch(frame: Frame, arrays: Sequence[Array]) -> None:
            named = self._dram(frame, arrays)
            for _, array, writable in named:  # so that the same call always gives the same files
                if writable:
                    array.reshape(-1).view(np.uint8)[...] = FILL
            chip = self._devices.fresh
            log = self._machine(frame, arrays, chip).log
            shapes = {name: array.shape for name, array, _ in named[-len(arrays) :]}
            homes = [
                HostArray(r.name, range(r.start, r.stop), shapes.get(r.name)) for r in log.regions
            ]
            machine = GatheringMachine(self.instructions, chip, log, handover, homes)
            self._run(frame, arrays, machine, chip)

        names, outputs = [a.name for a in entry.outputs], self.results(inputs, None, launch)
        return dict(zip(names, expected, strict=True)), dict(zip(names, outputs, strict=True))
