"""Opens the model that a command names: ONNX, TFLite, a saved module, Python or a workload."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import opsched
from opsched import vdevice
from opsched.cli.shapes import FORMS, Shapes, parse_shapes
from opsched.cli.waiting import waiting
from opsched.emit.program import Argument
from opsched.errors import Error, ShapeError
from opsched.runtime import host, stream_file
from opsched.runtime.archive import MAGIC, MODULE_MAGIC
from opsched.user_code import PYTHON_FILE, run_file, running
from opsched.vdevice.loading import read_parameters

if TYPE_CHECKING:
    from opsched import Executable, Module

_WORKLOAD = "workload:"

IMPORTED = (".onnx", ".tflite")


@dataclass(frozen=True, slots=True)
class Request:
    """The options that say which model is meant."""

    model: str
    target: str | None = None
    schedule: Path | None = None
    shapes: Sequence[str] = ()
    function: str | None = None
    threads: int | None = None
    winograd: bool = True
    tuning: Path | None = None
    arch_config: Path | None = None

    @property
    def device(self) -> vdevice.VDevice | None:
        """The one that the options give, if they do."""
        if self.arch_config is None:
            return None if self.target is None else vdevice.get(self.target)
        if self.arch_config.suffix.lower() not in (".json", ".toml"):
            raise Error(f"--arch-config takes a .json or .toml file, not {self.arch_config}")
        if self.target is None:
            return vdevice.get(self.arch_config)
        preset, parameters = read_parameters(self.arch_config, self.target)
        if preset not in (self.target, vdevice.get(self.target).name):
            raise Error(f"{self.arch_config} is for {preset}, and --target is {self.target}")
        try:
            return vdevice.get(self.target, **parameters)
        except Error as error:
            raise Error(f"{self.arch_config}: {error}") from None

    @property
    def known_device(self) -> vdevice.VDevice | None:
        """The module's, if that is clear before the model is opened."""
        has_none = self.workload is not None or self.path.suffix.lower() in IMPORTED
        return self.device or (vdevice.get("cpu") if has_none else None)

    @property
    def workload(self) -> str | None:
        return self.model.removeprefix(_WORKLOAD) if self.model.startswith(_WORKLOAD) else None

    @property
    def path(self) -> Path:
        """A workload has no file, and its name stands for one."""
        found = PYTHON_FILE.fullmatch(self.model)
        return Path(self.workload or (found[1] if found else self.model))

    @property
    def files(self) -> list[Path]:
        """Those that are read, and so must not be written."""
        named = PYTHON_FILE.fullmatch(self.target or "")
        target = Path(named[1] if named else self.target) if self.target else None
        own = self.path if self.workload is None else None
        paths = own, self.schedule, target, self.tuning, self.arch_config
        return [path for path in paths if path is not None]


@dataclass(frozen=True, slots=True)
class Model:
    """It has a `mod`, or else it was `saved`. `shapes` are those that importing has not applied."""

    request: Request
    function: str
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    mod: Module | None = None
    saved: Executable | None = None
    shapes: Shapes = field(default_factory=dict)

    def module(self, option: str) -> Module:
        """For an option that needs definitions."""
        if self.mod is None:
            raise _only_code(self.request, option)
        return self.mod

    def compile(self) -> Executable:
        if self.saved is not None:
            return self.saved
        with waiting("Compiling"):
            mod, request = self.module("compiling"), self.request
            exe = mod.compile(threads=request.threads, winograd=request.winograd)
        placements = (block.placement for name in mod.functions for block in mod.blocks(name))
        if mod.target.is_accelerator and "device" not in placements:
            print(
                f"opsched: no op-block runs on {mod.target.name}; `opsched show` gives the reasons"
                "\n  try: `opsched quantize` first, if the model is float",
                file=sys.stderr,
            )
        return exe


def open_model(request: Request, *, makes_inputs: bool = False) -> Model:
    """Only imported files and workloads take shapes, unless the command `makes_inputs`."""
    host.thread_count(request.threads)
    shapes, path = parse_shapes(request.shapes), request.path
    is_file = request.workload is None
    python = PYTHON_FILE.fullmatch(request.model) if is_file else None
    saved = is_file and is_saved(path)
    steps = _read(request.schedule) if request.schedule else b""
    defined = is_file and is_module(path)
    if request.tuning is not None:
        from opsched.runtime.store import Store  # sqlite3 takes a while to import

        with Store(request.tuning, create=False):
            pass
    if shapes and (python or saved or defined) and not makes_inputs:
        raise Error(f"--shape is for importing an ONNX file, and {path} has its shapes already")
    if saved:
        return _open_saved(request, shapes)
    variables: dict[str, Any] = {}
    with redirect_stdout(sys.stderr):  # what users' files print is no part of the result
        if python:
            variables = run_file(path, _read(path))
            mod = _retargeted(_find_module(path, variables, python[2]), request)
        elif defined:
            from opsched.api.saved_modules import load_module

            mod = load_module(path, target=request.device)
        else:
            mod, shapes = (_imported if is_file else _generated)(request, shapes), {}
        if request.schedule:
            run_file(request.schedule, steps, variables | {"mod": mod})
    if request.tuning is not None:
        mod = _tuned(mod, request.tuning)
    from opsched.emit.module import arguments_of  # running a saved module needs no compiler

    known = mod.signature(request.function)
    inputs, outputs = (arguments_of(side, known.symids) for side in (known.inputs, known.outputs))
    return Model(request, known.name, inputs, outputs, mod=mod, shapes=shapes)


