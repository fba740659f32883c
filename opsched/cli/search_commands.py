"""The options of `opsched optimize`, `batch-optimize` and `serve`."""

from pathlib import Path
from typing import Annotated

import typer

from opsched.cli import search_options as shared
from opsched.cli.options import MODEL, Json, Schedule, Shapes, Target, Threads, option
from opsched.cli.output import Report
from opsched.cli.search_options import Search
from opsched.errors import Error


def optimize(
    model: Annotated[str | None, MODEL] = None,
    given: Annotated[str | None, option("MODEL", "The same as MODEL.", "--input")] = None,
    target: Target = None,
    arch_config: shared.ArchConfig = None,
    objectives: shared.Objectives = None,
    weights: shared.Weights = None,
    budget: shared.Budget = 100,
    output: Annotated[
        list[str] | None,
        option(
            "PATH",
            "A .py script that rebuilds the winner, a .json file, or as for `compile`.",
            "--output",
            "-o",
        ),
    ] = None,
    page: Annotated[Path | None, option("FILE.html", "Write a report.", "--report")] = None,
    analyze: Annotated[
        bool, typer.Option("--analyze", help="Only tell what bounds each op-block.")
    ] = False,
    seed: shared.Seed = 0,
    algorithms: shared.Algorithms = None,
    time_limit: shared.TimeLimit = None,
    convergence: shared.Convergence = None,
    baseline: shared.Baseline = None,
    validation: Annotated[
        list[Path] | None, option("PATH", "Inputs to check the winner on: .npz, .npy or a folder.")
    ] = None,
    sizes: shared.Sizes = None,
    samples: Annotated[
        list[Path] | None,
        option("PATH", "To quantize a float model. The default is --validation, or random."),
    ] = None,
    scheme: shared.Scheme = None,
    store: shared.Store = None,
    threads: Threads = None,
    workers: shared.Workers = None,
    scheduler: shared.Scheduler = None,
    timeout: shared.Timeout = None,
    schedule: Schedule = None,
    shape: Shapes = None,
    as_json: Json = False,
) -> None:
    """Search for schedules with less latency, energy or memory."""
    search, report = Search.among(locals()), Report(as_json=as_json)
    if (model is None) == (given is None):
        raise Error("give one model, as MODEL or as --input MODEL")
    from opsched.cli import optimizing

    command = optimizing.analyze if analyze else optimizing.optimize
    command(model or given or "", search, output or (), page, report)


def batch_optimize(
    model_dir: Annotated[Path, option("FOLDER", "Of ONNX, TFLite and Python files, or modules.")],
    output_dir: Annotated[
        Path, option("FOLDER", "For scripts, reports and a summary.", "--output-dir", "-o")
    ],
    parallel_jobs: Annotated[
        int | None, option("N", "Models at a time. The default is every CPU.")
    ] = None,
    model_timeout: Annotated[
        float | None, option("S", "The most for one model. The default is --time-limit + 3600.")
    ] = None,
    target: Target = None,
    arch_config: shared.ArchConfig = None,
    objectives: shared.Objectives = None,
    weights: shared.Weights = None,
    budget: shared.Budget = 100,
    seed: shared.Seed = 0,
    algorithms: shared.Algorithms = None,
    time_limit: shared.TimeLimit = None,
    convergence: shared.Convergence = None,
    baseline: shared.Baseline = None,
    sizes: shared.Sizes = None,
    scheme: shared.Scheme = None,
    store: shared.Store = None,
    threads: Threads = None,
    workers: Annotated[int | None, option("N", "Trials at a time for one model.")] = None,
    scheduler: shared.Scheduler = None,
    timeout: shared.Timeout = None,
    shape: Shapes = None,
    as_json: Json = False,
) -> None:
    """Optimize every model in a folder; exit 1 if one fails."""
    search, report = Search.among(locals()), Report(as_json=as_json)
    from opsched.cli.batches import optimize_folder

    optimize_folder(model_dir, output_dir, search, parallel_jobs, model_timeout, report)


def serve(
    port: Annotated[int, option("N", "On 127.0.0.1. With 0, any that is free.")] = 8642,
    max_upload: Annotated[float, option("MIB", "The size of the largest model.")] = 512.0,
) -> None:
    """Optimize models from a page in your browser."""
    if not 0 <= port < 2**16:
        raise Error(f"--port takes a number from 0 to 65535, not {port}")
    if not 0 < max_upload <= 2048:
        raise Error(f"--max-upload takes a positive size of at most 2048 MiB, not {max_upload}")
    try:
        from opsched.web import server
    except ModuleNotFoundError as missing:
        raise Error(
            f'the page needs the package {missing.name}\n  try: pip install "opsched[web]"'
        ) from None

    def announce(address: str) -> None:
        print(f"Open {address}\nCtrl-C stops the server, and removes its jobs.", flush=True)

    server.serve(port, round(max_upload * 2**20), announce)
