"""What `opsched optimize` does."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

import opsched
from opsched.cli import compiling
from opsched.cli.output import Report, check_destination, write_file
from opsched.cli.search_options import Search
from opsched.cli.searching import checked_arguments, files_read, prepare, request_for
from opsched.cli.waiting import waiting
from opsched.errors import Error
from opsched.tune.outputs.report import analysis_page
from opsched.tune.outputs.saving import JSON, PAGES, SCRIPT, save_result
from opsched.tune.outputs.script import definitions_beside
from opsched.tune.search.results import Progress

INTERRUPTED = 130


def optimize(
    model: str, search: Search, outputs: Sequence[str], page: Path | None, report: Report
) -> None:
    request, arguments = request_for(model, search), checked_arguments(model, search)
    own = [Path(name) for name in outputs if Path(name).suffix.lower() in (SCRIPT, JSON, *PAGES)]
    compiled = [
        compiling.destination(request, compiling.Form(name, False, False, False, None))
        for name in outputs
        if Path(name) not in own
    ]
    beside = [definitions_beside(path) for path in own if path.suffix.lower() == SCRIPT]
    _check_files([*own, *beside], page, [path for path, _ in compiled], model, search)
    with interruptible(search.store):
        prepared = prepare(model, search, arguments)
        with waiting("Starting") as tell:

            def progress(now: Progress) -> None:
                score = f", best score {now.score:.3f}" * (now.score < 1)
                tell(now.phase + score, now.done, now.total)

            result = opsched.optimize(prepared.module, **prepared.arguments, progress=progress)
        report.add(repr(result), **result.to_dict())
        written: list[Path] = []
        try:
            with waiting("Writing"):
                for path in [*own, *filter(None, [page])]:
                    written += save_result(result, path, request.path.name, prepared.workload)
                for path, kind in compiled:
                    compiling.write(result.module.compile(threads=search.threads), path, kind)
                    written.append(path)
        finally:
            report.add("\n".join(f"Wrote {path}" for path in written), files=[*map(str, written)])
            report.print()


def analyze(
    model: str, search: Search, outputs: Sequence[str], page: Path | None, report: Report
) -> None:
    arguments, paths = checked_arguments(model, search), list(map(Path, outputs))
    for path in paths:
        check_destination(path, (JSON, ".txt"), ())
    _check_files(paths, page, (), model, search)
    with interruptible(None):
        prepared = prepare(model, search, arguments)
        options = {name: prepared.arguments[name] for name in ("sizes", "threads", "workers")}
        with waiting("Analysing"):
            analysis = opsched.analyze(prepared.module, **options)
    report.add(repr(analysis), **analysis.to_dict())
    for path in paths:
        report.write(path)
    if page is not None:
        write_file(page, analysis_page(analysis, request_for(model, search).path.name).encode())
        paths.append(page)
    report.add("\n".join(f"Wrote {path}" for path in paths), files=[*map(str, paths)])
    report.print()


def _check_files(
    paths: Sequence[Path], page: Path | None, others: Sequence[Path], model: str, search: Search
) -> None:
    """`others` have been checked each by itself."""
    read = files_read(model, search)
    for path in paths:
        check_destination(path, (), read)
    if page is not None:
        check_destination(page, PAGES, read)
    seen = set[Path]()
    for path in filter(None, (*paths, page, *others, search.store)):
        if path.resolve() in seen:
            raise Error(f"two options would both write {path}")
        seen.add(path.resolve())


@contextmanager
def interruptible(store: Path | None) -> Iterator[None]:
    """Says what Ctrl-C has left."""
    try:
        yield
    except KeyboardInterrupt:
        kept = f"; the same command resumes from {store}" if store else ""
        print(f"opsched: interrupted{kept}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
