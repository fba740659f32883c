"""Sharing an op-block out among vPEs of different kinds, each by its speed.

Each kind has its own operators for the block. A tensor that all of them make is divided among
them. Of one that only it makes, a kind computes what its portions of the others need.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from opsched.dsl.tensor import Tensor
from opsched.graph.tasks.grids import Ranges, volume
from opsched.graph.tasks.operators import Operator
from opsched.lower.ir import Box
from opsched.lower.portions import meet

_TRIED = 12
"""Places for a border between two kinds, from the ideal one outwards."""


@dataclass(frozen=True, slots=True, eq=False)
class Version:
    """A block's operators for one kind, and the vPEs of that kind which may run them."""

    operators: Sequence[Operator]
    vpes: tuple[int, ...]

    def cycles(self, operator: Operator, ranges: Ranges) -> float:
        """How long its vPEs take together."""
        return operator.cost_of(ranges).cycles / min(len(self.vpes), volume(ranges))


_Runs = dict[Version, list[Operator]]
"""For each kind, the operators up to one whose tensors every kind makes."""

_Portions = dict[Operator, Ranges]


class Sharer:
    """Takes a function's blocks in order, and remembers about when each kind and tensor is done."""

    def __init__(self) -> None:
        self._free: dict[tuple[int, ...], float] = {}
        self._done: dict[Tensor, float] = {}

    def share(
        self, versions: Sequence[Version], along: str | None
    ) -> Iterator[list[tuple[Version, Operator, Ranges]]]:
        """Waves of portions, which need nothing of the others in their wave."""
        if len(versions) == 1:
            yield from ([(versions[0], own, own.whole)] for own in versions[0].operators)
            return
        runs = _runs(versions)
        chosen: _Portions = {}
        for run in runs:
            best = min(_options(run, along), key=lambda option: self._end(run, option))
            self._note(run, best)
            chosen |= {own[-1]: best[own[-1]] for own in run.values() if own[-1] in best}
        for version in runs[0]:
            chosen |= _demanded(version.operators, chosen)
        for run in runs:
            for back in range(max(map(len, run.values())), 0, -1):
                due = ((version, own[-back]) for version, own in run.items() if len(own) >= back)
                yield [(version, own, chosen[own]) for version, own in due if own in chosen]

    def _spans(self, run: _Runs, option: _Portions) -> Iterator[tuple[Version, float, float]]:
        """When each kind that has a portion starts and ends it."""
        for version, operators in run.items():
            if own := [operator for operator in operators if operator in option]:
                ready = (self._done.get(tensor, 0) for one in own for tensor in one.reads)
                start = max([self._free.get(version.vpes, 0), *ready])
                yield version, start, start + sum(version.cycles(one, option[one]) for one in own)

    def _end(self, run: _Runs, option: _Portions) -> float:
        return max(end for _, _, end in self._spans(run, option))

    def _note(self, run: _Runs, option: _Portions) -> None:
        end = self._end(run, option)
        for version, start, _ in list(self._spans(run, option)):
            work = sum(one.cost_of(option[one]).cycles for one in run[version] if one in option)
            self._free[version.vpes] = start + work / len(version.vpes)
            self._done |= dict.fromkeys(run[version][-1].made, end)


def _runs(versions: Sequence[Version]) -> list[_Runs]:
    """The slowest kinds are left out until the others agree on what they make together."""
    kept = sorted(versions, key=lambda v: sum(v.cycles(one, one.whole) for one in v.operators))
    while True:
        makers = Counter(t for version in kept for one in version.operators for t in one.made)
        ends = {
            version: [
                n + 1
                for n, one in enumerate(version.operators)
                if n + 1 == len(version.operators)
                or any(makers[tensor] > 1 or len(kept) == 1 for tensor in one.made)
            ]
            for version in kept
        }
        if len({tuple(frozenset(v.operators[n - 1].made) for n in ends[v]) for v in kept}) == 1:
            break
        kept.pop()
    cut = [[list(v.operators[a:b]) for a, b in pairwise([0, *ends[v]])] for v in kept]
    return [dict(zip(kept, run, strict=True)) for run in zip(*cut, strict=True)]


