"""A CPU's threads as vPEs: which tasks run side by side, and which have every thread in turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opsched.graph.tasks.assignment import Assignment, Task, Turn

_SMALL = 1 << 11
"""Cycles. By default a smaller block is no reason to change the order of the others."""

_LEAST_GAIN, _LEAST_SHARE = 1 << 15, 0.1
"""By default, blocks run side by side only to save so many cycles at a time, which is many times
what it costs to wake the threads, and such a share of the whole call."""


def in_phases(
    tasks: Sequence[Task],
    wide: Sequence[bool],
    assign: Callable[[Sequence[Task]], Assignment],
    *,
    cautious: bool,
) -> list[list[Turn]] | None:
    """Phases follow each other. In every second one the `wide` tasks run in turn on the calling
    thread, which is vPE 0, and may use the others for their parallel loops.

    If it is `cautious`, the result is None unless the gain is clear.
    """
    levels: list[int] = []
    members: dict[int, list[int]] = {}
    for n, task in enumerate(tasks):
        level = max((levels[source] for source in task.sources), default=0)
        either = cautious and not wide[n] and task.cycles < _SMALL
        levels.append(level + (not either and level % 2 == wide[n]))
        members.setdefault(levels[n], []).append(n)
    phases, gains = [], 0.0
    for level, own in sorted(members.items()):
        turns = [Turn(n, 0) for n in own]
        if level % 2:
            places = {n: at for at, n in enumerate(own)}
            found = assign([_among(tasks[n], places) for n in own])
            gain = sum(tasks[n].cycles for n in own) - found.cycles
            if not cautious or gain >= _LEAST_GAIN:
                turns, gains = [Turn(own[t.task], t.vpe) for t in found.turns], gains + gain
        phases.append(turns)
    clear = gains and gains >= _LEAST_SHARE * sum(task.cycles for task in tasks)
    return phases if clear or not cautious else None


def _among(task: Task, places: dict[int, int]) -> Task:
    return replace(task, sources=[places[n] for n in task.sources if n in places])
