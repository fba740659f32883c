"""The `opsched sweep` command."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from opsched.cli.options import Function, Json, ModelFile, Schedule, Shapes, Target, option
from opsched.cli.output import Report, check_destination
from opsched.cli.search_options import Scheduler, Scheme
from opsched.cli.waiting import waiting
from opsched.errors import Error

_FORM = "--vary array=8,16,32 --vary pes=1,2"


def sweep(
    model: ModelFile,
    target: Target = None,
    vary: Annotated[
        list[str] | None, option("NAME=A,B,...", "A parameter of the device, and its values.")
    ] = None,
    output: Annotated[
        list[Path] | None,
        option(
            "FILE", "The table as .csv or .json, or the plot as .svg or .png.", "--output", "-o"
        ),
    ] = None,
    page: Annotated[Path | None, option("FILE.html", "Write a report.", "--report")] = None,
    objectives: Annotated[str, option("A,B,...", "The columns of the Pareto front.")] = (
        "cycles,multipliers,on_chip_bytes"
    ),
    samples: Annotated[
        list[Path] | None, option("PATH", "To quantize a float model. The default is random.")
    ] = None,
    scheme: Scheme = None,
    workers: Annotated[
        int | None, option("N", "Points at a time. The default is every CPU.")
    ] = None,
    scheduler: Scheduler = None,
    timeout: Annotated[float | None, option("S", "The most for one point.")] = None,
    store: Annotated[
        Path | None, option("FILE", "Where finished points are kept. The default is the cache.")
    ] = None,
    resume: Annotated[bool, typer.Option(help="Take finished points from the store.")] = True,
    schedule: Schedule = None,
    shape: Shapes = None,
    function: Function = None,
    as_json: Json = False,
) -> None:
    """Compile and simulate a model on variants of a device, and find the Pareto front."""
    from opsched.cli import model as models
    from opsched.tune import sweeps
    from opsched.tune.sweeps.report import plotly_script
    from opsched.tune.sweeps.result import PAGE, PICTURES, TABLES

    grid = _grid(vary or ())
    request = models.Request(model, target, schedule, shape or (), function)
    read = [*request.files, *(samples or ())]
    for path in output or ():
        check_destination(path, (*TABLES, *PICTURES, PAGE), read)
    if page is not None:
        check_destination(page, (PAGE,), read)
    if store is not None:
        check_destination(store, (), read)
    written = [*(output or ()), *([page] if page else [])]
    if any(path.suffix.lower() == PAGE for path in written):
        plotly_script()  # says now if its extra is missing

    # A model keeps its own target and steps, unless it is made or scheduled for this one.
    if request.workload is None and schedule is None:
        request = models.Request(model, None, None, shape or (), function)
    opened = models.open_model(request, makes_inputs=True)
    module = opened.module("a sweep")
    sizes: dict[str, Any] = dict(opened.shapes)
    with waiting("Preparing"), redirect_stdout(sys.stderr):
        result = sweeps.sweep(
            module,
            target or module.target,
            grid,
            objectives=[name.strip() for name in objectives.split(",")],
            sizes=sizes,
            function=function,
            samples=samples or None,
            scheme=scheme,
            workers=workers,
            scheduler=scheduler,
            timeout=timeout,
            store=store,
            resume=resume,
        )
    result.title = f"{request.path.name}: {result.title}"
    report = Report(as_json=as_json)
    report.add(repr(result), **result.to_dict())
    note = f"{result.resumed} of {len(result.rows)} points were in the store"
    report.add(note * bool(result.resumed), resumed=result.resumed)
    try:
        for path in written:
            path.parent.mkdir(parents=True, exist_ok=True)
            result.save(path)
            report.add(f"wrote {path}")
    finally:
        report.print()


def _grid(texts: Sequence[str]) -> dict[str, list[object]]:
    grid: dict[str, list[object]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in listed.split(",")]
        if not name or not all(values):
            raise Error(f"--vary {text} needs a name and values\n  try: {_FORM}")
        if name in grid:
            raise Error(f"--vary gives {name} twice")
        grid[name] = list(map(_value, values))
    if not grid:
        raise Error(f"the sweep has nothing to vary\n  try: {_FORM}")
    return grid


def _value(text: str) -> object:
    """A number, true or false, or else text."""
    for read in (lambda: int(text, 0), lambda: json.loads(text.lower())):
        try:
            value = read()
        except (ValueError, RecursionError):
            continue
        return value if isinstance(value, int | float) else text
    return text
