"""Primitives that add a stage: caches, partial reductions, and versions for some sizes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, all_of, holds, select
from opsched.dsl.expr import Load
from opsched.dsl.index import ZERO, Axis, Var, maximum
from opsched.dsl.rewrite import load_rewriter, substitute, substituter
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Compute, Definition, Tensor
from opsched.errors import RefusalError
from opsched.schedule.domains import over
from opsched.schedule.edit import Edit, Outcome, check_scope, leaf, names, own_axis, require_private
from opsched.schedule.extents import on_reduce_axes, pass_down, pass_up
from opsched.schedule.stage import Stage, plain_stage
from opsched.schedule.state import Schedule


def copies(axes: Iterable[Axis], suffix: str = "") -> dict[Var, Axis]:
    return {axis: Axis(axis.name + suffix, ZERO, maximum(axis.extent, 0)) for axis in axes}


def new_stage(schedule: Schedule, name: str, definition: Definition, **fields: Any) -> Stage:
    symid = schedule.fresh_name(name)
    return replace(plain_stage(symid, Compute(symid, definition), definition), **fields)


def _returned(stage: Stage) -> Tensor | tuple[Tensor, ...]:
    return stage.tensors if len(stage.tensors) > 1 else stage.tensors[0]


def with_values(stage: Stage) -> Stage:
    if stage.is_scan:
        raise RefusalError(f"{stage.id} is a scan", "the same on its update")
    return stage


def cache_read(
    schedule: Schedule, line: str, symid: str, scope: Any, readers: Sequence[str]
) -> Outcome:
    check_scope(schedule, scope)
    able = {s.id: t for s in schedule.stages for t in s.reads if schedule.symids.get(t) == symid}
    stray = [reader for reader in readers if reader not in able]
    if stray or not readers:
        raise RefusalError(
            f"{stray[0]} does not read {symid}" if stray else "no reader is given",
            f"its readers: {', '.join(able)}" if able else "a tensor that this op-block reads",
        )
    source, producer = able[readers[0]], schedule.stage_of(symid)
    if producer is not None and not (producer.is_scan or producer.is_scatter):
        renamed = copies(producer.definition.axes)
        axes, valid = tuple(renamed.values()), substitute(producer.valid, renamed)
    else:
        axes, valid = tuple(Axis(f"ax{n}", ZERO, d) for n, d in enumerate(source.dims)), TRUE
    copy = Definition(axes, (Load(source, axes),))
    cache = new_stage(schedule, f"{symid}.{scope}", copy, scope=scope, scope_line=line, valid=valid)
    redirect = load_rewriter(
        lambda load: Load(cache.tensors[0], load.indices) if load.source is source else load
    )
    stages = [with_values(schedule.by_id[reader]) for reader in readers]
    scans = {scan.id if (scan := schedule.scans.get(s.id)) else None for s in stages}
    if producer is not None and producer.id in scans and len(scans) > 1:
        raise RefusalError(
            f"some of the readers run inside the scan {symid} and some after it",
            "one cache_read for each group",
        )
    changed = [replace(stage, definition=stage.definition.map(redirect)) for stage in stages]
    return schedule.updated(*changed).inserted(cache, stages), cache.tensors[0]


def without_reduce_loops(stage: Stage, definition: Definition) -> Stage:
    """The stage with another definition, keeping what was chosen for its other axes."""
    return replace(
        stage,
        definition=definition,
        leaves=(*(a for a in stage.leaves if not a.reduces), *definition.reduce_axes),
        relations=tuple(r for r in stage.relations if not on_reduce_axes(r)),
        annotations={a: note for a, note in stage.annotations.items() if not a.reduces},
        requests={a: request for a, request in stage.requests.items() if not a.reduces},
        prefetches=tuple(p for p in stage.prefetches if not p.axis.reduces),
    )


def cache_write(edit: Edit, scope: Any) -> Outcome:
    schedule, stage = edit.schedule, with_values(edit.stage)
    check_scope(schedule, scope)
    if stage.is_scatter:
        require_private(schedule, stage)
    old = stage.definition
    renamed = copies(old.axes, ".c")
    axes = tuple(renamed.values())
    cache = new_stage(
        schedule,
        f"{stage.id}.{scope}",
        replace(old.map(substituter(renamed)), axes=axes),
        leaves=(*axes, *(axis for axis in stage.leaves if axis.reduces)),
        relations=tuple(filter(on_reduce_axes, stage.relations)),
        aliases={given: axis for given, axis in stage.aliases.items() if axis.reduces},
        annotations={axis: note for axis, note in stage.annotations.items() if axis.reduces},
        requests={axis: request for axis, request in stage.requests.items() if axis.reduces},
        prefetches=tuple(ahead for ahead in stage.prefetches if ahead.axis.reduces),
        valid=substitute(stage.valid, renamed),
        scope=scope,
        scope_line=edit.line,
    )
    copy = Definition(old.axes, tuple(Load(tensor, old.axes) for tensor in cache.tensors))
    changed = schedule.updated(without_reduce_loops(stage, copy))
    return changed.inserted(cache, [stage]), _returned(cache)


def rfactor(edit: Edit, axis: Any, factor_axis: Any = 0) -> Outcome:
    schedule, stage = edit.schedule, edit.stage
    old, factored = stage.definition, leaf(stage, axis)
    if old.combiner is None or not factored.reduces:
        reducing = [axis for axis in stage.leaves if axis.reduces]
        raise RefusalError(
            f"{factored.name} is no reduction axis", f"one of {stage.id}'s: {names(reducing)}"
        )
    if old.ordered:
        why = f"{stage.id} {stage.ordering}, so it has no partial results to combine"
        raise RefusalError(why, "parallel on an axis that does not reduce")
    rank = len(old.axes)
    if not isinstance(factor_axis, int) or not -rank - 1 <= factor_axis <= rank:
        raise RefusalError(f"factor_axis is {factor_axis!r}", f"an integer from 0 to {rank}")
    at = factor_axis % (rank + 1)

    relations = list(filter(on_reduce_axes, stage.relations))
    extents = pass_down(relations, {a: maximum(a.extent, 0) for a in old.reduce_axes})
    renamed = copies(old.axes)
    loops = {
        a: Axis(a.name, ZERO, extents[a], reduces=a is not factored)
        for a in stage.leaves
        if a.reduces
    }
    offsets, claims = pass_up(relations, extents, loops)
    rename = substituter({**renamed, **{a: a.start + offsets[a] for a in old.reduce_axes}})
    axes = list(renamed.values())
    axes.insert(at, loops[factored])
    facts = over([*axes, *loops.values()], schedule.facts)
    partial = Definition(
        axes=tuple(axes),
        values=tuple(map(rename, old.values)),
        combiner=old.combiner,
        reduce_axes=tuple(a for a in loops.values() if a.reduces),
        where=all_of(simplify(holds(*claims.values()), facts), rename(old.where)),
        init=old.combiner.identity,
    )
    parts = new_stage(
        schedule,
        f"{stage.id}.rf",
        partial,
        aliases=loops,
        valid=rename(stage.valid),
    )
    across = Axis(f"{factored.name}.v", ZERO, extents[factored], reduces=True)
    indices = (*old.axes[:at], across, *old.axes[at:])
    values = tuple(Load(tensor, indices) for tensor in parts.tensors)
    # Padding holds its pad value and takes in only identities, so the whole needs no condition.
    whole = replace(old, values=values, reduce_axes=(across,), where=TRUE)
    changed = schedule.updated(without_reduce_loops(stage, whole))
    return changed.inserted(parts, [stage]), _returned(parts)


def specialize(edit: Edit, axis: Any, most: Any) -> Outcome:
    schedule, stage = edit.schedule, with_values(edit.stage)
    old, chosen = stage.definition, own_axis(stage, axis)
    if chosen not in set(old.axes) or chosen.extent.is_constant:
        symbolic = [axis for axis in old.axes if not axis.extent.is_constant]
        raise RefusalError(
            f"{chosen.name} is no axis of {stage.id} whose extent only a call knows",
            f"one that is: {names(symbolic)}",
        )
    if stage.storage or stage.is_scatter or stage.id in schedule.scans or stage.valid is not TRUE:
        raise RefusalError(f"{stage.id} is padded, or part of a scan or a scatter", "another stage")
    spare = edit.size(most, "the limit") - chosen.extent
    extents = {
        "short": ix.select(spare, ix.minimum(chosen.extent, most), 0),
        "long": ix.select(spare, 0, chosen.extent),
    }
    versions = []
    for suffix, extent in extents.items():
        own = copies(old.axes) | {chosen: Axis(chosen.name, ZERO, maximum(extent, 0))}
        own |= {k: Axis(k.name, k.start, k.extent, reduces=True) for k in old.reduce_axes}
        axes, reduce_axes = (tuple(own[a] for a in part) for part in (old.axes, old.reduce_axes))
        definition = replace(old.map(substituter(own)), axes=axes, reduce_axes=reduce_axes)
        versions.append(new_stage(schedule, f"{stage.id}.{suffix}", definition))
    pairs = zip(*(version.tensors for version in versions), strict=True)
    values = tuple(select(holds(spare), Load(a, old.axes), Load(b, old.axes)) for a, b in pairs)
    changed = schedule.updated(without_reduce_loops(stage, Definition(old.axes, values)))
    for version in versions:
        changed = changed.inserted(version, [stage])
    return changed, tuple(tensor for version in versions for tensor in version.tensors)
