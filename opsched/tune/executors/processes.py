"""Worker processes as their parent sees them: started on demand, watched, killed and replaced.

A pool from `multiprocessing` would run the user's script again, or fork a process with threads,
and one crash would fail all of its tasks.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path

from opsched.tune.executors.messages import STARTED, Failure, Outcome, Task
from opsched.user_code import files_run

POLL_SECONDS = 0.05
_EXIT_SECONDS = 5
"""Python closes a connection some time before its process has an exit status."""

_PROGRAM = """\
import sys
descriptor, lifeline, *sys.path[:] = sys.argv[1:]
from opsched.tune.executors.serving import serve
serve(int(descriptor), int(lifeline))
"""


class Worker:
    """It leads a process group, so that whatever a task has started is killed with it."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        descriptors = theirs.fileno(), lifeline.fileno()
        folders = [str(Path(str(module.__file__)).parent) for module in files_run()]
        with theirs, lifeline:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, (*descriptors, *sys.path, *folders))],
                stdin=subprocess.DEVNULL,
                stdout=2,  # the parent's own output may be JSON
                pass_fds=descriptors,
                process_group=0,
            )
        self._keys: set[str] = set()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, task: Task, shared: bytes, cancelled: Callable[[], bool]) -> Outcome:
        sent = {} if task.key in self._keys else {task.key: shared}
        self._keys = self._keys & task.kept | {task.key}
        deadline = math.inf
        try:
            self._connection.send((task, sent))
            while not cancelled():
                if self._connection.poll(min(POLL_SECONDS, task.timeout or math.inf)):
                    if (message := self._connection.recv()) != STARTED:
                        outcome: Outcome = message
                        return outcome
                    deadline = time.monotonic() + (task.timeout or math.inf)
                elif time.monotonic() > deadline:
                    self.kill()
                    return Failure("timeout", f"it did not end within {task.timeout:g} s")
                elif not self.is_alive:  # a child of it may hold the connection open
                    break
        except (EOFError, OSError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
        status = self.kill()
        if status < 0:
            return Failure("crash", f"its process ended by a signal: {signal.strsignal(-status)}")
        return Failure("crash", f"its process exited with status {status}")

    def kill(self) -> int:
        """Ends it and its children, and gives its exit status."""
        if not self._lifeline.closed:
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses for a zombie
                os.killpg(self._process.pid, signal.SIGKILL)
            self._connection.close()
            self._lifeline.close()
        return self._process.wait()


class Pool:
    """Idle workers, for any thread to take. With none, it starts one."""

    def __init__(self) -> None:
        self._idle: list[Worker] = []
        self._lock = threading.Lock()

    def call(self, task: Task, shared: bytes, cancelled: Callable[[], bool]) -> Outcome:
        worker = self._take()
        outcome = worker.call(task, shared, cancelled)
        with self._lock:
            self._idle.append(worker)
        return outcome

    def _take(self) -> Worker:
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).is_alive:
                    return worker
                worker.kill()
        return Worker()

    def clear(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().kill()