def _options(run: _Runs, along: str | None) -> Iterator[_Portions]:
    """All of it on one kind, or cut along one dimension for the few fastest."""
    for operators in run.values():
        yield {operator: operator.whole for operator in operators}
    times = {v: sum(v.cycles(one, one.whole) for one in own) for v, own in run.items()}
    able = sorted((v for v in run if times[v] and len(run[v][-1].made) == 1), key=times.__getitem__)
    for count in range(2, len(able) + 1):
        lasts, speeds = [run[v][-1] for v in able[:count]], [1 / times[v] for v in able[:count]]
        for dimension in range(len(lasts[0].made[0].dims)):
            allowed = along is None or lasts[0].dimensions.get(along) == dimension
            if allowed and (portions := _divided(lasts, speeds, dimension)):
                for version in able[:count]:
                    portions |= _demanded(run[version], portions)
                yield portions


class _Ruler:
    """Where the iterations of an operator's loop lie along a dimension of its result."""

    def __init__(self, operator: Operator, loop: int, dimension: int) -> None:
        self.operator, self.loop, self._dimension = operator, loop, dimension
        self.extent = operator.extents[loop]

    def ranges(self, start: int, stop: int) -> Ranges:
        return _with(self.operator.whole, self.loop, start, stop)

    def reach(self, start: int, stop: int) -> tuple[int, int]:
        return self.operator.boxes(self.ranges(start, stop))[self.operator.made[0]][self._dimension]

    def border(self, position: int) -> int | None:
        """The first iteration at or past a position, unless an earlier one gets there too."""
        end = self.extent
        first = bisect_left(range(end), position, key=lambda n: self.reach(n, end)[0])
        return first if 0 < first < end and self.reach(0, first)[1] < position else None


def _divided(operators: Sequence[Operator], speeds: Sequence[float], dimension: int) -> _Portions:
    """Nothing, unless each can stop exactly where the next starts."""
    rulers = [
        _Ruler(one, n, dimension) for one in operators for n in one.loops_along(dimension)[:1]
    ]
    if len(rulers) < len(operators):
        return {}
    starts, stops = [0], []
    for (before, after), share in zip(pairwise(rulers), accumulate(speeds), strict=False):
        coarse = min(before, after, key=lambda ruler: ruler.extent)
        ideal = coarse.extent * share / sum(speeds)
        near = range(max(int(ideal) - _TRIED, 1), min(int(ideal) + _TRIED, coarse.extent))
        for n in sorted(near, key=lambda n: math.fabs(n - ideal))[:_TRIED]:
            position = coarse.reach(n, coarse.extent)[0]
            stop, start = before.border(position), after.border(position)
            if stop and start and stop > starts[-1]:
                stops.append(stop)
                starts.append(start)
                break
        else:
            return {}
    spans = zip(rulers, starts, [*stops, rulers[-1].extent], strict=True)
    return {ruler.operator: ruler.ranges(start, stop) for ruler, start, stop in spans}


def _demanded(operators: Sequence[Operator], chosen: _Portions) -> _Portions:
    """The portions of one kind's operators that make what its `chosen` ones read.

    What another kind has a portion of is not among them.
    """
    divided = {tensor for operator in chosen for tensor in operator.made}
    needs: dict[Tensor, list[Box]] = {}
    found: _Portions = {}
    for operator in reversed(operators):
        if operator in chosen:
            found[operator] = chosen[operator]
        elif divided.isdisjoint(operator.made) and not needs.keys().isdisjoint(operator.made):
            found[operator] = _narrowed(operator, needs)
        for tensor in operator.reads if operator in found else ():
            needs.setdefault(tensor, []).append(operator.boxes(found[operator]).get(tensor, ()))
    return found


def _narrowed(operator: Operator, needs: Mapping[Tensor, Sequence[Box]]) -> Ranges:
    """Without the iterations at the ends of each loop that write nothing which is needed."""
    ranges = operator.whole

    def matters(loop: int, start: int, stop: int) -> bool:
        boxes = operator.boxes(_with(ranges, loop, start, stop))
        return any(meet(boxes.get(t, ()), box) for t in operator.made for box in needs.get(t, ()))

    def span(loop: int, end: int) -> tuple[int, int]:
        start = bisect_left(range(1, end), True, key=lambda n: matters(loop, 0, n))
        spare = bisect_left(range(end - 1, start, -1), True, key=lambda n: matters(loop, n, end))
        return start, end - spare

    for loop, end in enumerate(operator.extents):
        ranges = _with(ranges, loop, *span(loop, end))
    return ranges


def _with(ranges: Ranges, loop: int, start: int, stop: int) -> Ranges:
    return (*ranges[:loop], (start, stop), *ranges[loop + 1 :])
