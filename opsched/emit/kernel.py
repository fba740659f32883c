"""A lowered op-block as a C function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby

from opsched.dsl import dtypes
from opsched.dsl.dtypes import ALIGNMENT
from opsched.dsl.expr import Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index, Size, Var, in_order, maximum
from opsched.emit.call_sites import call_lines
from opsched.emit.dma import translated
from opsched.emit.indices import c_index
from opsched.emit.lines import block, constants, mentions, shipped, size_declarations, unused
from opsched.emit.names import Namer
from opsched.emit.program import Site
from opsched.emit.scalars import Scalars, bare, guarded
from opsched.emit.shuffles import Squares
from opsched.emit.text import c_type, comment
from opsched.emit.tokens import token_statement
from opsched.emit.unit import Unit
from opsched.emit.vectors import Vectors
from opsched.lower import ir
from opsched.lower.ir import REGISTER, RESIDENT, Body, Buffer, For, Kernel, Stmt, Store
from opsched.vdevice import CCall

_OWN_NAMES = ("call", "workspace", "closure", "shared", "first", "last", "thread")


def c_statements(
    body: Body, facts: Facts, names: Mapping[Var | Buffer, str], unit: Unit
) -> list[str]:
    """Flat, legalized loops whose free variables and buffers have these names."""
    return _Writer(unit, names).body(body, facts)


def kernel_function(kernel: Kernel, symbol: str, sizes: Sequence[Var], unit: Unit) -> str:
    """`static void SYMBOL(opsched_call *call, char *workspace, arguments...)`.

    It also takes the device's address of each of `translated(kernel)`, and then its `bounds`.
    """
    writer = _KernelWriter(kernel, symbol, sizes, unit)
    buffers = list(kernel.arguments.values())
    lines = writer.body(kernel.body, kernel.facts)
    tickets = [f"int64_t {name}[{t.copies}] = {{0}};" for t, name in writer.tickets.items()]
    lines = [*size_declarations(sizes, writer.name, lines), *tickets, *lines]
    addresses = list(writer.addresses.values())
    bounds = list(map(writer.name, kernel.bounds))
    given = ("call", "workspace", *map(writer.name, buffers), *addresses, *bounds)
    lines = [*unused(given, lines), *lines]
    parameters = ["opsched_call *call", "char *workspace", *map(writer.restricted, buffers)]
    parameters += [f"uint64_t {address}" for address in addresses]
    parameters += [f"int64_t {bound}" for bound in bounds]
    return "\n".join(block(f"static void {symbol}({', '.join(parameters)})", lines))


class _Writer:
    def __init__(self, unit: Unit, names: Mapping[Var | Buffer, str]) -> None:
        self.unit, self.given = unit, names
        self.namer = Namer((*unit.namer.taken, *_OWN_NAMES, *names.values()))

    def name(self, thing: Var | Buffer) -> str:
        return self.given.get(thing) or self.namer.name(thing, thing.name)

    def index(self, index: Index, facts: Facts) -> str:
        return bare(c_index(index, self.name, facts))

    def scalars(self, stmt: Stmt, facts: Facts) -> Scalars:
        roots = stmt.values if isinstance(stmt, Store) else ir.expressions(stmt)
        return Scalars(roots, facts, self.name, self.unit, self.namer.fresh)

    def body(self, body: Body, facts: Facts) -> list[str]:
        return self.sequence(body, facts, alone=len(body) == 1)

    def sequence(self, body: Body, facts: Facts, *, alone: bool) -> list[str]:
        lines = []
        for _, group in groupby(body, type):
            run = list(group)
            squares = Squares([stmt for stmt in run if isinstance(stmt, Store)])
            for stmt in run:
                if isinstance(stmt, Store):
                    lines += self.store(stmt, facts, squares)
                else:
                    lines += self.statement(stmt, facts, alone=alone)
        return lines

    def statement(self, stmt: Stmt, facts: Facts, *, alone: bool) -> list[str]:
        """`alone` says that nothing else is in the enclosing braces."""
        pairs = zip(ir.bodies(stmt), ir.facts_inside(stmt, facts), strict=True)
        if isinstance(stmt, ir.If):
            printer = self.scalars(stmt, facts)
            test = bare(printer.value(stmt.condition))
            then, otherwise = (self.body(*pair) for pair in pairs)
            lines = [*printer.lines, *block(f"if ({test})", then)]
            return [*lines[:-1], *block("} else", otherwise)] if otherwise else lines
        if isinstance(stmt, ir.Check):
            printer = self.scalars(stmt, facts)
            position = printer.named("int64_t", printer.value(stmt.position))
            inner = self.body(*next(pairs))
            inner = [*constants({self.name(stmt.var): position}, inner), *inner]
            return [
                *printer.lines,
                *guarded(position, printer.index(stmt.extent), inner, stmt.subject),
            ]
        assert isinstance(stmt, For)
        var, start = self.name(stmt.var), self.index(stmt.start, facts)
        inner = self.body(*next(pairs))
        if stmt.stop - stmt.start is ONE:
            lines = [*constants({var: start}, inner), *inner]
            return lines if alone else block("", lines)
        stop = c_index(stmt.stop, self.name, facts)
        return block(f"for (int64_t {var} = {start}; {var} < {stop}; {var}++)", inner)

    def store(self, store: Store, facts: Facts, squares: Squares) -> list[str]:
        several = len(store.targets) > 1
        assignments = []
        if store.lane is None:
            printer = self.scalars(store, facts)
            for target, value in zip(store.targets, store.values, strict=True):
                text = printer.value(value)
                text = printer.copied(c_type(value.dtype), text) if several else text
                assignments.append(f"{printer.element(target)} = {bare(text)};")
            return [*printer.lines, *assignments]
        printer = Vectors(
            store.lane, store.values, facts, self.name, self.unit, self.namer.fresh, squares
        )
        for target, value in zip(store.targets, store.values, strict=True):
            text, place = printer.stored(value), printer.place(target)
            if several or place is None:
                text = printer.copied(printer.vector_type(value.dtype), text)
            if place is not None:
                assignments.append(f"{bare(place)} = {bare(text)};")
                continue
            for n, element in enumerate(printer.at_lanes(target)):
                assert isinstance(element, Load)
                assignments.append(f"{printer.element(element)} = {text}[{n}];")
        return [*printer.lines, *assignments]


class _KernelWriter(_Writer):
    def __init__(self, kernel: Kernel, symbol: str, sizes: Sequence[Var], unit: Unit) -> None:
        super().__init__(unit, {RESIDENT: "call->resident"})
        self.kernel, self.symbol, self.sizes = kernel, symbol, sizes
        self.written = ir.buffers_written(kernel.body)
        self.memories = kernel.device.memories
        self.in_task, self.task_names = False, Namer()
        self.tickets: dict[ir.Ticket, str] = {}
        # Users' own names get first pick.
        outermost: list[Var | Buffer] = [*kernel.arguments.values(), *sizes]
        for thing in outermost:
            self.name(thing)
        reached = (None if t is None else kernel.arguments[t] for t in translated(kernel))
        self.addresses = {
            buffer: self.namer.fresh(f"{self.name(buffer) if buffer else 'workspace'}_dma")
            for buffer in reached
        }

    def pointer(self, buffer: Buffer) -> str:
        return f"{'const ' * (buffer not in self.written)}{c_type(buffer.dtype)} *"

    def restricted(self, buffer: Buffer) -> str:
        # An accelerator reaches a buffer through its address as an integer, which restrict forbids.
        qualifier = "" if self.kernel.device.is_accelerator else "restrict "
        return f"{self.pointer(buffer)}{qualifier}{self.name(buffer)}"

    def statement(self, stmt: Stmt, facts: Facts, *, alone: bool) -> list[str]:
        match stmt:
            case ir.Allocate():
                inner = self.body(stmt.body, facts)
                used = mentions(inner)
                needed = [buffer for buffer in stmt.buffers if self.name(buffer) in used]
                read = ir.buffers_read(stmt.body)
                lines = [*(self.declaration(b, facts, read=b in read) for b in needed), *inner]
                return lines if alone else block("", lines)
            case ir.Produce():
                inner = self.sequence(stmt.body, facts, alone=alone and len(stmt.body) == 1)
                if len(code := shipped(inner)) == 1:
                    return [*inner[:-1], f"{code[0]} {comment(stmt.stage)}"]
                return [comment(stmt.stage), *inner]
            case ir.Host():
                inner = self.sequence(stmt.body, facts, alone=False)
                return [f"OPSCHED_HOST_WORK({self.index(stmt.elements, facts)});", *inner]
            case ir.Call():
                return self.call(stmt, facts)
            case ir.Prefetch(element):
                # The address may lie outside the buffer, so it is computed as an integer.
                offset = self.index(element.indices[0] * dtypes.byte_size(element.dtype), facts)
                address = f"(uintptr_t){self.name(ir.buffer_of(element))} + (uintptr_t)({offset})"
                return [f"__builtin_prefetch((const void *)({address}));"]
            case ir.Fence():
                return ["opsched_fence();"]
            case ir.Take() | ir.Release() | ir.Acquire():
                vpe = self.kernel.device.vpes[0]
                return [token_statement(vpe, stmt, partial(self.ticket, facts=facts))]
            case For(kind="parallel"):
                return self.parallel(stmt, facts)
        return super().statement(stmt, facts, alone=alone)

    def ticket(self, ticket: ir.Ticket, copy: Index, *, facts: Facts) -> str:
        name = self.tickets[ticket] = self.namer.name(ticket, ticket.name)
        return f"{name}[{self.index(copy, facts)}]"

    def declaration(self, buffer: Buffer, facts: Facts, *, read: bool) -> str:
        kernel, name, element = self.kernel, self.name(buffer), c_type(buffer.dtype)
        quiet = " __attribute__((unused))" * (not read)
        if buffer.scope == REGISTER:
            ctype = (
                self.unit.vector_type(buffer.dtype, int(buffer.dims[0])) if buffer.dims else element
            )
            return f"{ctype} {name}{quiet};"
        offset = kernel.offsets.get(buffer)
        if offset is None:
            self.unit.uses_stack = True
            count = max(int(buffer.bytes.high) // dtypes.byte_size(buffer.dtype), 1)
            return f"_Alignas({ALIGNMENT}) {element} {name}[{count}]{quiet};"
        if buffer.scope in self.memories:
            base = self.unit.symbols[self.memories[buffer.scope]]
            return f"const uint64_t {name} = {base}{f' + {int(offset):#x}' * (offset is not ZERO)};"
        place = "workspace"
        if buffer in kernel.private:
            offset += kernel.shared
        # A copy of a parallel loop may have run once and so lost its loop. That is thread 0's.
        if buffer in kernel.private and self.in_task:
            place += f" + thread * (int64_t)({self.index(kernel.per_thread, facts)})"
        if offset is not ZERO:
            place += f" + {c_index(offset, self.name, facts)}"
        return f"{element} *{name} = ({element} *)({place});"

    def address(self, buffer: Buffer) -> str:
        """Where a device that takes no pointers sees a buffer."""
        if buffer.scope in self.memories:
            return self.name(buffer)
        if buffer in self.addresses:
            return self.addresses[buffer]
        return f"{self.addresses[None]} + (uint64_t)((char *){self.name(buffer)} - workspace)"

    def call(self, call: ir.Call, facts: Facts) -> list[str]:
        device, instruction, symbols = self.kernel.device, call.instruction, self.unit.symbols
        places = []
        for n, (operand, wanted) in enumerate(
            zip(call.operands, instruction.operands, strict=True)
        ):
            buffer, (offset,) = ir.buffer_of(operand), operand.indices
            if buffer.scope == REGISTER:
                places.append(f"({c_type(wanted.tensor.dtype)} *)&{self.name(buffer)}")
                continue
            text = f"&{self.name(buffer)}[{self.index(offset, facts)}]"
            if buffer.scope in self.memories or self.addresses:
                step = c_index(offset * dtypes.byte_size(buffer.dtype), self.name, facts)
                text = self.address(buffer) + f" + {step}" * (offset is not ZERO)
            elif device.is_accelerator:
                text = f"OPSCHED_DMA({text})"
            elif wanted.tensor.dtype != buffer.dtype:
                qualifier = "const " * (n >= len(instruction.results))
                text = f"({qualifier}{c_type(wanted.tensor.dtype)} *){text}"
            places.append(text)
        if not device.is_accelerator:
            # C that is made from a meaning reports an index that is out of range.
            listed = [] if isinstance(instruction.encoding, CCall) else ["call"]
            listed += [*places, *(self.index(value, facts) for value in call.arguments)]
            return [f"{symbols[instruction]}({', '.join(listed)});"]
        site = Site(call.stage, call.line, tuple(name for name, _ in call.iteration))
        number = self.unit.sites.setdefault(site, len(self.unit.sites))
        noted = [str(number), *(self.index(value, facts) for _, value in call.iteration)]
        lines = call_lines(
            device,
            instruction,
            places,
            list(call.arguments),
            self.name,
            facts,
            symbols,
            self.namer.fresh,
        )
        return [f"OPSCHED_SITE({', '.join(noted)});", *lines]

    def parallel(self, loop: For, facts: Facts) -> list[str]:
        """Outlines a loop as a task, which finds what it needs from outside in a closure."""
        var = self.name(loop.var)
        self.in_task = True
        inner = self.body(loop.body, facts.within(loop.var, loop.start, loop.stop))
        self.in_task = False
        shift = "" if loop.start is ZERO else f" + {c_index(loop.start, self.name, facts)}"
        lines = block(f"for (int64_t {var} = first{shift}; {var} < last{shift}; {var}++)", inner)
        lines = [*size_declarations(self.sizes, self.name, lines), *lines]

        statements, used = list(ir.statements([loop])), mentions(lines)
        exprs = [expr for stmt in statements for expr in ir.expressions(stmt)]
        bound = {s.var for s in statements if isinstance(s, For | ir.Check)} | {
            s.lane for s in statements if isinstance(s, Store)
        }
        free = in_order(
            {v for e in exprs for v in e.vars if not isinstance(v, Size) and v not in bound}
        )
        own = set(ir.allocated([loop]))
        buffers = dict.fromkeys(
            b for load in loads_in(*exprs) if (b := ir.buffer_of(load)) not in own
        )
        fields = {"call": "opsched_call *", "workspace": "char *"}
        fields |= {self.name(buffer): self.pointer(buffer) for buffer in buffers}
        fields |= {self.name(outer): "int64_t " for outer in free}
        fields = {name: ctype for name, ctype in fields.items() if name in used}

        # No name that a Namer gives has two underscores in a row.
        task = f"{self.symbol}__{self.task_names.fresh(var)}"
        members = [f"{ctype}{name};" for name, ctype in fields.items()] or ["char nothing;"]
        unpack = [f"{ctype}const {name} = shared->{name};" for name, ctype in fields.items()]
        lines = [*unpack, *lines]
        lines = [
            f"const struct {task} *shared = closure;",
            *unused(("shared", "thread"), lines),
            *lines,
        ]
        head = (
            f"static void {task}(const void *closure, int64_t first, int64_t last, int32_t thread)"
        )
        self.unit.functions += [
            "\n".join(block(f"struct {task}", members)) + ";",
            "\n".join(block(head, lines)),
        ]
        self.unit.parallel = True
        closure = f"&(struct {task}){{{', '.join(fields) or '0'}}}"
        count = self.index(maximum(loop.stop - loop.start, 0), facts)
        return [f"call->parallel(call, {task}, {closure}, {count});"]
