"""The options of `opsched trace` and `opsched disassemble`."""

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
