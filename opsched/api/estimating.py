"""What `mod.estimate` does: a function's modelled costs, from a run that computes nothing."""

from collections.abc import Mapping
from numbers import Integral

from opsched.api.trace import Estimate
from opsched.dsl.sizes import value_of
from opsched.errors import ShapeError, UnsupportedError
from opsched.graph.function import Function
from opsched.graph.naming import did_you_mean
from opsched.graph.program import build_program
from opsched.lower.plan import Signature
from opsched.runtime.buffers import Shape
from opsched.sim.dry import dry_run
from opsched.sim.history import History
from opsched.vdevice import VDevice


def estimate(
    function: Function,
    defined: Function,
    device: VDevice,
    sizes: Mapping[str, int],
    *,
    auto: bool,
    spread: str | None,
) -> Estimate:
    if not device.is_accelerator:
        raise UnsupportedError(
            "cannot estimate a module that runs on the CPU: only accelerators are simulated\n"
            "  try: exe.time(...), or a target that is an accelerator"
        )
    shapes = input_shapes(function.signature, sizes)
    program, _ = build_program([function], [defined], device, auto=auto, spread=spread, hollow=True)
    (entry,) = program.code.entries
    score, plan = dry_run(program, shapes)
    return Estimate(entry, plan, History(score, device))


def input_shapes(signature: Signature, sizes: Mapping[str, int]) -> list[Shape]:
    name, known = signature.name, signature.sizes
    if not isinstance(sizes, Mapping):
        raise ShapeError(f"sizes maps the names of symbolic sizes to numbers, and is not {sizes!r}")
    for size, value in sizes.items():
        if size not in known:
            hint = f"\n  try: {did_you_mean(size, known)}" if known else ": its shapes are fixed"
            raise ShapeError(f"{name} has no symbolic size {size!r}{hint}")
        low, high = known[size].low, min(known[size].high, 2**62)
        if not isinstance(value, Integral) or isinstance(value, bool) or not low <= value <= high:
            raise ShapeError(f"{size} must be a whole number from {low} to {high}, not {value!r}")
    if missing := [size for size in known if size not in sizes]:
        example = ", ".join(f"{size!r}: ..." for size in known)
        raise ShapeError(
            f"an estimate of {name} needs a number for {' and '.join(missing)}\n"
            f"  try: sizes={{{example}}}"
        )
    values = {known[size]: int(value) for size, value in sizes.items()}
    return [tuple(value_of(dim, values) for dim in tensor.dims) for tensor in signature.inputs]
