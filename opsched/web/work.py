"""One job, in a worker process. It tells the server of itself through files in its folder."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from zipfile import ZipFile

import opsched
from opsched import workloads
from opsched.api.module import Module
from opsched.errors import Error
from opsched.progress import reporting
from opsched.runtime.atomic import write_atomically
from opsched.tune.arithmetic import RANDOM_CALIBRATION, for_its_target
from opsched.tune.outputs.report import analysis_section, report_values
from opsched.tune.outputs.script import write_script
from opsched.tune.search.results import Optimization, Progress
from opsched.viz.pages import render
from opsched.web.orders import Order
from opsched.web.uploads import read_model

SCRATCH, PROGRESS = "scratch", "progress.json"
UPLOAD = f"{SCRATCH}/upload"
ANALYSIS, RESULT = "analysis.html", "result.html"
SCRIPT, REPORT, PROJECT, FACTS = "script.zip", "report.html", "c.zip", "result.json"
FILES = (ANALYSIS, RESULT, SCRIPT, REPORT, PROJECT, FACTS)
"""Those that the page may fetch. Each appears whole."""

_PAUSE_SECONDS = 0.1


class _Teller:
    def __init__(self, folder: Path) -> None:
        self.notes: list[str] = []
        self._folder, self._score, self._phase, self._due = folder, 1.0, "", 0.0

    def tell(self, phase: str, done: int = 0, total: int = 0) -> None:
        if phase != self._phase or time.monotonic() > self._due:
            self._phase, self._due = phase, time.monotonic() + _PAUSE_SECONDS
            facts = {"phase": phase, "done": done, "total": total, "score": self._score}
            _write(self._folder / PROGRESS, json.dumps(facts | {"notes": self.notes}))

    def searched(self, progress: Progress) -> None:
        if progress.analysis is not None and not (self._folder / ANALYSIS).exists():
            _write(self._folder / ANALYSIS, analysis_section(progress.analysis))
        self._score, self._due = progress.score, 0  # trials end in bursts, whose last must show
        self.tell(progress.phase, progress.done, progress.total)


def work(folder: Path, order: Order) -> None:
    # What a killed compiler leaves behind goes with the job.
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder / SCRATCH)
    teller = _Teller(folder)
    with reporting(teller.tell):
        module = _module(folder, order, teller)
        result = opsched.optimize(
            module,
            order.objectives,
            weights=order.weights,
            budget=order.budget,
            seed=order.seed,
            algorithms=order.algorithms,
            time_limit=order.time_limit,
            progress=teller.searched,
        )
        teller.tell("Writing the report")
        values = report_values(result, order.name)
        _write(folder / RESULT, render("result.html.j2", **values))
        _write(folder / REPORT, render("optimization.html.j2", **values))
        _write(folder / FACTS, json.dumps(result.to_dict(), indent=2))
        teller.tell("Writing the script")
        workload = (order.name, order.sizes) if order.source == "workload" else None
        _zip(folder, SCRIPT, write_script(result, folder / SCRATCH / "optimized.py", workload))
        teller.tell("Exporting the C")
        try:
            _export(folder, order, result)
        except Error as error:
            teller.notes.append(f"there is no C project: {error}")
        teller.tell("Done")


def _module(folder: Path, order: Order, teller: _Teller) -> Module:
    if order.source == "workload":
        teller.tell("Generating the workload")
        return workloads.get(order.name, order.target, **order.sizes)
    teller.tell("Importing")
    model = read_model((folder / UPLOAD).read_bytes(), order.name, is_text=order.source == "text")
    given = opsched.from_onnx(model, target=order.target, shapes=order.sizes)
    teller.tell("Preparing")
    if (module := for_its_target(given, {})) is not given:
        teller.notes.append(RANDOM_CALIBRATION)
    return module


def _export(folder: Path, order: Order, result: Optimization) -> None:
    if order.source == "workload" and workloads.timing_only(order.name):
        raise Error(f"{order.name} is for timing only")
    result.module.compile().export(project := folder / SCRATCH / "optimized")
    _zip(folder, PROJECT, sorted(project.rglob("*")))
    shutil.rmtree(project)


def _zip(folder: Path, name: str, paths: Iterable[Path]) -> None:
    with ZipFile(partial := folder / SCRATCH / name, "w") as archive:
        for path in paths:
            archive.write(path, path.relative_to(folder / SCRATCH))
    partial.replace(folder / name)


def _write(path: Path, text: str) -> None:
    write_atomically(path, [text.encode()])
