"""The program of a worker process: it takes tasks from its parent, until that is gone."""

import fcntl
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from multiprocessing.connection import Connection
from typing import Any

from opsched.runtime import cache
from opsched.tune import pickling
from opsched.tune.executors.messages import STARTED, Failure, Outcome, Task

_TURN = "OPSCHED_IN_TIMED_TASK"


def serve(descriptor: int, lifeline: int) -> None:
    """Nothing is written to the pipe `lifeline`, so a read of it ends when the parent does."""
    os.set_inheritable(descriptor, False)
    threading.Thread(target=_end_with_parent, args=(lifeline,), daemon=True).start()
    parent = Connection(descriptor)
    pickled: dict[str, bytes] = {}
    values: dict[str, Any] = {}
    while True:
        try:
            task, sent = parent.recv()
        except (EOFError, OSError):
            threading.Event().wait()  # for the other thread, which ends the children too
        pickled = {key: data for key, data in (pickled | sent).items() if key in task.kept}
        values = {key: value for key, value in values.items() if key in task.kept}
        del sent
        parent.send(_outcome(task, pickled, values, parent))


def _outcome(
    task: Task, pickled: dict[str, bytes], values: dict[str, Any], parent: Connection
) -> Outcome:
    try:
        if task.key not in values:
            values[task.key] = pickling.loads(pickled[task.key])
            del pickled[task.key]
        function, item = pickling.loads(task.call)
        with _alone() if task.timed else nullcontext():
            parent.send(STARTED)
            return pickling.dumps(function(values[task.key], item))
    except Exception as error:
        return Failure.of(error)
    finally:
        sys.stdout.flush()


@contextmanager
def _alone() -> Iterator[None]:
    """Waits for the timed tasks of other executors on this machine.

    The workers that a timed task starts share its turn, or they would wait for it for ever.
    """
    if _TURN in os.environ:
        yield
        return
    cache.directory().mkdir(parents=True, exist_ok=True)
    with (cache.directory() / f"timing-{socket.gethostname()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.environ[_TURN] = "1"
        try:
            yield
        finally:
            del os.environ[_TURN]


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(os.getpid(), signal.SIGKILL)
