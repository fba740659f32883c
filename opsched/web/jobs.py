"""The server's jobs. One runs at a time, so that none changes another's times on the CPU."""

import json
import secrets
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from opsched.errors import Error
from opsched.tune.executors import Failure, open_executor
from opsched.web import work
from opsched.web.orders import Order

State = Literal["uploading", "waiting", "running", "done", "failed", "cancelled"]

MOST_OPEN, MOST_KEPT = 4, 16
"""Jobs that have not ended, and all jobs."""

_PATIENCE_SECONDS = 6 * 3600
"""Past a job's own time limit, which bounds only its trials."""


class BusyError(Error):
    """There is no room for another job now."""


@dataclass(eq=False)
class Job:
    id: str
    order: Order
    folder: Path
    state: State = "uploading"
    message: str = ""
    started: float | None = None
    ended: float | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def is_open(self) -> bool:
        return self.state in ("uploading", "waiting", "running")

    def facts(self) -> dict[str, Any]:
        """The state is read first, so a job that is done lists all of its files."""
        facts = {"id": self.id, "name": self.order.name, "target": self.order.target}
        facts |= {"state": self.state, "message": self.message}
        progress = {"phase": "", "done": 0, "total": 0, "score": 1, "notes": []}
        with suppress(FileNotFoundError):
            progress = json.loads((self.folder / work.PROGRESS).read_bytes())
        seconds = (self.ended or time.monotonic()) - self.started if self.started else 0
        files = [name for name in work.FILES if (self.folder / name).exists()]
        return {**facts, **progress, "seconds": seconds, "files": files}


class Jobs:
    """All their files are in one private folder, which `close` removes."""

    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="opsched-web-", ignore_cleanup_errors=True)
        self._runner, self._lock = ThreadPoolExecutor(1), threading.RLock()
        self._jobs: dict[str, Job] = {}

    def listed(self) -> list[Job]:
        """The oldest first."""
        with self._lock:
            return list(self._jobs.values())

    def find(self, id: str) -> Job | None:
        return self._jobs.get(id)

    def add(self, order: Order) -> Job:
        """It has a place and a folder, and waits for `start` or `discard`."""
        with self._lock:
            ended = [job for job in self._jobs.values() if not job.is_open]
            if len(self._jobs) - len(ended) >= MOST_OPEN:
                raise BusyError(f"{MOST_OPEN} jobs have not ended\n  try: wait, or cancel one")
            key = secrets.token_hex(8)
            job = Job(key, order, Path(self._root.name, key))
            (job.folder / work.SCRATCH).mkdir(parents=True)
            self._jobs[key] = job
            return job

    def start(self, job: Job) -> None:
        """The oldest jobs that have ended make room for it."""
        with self._lock:
            ended = [own for own in self._jobs.values() if not own.is_open]
            for old in ended[: max(len(self._jobs) - MOST_KEPT, 0)]:
                self.discard(old)
            job.state = "waiting"
            self._runner.submit(self._run, job)

    def cancel(self, job: Job) -> None:
        """One that runs has the state "cancelled" once its processes are gone."""
        with self._lock:
            job.cancelled.set()
            if job.state == "waiting":
                self._end(job, "cancelled")

    def discard(self, job: Job) -> None:
        with self._lock:
            self._jobs.pop(job.id, None)
        shutil.rmtree(job.folder, ignore_errors=True)

    def close(self) -> None:
        for job in self.listed():
            self.cancel(job)
        self._runner.shutdown()
        self._root.cleanup()

    def _run(self, job: Job) -> None:
        with self._lock:
            if job.state != "waiting":
                return
            job.state, job.started = "running", time.monotonic()
        timeout, stop = _PATIENCE_SECONDS + (job.order.time_limit or 0), job.cancelled.is_set
        try:
            with open_executor(1) as executor:
                folder = executor.share(job.folder)
                ended = dict(
                    executor.run(work.work, folder, [job.order], timeout=timeout, stop=stop)
                )
        except Exception as error:  # nothing else would ever end the job
            ended = {0: Failure.of(error)}
        if isinstance(failure := ended.get(0), Failure):
            self._end(job, "failed", failure.message)
        else:
            self._end(job, "done" if ended else "cancelled")

    def _end(self, job: Job, state: State, message: str = "") -> None:
        shutil.rmtree(job.folder / work.SCRATCH, ignore_errors=True)
        job.message, job.ended = message.encode(errors="replace").decode(), time.monotonic()
        job.state = state
