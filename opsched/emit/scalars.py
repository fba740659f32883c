"""Legalized scalar expressions as C."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import count

from opsched.dsl import dtypes
from opsched.dsl.conditions import children_with_claims
from opsched.dsl.expr import Apply, Checked, Const, Load, Node, Select, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Var, as_index
from opsched.dsl.node import Expr
from opsched.dsl.semantics import COMPARISONS, FLOAT_FUNCTIONS
from opsched.emit.indices import c_index
from opsched.emit.lines import indented
from opsched.emit.text import c_type, out_of_range
from opsched.emit.unit import Unit
from opsched.lower import halves, ir
from opsched.lower.ir import REGISTER, Buffer

SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "quot": "/", "rem": "%",
    "and": "&", "or": "|", "xor": "^", "shl": "<<", "shr": ">>", "neg": "-", "not": "~",
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
WRAPPING = ("add", "sub", "mul", "shl", "neg")
_LONGEST = 100
"""Characters. A longer operand gets a name of its own."""

Names = Callable[[Var | Buffer], str]


def literal(value: Const) -> str:
    dtype, number = value.dtype, value.value
    if c_type(dtype) == "uint16_t":
        return f"{int(value.array.view('uint16'))}"
    if dtypes.is_float(dtype):
        suffix = "f" * (dtype == "float32")
        if math.isnan(number):
            return f'__builtin_nan{suffix}("")'
        text = (
            f"__builtin_inf{suffix}()" if math.isinf(number) else f"{abs(value.array[()])}{suffix}"
        )
        return f"(-{text})" if math.copysign(1, number) < 0 else text
    if number == dtypes.limits(dtype)[0] < -(1 << 15):
        return f"{dtype.upper()}_MIN"
    suffix = {"uint32": "u", "int64": "ll", "uint64": "ull"}.get(dtype, "")
    return f"({int(number)}{suffix})" if number < 0 else f"{int(number)}{suffix}"


def bare(text: str) -> str:
    """Without parentheses that enclose all of it."""
    depth = 0
    for n, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if not depth:
            return text[1:-1] if n and n == len(text) - 1 else text
    return text


class Scalars:
    """Prints the expressions of one statement. `lines` must come before any text that it returns.

    Every text binds as tightly as a cast.
    """

    def __init__(
        self,
        roots: Sequence[Expr],
        facts: Facts,
        names: Names,
        unit: Unit,
        fresh: Callable[[str], str],
    ) -> None:
        self.facts, self.names, self.unit, self.fresh = facts, names, unit, fresh
        self.lines: list[str] = []
        self.known: ChainMap[Expr, str] = ChainMap()
        self.uses = Counter(roots)
        self.count(roots)

    def count(self, roots: Sequence[Expr]) -> None:
        self.uses.update(c for e in walk(*roots) if isinstance(e, Node) for c in e.children)

    def index(self, index: Index) -> str:
        return c_index(index, self.names, self.facts)

    def type_of(self, expr: Expr) -> str:
        return c_type(expr.dtype)

    def value(self, expr: Expr) -> str:
        if expr not in self.known:
            text = self.spell(expr)
            if (self.uses[expr] > 1 and not isinstance(expr, Const)) or len(text) > _LONGEST:
                text = self.named(self.type_of(expr), text)
            self.known[expr] = text
        return self.known[expr]

    def named(self, ctype: str, text: str) -> str:
        return text if text.isidentifier() else self.copied(ctype, text)

    def copied(self, ctype: str, text: str) -> str:
        name = self.fresh("t")
        self.lines.append(f"const {ctype} {name} = {bare(text)};")
        return name

    def element(self, load: Load) -> str:
        buffer = ir.buffer_of(load)
        if buffer.scope == REGISTER and not buffer.dims:
            return self.names(buffer)
        return f"{self.names(buffer)}[{bare(self.index(load.indices[0]))}]"

    def spell(self, expr: Expr) -> str:
        match expr:
            case Const():
                return literal(expr)
            case Load():
                return self.element(expr)
            case Select():
                return self.choice(expr, self.value)
            case Checked():
                return self.checked(expr, self.value)
            case Apply(op, (Index() as a, Index() as b)):
                return f"({self.index(a)} {SYMBOLS[op]} {self.index(b)})"
            case Apply("cast", (arg,)) if "float16" in (arg.dtype, expr.dtype):
                return self.converted(arg, ())
            case Apply("cast", (arg,)):
                text = f"({bare(self.index(arg))})" if isinstance(arg, Index) else self.value(arg)
                return f"({text} != 0)" if expr.dtype == "bool" else f"({c_type(expr.dtype)}){text}"
            case Apply("bitcast", (arg,)):
                source, target = c_type(arg.dtype), c_type(expr.dtype)
                if "int" in source and "int" in target:
                    return self.value(arg) if source == target else f"({target}){self.value(arg)}"
                return f"OPSCHED_BITS({source}, {target}, {bare(self.value(arg))})"
            case _:
                assert isinstance(expr, Apply)
                return self.operation(
                    expr.op, [self.value(arg) for arg in expr.args], expr.args[0].dtype
                )

    def converted(self, x: Expr, lane: tuple[Var, ...]) -> str:
        """A float16 as a float32, or the other way round. It varies with any `lane`."""
        widens, lanes = x.dtype == "float16", as_index(int(lane[0].high) + 1 if lane else 1)

        def plain() -> list[str]:
            buffer = Buffer(
                "x", "uint16" if widens else x.dtype, (lanes,) * len(lane), lanes, REGISTER
            )
            value = (halves.widened if widens else halves.narrowed)(Load(buffer, lane), "float16")
            numbers, inner = count(), copy(self)
            inner.names, inner.fresh = lambda _: "x", lambda stem: f"{stem}_{next(numbers)}"
            inner.lines, inner.known, inner.uses = [], ChainMap(), Counter()
            inner.count([value])
            text = bare(inner.value(value))
            return indented([*inner.lines, f"return {text};"])

        return f"{self.unit.conversion(widens, int(lanes), plain)}({bare(self.value(x))})"

    def operation(self, op: str, args: list[str], dtype: str) -> str:
        if op in FLOAT_FUNCTIONS:
            return f"__builtin_{op}{'f' * (dtype == 'float32')}({', '.join(map(bare, args))})"
        if dtype == "bool" and op == "not":
            return f"(!{args[0]})"
        if not dtypes.is_integer(dtype) or op in COMPARISONS:
            return applied(op, args)
        # Signed overflow is undefined in C, and narrow types are promoted to a signed one.
        wide = "uint64" if dtypes.BITS[dtype] == 64 else "uint32"
        if op in WRAPPING and dtype != wide:
            args = [f"({wide}_t){arg}" for arg in args]
        elif dtypes.BITS[dtype] >= 32:
            return applied(op, args)
        return f"({dtype}_t){applied(op, args)}"

    @contextmanager
    def branch(self, *claims: Index) -> Iterator[list[str]]:
        """Collects the lines of code that runs only where the claims hold."""
        saved = self.lines, self.known, self.facts
        self.lines, self.known, self.facts = [], self.known.new_child(), self.facts.assume(*claims)
        yield self.lines
        self.lines, self.known, self.facts = saved

    def choice(self, select: Select, value: Callable[[Expr], str]) -> str:
        condition = self.value(select.condition)
        arms = []
        for arm, claims in children_with_claims(select)[1:]:
            with self.branch(*claims) as lines:
                arms.append((lines, value(arm)))
        ctype = self.type_of(select)
        # GCC refuses ?: between a vector in memory and one in a register.
        if ctype == c_type(select.dtype) and not any(lines for lines, _ in arms):
            text = f"({condition} ? {arms[0][1]} : {arms[1][1]})"
            return f"({ctype}){text}" if dtypes.BITS[select.dtype] < 32 else text
        name = self.fresh("t")
        self.lines.append(f"{ctype} {name};")
        for head, (lines, text) in zip(
            (f"if ({bare(condition)}) {{", "} else {"), arms, strict=True
        ):
            self.lines += [head, *indented([*lines, f"{name} = {bare(text)};"])]
        self.lines.append("}")
        return name

    def checked(self, checked: Checked, value: Callable[[Expr], str]) -> str:
        position = self.named("int64_t", self.value(checked.position))
        extent, name = self.index(checked.extent), self.fresh("t")
        with self.branch(checked.extent - 1 - checked.var) as lines:
            if checked.var in checked.body.vars:
                lines.append(f"const int64_t {self.names(checked.var)} = {position};")
            text = value(checked.body)
        self.lines.append(f"{self.type_of(checked)} {name} = {{0}};")
        self.lines += guarded(
            position, extent, [*lines, f"{name} = {bare(text)};"], checked.subject
        )
        return name


def guarded(position: str, extent: str, lines: Sequence[str], subject: str) -> list[str]:
    """Runs the lines if a position is in range, and otherwise fails the call."""
    message = out_of_range(subject)
    return [
        f"if ({position} >= 0 && {position} < {extent}) {{",
        *indented(lines),
        "} else {",
        f"  opsched_fail(&call->error, {message}, {position}, {extent}, 0, 0);",
        "}",
    ]


def applied(op: str, args: Sequence[str]) -> str:
    return f"({SYMBOLS[op]}{args[0]})" if len(args) == 1 else f"({args[0]} {SYMBOLS[op]} {args[1]})"
