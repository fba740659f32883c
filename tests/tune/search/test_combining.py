"""Combining blocks' results, against trying every combination."""

import random
from itertools import product

import pytest

from opsched import vdevice
from opsched.tune.pareto import front
from opsched.tune.search.combining import Menu, combine
from opsched.tune.search.costs import Costs
from opsched.tune.search.objectives import checked_objectives


def total(menus, points):
    chosen = [(menu.count, menu.costs[point]) for menu, point in zip(menus, points, strict=True)]
    sums = (
        sum(n * getattr(c, name) for n, c in chosen) for name in ("latency", "energy_pj", "stored")
    )
    return Costs(*sums, {m: max(c.memory_bytes[m] for _, c in chosen) for m in "ab"}, 1)


@pytest.mark.parametrize("seed", range(12))
def test_the_first_is_the_best_of_all_combinations(seed):
    rng = random.Random(seed)
    draw = lambda: Costs(*rng.sample(range(1, 99), 3), {m: rng.randrange(300) for m in "ab"}, 1)
    menus = [Menu(rng.randrange(1, 4), {(("n", n),): draw() for n in range(4)}) for _ in range(4)]
    names = rng.sample(["latency", "energy", "memory"], rng.randrange(1, 4))
    goals = checked_objectives(names, [rng.random() for _ in names], vdevice.get("rocc8"))
    every = [total(menus, points) for points in product(*(menu.costs for menu in menus))]
    found = combine(menus, every[0], goals)
    best = min(goals.score(costs, every[0]) for costs in every)
    assert goals.score(total(menus, found[0].points), every[0]) == pytest.approx(best)
    for own in found:
        true = total(menus, own.points)
        assert (own.costs.latency, own.costs.memory) == pytest.approx((true.latency, true.memory))


@pytest.mark.parametrize("seed", range(6))
def test_without_weights_nothing_is_given_up(seed):
    rng = random.Random(seed)
    draw = lambda: Costs(*rng.sample(range(1, 99), 3), dict.fromkeys("ab", 0), 1)
    menus = [Menu(1, {(("n", n),): draw() for n in range(3)}) for _ in range(3)]
    goals = checked_objectives(["latency", "energy"], None, vdevice.get("rocc8"))
    start, *_ = every = [total(menus, points) for points in product(*(m.costs for m in menus))]
    safe = [c for c in every if c.latency <= start.latency and c.energy_pj <= start.energy_pj]
    winner = total(menus, combine(menus, start, goals)[0].points)
    assert winner == min(safe, key=lambda costs: goals.score(costs, start))


def test_a_cost_that_starts_at_nothing_counts_when_it_grows():
    start, other = Costs(10, None, 0, {}, 1), Costs(9, None, 4096, {}, 1)
    goals = checked_objectives(["latency", "memory"], [1, 1], None)
    assert goals.score(other, start) > goals.score(start, start) == 1
    menu = Menu(1, {(): start, (("n", 1),): other})
    assert combine([menu], start, goals)[0].costs == start


def test_the_front_has_what_nothing_beats():
    rng = random.Random(0)
    points = [tuple(rng.randrange(6) for _ in range(3)) for _ in range(40)]
    beaten = lambda a: any(
        b != a and all(y <= x for x, y in zip(a, b, strict=True)) for b in points
    )
    assert front(points) == [n for n, point in enumerate(points) if not beaten(point)]
    assert front([]) == []
