"""A sweep of 24 rocc8 variants over ResNet-18: each point's time, resuming, and Dask workers.

python benchmarks/sweeps.py [--only resume dask killed] [--model FILE] [--points N]

Every sweep starts with an empty cache, and its time includes quantizing. Each Dask worker is kept
to a CPU of its own, as if it were a machine. model_files.py makes the model.
"""

import argparse
import itertools
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from clusters import cluster
from model_files import example_inputs, existing

import opsched
from opsched.progress import reporting
from opsched.runtime.timing import median_seconds

GRID = {
    "array": [8, 16, 32],
    "dram_bytes_per_cycle": [8, 32],
    "mid_bytes": [32_768, 65_536],
    "pes": [1, 2],
}
POINTS = [dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())]
PARTS = ["resume", "dask", "killed"]
MOST_RUNS, LEAST_SPEEDUP = 150, 1.7


@contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPSCHED_CACHE_DIR"] = folder
        yield Path(folder)


def sweep(options, finished=lambda done: None, **keywords):
    """The result, its seconds, and those from each finished point to the next."""
    module, marks = opsched.from_onnx(options.model, shapes={"batch": 1}), []

    def listener(title, done, _):
        if title == "Simulating devices":
            marks.append(time.perf_counter())
            finished(done)

    start = time.perf_counter()
    with reporting(listener):
        result = opsched.sweep(module, "rocc8", POINTS[: options.points], **keywords)
    return result, time.perf_counter() - start, [b - a for a, b in itertools.pairwise(marks)]


def check(met, text):
    print(f"{'ok    ' if met else 'MISSED'}  {text}", flush=True)
    return met


def each_point(options):
    from peers import with_onnxruntime

    run, feed = with_onnxruntime(options.model, 1), example_inputs("resnet18")
    peer = median_seconds(lambda: run(feed), 2)
    with empty_cache():
        result, total, seconds = sweep(options, workers=1)
    print(result)
    print(f"onnxruntime on one thread: {peer * 1e3:.1f} ms")
    print(f"the sweep on one worker: {total:.1f} s, of which {total - sum(seconds):.1f} s before")
    print("each point, in seconds:", *(f"{s:.1f}" for s in seconds))
    median, most = statistics.median(seconds), max(seconds)
    text = (
        f"median {median:.1f} s ({median / peer:.0f}x), slowest {most:.1f} s ({most / peer:.0f}x)"
    )
    return result, check(most <= MOST_RUNS * peer, f"each point within {MOST_RUNS}x: {text}")


def resume(options, local):
    half = options.points // 2
    with empty_cache():
        command = [sys.executable, __file__, *sys.argv[1:], "--die-after", str(half)]
        killed = subprocess.run(command).returncode == -signal.SIGKILL
        result, total, _ = sweep(options)
    met = killed and result.resumed == half and result.rows == local.rows
    return check(met, f"the same table after a kill: {result.resumed} points kept, {total:.1f} s")


def on_dask(options, workers, kill_after=None):
    with empty_cache() as folder, cluster(folder, 0) as own:
        cpus = sorted(os.sched_getaffinity(0))
        for n in range(workers):
            os.sched_setaffinity(0, {cpus[n % len(cpus)]})
            own.add_workers(1, OPSCHED_CACHE_DIR=str(folder / str(n)))
        os.sched_setaffinity(0, cpus)
        kill = lambda done: own.workers[0].kill() if done == kill_after else None
        return sweep(options, kill, scheduler=own.address)[:2]


def dask(options, local):
    (one, slow), (two, fast) = on_dask(options, 1), on_dask(options, 2)
    same = check(one.rows == two.rows == local.rows, "the same table on one and on two workers")
    text = f"{slow:.1f} s on one Dask worker, {fast:.1f} s on two: {slow / fast:.2f}x"
    return check(slow >= LEAST_SPEEDUP * fast, f"{text}, for at least {LEAST_SPEEDUP}x") and same


def killed(options, local):
    result, total = on_dask(options, 2, kill_after=options.points // 2)
    return check(result.rows == local.rows, f"the same table with a worker killed: {total:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS, help="after the first")
    parser.add_argument("--model", help="ResNet-18's ONNX file")
    parser.add_argument("--points", type=int, default=len(POINTS))
    parser.add_argument("--die-after", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.model = options.model or str(existing(["resnet18"])["resnet18"])
    if options.die_after is not None:
        sweep(options, lambda n: n == options.die_after and os.kill(os.getpid(), signal.SIGKILL))
        return
    local, met = each_point(options)
    parts = {"resume": resume, "dask": dask, "killed": killed}
    raise SystemExit(not all([met, *(parts[name](options, local) for name in options.only)]))


if __name__ == "__main__":
    main()
