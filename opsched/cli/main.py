"""The `opsched` command."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from opsched.cli.boards import disassemble, rtl, trace
from opsched.cli.options import (
    Check,
    Function,
    Inputs,
    Json,
    ModelFile,
    MoreInputs,
    Schedule,
    Shapes,
    Target,
    Threads,
    Tuning,
    Winograd,
)
from opsched.cli.output import Report, check_destination
from opsched.cli.quantizing import quantize
from opsched.cli.search_commands import batch_optimize, optimize, serve
from opsched.cli.sweeping import sweep
from opsched.errors import Error

MISTAKE = 2
"""The exit status for a user's mistake, the same as for a misspelt option."""

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def overview() -> None:
    """Schedule tensor computations, and run them as C or on a simulated accelerator."""


@app.command()
def show(
    model: ModelFile,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Draw it in an .svg, .png, .pdf or .gv file, or write the text.",
        ),
    ] = None,
    block: Annotated[
        str | None, typer.Option(metavar="SYMID", help="The loops of this tensor's op-block.")
    ] = None,
    around: Annotated[
        str | None, typer.Option(metavar="SYMID", help="Only this op-block and its neighbours.")
    ] = None,
    reach: Annotated[int, typer.Option(metavar="N", min=0, help="How far --around looks.")] = 1,
    every: Annotated[bool, typer.Option("--all", help="Do not collapse repeats.")] = False,
    stage: Annotated[
        str | None, typer.Option(metavar="PASS", help="The graph as it is after this pass.")
    ] = None,
    script: Annotated[
        bool, typer.Option("--script", help="The steps, to edit and give to --schedule.")
    ] = False,
    source: Annotated[bool, typer.Option("--source", help="The generated C.")] = False,
    target: Target = None,
    schedule: Schedule = None,
    tuning: Tuning = None,
    shape: Shapes = None,
    function: Function = None,
    as_json: Json = False,
) -> None:
    """List or draw a model's op-blocks, or one's loops."""
    from opsched.cli import model as models
    from opsched.cli import showing

    request = models.Request(model, target, schedule, shape or (), function, tuning=tuning)
    view = showing.View(block, around, reach, not every, stage, script, source)
    showing.show(request, view, output, report := Report(as_json=as_json))
    report.print()


@app.command()
def run(
    model: ModelFile,
    inputs: Inputs = None,
    more: MoreInputs = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .npz file for all outputs, or for each FILE.npy or NAME=FILE.npy.",
        ),
    ] = None,
    target: Target = None,
    schedule: Schedule = None,
    tuning: Tuning = None,
    shape: Shapes = None,
    function: Function = None,
    threads: Threads = None,
    winograd: Winograd = True,
    check: Check = False,
    as_json: Json = False,
) -> None:
    """Run a model on arrays from files."""
    from opsched.cli import model as models
    from opsched.cli import running

    request = models.Request(
        model, target, schedule, shape or (), function, threads, winograd, tuning
    )
    files, report = (inputs or []) + (more or []), Report(as_json=as_json)
    running.run(request, files, output or (), report, check=check)
    report.print()


@app.command("compile")
def compile_model(
    model: ModelFile,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, or for a C project a folder (a name with no suffix).",
        ),
    ] = None,
    project: Annotated[
        bool, typer.Option("--export", help="Write a C project, whatever PATH is called.")
    ] = False,
    freestanding: Annotated[
        bool, typer.Option("--freestanding", help="A C project for a bare board, with a self-test.")
    ] = False,
    block: Annotated[
        str | None,
        typer.Option(
            metavar="SYMID", help="A C project of this op-block, with inputs and outputs."
        ),
    ] = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Write a command stream, as a .cmds PATH does.")
    ] = False,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            "-i",
            metavar="INPUT",
            help="For --check and the three above. The default is random.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="A C project with this name in its symbols."),
    ] = None,
    target: Target = None,
    schedule: Schedule = None,
    tuning: Tuning = None,
    shape: Shapes = None,
    threads: Threads = None,
    winograd: Winograd = True,
    check: Check = False,
    as_json: Json = False,
) -> None:
    """Save a model as one file, a standalone C project or a command stream."""
    from opsched.cli import compiling
    from opsched.cli import model as models

    request = models.Request(model, target, schedule, shape or (), None, threads, winograd, tuning)
    report = Report(as_json=as_json)
    form = compiling.Form(output, stream, project, freestanding, block, name)
    compiling.compile_model(request, inputs or (), form, report, check=check)
    report.print()


app.command()(quantize)
app.command()(trace)
app.command()(optimize)
app.command()(batch_optimize)
app.command()(sweep)
app.command()(serve)
app.command()(disassemble)


@app.command()
def bench(
    model: ModelFile,
    inputs: Inputs = None,
    more: MoreInputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Also write a .json or .txt file."),
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to measure.")] = 1.0,
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="List the N slowest op-blocks; 0 for all.")
    ] = 20,
    target: Target = None,
    schedule: Schedule = None,
    tuning: Tuning = None,
    shape: Shapes = None,
    function: Function = None,
    threads: Threads = None,
    winograd: Winograd = True,
    check: Check = False,
    as_json: Json = False,
) -> None:
    """Time a model and each of its op-blocks, on given or random inputs."""
    from opsched.cli import model as models
    from opsched.cli import running

    request = models.Request(
        model, target, schedule, shape or (), function, threads, winograd, tuning
    )
    files, report = (inputs or []) + (more or []), Report(as_json=as_json)
    if output is not None:
        check_destination(output, (".json", ".txt"), request.files)
    running.bench(request, files, report, seconds=seconds, top=top, check=check)
    report.print()
    if output is not None:
        report.write(output)


app.command()(rtl)


@app.command()
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the pictures and the C.")
    ] = Path("opsched-demo"),
    as_json: Json = False,
) -> None:
    """Run a quantized convolution on the CPU and on the simulated rocc8."""
    from opsched.cli.demo import run_demo  # --help should not wait for the compiler

    report = run_demo(output)
    print(json.dumps(asdict(report), indent=2) if as_json else report)
    raise typer.Exit(0 if report.cpu_exact and report.rocc8_exact else 1)


@app.command()
def devices(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[DEVICE]", help="A name, or a .py, .json or .toml file."),
    ] = None,
    target: Annotated[str | None, typer.Option("--target", help="The same as DEVICE.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Draw it, in an .svg, .png or .pdf file.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check its description, or with no DEVICE, all.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the devices, or describe, draw or check one."""
    from opsched.cli.devices import run_devices

    if name is not None and target is not None:
        raise Error(f"give one device, not both {name} and --target {target}")
    run_devices(target if name is None else name, output, check=check, as_json=as_json)


def main() -> None:
    try:
        app(prog_name="opsched")
    except (Error, OSError) as error:
        print(f"opsched: {error}", file=sys.stderr)
        sys.exit(MISTAKE)
    except MemoryError as error:
        print(f"opsched: out of memory. {error}".rstrip(), file=sys.stderr)
        sys.exit(MISTAKE)
