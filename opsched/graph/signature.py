"""How a function's sizes follow from its arguments, and what each call must check of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from opsched.dsl import index as ix
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Size, Var, in_order
from opsched.dsl.names import unused_name
from opsched.dsl.node import Expr
from opsched.dsl.printing import show, show_shape
from opsched.dsl.sizes import solve
from opsched.dsl.tensor import Defined, Extern, Operation, Scan, Tensor
from opsched.errors import ShapeError
from opsched.lower.plan import Signature, SizeCheck


def signature(
    name: str,
    inputs: tuple[Tensor, ...],
    outputs: tuple[Tensor, ...],
    operations: Sequence[Operation],
    symids: Mapping[Tensor, str],
) -> Signature:
    places = [(tensor, n) for tensor in inputs for n in range(tensor.ndim)]
    measured = tuple(Size(f"dimension {n} of {symids[tensor]}", 0) for tensor, n in places)
    equations = [(t.dims[n], var) for (t, n), var in zip(places, measured, strict=True)]
    solutions = solve(equations)
    solved = [solution.size for solution in solutions]
    tensors = [*inputs, *(tensor for op in operations for tensor in op.outputs)]
    parts: list[Expr] = [dim for tensor in tensors for dim in tensor.dims]
    parts += [part for op in operations for part in _uses_of_sizes(op)]
    for size in in_order({var for part in parts for var in part.vars} - set(solved)):
        if isinstance(size, Size):
            raise ShapeError(
                f"the size {size.name} cannot be solved from the shapes of {name}'s inputs\n"
                f"  try: an input with a dimension that is {size.name}, or linear in it"
            )

    sources = {s.size: in_order(s.value.vars & set(measured)) for s in solutions}
    checks = [
        _argument_check(tensor, n, var, sources)
        for (tensor, n), var in zip(places, measured, strict=True)
    ]
    claims = {
        dim: SizeCheck(dim, (f"dimension {n} of {symids[tensor]} is {dim} = ", dim, ", below 0"))
        for tensor in reversed(tensors)
        for n, dim in enumerate(tensor.dims)
        if dim.low < 0
    }
    for op in operations:
        if isinstance(op, Scan) and (steps := op.scan_axis.extent).low < 0:
            rows = op.scan_axis.start
            message = (f"{op.name} has ", rows + steps, " rows, fewer than its init's ", rows)
            claims[steps] = SizeCheck(steps, message)
    return Signature(
        name=name,
        inputs=inputs,
        outputs=outputs,
        symids=symids,
        sizes=unique_names(solved),
        measured=measured,
        solutions=tuple(solutions),
        checks=(*checks, *open_checks(claims.values())),
        facts=Facts().assume(*claims),
    )


def open_checks(checks: Iterable[SizeCheck]) -> Iterator[SizeCheck]:
    """Those that depend on a call. One that fails whatever the call is an error now."""
    for check in checks:
        if check.claim.high < 0:
            raise ShapeError("".join(p if isinstance(p, str) else show(p) for p in check.message))
        if check.claim.low < 0:
            yield check


def _uses_of_sizes(op: Operation) -> Iterator[Expr]:
    if isinstance(op, Defined):
        yield from op.definition.expressions
        yield from (
            end for axis in (*op.axis, *op.reduce_axis) for end in (axis.start, axis.extent)
        )
    elif isinstance(op, Extern):
        yield from op.sizes


def _argument_check(tensor: Tensor, n: int, given: Var, sources: dict[Var, list[Var]]) -> SizeCheck:
    """`sources` has the dimensions from which each size was solved."""
    dim = tensor.dims[n]
    sizes = in_order(dim.vars)
    message: list[str | Index] = [f"{given.name} is ", given]
    message.append(f", and its shape {show_shape(tensor.dims)} needs ")
    message += [str(dim)] if dim.is_constant else [f"{dim} = ", dim]
    origins = [source.name for size in sizes for source in sources[size] if source is not given]
    if sizes != [dim]:
        for k, size in enumerate(sizes[:2]):
            message += [f"{' and' if k else ', with'} {size.name} = ", size]
    if origins:
        message.append(f", from {' and '.join(dict.fromkeys(origins))}")
    elif sizes:
        message.append(f"; no whole {sizes[0].name} fits")
    return SizeCheck(ix.minimum(dim - given, given - dim), tuple(message))


def unique_names(sizes: Sequence[Var]) -> dict[str, Var]:
    named: dict[str, Var] = {}
    for size in sizes:
        named[unused_name(size.name, named)] = size
    return named
