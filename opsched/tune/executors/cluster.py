"""The executor whose workers are those of a Dask cluster.

A Dask worker runs each task in a process of its own, as the local executor does, so a task that
crashes or hangs costs the cluster nothing. Tasks are bound to workers here and not by Dask, which
knows nothing of machines that are alike.
"""

import threading
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import distributed

import opsched
from opsched.errors import Error
from opsched.runtime.cache import fingerprint
from opsched.tune.executors.base import Executor, Running, Shared
from opsched.tune.executors.machines import this_machine
from opsched.tune.executors.messages import Failure, Outcome, Task
from opsched.tune.executors.processes import Pool

_CONNECT_SECONDS = 5
_SURVEY_SECONDS = 0.5
_PATIENCE_SECONDS = 60
"""How long a run waits while the cluster has no worker for it."""
_IDLE_SECONDS = 300
"""How long a Dask worker keeps the processes of a client that has said nothing."""
_MOST_LOSSES = 3
"""A task whose workers keep dying, as when it fills their machines' memory, is given up."""


class _Member(NamedTuple):
    host: str
    threads: int
    machine: str


class ClusterExecutor(Executor):
    def __init__(self, address: str, most: int | None) -> None:
        super().__init__()
        self._address, self._most, self._session = address, most, uuid.uuid4().hex
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError) as error:
            raise Error(
                f"cannot reach a Dask scheduler at {address}: {error}\n"
                "  try: the address that `dask scheduler` prints"
            ) from None
        self._members: dict[str, _Member] = {}
        self._sent: WeakKeyDictionary[Shared, Any] = WeakKeyDictionary()
        self._losses: Counter[tuple[str, bytes]] = Counter()
        self._surveyed, self._served, self._machine = -_SURVEY_SECONDS, time.monotonic(), ""
        try:
            self._survey()
        except BaseException:
            self._client.close()
            raise

    @property
    def workers(self) -> int:
        return max(1, self._places(timed=False).total())

    @property
    def machine(self) -> str:
        while not self._places(timed=True):
            time.sleep(_SURVEY_SECONDS)
        return self._machine

    def _survey(self) -> None:
        """Finds the workers that have joined and left."""
        if time.monotonic() - self._surveyed < _SURVEY_SECONDS:
            return
        try:
            if self._client.status != "running":
                raise OSError
            threads = self._client.nthreads()
            new = [address for address in threads if address not in self._members]
            answers = self._client.run(_describe, workers=new, on_error="return") if new else {}
        except OSError:
            raise Error(f"the Dask scheduler at {self._address} is gone") from None
        except ImportError as error:
            raise _unfit("a Dask worker", f"cannot import opsched ({error})") from None
        self._members = {at: member for at, member in self._members.items() if at in threads}
        for address, answer in answers.items():
            if isinstance(answer, ImportError):
                raise _unfit(f"the Dask worker {address}", f"cannot import opsched ({answer})")
            if isinstance(answer, tuple):  # otherwise it has just left
                if answer[0] != _source_digest():
                    raise _unfit(f"the Dask worker {address}", "has another version of opsched")
                host = distributed.comm.get_address_host(address)
                self._members[address] = _Member(host, threads[address], answer[1])
        for started in self._running.copy():
            if isinstance(started, _Submitted) and started.place not in threads:
                started.cancel()
        self._surveyed = time.monotonic()

    def _places(self, *, timed: bool) -> Counter[str]:
        was_waiting = time.monotonic() - self._surveyed < _PATIENCE_SECONDS / 2
        self._survey()
        members = sorted(self._members.items())
        if timed:
            kinds = Counter(member.machine for _, member in members)
            if kinds and not self._machine:  # the result is for this machine, so its like are best
                self._machine = max(kinds, key=lambda kind: (kind == this_machine(), kinds[kind]))
            places = [*{m.host: at for at, m in members if m.machine == self._machine}.values()]
        else:
            turns = sorted((n, at) for at, member in members for n in range(member.threads))
            places = [at for _, at in turns]
        if places or not was_waiting:
            self._served = time.monotonic()
        elif time.monotonic() - self._served > _PATIENCE_SECONDS:
            like = f" on a machine like {self._machine}" if timed and self._machine else ""
            raise Error(
                f"the Dask scheduler at {self._address} has had no worker{like} for "
                f"{_PATIENCE_SECONDS} s\n  try: dask worker {self._address}"
            )
        return Counter(places[: self._most])

    def _start(self, task: Task, shared: Shared, place: str, ended: Callable[[], None]) -> Running:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a large graph
            if shared not in self._sent:
                # As a task, it is made again if its workers die. What is scattered is then lost.
                self._sent[shared] = self._client.submit(bytes, shared.data, key=shared.key)
            future = self._client.submit(
                _call, self._session, task, self._sent[shared], workers=[place], pure=False
            )
        return _Submitted(future, place, ended, lambda: self._lost(task))

    def _lost(self, task: Task) -> Failure | None:
        self._losses[task.key, task.call] += 1
        if self._losses[task.key, task.call] < _MOST_LOSSES:
            return None
        return Failure("crash", f"{_MOST_LOSSES} Dask workers died while they ran it")

    def close(self) -> None:
        super().close()
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run(_retire, self._session, on_error="ignore")
        self._client.close()


class _Submitted:
    def __init__(
        self, future: Any, place: str, ended: Callable[[], None], lost: Callable[[], Failure | None]
    ) -> None:
        self._future, self.place, self._ended, self._lost = future, place, ended, lost
        self._once = threading.Lock()
        future.add_done_callback(lambda _: self._end())

    def _end(self) -> None:
        if self._once.acquire(blocking=False):
            self._ended()

    def outcome(self) -> Outcome | None:
        # If its worker has died since it ended, the result never comes, and its status changes.
        while self._future.status == "finished":
            with suppress(TimeoutError):
                outcome: Outcome = self._future.result(timeout=_CONNECT_SECONDS)
                return outcome
        error = self._future.exception() if self._future.status == "error" else None
        self.cancel()
        if error is None or isinstance(error, distributed.KilledWorker):
            return self._lost()
        return Failure.of(error)

    def cancel(self) -> None:
        if self._future.client.status == "running":
            with suppress(OSError):
                self._future.cancel()
        self._end()


def _unfit(worker: str, problem: str) -> Error:
    return Error(f"{worker} {problem}\n  try: the same opsched on every machine")


@cache
def _source_digest() -> str:
    return fingerprint(*map(Path.read_bytes, sorted(Path(opsched.__file__).parent.rglob("*.py"))))


# The rest runs in Dask's workers.

_pools: dict[str, Pool] = {}
_timers: dict[str, threading.Timer] = {}
_lock = threading.Lock()


def _describe() -> tuple[str, str]:
    return _source_digest(), this_machine()


def _call(session: str, task: Task, shared: bytes) -> Outcome:
    worker = distributed.get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    pool = _pools.setdefault(session, Pool())
    outcome = pool.call(task, shared, lambda: state.state == "cancelled")
    with _lock:
        if session in _timers:
            _timers[session].cancel()
        _timers[session] = timer = threading.Timer(_IDLE_SECONDS, _retire, [session])
        timer.daemon = True
        timer.start()
    if _pools.get(session) is not pool:
        pool.clear()
    return outcome


def _retire(session: str) -> None:
    with _lock:
        if timer := _timers.pop(session, None):
            timer.cancel()
    _pools.pop(session, Pool()).clear()