def _imported(request: Request, shapes: Shapes) -> Module:
    target = request.device or "cpu"
    given = {k: (v.start, v.stop - 1) if isinstance(v, range) else v for k, v in shapes.items()}
    lite = request.path.suffix.lower() == ".tflite"
    importer = opsched.from_tflite if lite else opsched.from_onnx
    try:
        with waiting("Importing"):
            return importer(request.path, target=target, shapes=given)
    except ShapeError as error:
        hint = f"\n  on the command line, shapes= is {FORMS}" * ("shapes=" in str(error))
        raise ShapeError(f"{error}{hint}") from None


def _generated(request: Request, shapes: Shapes) -> Module:
    from opsched import workloads

    name = request.workload or ""
    for size in shapes.keys() - workloads.sizes(name).keys():
        raise ShapeError(f"{name} has no size {size!r}; it has {', '.join(workloads.sizes(name))}")
    sizes: dict[str, Any] = dict(shapes)
    with waiting("Generating"):
        return workloads.get(name, request.device or "cpu", **sizes)


def _tuned(mod: Module, store: Path) -> Module:
    tuned = mod.tuned(store)
    if tuned.script() == mod.script():
        note = f"{store} has no better schedule for any op-block of this model on {mod.target.name}"
        print(f"opsched: note: {note}", file=sys.stderr)
    return tuned


def is_module(path: Path) -> bool:
    """Whether `mod.save` wrote it."""
    return _read(path, len(MODULE_MAGIC)) == MODULE_MAGIC


def is_saved(path: Path) -> bool:
    if path.exists() and not path.is_file():  # a pipe could be read only once
        raise Error(f"cannot read {path}: it is not a regular file")
    return _read(path, len(MAGIC)) in (MAGIC, stream_file.MAGIC)


def _read(path: Path, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def _only_code(request: Request, option: str) -> Error:
    return Error(
        f"{option} needs the model's definitions, and {request.path} holds only compiled code\n"
        "  try: the ONNX or Python file that it was compiled from"
    )


def _open_saved(request: Request, shapes: Shapes) -> Model:
    given = {"--target": request.target, "--schedule": request.schedule, "--tuning": request.tuning}
    for option, value in (*given.items(), ("--no-winograd", None if request.winograd else True)):
        if value is not None:
            raise _only_code(request, option)
    exe = opsched.load(request.path, threads=request.threads)
    function = request.function or next(iter(exe))
    exe[function]  # refuses an unknown name
    entry = next(entry for entry in exe.program.code.entries if entry.name == function)
    return Model(request, function, entry.inputs, entry.outputs, saved=exe, shapes=shapes)


def _find_module(path: Path, variables: dict[str, Any], chosen: str | None) -> Module:
    found = {name: v for name, v in variables.items() if isinstance(v, opsched.Module)}
    if chosen is None and ("mod" in found or len(set(found.values())) == 1):
        return found.get("mod") or next(iter(found.values()))
    if chosen not in variables:
        problem = f"has no {chosen!r}" if chosen else "defines no module"
        if not found:
            fix = f"mod = opsched.Module(...) at its top level, or {path}:NAME for a function"
            raise Error(f"{path} {problem}\n  try: {fix}")
        problem = f"{problem}; it defines" if chosen else "defines several modules:"
        raise Error(f"{path} {problem} {', '.join(found)}\n  try: {path}:{next(iter(found))}")
    with running(path):
        value = variables[chosen]() if inspect.isfunction(variables[chosen]) else variables[chosen]
    if not isinstance(value, opsched.Module):
        raise Error(f"{path}:{chosen} gives a {type(value).__name__}, not an opsched.Module")
    return value


def _retargeted(mod: Module, request: Request) -> Module:
    if (target := request.device) is None or target is mod.target:
        return mod
    if mod.script():
        note = f"the schedules in {request.path} are for {mod.target.name}, so they are not used"
        print(f"opsched: note: {note}", file=sys.stderr)
    return mod.retarget(target)
