"""A function as a pipeline: a stage on each vPE, through which its items pass one by one."""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from opsched.dsl.tensor import Tensor
from opsched.errors import ScheduleError
from opsched.graph.tasks.operators import Operator
from opsched.graph.tasks.pieces import Ledger, Piece
from opsched.graph.tasks.shares import Version
from opsched.lower.plan import Signature

_STEPS = 2048
"""The length of the longest stage is found to one part in so many of the whole."""

_LEAST_PART = 0.02
"""Of a stage. An operator is not cut for less."""


def count_items(signature: Signature) -> int:
    first = signature.inputs[0] if signature.inputs else signature.outputs[0]
    if not first.dims or not first.dims[0].is_constant or int(first.dims[0]) < 2:
        raise ScheduleError(
            f"cannot run {signature.name} as a pipeline: the first dimension of {first!r} counts "
            'its items, and is no number above 1\n  try: a fixed batch, by shapes={"batch": 64}'
        )
    return int(first.dims[0])


class _Cursor(NamedTuple):
    """The stage that is being filled, and the cycles that it has."""

    stage: int
    used: float


def staged(blocks: Sequence[Sequence[Version]], items: int) -> list[Piece]:
    """Blocks that have the same choice of vPEs share them out, so that the longest stage is as
    short as can be. The pieces have every item."""
    alike: dict[tuple[int, ...], dict[int, Sequence[Version]]] = {}
    for position, versions in enumerate(blocks):
        vpes = tuple(sorted(vpe for version in versions for vpe in version.vpes))
        alike.setdefault(vpes, {})[position] = versions
    found = [piece for vpes, own in alike.items() for piece in _balanced(own, vpes, items)]
    return sorted(found, key=lambda piece: piece.block)


def _balanced(
    blocks: Mapping[int, Sequence[Version]], vpes: tuple[int, ...], items: int
) -> list[Piece]:
    every = (one for own in blocks.values() for version in own for one in version.operators)
    most = 2 * sum(operator.cost.cycles for operator in every) + 1
    least = most / 2 / _STEPS / len(vpes)

    def within(step: int) -> list[Piece]:
        limit, cursor, found = (
            least * (most / least) ** (step / _STEPS),
            _Cursor(0, 0),
            list[Piece](),
        )
        for position, versions in blocks.items():
            while not (placed := _placed(position, versions, vpes, cursor, limit, items)):
                if (cursor := _Cursor(cursor.stage + 1, 0)).stage == len(vpes):
                    return []
            found, cursor = found + placed[0], placed[1]
        return found

    return within(bisect_left(range(_STEPS), True, key=lambda step: bool(within(step))))


def _placed(
    position: int,
    versions: Sequence[Version],
    vpes: tuple[int, ...],
    cursor: _Cursor,
    limit: float,
    items: int,
) -> tuple[list[Piece], _Cursor] | None:
    """A block from the cursor on. It goes on into further stages only if they are of its kind."""
    stage, used = cursor
    version, found = next(own for own in versions if vpes[stage] in own.vpes), []
    for operator in version.operators:
        loops = range(_has_items(operator, items), len(operator.extents))
        loop = max(loops, key=operator.extents.__getitem__, default=None)
        start, end = 0, 1 if loop is None else operator.extents[loop]
        each = operator.cost.cycles / end
        while True:
            count = min(end - start, math.floor((limit - used) / each)) if each else end
            if count == end - start or count * each >= limit * _LEAST_PART:
                spans = enumerate(operator.whole)
                own = tuple((start, start + count) if n == loop else span for n, span in spans)
                found.append(Piece(operator, own, (vpes[stage],), position))
                start, used = start + count, used + count * each
            if start == end:
                break
            stage, used = stage + 1, 0
            if stage == len(vpes) or vpes[stage] not in version.vpes:
                return None
    return found, _Cursor(stage, used)


def _has_items(operator: Operator, items: int) -> bool:
    return operator.extents[:1] == (items,)


def streamed(
    portions: Sequence[Piece], items: int, outside: Collection[Tensor]
) -> tuple[Ledger, dict[Tensor, int]]:
    """The tasks, and for each tensor that need not be held whole, how many places its items take
    in turn. Tensors `outside` the function are whole.

    An operator that reads other items than its own starts a new round, once all have come so far.
    """
    rounds: dict[Tensor, int] = {}
    users: dict[
        Tensor, list[tuple[int, int, bool]]
    ] = {}  # a round, a vPE, and if it keeps to items
    tasks: list[tuple[int, int, Piece]] = []
    for portion in portions:
        operator, own = portion.operator, list(_by_item(portion, items))
        keeps = {t: _keeps_to_items(own, t, items) for t in (*operator.reads, *operator.made)}
        sources = (t for t in operator.reads if t in rounds)
        now = max((rounds[t] + (not (keeps[t] and users[t][0][2])) for t in sources), default=0)
        for tensor in operator.made:
            rounds[tensor] = max(now, rounds.get(tensor, 0))
        for tensor, kept in keeps.items():
            users.setdefault(tensor, []).append((now, portion.vpes[0], kept))
        tasks += [(now, item, piece) for item, piece in enumerate(own)]
    places = {}
    for tensor in rounds.keys() - set(outside):
        when, vpes, kept_by = zip(*users[tensor], strict=True)
        if all(kept_by) and len(set(when)) == 1:
            # A later stage is so many items behind, and one more lets both work at once.
            places[tensor] = min(max(vpes) - min(vpes) + 2, items) if len(set(vpes)) > 1 else items
    tasks.sort(key=lambda task: task[:2])
    ledger = Ledger()
    ledger.add([piece for _, _, piece in tasks])
    _hold_back(ledger, [item for _, item, _ in tasks], places)
    return ledger, places


def _by_item(portion: Piece, items: int) -> Iterator[Piece]:
    if not _has_items(portion.operator, items):
        yield portion
        return
    for item in range(items):
        yield replace(portion, ranges=((item, item + 1), *portion.ranges[1:]))


def _keeps_to_items(pieces: Sequence[Piece], tensor: Tensor, items: int) -> bool:
    counted = bool(tensor.dims) and tensor.dims[0].is_constant and int(tensor.dims[0]) == items
    boxes = (piece.operator.boxes(piece.ranges).get(tensor, ()) for piece in pieces)
    return counted and [box[:1] for box in boxes] == [((n, n),) for n in range(items)]


def _hold_back(ledger: Ledger, items: Sequence[int], places: Mapping[Tensor, int]) -> None:
    """Each vPE takes its tasks in order, and a task waits until its item's place is free."""
    last: dict[tuple[int, ...], int] = {}
    users: dict[tuple[Tensor, int], list[int]] = {}
    for n, (piece, item) in enumerate(zip(ledger.pieces, items, strict=True)):
        operator, more = piece.operator, {last[piece.vpes]} if piece.vpes in last else set()
        for tensor in (t for t in operator.made if t in places):
            more.update(users.get((tensor, item - places[tensor]), ()))
        for tensor in (*operator.reads, *operator.made):
            users.setdefault((tensor, item), []).append(n)
        ledger.sources[n], last[piece.vpes] = sorted(more.union(ledger.sources[n])), n
