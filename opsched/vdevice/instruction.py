"""The one record of an instruction, which the compiler, the driver and the simulator all read."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from opsched.dsl.conditions import implied
from opsched.dsl.define import to_index
from opsched.dsl.dtypes import byte_size
from opsched.dsl.expr import Load, loads_in, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import Derived, Index, Size, Var, as_index, dense_strides, in_order, total
from opsched.dsl.index_map import IndexMap
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Compute, Definition, Tensor
from opsched.errors import RefusalError, ShapeError
from opsched.vdevice.checks import (
    check_distinct,
    check_integer,
    check_items,
    check_name,
    check_type,
)
from opsched.vdevice.encoding import AnyWord, CCall, Driver, Encoding, Fence, Poll, Word, Write
from opsched.vdevice.stages import Stage, stages_of

DRAM = "global"
"""The scope of the host's memory."""


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of an instruction's meaning, and where it may lie.

    `layout` maps an element's indices to those at which it is stored. `strides` count elements of
    the stored dimensions, and are dense by default; a `dsl.var` among them becomes a parameter.
    `align` is in bytes. `address` is the byte address of the first element, for encodings to use.
    """

    tensor: Tensor
    memory: str | Sequence[str] = DRAM
    _: KW_ONLY
    strides: Sequence[Index | int] | None = None
    align: int = 1
    layout: Callable[..., Any] | None = None
    address: Var = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.tensor, Tensor):
            raise ShapeError(f"an operand is a tensor, not {self.tensor!r}")
        check_integer(self.align, f"the align of operand {self.name}", 1)
        if not self.memories:
            raise ShapeError(f"operand {self.name} needs a memory")
        rank = len(self.dims)
        if self.strides is not None and len(self.strides) != rank:
            raise ShapeError(f"{self.tensor!r} needs {rank} strides: {self.strides}")
        object.__setattr__(self, "address", Var(self.tensor.name, 0))

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def memories(self) -> tuple[str, ...]:
        return (self.memory,) if isinstance(self.memory, str) else tuple(self.memory)

    @cached_property
    def alignment(self) -> int:
        """What its address is a multiple of: `align`, and the size of an element."""
        return math.lcm(self.align, byte_size(self.tensor.dtype))

    @cached_property
    def index_map(self) -> IndexMap | None:
        """The layout, if it has one."""
        if self.layout is None or isinstance(self.layout, IndexMap):
            return self.layout
        if not callable(self.layout):
            raise ShapeError(f"the layout of operand {self.name} is no function: {self.layout!r}")
        return IndexMap.trace(self.layout, self.tensor.ndim)

    @cached_property
    def dims(self) -> tuple[Index, ...]:
        """The shape in which it is stored."""
        try:
            if self.index_map is None:
                return self.tensor.dims
            self.index_map.inverse(self.tensor.dims, self.index_map.targets, Facts())
            return self.index_map.shape(self.tensor.dims, Facts())
        except RefusalError as refusal:
            raise ShapeError(f"the layout of operand {self.name}: {refusal.args[0]}") from None

    def offset(self, indices: Sequence[Index]) -> Index:
        """How many elements after its address the one with these logical indices lies."""
        stored = indices if self.index_map is None else self.index_map(indices)
        return total(index * step for index, step in zip(stored, self.steps, strict=True))

    @cached_property
    def steps(self) -> tuple[Index, ...]:
        """The strides, given or dense."""
        if self.strides is None:
            return dense_strides(self.dims)
        return tuple(to_index(stride, f"a stride of {self.name}") for stride in self.strides)


@dataclass(frozen=True, eq=False)
class Instruction:
    """An instruction that writes `result`, a compute over the placeholders in `inputs`.

    The symbolic sizes in the meaning and the strides are its parameters, within their `min` and
    `max`. `requires` lists further conditions on them. `cycles` and `energy_pj` are formulas of
    them. `family` is the pragma that may choose this instruction. `routes`, if given, lists the
    only combinations of memories allowed, each as (inputs' memories..., result's memory).

    A reduction adds to what the result already holds, unless `overwrites`. Its `reset` starts the
    sum: an instruction that fills the result, or the same reduction with `overwrites`. An operator
    (see `is_operator`) always overwrites its results.

    Its results are ready `latency` cycles after its unit is free again. With `keeps=(base, name)`
    it is `base`, except that the input of that name is the one that the last `base` used. It may
    then leave out `result` and `inputs`. `epilogue` has constant words that follow its encoding and
    change no value, such as the write that clears an interrupt.
    """

    name: str
    result: Operand | Tensor | Sequence[Operand | Tensor] = ()
    inputs: Sequence[Operand | Tensor] = ()
    _: KW_ONLY
    encoding: Encoding | None = None
    family: str | None = None
    unit: str | None = None
    cycles: Expr | int = 1
    latency: Expr | int = 0
    energy_pj: Expr | float = 0.0
    requires: Sequence[Expr] = ()
    routes: Sequence[Sequence[str]] | None = None
    overwrites: bool = False
    reset: Instruction | None = None
    keeps: tuple[Instruction, str] | None = None
    epilogue: Sequence[AnyWord] = ()

    def __post_init__(self) -> None:
        check_name(self.name, "an instruction")
        check_items(self.inputs, f"the inputs of instruction {self.name}", Operand, Tensor)
        self._inherit()
        self._check_results()
        if len({operand.tensor for operand in self.operands}) < len(self.operands):
            raise ShapeError(f"instruction {self.name}: a tensor is listed twice")
        given = {operand.tensor for operand in self.sources}
        made = {tensor for tensors, _ in self.stages for tensor in tensors}
        read = {tensor for _, definition in self.stages for tensor in definition.reads} - made
        for tensor in sorted(given ^ read, key=lambda tensor: tensor.op.serial):
            problem = "is not among its inputs" if tensor in read else "is an input it never reads"
            raise ShapeError(f"instruction {self.name}: {tensor.name} {problem}")
        self._check_formulas()
        self._check_encoding()
        self._check_keeps()
        self._check_reset()
        for route in self.routes or ():
            ends = (*self.sources, *self.results)
            pairs = zip(route, ends, strict=False)
            if len(route) != len(ends) or any(name not in end.memories for name, end in pairs):
                raise ShapeError(
                    f"instruction {self.name}: the route {route!r} must name one of the memories "
                    f"of each of {', '.join(end.name for end in ends)}"
                )

    def _inherit(self) -> None:
        match self.keeps:
            case None:
                return
            case (Instruction() as base, str()):
                if isinstance(self.result, Sequence) and not self.result:
                    inherited = {
                        "result": base.results,
                        "inputs": base.sources,
                        "overwrites": base.overwrites,
                        "requires": (*base.requires, *self.requires),
                        "routes": self.routes or base.routes,
                        "unit": self.unit or base.unit,
                    }
                    for name, value in inherited.items():
                        object.__setattr__(self, name, value)
            case _:
                raise ShapeError(f"instruction {self.name}: keeps is (an instruction, a name)")

    def _check_results(self) -> None:
        if not isinstance(self.result, Operand | Tensor):
            check_items(self.result, f"the result of instruction {self.name}", Operand, Tensor)
        if not self.results or not all(isinstance(r.tensor.op, Compute) for r in self.results):
            raise ShapeError(f"instruction {self.name}: its result must be a compute")

    def _check_keeps(self) -> None:
        if self.keeps is None:
            return
        base, name = self.keeps
        ours, theirs = (
            ([id(o.tensor) for o in item.operands], set(item.parameters), item.overwrites)
            for item in (self, base)
        )
        if base.keeps or ours != theirs:
            raise ShapeError(
                f"instruction {self.name} must have the meaning and operands of {base.name}, "
                "which may keep nothing itself\n  try: leave out its result and inputs"
            )
        if [operand.name for operand in self.sources].count(name) != 1:
            names = ", ".join(operand.name for operand in self.sources)
            raise ShapeError(f"instruction {self.name} keeps {name!r}, but its inputs are {names}")

    def _check_reset(self) -> None:
        if self.reset is None:
            return
        check_type(self.reset, f"the reset of instruction {self.name}", Instruction)
        if self.reset.accumulates:
            raise ShapeError(
                f"instruction {self.name}: its reset, {self.reset.name}, adds to the result too\n"
                f"  try: overwrites=True on {self.reset.name}"
            )

    def _check_formulas(self) -> None:
        if self.delay.high < 0:
            raise ShapeError(f"instruction {self.name}: its latency is negative: {self.latency}")
        if self.duration.high < 0:
            raise ShapeError(f"instruction {self.name}: its cycles are negative: {self.cycles}")
        if not isinstance(self.energy_pj, Expr | int | float):
            raise ShapeError(f"instruction {self.name}: energy_pj is no number: {self.energy_pj!r}")
        check_items(self.requires, f"the requires of instruction {self.name}", Expr)
        for formula in (self.cycles, self.latency, self.energy_pj, *self.requires):
            if isinstance(formula, Expr) and (
                formula.vars - {*self.parameters} or loads_in(formula)
            ):
                raise ShapeError(f"instruction {self.name}: {formula} may use only its parameters")

    def _check_encoding(self) -> None:
        check_items(self.epilogue, f"the epilogue of instruction {self.name}", Word, Write)
        if self.epilogue and not isinstance(self.encoding, Sequence):
            raise ShapeError(f"instruction {self.name} has an epilogue, and no words before it")
        if self.encoding is None or isinstance(self.encoding, CCall):
            return
        if isinstance(self.encoding, Driver):
            names = [var.name for var in self.variables]
            check_distinct(names, f"operands and parameters of instruction {self.name}")
            try:
                inspect.signature(self.encoding.function).bind(None, **dict.fromkeys(names))
            except TypeError as problem:
                raise ShapeError(
                    f"the driver of {self.name} must take (d, {', '.join(names)}): {problem}"
                ) from None
            return
        role = f"the encoding of instruction {self.name}"
        check_items(self.encoding, role, Word, Write, Fence, Poll)
        if not self.words or self.words[-1].register is not None:
            raise ShapeError(f"instruction {self.name}: its last word must be one with no register")
        for word in self.words:
            for item in (*word.rs1, *word.rs2):
                if not as_index(item.value).vars <= set(self.variables):
                    raise ShapeError(
                        f"instruction {self.name}: the field {item.value} may use only its "
                        "parameters and its operands' addresses"
                    )

    @property
    def duration(self) -> Index:
        """`cycles`, as an index."""
        return to_index(self.cycles, f"the cycles of instruction {self.name}")

    @property
    def delay(self) -> Index:
        """`latency`, as an index."""
        return to_index(self.latency, f"the latency of instruction {self.name}")

    @property
    def words(self) -> tuple[AnyWord, ...]:
        """The words and writes of its encoding, if it has any."""
        items = self.encoding if isinstance(self.encoding, Sequence) else ()
        return tuple(item for item in items if isinstance(item, AnyWord))

    @cached_property
    def results(self) -> tuple[Operand, ...]:
        return _operands(self.result if isinstance(self.result, Sequence) else [self.result])

    @cached_property
    def sources(self) -> tuple[Operand, ...]:
        """The inputs, as operands."""
        return _operands(self.inputs)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """The results, then the inputs."""
        return (*self.results, *self.sources)

    @cached_property
    def kept(self) -> Operand | None:
        """The input that `keeps` names."""
        return next((o for o in self.sources if self.keeps and o.name == self.keeps[1]), None)

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The meaning: the tensors and the definition of each result and each reduction."""
        return stages_of([o.tensor for o in self.results], [o.tensor for o in self.sources])

    def nodes(self) -> Iterator[Expr]:
        """Each subexpression of the meaning."""
        return walk(*(part for _, meaning in self.stages for part in meaning.expressions))

    @property
    def claims(self) -> list[Index]:
        """What `requires` shows to be at least 0."""
        return [claim for condition in self.requires for claim in implied(condition)]

    @property
    def multiples(self) -> dict[Var, int]:
        """The parameters that `requires` makes multiples of a number."""
        found: dict[Var, int] = {}
        for claim in self.claims:
            match -claim:
                case Derived("mod", (Var() as var, divisor)) if divisor.is_constant:
                    found[var] = math.lcm(found.get(var, 1), divisor.offset)
        return found

    @cached_property
    def is_operator(self) -> bool:
        """Whether it stands for whole stages, and not for the inner loops of one."""
        return (
            sum(len(tensors) for tensors, _ in self.stages) > 1
            or any(operand.layout is not None for operand in self.operands)
            or isinstance(self.encoding, Driver)
        )

    @property
    def definition(self) -> Definition:
        """The meaning of one that is no operator."""
        assert not self.is_operator
        return self.stages[0][1]

    @cached_property
    def accumulates(self) -> bool:
        """Whether it reads its result as well as writing it."""
        return not (self.is_operator or self.overwrites or self.definition.combiner is None)

    @cached_property
    def effect(self) -> Definition:
        """What the result holds afterwards: the meaning, from its old value if it accumulates."""
        if not self.accumulates:
            return self.definition
        return replace(self.definition, init=(Load(self.operands[0].tensor, self.definition.axes),))

    @property
    def variables(self) -> tuple[Var, ...]:
        """All that its words must carry: the operands' addresses, then the parameters."""
        return (*(operand.address for operand in self.operands), *self.parameters)

    @cached_property
    def parameters(self) -> tuple[Var, ...]:
        """In the order in which they were made."""
        parts: list[Expr] = []
        for _, meaning in self.stages:
            parts += [*meaning.expressions, *meaning.dims]
            for axis in meaning.reduce_axes:
                parts += [axis.start, axis.extent]
        for operand in self.operands:
            parts += [*operand.tensor.dims, *operand.steps]
            parts += operand.index_map.targets if operand.index_map else ()
        found = {var for part in parts for var in part.vars if isinstance(var, Size)}
        return tuple(in_order(found))

    def __repr__(self) -> str:
        return f"Instruction({self.name})"


def _operands(listed: Sequence[Operand | Tensor]) -> tuple[Operand, ...]:
    return tuple(item if isinstance(item, Operand) else Operand(item) for item in listed)
