"""The handle through which users schedule one stage."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from opsched.dsl.expr import Const
from opsched.dsl.index import Axis, Index
from opsched.dsl.index_map import IndexMap
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.schedule.expressions import subexpressions
from opsched.schedule.stage import Stage
from opsched.vdevice import Instruction

if TYPE_CHECKING:
    from opsched.api.schedule import OpSchedule

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _te_keywords(**ours: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Lets a primitive take TE's names for its arguments too."""

    def decorate(primitive: Callable[..., _R]) -> Callable[..., _R]:
        @wraps(primitive)
        def call(*arguments: object, **keywords: object) -> _R:
            renamed = {ours[word]: keywords.pop(word) for word in ours if word in keywords}
            return primitive(*arguments, **keywords, **renamed)

        return call

    return decorate


def _number(value: object) -> object:
    return value.value if isinstance(value, Const) else value


class StageOperation:
    """What a stage computes now, after any cache, rfactor or layout step. TE calls it `op`."""

    def __init__(self, stage: Stage) -> None:
        self.name, self._stage = stage.id, stage

    @property
    def axis(self) -> tuple[Axis, ...]:
        return self._stage.definition.axes

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self._stage.definition.reduce_axes

    @property
    def scan_axis(self) -> Axis:
        if not self._stage.is_scan:
            raise AttributeError(f"{self.name} is no scan, so it has no scan_axis")
        return self.axis[0]

    @property
    def body(self) -> tuple[Expr, ...]:
        return self._stage.definition.values

    @property
    def subexpressions(self) -> list[Expr]:
        """What `cache_expression` can be given."""
        return subexpressions(self._stage.definition)

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self._stage.reads

    @property
    def num_outputs(self) -> int:
        return len(self._stage.tensors)

    def output(self, position: int) -> Tensor:
        return self._stage.tensors[position]

    def __repr__(self) -> str:
        return f"{self.name}{list(self.axis)} = {', '.join(map(repr, self.body))}"


