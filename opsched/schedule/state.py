"""The schedule of one op-block, as an immutable value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opsched.dsl.facts import Facts
from opsched.dsl.index import Var
from opsched.dsl.names import unused_name
from opsched.dsl.tensor import Tensor
from opsched.schedule.stage import Stage
from opsched.vdevice.device import VDevice

PLACE, CHOOSE = "place", "choose"
"""The primitives that concern a whole block, and leave its stages to the automatic schedule."""

HOST = "host"

_LINKS = ("producers", "readers", "scans")


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One call of a primitive, on `stage` as it then was. `result` is what it returned."""

    primitive: str
    stage: Stage | None
    arguments: tuple[object, ...]
    keywords: Mapping[str, object]
    result: object
    line: str


Value = bool | int | str


@dataclass(frozen=True, slots=True)
class Pick:
    """A value for a parameter that the rules have for a stage."""

    stage: str
    parameter: str
    value: Value


@dataclass(frozen=True, eq=False)
class Schedule:
    """`by_id` has producers first. `results` are the tensors that are read outside the block.

    `symids` and `sizes` name every tensor and size of the function, and `facts` is what each call
    checks of its sizes. It runs on the vPE with the number `vpe`. Without `winograd`, the
    automatic schedule keeps to direct sums. `picks` replace its defaults.
    """

    device: VDevice
    by_id: Mapping[str, Stage]
    results: frozenset[Tensor]
    symids: Mapping[Tensor, str]
    sizes: Mapping[str, Var]
    facts: Facts
    steps: tuple[Step, ...] = ()
    vpe: int = 0
    winograd: bool = True
    picks: tuple[Pick, ...] = ()

    @property
    def is_automatic(self) -> bool:
        """Whether no step has touched its stages."""
        return all(step.primitive in (PLACE, CHOOSE) and step.stage is None for step in self.steps)

    @property
    def is_on_host(self) -> bool:
        """Whether the automatic schedule is to use no instruction."""
        return any(step.primitive == PLACE and step.arguments == (HOST,) for step in self.steps)

    @property
    def stages(self) -> list[Stage]:
        return list(self.by_id.values())

    @cached_property
    def producers(self) -> dict[Tensor, Stage]:
        """The stage that computes a tensor, also under the name it had before a layout change."""
        return {t: stage for stage in self.stages for t in (*stage.origin.outputs, *stage.tensors)}

    @cached_property
    def readers(self) -> dict[str, list[Stage]]:
        """By a stage's id, the stages that read it."""
        found: dict[str, list[Stage]] = {stage.id: [] for stage in self.stages}
        for stage in self.stages:
            for producer in {self.producers[t].id for t in stage.reads if t in self.producers}:
                found[producer].append(stage)
        return found

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors that the block reads and does not compute."""
        read = (tensor for stage in self.stages for tensor in stage.reads)
        return tuple(dict.fromkeys(tensor for tensor in read if tensor not in self.producers))

    @cached_property
    def scans(self) -> dict[str, Stage]:
        """By a stage's id, the scan that it is computed inside because it reads its state."""
        found: dict[str, Stage] = {}
        passed: set[str] = set()
        for stage in self.stages:
            passed.add(stage.id)
            for tensor in () if stage.is_scan else stage.reads:
                producer = self.producers.get(tensor)
                if producer is not None and producer.id not in passed:
                    found[stage.id] = producer
                elif producer is not None and producer.id in found:
                    found[stage.id] = found[producer.id]
            if stage.is_scan:
                found.update({self.producers[tensor].id: stage for tensor in stage.updates})
        return found

    def is_result(self, stage: Stage) -> bool:
        return any(tensor in self.results for tensor in stage.tensors)

    def updated(self, *changed: Stage) -> Schedule:
        return self._with({**self.by_id, **{stage.id: stage for stage in changed}}, changed)

    def inserted(self, stage: Stage, before: Iterable[Stage]) -> Schedule:
        """With a new stage, placed just before the first of these."""
        later, items = [self.by_id[other.id] for other in before], list(self.by_id.items())
        items.insert(min(map(list(self.by_id).index, (s.id for s in later))), (stage.id, stage))
        symids = {**self.symids, **{tensor: tensor.name for tensor in stage.tensors}}
        return self._with(dict(items), (stage, *later)).noting(symids=symids)

    def noting(self, **fields: Any) -> Schedule:
        """With the same stages and other fields. What is known of how they are linked is kept."""
        new = replace(self, **fields)
        vars(new).update({key: vars(self)[key] for key in _LINKS if key in vars(self)})
        return new

    def _with(self, by_id: Mapping[str, Stage], changed: Sequence[Stage]) -> Schedule:
        """Mends the links of the changed stages alone, so that a step's time follows its size."""
        producers, readers = dict(self.producers), dict(self.readers)
        for stage in dict.fromkeys(changed):
            if old := self.by_id.get(stage.id):
                for tensor in {*old.tensors} - {*stage.origin.outputs, *stage.tensors}:
                    del producers[tensor]
                for symid in {self.producers[t].id for t in old.reads if t in self.producers}:
                    readers[symid] = [other for other in readers[symid] if other is not old]
            producers.update(dict.fromkeys((*stage.origin.outputs, *stage.tensors), stage))
            readers.setdefault(stage.id, [])
        for stage in dict.fromkeys(changed):
            for symid in {producers[t].id for t in stage.reads if t in producers}:
                readers[symid] = [*readers[symid], stage]
                if len(readers[symid]) > 1:
                    own = {other.id for other in readers[symid]}
                    readers[symid] = [by_id[other] for other in filter(own.__contains__, by_id)]
        new = replace(self, by_id=by_id)
        vars(new).update(producers=producers, readers=readers)
        if not self.scans:
            vars(new).update(scans={})
        return new

    def stage_of(self, symid: str) -> Stage | None:
        """The stage with this id, or with a tensor of this symid."""
        if symid in self.by_id:
            return self.by_id[symid]
        return next((s for t, s in self.producers.items() if self.symids.get(t) == symid), None)

    def fresh_name(self, wanted: str) -> str:
        return unused_name(wanted, {*self.symids.values(), *self.by_id})
