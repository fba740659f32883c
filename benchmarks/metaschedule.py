"""Tuning a float32 matmul on the CPU: opsched.optimize beside TVM's MetaSchedule.

python benchmarks/metaschedule.py [--size 1024] [--trials 64] [--threads N]

Both operands are arguments. opsched gets a cold cache, and must end within a tenth of the time that
MetaSchedule took. The two winners are then checked, and timed in turns.
"""

import argparse
import logging
import os
import tempfile
import time

import archspec.cpu
import numpy as np
from race import race, report

import opsched
from opsched import dsl

SEARCHING = 0.6
"""The part of its time that opsched may spend on trials. The rest is for checking the winner."""


def product(te, n):
    a, b = (te.placeholder((n, n), "float32", name=name) for name in "ab")
    k = te.reduce_axis((0, n), name="k")
    return a, b, te.compute((n, n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")


def tuned_by_tvm(options, folder, arrays):
    """A call that fills an array, that array, and the seconds of the search."""
    os.environ["TVM_NUM_THREADS"] = str(options.threads)
    import tvm
    from tvm.s_tir import meta_schedule

    logging.disable(logging.INFO)
    function = tvm.te.create_prim_func(product(tvm.te, options.size))
    core = tvm.target.codegen.llvm_get_system_cpu() or archspec.cpu.host().name
    target = tvm.target.Target({"kind": "llvm", "mcpu": core, "num-cores": options.threads})
    start = time.perf_counter()
    database = meta_schedule.tune_tir(function, target, folder, options.trials, seed=1)
    best = meta_schedule.tir_integration.compile_tir(database, function, target)
    built = tvm.compile(best.mod, target)
    seconds = time.perf_counter() - start
    tensors = [tvm.runtime.tensor(array) for array in (*arrays, np.zeros_like(arrays[0]))]
    return lambda: built(*tensors), tensors[-1], seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    a, b = np.random.default_rng(0).standard_normal((2, options.size, options.size), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPSCHED_CACHE_DIR"] = folder
        theirs, their_result, their_seconds = tuned_by_tvm(options, folder, (a, b))
        start, (*inputs, c) = time.perf_counter(), product(dsl, options.size)
        mod, limit = opsched.Module(inputs, [c]), SEARCHING * their_seconds / 10
        found = opsched.optimize(
            mod, budget=options.trials, time_limit=limit, threads=options.threads
        )
        exe = found.module.compile(threads=options.threads)
        seconds, default = time.perf_counter() - start, mod.compile(threads=options.threads)
        out, expected = exe(a, b), a.astype(np.float64) @ b
        theirs()
        for result in (out, their_result.numpy()):
            np.testing.assert_allclose(result, expected, atol=1e-4 * abs(expected).max())
        calls = lambda: exe(a, b, out=out), lambda: default(a, b, out=out), theirs
        ours, untuned, peer = (2e-9 * options.size**3 / own for own in race(*calls, rest=0.05))
    figures = f"{ours:.0f} GFLOP/s ({untuned:.0f} untuned), TVM {peer:.0f}"
    report(f"matmul {options.size}, {options.threads} threads", figures, ours / peer, 1)
    figures = f"{seconds:.1f} s for {len(found.trials)} trials, TVM {their_seconds:.0f} s"
    report("time to tune", figures, seconds / their_seconds, 0.1, at_most=True)


if __name__ == "__main__":
    main()
