"""Packing things that are live at different times into one range of bytes."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from opsched.dsl import index as ix
from opsched.dsl.index import Index
from opsched.dsl.sizes import value_near

_Key = TypeVar("_Key")

_MOST_FIXED = 1 << 30
"""Bytes. If bounds on sizes add up to more, offsets follow from the sizes of each call instead."""

_MOST_MET = 64
"""How many others one thing is compared with, on average. It keeps planning linear."""

_USUAL_SIZE = 64
"""What a symbolic size is taken to be when things are ranked. Offsets hold for any value."""


@dataclass(frozen=True, slots=True)
class Claim:
    """`size` bytes, in use from time `first` to time `last`."""

    size: Index
    first: int
    last: int

    @property
    def most(self) -> int:
        return max(int(self.size.high), 0)


def pack(claims: Mapping[_Key, Claim], align: int) -> tuple[dict[_Key, Index], Index]:
    """Each thing's offset, and the bytes needed. Those with a bounded size get fixed offsets."""
    constant = {key: claim for key, claim in claims.items() if claim.size.is_constant}
    bounded = {k: c for k, c in claims.items() if k in constant or c.size.high <= _MOST_FIXED}
    places, end = _fixed(bounded, align)
    if end > _MOST_FIXED and len(constant) < len(bounded):
        places, end = _fixed(constant, align)
    offsets = {key: ix.as_index(place) for key, place in places.items()}
    total = ix.as_index(end)
    for slot in _slots({key: claim for key, claim in claims.items() if key not in places}):
        offsets.update(dict.fromkeys(slot, total := ix.ceildiv(total, align) * align))
        total += ix.maximum(0, *(claims[key].size for key in slot))
    return offsets, total


def _fixed(claims: Mapping[_Key, Claim], align: int) -> tuple[dict[_Key, int], int]:
    """The better of two first fits."""
    in_time = dict(sorted(claims.items(), key=lambda item: item[1].first))
    options = [_earliest_first(in_time, align)]
    if (met := _meetings(in_time)) is not None:
        options.append(_largest_first(claims, met, align))
    ends = [max((at + claims[key].most for key, at in o.items()), default=0) for o in options]
    return options[ends.index(min(ends))], min(ends)


def _sweep(in_time: Mapping[_Key, Claim]) -> Iterator[tuple[_Key, list[_Key]]]:
    """Each thing as it starts, with those that have ended since the last one started."""
    live: list[tuple[int, int, _Key]] = []
    for n, (key, claim) in enumerate(in_time.items()):
        ended = []
        while live and live[0][0] < claim.first:
            ended.append(heapq.heappop(live)[2])
        yield key, ended
        heapq.heappush(live, (claim.last, n, key))


def _earliest_first(in_time: Mapping[_Key, Claim], align: int) -> dict[_Key, int]:
    places: dict[_Key, int] = {}
    sizes = {key: -(-claim.most // align) * align for key, claim in in_time.items()}
    gaps: list[tuple[int, float]] = [(0, math.inf)]
    for key, ended in _sweep(in_time):
        for old in (old for old in ended if sizes[old]):
            start, stop = places[old], float(places[old] + sizes[old])
            n = bisect_left(gaps, (start, start))
            if gaps[n][0] == stop:
                stop = gaps.pop(n)[1]
            if n and gaps[n - 1][1] == start:
                start = gaps.pop(n := n - 1)[0]
            gaps.insert(n, (start, stop))
        n = next(n for n, (start, stop) in enumerate(gaps) if stop - start >= sizes[key])
        places[key], stop = gaps[n]
        rest = places[key] + sizes[key]
        gaps[n : n + 1] = [(rest, stop)] * (rest < stop)
    return places


def _meetings(in_time: Mapping[_Key, Claim]) -> dict[_Key, list[_Key]] | None:
    """For each thing, those that are live with it. None if they are too many."""
    met: dict[_Key, list[_Key]] = {}
    live: dict[_Key, None] = {}
    budget = _MOST_MET * max(len(in_time), 512)
    for key, ended in _sweep(in_time):
        for old in ended:
            del live[old]
        if (budget := budget - len(live)) < 0:
            return None
        met[key] = list(live)
        for other in live:
            met[other].append(key)
        live[key] = None
    return met


def _largest_first(
    claims: Mapping[_Key, Claim], met: Mapping[_Key, list[_Key]], align: int
) -> dict[_Key, int]:
    taken: dict[_Key, tuple[int, int]] = {}
    for key in sorted(claims, key=lambda key: -claims[key].most):
        place, size = 0, claims[key].most
        for start, stop in sorted(taken[other] for other in met[key] if other in taken):
            if place + size <= start:
                break
            place = max(place, -(-stop // align) * align)
        taken[key] = place, place + size
    return {key: start for key, (start, _) in taken.items()}


@dataclass(slots=True, eq=False)
class _Slot:
    """Bytes that things take in turn. `kinds` are their sizes, up to a constant factor."""

    times: list[tuple[int, int]] = field(default_factory=list)
    kinds: set[Index] = field(default_factory=set)

    def is_free(self, claim: Claim) -> bool:
        n = bisect_left(self.times, (claim.last + 1,))
        return not n or self.times[n - 1][1] < claim.first


def _slots(claims: Mapping[_Key, Claim]) -> list[list[_Key]]:
    """Groups of things that never meet. The largest choose first, and each takes the smallest free
    slot, if it can among those that hold a multiple of its size and so will not grow."""
    usual, kinds = {}, {}
    for size in {claim.size for claim in claims.values()}:
        usual[size] = value_near(size, _USUAL_SIZE)
        kinds[size] = size // math.gcd(size.offset, *(c for _, c in size.terms))
    slots: list[_Slot] = []
    users: dict[_Slot, list[_Key]] = {}
    for key, claim in sorted(claims.items(), key=lambda item: -usual[item[1].size]):
        free = [slot for slot in slots[-_MOST_MET:] if slot.is_free(claim)]
        if not free:
            slots += (free := [_Slot()])
        slot = ([slot for slot in free if kinds[claim.size] in slot.kinds] or free)[-1]
        insort(slot.times, (claim.first, claim.last))
        slot.kinds.add(kinds[claim.size])
        users.setdefault(slot, []).append(key)
    return list(users.values())
