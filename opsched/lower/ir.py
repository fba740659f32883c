"""The loop IR, and the one traversal over it. Its expressions are the DSL's, on buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from opsched.dsl import dtypes
from opsched.dsl.arithmetic import FALSE, TRUE
from opsched.dsl.conditions import implied
from opsched.dsl.dtypes import ALIGNMENT
from opsched.dsl.expr import Array, Checked, Load, loads_in, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Index, Size, Var
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.schedule.stage import LoopKind, Request
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import DRAM, Instruction

RESIDENT = Size("resident", 0, 1)
"""1 if the device still holds what the last call left there for this one."""

REGISTER = "register"
"""The scope of a buffer that is one C variable: a scalar, or a vector of `dims[0]` lanes."""


@dataclass(frozen=True, eq=False)
class Buffer(Array):
    """Row-major storage. `dims` may vary with enclosing loops; `capacity` elements always suffice.

    It starts on a multiple of `align` bytes. `copies` is 2 for a double buffer. `remedy` is
    how to make it smaller, for capacity errors, and `line` is where the user chose its scope.
    """

    name: str
    dtype: str
    dims: tuple[Index, ...]
    capacity: Index
    scope: str
    align: int = ALIGNMENT
    copies: int = 1
    remedy: str = ""
    resident: bool = False
    line: str = ""

    @property
    def bytes(self) -> Index:
        return self.capacity * (self.copies * dtypes.byte_size(self.dtype))


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """`line` is where the user chose its kind.

    A loop that only names a value may have `known`, which are non-negative inside it. Proofs then
    go by those, and not by the value's formula.
    """

    var: Var
    start: Index
    stop: Index
    body: Body
    kind: LoopKind = "serial"
    reduces: bool = False
    line: str = ""
    known: tuple[Index, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True, eq=False)
class Check:
    """`body` with `var` set to `position`, which must lie in [0, `extent`).

    Where it does not, the call fails with a message about `subject` and `body` does not run.
    """

    var: Var
    position: Expr
    extent: Index
    body: Body
    subject: str


@dataclass(frozen=True, slots=True, eq=False)
class Allocate:
    buffers: tuple[Buffer, ...]
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Produce:
    """The work of one stage at one place. `ahead` is the line that double-buffers it, if any."""

    stage: str
    body: Body
    ahead: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Marked:
    """Loops that a pragma or `tensorize` asks to replace by instructions.

    Around a reduction's initial value it has `initial` set. Around its update, `first` holds when
    no earlier update has run, if that can be told. If it is `ordered`, its updates keep
    their order.
    """

    request: Request
    stage: str
    axis: str
    body: Body
    initial: bool = False
    first: Expr | None = None
    ordered: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Host:
    """Work of an accelerator's host, which stores or reduces `elements` scalars."""

    elements: Index
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    """Evaluates all values, then writes them. With a `lane`, for all its values at once."""

    targets: tuple[Load, ...]
    values: tuple[Expr, ...]
    lane: Var | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Call:
    """An instruction, with the first element of each operand and a value for each parameter.

    For traces it has the user's `line`, and the name and value of each loop around it.
    """

    instruction: Instruction
    operands: tuple[Load, ...]
    arguments: tuple[Index, ...]
    stage: str
    line: str = ""
    iteration: tuple[tuple[str, Index], ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Prefetch:
    """A hint, which may point outside its buffer."""

    element: Load


@dataclass(frozen=True, slots=True, eq=False)
class Fence:
    """Waits until the accelerator is idle."""


@dataclass(frozen=True, slots=True, eq=False)
class Ticket:
    """For each copy of a buffer, which token from `units[0]` to `units[1]` follows its last use."""

    name: str
    units: tuple[str, str]
    copies: int


@dataclass(frozen=True, slots=True, eq=False)
class Take:
    """Sets a ticket to the next token between its units."""

    ticket: Ticket
    copy: Index


@dataclass(frozen=True, slots=True, eq=False)
class Release:
    """Pushes the token of the last ticket, if it is still due. A `carried` one rides on the next
    call, and so comes before it."""

    units: tuple[str, str]
    carried: bool


@dataclass(frozen=True, slots=True, eq=False)
class Acquire:
    """Pops tokens up to those of some tickets. If `carried`, the next call pops the last itself."""

    units: tuple[str, str]
    tickets: tuple[tuple[Ticket, Index], ...]
    carried: bool


Nested = For | If | Check | Allocate | Produce | Marked | Host
Stmt = Nested | Store | Call | Prefetch | Fence | Take | Release | Acquire
_NESTED = frozenset(get_args(Nested))
Body = tuple[Stmt, ...]
Visitor = Callable[[Stmt, Facts], Iterable[Stmt]]
"""Gives the statements that replace one, told what is known there."""

Box = tuple[tuple[int, int], ...]
"""The least and the greatest index in each dimension of a tensor."""


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """One op-block as loops, for the vPE with the number `vpe`.

    `arguments` gives the buffer of each tensor that lives outside the kernel. Once memory is
    planned, `offsets` has each allocated buffer's place in bytes: in its on-chip memory, in the
    `shared` bytes of workspace, or, if it is `private`, in the `per_thread` bytes that follow for
    each thread. Buffers with no offset are on the stack.

    `notes` has what `annotate` left on each stage. `reserved` has the bytes at the end of each
    memory that hold the function's resident buffers, whose offsets are given from the start.

    A task is `cut_from` a kernel whose C it calls, with its own values for the loop `bounds` that
    this takes. It touches only the `boxes` of those arguments that have one. A kernel that was
    lowered for an equal block is `like` that block's, and shares its C.
    """

    name: str
    device: VDevice
    facts: Facts
    arguments: Mapping[Tensor, Buffer]
    body: Body
    offsets: Mapping[Buffer, Index] = field(default_factory=dict)
    private: frozenset[Buffer] = frozenset()
    shared: Index = ZERO
    per_thread: Index = ZERO
    notes: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    reserved: Mapping[str, int] = field(default_factory=dict)
    vpe: int = 0
    bounds: Mapping[Var, int] = field(default_factory=dict)
    boxes: Mapping[Tensor, Box] = field(default_factory=dict)
    cut_from: Kernel | None = None
    like: Likeness | None = None

    @property
    def whole(self) -> Kernel:
        return self.cut_from or self

    @property
    def origin(self) -> Kernel:
        """The same for all that share their C."""
        return self.like.original if self.like else self.whole


@dataclass(frozen=True, slots=True, eq=False)
class Likeness:
    """`renamed` gives a kernel's own name for a stage or a buffer of the `original`."""

    original: Kernel
    renamed: Callable[[str], str]


def buffer_of(load: Load) -> Buffer:
    assert isinstance(load.source, Buffer)
    return load.source


def memory_of(load: Load, device: VDevice) -> str:
    """Every scope that is not on chip is in DRAM."""
    scope = buffer_of(load).scope
    return scope if scope in device.memories else DRAM


def bodies(stmt: Stmt) -> tuple[Body, ...]:
    if type(stmt) not in _NESTED:
        return ()
    return (stmt.body, stmt.otherwise) if type(stmt) is If else (stmt.body,)  # type: ignore[union-attr]


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement in program order, each before those inside it."""
    pending = list(body)[::-1]
    while pending:
        stmt = pending.pop()
        yield stmt
        if type(stmt) in _NESTED:
            for inner in reversed(bodies(stmt)):
                pending += reversed(inner)


def facts_inside(stmt: Stmt, facts: Facts) -> tuple[Facts, ...]:
    """What is known in each of a statement's bodies."""
    if isinstance(stmt, For):
        if stmt.known:
            return (facts.assume(*stmt.known),)
        return (facts.within(stmt.var, stmt.start, stmt.stop),)
    if isinstance(stmt, Check):
        return (facts.within(stmt.var, ZERO, stmt.extent),)
    if isinstance(stmt, If):
        return tuple(facts.assume(*implied(stmt.condition, truth)) for truth in (True, False))
    return (facts,) * len(bodies(stmt))


def with_bodies(stmt: Stmt, new: Iterable[Body]) -> Stmt:
    """The common statements are made by hand, since `replace` takes several times as long."""
    if type(stmt) not in _NESTED:
        return stmt
    if isinstance(stmt, If):
        return If(stmt.condition, *new)
    (body,) = new
    if isinstance(stmt, For):
        return with_range(stmt, stmt.start, stmt.stop, body)
    if isinstance(stmt, Produce):
        return Produce(stmt.stage, body, stmt.ahead)
    if isinstance(stmt, Allocate):
        return Allocate(stmt.buffers, body)
    assert isinstance(stmt, Nested)
    return replace(stmt, body=body)


def naming(var: Var, value: Index, loop: For, body: Body) -> For:
    """A loop that runs once, with `var` at a value which is in the range of another loop."""
    known = (var - loop.start, loop.stop - 1 - var, loop.stop - 1 - loop.start)
    return For(var, value, value + 1, body, known=known)


def with_range(loop: For, start: Index, stop: Index, body: Body) -> For:
    return For(loop.var, start, stop, body, loop.kind, loop.reduces, loop.line, loop.known)


def nested(loops: Sequence[For], body: Body) -> Body:
    """A body inside these loops, in place of their own."""
    for loop in reversed(loops):
        body = (with_range(loop, loop.start, loop.stop, body),)
    return body


def when(condition: Expr, body: Body) -> Body:
    return body if condition is TRUE else () if condition is FALSE else (If(condition, body),)


def each(body: Iterable[Stmt], change: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """A body with each statement replaced by those that `change` gives for it."""
    return tuple([new for stmt in body for new in change(stmt)])


def descend(stmt: Stmt, change: Callable[[Stmt], Iterable[Stmt]]) -> Stmt:
    """A statement with `change` applied to the statements directly inside it."""
    if type(stmt) not in _NESTED:
        return stmt
    return with_bodies(stmt, [each(body, change) for body in bodies(stmt)])


def descend_knowing(stmt: Stmt, facts: Facts, change: Visitor) -> Stmt:
    """Like `descend`, and `change` is told what is known at each statement."""
    if type(stmt) not in _NESTED:
        return stmt
    pairs = zip(bodies(stmt), facts_inside(stmt, facts), strict=True)
    return with_bodies(stmt, [each_knowing(body, known, change) for body, known in pairs])


def each_knowing(body: Iterable[Stmt], facts: Facts, change: Visitor) -> Body:
    return tuple([new for stmt in body for new in change(stmt, facts)])


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """A statement's own expressions, without those of statements inside it."""
    match stmt:
        case For():
            return stmt.start, stmt.stop
        case If():
            return (stmt.condition,)
        case Check():
            return stmt.position, stmt.extent
        case Store():
            return *stmt.targets, *stmt.values
        case Call():
            return *stmt.operands, *stmt.arguments, *[value for _, value in stmt.iteration]
        case Prefetch():
            return (stmt.element,)
        case Host():
            return (stmt.elements,)
        case Take():
            return (stmt.copy,)
        case Acquire():
            return tuple(copy for _, copy in stmt.tickets)
        case Marked() if stmt.first is not None:
            return (stmt.first,)
    return ()


def with_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    """A statement with its own expressions changed. An index stays one, and so does a target."""

    def index(expr: Index) -> Index:
        new = change(expr)
        assert isinstance(new, Index)
        return new

    def load(expr: Load) -> Load:
        new = change(expr)
        assert isinstance(new, Load)
        return new

    match stmt:
        case For():
            stmt = replace(stmt, known=tuple(map(index, stmt.known))) if stmt.known else stmt
            return with_range(stmt, index(stmt.start), index(stmt.stop), stmt.body)
        case If():
            return If(change(stmt.condition), stmt.body, stmt.otherwise)
        case Check():
            return replace(stmt, position=change(stmt.position), extent=index(stmt.extent))
        case Store():
            return Store(tuple(map(load, stmt.targets)), tuple(map(change, stmt.values)), stmt.lane)
        case Call():
            operands, arguments = tuple(map(load, stmt.operands)), tuple(map(index, stmt.arguments))
            iteration = tuple([(name, index(value)) for name, value in stmt.iteration])
            return Call(stmt.instruction, operands, arguments, stmt.stage, stmt.line, iteration)
        case Prefetch():
            return Prefetch(load(stmt.element))
        case Host():
            return Host(index(stmt.elements), stmt.body)
        case Take():
            return Take(stmt.ticket, index(stmt.copy))
        case Acquire():
            return replace(stmt, tickets=tuple((t, index(copy)) for t, copy in stmt.tickets))
        case Marked() if stmt.first is not None:
            return replace(stmt, first=change(stmt.first))
    return stmt


def map_expressions(body: Iterable[Stmt], change: Callable[[Expr], Expr]) -> Body:
    """A body with every expression in it changed."""

    def visit(stmt: Stmt) -> Body:
        return (descend(with_expressions(stmt, change), visit),)

    return each(body, visit)


def written(stmt: Stmt) -> tuple[Load, ...]:
    """The elements, or first elements, that a statement itself writes."""
    if isinstance(stmt, Store):
        return stmt.targets
    return stmt.operands[: len(stmt.instruction.results)] if isinstance(stmt, Call) else ()


def read(stmt: Stmt) -> list[Load]:
    """The elements, or first elements, that a statement itself reads."""
    if isinstance(stmt, Call):
        skipped = 0 if stmt.instruction.accumulates else len(stmt.instruction.results)
        return list(stmt.operands[skipped:])
    if isinstance(stmt, For | Allocate | Produce | Prefetch):
        return []
    return loads_in(*(stmt.values if isinstance(stmt, Store) else expressions(stmt)))


def buffers_written(body: Iterable[Stmt]) -> set[Buffer]:
    return {buffer_of(load) for stmt in statements(body) for load in written(stmt)}


def buffers_read(body: Iterable[Stmt]) -> set[Buffer]:
    return {buffer_of(load) for stmt in statements(body) for load in read(stmt)}


def has_loops(body: Iterable[Stmt], *kinds: LoopKind) -> bool:
    return any(isinstance(stmt, For) and stmt.kind in kinds for stmt in statements(body))


def has_calls(body: Iterable[Stmt]) -> bool:
    return any(isinstance(stmt, Call) for stmt in statements(body))


def variables_set(inside: Sequence[Stmt]) -> set[Var]:
    """Those to which these statements themselves give values: loops, lanes and positions."""
    found = {stmt.var for stmt in inside if isinstance(stmt, For | Check)}
    found.update(s.lane for s in inside if isinstance(s, Store) and s.lane is not None)
    parts = walk(*(expr for stmt in inside for expr in expressions(stmt)))
    return found.union(part.var for part in parts if isinstance(part, Checked))


def instructions_in(body: Iterable[Stmt]) -> list[Instruction]:
    """In order of first use."""
    return list(dict.fromkeys(s.instruction for s in statements(body) if isinstance(s, Call)))


def allocated(body: Iterable[Stmt]) -> list[Buffer]:
    """In program order, each once."""
    found = (b for stmt in statements(body) if isinstance(stmt, Allocate) for b in stmt.buffers)
    return list(dict.fromkeys(found))
