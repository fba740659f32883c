"""Tasks on a real Dask cluster on loopback."""

import ctypes
import os
import signal
import socket
import sys
import time

import pytest
from clusters import cluster, is_gone, wait_until

import opsched
from opsched.tune.executors import open_executor

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), 2) as started:
        yield started


@pytest.fixture(scope="module")
def executor(two):
    with open_executor(scheduler=two.address) as opened:
        yield opened


def results(executor, function, value, items, **options):
    pairs = executor.run(function, executor.share(value), items, **{"timeout": None, **options})
    return [result for _, result in sorted(pairs, key=lambda pair: pair[0])]


def test_both_workers_keep_a_large_shared_value(two, executor):
    def count(value, _):
        value["calls"] += 1
        return os.getppid(), value["calls"], len(value["data"])

    got = results(executor, count, {"calls": 0, "data": bytes(30_000_000)}, range(8))
    assert executor.workers == 2
    assert {pid for pid, _, _ in got} == {worker.pid for worker in two.workers}
    assert {size for _, _, size in got} == {30_000_000}
    for worker in two.workers:
        calls = [n for pid, n, _ in got if pid == worker.pid]
        assert calls == list(range(1, len(calls) + 1))


def test_a_crash_and_a_hang_cost_only_their_tasks(two, executor):
    def task(_, kind):
        return {"crash": lambda: ctypes.string_at(0), "hang": lambda: time.sleep(100)}.get(
            kind, int
        )()

    got = results(executor, task, None, ["crash", "hang", "fine"], timeout=2)
    assert [getattr(result, "kind", result) for result in got] == ["crash", "timeout", 0]
    assert [worker.poll() for worker in two.workers] == [None, None]


def test_timed_tasks_take_one_worker_of_a_machine(executor):
    assert len(set(results(executor, lambda *_: os.getppid(), None, range(4), timed=True))) == 1
    with open_executor() as local:
        assert executor.machine == local.machine


def test_stop_kills_running_tasks(executor, tmp_path):
    hang = lambda folder, _: (folder / str(os.getpid())).touch() or time.sleep(1000)
    both = lambda: len(list(tmp_path.iterdir())) == 2
    assert results(executor, hang, tmp_path, range(5), stop=both) == []
    wait_until(lambda: all(is_gone(file.name) for file in tmp_path.iterdir()))
    assert results(executor, lambda _, n: -n, None, range(3)) == [0, -1, -2]


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it needs CPU affinity")
def test_timed_tasks_avoid_an_unlike_machine_and_killed_workers_lose_nothing(tmp_path):
    with cluster(tmp_path, 1) as own:
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cpus)})  # the second worker describes itself otherwise
        try:
            own.add_workers(1)
        finally:
            os.sched_setaffinity(0, cpus)
        like, unlike = own.workers

        def task(victim, n):
            if n >= 4 and os.getppid() == victim:
                os.kill(os.getppid(), signal.SIGKILL)
                time.sleep(1000)
            time.sleep(0.2)
            return n * n

        with open_executor(scheduler=own.address) as executor:
            parents = results(executor, lambda *_: os.getppid(), None, range(3), timed=True)
            assert parents == [like.pid] * 3
            assert results(executor, task, like.pid, range(30)) == [n * n for n in range(30)]
            assert (like.wait(), unlike.poll(), executor.workers) == (-signal.SIGKILL, None, 1)

            own.scheduler.kill()
            with pytest.raises(opsched.Error, match="is gone"):
                results(executor, lambda *_: time.sleep(1000), None, [0])


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_an_address_with_no_scheduler(address):
    with socket.socket() as closed:  # bound, so that nothing else can be listening there
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(opsched.Error, match="cannot reach a Dask scheduler"):
            open_executor(scheduler=address.format(closed.getsockname()[1]))
