"""Storing each tensor as the whole-operator instructions that use it need, with copies between."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Index, Var
from opsched.dsl.index_map import IndexMap
from opsched.dsl.interpreter import evaluate_expression
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.semantics import Values
from opsched.dsl.tensor import Compute, Constant, Operation, Tensor, copy_of
from opsched.errors import RefusalError
from opsched.lower.operators import operator_stage
from opsched.schedule.stage import Stage, plain_stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import Instruction, Operand

Layout = IndexMap | None
"""Of a tensor's last dimensions. None is row-major."""


def lay_out_operands(schedule: Schedule) -> Schedule:
    """Host stages read and write any layout, so only arguments and disagreements cost a copy."""
    operators = [stage.id for stage in schedule.stages if stage.operator]
    planner = _Planner(schedule)
    for symid in operators:
        planner.results(symid)
    for symid in operators:
        planner.inputs(symid)
    return planner.schedule


def _same(a: Layout, b: Layout) -> bool:
    if a is None or b is None:
        return a is b
    return len(a.sources) == len(b.sources) and a(b.sources) == b.targets


def _layout(operand: Operand, stage: Stage) -> Layout:
    """Without the first dimensions that it leaves alone, so that equal layouts look equal."""
    if operand.index_map is None:
        return None
    assert stage.operator is not None
    sources, targets = operand.index_map.sources, operand.index_map.targets
    targets = tuple(ix.substitute_index(target, stage.operator.arguments) for target in targets)
    while sources and targets and sources[0] is targets[0]:
        if any(sources[0] in target.vars for target in targets[1:]):
            break
        sources, targets = sources[1:], targets[1:]
    return IndexMap(sources, targets) if sources or targets else None


