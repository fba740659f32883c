"""`optimize` and `analyze`: their options, and the phases of a search in order."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from opsched.api.module import Module
from opsched.api.records import record_graph, record_point
from opsched.api.strategies import Strategy, by_name, move_to
from opsched.auto.choices import LEVELS
from opsched.emit.module import arguments_of
from opsched.emit.program import Entry
from opsched.errors import Error
from opsched.runtime import host
from opsched.runtime.arguments import as_input, check_count, inputs_in_order
from opsched.runtime.buffers import Array
from opsched.runtime.store import Store
from opsched.tune.executors import open_executor
from opsched.tune.search.analysis import Analysis
from opsched.tune.search.baselines import (
    Baseline,
    baseline_costs,
    check_baseline,
    measure_functions,
)
from opsched.tune.search.bench import Bench
from opsched.tune.search.blocks import ModuleSearch, study_blocks
from opsched.tune.search.combining import Combination
from opsched.tune.search.costs import in_sequence
from opsched.tune.search.evaluator import Evaluator
from opsched.tune.search.finals import final_front, settle_graphs
from opsched.tune.search.graph_search import choose_passes, merge_blocks
from opsched.tune.search.methods import checked_algorithms
from opsched.tune.search.objectives import Objectives, Weights, checked_objectives
from opsched.tune.search.results import BlockResult, FrontPoint, LevelGain, Optimization, Progress
from opsched.tune.search.session import Session
from opsched.tune.search.sizes import Wanted, check_shapes, check_wanted, timed_sizes

_MOST_TRIALS = 1_000_000

_LEAST_SCORE = 1e-6
"""A winner may need no memory at all, and its gain must still be a number."""


def optimize(
    module: Module,
    objectives: Sequence[str] | str | None = None,
    *,
    weights: Weights = None,
    budget: int = 100,
    seed: int = 0,
    algorithms: Sequence[str] | str | None = None,
    time_limit: float | None = None,
    convergence: float | None = None,
    validation: Any = None,
    baseline: Baseline = None,
    sizes: Wanted | None = None,
    strategies: Sequence[Strategy] = (),
    store: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    progress: Callable[[Progress], object] | None = None,
) -> Optimization:
    """Searches for better schedules with `budget` trials, and leaves the module as it is.

    docs/tuning.md describes the options.
    """
    started = time.monotonic()
    _check_module(module)
    goals = checked_objectives(objectives, weights, module.target)
    methods = checked_algorithms(algorithms)
    check_limits(budget, seed, time_limit, timeout, convergence)
    samples = _samples(module, validation)
    check_baseline(baseline, module, samples)
    bench = Bench(
        given := module.copy(), given, by_name(strategies), host.thread_count(threads), samples
    )
    path = None if store is None else Path(store)
    with _opened(bench, goals, sizes, path, workers, scheduler, timeout) as (session, records):
        session.budget, session.deadline = int(budget), started + (time_limit or math.inf)
        session.listener = progress or session.listener
        entries, session.analysis = study_blocks(session)
        analysis, starts = session.analysis, measure_functions(session, "Measuring the start")
        before = in_sequence([start.against(start) for start in starts])
        compared = baseline_costs(session, baseline, before, starts, samples)

        for name, start in zip(given.functions, starts, strict=True):
            choose_passes(session, name, start, before)
            merge_blocks(session, name, before)
        whole = settle_graphs(session, records, starts, before)
        searched = entries if session.module is given else study_blocks(session)[0]
        search = ModuleSearch(session, searched, whole, methods, int(seed))
        stopped = search.run(convergence)

        search.recall(records)
        untouched = replace(search.unchanged, costs=before)
        front = final_front(session, search, starts, untouched)
        points = tuple(
            _point(given if own is untouched else session.module, bench, search, own)
            for own in front
        )
        winner, after = front[0], front[0].costs
        if winner is untouched and session.module is not given:
            session.module = given
            search = ModuleSearch(session, entries, before, methods, int(seed))
            winner = search.unchanged
        _record(records, session.module, search, winner)
        return Optimization(
            points[0].module,
            goals.weights,
            compared,
            before,
            after,
            analysis,
            tuple(_block_results(search, winner)),
            tuple(session.trials),
            _trace(session, search, winner, goals.score(after, before)),
            points,
            stopped,
            time.monotonic() - started,
            session.sizes,
        )


def analyze(
    module: Module,
    *,
    sizes: Wanted | None = None,
    strategies: Sequence[Strategy] = (),
    threads: int | None = None,
    workers: int | None = None,
) -> Analysis:
    """Runs each kind of op-block alone, and tells what bounds it and what search could change."""
    _check_module(module)
    bench = Bench(module, module, by_name(strategies), host.thread_count(threads))
    with _opened(bench, Objectives({"latency": 1}), sizes, None, workers, None, None) as opened:
        return study_blocks(opened[0])[1]


@contextmanager
def _opened(
    bench: Bench,
    goals: Objectives,
    wanted: Wanted | None,
    path: Path | None,
    workers: int | None,
    scheduler: str | None,
    timeout: float | None,
) -> Iterator[tuple[Session, Store]]:
    functions, wanted = bench.module._functions, {} if wanted is None else wanted
    check_wanted(wanted, list(functions.values()))
    shapes = [[array.shape for array in sample] for sample in bench.samples]
    sizes = {
        name: timed_sizes(function, wanted, () if n else shapes)
        for n, (name, function) in enumerate(functions.items())
    }
    with open_executor(workers, scheduler) as executor, Store(path) as store:
        evaluator = Evaluator(executor, store, bench, timeout)
        yield Session(evaluator, goals, sizes, 0, math.inf, lambda _: None), store


def _check_module(module: object) -> None:
    if not isinstance(module, Module):
        raise Error(
            f"search takes a Module, not a {type(module).__name__}\n"
            "  try: opsched.Module(...) or opsched.from_onnx(...)"
        )


def check_limits(
    budget: int,
    seed: int,
    time_limit: float | None,
    timeout: float | None,
    convergence: float | None,
) -> None:
    if not _is_whole(budget) or not 1 <= budget <= _MOST_TRIALS:
        raise Error(f"the budget is a count of trials from 1 to {_MOST_TRIALS:,}, not {budget!r}")
    if not _is_whole(seed):
        raise Error(f"the seed must be a whole number, not {seed!r}")
    _check_positive("time_limit", time_limit, "a positive number of seconds")
    _check_positive("timeout", timeout, "a positive number of seconds")
    _check_positive("convergence", convergence, "a part of the score, between 0 and 1", 1)


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _check_positive(name: str, value: Any, meaning: str, limit: float = math.inf) -> None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < limit):
        raise Error(f"{name} must be {meaning}, not {value!r}")


def _samples(module: Module, validation: Any) -> list[list[Array]]:
    """From one call's inputs or several calls', each a dict by name or a tuple in order."""
    signature = module.signature()
    arguments = arguments_of(signature.inputs, signature.symids)
    entry, samples = Entry(signature.name, "", arguments, (), ()), []
    one = isinstance(validation, Mapping | tuple) or hasattr(validation, "shape")
    for sample in () if validation is None else [validation] if one else validation:
        inputs = inputs_in_order(entry, sample) if isinstance(sample, Mapping) else sample
        inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
        check_count(entry, "input", arguments, len(inputs))
        arrays = list(map(as_input, arguments, inputs))
        check_shapes(signature, [array.shape for array in arrays])
        samples.append(arrays)
    return samples


def _record(store: Store, module: Module, search: ModuleSearch, winner: Combination) -> None:
    for name in module.functions:
        record_graph(store, module, name)
    for entry, key in zip(search.searches, winner.points, strict=True):
        record_point(store, entry.kind.handles[0], dict(key))


def _point(module: Module, bench: Bench, search: ModuleSearch, own: Combination) -> FrontPoint:
    points, strategies = search.points(own), bench.strategies

    def make() -> Module:
        made = module.copy()
        for name, blocks in points.items():
            for symid, point in blocks.items():
                move_to(made.get_op_schedule(name, symid), point, strategies)
        return made

    return FrontPoint(own.costs, {s: p for b in points.values() for s, p in b.items()}, make)


def _block_results(search: ModuleSearch, winner: Combination) -> Iterator[BlockResult]:
    for (entry, own), key in zip(search.searches.items(), winner.points, strict=True):
        names = tuple(entry.kind.everywhere({}))
        after, count = own.costs[key], len(entry.numbers)
        yield BlockResult(entry.kind.function, names, dict(key), own.first, after, count)


def _trace(
    session: Session, search: ModuleSearch, winner: Combination, score: float
) -> tuple[LevelGain, ...]:
    """The whole's measured gain is shared out as the blocks' own gains were."""
    gains = [*session.gains, *search.gains(winner)]
    total = sum(gain for _, gain in gains)
    shares = {level: sum(g for own, g in gains if own == level) / (total or 1) for level in LEVELS}
    left = max(score, _LEAST_SCORE)
    return tuple(
        LevelGain(level, sum(t.level == level for t in session.trials), left**-share)
        for level, share in shares.items()
    )
