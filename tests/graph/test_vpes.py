"""Op-blocks on several vPEs: placing them, the waits between them, and their overlap."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
from accelerated import integers

import opsched
from opsched import dsl, vdevice
from opsched.api.executable import Executable
from opsched.graph.waits import Ordering

SHAPE = (64, 32)
A, B = integers(SHAPE), integers(SHAPE, high=99)
W = integers(SHAPE, high=98)
EXPECTED = (A * W + B) - (B + (W + 1))


def branches(*vpes, **parameters):
    """Two blocks with resident constants, one more after the first, and one that joins them."""
    a, b = (dsl.placeholder(SHAPE, "int32", name=name) for name in "ab")
    w, v = dsl.constant(W, name="w"), dsl.constant(W + 1, name="v")
    stages = []

    def block(name, f, x, y):
        stages.append((dsl.compute(SHAPE, lambda *i: f(x[i], y[i]), name=name), x, y))
        return dsl.stop_fusion(stages[-1][0])

    left = block("left", lambda x, y: x * y, a, w)
    right = block("right", lambda x, y: x + y, b, v)
    more = block("more", lambda x, y: x + y, left, b)
    block("joined", lambda x, y: x - y, more, right)
    target = vdevice.get("rocc8", **{"pes": 2, **parameters})
    mod = opsched.Module([a, b], [stages[-1][0]], target=target)
    for (tensor, x, y), vpe in zip(stages, vpes, strict=True):
        s = mod.get_op_schedule("main", tensor)
        result = s.cache_write(tensor, "out_a")
        copies = [s.cache_read(x, "mid_a", [result]), s.cache_read(y, "mid_b", [result])]
        for stage in s.stages:
            stage.pragma(stage.op.axis[0], "alu" if stage is s[result] else "dma_copy")
        if y is w or y is v:
            s[copies[1]].keep_resident()
        if vpe is not None:
            s.place(vpe)
    return mod


@cache
def compiled(*vpes, **parameters):
    return branches(*vpes, **parameters).compile()


def first_trace(exe):
    exe.reset_device()
    return exe.trace(A, B)


def without_lines(exe, text):
    code = exe.program.code
    sources = {name: re.sub(rf".*{re.escape(text)}.*\n", "", c) for name, c in code.sources.items()}
    changed = msgspec.structs.replace(code, sources=sources)
    return Executable(replace(exe.program, code=changed))


@pytest.mark.parametrize("sync", ["hardware", "tokens"])
def test_two_vpes_with_one_wait_are_faster_than_one(sync):
    one, two = compiled(0, 0, 0, 0, sync=sync), compiled(0, 1, 0, 0, sync=sync)
    assert two.source.count("if (opsched_await(") == two.source.count("  opsched_signal(") == 1
    alone, together = first_trace(one), first_trace(two)
    np.testing.assert_array_equal(alone.outputs["joined"], EXPECTED)
    np.testing.assert_array_equal(together.outputs["joined"], EXPECTED)
    assert together.cycles < 0.76 * alone.cycles
    assert together.busy == alone.busy
    assert [busy["ve"] for busy in together.busy_by_vpe.values()] == [3 * 64, 64]

    with pytest.raises(opsched.Error, match="race between vPE 1 and vPE 0 on 8192 bytes") as caught:
        without_lines(two, "if (opsched_await(")(A, B)
    assert "right on vPE 1 writes right" in str(caught.value)
    assert "joined on vPE 0 reads right" in str(caught.value)


def test_a_missing_signal_is_a_deadlock():
    with pytest.raises(opsched.Error, match=r"deadlock: vPE 0 waits for signal \d of vPE 1"):
        without_lines(compiled(0, 1, 0, 0, sync="hardware"), "  opsched_signal(")(A, B)


def test_a_wait_holds_its_vpe_and_each_keeps_its_own_memories(tmp_path):
    compiled(0, 1, 0, 1).save(tmp_path / "saved")
    exe = opsched.load(tmp_path / "saved")
    first, second = exe.trace(A, B), exe.trace(A, B)
    np.testing.assert_array_equal(second.outputs["joined"], EXPECTED)
    assert first.counts["load"] - second.counts["load"] == 2
    resident = {p.scope: p.address for p in exe.memory_map if p.resident}
    assert resident["mid_b"] == resident["vpe1.mid_b"]
    np.testing.assert_array_equal(
        first.memory("vpe1.mid_b", dtype="int32")[-W.size :], W.ravel() + 1
    )

    stored = next(e for e in first.instructions if e.name == "store" and e.stage == "more")
    loaded = next(e for e in first.instructions if e.name == "load" and e.stage.startswith("more"))
    assert (stored.vpe, loaded.vpe) == (0, 1)
    assert stored.end < loaded.start
    picture = first.timeline()._repr_svg_()
    assert all(f">vpe{n}.{lane}<" in picture for n in (0, 1) for lane in ("host", "ve"))


def test_one_vpe_gives_the_same_c_and_cycles_wherever_it_is():
    plain, moved = compiled(None, None, None, None, pes=1), compiled(1, 1, 1, 1)
    assert moved.source == plain.source
    trace = first_trace(moved)
    assert trace.cycles == first_trace(plain).cycles
    assert list(trace.busy_by_vpe) == [1]


@pytest.mark.parametrize(
    ("vpes", "sources", "expected"),
    [
        ([0, 0, 1], [[], [], [0, 1]], ((), (), (1,))),
        ([0, 1, 1], [[], [0], [0, 1]], ((), (0,), ())),
        ([0, 1, 2], [[], [0], [0, 1]], ((), (0,), (1,))),
        ([0, 1, 2], [[], [], [0, 1]], ((), (), (0, 1))),
        ([0, 1, 0, 1], [[], [0], [], [2]], ((), (0,), (), (2,))),
    ],
)
def test_implied_waits_are_dropped(vpes, sources, expected):
    assert Ordering(vpes, sources).waits == expected


def test_host_blocks_of_a_symbolic_size_share_no_workspace():
    x = dsl.placeholder((dsl.var("n"),), "int32", name="x")
    ends = []
    for name in "pq":
        tensor = x
        for n in range(3):
            t = dsl.compute(x.shape, lambda i, t=tensor: t[i] + 1, name=f"{name}{n}_inner")
            k = dsl.reduce_axis((0, x.shape[0]), name="k")
            total = dsl.compute((1,), lambda _, t=t, k=k: dsl.sum(t[k], axis=k), name="total")
            made = dsl.compute(x.shape, lambda i, t=t, s=total: t[i] + s[0], name=f"{name}{n}")
            tensor = dsl.stop_fusion(made)
        ends.append(made)
    mod = opsched.Module([x], ends, target=vdevice.get("rocc8", pes=3))
    for n in range(3):
        mod.get_op_schedule("main", f"q{n}").place(2)
    exe, data = mod.compile(auto=False), integers(3000)
    trace = exe.trace(data)
    np.testing.assert_array_equal([*trace.outputs.values()], dsl.evaluate(ends, {"x": data}))
    assert "if (opsched_await(" not in exe.source
    assert trace.cycles == trace.host_elements  # two cycles each, on two vPEs


def test_a_placement_is_shown_replayed_and_reset():
    mod, fresh = branches(0, 1, None, 1), branches(None, None, None, None)
    exec(mod.script(), {"mod": fresh})
    placed = {block.symids[-1]: block.vpe for block in fresh.blocks()}
    assert placed == {"left": 0, "right": 1, "more": 0, "joined": 1}
    s = fresh.get_op_schedule("main", "right")
    s.auto()
    assert "s.place(1)" in s.script()
    s.reset()
    assert sum(block.vpe for block in fresh.blocks()) == 1


def unlike():
    (vpe,) = vdevice.get("rocc8").vpes
    return vdevice.VDevice("mixed", [vpe, replace(vpe, dram=range(1 << 32, 1 << 33))])


@pytest.mark.parametrize(
    ("target", "vpe", "message"),
    [
        (lambda: "cpu", -1, "the vPEs of cpu are threads"),
        (lambda: "cpu", "host", "cpu has only a host"),
        (lambda: "rocc8", 1, "rocc8 has only vPE 0, and no vPE 1"),
        (lambda: vdevice.get("rocc8", pes=2), -1, "has vPEs 0 to 1, and no vPE -1"),
        (lambda: vdevice.get("rocc8", pes=2), "1", "no vPE '1'"),
        (unlike, 1, "sees DRAM at other addresses than vPE 0"),
    ],
)
def test_refused_placements(target, vpe, message):
    x = dsl.placeholder((4,), "int32", name="x")
    mod = opsched.Module([x], [dsl.compute((4,), lambda i: x[i] + 1, name="y")], target=target())
    with pytest.raises(
        opsched.ScheduleError, match=f"(?s)cannot place the op-block of y.*{message}"
    ):
        mod.get_op_schedule("main", "y").place(vpe)


ON_THREADS = """
#include <pthread.h>
#include "model.h"

