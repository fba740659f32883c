"""Finding the layers of an op-block that can pass their results on chip, or why they cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from opsched.auto import access
from opsched.auto.devices.bands import Plan, best_plan
from opsched.auto.devices.links import Link, link_of
from opsched.auto.devices.machine import machine_of
from opsched.auto.devices.members import keeping, members_of
from opsched.auto.devices.passing import passing_to
from opsched.auto.devices.pipelines import pipeline_of
from opsched.auto.devices.rewriting import blocked_stages
from opsched.auto.devices.tile_search import best_tilings
from opsched.auto.devices.tiling import Model
from opsched.auto.inlining import constants
from opsched.dsl import index as ix
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM

_SLOWER = 1.1
"""A chain spares DRAM, so it may cost this much more than its layers would one by one."""


@dataclass(slots=True)
class Chains:
    """`refusals` say, by the id of the stage that stores a result, why it goes to DRAM."""

    plans: list[Plan]
    refusals: dict[str, RefusalError]


class Chainer:
    """Takes a block whose products are laid out."""

    def __init__(self, blocked: Schedule) -> None:
        self.schedule, self.stages = blocked, blocked_stages(blocked)
        self.machine = machine_of(blocked.device)
        self.links: dict[Tensor, Link] = {}
        """By the result that each would keep on chip."""
        self.refusals: dict[str, RefusalError] = {}
        if sum(stage.memory == DRAM for stage in self.stages.values()) < 2:
            return
        for tensor, sums in self.stages.items():
            if (passing := passing_to(blocked, sums)) is None:
                continue
            stored = passing.stored
            try:
                keeping(self.machine, self.stages[stored], self.stages, sums)
                self.check_private(stored, tensor)
                self.links[stored] = link_of(blocked, self.symid(tensor), passing)
            except RefusalError as refusal:
                self.refusals[self.symid(stored)] = refusal

    @cached_property
    def known(self) -> frozenset[Tensor]:
        return constants(self.schedule)

    def symid(self, tensor: Tensor) -> str:
        return self.schedule.producers[tensor].id

    def check_private(self, stored: Tensor, sums: Tensor) -> None:
        """That nothing needs a result but the left operand of one product."""
        schedule, others = self.schedule, {need.load.source for need in self.stages[sums].needs[1:]}
        pending = [schedule.producers[stored]]
        for stage in pending:
            readers = [r for r in schedule.readers[stage.id] if sums not in r.tensors]
            computes = any(r.definition.combiner or r.tensors[0] in self.stages for r in readers)
            if computes or schedule.is_result(stage) or not others.isdisjoint(stage.tensors):
                raise RefusalError("more than one layer or op-block needs it", "a split after it")
            pending += [reader for reader in readers if reader not in pending]

    def result_of(self, link: Link) -> Tensor:
        """What the layer that reads a link stores."""
        tensor = link.replaced
        while self.stages[tensor].memory != DRAM:
            tensor = self.schedule.readers[self.symid(tensor)][0].tensors[0]
        return tensor

    def runs(self) -> Iterator[list[Link]]:
        """Links that follow each other."""
        later = {self.result_of(link) for link in self.links.values()}
        for link in (link for stored, link in self.links.items() if stored not in later):
            run = [link]
            while (following := self.links.get(self.result_of(run[-1]))) is not None:
                run.append(following)
            yield run

    def plan(self, links: Sequence[Link], rows: int | None, spare: float) -> Plan:
        fixed = (
            own for own in links if self.stages[own.replaced].needs[1].load.source in self.known
        )
        known = {*self.known, *(link.image.taps.outputs[0] for link in fixed if link.image)}
        members = members_of(self.machine, self.stages, known, links, self.result_of(links[-1]))
        return best_plan(members, rows, spare)

    def alone(self, stored: Tensor, link: Link | None = None) -> float:
        """The cost of a layer that works from DRAM, with the host's copy for the link it reads."""
        root = self.stages[stored]
        pipeline, _ = pipeline_of(self.machine, root, self.stages, self.known)
        costs = (Model(pipeline, tiling).cost() for tiling in best_tilings(pipeline))
        cost = next(costs, float("inf")) * access.points(root.batch)
        left = link and self.stages[link.replaced].needs[0].load.source
        if link and isinstance(left, Tensor) and left is not link.stored:
            cost += access.typical(ix.product(left.dims)) * self.machine.vpe.host.element_cycles
        return cost

    def whole(self, rows: int | None, spare: float) -> Chains:
        """Each run as one chain, whatever it costs. It raises the first refusal."""
        return Chains([self.plan(run, rows, spare) for run in self.runs()], self.refusals)

    def cheapest(self, spare: float) -> Chains:
        """Each chain takes one more layer for as long as that fits and pays."""
        found = Chains([], dict(self.refusals))
        for run in self.runs():
            links, plan, cost = list[Link](), None, self.alone(run[0].stored)
            for link in run:
                own = self.alone(self.result_of(link), link)
                try:
                    longer = self.plan([*links, link], None, spare)
                    if longer.cost > (cost + own) * _SLOWER:
                        why = f"the model expects {longer.cost / (cost + own):.1f} times the cycles"
                        raise RefusalError(f"{why} with it on chip", "s.chain()")
                except RefusalError as refusal:
                    found.refusals[self.symid(link.stored)] = refusal
                    found.plans += [plan] if plan else []
                    links, plan, cost = [], None, self.alone(self.result_of(link))
                else:
                    links, plan, cost = [*links, link], longer, longer.cost
            found.plans += [plan] if plan else []
        return found