class _Planner:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.settled: dict[Tensor, Layout] = {}
        self.copies: dict[Tensor, list[Tensor]] = {}

    def settle(self, tensor: Tensor, layout: Layout) -> None:
        self.settled[tensor] = layout
        if layout is not None:
            stage = self.schedule.producers[tensor]
            self.schedule = self.schedule.updated(
                replace(stage, layouts={**stage.layouts, tensor: layout})
            )

    def results(self, symid: str) -> None:
        stage = self.schedule.by_id[symid]
        assert stage.operator is not None
        for tensor, operand in zip(stage.tensors, stage.operator.instruction.results, strict=True):
            layout = _layout(operand, stage)
            if layout is not None and tensor in self.schedule.results:
                inner = self.unpacked(symid, tensor)
                self.settle(inner, layout)
                self.settle(tensor, None)
                self.copies[inner] = [tensor]
            else:
                self.settle(tensor, layout)

    def unpacked(self, symid: str, tensor: Tensor) -> Tensor:
        """Gives the instruction its own tensor to write, of which the block's result is a copy."""
        schedule = self.schedule
        inner = copy_of(tensor, schedule.fresh_name(f"{schedule.symids[tensor]}.packed")).outputs[0]
        redirect = load_rewriter(lambda x: Load(inner, x.indices) if x.source is tensor else x)
        copy = copy_of(inner, schedule.fresh_name(f"{schedule.symids[tensor]}.unpack"))
        stages = []
        for stage in schedule.stages:
            stages.append(replace(stage, definition=stage.definition.map(redirect)))
            if stage.id == symid:
                tensors = tuple(inner if t is tensor else t for t in stage.tensors)
                stages[-1] = replace(stage, tensors=tensors, origin=inner.op)
                stages.append(
                    replace(plain_stage(copy.name, copy, copy.definition), tensors=(tensor,))
                )
        symids = {**schedule.symids, inner: inner.name}
        self.schedule = replace(
            schedule, by_id={stage.id: stage for stage in stages}, symids=symids
        )
        return inner

    def inputs(self, symid: str) -> None:
        stage = self.schedule.by_id[symid]
        assert stage.operator is not None
        instruction, values = stage.operator.instruction, []
        for load, operand in zip(
            stage.definition.values, instruction.operands[len(instruction.results) :], strict=True
        ):
            assert isinstance(load, Load)
            assert isinstance(load.source, Tensor)
            values.append(self.read(load.source, load.indices, _layout(operand, stage), stage))
        stage = self.schedule.by_id[symid]
        definition = replace(stage.definition, values=tuple(values))
        self.schedule = self.schedule.updated(replace(stage, definition=definition))

    def read(
        self, tensor: Tensor, indices: tuple[Index, ...], layout: Layout, reader: Stage
    ) -> Load:
        schedule, producer = self.schedule, self.schedule.producers.get(tensor)
        if isinstance(tensor.op, Constant) and layout is not None:
            packed = self.version(tensor, layout)
            if packed is None:
                packed = _Packed(tensor.op, layout, schedule).outputs[0]
                self.settled[packed] = layout
                self.copies.setdefault(tensor, []).append(packed)
            outer = indices[: tensor.ndim - len(layout.sources)]
            return Load(packed, (*outer, *[ZERO] * len(layout.targets)))
        if tensor not in self.settled:
            free = producer is not None and not (
                tensor in schedule.results
                or producer.is_scan
                or producer.storage
                or producer.requests
                or producer.store_site
            )
            self.settle(tensor, layout if free else None)
        found = self.version(tensor, layout)
        return Load(self.converted(tensor, layout, reader) if found is None else found, indices)

    def version(self, tensor: Tensor, layout: Layout) -> Tensor | None:
        """The tensor itself or a copy of it, if one has this layout."""
        options = (tensor, *self.copies.get(tensor, ()))
        return next((item for item in options if _same(self.settled.get(item), layout)), None)

    def converted(self, tensor: Tensor, layout: Layout, reader: Stage) -> Tensor:
        """A copy in another layout: by an instruction that does just that, or else by the host."""
        schedule = self.schedule
        op = copy_of(
            tensor, schedule.fresh_name(f"{schedule.symids.get(tensor, tensor.name)}.layout")
        )
        copy, stage = op.outputs[0], plain_stage(op.name, op, op.definition)
        if (producer := schedule.producers.get(tensor)) is not None:
            stage = replace(stage, compute_site=producer.compute_site)
        first = [other for other in schedule.stages if tensor in other.reads]
        self.schedule = schedule = schedule.inserted(stage, first)
        assert reader.operator is not None
        alone = replace(schedule, by_id={stage.id: stage}, results=frozenset())
        for item in filter(_is_converter, schedule.device.instructions.values()):
            with suppress(RefusalError):
                call, _ = operator_stage(alone, stage, item, reader.operator.line)
                wanted, given = (_layout(operand, call) for operand in item.operands)
                if _same(wanted, layout) and _same(given, self.settled[tensor]):
                    self.schedule = schedule.updated(call)
                    break
        self.settle(copy, layout)
        self.copies.setdefault(tensor, []).append(copy)
        return copy


def _is_converter(instruction: Instruction) -> bool:
    op = instruction.operands[0].tensor.op
    if not instruction.is_operator or len(instruction.operands) != 2 or not isinstance(op, Compute):
        return False
    return op.body == (Load(instruction.operands[1].tensor, op.axis),) and not op.reduce_axis


class _Packed(Constant):
    """A constant in a layout, padded with zeros when its value is needed."""

    def __init__(self, constant: Constant, layout: IndexMap, schedule: Schedule) -> None:
        (tensor,), self._constant, self._layout = constant.outputs, constant, layout
        self._cut = cut = tensor.ndim - len(layout.sources)
        dims = (*tensor.dims[:cut], *layout.shape(tensor.dims[cut:], schedule.facts))
        name = f"{schedule.symids.get(tensor, tensor.name)}.packed"
        Operation.__init__(self, name, [(dims, tensor.dtype)])

    @cached_property
    def array(self) -> Values:  # type: ignore[override]
        source, layout = self._constant.array, self._layout
        array = np.zeros([int(dim) for dim in self.outputs[0].dims], source.dtype)
        shape = source.shape[self._cut :]
        grid: dict[Var, Any] = dict(
            zip(layout.sources, np.indices(shape, sparse=True), strict=True)
        )
        places = [np.broadcast_to(evaluate_expression(t, grid), shape) for t in layout.targets]
        everywhere: Any = (..., *places)
        array[everywhere] = source
        return array
