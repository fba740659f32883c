"""Running jobs on an executor's workers, and keeping their results in the store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import msgspec

from opsched.runtime.cache import fingerprint, own_sources
from opsched.runtime.store import Store
from opsched.tune.digests import device_digest
from opsched.tune.executors import Executor, Failure
from opsched.tune.search.bench import Bench, Job, build, measure
from opsched.tune.search.costs import Measured

_Result = TypeVar("_Result")

_LEAST_PATIENCE, _PATIENCE = 30.0, 20
"""A candidate may take so many seconds, or so many times as long as the start took."""

_FINAL_PATIENCE = 20
"""So many times as long to check a finalist, or to run a whole module of them."""


class _Entry(msgspec.Struct, Generic[_Result], frozen=True):
    """A failure holds only for the user's `timeout` of that time."""

    result: _Result | None = None
    failure: Failure | None = None
    timeout: float | None = None


class Evaluator:
    """`tick` is told how many of a call's jobs are done. `timeout` replaces its own patience."""

    def __init__(
        self, executor: Executor, store: Store, bench: Bench, timeout: float | None
    ) -> None:
        self._executor, self._store, self._timeout = executor, store, timeout and float(timeout)
        device = bench.module.target
        self._timed = not device.is_accelerator
        machine = (executor.machine, bench.threads) if self._timed else ()
        self._setting = fingerprint(own_sources(), device_digest(device), machine)
        self.use(bench)

    def use(self, bench: Bench) -> None:
        self.bench, self._shared = bench, self._executor.share(bench)

    def patience(self, seconds: float) -> float:
        return self._timeout or max(_LEAST_PATIENCE, _PATIENCE * seconds)

    def final_patience(self, seconds: float) -> float:
        """A user's timeout is meant for one block's trial, so it never shortens this."""
        return _FINAL_PATIENCE * max(self._timeout or 0, _LEAST_PATIENCE, _PATIENCE * seconds)

    def run(
        self,
        task: Callable[[Bench, Job], _Result],
        form: Any,
        jobs: Sequence[tuple[str | None, Job]],
        *,
        timeout: float | None = None,
        stop: Callable[[], bool] | None = None,
        tick: Callable[[int, int], None] = lambda done, total: None,
    ) -> list[_Result | Failure | None]:
        """Each job comes with the key of what it is about, or with None if it must not be stored.

        `form` is the type of the results. Those that `stop` cut off are None.
        """
        keys = [
            own and fingerprint(own, self._setting, job.sizes, job.seconds) for own, job in jobs
        ]
        results = [self._stored(task.__name__, key, form) for key in keys]
        missing = [n for n, result in enumerate(results) if result is None]
        tick(done := len(jobs) - len(missing), len(jobs))
        timed = self._timed and form is Measured
        ended = self._ended(task, {n: jobs[n][1] for n in missing}, timed, timeout, stop)
        for count, (n, result) in enumerate(ended, done + 1):
            results[n] = result
            # A start that fails may lack only a compiler, or memory.
            if (key := keys[n]) and (timeout or not isinstance(result, Failure)):
                failed = isinstance(result, Failure)
                entry = {"failure" if failed else "result": result, "timeout": self._timeout}
                self._store.put(task.__name__, key, entry)
            tick(count, len(jobs))
        return results

    def _ended(
        self,
        task: Callable[[Bench, Job], _Result],
        jobs: Mapping[int, Job],
        timed: bool,
        timeout: float | None,
        stop: Callable[[], bool] | None,
    ) -> Iterator[tuple[int, _Result | Failure]]:
        """Timed jobs run one at a time, so many workers first build them side by side."""
        run, left = partial(self._executor.run, timeout=timeout, stop=stop), dict(jobs)
        if timed and len(jobs) > 1 and self._executor.workers > 2:
            numbers = list(jobs)
            for position, built in run(build, self._shared, jobs.values()):
                # A build that shares the machine may be slow, and yet end in time alone.
                if isinstance(built, Failure) and built.kind in ("refused", "error"):
                    del left[numbers[position]]
                    yield numbers[position], built
        numbers = list(left)
        for position, result in run(task, self._shared, left.values(), timed=timed):
            yield numbers[position], result

    def measure(
        self, jobs: Sequence[tuple[str | None, Job]], **options: Any
    ) -> list[Measured | Failure | None]:
        return self.run(measure, Measured, jobs, **options)

    def _stored(self, kind: str, key: str | None, form: Any) -> Any:
        entry = self._store.get(kind, key, _Entry[form]) if key else None
        if entry is None or (entry.failure and entry.timeout != self._timeout):
            return None
        return entry.failure or entry.result
