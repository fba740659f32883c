"""What `opsched batch-optimize` does: a search for each model, each in a process of its own."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import typer

import opsched
from opsched.cli.model import IMPORTED, is_module
from opsched.cli.optimizing import interruptible
from opsched.cli.output import Report, check_destination, check_folder, write_file
from opsched.cli.search_options import Search
from opsched.cli.searching import checked_arguments, files_read, prepare, request_for
from opsched.cli.waiting import waiting
from opsched.errors import Error
from opsched.runtime.host import usable_cpus
from opsched.runtime.tables import table
from opsched.tune.executors import Executor, Failure, open_executor
from opsched.tune.outputs.saving import save_result
from opsched.tune.outputs.script import definitions_beside
from opsched.tune.search.analysis import show_latency
from opsched.viz.labels import shown
from opsched.viz.pages import render

FAILED = 1
"""The exit status when a model could not be optimized."""

_SUMMARY, _DONE, _PATIENCE = "summary", "optimized", 3600.0

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Job:
    """Its paths are absolute, for a worker elsewhere. It has a machine to itself if `timed`."""

    model: Path
    script: Path
    report: Path
    search: Search
    timed: bool


def optimize_folder(
    folder: Path,
    output: Path,
    search: Search,
    parallel: int | None,
    timeout: float | None,
    report: Report,
) -> None:
    if parallel is not None and parallel < 1:
        raise Error(f"--parallel-jobs must be at least 1, not {parallel}")
    if timeout is not None and not 0 < timeout < math.inf:
        raise Error(f"--model-timeout must be a positive number of seconds, not {timeout}")
    checked_arguments("", search)
    jobs = _jobs(folder, output, search)
    rows = {job.model: _row(job, Failure("error", "it has not run"), "waiting") for job in jobs}
    with (
        interruptible(search.store),
        open_executor(parallel, search.scheduler) as executor,
        waiting("Optimizing") as tell,
    ):
        tell("Optimizing", 0, len(jobs))
        patience = timeout or _PATIENCE + (search.time_limit or 0)
        for done, (job, outcome) in enumerate(_outcomes(executor, jobs, patience), 1):
            if not isinstance(outcome, Failure) and not job.script.exists():
                outcome = Failure("error", f"its worker does not share the folder {output}")
            rows[job.model] = _row(job, outcome)
            _write_summary(output, folder, list(rows.values()))
            tell("Optimizing", done, len(jobs))
    listed = list(rows.values())
    titles, *cells = _cells(listed)
    failed = [row for row in listed if row["status"] != _DONE]
    report.add(table(titles, cells), models=listed, failed=len(failed))
    report.add("\n".join(f"{shown(row['model'])}: {row['message']}" for row in failed))
    report.add(f"Wrote {output / _SUMMARY}.html and {output / _SUMMARY}.json")
    report.print()
    raise typer.Exit(FAILED if failed else 0)


def _jobs(folder: Path, output: Path, search: Search) -> list[_Job]:
    if not folder.is_dir():
        raise Error(f"cannot read the models in {folder}: it is not a folder")
    if not (models := sorted(filter(_is_model, folder.iterdir()))):
        raise Error(f"{folder} has no ONNX, TFLite or Python file, and no saved module")
    if output.resolve() == folder.resolve():
        raise Error("--output-dir must be another folder than --model-dir")
    check_folder(output)
    read, jobs, absolute = files_read(str(models[0]), search), [], _absolute(search)
    for model, name in zip(models, _names(models), strict=True):
        script, page = (output.absolute() / f"{name}{suffix}" for suffix in (".py", ".html"))
        for path in (script, definitions_beside(script), page):
            check_destination(path, (), [*read, model])
        device = request_for(str(model), search).known_device
        timed = device is not None and not device.is_accelerator
        jobs.append(_Job(model.absolute(), script, page, absolute, timed))
    for suffix in (".json", ".html"):
        check_destination(output / f"{_SUMMARY}{suffix}", (), read)
    return jobs


def _is_model(path: Path) -> bool:
    """A script's definitions are part of it, and `_name.py` is for models to import."""
    if path.name.startswith(".") or not path.is_file():
        return False
    if path.suffix.lower() == ".py":
        return not path.name.startswith("_")
    if path == definitions_beside(script := path.with_suffix(".py")) and script.exists():
        return False
    with suppress(Error):
        return path.suffix.lower() in IMPORTED or is_module(path)
    return False


