"""What `mod.estimate` does: a function's modelled costs, from a run that computes nothing."""

from collections.abc import Mapping

from opsched.api.trace import Estimate
from opsched.errors import UnsupportedError
from opsched.graph.call_sizes import input_shapes
from opsched.graph.function import Function
from opsched.graph.program import build_program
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
