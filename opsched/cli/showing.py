"""What `opsched show` does."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from opsched.cli.model import Model, Request, open_model
from opsched.cli.output import Report, check_destination, write_file
from opsched.cli.waiting import waiting
from opsched.emit.signature import describe
from opsched.errors import Error
from opsched.viz.labels import shown

if TYPE_CHECKING:
    from opsched import Module

_IMAGES = (".svg", ".png", ".pdf")
_PICTURES = (*_IMAGES, ".gv", ".dot")
_TEXTS = (".txt", ".json", ".py", ".c")


@dataclass(frozen=True, slots=True)
class View:
    """The options that say what to show."""

    block: str | None
    around: str | None
    reach: int
    collapse: bool
    stage: str | None
    script: bool
    source: bool

    @property
    def options(self) -> list[str]:
        names = ("block", "around", "stage", "script", "source")
        return [f"--{name}" for name in names if getattr(self, name) not in (None, False)]


def show(request: Request, view: View, output: Path | None, report: Report) -> None:
    if len(options := view.options) > 1 and options != ["--block", "--script"]:
        raise Error(f"give {options[0]} or {options[-1]}, not both")
    if output is not None:
        only_text = view.stage is not None or view.script or view.source
        check_destination(output, _TEXTS if only_text else _PICTURES + _TEXTS, request.files)
    model = open_model(request)
    if output is not None and output.suffix.lower() in _PICTURES:
        _draw(model, view, output)
    elif output is None:
        _tell(model, view, report)
    else:
        _tell(model, view, content := Report())
        content.write(output)
    if output is not None:
        report.add(f"Wrote {output}", output=str(output))


def _draw(model: Model, view: View, output: Path) -> None:
    mod, kind = model.module("a picture"), output.suffix.lower()
    block, around = (name and block_symid(model, name) for name in (view.block, view.around))
    with waiting("Drawing"):
        picture = mod.show_schedule_tree(
            model.request.function, block, around=around, reach=view.reach, collapse=view.collapse
        )
        write_file(output, picture.pipe(kind[1:]) if kind in _IMAGES else picture.source.encode())


def block_symid(model: Model, name: str) -> str:
    """A block may be given by its number, as `#12`, or as `12` if that is no tensor's name."""
    blocks, number = model.module("--block").blocks(model.function), name.removeprefix("#")
    if not number.isdecimal() or any(name in block.symids for block in blocks):
        return name
    if len(number) > 9 or int(number) >= len(blocks):
        raise Error(f"there is no op-block #{number}: the last is #{len(blocks) - 1}")
    return blocks[int(number)].symids[-1]


def _tell(model: Model, view: View, report: Report) -> None:
    if view.source:
        source = model.compile().source
        report.add(source, source=source)
    elif model.saved is not None and not view.options:
        _tell_saved(model, report)
    elif view.stage is not None:
        graph = model.module("--stage").graph(view.stage, model.function)
        report.add(graph, stage=view.stage, graph=graph)
    elif view.script:
        script = _script(model, view.block)
        report.add(script, script=script)
    elif view.block is not None:
        mod = model.module("--block")
        loops = mod.get_op_schedule(model.function, block_symid(model, view.block)).lower()
        report.add(loops, loops=loops)
    else:
        mod, around = model.module("--around"), view.around and block_symid(model, view.around)
        chosen = model.request.function
        text = mod.summary(chosen, around=around, reach=view.reach, collapse=view.collapse)
        report.add(text, **_interface(model, mod.target.name), blocks=_blocks(mod, model.function))


def _script(model: Model, block: str | None) -> str:
    """With the automatic steps written out, so that they can be edited."""
    mod = model.module("--script")
    every = [own.symids[-1] for own in mod.blocks(model.function) if own.schedulable]
    symids = every if block is None else [block_symid(model, block)]
    handles = [mod.get_op_schedule(model.function, symid) for symid in symids]
    for handle in handles:
        if handle.state.is_automatic:
            handle.auto()
    return (mod.script(model.function) if block is None else handles[0].script()).rstrip("\n")


def _interface(model: Model, target: str) -> dict[str, object]:
    arguments = msgspec.to_builtins({"inputs": model.inputs, "outputs": model.outputs})
    return {"function": model.function, "target": target, **arguments}


def _blocks(mod: Module, function: str) -> list[dict[str, object]]:
    symids = mod.signature(function).symids
    return [
        {
            "name": block.symids[-1],
            "symids": block.symids,
            "reads": [symids.get(tensor, tensor.name) for tensor in block.content.inputs],
            "placement": block.placement,
            "reason": block.reason,
            "schedulable": block.schedulable,
            "vpe": block.vpe,
        }
        for block in mod.blocks(function)
    ]


def _tell_saved(model: Model, report: Report) -> None:
    assert model.saved is not None
    program, lines = model.saved.program, []
    target = program.accelerator.name if program.accelerator else "cpu"
    for entry in program.code.entries:
        if model.request.function in (None, entry.name):
            count = f"{len(entry.blocks):,} op-block{'s' * (len(entry.blocks) != 1)}"
            lines.append(f"function {shown(entry.name)}: {count}, compiled for {shown(target)}")
            lines += [f"  input  {shown(describe(argument))}" for argument in entry.inputs]
            lines += [f"  output {shown(describe(argument))}" for argument in entry.outputs]
        if entry.name == model.function:
            blocks = [{"name": symids[-1], "symids": symids} for symids in entry.blocks]
    report.add("\n".join(lines), **_interface(model, target), blocks=blocks)
