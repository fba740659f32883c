"""How the tensors of kernels follow from their op-block, so that an equal one finds its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from opsched.dsl.expr import Checked, walk
from opsched.dsl.index import Index
from opsched.dsl.tensor import Constant, Placeholder, Tensor, operations_of
from opsched.graph.fingerprint import Description
from opsched.lower.constants import Folded
from opsched.lower.inspection import Answers, lies_within
from opsched.lower.ir import Kernel, Store, statements
from opsched.schedule.state import Schedule
from opsched.vdevice import storage


def apart(block: Schedule, description: Description) -> Schedule:
    """A copy of which nothing is remembered, and that knows only its own symids. Steps copy those,
    which would take time in proportion to the whole function."""
    tensors = (*description.tensors, *block.producers)
    symids = {t: block.symids[t] for t in tensors if t in block.symids}
    return replace(block, symids=symids, facts=block.facts.afresh())


def write_links(
    block: Schedule,
    description: Description,
    tensors: Sequence[Tensor],
    indices: Sequence[Index],
    answers: Answers,
) -> bytes:
    """A folded weight is written as its recipe. `answers` are those that the kernels rely on."""
    asked = [(_recipe(tensor), most, answer) for (tensor, most), answer in answers.items()]
    folded = (t for t in (*tensors, *(t for t, _ in answers)) if isinstance(t.op, Folded))
    recipes = operations_of([*map(_recipe, folded)], (*block.inputs, *block.results))
    roots = [*map(_recipe, tensors)], indices, asked
    return storage.encode(roots, _outside(block, description), recipes)


def read_links(
    links: bytes, block: Schedule, description: Description, renamed: Callable[[str], str]
) -> tuple[tuple[Tensor, ...], tuple[Index, ...]] | None:
    """Another block's tensors and indices. None if its constants would have led to other C."""
    tensors, indices, asked = storage.decode(links, _outside(block, description))
    known = set(description.tensors)

    def own(tensor: Tensor) -> Tensor:
        if tensor in known or isinstance(tensor.op, Constant):
            return tensor
        if isinstance(tensor.op, Placeholder):  # a stage that a step added, and that is stored
            return Placeholder(renamed(tensor.name), [(tensor.dims, tensor.dtype)]).outputs[0]
        return Folded(tensor, renamed(tensor.name)).outputs[0]

    if any(lies_within(own(tensor), most) != answer for tensor, most, answer in asked):
        return None
    return tuple(map(own, tensors)), indices


def renaming(model: Description, own: Description) -> Callable[[str], str]:
    """From a name in one block's kernels to that in an equal one's."""
    return partial(with_new_stem, dict(zip(model.names, own.names, strict=True)))


def with_new_stem(names: dict[str, str], name: str) -> str:
    """A stage that a step adds is named after another, with a suffix that starts with a dot."""
    stem = name
    while stem and stem not in names:
        stem = stem.rpartition(".")[0]
    return names[stem] + name[len(stem) :] if stem else name


def subjects_of(kernel: Kernel) -> set[str]:
    """What the checks of its values say that they are about."""
    values = (v for stmt in statements(kernel.body) if isinstance(stmt, Store) for v in stmt.values)
    return {part.subject for part in walk(*values) if isinstance(part, Checked)}


def _recipe(tensor: Tensor) -> Tensor:
    return tensor.op.recipe if isinstance(tensor.op, Folded) else tensor


def _outside(block: Schedule, description: Description) -> list[object]:
    """What links refer to, and each block has its own of."""
    return [*block.sizes.values(), *description.tensors, *description.subjects]
