"""What a result's speedup is measured against."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from opsched.api.module import Module
from opsched.errors import Error
from opsched.runtime.buffers import Array
from opsched.runtime.timing import median_seconds
from opsched.tune.search.bench import Job
from opsched.tune.search.costs import Costs, Measured, in_sequence
from opsched.tune.search.kinds import function_key
from opsched.tune.search.session import CAREFUL_SECONDS, Session

Baseline = str | Module | float | Callable[..., Any] | None

PLAIN = "plain"


def check_baseline(baseline: Baseline, module: Module, samples: Sequence[object]) -> None:
    if isinstance(baseline, Module):
        alike = baseline.target.is_accelerator == module.target.is_accelerator
        if not alike or _faces(baseline) != _faces(module):
            raise Error(
                "a baseline module needs the same functions and symbolic sizes, and a target whose "
                "latency has the same unit"
            )
    elif callable(baseline):
        if module.target.is_accelerator:
            raise Error(
                "a function's seconds cannot be a baseline for modelled cycles\n"
                "  try: a number of cycles"
            )
        if not samples:
            raise Error("a function as the baseline needs validation inputs to be timed on")
    elif not (
        0 < baseline < math.inf
        if isinstance(baseline, Real)
        else baseline in (None, "default", PLAIN)
    ):
        raise Error(
            f"{baseline!r} is no baseline\n"
            '  try: "default", "plain", a module, a latency or a function'
        )


def _faces(module: Module) -> dict[str, set[str]]:
    return {name: set(module.signature(name).sizes) for name in module.functions}


def measure_functions(session: Session, phase: str) -> list[Measured]:
    """Each function of the session's module, whole."""
    module = session.module
    return session.required(
        phase,
        [
            (
                function_key(session.evaluator.bench, name),
                Job(name, session.sizes[name], seconds=CAREFUL_SECONDS),
            )
            for name in module.functions
        ],
    )


def baseline_costs(
    session: Session,
    baseline: Baseline,
    before: Costs,
    starts: Sequence[Measured],
    samples: Sequence[Sequence[Array]],
) -> Costs:
    """`before` and `starts` are the costs of the session's module, which no search has changed."""
    if baseline is None or baseline == "default":
        return before
    if isinstance(baseline, str | Module):
        bench = session.evaluator.bench
        other = baseline if isinstance(baseline, Module) else bench.module.plain()
        session.evaluator.use(replace(bench, module=other, rival=other, samples=()))
        results = measure_functions(session, "Measuring the baseline")
        session.evaluator.use(bench)
        pairs = zip(results, starts, strict=True)
        return in_sequence([Measured(own.costs).against(start) for own, start in pairs])
    if callable(baseline):
        call = baseline
        times = [median_seconds(partial(call, *sample), CAREFUL_SECONDS) for sample in samples]
        baseline = sum(times) / len(times)
    return Costs(float(baseline), None, 0, {}, before.operations)
