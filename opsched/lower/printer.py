"""The loop IR as readable, Python-like text."""

from collections.abc import Iterator, Mapping
from typing import Any

from opsched.dsl.expr import Array
from opsched.dsl.index import ZERO, Size, Var
from opsched.dsl.node import Expr
from opsched.dsl.printing import show
from opsched.lower import ir
from opsched.lower.ir import Body, Buffer, Kernel, Stmt

_RANGES = {
    "serial": "range",
    "unroll": "unrolled",
    "vectorize": "vectorized",
    "parallel": "parallel",
    "distribute": "distributed",
}


def show_kernel(kernel: Kernel) -> str:
    printer = _Printer(kernel)
    arguments = ", ".join(map(printer.declaration, kernel.arguments.values()))
    exprs = (expr for stmt in ir.statements(kernel.body) for expr in ir.expressions(stmt))
    sizes: dict[Var, str] = {
        var: var.name for e in exprs for var in e.vars if isinstance(var, Size)
    }
    body = printer.body(kernel.body, "  ", sizes)
    return "\n".join([f"block {kernel.name}({arguments}):", *body])


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def declaration(self, buffer: Buffer, names: dict[Var, str] | None = None) -> str:
        dims = ", ".join(_text(dim, names or {}) for dim in buffer.dims)
        return f"{buffer.name}: {buffer.dtype}[{dims}]"

    def body(self, body: Body, indent: str, names: dict[Var, str]) -> Iterator[str]:
        for stmt in body:
            yield from self.statement(stmt, indent, names)

    def statement(self, stmt: Stmt, indent: str, names: dict[Var, str]) -> Iterator[str]:
        def text(*exprs: Expr) -> str:
            return ", ".join(_text(expr, names) for expr in exprs)

        match stmt:
            case ir.Allocate():
                for buffer in stmt.buffers:
                    offset = self.kernel.offsets.get(buffer)
                    place = "" if offset is None else f" at byte {offset}"
                    declared = self.declaration(buffer, names)
                    yield f"{indent}allocate {declared} in {buffer.scope}{place}"
                yield from self.body(stmt.body, indent, names)
                return
            case ir.For():
                bounds = text(stmt.stop) if stmt.start is ZERO else text(stmt.start, stmt.stop)
                name = unused_name(stmt.var.name, names)
                names = {**names, stmt.var: name}
                head = f"for {name} in {_RANGES[stmt.kind]}({bounds}):"
            case ir.If():
                head = f"if {text(stmt.condition)}:"
            case ir.Check():
                name = unused_name(stmt.var.name, names)
                head = f"with {name} = checked({text(stmt.position)}):"
                names = {**names, stmt.var: name}
            case ir.Produce():
                head = f"compute {stmt.stage}{', double-buffered' * (stmt.ahead is not None)}:"
            case ir.Marked():
                head = f"{stmt.request.primitive} {stmt.request.name}:"
            case ir.Host():
                head = f"host work of {text(stmt.elements)} elements:"
            case ir.Store():
                lanes = "" if stmt.lane is None else f"  # {stmt.lane.high + 1} lanes"
                head = f"{text(*stmt.targets)} = {text(*stmt.values)}{lanes}"
            case ir.Call():
                named = zip(stmt.instruction.parameters, stmt.arguments, strict=True)
                parts = [f"&{text(operand)}" for operand in stmt.operands]
                parts += [f"{parameter.name}={text(value)}" for parameter, value in named]
                head = f"{stmt.instruction.name}({', '.join(parts)})"
            case ir.Prefetch():
                head = f"prefetch(&{text(stmt.element)})"
            case ir.Fence():
                head = "fence()"
            case ir.Take():
                head = f"{stmt.ticket.name}[{text(stmt.copy)}] = ticket()"
            case ir.Release():
                head = f"release({' -> '.join(stmt.units)}{', carried' * stmt.carried})"
            case ir.Acquire():
                listed = ", ".join(f"{ticket.name}[{text(copy)}]" for ticket, copy in stmt.tickets)
                head = f"acquire({listed}{', carried' * stmt.carried})"
        yield indent + head
        for n, inner in enumerate(ir.bodies(stmt)):
            if n and inner:
                yield f"{indent}else:"
            yield from self.body(inner, indent + "  ", names)


def unused_name(name: str, names: Mapping[Any, str]) -> str:
    """With as many primes as tell it from those of the variables around it."""
    while name in names.values():
        name += "'"
    return name


def _text(expr: Expr, names: dict[Var, str]) -> str:
    def name(thing: Var | Array) -> str:
        return names.get(thing, thing.name) if isinstance(thing, Var) else thing.name

    return show(expr, name)
