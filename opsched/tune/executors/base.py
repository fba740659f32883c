"""What all executors do: share values, hand out tasks to free places, and gather results."""

import uuid
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol, Self, TypeVar
from weakref import WeakSet

from opsched.errors import Error, UnsupportedError
from opsched.tune import pickling
from opsched.tune.executors.messages import Failure, Outcome, Task
from opsched.tune.executors.processes import POLL_SECONDS

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True, eq=False, repr=False)
class Shared:
    """A value that each worker process unpickles once, and keeps for as long as this lives."""

    key: str
    data: bytes


class Running(Protocol):
    """A task that has been handed out."""

    def outcome(self) -> Outcome | None:
        """Once it has ended. None means that its place was lost, and it must run elsewhere."""

    def cancel(self) -> None: ...


class Executor(ABC):
    def __init__(self) -> None:
        self._shared: WeakSet[Shared] = WeakSet()
        self._running: set[Running] = set()

    @property
    @abstractmethod
    def workers(self) -> int:
        """How many tasks run at a time."""

    @property
    @abstractmethod
    def machine(self) -> str:
        """Describes the machines on which timed tasks run."""

    @abstractmethod
    def _places(self, *, timed: bool) -> Counter[str]:
        """Where tasks can now run, and how many at a time in each place."""

    @abstractmethod
    def _start(self, task: Task, shared: Shared, place: str, ended: Callable[[], None]) -> Running:
        """Any thread may call `ended`."""

    def share(self, value: object) -> Shared:
        """Takes a copy of the value as it is now."""
        shared = Shared(uuid.uuid4().hex, _pickled(value))
        self._shared.add(shared)
        return shared

    def run(
        self,
        function: Callable[[Any, _Item], _Result],
        shared: Shared,
        items: Iterable[_Item],
        *,
        timeout: float | None,
        timed: bool = False,
        stop: Callable[[], bool] | None = None,
    ) -> Iterator[tuple[int, _Result | Failure]]:
        """The position of each item and `function(value, item)`, as they finish.

        An item is taken only when there is a place for it. `timeout` is in seconds, for one call.
        `timed` tasks run one at a time on a machine, and only on machines that are alike. Running
        tasks are killed once `stop()` is true, or the iterator is closed.
        """
        if timeout is not None and not timeout > 0:
            raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
        self._shared.add(shared)
        calls = ((n, _pickled((function, item))) for n, item in enumerate(items))
        return self._results(calls, shared, timeout, timed, stop or (lambda: False))

    def _results(
        self,
        calls: Iterator[tuple[int, bytes]],
        shared: Shared,
        timeout: float | None,
        timed: bool,
        stop: Callable[[], bool],
    ) -> Iterator[tuple[int, Any]]:
        running: dict[int, tuple[Running, str, bytes]] = {}
        again: deque[tuple[int, bytes]] = deque()
        ended: SimpleQueue[int] = SimpleQueue()

        def hand_out(place: str) -> bool:
            if (taken := again.popleft() if again else next(calls, None)) is None:
                return False
            n, call = taken
            task = Task(call, shared.key, frozenset(s.key for s in self._shared), timeout, timed)
            running[n] = self._start(task, shared, place, lambda: ended.put(n)), place, call
            self._running.add(running[n][0])
            return True

        try:
            while not stop():
                free = self._places(timed=timed) - Counter(at for _, at, _ in running.values())
                handed_out = all(map(hand_out, free.elements()))
                if not handed_out and not running:
                    return
                try:
                    position = ended.get(timeout=POLL_SECONDS)
                except Empty:
                    continue
                started, _, call = running.pop(position)
                self._running.discard(started)
                if (outcome := started.outcome()) is None:
                    again.append((position, call))
                else:
                    yield position, _unpickled(outcome)
        finally:
            self._cancel(started for started, _, _ in running.values())

    def _cancel(self, tasks: Iterable[Running]) -> None:
        for started in self._running.intersection(tasks):
            self._running.discard(started)
            started.cancel()

    def close(self) -> None:
        """Kills the running tasks and the worker processes."""
        self._cancel(self._running)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pickled(value: object) -> bytes:
    try:
        return pickling.dumps(value)
    except Exception as error:
        raise UnsupportedError(f"cannot send this to a worker process: {error}") from error


def _unpickled(outcome: Outcome) -> Any:
    try:
        return outcome if isinstance(outcome, Failure) else pickling.loads(outcome)
    except Exception as error:
        return Failure.of(error)
