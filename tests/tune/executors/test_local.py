"""Local worker processes: results, failures, shared values and their ends."""

import ctypes
import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import pytest
from clusters import is_gone, wait_until

import opsched
from opsched.tune.executors import Failure, open_executor


@pytest.fixture(scope="module")
def executor():
    with open_executor(1) as opened:
        yield opened


def results(executor, function, value, items, **options):
    pairs = executor.run(function, executor.share(value), items, **{"timeout": None, **options})
    return [result for _, result in sorted(pairs, key=lambda pair: pair[0])]


def test_lambdas_and_local_classes_travel_both_ways(executor):
    class Box:
        def __init__(self, held):
            self.held = held

    boxes = results(executor, lambda box, n: Box(box.held * n), Box(3), range(4))
    assert [(type(box), box.held) for box in boxes] == [(Box, 3 * n) for n in range(4)]
    assert results(executor, lambda _, n: n, None, []) == []


def test_a_module_loaded_from_its_path_travels_by_value(executor, tmp_path, monkeypatch):
    path = tmp_path / "rules.py"
    path.write_text("def twice(n):\n    return 2 * n\ndef task(a, n):\n    return a + twice(n)\n")
    spec = importlib.util.spec_from_file_location("unlisted.rules", path)
    monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert results(executor, module.task, 1, [3, 5]) == [7, 11]


def test_state_on_a_shared_value_survives_between_runs(executor):
    one, other = executor.share([]), executor.share([])
    note = lambda seen, item: seen.append(item) or list(seen)
    for shared, item, expected in ((one, 1, [1]), (other, 2, [2]), (one, 3, [1, 3])):
        assert list(executor.run(note, shared, [item], timeout=None)) == [(0, expected)]


def test_exceptions_become_failures(executor):
    def fail(_, error):
        raise error

    assert results(executor, fail, None, [opsched.ScheduleError("no"), KeyError(1)]) == [
        Failure("refused", "no"),
        Failure("error", "KeyError: 1"),
    ]
    (unsent,) = results(executor, lambda *_: threading.Lock(), None, [0])
    assert unsent.kind == "error"


def test_unpickling_is_not_timed(executor):
    class Slow:
        def __reduce__(self):
            return time.sleep, (1.5,)

    assert results(executor, lambda _, n: n, Slow(), [7], timeout=1) == [7]


def test_a_crash_costs_only_its_task(executor):
    got = results(executor, lambda _, n: n or ctypes.string_at(0), None, [1, 0, 2])
    assert got == [1, Failure("crash", "its process ended by a signal: Segmentation fault"), 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"workers": 0}, "at least 1"), ({"workers": 1.5}, "integer"), ({"scheduler": 5}, "address")],
)
def test_bad_options(options, message):
    with pytest.raises(opsched.Error, match=message):
        open_executor(**options)


def test_what_cannot_be_sent_is_refused(executor):
    with pytest.raises(opsched.Error, match="cannot send"):
        executor.share(threading.Lock())


@pytest.mark.slow
def test_a_hang_is_killed_with_its_children(executor, tmp_path):
    def task(path, kind):
        if kind == "hang":
            path.write_text(str(subprocess.Popen(["sleep", "100"]).pid))
            time.sleep(100)
        return sys.exit(3) if kind == "exit" else kind

    got = results(executor, task, tmp_path / "pid", ["hang", "exit", "fine"], timeout=2)
    assert got == [
        Failure("timeout", "it did not end within 2 s"),
        Failure("crash", "its process exited with status 3"),
        "fine",
    ]
    wait_until(lambda: is_gone((tmp_path / "pid").read_text()))


@pytest.mark.slow
def test_stop_kills_running_tasks(executor, tmp_path):
    hang = lambda folder, _: (folder / str(os.getpid())).touch() or time.sleep(100)
    assert results(executor, hang, tmp_path, range(5), stop=lambda: any(tmp_path.iterdir())) == []
    (started,) = tmp_path.iterdir()
    assert is_gone(started.name)


@pytest.mark.slow
def test_timed_tasks_never_overlap_even_between_executors():
    span = lambda *_: (time.monotonic(), time.sleep(0.3), time.monotonic())[::2]
    spans = []

    def measure():
        with open_executor(2) as own:
            spans.extend(results(own, span, None, range(4), timed=True))

    threads = [threading.Thread(target=measure) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    moments = [moment for pair in sorted(spans) for moment in pair]
    assert len(moments) == 16
    assert moments == sorted(moments)


@pytest.mark.slow
def test_nested_workers_of_an_unguarded_script_die_with_it(tmp_path):
    script = """
        import os, pathlib, time
        from opsched.tune.executors import open_executor

        def work(_, depth):
            pathlib.Path(f"{os.getpid()}.pid").touch()
            if not depth:
                time.sleep(100)
            with open_executor(1) as executor:
                list(executor.run(work, executor.share(None), [depth - 1], timeout=None))

        work(None, 2)
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as parent:
        try:
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 3)
        finally:
            parent.send_signal(signal.SIGKILL)
    wait_until(lambda: all(is_gone(Path(path).stem) for path in tmp_path.glob("*.pid")))
