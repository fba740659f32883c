"""List scheduling."""

import random

from opsched.graph.tasks.assignment import Task, list_schedule, longest_paths


def test_the_longest_path_starts_first():
    cycles, sources = [2, 2, 2, 4], [[], [], [], [2]]
    tasks = [Task(c, (0, 1), s) for c, s in zip(cycles, sources, strict=True)]
    assert longest_paths(cycles, sources) == [2, 2, 6, 4]
    assert list_schedule(tasks, [2, 2, 6, 4]) == (
        [(2, 0, ()), (0, 1, ()), (3, 0, ()), (1, 1, ())],
        6,
    )


def test_each_task_runs_once_after_its_sources_where_it_may():
    rng = random.Random(0)
    choices = [(0,), (1, 2), (0, 1, 2)]
    tasks = [
        Task(
            rng.randrange(4),
            rng.choice(choices),
            rng.sample(range(n), min(n, rng.randrange(3))),
            rng.randrange(3),
            n % 3 == 0,
            n % 3 == 1,
        )
        for n in range(300)
    ]
    done = set()
    turns = list_schedule(tasks, [rng.randrange(9) for _ in tasks], channels=2).turns
    for first, vpe, riders in turns:
        for n in (first, *riders):
            assert n not in done
            assert done.issuperset(tasks[n].sources)
            assert vpe in tasks[n].vpes
        done.update((first, *riders))
    assert any(turn.riders for turn in turns)
    assert len(done) == len(tasks)


def test_a_rider_hides_behind_a_carrier_only_if_no_vpe_is_left_idle():
    def turns(*vpes):
        tasks = [Task(100, vpes, [], carries=True), Task(80, vpes, [], rides=True)]
        return list_schedule(tasks, [1, 2])

    assert turns(0) == ([(0, 0, (1,))], 100)
    assert turns(0, 1) == ([(1, 0, ()), (0, 1, ())], 100)


def test_tasks_that_move_much_take_different_channels():
    tasks = [Task(100, (0, 1, 2, 3), [], traffic=100) for _ in range(3)]
    found = list_schedule(tasks, [3, 2, 1], channels=2)
    assert [turn.vpe % 2 for turn in found.turns] == [0, 1, 0]
    assert found.cycles == 200
