"""What `opsched compile` does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opsched.api.executable import Executable
from opsched.cli.model import Model, Request, is_saved, open_model
from opsched.cli.output import Report, check_destination, check_folder
from opsched.cli.running import check_blocks
from opsched.cli.samples import sample_inputs
from opsched.cli.waiting import waiting
from opsched.emit.prefixing import Names
from opsched.errors import Error
from opsched.runtime.stream_file import SUFFIX


@dataclass(frozen=True, slots=True)
class Form:
    """The options that say what to write. The last three imply a `project`."""

    output: str | None
    stream: bool
    project: bool
    freestanding: bool
    block: str | None
    name: str | None = None


def compile_model(
    request: Request, inputs: Sequence[str], form: Form, report: Report, *, check: bool
) -> None:
    path, kind = destination(request, form)
    library = f"lib{Names(form.name).stem}.a"
    if form.name is not None and form.block is not None:
        raise Error("--name is for a whole model, and not for --block")
    calls = check or kind == "stream" or form.freestanding or form.block is not None
    if inputs and not calls:
        raise Error("compiling takes inputs only with --check, --stream, --freestanding or --block")
    model = open_model(request, makes_inputs=calls)
    needed = inputs or model.shapes or check or form.block is not None
    arrays = sample_inputs(model, inputs) if needed else []
    if check:
        check_blocks(model, arrays, report)
    if form.block is not None:
        _export_block(model, form, path, arrays)
    else:
        exe = model.compile()
        with waiting("Writing"):
            given = arrays if needed else None
            write(exe, path, kind, given, name=form.name, freestanding=form.freestanding)
    if kind == "project":
        built = "self-test" if form.freestanding else "program"
        text = f"Wrote a C project in {path}, where `make` builds {library} and the {built} `run`"
    else:
        text = f"Wrote {path}, {path.stat().st_size:,} bytes"
    report.add(text, output=str(path), kind=kind)


def write(
    exe: Executable,
    path: Path,
    kind: str,
    arrays: Sequence[object] | None = None,
    *,
    name: str | None = None,
    freestanding: bool = False,
) -> None:
    """To what `destination` gave."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "project":
        exe.export(
            path, name=name, freestanding=freestanding, inputs=arrays if freestanding else None
        )
    elif kind == "stream":
        exe.save_stream(path.resolve(), *arrays or ())
    else:
        exe.save(path.resolve())


def destination(request: Request, form: Form) -> tuple[Path, str]:
    project = form.project or form.freestanding or (form.block, form.name) != (None, None)
    suffix = "" if project else SUFFIX if form.stream else ".opsched"
    path = Path(form.output or request.path.stem + suffix)
    stream = form.stream or (path.suffix.lower() == SUFFIX and not form.project)
    if stream and project:
        raise Error(
            "a command stream is one file, and not a C project\n"
            "  try: write the stream, and then give it to `opsched compile` as the model"
        )
    folder = path.is_dir() or not path.suffix or (form.output or "").endswith("/")
    if project or (folder and not stream):
        check_folder(path)
        return path, "project"
    check_destination(path, (), request.files)
    if path.exists() and path.stat().st_size and not is_saved(path):
        raise Error(f"cannot write {path}: it is not a saved module\n  try: another name")
    return path, "stream" if stream else "saved"


def _export_block(model: Model, form: Form, folder: Path, arrays: Sequence[object]) -> None:
    from opsched.cli.showing import block_symid

    mod = model.module("--block")
    assert form.block is not None
    symid = block_symid(model, form.block)
    with waiting("Compiling"):
        exe = mod.export_block(
            folder, symid, *arrays, freestanding=form.freestanding, winograd=model.request.winograd
        )
        exe.save(folder / "block.opsched")
