"""A stage: one definition, and the choices made about its loops and its storage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from opsched.dsl.arithmetic import TRUE
from opsched.dsl.index import Axis, Index, Var
from opsched.dsl.index_map import IndexMap
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Definition, Operation, Scatter, Tensor
from opsched.vdevice.instruction import DRAM, Instruction

LoopKind = Literal["serial", "unroll", "vectorize", "parallel", "distribute"]


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    """`parent = outer * inner's extent + inner`. `size` is that extent, or if `parts`, outer's."""

    parent: Axis
    outer: Axis
    inner: Axis
    size: Index
    parts: bool


@dataclass(frozen=True, slots=True, eq=False)
class Fuse:
    """`fused = outer * extent of inner + inner`."""

    outer: Axis
    inner: Axis
    fused: Axis


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """Just inside a loop of a stage. Here and below, `line` is where the user asked for it."""

    stage: str
    axis: Axis
    line: str


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    kind: LoopKind
    line: str


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    """To run a loop and those inside it as instructions.

    `name` is a pragma or an instruction. There are no `candidates` on an unconstrained device.
    """

    primitive: Literal["pragma", "tensorize"]
    name: str
    candidates: tuple[Instruction, ...]
    line: str


@dataclass(frozen=True, slots=True, eq=False)
class Lookahead:
    """A prefetch of what `axis` will read of the tensor `symid` in `offset` iterations."""

    symid: str
    axis: Axis
    offset: Index
    line: str


@dataclass(frozen=True, slots=True, eq=False)
class Operator:
    """A whole-operator instruction that lowering has put in place of several stages.

    The stage's axes are then those outside the instruction, and its values are its inputs, read
    over all their other dimensions. `scopes` are those of its results.
    """

    instruction: Instruction
    arguments: Mapping[Var, Index]
    scopes: tuple[str, ...]
    line: str


@dataclass(frozen=True, eq=False)
class Stage:
    """`tensors` are what other stages' definitions read. `origin` is what users know it by.

    `leaves` are its loops, outermost first, made from the definition's axes by `relations`.
    `valid` is false in the padding of a layout that has no pad value. `aliases` maps axes that
    users hold to those that replaced them.

    A stage at the root may be computed in pieces `during` a loop of another.

    `notes` are for a target's own passes. `layouts` say how instructions need the last dimensions
    of its tensors to be stored.

    A scan has one axis, time, and no values; `updates` are what it runs at each time.
    Its inits and updates have `storage`: they write into the scan's tensors. So has the init of
    a scatter, and the scatter itself.
    """

    id: str
    origin: Operation
    tensors: tuple[Tensor, ...]
    definition: Definition
    leaves: tuple[Axis, ...]
    relations: tuple[Split | Fuse, ...] = ()
    aliases: Mapping[Axis, Axis] = field(default_factory=dict)
    annotations: Mapping[Axis, Annotation] = field(default_factory=dict)
    requests: Mapping[Axis, Request] = field(default_factory=dict)
    prefetches: tuple[Lookahead, ...] = ()
    inlined: bool = False
    compute_site: Site | None = None
    store_site: Site | None = None
    during: Site | None = None
    scope: str = DRAM
    scope_line: str = ""
    double_buffer_line: str | None = None
    valid: Expr = TRUE
    updates: tuple[Tensor, ...] = ()
    storage: tuple[Tensor, ...] = ()
    resident_line: str | None = None
    notes: Mapping[str, object] = field(default_factory=dict)
    operator: Operator | None = None
    layouts: Mapping[Tensor, IndexMap] = field(default_factory=dict)

    @property
    def is_scan(self) -> bool:
        return bool(self.updates)

    @property
    def is_scatter(self) -> bool:
        return self.definition.positions is not None

    @property
    def ordering(self) -> str:
        """Why its reduction loops keep their order, if they do."""
        return "is a scatter" if self.is_scatter else "has an ordered reducer"

    @property
    def roots(self) -> tuple[Axis, ...]:
        return (*self.definition.axes, *self.definition.reduce_axes)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """Roots, and every axis made from them."""
        made = [
            axis
            for relation in self.relations
            for axis in (
                (relation.outer, relation.inner)
                if isinstance(relation, Split)
                else (relation.fused,)
            )
        ]
        return (*self.roots, *made)

    @cached_property
    def reads(self) -> tuple[Tensor, ...]:
        return self.updates or self.definition.reads

    def loops_of(self, axis: Axis) -> list[Axis]:
        """The leaves that an axis has become, outermost first."""
        pieces = {axis}
        for relation in self.relations:
            if isinstance(relation, Split) and relation.parent in pieces:
                pieces |= {relation.outer, relation.inner}
            elif isinstance(relation, Fuse) and pieces & {relation.outer, relation.inner}:
                pieces.add(relation.fused)
        return [leaf for leaf in self.leaves if leaf in pieces]


def plain_stage(symid: str, op: Operation, definition: Definition) -> Stage:
    leaves = op.loops if isinstance(op, Scatter) else (*definition.axes, *definition.reduce_axes)
    return Stage(symid, op, op.outputs, definition, leaves)
