"""Tuning records: what search found, under keys that follow from definitions alone."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from opsched.api.schedule import OpSchedule
from opsched.api.strategies import GIVEN, STRATEGY, Point, Strategy, by_name, move_to, renamed
from opsched.dsl.expr import Array
from opsched.dsl.index import Var
from opsched.dsl.printing import show
from opsched.dsl.tensor import Constant, Tensor
from opsched.errors import ScheduleError
from opsched.graph.function import Function
from opsched.runtime.cache import fingerprint
from opsched.runtime.store import Store
from opsched.schedule.state import Schedule, Value
from opsched.vdevice.registry import changed_parameters

if TYPE_CHECKING:
    from opsched.api.module import Module


class GraphRecord(msgspec.Struct, frozen=True):
    """The values of a function's own choices, and the stages of each block that was merged."""

    picks: dict[str, Value]
    groups: list[list[str]]


def apply_records(module: Module, path: Path, strategies: Sequence[Strategy]) -> None:
    named = by_name(strategies)
    with Store(path, create=False) as store:
        apply_graph_records(module, store)
        for grouping in module._groupings.values():
            for handle in grouping.handles.values():
                free = handle.state.is_automatic and not handle.state.picks
                if free and (point := recorded_point(store, handle)):
                    move_to(handle, point, named)


def apply_graph_records(module: Module, store: Store) -> None:
    for name, grouping in module._groupings.items():
        record = store.get("graph", _function_key(grouping.unpicked), GraphRecord)
        if record is not None and (record.picks or record.groups) and grouping.is_untouched:
            with suppress(ScheduleError):  # today's passes may no longer offer it
                module.choose(record.picks, name)
                module.regroup(name, record.groups)


def record_graph(store: Store, module: Module, name: str) -> None:
    """A graph that has its defaults only because of a user's steps replaces no record."""
    grouping = module._groupings[name]
    record = GraphRecord(dict(grouping.function.picks), grouping.groups)
    if record.picks or record.groups or grouping.is_untouched:
        store.put("graph", _function_key(grouping.unpicked), record)


def record_point(store: Store, handle: OpSchedule, point: Point) -> None:
    if point.get(STRATEGY) != GIVEN:
        ids = list(handle.initial.by_id)
        store.put("block", _point_key(handle), renamed(point, ids, _numbers(ids)))


def recorded_point(store: Store, handle: OpSchedule) -> Point | None:
    point = store.get("block", _point_key(handle), dict[str, Value])
    ids = list(handle.initial.by_id)
    return None if point is None else renamed(point, _numbers(ids), ids)


def _numbers(ids: Sequence[str]) -> list[str]:
    return [str(n) for n in range(len(ids))]


def _point_key(handle: OpSchedule) -> str:
    """A block that is placed on the host has other choices than its equal on the device."""
    return fingerprint(_block_key(handle.initial), handle.state.is_on_host)


def _function_key(function: Function) -> str:
    blocks = (block for block in function.blocks if isinstance(block, Schedule))
    return fingerprint([(_block_key(block), ascii(list(block.by_id))) for block in blocks])


def _block_key(block: Schedule) -> str:
    """Of its definitions as text, with numbers for names, and of its target's data sheet."""
    numbers: dict[object, int] = {}

    def name(thing: Var | Array) -> str:
        return f"_{numbers.setdefault(thing, len(numbers))}"

    def shape(tensor: Tensor) -> list[object]:
        dims = (show(dim, name) for dim in tensor.dims)
        return [name(tensor), tensor.dtype, isinstance(tensor.op, Constant), *dims]

    parts: list[object] = [shape(tensor) for tensor in block.inputs]
    for stage in block.stages:
        parts += [shape(tensor) for tensor in stage.tensors]
        parts += [(name(axis), show(axis.extent, name)) for axis in stage.roots]
        parts += [show(expr, name) for expr in stage.definition.expressions]
    device, core = block.device, block.device.processor
    changed = changed_parameters(device)  # so that records outlast a preset's gaining a parameter
    given = sorted((k, str(v)) for k, v in changed.items() if isinstance(v, int | str))
    sizes = [memory.size for memory in device.memories.values()]
    machine = given if device.is_accelerator else (core.vector_bytes, core.vector_registers)
    return fingerprint(parts, device.name, len(device.vpes), sizes, machine)