class OpStage:
    """`s[tensor]`. A primitive that is refused raises `ScheduleError` and changes nothing."""

    def __init__(self, schedule: OpSchedule, symid: str) -> None:
        self.schedule, self.symid = schedule, symid

    @property
    def op(self) -> StageOperation:
        return StageOperation(self.schedule._stage(self.symid))

    @property
    def leaf_iter_vars(self) -> tuple[Axis, ...]:
        """Its loops, outermost first."""
        return self.schedule._stage(self.symid).leaves

    @property
    def all_iter_vars(self) -> tuple[Axis, ...]:
        """Its own axes, and every axis that was made from them."""
        return self.schedule._stage(self.symid).axes

    def _apply(self, primitive: str, *arguments: object, **keywords: object) -> Any:
        given = {key: _number(value) for key, value in keywords.items() if value is not None}
        return self.schedule._apply(primitive, self.symid, *map(_number, arguments), **given)

    @_te_keywords(parent="axis")
    def split(
        self, axis: Axis, factor: Index | int | None = None, nparts: Index | int | None = None
    ) -> tuple[Axis, Axis]:
        """Cuts a loop in two, the inner of `factor` iterations or the outer of `nparts`.

        for i in range(10):   ->   for i.outer in range(3):
                                     for i.inner in range(min(4, 10 - i.outer * 4)):
        """
        outer, inner = self._apply("split", axis, factor=factor, nparts=nparts)
        return outer, inner

    def fuse(self, *axes: Axis) -> Axis:
        """Joins adjacent loops.

        for i in range(4):     ->   for i.j.fused in range(24):
          for j in range(6):
        """
        fused: Axis = self._apply("fuse", *axes)[0]
        return fused

    @_te_keywords(x_parent="x", y_parent="y")
    def tile(
        self, x: Axis, y: Axis, x_factor: Index | int, y_factor: Index | int
    ) -> tuple[Axis, Axis, Axis, Axis]:
        """Splits two loops, and orders and returns x.outer, y.outer, x.inner, y.inner."""
        a, b, c, d = self._apply("tile", x, y, x_factor, y_factor)
        return a, b, c, d

    def reorder(self, *axes: Axis) -> None:
        """Puts these loops in this order, in the places that they hold. Others do not move."""
        self._apply("reorder", *axes)

    @_te_keywords(parent="stage", scope="axis")
    def compute_at(self, stage: OpStage, axis: Axis) -> None:
        """Computes, in each iteration of another stage's loop, just what that iteration reads.

        for i: B[i] = ...      ->   for i.outer:
        for i.outer:                  for i in range(4): B[i] = ...
          for i.inner: C = B          for i.inner: C = B
        """
        self._apply("compute_at", self.schedule._stage(stage), axis)

    def compute_during(self, stage: OpStage, axis: Axis) -> None:
        """Computes all of it, a piece in each iteration of a loop of an earlier stage.

        for i in range(2): A[i] = ...   ->   for i in range(2):
        for k in range(8): W[k] = ...          for k in range(4 * i, 4 * i + 4): W[k] = ...
        B = A and W                            A[i] = ...
                                             B = A and W
        """
        self._apply("compute_during", self.schedule._stage(stage), axis)

    def store_at(self, stage: OpStage, axis: Axis) -> None:
        """Allocates further out than `compute_at`. What consecutive iterations share is kept."""
        self._apply("store_at", self.schedule._stage(stage), axis)

    def compute_inline(self) -> None:
        """Writes the definition into its readers, so that it has no loops and no buffer."""
        self._apply("compute_inline")

    def compute_root(self) -> None:
        """Computes all of it before its readers. This undoes attaching and inlining."""
        self._apply("compute_root")

    @_te_keywords(var="axis")
    def vectorize(self, axis: Axis) -> None:
        """Runs a loop as vectors of the machine's width. It needs a constant upper bound."""
        self._apply("vectorize", axis)

    @_te_keywords(var="axis")
    def unroll(self, axis: Axis) -> None:
        """Writes out a loop's iterations. It needs a constant upper bound."""
        self._apply("unroll", axis)

    @_te_keywords(var="axis")
    def parallel(self, axis: Axis) -> None:
        """Shares a loop among threads. Buffers attached inside it are private to each."""
        self._apply("parallel", axis)

    def distribute(self, axis: Axis) -> None:
        """Gives each iteration to the next of a device's equal units, with that unit's memories.

        for p in range(2):      ->   a = load()
          a = load()                 b0 = scatter(a); b1 = scatter(a)
          b = scatter(a)             mac_0(b0); mac_1(b1)
          mac_0(b)
        """
        self._apply("distribute", axis)

    def set_scope(self, scope: str) -> None:
        """Stores it in one of the target's memories."""
        self._apply("set_scope", scope)

    @_te_keywords(var="axis")
    def pragma(self, axis: Axis, pragma_type: str, pragma_value: object = None) -> None:
        """Runs the loops from here in with whichever instruction of a family fits them."""
        self._apply("pragma", axis, pragma_type, pragma_value=pragma_value)

    @_te_keywords(var="axis", tensor_intrin="instruction")
    def tensorize(self, axis: Axis, instruction: Instruction | str) -> None:
        """Runs the loops from here in with an instruction, given as itself or by its name.

        for j in range(n): C[j] = A[j] + B[j]   ->   add(&C[0], &A[0], &B[0], length=n)
        """
        self._apply("tensorize", axis, instruction)

    @_te_keywords(mapping_function="index_map")
    def transform_layout(
        self, index_map: Callable[..., Any], pad_value: Const | float | None = None
    ) -> tuple[Axis, ...]:
        """Stores element `i...` at `index_map(*i)`, and returns the new axes.

        With `lambda k, j: (j // 16, k, j % 16)`, B[k, j] of shape (K, 40) becomes shape (3, K, 16).
        Places that no element goes to hold `pad_value`, and readers' tiles may compute over them.
        """
        with self.schedule._attempting("transform_layout", self.symid):
            traced = IndexMap.trace(index_map, len(self.op.axis))
        axes: tuple[Axis, ...] = self._apply("transform_layout", traced, pad_value=pad_value)
        return axes

    @_te_keywords(var="axis")
    def prefetch(self, tensor: Tensor | str, axis: Axis, offset: Index | int) -> None:
        """In each iteration of a loop, fetches into the cache what it reads `offset` later."""
        self._apply("prefetch", self.schedule._symid(tensor), axis, offset)

    def double_buffer(self) -> None:
        """Gives it two buffers, and issues its next iteration before this one's readers.

        for k:               ->   B[0] = tile 0
          B = tile k              for k:
          use B                     B[(k + 1) % 2] = tile k + 1
                                    use B[k % 2]
        """
        self._apply("double_buffer")

    def keep_resident(self) -> None:
        """Keeps an on-chip stage there between calls, if it depends on constants alone."""
        self._apply("keep_resident")

    def annotate(self, key: str, value: str | float) -> None:
        """Leaves a note for the target's own lowering passes."""
        self._apply("annotate", key, value)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """The primitives that the target adds."""
        if name.startswith("_"):  # copy and pickle ask before it has a schedule
            raise AttributeError(name)
        return partial(self.schedule._target_primitive(name, "a stage"), self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.schedule.target.primitives]

    def __repr__(self) -> str:
        return f"<stage {self.symid}: {', '.join(axis.name for axis in self.leaf_iter_vars)}>"
