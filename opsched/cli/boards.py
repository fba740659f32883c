"""The options of `opsched trace`, `disassemble` and `rtl`."""

from pathlib import Path
from typing import Annotated

import typer

from opsched.cli.options import (
    Function,
    Inputs,
    Json,
    ModelFile,
    MoreInputs,
    Schedule,
    Shapes,
    Target,
    Tuning,
)
from opsched.cli.output import Report


def trace(
    model: ModelFile,
    inputs: Inputs = None,
    more: MoreInputs = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Also write a .json or .txt file, or the timeline as .svg or .png.",
        ),
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the units over time: .svg or .png.")
    ] = None,
    roofline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw a roofline plot: .svg or .png.")
    ] = None,
    chrome: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a .json file for Perfetto.")
    ] = None,
    listing: Annotated[
        Path | None, typer.Option(metavar="FILE", help="List every word in a .txt file.")
    ] = None,
    block: Annotated[
        str | None,
        typer.Option(metavar="SYMID", help="Only this op-block, in table, timeline and listing."),
    ] = None,
    record: Annotated[
        Path | None,
        typer.Option(
            "--compare",
            metavar="DIR",
            help="Find where a `make DEBUG=1` run differs from the simulator; exit 1 if it does.",
        ),
    ] = None,
    timing_only: Annotated[
        bool,
        typer.Option("--timing-only", help="Compute no values: the same figures, much sooner."),
    ] = False,
    target: Target = None,
    schedule: Schedule = None,
    tuning: Tuning = None,
    shape: Shapes = None,
    function: Function = None,
    as_json: Json = False,
) -> None:
    """Simulate a model on its accelerator, and show where the modelled cycles went."""
    from opsched.cli import model as models
    from opsched.cli import tracing

    request = models.Request(model, target, schedule, shape or (), function, tuning=tuning)
    files, report = (inputs or []) + (more or []), Report(as_json=as_json)
    views = tracing.Views(output, timeline, roofline, chrome, listing, block, timing_only)
    if record is None:
        tracing.trace(request, files, views, report)
    else:
        tracing.compare(request, files, record, views, report)
    report.print()


def disassemble(
    stream: Annotated[Path, typer.Argument(metavar="STREAM", help="A .cmds file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A .txt or .json file.")
    ] = None,
    lines: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Only the first N lines.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the commands of a stream that `opsched compile -o FILE.cmds` wrote."""
    from opsched.cli import tracing

    tracing.disassemble(stream, output, lines, as_json=as_json)


def rtl(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL [INPUT]...] [FILE.v]...",
            help="With no MODEL, the instructions of --target run alone. With no INPUT, at random.",
        ),
    ] = None,
    simulator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="icarus (the default), verilator, or any command."),
    ] = None,
    write: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Only write each job's files.")
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Check what a bench has added to those.")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option("--output", "-o", metavar="FILE", help="The model's outputs, as for `run`."),
    ] = None,
    unit: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this unit runs in RTL.")
    ] = None,
    block: Annotated[
        list[str] | None, typer.Option(metavar="SYMID", help="Only this tensor's op-block.")
    ] = None,
    instruction: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one, by name or number.")
    ] = None,
    values: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A parameter, when there is no model."),
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", help="The most instructions in a job.")
    ] = None,
    top: Annotated[str | None, typer.Option(metavar="MODULE", help="The bench's module.")] = None,
    options: Annotated[str, typer.Option(help="More options for iverilog or verilator.")] = "",
    folder: Annotated[
        Path | None, typer.Option(help="Where the simulator runs, and its files are kept.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="The most for one job.")] = 120.0,
    per: Annotated[str, typer.Option(help="A file per memory, or per operand.")] = "memory",
    word_bits: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]BITS", help="The width of a file's words.")
    ] = None,
    memory: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this memory has a file.")
    ] = None,
    dram_base: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Where the device sees DRAM's file.")
    ] = None,
    rtol: Annotated[float, typer.Option(help="The relative tolerance for floats.")] = 0.0,
    atol: Annotated[float, typer.Option(help="The absolute one.")] = 0.0,
    target: Target = None,
    schedule: Schedule = None,
    shape: Shapes = None,
    function: Function = None,
    as_json: Json = False,
) -> None:
    """Run a device's instructions in your Verilog test bench; exit 1 if a result differs."""
    from opsched.cli import cosimulation
    from opsched.cli import model as models

    files = cosimulation.files_of(per, word_bits or (), memory or (), dram_base)
    tolerance = {"rtol": rtol, "atol": atol}
    plan = cosimulation.Plan(
        simulator, write, compare, top, options, folder, timeout, files, tolerance
    )
    named = [int(name) if name.isdecimal() else name for name in instruction or ()]
    chosen = {"units": unit or None, "blocks": block or None, "instructions": named or None}
    request = models.Request("", target, schedule, shape or (), function)
    report = Report(as_json=as_json)
    cosimulation.run_rtl(
        request, paths or (), plan, chosen | {"batch": batch}, values or (), output or (), report
    )
    report.print()
