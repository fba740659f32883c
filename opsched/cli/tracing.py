"""What `opsched trace` and `opsched disassemble` do."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import opsched
from opsched.cli.model import Model, Request, open_model
from opsched.cli.output import Report, check_destination, write_file
from opsched.cli.running import DIFFERS, describe_inputs
from opsched.cli.samples import sample_inputs, sample_sizes
from opsched.cli.waiting import waiting
from opsched.errors import Error

if TYPE_CHECKING:
    from opsched.sim.accounts import BlockCost
    from opsched.sim.listing import Issued

_PICTURES = (".svg", ".png")
_TOTALS = (
    *("cycles", "device_cycles", "energy_pj", "dram_bytes", "busy", "fences", "words"),
    *("utilisation", "memory_bytes", "reuse"),
)


@dataclass(frozen=True, slots=True)
class Views:
    """The files to write. `block` narrows the table, the timeline and the listing to one."""

    output: Path | None
    timeline: Path | None
    roofline: Path | None
    chrome: Path | None
    listing: Path | None
    block: str | None
    timing_only: bool


def trace(request: Request, inputs: Sequence[str], views: Views, report: Report) -> None:
    kinds = {
        "output": (".json", ".txt", *_PICTURES),
        "timeline": _PICTURES,
        "roofline": _PICTURES,
        "chrome": (".json",),
        "listing": (".txt",),
    }
    files = {option: path for option in kinds if (path := getattr(views, option))}
    if len({path.resolve() for path in files.values()}) < len(files):
        raise Error("two options name the same file")
    for option, path in files.items():
        check_destination(path, kinds[option], request.files)
    if views.timing_only and (views.chrome or views.listing):
        raise Error("--timing-only keeps no words, so it cannot write --listing or --chrome")
    model = open_model(request, makes_inputs=True)
    found = (_estimated if views.timing_only else _traced)(model, inputs, report)
    blocks, chosen = found.blocks, None
    if (which := views.block) is not None:
        named = any(which in block.symids for block in blocks)
        number = which.removeprefix("#")
        chosen = found.block(int(number) if number.isdecimal() and not named else which)
        blocks = type(blocks)([chosen])
    facts = {name: getattr(found, name) for name in _TOTALS}
    traffic = [{"from": a, "to": b, "bytes": size} for (a, b), size in found.traffic.items()]
    report.add(f"{found!r}\n", modelled=True, **facts, traffic=traffic)
    report.add(repr(blocks), blocks=list(map(_block_facts, blocks)))
    for option, path in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if option == "roofline":
            found.roofline().save(path)
        elif path.suffix.lower() in _PICTURES:
            found.timeline(block=chosen.number if chosen else None).save(path)
        elif option == "chrome" and isinstance(found, opsched.Trace):
            found.save_chrome(path)
        elif option == "listing" and isinstance(found, opsched.Trace):
            words = chosen.words if chosen else range(found.words)
            write_file(path, f"{found.listing(words.start, words.stop)}\n".encode())
        else:
            report.write(path)
    report.add("\n".join(f"Wrote {p}" for p in files.values()), files=[*map(str, files.values())])


def _traced(model: Model, inputs: Sequence[str], report: Report) -> "opsched.Estimate":
    arrays = sample_inputs(model, inputs)
    exe = model.compile()[model.function]
    given = {argument.name: array for argument, array in zip(model.inputs, arrays, strict=True)}
    report.add(describe_inputs(given, random=not inputs), inputs={n: given[n].shape for n in given})
    with waiting("Simulating"):
        return exe.trace(*arrays)


def _estimated(model: Model, inputs: Sequence[str], report: Report) -> "opsched.Estimate":
    mod = model.module("--timing-only")
    sizes = sample_sizes(model, inputs)
    listed = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    report.add(listed and f"With {listed}", sizes=sizes)
    with waiting("Estimating"):
        return mod.estimate(sizes, function=model.function)


def _block_facts(block: "BlockCost") -> dict[str, object]:
    return asdict(block) | {"words": [block.words.start, block.words.stop]}


def compare(
    request: Request, inputs: Sequence[str], record: Path, views: Views, report: Report
) -> None:
    """Ends the command if the record differs."""
    if inputs or any(getattr(views, field.name) for field in fields(views)[1:]):
        raise Error("--compare takes its inputs from the record, and draws nothing")
    if views.output is not None:
        check_destination(views.output, (".json", ".txt"), [*request.files, record / "log.txt"])
    if not record.exists():
        raise Error(f"cannot read {record}: there is no such folder or file")
    exe = open_model(request).compile()
    with waiting("Comparing"):
        found = exe.compare(record)
    report.add(
        repr(found),
        ok=bool(found),
        block=found.block,
        name=found.name,
        element=found.element and asdict(found.element),
        instruction=found.instruction and _word_facts(found.instruction),
        issue=found.issue,
        on_chip=found.on_chip and asdict(found.on_chip),
        on_host=found.on_host,
        suspects=list(map(asdict, found.suspects)),
    )
    if views.output is not None:
        report.write(views.output)
    if not found:
        report.print()
        raise typer.Exit(DIFFERS)


def _word_facts(word: "Issued") -> dict[str, object]:
    names = ("number", "name", "text", "unit", "stage", "indices", "line")
    return {name: getattr(word, name) for name in names}


def disassemble(stream: Path, output: Path | None, lines: int | None, *, as_json: bool) -> None:
    if output is not None:
        check_destination(output, (".json", ".txt"), [stream])
    listed = islice(opsched.disassemble(stream), lines)
    if output is None and not as_json:
        sys.stdout.writelines(f"{line}\n" for line in listed)
        return
    report, kept = Report(as_json=as_json), list(listed)
    report.add("\n".join(kept), lines=kept)
    report.print() if output is None else report.write(output)
