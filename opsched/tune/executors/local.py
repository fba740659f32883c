"""The executor whose workers are processes on this machine."""

import threading
from collections import Counter
from collections.abc import Callable

from opsched.tune.executors.base import Executor, Running, Shared
from opsched.tune.executors.machines import this_machine
from opsched.tune.executors.messages import Failure, Outcome, Task
from opsched.tune.executors.processes import Pool


class LocalExecutor(Executor):
    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers, self._pool = workers, Pool()

    @property
    def workers(self) -> int:
        return self._workers

    @property
    def machine(self) -> str:
        return this_machine()

    def _places(self, *, timed: bool) -> Counter[str]:
        return Counter(here=1 if timed else self._workers)

    def _start(self, task: Task, shared: Shared, place: str, ended: Callable[[], None]) -> Running:
        return _Watched(self._pool, task, shared.data, ended)

    def close(self) -> None:
        super().close()
        self._pool.clear()


class _Watched:
    """A task, with a thread that keeps its time while the caller is busy with other results."""

    def __init__(self, pool: Pool, task: Task, shared: bytes, ended: Callable[[], None]) -> None:
        self._cancelled = threading.Event()
        self._outcome: Outcome | None = None

        def watch() -> None:
            try:
                self._outcome = pool.call(task, shared, self._cancelled.is_set)
            except Exception as error:  # such as no memory for a process
                self._outcome = Failure.of(error)
            ended()

        self._thread = threading.Thread(target=watch, daemon=True)
        self._thread.start()

    def outcome(self) -> Outcome | None:
        return self._outcome

    def cancel(self) -> None:
        self._cancelled.set()
        self._thread.join()
