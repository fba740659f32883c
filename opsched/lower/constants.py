"""Running at compile time the stages that read only constants."""

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from opsched.dsl.dtypes import to_numpy
from opsched.dsl.elements import evaluate_definition
from opsched.dsl.expr import Array, Checked, Load, loads_in, walk
from opsched.dsl.index import Derived, Index, Size, atoms_of, product
from opsched.dsl.inline import inline
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.semantics import Values
from opsched.dsl.tensor import Compute, Constant, Definition, Operation, Tensor, operations_of
from opsched.lower.inlining import only_needed
from opsched.schedule.layouts import padded
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule

_MOST_GROWTH = 1 << 24
"""Elements. A stage that outgrows the constants it reads by more runs with the kernel."""


class Folded(Constant):
    """A stage's value, which is computed when it is needed.

    `recipe` is a compute that reads plain constants and other such computes. The `definition` is
    for proofs about its padding.
    """

    def __init__(self, recipe: Tensor, name: str, definition: Definition | None = None) -> None:
        assert isinstance(recipe.op, Compute)
        Operation.__init__(self, name, [(recipe.dims, recipe.dtype)])
        whole, self.recipe = definition or recipe.op.definition, recipe
        own = slice(recipe.value_index, recipe.value_index + 1)
        self.definition = replace(whole, values=whole.values[own], init=whole.init[own])

    @cached_property
    def array(self) -> Values:  # type: ignore[override]
        array = np.empty([int(dim) for dim in self.recipe.dims], to_numpy(self.recipe.dtype))
        write_constant(self.outputs[0], array)
        return array


def write_constant(tensor: Tensor, out: Values) -> None:
    """Fills an array with a constant. The stages in between are kept only while they are read."""
    if not isinstance(tensor.op, Folded):
        assert isinstance(tensor.op, Constant)
        out[...] = tensor.op.array
        return
    recipe = tensor.op.recipe
    operations = operations_of([recipe])
    arrays: dict[Array, Values] = {
        op.outputs[0]: op.array for op in operations if isinstance(op, Constant)
    }
    steps = _merged([op for op in operations if isinstance(op, Compute)])
    last_reader = {source: op for op, definition in steps.items() for source in definition.reads}
    for op, definition in steps.items():
        places = [out if result is recipe else None for result in op.outputs]
        values = evaluate_definition(definition, arrays, {}, places)
        arrays.update(zip(op.outputs, values, strict=True))
        for source in definition.reads:
            if last_reader[source] is op:
                del arrays[source]


def _merged(computes: list[Compute]) -> dict[Compute, Definition]:
    """Their definitions, with those inlined that would only cost an array and a pass over it."""
    reads = Counter(x.source for op in computes for x in loads_in(*op.definition.expressions))
    steps: dict[Compute, Definition] = {}
    for op in computes:
        points = int(product(axis.extent for axis in (*op.axis, *op.reduce_axis)))
        inlined: dict[Array, Definition] = {
            source: steps.pop(source.op)
            for source in op.input_tensors
            if isinstance(source.op, Compute)
            and reads[source] == 1
            and points <= 2 * int(product(source.dims))
            and _is_strided(steps[source.op])
        }
        steps[op] = inline(op.definition, inlined)
    return steps


def _is_strided(definition: Definition) -> bool:
    """Whether it is one short element-wise value, all of whose reads NumPy can make as views."""
    if definition.combiner or len(definition.values) > 1 or definition.values[0].depth > 32:
        return False
    parts = list(walk(*definition.values))
    atoms = (atom for part in parts if isinstance(part, Index) for atom in atoms_of(part))
    return not any(isinstance(part, Checked | Derived) for part in (*parts, *atoms))


def fold_constants(schedule: Schedule) -> Schedule:
    """Takes a schedule that has no inlined stage.

    A stage that an instruction must move on chip stays, as a copy of its folded value.
    """
    folded: dict[Array, Tensor] = {}
    redirect = load_rewriter(lambda load: Load(folded.get(load.source, load.source), load.indices))
    hosts = {site.stage for s in schedule.stages for site in (s.compute_site, s.store_site) if site}
    stages = []
    for stage in schedule.stages:
        if any(tensor in folded for tensor in stage.reads):
            stage = replace(stage, definition=stage.definition.map(redirect))
        if stage.id not in hosts and _is_constant(stage, schedule):
            if (
                not stage.requests
                and stage.compute_site is None
                and stage.scope not in schedule.device.memories
            ):
                folded.update(zip(stage.tensors, _values(stage, stage.id), strict=True))
                continue
            if _needs_a_source(stage, schedule):
                axes = stage.definition.axes
                sources = _values(stage, f"{stage.id}.values")
                copy = Definition(axes, tuple(Load(source, axes) for source in sources))
                stage = replace(stage, definition=copy)
        stages.append(stage)
    return only_needed(schedule, stages)


def _is_constant(stage: Stage, schedule: Schedule) -> bool:
    if stage.is_scan or stage.storage or stage.operator or schedule.is_result(stage):
        return False
    # A CPU fills memory faster than it reads it, but an accelerator's host is slow.
    return (bool(stage.reads) or schedule.device.is_accelerator) and is_foldable(stage.definition)


def is_foldable(definition: Definition) -> bool:
    """Whether it reads only constants, has fixed sizes, and does not far outgrow what it reads."""
    reads, axes = definition.reads, (*definition.axes, *definition.reduce_axes)
    if not all(isinstance(tensor.op, Constant) for tensor in reads):
        return False
    parts = (*definition.expressions, *(end for a in axes for end in (a.start, a.extent)))
    if any(isinstance(var, Size) for part in parts for var in part.vars):
        return False
    read = sum(int(product(tensor.dims)) for tensor in reads)
    return int(product(definition.dims)) <= 2 * read + _MOST_GROWTH


def _needs_a_source(stage: Stage, schedule: Schedule) -> bool:
    """Whether only copying instructions may compute a stage that is no plain copy."""
    definition = stage.definition
    candidates = [item for request in stage.requests.values() for item in request.candidates]
    value = definition.values[0]
    return (
        stage.scope in schedule.device.memories
        and definition.combiner is None
        and not (isinstance(value, Load) and value.indices == definition.axes)
        and bool(candidates)
        and all(isinstance(item.definition.values[0], Load) for item in candidates)
    )


def _values(stage: Stage, name: str) -> list[Tensor]:
    definition = padded(stage.definition, stage.valid, 0)
    recipes = Compute(name, definition.map(load_rewriter(_from_recipe))).outputs
    folded = [Folded(recipe, name, definition) for recipe in recipes]
    if any(isinstance(part, Checked) for part in walk(*definition.expressions)):
        _ = folded[0].array  # so that lowering alone reports a bad position
    return [op.outputs[0] for op in folded]


def _from_recipe(load: Load) -> Load:
    assert isinstance(load.source, Tensor)
    op = load.source.op
    return Load(op.recipe, load.indices) if isinstance(op, Folded) else load
