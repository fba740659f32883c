"""What a search returns and records: its front, its winner, and their place in the store."""

import json
from functools import reduce

import numpy as np
import pytest

import opsched
from opsched import dsl, ops, vdevice

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)


def times(a, columns, name):
    b = dsl.constant(RNG.integers(-99, 99, (a.shape[1], columns), np.int8), name=f"{name}_w")
    k = dsl.reduce_axis((0, a.shape[1]), name="k")
    term = lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k)
    return dsl.compute((a.shape[0], columns), term, name=name)


def layers(count, target="rocc8"):
    x = y = dsl.placeholder((24, 40), "int8", name="x")
    for n in range(count):
        sums = times(y, 24 + 8 * n, f"sums{n}")
        y = dsl.compute(sums.shape, lambda i, j, s=sums: (s[i, j] >> 9).astype("int8"), name="y")
    return opsched.Module([x], [y], target=target, fuse=True)


def real_costs(module):
    found = module.estimate()
    return found.cycles, sum(found.memory_bytes.values())


def test_each_point_of_the_front_costs_what_its_module_does():
    told = []
    result = opsched.optimize(
        layers(2), ["latency", "memory"], budget=7, workers=1, progress=told.append
    )
    costs = [(point.costs.latency, point.costs.memory) for point in result.front]
    assert len(costs) > 1
    assert costs == [real_costs(point.module) for point in result.front]
    assert not any(a != b and a[0] <= b[0] and a[1] <= b[1] for a in costs for b in costs)
    done = [now.done for now in told if now.phase == "Searching"]
    assert (done[0], done[-1], sorted(done)) == (0, 7, done)


def test_a_start_that_wins_replaces_an_earlier_winner(tmp_path):
    mod, store = layers(1), tmp_path / "store.db"
    small = opsched.optimize(mod, "memory", budget=4, store=store, workers=1)
    assert real_costs(mod.tuned(store)) == real_costs(small.module)
    assert small.after.latency > small.before.latency
    fast = opsched.optimize(mod, budget=1, store=store, workers=1)
    assert mod.tuned(store).estimate().cycles == fast.after.latency <= fast.before.latency


def test_an_earlier_winners_graph_competes(tmp_path):
    x = y = dsl.placeholder((64, 64), name="x")
    for n in range(2):
        y = dsl.stop_fusion(ops.relu(y, name=f"r{n}"))
    mod, store = opsched.Module([x], [y]), tmp_path / "store.db"
    long = opsched.optimize(mod, "memory", budget=8, store=store)
    short = opsched.optimize(mod, "memory", budget=1, store=store)
    assert short.after.memory == long.after.memory < long.before.memory
    assert len(short.module.blocks()) == len(mod.tuned(store).blocks()) == 1
    json.dumps(short.to_dict(), allow_nan=False)


def floored(x):
    slow = reduce(lambda value, _: dsl.sin(value), range(12), x)
    return dsl.max(x, slow - 100)


def careless(s, choose):
    """Fast, and right for all but very low values."""
    n = dsl.var("n")
    x = dsl.placeholder((n,), name="x")
    body = "for (int64_t i = 0; i < n; i++) z[i] = x[i];"
    source = f"static void same(float *z, const float *x, int64_t n) {{ {body} }}"
    z = dsl.compute((n,), lambda i: floored(x[i]), name="z")
    item = vdevice.Instruction("same", z, [x], encoding=vdevice.CCall("same", source))
    s["y"].tensorize(s["y"].op.axis[0], item)


def test_a_candidate_that_fails_on_the_validation_inputs_gives_way():
    x = dsl.placeholder((4001,), name="x")
    mod = opsched.Module([x], [dsl.compute(x.shape, lambda i: floored(x[i]), name="y")])
    data = np.full(4001, -500, np.float32)
    result = opsched.optimize(mod, budget=1, strategies=[careless], validation=data, threads=1)
    np.testing.assert_allclose(result.module.compile()(data), -100, atol=1)
    assert [trial.status for trial in result.trials] == ["wrong"]


@pytest.mark.parametrize(
    ("rows", "dtype", "first"), [(1, "int64", 0), (9, "uint8", 0), (9, "int32", 5)]
)
def test_a_gather_gets_positions_that_it_accepts(rows, dtype, first):
    table, at = dsl.placeholder((rows, 8), name="table"), dsl.placeholder((5,), dtype, name="at")
    taken = dsl.compute((5, 8), lambda i, j: table[at[i] - first, j], name="taken")
    given = (np.ones((rows, 8), "float32"), np.full(5, first, dtype)) if first else None
    result = opsched.optimize(opsched.Module([table, at], [taken]), budget=1, validation=given)
    assert result.before.latency > 0


def test_a_short_timeout_does_not_outlast_its_search(tmp_path):
    options = {"budget": 1, "store": tmp_path / "store.db", "workers": 1}
    results = [opsched.optimize(layers(1), timeout=limit, **options) for limit in (1e-4, None)]
    assert [result.trials[0].status for result in results] == ["timeout", "measured"]
