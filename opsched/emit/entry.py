"""A function's two entry points in C: one solves and checks its sizes, the other runs its steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from msgspec import structs

from opsched.dsl import index as ix
from opsched.dsl.index import Index, Var
from opsched.dsl.tensor import CFunction, Extern, Tensor
from opsched.emit import dma, phases, riders, vpes
from opsched.emit.indices import c_index
from opsched.emit.lines import block, constants, size_declarations, unused
from opsched.emit.marks import marks
from opsched.emit.names import Namer
from opsched.emit.program import Use
from opsched.emit.scalars import bare
from opsched.emit.text import c_type, comment, out_of_range, string_literal
from opsched.emit.unit import Unit
from opsched.lower.ir import Kernel, buffers_written
from opsched.lower.plan import (
    ExternCall,
    FunctionPlan,
    RoutineCall,
    SizeCheck,
    Step,
    carriers,
    item_bytes,
    item_of,
    tensors_of,
)

_PLAN = (
    "const int64_t *input_dims",
    "int32_t threads",
    "int64_t *sizes",
    "int64_t *output_dims",
    "int64_t *workspace_bytes",
    "opsched_error *error",
)
_PLAN_NAMES = [parameter.split()[-1].lstrip("*") for parameter in _PLAN]
_LARGEST = 1 << 62
_MOST_OPTIMISED_STEPS = 16


def plan_function(plan: FunctionPlan, symbol: str, unit: Unit) -> str:
    signature, namer = plan.signature, Namer({*unit.namer.taken, *_PLAN_NAMES})

    def name(var: Var) -> str:
        return namer.name(var, var.name)

    def text(index: Index) -> str:
        return bare(c_index(index, name))

    def refuse(test: str, message: Sequence[str | Index]) -> list[str]:
        form = "".join(p.replace("%", "%%") if isinstance(p, str) else "%ld" for p in message)
        values = [*(text(part) for part in message if isinstance(part, Index)), "0", "0", "0", "0"]
        return [
            f"if ({test})",
            f"  return opsched_fail(error, {string_literal(form)}, {', '.join(values[:4])});",
        ]

    def check(item: SizeCheck) -> list[str]:
        match ix.arms_of("min", item.claim):
            case [gap, other] if gap is -other:
                return refuse(f"{c_index(gap, name)} != 0", item.message)
        return refuse(f"{c_index(item.claim, name)} < 0", item.message)

    lines = [
        f"const int64_t {name(var)} = input_dims[{n}];" for n, var in enumerate(signature.measured)
    ]
    for n, solution in enumerate(signature.solutions):
        size = solution.size
        lines.append(f"const int64_t {name(size)} = {text(solution.value)};")
        origin = " and ".join(
            v.name for v in ix.in_order(solution.value.vars) if v in set(signature.measured)
        )
        found = f"{size.name}, from {origin}, is "
        lines += refuse(
            f"{name(size)} < {size.low}", (found, size, f", below its min of {size.low}")
        )
        if isinstance(size.high, int):
            lines += refuse(
                f"{name(size)} > {size.high}", (found, size, f", above its max of {size.high}")
            )
        lines.append(f"sizes[{n}] = {name(size)};")

    kernels = [step for step in plan.steps if not isinstance(step, ExternCall)]
    threads = Var("threads", 1)
    needs: dict[int, set[Index]] = {max(plan.scratch): set()}
    for kernel in (k for k in kernels if k.vpe in needs or k.per_thread is not ix.ZERO):
        needs.setdefault(kernel.vpe, set()).add(kernel.shared + kernel.per_thread * threads)
    workspace = ix.maximum(0, *(plan.scratch[n] + ix.maximum(0, *own) for n, own in needs.items()))
    given = set(signature.inputs)
    volumes = [tensor.bytes for tensor in signature.symids if tensor not in given]
    namer.taken.discard("threads")
    name(threads)
    unbounded = [v for v in (*volumes, workspace) if v.high > _LARGEST and v.vars - {threads}]
    if tests := [f"{_magnitude(volume, name)} > 0x1p62" for volume in dict.fromkeys(unbounded)]:
        lines += refuse(" || ".join(tests), ("these sizes need over 2**62 bytes",))
    first_checks = {item.claim: item for item in reversed(signature.checks)}
    for item in signature.checks:
        lines += check(item) if first_checks[item.claim] is item else []
    dims = [dim for tensor in signature.outputs for dim in tensor.dims]
    lines += [f"output_dims[{n}] = {text(dim)};" for n, dim in enumerate(dims)]
    lines += [f"*workspace_bytes = {text(workspace)};", "return 0;"]
    head = f"int32_t {symbol}_plan({', '.join(_PLAN)})"
    return "\n".join(block(head, [*unused(_PLAN_NAMES, lines), *lines]))


def _magnitude(index: Index, name: Callable[[Var], str]) -> str:
    """A bound on an index and on its parts, in floating point so that it cannot wrap."""
    if isinstance(index, Var):
        return f"(double){name(index)}"
    if isinstance(index, ix.Derived):
        if index.op == "floordiv" and index.args[1].is_constant:
            return f"({_magnitude(index.args[0], name)} / {index.args[1]} + 1)"
        return f"({' + '.join(_magnitude(arg, name) for arg in index.args)})"
    terms = [
        " * ".join([f"{abs(c)}.0", *(_magnitude(atom, name) for atom in monomial)])
        for monomial, c in index.terms
    ]
    terms += [f"{abs(index.offset)}.0"] * bool(index.offset or not terms)
    return f"({' + '.join(terms)})"


def extern_prototype(op: Extern, function: CFunction) -> str:
    parameters = [f"const {c_type(tensor.dtype)} *" for tensor in op.inputs]
    parameters += [f"{c_type(tensor.dtype)} *" for tensor in op.outputs] + ["int64_t"] * len(
        op.sizes
    )
    return f"void {function.name}({', '.join(parameters)});"


def run_function(
    plan: FunctionPlan,
    symbol: str,
    callees: Mapping[Step, str | int],
    first_sites: Mapping[Step, int],
    unit: Unit,
    begin: Callable[[int], str] | None,
) -> str:
    """`callees` has each step's C function, or the number of its Python one.

    A step's call sites count from its number in `first_sites`, if it has any.
    On an accelerator, `begin` gives the statement that starts work on a vPE.
    """
    signature, several = plan.signature, begin is not None and len(plan.scratch) > 1
    inner = unit.namer.fresh(f"{symbol}_steps") if several else ""
    own_names = ["call", *vpes.OWN_NAMES * several]
    namer = Namer({*unit.namer.taken, *own_names})

    def title(thing: Var | Tensor) -> str:
        return signature.symids.get(thing, thing.name) if isinstance(thing, Tensor) else thing.name

    def name(thing: Var | Tensor) -> str:
        return namer.name(thing, title(thing))

    @cache
    def text(index: Index) -> str:
        return bare(c_index(index, name, signature.facts))

    offsets: dict[Index, str] = {}

    def named(offset: Index) -> str:
        if not offset.is_constant and offset not in offsets:
            offsets[offset] = namer.fresh("offset")
        return offsets.get(offset) or str(offset.offset)

    def in_workspace(offset: Index) -> str:
        return "call->workspace" + f" + {named(offset)}" * (offset is not ix.ZERO)

    def scratch(kernel: Kernel | RoutineCall) -> str:
        return in_workspace(plan.scratch[kernel.vpe])

    def pointer(step: Step, tensor: Tensor) -> str:
        """An item's place stands where it would lie in the whole tensor."""
        if tensor not in plan.items:
            return name(tensor)
        place = in_workspace(plan.place_of(step, tensor))
        before = text(item_bytes(tensor) * item_of(step, tensor))
        return f"(void *)((uintptr_t)({place}) - (uintptr_t)({before}))"

    def rewordings(step: Step, leave: str) -> list[str]:
        return [
            f"if (opsched_reword(&call->error, {out_of_range(a)}, {out_of_range(b)})) {leave};"
            for a, b in (step.subjects.items() if isinstance(step, RoutineCall) else ())
        ]

    def rider(step: Step) -> tuple[Kernel, str, list[str]]:
        assert isinstance(step, Kernel)
        return step, str(callees[step.whole]), [pointer(step, t) for t in step.arguments]

    def run(n: int, step: Step) -> list[str]:
        """What rides with a step starts with it, and so do its uses."""
        own = plan.company.get(n)
        along = plan.steps[n + 1 : n + 1 + len(own.slicings)] if own else ()
        if n in riding:
            lines = [*(uses(step) if several else ()), riders.finished(riding[n], n)]
        else:
            lines = [line for one in (step, *along) if several for line in uses(one)]
            lines += riders.carried(n, own, [*map(rider, along)], call(step)) if own else call(step)
        done = f"if (opsched_done(call, {n})) return 1;"
        return [*lines, *rewordings(step, "return 1"), *ended[n : n + 1], done]

    def on_thread(n: int, passed: Callable[[str], str]) -> list[str]:
        return [*call(plan.steps[n], passed), *rewordings(plan.steps[n], "return")]

    def call(step: Step, passed: Callable[[str], str] = str) -> list[str]:
        whole, bounds = (step.whole, step.bounds) if isinstance(step, Kernel) else (step, {})
        callee, tensors = callees[whole], tensors_of(step)
        if not isinstance(step, ExternCall):
            pointers = [scratch(step), *(pointer(step, tensor) for tensor in tensors)]
            listed = ["call", *map(passed, pointers), *addresses[step]]
            listed += map(str, bounds.values())
            sites = [f"OPSCHED_SITES({first_sites[whole]});"] if whole in first_sites else []
            return [*sites, f"{callee}({', '.join(listed)});"]
        if isinstance(callee, str):
            return [f"{callee}({', '.join([*map(name, tensors), *map(text, step.op.sizes)])});"]
        data = ", ".join(f"(void *){name(tensor)}" for tensor in tensors)
        dims = ", ".join(text(dim) for tensor in tensors for dim in tensor.dims) or "0"
        arrays = f"(void *[]){{{data}}}, (int64_t[]){{{dims}}}"
        return [comment(step.op.name), f"if (call->python(call, {callee}, {arrays})) return 1;"]

    @cache
    def changed_by(kernel: Kernel) -> set[Tensor]:
        changed = buffers_written(kernel.body)
        return {tensor for tensor, buffer in kernel.arguments.items() if buffer in changed}

    def uses(step: Step) -> Iterator[str]:
        """Tells the simulator which bytes of DRAM a step reads and writes."""
        if isinstance(step, Kernel):
            owner, written, boxes = step.name, changed_by(step.whole), step.boxes
            spans = [(Use(owner, "its scratch", True), scratch(step), step.shared)]
        else:
            assert isinstance(step, ExternCall)
            owner, written, boxes, spans = step.op.name, set(step.op.outputs), {}, []
        for t in (tensor for tensor in tensors_of(step) if tensor not in plan.weights):
            use = Use(owner, title(t), t in written, boxes.get(t, ()))
            if t in plan.items:
                use = structs.replace(use, array=f"{use.array}[{item_of(step, t)}]")
                spans.append((use, in_workspace(plan.place_of(step, t)), item_bytes(t)))
            else:
                spans.append((use, name(t), t.bytes))
        for use, address, size in spans:
            number = unit.uses.setdefault(use, len(unit.uses))
            yield f"OPSCHED_USES({number}, {address}, {text(size)});"

    arrays = {name(t): f"const {c_type(t.dtype)} *{name(t)}" for t in signature.inputs}
    arrays |= {name(t): f"{c_type(t.dtype)} *{name(t)}" for t in signature.outputs}
    lines, addresses = dma.windows(plan, name)
    ended: list[str] = []
    riding = carriers(plan.company)
    if begin:
        begun, ended = marks(plan, symbol, name, text, named)
        lines.insert(0, begun)
    if begin and not several:
        lines += [*(f"OPSCHED_VPE({n});" for n in plan.scratch if n), *map(begin, plan.scratch)]
    for tensor, offset in plan.weights.items():
        kind = f"const {c_type(tensor.dtype)} *"
        lines.append(f"{kind}{name(tensor)} = ({kind})(call->weights + {offset});")
    for tensor, place in plan.between.items():
        kind = f"{c_type(tensor.dtype)} *"
        lines.append(f"{kind}{name(tensor)} = ({kind})({in_workspace(place)});")
    if begin and several:
        lines += vpes.shared_out(plan, [run(*step) for step in enumerate(plan.steps)], begin)
    for phase in () if several else phases.phases_of(plan):
        if phases.is_shared(plan, phase):
            lines += phases.side_by_side(plan, phase, symbol, on_thread, unit)
        else:
            lines += [line for n in phase for line in run(n, plan.steps[n])]
    lines = [*constants({short: text(offset) for offset, short in offsets.items()}, lines), *lines]
    lines = [*size_declarations(signature.sizes.values(), name, lines), *lines, "return 0;"]
    lines = [*unused([*own_names, *arrays], lines), *lines]
    if several:
        return "\n".join(vpes.entry_points(plan, symbol, arrays, lines, inner))
    head = f"int32_t {symbol}_run({', '.join(['opsched_call *call', *arrays.values()])})"
    if not begin and len(plan.steps) > _MOST_OPTIMISED_STEPS:
        head = f"OPSCHED_UNOPTIMISED {head}"
    return "\n".join(block(head, lines))
