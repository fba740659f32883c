"""Shows on stderr how far a long command is."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from opsched.progress import Listener, reporting

PATIENCE = 5.0
"""The seconds between lines, when stderr is not a terminal."""


@contextmanager
def waiting(title: str) -> Iterator[Listener]:
    """A terminal gets a bar that is gone afterwards. A log gets a line now and then."""
    with (_bar if sys.stderr.isatty() else _lines)(title) as listener, reporting(listener):
        yield listener


@contextmanager
def _bar(title: str) -> Iterator[Listener]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=None, count="")

        def listener(step: str, done: int, total: int) -> None:
            # One more than the total, or the clock would stop with the first step.
            count = f"{done}/{total}"
            bar.update(task, description=step, completed=done, total=total + 1, count=count)

        yield listener


@contextmanager
def _lines(title: str) -> Iterator[Listener]:
    due = time.monotonic() + PATIENCE

    def listener(step: str, done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + PATIENCE
            print(f"{step}: {done} of {total}", file=sys.stderr, flush=True)

    yield listener
