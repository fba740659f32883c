"""How well each search method does, on op-blocks whose every schedule is simulated first.

python benchmarks/search_methods.py [--shapes SEED] [--seeds 5]

Each block is a product with shapes drawn from the seed. Each method gets a tenth as many trials as
the block has schedules, and its best is compared with the best of all. Costs are modelled.
"""

import argparse
import random
from statistics import geometric_mean

import numpy as np

import opsched
from opsched import dsl
from opsched.runtime.store import Store
from opsched.tune.executors import Failure, open_executor
from opsched.tune.search.bench import Bench
from opsched.tune.search.block_search import BlockSearch
from opsched.tune.search.evaluator import Evaluator
from opsched.tune.search.kinds import kinds_of
from opsched.tune.search.methods import ALGORITHMS, DEFAULT
from opsched.tune.search.objectives import checked_objectives
from opsched.tune.search.space import BlockSpace, key_of

BLOCKS = [("rocc8", 8, (5, 9), (3, 6), (3, 9)), ("gemmini", 16, (3, 7), (3, 6), (3, 6))]
"""A device, its block's side, and how many blocks the rows, the columns and the depth may have."""

GOALS = [["latency"], ["latency", "energy"], ["latency", "memory"]]
WITHIN = 1.02


def product(target, rows, columns, depth):
    a = dsl.placeholder((rows, depth), "int8", name="a")
    b = dsl.constant(
        np.random.default_rng(0).integers(-99, 99, (depth, columns), np.int8), name="b"
    )
    k = dsl.reduce_axis((0, depth), name="k")
    c = dsl.compute(
        (rows, columns), lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k)
    )
    y = dsl.compute(c.shape, lambda i, j: dsl.clip(c[i, j] >> 9, 0, 127).astype("int8"))
    return opsched.Module([a], [y], target=target, fuse=True)


def every_schedule(mod, executor, store):
    """The block, and the costs of each point of its space. None stands for one that fails."""
    kind = max(kinds_of(mod, {"main": [{}]}), key=lambda own: len(own.stages))
    block = kind.handles[0].initial
    points = list(BlockSpace(block, {}).points())
    evaluator = Evaluator(executor, store, Bench(mod, mod, {}, 1), None)
    results = evaluator.measure([kind.job(point) for point in points], timeout=60)
    costs = [None if isinstance(own, Failure) else own.against(own) for own in results]
    return block, dict(zip(map(key_of, points), costs, strict=True))


def replay(block, table, goals, methods, seed):
    """The best score after each trial. A trial looks its costs up."""
    start, rng = table[()], random.Random(seed)
    search = BlockSearch(BlockSpace(block, {}), ({}, start), np.ones(3), goals, methods, rng, 0.002)
    for _ in range(len(table) // 10 - 1):
        _, point = search.propose()
        search.observe(point, table[key_of(point)])
        yield goals.score(search.costs[key_of(search.best)], start)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--store", help="keeps the simulations for the next run")
    options = parser.parse_args()
    rng, contenders = random.Random(options.shapes), [(name,) for name in ALGORITHMS]
    gaps = {methods: [] for methods in contenders}
    print("Score over the optimum's, as the mean of the seeds: after 10 trials / a tenth of all\n")
    row("block", "objectives", "schedules", "default", *("+".join(own) for own in contenders))
    row(*["---"] * (4 + len(contenders)))
    with open_executor() as executor, Store(options.store) as store:
        for target, side, *spans in BLOCKS:
            shape = [side * rng.randrange(*span) - rng.randrange(3) for span in spans]
            mod = product(target, *shape)
            block, table = every_schedule(mod, executor, store)
            for names in GOALS:
                goals = checked_objectives(names, [1] * len(names), mod.target)
                least = min(goals.score(costs, table[()]) for costs in table.values() if costs)
                cells = []
                for methods in contenders:
                    runs = [
                        [*replay(block, table, goals, methods, n)] for n in range(options.seeds)
                    ]
                    gaps[methods] += (own := [(run[9] / least, run[-1] / least) for run in runs])
                    cells.append(means(own))
                title = f"{'x'.join(map(str, shape))} on {target}"
                row(title, ", ".join(names), str(len(table)), f"{1 / least:.3f}", *cells)
    row("geometric mean", "", "", "", *map(means, gaps.values()))
    last = {methods: [gap for _, gap in own] for methods, own in gaps.items()}
    worst = max(last[DEFAULT])
    wins = geometric_mean(last[DEFAULT]) < geometric_mean(last["random",])
    print(f"\n{'ok    ' if wins else 'MISSED'}  the default method beats random search")
    print(f"{'ok    ' if worst <= WITHIN else 'MISSED'}  its worst run has {worst:.4f} <= {WITHIN}")
    raise SystemExit(not wins or worst > WITHIN)


def means(pairs):
    return " / ".join(f"{geometric_mean(column):.3f}" for column in zip(*pairs, strict=True))


if __name__ == "__main__":
    main()
