"""The step that writes an op-block's layers as blocked matrices, within its own boundary."""

from collections.abc import Sequence
from dataclasses import replace

from opsched.auto import access
from opsched.auto.devices.blocking import Blocked, Blocker
from opsched.auto.devices.finding import Finder
from opsched.auto.devices.layers import Layer
from opsched.auto.devices.machine import machine_of
from opsched.dsl.expr import Array
from opsched.dsl.inline import element
from opsched.dsl.names import unused_name
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import Compute, Definition, Tensor
from opsched.errors import RefusalError
from opsched.lower.inlining import only_needed
from opsched.schedule.stage import Stage, plain_stage
from opsched.schedule.state import Schedule, Step


def find_layers(schedule: Schedule) -> tuple[list[Layer], dict[Tensor, str]]:
    """Those that are still to be written in blocks, and why other stages are in none."""
    stages = {
        stage.tensors[0]: stage.definition
        for stage in schedule.stages
        if type(stage.origin) is Compute
        and len(stage.tensors) == 1
        and not (stage.storage or stage.id in schedule.scans)
    }

    def kept(tensor: Tensor) -> bool:
        readers = schedule.readers[schedule.producers[tensor].id]
        return tensor in schedule.results or any(r.tensors[0] not in stages for r in readers)

    finder = Finder(machine_of(schedule.device), stages, kept, schedule.facts, set())
    layers = finder.layers()
    joint = {
        stage.tensors[0]: f"no automatic schedule takes this {combiner.name}, which keeps "
        f"{len(stage.tensors)} values at once"
        for stage in schedule.stages
        if type(stage.origin) is Compute and len(stage.tensors) > 1
        if (combiner := stage.definition.combiner)
    }
    first = {t: why for t, why in finder.reasons.items() if stages[t].combiner}
    return [] if blocked_stages(schedule) else layers, first | joint | finder.reasons


def as_matrices(schedule: Schedule, line: str) -> Schedule:
    if not schedule.device.is_accelerator:
        raise RefusalError(f"{schedule.device.name} is no accelerator", "transform_layout")
    if not schedule.is_automatic:
        raise RefusalError("it replaces stages that other steps refer to", "this step first")
    layers, reasons = find_layers(schedule)
    if not layers:
        why = next(iter(reasons.values()), "nothing in it is still to be laid out")
        raise RefusalError(why, "cache_read, transform_layout and tensorize")
    return in_blocks(schedule, layers, line)


def in_blocks(schedule: Schedule, layers: Sequence[Layer], line: str) -> Schedule:
    """The step, for the layers that were found."""
    machine, symids = machine_of(schedule.device), dict(schedule.symids)
    taken = {*symids.values(), *schedule.by_id}
    views: dict[Array, Definition] = {}

    def fresh(wanted: str) -> str:
        taken.add(name := unused_name(wanted, taken))
        return name

    ends = {layer.last: layer for layer in layers}
    stages: list[Stage] = []
    for stage in schedule.stages:
        follow = load_rewriter(lambda x: element(x, views[x.source]) if x.source in views else x)
        if (layer := ends.get(stage.tensors[0])) is None:
            if access.is_view(stage.definition) and not (
                stage.storage or stage.id in schedule.scans
            ):
                views[stage.tensors[0]] = stage.definition.map(follow)
            stages.append(stage)
            continue
        blocker = Blocker(machine, layer, schedule.facts, follow, fresh)
        views[layer.last] = view = blocker.write(fresh(f"{stage.id}.blocks"))
        stages += [plain_stage(op.name, op, op.definition) for op in blocker.made]
        stages.append(replace(stage, definition=view, leaves=view.axes, aliases={}))
        symids |= {op.outputs[0]: op.name for op in blocker.made}
    step = Step("as_matrices", None, (), {}, None, line)
    return only_needed(replace(schedule, symids=symids, steps=(*schedule.steps, step)), stages)


def lacking_instructions(schedule: Schedule) -> list[str]:
    """Of those for which it was laid out, the ones that its vPE does not have."""
    needed = dict.fromkeys(stage.instruction for stage in blocked_stages(schedule).values())
    return [item.name for item in needed if item not in schedule.device.instructions.values()]


def blocked_stages(schedule: Schedule) -> dict[Tensor, Blocked]:
    return {s.tensors[0]: s.origin for s in schedule.stages if isinstance(s.origin, Blocked)}
