"""A function as a graph of operations, and the one traversal that rewrites it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from opsched.dsl import reducers
from opsched.dsl.arithmetic import const
from opsched.dsl.facts import Facts
from opsched.dsl.node import Expr
from opsched.dsl.rebuilding import rebuilt, redirector, with_own_axes
from opsched.dsl.tensor import Compute, Definition, Operation, Scan, Tensor, operations_of
from opsched.vdevice.device import Processor

Change = Callable[[Compute, Definition], Definition | Operation]
"""Given a compute, and its definition as it reads the rewritten graph: what takes its place."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Every read of a compute is known to be in range. `facts` is what calls check of sizes.

    `successors` gives, for each tensor of the graph that this one was made from, the tensor that
    now stands for it. `groups` are the op-blocks, once they are chosen. In a `strict` graph
    each float operation is rounded on its own. `cpu` is the processor that will run all of it.
    No pass changes the op-blocks that are `sealed`.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    facts: Facts
    successors: Mapping[Tensor, Tensor] = field(default_factory=dict)
    groups: tuple[tuple[Operation, ...], ...] = ()
    strict: bool = False
    cpu: Processor | None = None
    sealed: tuple[tuple[Operation, ...], ...] = ()

    @cached_property
    def operations(self) -> list[Operation]:
        """Producers first, and without those that exist only inside another."""
        every = operations_of(self.outputs, self.inputs)
        inner = {member for op in every for member in op.members}
        return [op for op in every if op not in inner]

    @cached_property
    def readers(self) -> dict[Operation, list[Operation]]:
        found: dict[Operation, list[Operation]] = {op: [] for op in self.operations}
        for op in self.operations:
            for source in dict.fromkeys(tensor.op for tensor in op.outer_inputs):
                found.setdefault(source, []).append(op)
        return found

    @cached_property
    def _results(self) -> frozenset[Operation]:
        return frozenset(tensor.op for tensor in self.outputs)

    @cached_property
    def _sealed(self) -> frozenset[Operation]:
        return frozenset(op for group in self.sealed for op in group)

    @cached_property
    def _computes(self) -> frozenset[Operation]:
        return frozenset(op for op in self.operations if isinstance(op, Compute)) - self._sealed

    def compute_of(self, tensor: object) -> Compute | None:
        """The compute of this graph that gives a tensor, unless it is sealed."""
        op = tensor.op if isinstance(tensor, Tensor) else None
        return op if isinstance(op, Compute) and op in self._computes else None

    def is_output(self, op: Operation) -> bool:
        return op in self._results

    def is_private(self, op: Operation) -> bool:
        """Whether only computes read it, so that a pass may change its shape or its values."""
        return not self.is_output(op) and self._computes.issuperset(self.readers[op])

    def rewritten(
        self,
        change: Change = lambda _, definition: definition,
        planned: Mapping[Compute, Definition] | None = None,
        in_cells: Callable[[Definition], Definition] | None = None,
    ) -> Graph:
        """`planned` has other definitions for some computes, in terms of this graph's tensors.

        The readers of a compute whose shape changes need new indices too. `in_cells` changes the
        definitions inside scans.
        """
        moved: dict[Tensor, Tensor] = {}
        redirect = redirector(moved)
        for op in self.operations:
            if op in self._sealed:
                new = rebuilt(op, moved)
            elif isinstance(op, Compute):
                made = change(op, (planned or {}).get(op, op.definition).map(redirect))
                new = Compute(op.name, made) if isinstance(made, Definition) else made
            else:
                for step in op.cell if in_cells and isinstance(op, Scan) else ():
                    own = Compute(step.name, in_cells(step.definition.map(redirect)))  # type: ignore[misc]
                    moved.update(zip(step.outputs, own.outputs, strict=True))
                new = rebuilt(op, moved)
            if new is not op:
                moved.update(zip(op.outputs, new.outputs, strict=True))
        outputs = tuple(moved.get(tensor, tensor) for tensor in self.outputs)
        after = replace(self, outputs=outputs, successors=moved)
        return replace(after, groups=after.heirs(self.groups), sealed=after.heirs(self.sealed))

    def heirs(self, groups: Iterable[Iterable[Operation]]) -> tuple[tuple[Operation, ...], ...]:
        """What stands here for groups of the graph that this one was made from."""
        firsts = ((op.outputs[0] for op in group) for group in groups)
        return tuple(tuple(self.successors.get(t, t).op for t in group) for group in firsts)


def new_stage(name: str, definition: Definition) -> Tensor:
    """The result of a definition whose axes another stage has too. It gets its own."""
    return Compute(name, with_own_axes(definition)).outputs[0]


def as_sum(reduction: Definition, term: Expr, start: Expr | None = None) -> Definition:
    """The sum of other terms, in their type, over the same points. By default it starts from 0."""
    adding = reducers.sum.combiner([term.dtype], several=False)
    init = (const(0, term.dtype) if start is None else start,)
    return replace(reduction, values=(term,), combiner=adding, init=init)
