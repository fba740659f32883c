"""A compiled module: called, timed, traced, saved, loaded and exported."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from opsched.emit.program import Entry, Program
from opsched.emit.signature import signature
from opsched.emit.toolchain import require_standalone, without_sites
from opsched.errors import ShapeError, UnsupportedError
from opsched.runtime import host
from opsched.runtime.archive import Archive, read_archive, write_archive
from opsched.runtime.arguments import inputs_in_order, outputs_by_name
from opsched.runtime.buffers import Array
from opsched.runtime.fast_path import with_fast_path
from opsched.runtime.function import Function
from opsched.runtime.library import Native, build
from opsched.runtime.memory_map import MemoryMap
from opsched.runtime.profile import Profile, profile
from opsched.runtime.state import State, StatefulFunction
from opsched.runtime.stream_file import is_stream, write_stream
from opsched.runtime.timing import median_seconds
from opsched.te_names import with_pointer

# The simulator is imported only when it is used: that takes longer than loading a CPU's model.
if TYPE_CHECKING:
    from opsched.api.trace import Trace
    from opsched.emit.freestanding import Sample
    from opsched.rtl import Bench, Cosimulation, Files, Job
    from opsched.rtl.choices import Instructions, Names
    from opsched.rtl.running import CosimulatedFunction
    from opsched.runtime.samples import Inputs
    from opsched.sim.devices import Devices
    from opsched.sim.findings import Divergence
    from opsched.sim.function import SimulatedFunction
    from opsched.vdevice import VDevice


class Executable:
    """The functions of a module as machine code. Calling it calls the first; see `exe[name]`."""

    def __init__(
        self, program: Program, threads: int | None = None, native: Native | None = None
    ) -> None:
        self.program = program
        self.threads = host.thread_count(threads)
        self._chosen_threads = None if threads is None else self.threads
        device = program.accelerator
        self._native = native or build(program.code, simulated=device is not None)
        self._devices: Devices | None = None
        bind: Callable[[Entry, Program, Native], Function]
        if device is None:
            bind = partial(Function, threads=self.threads)
        else:
            from opsched.sim import decoder, devices
            from opsched.sim.function import SimulatedFunction

            vpes = sorted({vpe for entry in program.code.entries for vpe in entry.vpes})
            memories = (memory.of_vpe(vpe) for vpe in vpes for memory in device.vpes[vpe].memories)
            self._devices = devices.Devices(memories)
            instructions = decoder.instruction_set(program)
            bind = partial(SimulatedFunction, instructions=instructions, devices=self._devices)
        self._functions = {
            entry.name: bind(entry, program, self._native) for entry in program.code.entries
        }
        self._state = State(program.code)
        self._select(program.code.entries[0].name)

    def _select(self, name: str) -> None:
        self._function = function = self._functions[name]
        self._call: Callable[..., Any]
        self._stateful: StatefulFunction | None = None
        if self.program.code.state:
            self._call = self._stateful = StatefulFunction(
                function, self.program.code.state, self._state
            )
        else:
            self._call = function if self.program.accelerator else with_fast_path(function)

    def _complete(self, inputs: Sequence[object]) -> Sequence[object]:
        return self._stateful.complete(inputs) if self._stateful else inputs

    def __call__(self, *inputs: object, out: object = None) -> Any:
        """Returns one array, or a tuple for several outputs.

        `out` gives arrays to write into: one, a sequence in order, or a dict by name.
        """
        return self._call(*inputs) if out is None else self._call(*inputs, out=out)

    def run(self, inputs: Mapping[str, object], out: object = None) -> dict[str, Array]:
        """Takes the inputs by name, and returns the outputs by name."""
        if stateful := self._stateful:
            with self._state.lock:
                return outputs_by_name(stateful.entry, self(*stateful.in_order(inputs), out=out))
        entry = self._function.entry
        return outputs_by_name(entry, self(*inputs_in_order(entry, inputs), out=out))

    def trace(self, *inputs: object, out: object = None) -> Trace:
        """Runs on the simulator as a call does, and times the run by the device's description."""
        from opsched.api.trace import Trace
        from opsched.sim.history import LoggedHistory

        function, device = self._simulated("trace", "exe.time(...)")
        results, log, replay, plan = function.record(self._complete(inputs), out)
        entry = function.entry
        outputs = {
            argument.name: array for argument, array in zip(entry.outputs, results, strict=True)
        }
        return Trace(entry, plan, LoggedHistory(log, device), outputs, replay)

    def compare(self, record: str | os.PathLike[str]) -> Divergence:
        """Repeats the call that an export built with `make DEBUG=1` recorded in a folder or a file.

        The result is true if they agree, and else names the first block, element and instruction.
        """
        from opsched.sim.divergence import divergence
        from opsched.sim.dump import read_dump

        dump = read_dump(Path(record))
        names = {entry.symbol: entry.name for entry in self.program.code.entries}
        if dump.symbol not in names:
            raise ShapeError(
                f"{dump.log} is of a function {dump.symbol!r}, which this module lacks"
            )
        function, _ = self[names[dump.symbol]]._simulated("compare", "mod.check(...)")
        self._require_first_kind("compare a debug build of")
        return divergence(function, self.program.weights, dump)

    def _simulated(self, action: str, otherwise: str) -> tuple[SimulatedFunction, VDevice]:
        from opsched.sim.function import SimulatedFunction

        function, device = self._function, self.program.accelerator
        if device is None or not isinstance(function, SimulatedFunction):
            raise UnsupportedError(
                f"cannot {action} a module that runs on the CPU: only accelerators are simulated\n"
                f"  try: {otherwise}, or a target that is an accelerator"
            )
        return function, device

    def _require_first_kind(self, action: str) -> None:
        if issued := self.program.code.issued:
            raise UnsupportedError(
                f"cannot {action} a module that uses vPE {max(issued)}, which differs from vPE 0\n"
                "  try: a device that has only vPEs of one kind"
            )

    def cosimulate(
        self,
        bench: Bench,
        *inputs: object,
        units: Names = None,
        blocks: Names = None,
        instructions: Instructions = None,
        batch: int | None = None,
        rtol: float = 0.0,
        atol: float = 0.0,
        check: bool = True,
    ) -> Cosimulation:
        """Runs a call with the device's work in an RTL test bench: all of it, or what is chosen.

        The first wrong result raises `rtl.MismatchError`, unless `check` is off.
        """
        from opsched.rtl.choices import Choice
        from opsched.rtl.differences import Tolerance

        choice, tolerance = Choice(units, blocks, instructions, batch), Tolerance(rtol, atol)
        return self._in_rtl().cosimulate(self._complete(inputs), bench, choice, tolerance, check)

    def rtl_jobs(
        self,
        *inputs: object,
        units: Names = None,
        blocks: Names = None,
        instructions: Instructions = None,
        batch: int | None = None,
        files: Files | None = None,
    ) -> list[Job]:
        """What `cosimulate` would give a bench, to be written as files. No simulator is needed."""
        from opsched.rtl import Files
        from opsched.rtl.choices import Choice

        choice = Choice(units, blocks, instructions, batch)
        return self._in_rtl().jobs(self._complete(inputs), files or Files(), choice)

    def _in_rtl(self) -> CosimulatedFunction:
        from opsched.rtl.running import CosimulatedFunction

        if self.program.accelerator is None:
            raise UnsupportedError(
                "a module that runs on the CPU has no instructions for RTL\n"
                "  try: a target that is an accelerator"
            )
        self._require_first_kind("run in RTL")
        return CosimulatedFunction(self._function.entry, self.program, self._native)

    @property
    def state(self) -> dict[str, Array]:
        """Copies of what `compile(state=)` keeps, by the names of the inputs."""
        with self._state.lock:
            return {name: value.copy() for name, value in self._state.values.items()}

    def reset_state(self) -> None:
        """Forgets what `compile(state=)` keeps, so that the next call is like the first."""
        with self._state.lock:
            self._state.values.clear()

    def reset_device(self) -> None:
        """Forgets what earlier calls left on the simulated device, such as pinned weights."""
        if self._devices is not None:
            self._devices.reset()

    @property
    def memory_map(self) -> MemoryMap:
        """The address and the lifetime of each buffer of every function."""
        return MemoryMap(self.program.code.memory_map)

    def __getitem__(self, name: str) -> Self:
        """The same module, with the named function as the one to call, run and time."""
        if name not in self._functions:
            names = ", ".join(map(repr, self._functions))
            raise ShapeError(f"no function named {name!r}; the functions are {names}")
        selected = copy.copy(self)
        selected._select(name)
        return selected

    def __iter__(self) -> Iterator[str]:
        """The names of the functions."""
        return iter(self._functions)

    @property
    def source(self) -> str:
        """The generated C, followed by any that users gave."""
        return "\n".join(without_sites(self.program.code.sources).values())

    def time(self, *inputs: object, out: object = None, seconds: float = 0.2) -> float:
        """The median seconds per call, measured for about `seconds`."""
        call = partial(self._stateful, advance=False) if self._stateful else self
        return median_seconds(partial(call, *inputs, out=out), seconds)

    def profile(self, *inputs: object, seconds: float = 0.2) -> Profile:
        """The median seconds of each op-block, inside about `seconds` of whole calls."""
        if self.program.accelerator:
            raise UnsupportedError(
                "cannot profile a module whose accelerator is simulated\n"
                "  try: exe.trace(...), which gives modelled cycles"
            )
        return profile(self._function, inputs, seconds, self._stateful)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `opsched.load` runs without a compiler."""
        write_archive(Path(path), Archive(self.program, self._native, self._chosen_threads))

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        name: str | None = None,
        freestanding: bool = False,
        inputs: Inputs = None,
    ) -> None:
        """Writes a standalone C project, in which `make` builds a library and the program `run`.

        A `name` goes into the library's symbols, so that one program can link several models.
        If it is `freestanding`, it needs no files, heap, threads or libc, and `run` is a self-test
        on `inputs`, which are random by default.
        """
        from opsched.runtime.exporting import export  # jinja2 imports slower than a load

        if inputs is not None and not freestanding:
            raise ShapeError("inputs= is for the self-test, which only freestanding=True has")
        samples = self._samples(inputs) if freestanding else None
        export(self.program, Path(folder), self._chosen_threads, name=name, samples=samples)

    def save_stream(self, path: str | os.PathLike[str], *inputs: object) -> None:
        """Writes the accelerator's words and the weights as a relocatable command stream.

        It is for the shapes of `inputs`, which are needed only if a size is symbolic.
        """
        from opsched.runtime import samples
        from opsched.sim import streams

        function, _ = self._simulated("write a command stream for", "exe.export(...)")
        streams.require_streamable(self.program.code, function.entry)
        if function.entry.sizes and not inputs:
            raise ShapeError(
                f"a command stream is for fixed shapes, and {signature(function.entry)} has "
                "symbolic ones\n  try: example inputs, which in the shell are -i or --shape"
            )
        given = self._complete(inputs) if inputs else samples.random_inputs(function)
        write_stream(Path(path), streams.record(self.program, function, given))

    def _samples(self, inputs: Inputs) -> list[Sample]:
        """A first call of each function, on one thread."""
        from opsched.runtime.samples import samples

        require_standalone(self.program.code, "export")
        fresh = Executable(self.program, 1, self._native)
        return samples(fresh._functions, self._function.entry.name, inputs)

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> object:
            message = f"an executable has no attribute {name!r}"
            raise AttributeError(with_pointer(message, "an executable", name))

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """What a notebook shows."""
        device, plural = self.program.accelerator, "s" * (self.threads != 1)
        where = f"{device.name}, simulated" if device else f"the CPU, {self.threads} thread{plural}"
        functions = map(signature, self.program.code.entries)
        printer.text("\n  ".join([f"Executable for {where}", *functions]))

    def __repr__(self) -> str:
        functions = "; ".join(map(signature, self.program.code.entries))
        return f"<Executable {functions}, threads={self.threads}>"


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Executable:
    """Reads what `exe.save` or `save_stream` wrote. It holds code: load only what you trust."""
    if is_stream(Path(path)):
        from opsched.sim.streams import replaying

        return Executable(replaying(Path(path)), threads)
    archive = read_archive(Path(path))
    return Executable(
        archive.program, archive.threads if threads is None else threads, archive.native
    )
