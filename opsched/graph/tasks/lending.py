"""Cutting equal op-blocks into operators once, and lending the kernels to each of them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from opsched.dsl.tensor import Tensor
from opsched.graph.fingerprint import Description, describe_schedule
from opsched.graph.links import apart, read_links, renaming, subjects_of, write_links
from opsched.graph.sharing import may_share
from opsched.graph.tasks.operators import Operator
from opsched.lower.inspection import noting_answers
from opsched.lower.ir import Kernel, Likeness
from opsched.schedule.state import Schedule

Cut = Callable[[Schedule], Sequence[Operator]]


@dataclass(frozen=True, slots=True, eq=False)
class _Loan:
    """The `links` give the `tensors`. There are none if a check's words are the lender's alone."""

    model: Description
    operators: Sequence[Operator]
    tensors: Sequence[Tensor]
    links: bytes | None


_made: WeakKeyDictionary[Schedule, dict[Hashable, _Loan]] = WeakKeyDictionary()


class Lender:
    """For the blocks of one function on an accelerator. The first of each kind is lowered."""

    def __init__(self) -> None:
        self._loans: dict[Hashable, _Loan] = {}

    def operators(self, block: Schedule, way: Hashable, cut: Cut) -> Sequence[Operator]:
        """What `cut` gives for a block. `way` has all else that this depends on."""
        if not may_share(block):
            return cut(block)
        own = describe_schedule(block)
        if (loan := self._loans.get(key := (own.digest, block.device, way))) is None:
            made = _made.setdefault(block, {})
            if way not in made:
                made[way] = _loan(block, own, cut)
            self._loans[key] = made[way]
            return made[way].operators
        return _borrowed(loan, block, own) or cut(block)


def _loan(block: Schedule, model: Description, cut: Cut) -> _Loan:
    with noting_answers() as answers:
        operators = cut(apart(block, model))
    kernels = [_kernel(operator) for operator in operators]
    tensors = list(dict.fromkeys(tensor for kernel in kernels for tensor in kernel.arguments))
    checks = model.subjects or any(map(subjects_of, kernels))
    links = None if checks else write_links(block, model, tensors, (), answers)
    own = [replace(k, like=Likeness(k, str)) for k in kernels]
    operators = [replace(one, step=kernel) for one, kernel in zip(operators, own, strict=True)]
    return _Loan(model, operators, tensors, links)


def _borrowed(loan: _Loan, block: Schedule, own: Description) -> list[Operator] | None:
    renamed = renaming(loan.model, own)
    if loan.links is None or (found := read_links(loan.links, block, own, renamed)) is None:
        return None
    moved = dict(zip(loan.tensors, found[0], strict=True))

    def borrowed(operator: Operator) -> Operator:
        kernel = _kernel(operator)
        step = replace(
            kernel,
            name=renamed(kernel.name),
            arguments={moved[tensor]: buffer for tensor, buffer in kernel.arguments.items()},
            like=Likeness(kernel.origin, renamed),
        )
        made = tuple(moved[tensor] for tensor in operator.made)
        footprints = operator.footprints and operator.footprints.moved(moved)
        return replace(operator, step=step, made=made, footprints=footprints, _boxes={})

    return list(map(borrowed, loan.operators))


def _kernel(operator: Operator) -> Kernel:
    assert isinstance(operator.step, Kernel)
    return operator.step