def _names(models: Sequence[Path]) -> Iterator[str]:
    """Stems, with suffixes where they would clash, also on a file system that ignores case."""
    stems, taken = Counter(model.stem.casefold() for model in models), {_SUMMARY}
    for model in models:
        alone = stems[model.stem.casefold()] == 1
        wanted = model.stem if alone else f"{model.stem}_{model.suffix[1:]}"
        options = (f"{wanted}_{n}" if n > 1 else wanted for n in count(1))
        yield (name := next(own for own in options if own.casefold() not in taken))
        taken.add(name.casefold())


def _absolute(search: Search) -> Search:
    def place(text: str | None) -> str | None:
        is_file = text and (Path(text).is_file() or Path(text.rpartition(":")[0]).is_file())
        return str(Path(text or "").absolute()) if is_file else text

    return replace(
        search,
        target=place(search.target),
        baseline=place(search.baseline),
        arch_config=search.arch_config and search.arch_config.absolute(),
        store=search.store and search.store.absolute(),
        scheduler=None,
    )


def _outcomes(
    executor: Executor, jobs: Sequence[_Job], timeout: float
) -> Iterator[tuple[_Job, Row | Failure]]:
    """Models for accelerators run side by side. Then each CPU's model runs alone on a machine,
    since any other work there would change its times."""
    beside, alone = [job for job in jobs if not job.timed], [job for job in jobs if job.timed]
    shared = executor.share(min(executor.workers, len(beside)))
    for n, outcome in executor.run(_optimize, shared, beside, timeout=timeout):
        if outcome is None:
            alone.append(replace(beside[n], timed=True))
        else:
            yield beside[n], outcome
    for n, outcome in executor.run(_optimize, shared, alone, timeout=timeout, timed=True):
        assert outcome is not None
        yield alone[n], outcome


def _optimize(at_once: int, job: _Job) -> Row | None:
    """In a worker. None means that the model turns out to need a machine to itself."""
    model, share = str(job.model), max(usable_cpus() // (1 if job.timed else at_once), 1)
    search = replace(job.search, workers=job.search.workers or share)
    prepared = prepare(model, search, checked_arguments(model, search), shares_options=True)
    if not job.timed and not prepared.module.target.is_accelerator:
        return None
    result = opsched.optimize(prepared.module, **prepared.arguments)
    for path in (job.script, job.report):
        save_result(result, path, job.model.name)
    facts = result.to_dict()
    names = ("target", "unit", "speedup", "energy_reduction", "before", "after", "seconds")
    files = {"script": job.script.name, "report": job.report.name}
    return {name: facts[name] for name in names} | {"trials": len(result.trials), **files}


def _row(job: _Job, outcome: Row | Failure, status: str | None = None) -> Row:
    if isinstance(outcome, Failure):
        return {
            "model": job.model.name,
            "status": status or outcome.kind,
            "message": outcome.message,
        }
    return {"model": job.model.name, "status": _DONE, **outcome}


def _cells(rows: Sequence[Row]) -> list[list[str]]:
    cells = [["model", "status", "target", "before", "after", "speedup", "modelled energy"]]
    for row in rows:
        figures = [""] * 5
        if row["status"] == _DONE:
            unit, saved = row["unit"], row["energy_reduction"]
            latencies = (
                show_latency(row[side]["latency"], unit) + " modelled cycles" * (unit == "cycles")
                for side in ("before", "after")
            )
            energy = "" if saved is None else f"{0 - saved:+.1f}%"
            figures = [row["target"], *latencies, f"{row['speedup']:.3f}x", energy]
        cells.append([shown(row["model"]), row["status"], *figures])
    return cells


def _write_summary(output: Path, folder: Path, rows: Sequence[Row]) -> None:
    title = f"The models in {folder.resolve().name}"
    page = render("batch.html.j2", title=title, rows=rows, cells=_cells(rows))
    write_file(output / f"{_SUMMARY}.html", page.encode())
    write_file(output / f"{_SUMMARY}.json", json.dumps({"models": rows}, indent=2).encode())
