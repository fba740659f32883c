"""Small networks for several vPEs, and ways to check their runs."""

import subprocess
from dataclasses import replace

import numpy as np

import opsched
from opsched import dsl, ops, vdevice


def layer(x, channels, window, name):
    shape = (channels, x.shape[1], window, window)
    w = dsl.constant(np.random.default_rng(0).integers(-128, 128, shape, np.int8), name=f"{name}_w")
    sums = ops.conv(x, w, padding=window // 2, out_dtype="int32", name=f"{name}_sums")
    return dsl.compute(
        sums.shape, lambda *i: dsl.clip(sums[i] >> 9, -9, 127).astype("int8"), name=name
    )


def network(batch=1, side=14):
    x = dsl.placeholder((batch, 16, side, side), "int8", name="x")
    return x, ops.max_pool(layer(layer(x, 32, 1, "a"), 32, 3, "b"), 2, 2, name="y")


def on(pes, x, y, device="rocc8", **parameters):
    target = vdevice.get(device, **parameters)
    target = vdevice.get(device, pes=pes, **parameters) if device == "rocc8" else target
    return opsched.Module([x], [y], target=replace(target, vpes=target.vpes[:1] * pes), fuse=True)


def checked_trace(exe, x, y, size=2):
    shape = [n if isinstance(n, int) else size for n in x.shape]
    data = np.random.default_rng(1).integers(-128, 128, shape).astype(x.dtype)
    trace = exe.trace(data)
    np.testing.assert_array_equal([*trace.outputs.values()], dsl.evaluate([y], {"x": data}))
    return trace


ON_THREADS = """
#include <pthread.h>
#include "model.h"

typedef int32_t Run(opsched_call *, int32_t *, const int8_t *, int8_t *);
typedef struct { Run *run; opsched_call *call; int32_t *signals; const int8_t *x; int8_t *y; } Job;

static void *work(void *given) {
  Job *job = given;
  return job->run(job->call, job->signals, job->x, job->y) ? given : 0;
}

int32_t on_threads(opsched_call *call, const int8_t *x, int8_t *y) {
  Run *runs[] = {RUNS};
  enum { COUNT = sizeof runs / sizeof *runs };
  int32_t signals[COUNT] = {0}, failed = 0;
  pthread_t threads[COUNT];
  Job jobs[COUNT];
  for (int n = COUNT - 1; n >= 0; n--) {
    jobs[n] = (Job){runs[n], call, signals, x, y};
    if (pthread_create(&threads[n], 0, work, &jobs[n])) return 1;
  }
  for (int n = 0; n < COUNT; n++) {
    void *result;
    failed |= pthread_join(threads[n], &result) || result;
  }
  return failed;
}
"""


def check_export(exe, x, y, folder, *, on_threads=False, options=()):
    """`on_threads` gives each vPE of an accelerator a thread of its own."""
    exe.export(folder)
    data = np.random.default_rng(2).integers(-128, 128, x.shape).astype(x.dtype)
    np.save(folder / "x.npy", data)
    if on_threads:
        runs = ", ".join(f"main_run_vpe{n}" for n in exe.program.code.entries[0].vpes)
        before, after = (folder / "main.c").read_text().split('#include "model.h"')
        after = after.replace("main_run(", "on_threads(")
        (folder / "main.c").write_text(before + ON_THREADS.replace("RUNS", runs) + after)
    make = ["make", "-s", "CFLAGS=-O0 -Wall -Wextra -Werror", "LDFLAGS=-pthread"]
    subprocess.run(make, cwd=folder, check=True)
    subprocess.run(["./run", *options, "x.npy", "y.npy"], cwd=folder, check=True, timeout=60)
    np.testing.assert_array_equal(np.load(folder / "y.npy"), dsl.evaluate([y], {"x": data})[0])
