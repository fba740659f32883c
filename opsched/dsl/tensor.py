"""Tensors, and the operations that define them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import TRUE, cast, exact_index, operand
from opsched.dsl.expr import Array, Checked, Load, Slot, loads_in
from opsched.dsl.index import ZERO, Axis, Index, Var, product
from opsched.dsl.node import Expr, Operand
from opsched.dsl.printing import show
from opsched.dsl.rewrite import replacer
from opsched.dsl.semantics import Values
from opsched.errors import ShapeError
from opsched.te_names import absent

_serials = itertools.count()


class Tensor(Array, Operand):
    """One result of an operation. Index it, or call it, to read an element."""

    axis, same_as = absent("a tensor", "axis"), absent("a tensor", "same_as")

    def __init__(
        self, op: Operation, value_index: int, name: str, dims: tuple[Index, ...], dtype: str
    ) -> None:
        self.op, self.value_index = op, value_index
        self.name, self.dims, self.dtype = name, dims, dtype

    @property
    def shape(self) -> tuple[int | Index, ...]:
        return tuple(dim.offset if dim.is_constant else dim for dim in self.dims)

    @property
    def bytes(self) -> Index:
        return product(self.dims) * dtypes.byte_size(self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    def __getitem__(self, key: Any) -> Any:
        given = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(given) >= self.ndim:
            return self(*given)
        for position in given:
            operand(position)  # refuses a slice now
        return _Partial(self, given)

    def __call__(self, *given: Any) -> Expr:
        if len(given) != self.ndim:
            raise ShapeError(f"{self!r} takes {self.ndim} indices, and got {len(given)}")
        indices: list[Index] = []
        checks = []
        for dimension, (position, dim) in enumerate(zip(given, self.dims, strict=True)):
            index = exact_index(position)
            if index is None:
                value = operand(position)
                if not isinstance(value, Expr) or not dtypes.is_integer(value.dtype):
                    raise ShapeError(f"index {dimension} of {self.name} is no integer: {position}")
                index = Var("index", 0, dim.high - 1)
                checks.append((index, cast(value, "int64"), dimension))
            indices.append(index)
        read: Expr = Load(self, tuple(indices))
        for var, position, dimension in reversed(checks):
            read = Checked(var, position, self.dims[dimension], read, self.subject(dimension))
        return read

    def not_a_value(self) -> str:
        return f"{super().not_a_value()}\n  try: for whole tensors, an operator such as ops.add"

    def __iter__(self) -> Any:
        raise ShapeError(f"{self!r} is one tensor, not a list of them")

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(show, self.dims))}]"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class _Partial(Operand):
    """The `A[i]` of `A[i][j]`."""

    tensor: Tensor
    given: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[(*self.given, *(key if isinstance(key, tuple) else (key,)))]

    def __repr__(self) -> str:
        return f"{self.tensor.name}{list(self.given)}"


class Operation:
    """What defines tensors. `serial` grows in order of definition, so inputs have lower ones."""

    tag, attrs, same_as = (absent("an operation", name) for name in ("tag", "attrs", "same_as"))

    def __init__(self, name: str, results: Sequence[tuple[tuple[Index, ...], str]]) -> None:
        if not isinstance(name, str) or not name:
            raise ShapeError(f"a name is a string of at least one character, not {name!r}")
        self.name, self.serial = name, next(_serials)
        self.outputs = tuple(
            Tensor(self, n, f"{name}.v{n}" if len(results) > 1 else name, dims, dtype)
            for n, (dims, dtype) in enumerate(results)
        )

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def members(self) -> tuple[Operation, ...]:
        """The operations that exist only inside this one."""
        return ()

    @property
    def outer_inputs(self) -> tuple[Tensor, ...]:
        """What this operation and its members read from outside."""
        members = set(self.members)
        read = (tensor for op in (self, *self.members) for tensor in op.input_tensors)
        return tuple(dict.fromkeys(tensor for tensor in read if tensor.op not in members))

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, position: int) -> Tensor:
        return self.outputs[position]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


class Placeholder(Operation):
    """An argument, or the state of a scan."""


class Constant(Operation):
    def __init__(self, name: str, dims: tuple[Index, ...], dtype: str, array: Values) -> None:
        super().__init__(name, [(dims, dtype)])
        self.array = array


@dataclass(frozen=True, slots=True, eq=False)
class Combiner:
    """How a reduction merges two tuples of values: `results`, in terms of `left` and `right`.

    If it is `ordered`, the points are taken in one at a time, in row-major order of their axes.
    """

    name: str
    left: tuple[Slot, ...]
    right: tuple[Slot, ...]
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    ordered: bool = False

    @property
    def is_sum(self) -> bool:
        return self.results == (self.left[0] + self.right[0],)

    def __call__(self, left: Sequence[Expr], right: Sequence[Expr]) -> tuple[Expr, ...]:
        fill = replacer(dict(zip((*self.left, *self.right), (*left, *right), strict=True)))
        return tuple(map(fill, self.results))


@dataclass(frozen=True, slots=True, eq=False)
class Definition:
    """The elements of a compute, at `axes`.

    With a combiner, each starts as `init` and takes in `values` at every point of `reduce_axes`
    where `where` holds. Without one, it is `values`.

    With `positions`, it is the updates of a scatter: each point of both kinds of axes is combined
    into the element there, and has no `init`. Points that differ in `axes` never share an element.
    Each is an index that is surely in range, or a `Checked` that gives its own variable.
    """

    axes: tuple[Axis, ...]
    values: tuple[Expr, ...]
    combiner: Combiner | None = None
    reduce_axes: tuple[Axis, ...] = ()
    where: Expr = TRUE
    init: tuple[Expr, ...] = ()
    positions: tuple[Expr, ...] | None = None

    @property
    def dims(self) -> tuple[Index, ...]:
        return tuple(axis.extent for axis in self.axes)

    @property
    def ordered(self) -> bool:
        return self.combiner is not None and self.combiner.ordered

    @property
    def is_sum(self) -> bool:
        """Whether it is a sum that may be taken in any order."""
        return self.combiner is not None and self.combiner.is_sum and not self.ordered

    @property
    def is_plain_sum(self) -> bool:
        """The same, from zero."""
        return self.combiner is not None and self.is_sum and self.init == self.combiner.identity

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.init, self.where, *self.terms)

    @property
    def terms(self) -> tuple[Expr, ...]:
        """What is evaluated at each point where `where` holds."""
        return (*self.values, *(self.positions or ()))

    @property
    def reads(self) -> tuple[Tensor, ...]:
        return tensors_in(self.expressions)

    def map(self, change: Callable[[Expr], Expr]) -> Definition:
        values, init = tuple(map(change, self.values)), tuple(map(change, self.init))
        positions = self.positions and tuple(map(change, self.positions))
        return replace(
            self, values=values, where=change(self.where), init=init, positions=positions
        )


def tensors_in(expressions: Iterable[Expr]) -> tuple[Tensor, ...]:
    sources = dict.fromkeys(load.source for load in loads_in(*expressions))
    return tuple(source for source in sources if isinstance(source, Tensor))


class Defined(Operation):
    """An operation with loops of its own."""

    definition: Definition

    @property
    def axis(self) -> tuple[Axis, ...]:
        return self.definition.axes

    @property
    def reduce_axis(self) -> tuple[Axis, ...]:
        return self.definition.reduce_axes

    @property
    def body(self) -> tuple[Expr, ...]:
        return self.definition.values


class Compute(Defined):
    def __init__(self, name: str, definition: Definition) -> None:
        super().__init__(name, [(definition.dims, value.dtype) for value in definition.values])
        self.definition = definition

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.definition.reads


def copy_of(tensor: Tensor, name: str) -> Compute:
    axes = tuple(Axis(f"ax{n}", ZERO, dim) for n, dim in enumerate(tensor.dims))
    return Compute(name, Definition(axes, (Load(tensor, axes),)))


class Scatter(Defined):
    """`init`, after the updates of `definition`. `loops` are all its axes, as they were written."""

    def __init__(
        self, name: str, init: Tensor, definition: Definition, loops: tuple[Axis, ...]
    ) -> None:
        super().__init__(name, [(init.dims, init.dtype)])
        self.init, self.definition, self.loops = init, definition, loops

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return (self.init, *self.definition.reads)


class Scan(Operation):
    """Each result starts with the rows of its `init`; row t after them is row t of its `update`.

    `cell` lists the computes that depend on a `state`, which stands for the result's earlier rows.
    They all run over time on their first axis.
    """

    def __init__(
        self,
        name: str,
        scan_axis: Axis,
        init: tuple[Tensor, ...],
        update: tuple[Tensor, ...],
        state: tuple[Tensor, ...],
        cell: tuple[Compute, ...],
    ) -> None:
        super().__init__(name, [(tensor.dims, tensor.dtype) for tensor in state])
        self.scan_axis, self.cell = scan_axis, cell
        self.init, self.update, self.state = init, update, state

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return (*self.init, *self.update)

    @property
    def members(self) -> tuple[Operation, ...]:
        return (*(state.op for state in self.state), *self.cell)


PythonFunction = Callable[[list[Values], list[Values]], object]


@dataclass(frozen=True, slots=True)
class CFunction:
    """A C function `void name(const T *input..., T *output..., int64_t size...)` in `source`.

    `reference` is the same job in Python, for `dsl.evaluate`.
    """

    name: str
    source: str
    reference: PythonFunction | None = None


class Extern(Operation):
    def __init__(
        self,
        name: str,
        results: Sequence[tuple[tuple[Index, ...], str]],
        inputs: tuple[Tensor, ...],
        function: CFunction | PythonFunction,
        sizes: tuple[Index, ...],
    ) -> None:
        super().__init__(name, results)
        self.inputs, self.function, self.sizes = inputs, function, sizes

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return self.inputs


class StopFusion(Operation):
    """Another name for `source`, whose readers are scheduled apart from it."""

    def __init__(self, source: Tensor) -> None:
        super().__init__(source.name, [(source.dims, source.dtype)])
        self.source = source

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return (self.source,)


def operations_of(
    outputs: Iterable[Tensor], inputs: Iterable[Tensor] = (), *, since: int = 0
) -> list[Operation]:
    """Every operation between inputs and outputs, in order of definition.

    Inputs' are left out, and so are those with a serial below `since`.
    """
    given = set(inputs)
    found: set[Operation] = set()
    pending = list(outputs)
    while pending:
        tensor = pending.pop()
        if tensor not in given and tensor.op not in found and tensor.op.serial >= since:
            found.add(tensor.op)
            pending += tensor.op.input_tensors
    return sorted(found, key=lambda op: op.serial)
