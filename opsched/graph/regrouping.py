"""Moving the boundaries between a function's op-blocks."""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from opsched.auto.devices.blocking import Blocked
from opsched.dsl.tensor import Tensor
from opsched.errors import RefusalError
from opsched.graph.function import Block, Function
from opsched.lower.plan import ExternCall
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM


def regrouped(function: Function, groups: Sequence[Collection[str]]) -> Function:
    """With the stages of each group, by their ids, as one op-block. No block has steps.

    What they leave of a block stays together. A block that does not change is the same object.
    """
    numbers: dict[str, int] = {}
    for n, group in enumerate(groups):
        for symid in group:
            if numbers.setdefault(symid, n) != n:
                raise RefusalError(f"{symid} is in two groups", "each stage in one")
    blocks: dict[object, Block] = {}
    for block in function.blocks:
        if isinstance(block, ExternCall) or numbers.keys().isdisjoint(block.by_id):
            blocks[block] = block
            continue
        _check_cuts(block, numbers)
        parts: dict[object, dict[str, Stage]] = {}
        for symid, stage in block.by_id.items():
            parts.setdefault(numbers.get(symid, block), {})[symid] = stage
        for key, stages in parts.items():
            if isinstance(earlier := blocks.pop(key, None), Schedule):
                blocks[key] = replace(earlier, by_id={**earlier.by_id, **stages})
            else:
                whole = len(parts) == 1
                blocks[key] = block if whole else replace(block, by_id=stages)
    ordered, old = _in_order(function, list(blocks.values())), set(function.blocks)
    shared = {*function.signature.outputs, *(t for block in ordered for t in block.inputs)}
    settled = (
        replace(block, results=frozenset(shared.intersection(block.producers)))
        if isinstance(block, Schedule) and block not in old
        else block
        for block in ordered
    )
    return replace(function, blocks=tuple(settled))


def up_to(block: Schedule, symid: str) -> set[str]:
    """The ids of a stage, and of those in its block that must run before it or with it."""
    needs: dict[str, list[Stage]] = {
        stage.id: [block.producers[t] for t in stage.reads if t in block.producers]
        for stage in block.stages
    }
    for part, whole in _ties(block):
        needs[part.id].append(whole)
        needs[whole.id].append(part)
    found, pending = set[str](), [symid]
    while pending:
        if (own := pending.pop()) not in found:
            found.add(own)
            pending += [stage.id for stage in needs[own]]
    return found


def _ties(block: Schedule) -> Iterator[tuple[Stage, Stage]]:
    """Each stage that is part of a scan or a scatter, with that."""
    for stage in block.stages:
        yield from ((stage, block.producers[tensor]) for tensor in stage.storage)
        if stage.id in block.scans:
            yield stage, block.scans[stage.id]


def _check_cuts(block: Schedule, numbers: dict[str, int]) -> None:
    for part, whole in _ties(block):
        if numbers.get(part.id) != numbers.get(whole.id):
            raise RefusalError(f"{part.id} is a part of {whole.id}", "both in one op-block")
    for stage in block.stages:
        if isinstance(op := stage.origin, Blocked) and op.memory != DRAM:
            for reader in block.readers[stage.id]:
                if numbers.get(reader.id) != numbers.get(stage.id):
                    raise RefusalError(
                        f"{reader.id} reads {stage.id} from {op.memory}, and op-blocks pass "
                        "tensors through DRAM",
                        "a cut after the stage that stores the layer's result",
                    )


def _in_order(function: Function, blocks: Sequence[Block]) -> list[Block]:
    """The given order, as far as each block then runs after those that it reads."""
    makers = {tensor: n for n, block in enumerate(blocks) for tensor in _made(block)}
    sources = ({makers[t] for t in block.inputs if t in makers} for block in blocks)
    sorter = TopologicalSorter(dict(enumerate(sources)))
    try:
        sorter.prepare()
    except CycleError as error:
        raise _in_a_cycle(function, [blocks[n] for n in error.args[1]]) from None
    ready, ordered = list[int](), []
    while sorter:
        for n in sorter.get_ready():
            heapq.heappush(ready, n)
        sorter.done(n := heapq.heappop(ready))
        ordered.append(blocks[n])
    return ordered


def _in_a_cycle(function: Function, cycle: Sequence[Block]) -> RefusalError:
    """Each block reads the one before it, and the last is the first."""
    passed = [
        function.signature.symids[next(t for t in reader.inputs if t in {*_made(maker)})]
        for maker, reader in pairwise(cycle)
    ]
    calls = any(isinstance(block, ExternCall) for block in cycle)
    return RefusalError(
        f"op-blocks would wait for each other in a cycle, through {', '.join(passed)}",
        "only blocks on one side of the extern stage" if calls else "the blocks between them too",
    )


def _made(block: Block) -> Collection[Tensor]:
    return block.op.outputs if isinstance(block, ExternCall) else block.producers
