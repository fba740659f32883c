"""Primitives that shape one stage's loops."""

from dataclasses import replace
from typing import Any

from opsched.dsl.index import ZERO, Axis, maximum
from opsched.errors import RefusalError
from opsched.schedule.edit import Edit, Outcome, leaf, names
from opsched.schedule.extents import split_extents
from opsched.schedule.refusal import handle, quoted, variable
from opsched.schedule.stage import Annotation, Fuse, LoopKind, Split, Stage


def _position(stage: Stage, axis: Axis) -> int:
    return next(n for n, other in enumerate(stage.leaves) if other is axis)


def _unannotated(stage: Stage, axis: Any) -> Axis:
    found = leaf(stage, axis)
    if note := stage.annotations.get(found):
        raise RefusalError(
            f"{found.name} is already marked {note.kind} ({note.line})",
            f"{note.kind} after the loops have their final shape",
        )
    return found


def split(edit: Edit, parent: Any, factor: Any = None, nparts: Any = None) -> Outcome:
    stage = edit.stage
    axis = _unannotated(stage, parent)
    if (factor is None) == (nparts is None):
        raise RefusalError("a split takes either factor= or nparts=", "exactly one of them")
    parts = factor is None
    size = edit.size(nparts, "nparts") if parts else edit.size(factor, "the factor")
    extents = split_extents(maximum(axis.extent, 0), size, parts=parts)
    outer, inner = (
        Axis(f"{axis.name}.{side}", ZERO, extent, reduces=axis.reduces)
        for side, extent in zip(("outer", "inner"), extents, strict=True)
    )
    at = _position(stage, axis)
    return edit.changed(
        outer,
        inner,
        leaves=(*stage.leaves[:at], outer, inner, *stage.leaves[at + 1 :]),
        relations=(*stage.relations, Split(axis, outer, inner, size, parts)),
    )


def fuse(edit: Edit, *given: Any) -> Outcome:
    stage = edit.stage
    axes = sorted({_unannotated(stage, axis) for axis in given}, key=lambda a: _position(stage, a))
    if not axes or len(axes) < len(given):
        raise RefusalError("a fuse takes one or more distinct axes", "each axis once")
    at = _position(stage, axes[0])
    if _position(stage, axes[-1]) - at >= len(axes):
        raise RefusalError(
            f"{names(axes)} are not adjacent among the loops {names(stage.leaves)}",
            "a reorder that brings them together",
        )
    if len({axis.reduces for axis in axes}) > 1:
        raise RefusalError(
            f"some of {names(axes)} reduce and some do not", "a fuse for each kind of axis"
        )
    fused, relations = axes[0], list(stage.relations)
    for inner in axes[1:]:
        outer, extent = fused, maximum(fused.extent, 0) * maximum(inner.extent, 0)
        fused = Axis(f"{outer.name}.{inner.name}.fused", ZERO, extent, reduces=inner.reduces)
        relations.append(Fuse(outer, inner, fused))
    leaves = (*stage.leaves[:at], fused, *stage.leaves[at + len(axes) :])
    return edit.changed(fused, leaves=leaves, relations=tuple(relations))


def reorder(edit: Edit, *given: Any) -> Outcome:
    stage = edit.stage
    axes = [leaf(stage, axis) for axis in given]
    moved, order = set(axes), iter(axes)
    if len(moved) < len(axes):
        raise RefusalError(f"an axis appears twice in {names(axes)}", "each axis once")
    leaves = tuple(next(order) if axis in moved else axis for axis in stage.leaves)
    if stage.is_scan and leaves != stage.leaves:
        raise _ordered(stage)
    before, after = ([a for a in order if a.reduces] for order in (stage.leaves, leaves))
    if stage.definition.ordered and before != after:
        raise RefusalError(
            f"{stage.id} {stage.ordering}, whose result depends on the order {names(before)}",
            "an order that moves only its other loops among those",
        )
    return edit.changed(leaves=leaves)


def tile(edit: Edit, x_parent: Any, y_parent: Any, x_factor: Any, y_factor: Any) -> Outcome:
    pieces: list[Any] = []
    for parent, factor in ((x_parent, x_factor), (y_parent, y_factor)):
        schedule, made = split(edit, parent, factor)
        edit = replace(edit, schedule=schedule, stage=schedule.by_id[edit.stage.id])
        pieces += made
    order = (*pieces[0::2], *pieces[1::2])
    return reorder(edit, *order)[0], order


def _ordered(stage: Stage) -> RefusalError:
    return RefusalError(
        f"{stage.id} is a scan, and each of its steps reads earlier ones",
        "the same on an axis of its update",
    )


def _annotate(edit: Edit, given: Any, kind: LoopKind) -> Outcome:
    stage = edit.stage
    axis = leaf(stage, given)
    if stage.is_scan and kind != "unroll":
        raise _ordered(stage)
    note = stage.annotations.get(axis)
    if note and note.kind != kind:
        raise RefusalError(
            f"{axis.name} is already marked {note.kind} ({note.line})",
            f"{handle(stage.id)}.split, and one mark on each piece",
        )
    return edit.changed(annotations={**stage.annotations, axis: Annotation(kind, edit.line)})


def unroll(edit: Edit, var: Any) -> Outcome:
    return _annotate(edit, var, "unroll")


def vectorize(edit: Edit, var: Any) -> Outcome:
    return _annotate(edit, var, "vectorize")


def parallel(edit: Edit, var: Any) -> Outcome:
    return _side_by_side(edit, var, "parallel")


def distribute(edit: Edit, var: Any) -> Outcome:
    return _side_by_side(edit, var, "distribute")


def _side_by_side(edit: Edit, var: Any, kind: LoopKind) -> Outcome:
    axis = leaf(edit.stage, var)
    if axis.reduces and edit.stage.is_scatter:
        why = f"{edit.stage.id} is a scatter, and updates along {axis.name} may share an element"
        raise RefusalError(why, f"{kind} on one of {handle(edit.stage.id)}.op.axis")
    if axis.reduces:
        raise RefusalError(
            f"{axis.name} is a reduction axis, so its iterations all update the same elements",
            f"s.rfactor({quoted(edit.stage.id)}, {variable(axis.name)}), and {kind} on the new "
            "stage's first axis",
        )
    return _annotate(edit, var, kind)
