"""`opsched.optimize` from end to end, with real workers."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import opsched
from opsched import dsl, ops, vdevice

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(-99, 99, (72, 40), np.int8)
DATA = RNG.integers(-99, 99, (56, 72), np.int8)
EXPECTED = DATA.astype(np.int32) @ WEIGHTS


def product(target="rocc8", rows=56, names="abc"):
    a = dsl.placeholder((rows, 72), "int8", name=names[0])
    b, k = dsl.constant(WEIGHTS, name=names[1]), dsl.reduce_axis((0, 72), name="k")
    c = dsl.compute(
        (rows, 40),
        lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k),
        name=names[2],
    )
    return opsched.Module([a], [c], target=target)


def course(result):
    return [(trial.block, trial.choices, trial.costs, trial.status) for trial in result.trials]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    store, mod = tmp_path_factory.mktemp("tuning") / "store.db", product()
    result = opsched.optimize(
        mod, ["latency", "memory"], weights=[1, 1], budget=6, store=store, workers=1
    )
    return mod, result, store


def test_the_winner_is_right_and_costs_what_is_reported(tuned):
    mod, result, _ = tuned
    before, after = mod.compile().trace(DATA), result.module.compile().trace(DATA)
    np.testing.assert_array_equal(after.outputs["c"], EXPECTED)
    assert mod.script() == ""
    assert (result.before.latency, result.after.latency) == (before.cycles, after.cycles)
    assert result.speedup == before.cycles / after.cycles
    assert result.energy_reduction == pytest.approx(100 - 100 * after.energy_pj / before.energy_pj)
    memories = [sum(trace.memory_bytes.values()) for trace in (before, after)]
    score = (after.cycles / before.cycles + memories[1] / memories[0]) / 2
    assert score < 1
    assert np.prod([level.gain for level in result.trace]) == pytest.approx(1 / score)
    assert (len(result.trials), result.stopped) == (6, "budget")


def test_the_script_and_the_store_rebuild_the_winner(tuned):
    _, result, store = tuned
    exec(result.script(), {"mod": (replayed := product())})
    assert "tensorize" in result.script()
    renamed = product(names="xyz")
    for exe in (replayed.compile(), renamed.compile(tuning=store)):
        trace = exe.trace(DATA)
        assert trace.cycles == result.after.latency
        assert sum(trace.memory_bytes.values()) == result.after.memory
    assert renamed.script() == product(rows=48).tuned(store).script() == ""


def test_no_point_of_the_front_beats_another(tuned):
    points = [(point.costs.latency, point.costs.memory) for point in tuned[1].front]
    assert len(points) > 1
    assert not any(a != b and a[0] <= b[0] and a[1] <= b[1] for a in points for b in points)
    assert tuned[1].front[-1].module.estimate().cycles == pytest.approx(points[-1][0])


def test_the_analysis_counts_the_work(tuned):
    (block,) = tuned[1].analysis.blocks
    assert block.costs.operations == 2 * 56 * 72 * 40
    assert block.least_bytes == DATA.nbytes + WEIGHTS.nbytes + EXPECTED.nbytes
    assert 56 * 72 * 40 / 64 <= block.floor <= block.costs.latency
    assert "device tiles" in block.strategies


def test_a_second_run_comes_from_the_store(tuned, monkeypatch):
    mod, result, store = tuned
    monkeypatch.setenv("CC", "false")
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(store.parent / "empty"))
    again = opsched.optimize(mod, ["latency", "memory"], weights=[1, 1], budget=6, store=store)
    assert (course(again), again.after) == (course(result), result.after)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objectives": ["speed"]}, "'speed' is no objective"),
        ({"objectives": ["latency", "energy_efficiency"]}, "no objective\n  try: energy$"),
        ({"weights": {"memory_efficiency": 1}}, "no objective\n  try: memory$"),
        ({"objectives": []}, "is no objective"),
        ({"objectives": ["latency", "latency"]}, "named twice"),
        ({"objectives": ["energy"]}, "cpu has no energy model"),
        ({"objectives": ["latency", "memory"], "weights": [1]}, "1 weight for 2 objectives"),
        ({"weights": [-1]}, "at least 0"),
        ({"weights": [float("nan")]}, "at least 0"),
        ({"weights": "fast"}, "no weights are named 'fast'"),
        ({"objectives": "latency", "weights": {"memory": 1}}, "weights are for memory"),
        ({"budget": 0}, "from 1 to"),
        ({"budget": 2.5}, "from 1 to"),
        ({"seed": "x"}, "seed"),
        ({"algorithms": ["magic"]}, "'magic' is no search algorithm"),
        ({"time_limit": 0}, "time_limit"),
        ({"convergence": 2}, "convergence"),
        ({"baseline": "torch"}, "'torch' is no baseline"),
        ({"baseline": print}, "needs validation inputs"),
        ({"sizes": {"n": 3}}, "no symbolic size 'n'"),
        ({"validation": DATA[1:]}, r"shapes \(55, 72\)"),
        ({"validation": {"q": DATA}}, "'q'"),
        ({"strategies": [lambda s, choose: None]}, "a name of its own"),
        ({"workers": 0}, "workers"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    told = []
    with pytest.raises(opsched.Error, match=message):
        opsched.optimize(product("cpu"), progress=told.append, **options)
    assert not told


@pytest.mark.slow
@pytest.mark.parametrize("algorithms", [None, ["genetic", "bayesian", "nsga2", "random"]])
def test_workers_do_not_change_the_result(algorithms):
    options = {"objectives": ["latency", "energy"], "budget": 8, "algorithms": algorithms}
    one, two = (opsched.optimize(product(), workers=n, seed=3, **options) for n in (1, 2))
    assert (course(one), one.script()) == (course(two), two.script())
    assert {trial.method for trial in one.trials} == set(algorithms or ["annealing"])


@pytest.mark.slow
def test_a_killed_search_resumes(tmp_path):
    store, program = tmp_path / "store.db", tmp_path / "program.py"
    product().save(tmp_path / "model")
    program.write_text(
        "import os, sys, opsched\n"
        "kill = lambda p: p.phase == 'Searching' and p.done == 5 and os.kill(os.getpid(), 9)\n"
        "mod = opsched.load_module(sys.argv[1])\n"
        "opsched.optimize(mod, weights='edge', budget=8, store=sys.argv[2], progress=kill)\n"
    )
    ended = subprocess.run([sys.executable, program, tmp_path / "model", store], check=False)
    assert ended.returncode == -signal.SIGKILL
    mod, told = opsched.load_module(tmp_path / "model"), []
    resumed = opsched.optimize(mod, weights="edge", budget=8, store=store, progress=told.append)
    assert course(resumed) == course(opsched.optimize(mod, weights="edge", budget=8))
    assert (told[0].phase, told[0].done, told[0].total) == ("Analysing", 1, 1)


SOURCES = {
    "right": "for (int64_t i = 0; i < n; i++) z[i] = x[i] + x[i];",
    "no tail": "for (int64_t i = 0; i < n / 64; i++) z[i] = x[i] + x[i];",
    "crash": "__builtin_trap();",
    "hang": "for (volatile int i = 0; !i;) {}",
}


def doubling(s, choose):
    kind, n = choose("kind", [*SOURCES, "raise"], level="instruction"), dsl.var("n")
    x = dsl.placeholder((n,), name="x")
    source = f"static void twice(float *z, const float *x, int64_t n) {{ {SOURCES[kind]} }}"
    z = dsl.compute((n,), lambda i: x[i] + x[i], name="z")
    item = vdevice.Instruction("twice", z, [x], encoding=vdevice.CCall("twice", source))
    s["y"].tensorize(s["y"].op.axis[0], item)


def elsewhere(s, choose):
    return False


@pytest.mark.slow
def test_candidates_that_crash_hang_or_skip_their_tail_are_skipped():
    x = dsl.placeholder((400_001,), name="x")
    mod = opsched.Module([x], [dsl.compute(x.shape, lambda i: x[i] + x[i], name="y")])
    s = mod.get_op_schedule("main", "y")
    s["y"].reorder(*s["y"].split(s["y"].op.axis[0], factor=67)[::-1])
    result = opsched.optimize(mod, budget=20, strategies=[doubling, elsewhere], timeout=8)
    mine = {t.choices.get("doubling.kind"): t for t in result.trials if "strategy" in t.choices}
    assert {kind: trial.status for kind, trial in mine.items()} == {
        None: "measured",
        "no tail": "wrong",
        "crash": "crash",
        "hang": "timeout",
        "raise": "error",
    }
    assert "y[6250] is" in mine["no tail"].message
    assert result.stopped == "exhausted"
    data = RNG.standard_normal(400_001, np.float32)
    np.testing.assert_array_equal(result.module.compile()(data), 2 * data)


@pytest.mark.slow
def test_one_schedule_serves_a_range_of_sizes():
    mod = product(rows=dsl.var("m", max=200))
    result = opsched.optimize(
        mod, weights="edge", budget=8, sizes={"m": (4, 100)}, baseline="plain"
    )
    exe, plain = result.module.compile(), mod.plain().compile()
    for rows in (1, 13, 56):
        np.testing.assert_array_equal(exe(DATA[:rows]), EXPECTED[:rows])
    paces = [
        plain.trace(np.resize(DATA, (m, 72))).cycles / mod.estimate({"m": m}).cycles
        for m in (4, 20, 100)
    ]
    assert result.baseline.latency / result.before.latency == pytest.approx(np.mean(paces))


@pytest.mark.slow
def test_a_hand_schedule_competes_and_is_kept_if_it_wins():
    mod = product().plain()
    result = opsched.optimize(mod, budget=1, validation=DATA)
    assert result.after.latency == product().estimate().cycles < result.before.latency
    best = opsched.optimize(product(), "memory", budget=12).module
    best.get_op_schedule("main", "c").auto()
    assert opsched.optimize(best, "memory", budget=1).module.script() == best.script()


@pytest.mark.slow
def test_a_model_on_the_cpu_keeps_its_values_and_its_time_limit():
    x = dsl.placeholder((1, 8, 12, 12), name="x")
    y = x
    for n in range(3):
        w = dsl.constant(RNG.standard_normal((8, 8, 3, 3), np.float32), name=f"w{n}")
        y = ops.relu(ops.conv(y, w, padding=1, name=f"c{n}"), name=f"r{n}")
    mod, data = opsched.Module([x], [y], fuse=True), RNG.standard_normal(x.shape, np.float32)
    slow = lambda _: time.sleep(0.01)
    result = opsched.optimize(
        mod, "memory", budget=10_000, time_limit=12, validation=[{"x": data}], baseline=slow
    )
    (expected,) = dsl.evaluate([y], {"x": data})
    got = result.module.compile()(data)
    np.testing.assert_allclose(got, expected, atol=1e-4 * abs(expected).max())
    assert result.stopped == "time"
    assert result.after.memory <= result.before.memory
    assert result.baseline.latency >= 0.01
    assert result.energy_reduction is None


@pytest.mark.slow
def test_search_stops_when_it_has_converged():
    result = opsched.optimize(product(), budget=100, convergence=0.5)
    assert (result.stopped, len(result.trials) < 30) == ("converged", True)
