"""Where the tensors that pass between a function's steps lie, and each vPE's scratch."""

from collections.abc import Collection
from dataclasses import dataclass

from opsched.dsl import index as ix
from opsched.dsl.index import Index
from opsched.dsl.tensor import Tensor
from opsched.graph.tasks.planning import Order
from opsched.graph.waits import Ordering
from opsched.lower.arena import Claim, pack
from opsched.lower.plan import ExternCall, carriers, item_bytes, item_of, tensors_of

_Key = tuple[Tensor, int]
"""A tensor, and which of the places for its items."""


@dataclass(frozen=True, slots=True)
class Workspace:
    """The fields of a plan that have these names."""

    between: dict[Tensor, Index]
    items: dict[Tensor, tuple[Index, ...]]
    scratch: dict[int, Index]


def lay_out(
    order: Order, ordering: Ordering, outside: Collection[Tensor], align: int, *, keeps: bool
) -> Workspace:
    """Bytes are used again only where that adds no wait. If it `keeps` them, never."""
    steps, places = order.steps, order.places
    starts = carriers(order.company)
    times: dict[_Key, list[int]] = {}
    for n, step in enumerate(steps):
        for tensor in (tensor for tensor in tensors_of(step) if tensor not in outside):
            place = item_of(step, tensor) % places[tensor] if tensor in places else 0
            times.setdefault((tensor, place), []).append(n)
    groups: dict[int | None, dict[_Key, Claim]] = {}
    for key, used in times.items():
        lasts = {steps[n].vpe: n for n in used}
        vpe, last = (steps[used[0]].vpe, used[-1]) if len(lasts) == 1 else (None, 0)
        if vpe is None:
            last = max(map(ordering.horizon, lasts.values()))
        size = item_bytes(key[0]) if key[0] in places else key[0].bytes
        claim = Claim(size, starts.get(used[0], used[0]), len(steps) if keeps else last)
        groups.setdefault(vpe, {})[key] = claim
    offsets: dict[_Key, Index] = {}
    end = ix.ZERO
    for claims in groups.values():
        own, size = pack(claims, align)
        offsets |= {key: end + offset for key, offset in own.items()}
        end += ix.ceildiv(size, align) * align
    needs: dict[int, set[Index]] = {step.vpe: set() for step in steps}
    for step in steps:
        if not isinstance(step, ExternCall):
            needs[step.vpe].add(step.shared + step.per_thread)
    scratch = {}
    for vpe in sorted(needs):
        scratch[vpe] = end
        end += ix.ceildiv(ix.maximum(0, *needs[vpe]), align) * align
    return Workspace(
        {tensor: offset for (tensor, _), offset in offsets.items() if tensor not in places},
        {t: tuple(offsets[t, n] for n in range(count)) for t, count in places.items()},
        scratch,
    )