typedef struct { opsched_call *call; int32_t *signals; const int32_t *a, *b; int32_t *y; } Job;

static void *second(void *given) {
  Job *job = given;
  main_run_vpe1(job->call, job->signals, job->a, job->b, job->y);
  return 0;
}

int32_t on_threads(opsched_call *call, const int32_t *a, const int32_t *b, int32_t *y) {
  int32_t signals[2] = {0};
  pthread_t thread;
  Job job = {call, signals, a, b, y};
  if (pthread_create(&thread, 0, second, &job)) return 1;
  const int32_t failed = main_run_vpe0(call, signals, a, b, y);
  return pthread_join(thread, 0) || failed;
}
"""


def test_the_export_runs_in_order_and_with_a_thread_for_each_vpe(tmp_path):
    compiled(0, 1, 0, 1).export(tmp_path)
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", B)

    def result(*settings, repeat):
        make = ["make", "-s", "CFLAGS=-O0 -Wall -Wextra -Werror", *settings]
        subprocess.run(make, cwd=tmp_path, check=True)
        run = ["./run", "--repeat", str(repeat), "a.npy", "b.npy", f"y{repeat}.npy"]
        subprocess.run(run, cwd=tmp_path, check=True, capture_output=True, timeout=60)
        return np.load(tmp_path / f"y{repeat}.npy")

    np.testing.assert_array_equal(result(repeat=2), EXPECTED)
    main = tmp_path / "main.c"
    before, after = main.read_text().split('#include "model.h"')
    assert "main_run(" in after
    main.write_text(before + ON_THREADS + after.replace("main_run(", "on_threads("))
    np.testing.assert_array_equal(result("LDFLAGS=-pthread", repeat=1), EXPECTED)


def test_each_block_is_checked_on_its_vpe():
    result = branches(0, 1, 0, 1).check(A, B)
    assert result.verdict == "4 of 4 op-blocks were compared, and none differs"
    with pytest.raises(opsched.UnsupportedError, match="exe.trace"):
        compiled(0, 1, 0, 1).profile(A, B)
