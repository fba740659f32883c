"""Choosing the op-blocks to merge so that their layers can pass results on chip."""

from collections import defaultdict

from opsched.auto.devices.chains import Chainer
from opsched.auto.devices.rewriting import blocked_stages
from opsched.dsl.tensor import Tensor
from opsched.graph.function import Block, Function
from opsched.graph.regrouping import regrouped
from opsched.schedule.state import Schedule
from opsched.schedule.vpes import vpes_of


def chain_groups(defined: Function, now: Function) -> list[list[str]]:
    """The ids of the stages of each chain that the cost model takes, in blocks that have no steps
    `now`. A chain follows blocks whose one result only the next reads, so it makes no cycle."""
    pairs = zip(defined.blocks, now.blocks, strict=True)
    free = {own: None for own, block in pairs if isinstance(own, Schedule) and _is_free(block)}
    readers: dict[Tensor, list[Block]] = defaultdict(list)
    for block in defined.blocks:
        for tensor in block.inputs:
            readers[tensor].append(block)
    runs: dict[Block, list[Schedule]] = {}
    for block in free:
        run, (result, *others) = runs.setdefault(block, []), block.results
        run.append(block)
        private = not others and result not in set(defined.signature.outputs)
        if private and len(readers[result]) == 1 and (reader := readers[result][0]) in free:
            runs.setdefault(reader, []).extend(runs.pop(block))
    long = [run for run in runs.values() if len(run) > 1]
    homes = {stage.origin: block for run in long for block in run for stage in block.stages}
    merged = regrouped(defined, [[s for block in run for s in block.by_id] for run in long])
    groups: list[dict[Schedule, None]] = []
    for whole in merged.blocks:
        if isinstance(whole, Schedule) and whole.stages[0].origin in homes:
            for plan in Chainer(whole).cheapest(0).plans:
                own = dict.fromkeys(homes[member.stored] for member in plan.members)
                for shared in [group for group in groups if not own.keys().isdisjoint(group)]:
                    groups.remove(shared)
                    own |= shared
                groups.append(own)
    return [[s for block in group for s in block.by_id] for group in groups if len(group) > 1]


def _is_free(block: Block) -> bool:
    if not isinstance(block, Schedule) or block.steps or not block.results:
        return False
    return bool(blocked_stages(block)) and len(vpes_of(block)) == 1
