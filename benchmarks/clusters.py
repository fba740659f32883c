"""A real Dask scheduler and workers, as processes on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return listed.stdout.strip()[:1] in ("", "Z")


class Cluster:
    def __init__(self, folder):
        self.folder, self.workers, self.processes = folder, [], []

    def start(self):
        file = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", {}, "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count, **environment):
        """Each has one thread and no nanny, so that one which is killed stays dead."""
        import distributed  # slow, and most tests need only the functions above

        options = "--nthreads", "1", "--no-nanny", "--local-directory", self.folder
        self.workers += [
            self._start("worker", environment, self.address, *options) for _ in range(count)
        ]
        with distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(sum(w.poll() is None for w in self.workers), timeout=120)

    def _start(self, role, environment, *options):
        loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *loopback, *options]
        with (self.folder / "cluster.log").open("a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | environment
            )
        self.processes.append(process)
        return process


@contextmanager
def cluster(folder, workers):
    started = Cluster(folder)
    try:
        started.start()
        if workers:
            started.add_workers(workers)
        yield started
    finally:
        for process in started.processes:
            process.kill()
            process.wait()
