"""The whole module against its start: an earlier search's graph, the front, and the winner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from opsched.api.records import apply_graph_records
from opsched.api.strategies import Point
from opsched.errors import Error
from opsched.runtime.store import Store
from opsched.tune.executors import Failure
from opsched.tune.search.bench import Job, validate
from opsched.tune.search.blocks import ModuleSearch
from opsched.tune.search.combining import Combination, best_first
from opsched.tune.search.costs import Costs, Measured, in_sequence
from opsched.tune.search.kinds import function_key
from opsched.tune.search.session import CAREFUL_SECONDS, Keyed, Session

Points = Mapping[str, Mapping[str, Point]]
"""By function and block."""


def whole_costs(
    session: Session, starts: Sequence[Measured], variants: Sequence[Points], phase: str
) -> list[Costs | None]:
    """Of the session's module with each of these. None if it fails."""
    jobs = [job for points in variants for job in _jobs(session, points)]
    patience = session.evaluator.final_patience(max(start.seconds for start in starts))
    tick = partial(session.tell, phase)
    results = iter(session.evaluator.measure(jobs, timeout=patience, tick=tick))
    found: list[Costs | None] = []
    for _ in variants:
        pairs = [(next(results), start) for start in starts]
        costs = [own.against(start) for own, start in pairs if isinstance(own, Measured)]
        found.append(in_sequence(costs) if len(costs) == len(starts) else None)
    return found


def _jobs(session: Session, points: Points) -> list[Keyed]:
    """One for each function."""
    bench, jobs = session.evaluator.bench, []
    for name in session.module.functions:
        own = points.get(name, {})
        job = Job(name, session.sizes[name], points=own, seconds=2 * CAREFUL_SECONDS)
        mine = any(bench.strategies.keys() & point.values() for point in own.values())
        jobs.append((None if mine else function_key(bench, name, own), job))
    return jobs


def settle_graphs(
    session: Session, store: Store, starts: Sequence[Measured], before: Costs
) -> Costs:
    """Takes an earlier winner's graphs if they beat this search's. Returns the module's costs."""
    phase, given, own = "Measuring the graph", session.evaluator.bench.rival, session.module
    whole = before if own is given else whole_costs(session, starts, [{}], phase)[0] or before
    apply_graph_records(earlier := given.copy(), store)
    if earlier.script() in (given.script(), own.script()):
        return whole
    session.module, score = earlier, partial(session.objectives.score, start=before)
    (costs,) = whole_costs(session, starts, [{}], phase)
    if costs is not None and (gain := score(whole) - score(costs)) > 0:
        seconds = max(start.seconds for start in starts)
        if not any(session.differences(_jobs(session, {}), seconds)):
            session.gain("operator", gain)
            return costs
    session.module = own
    return whole


def final_front(
    session: Session, search: ModuleSearch, starts: Sequence[Measured], given: Combination
) -> list[Combination]:
    """Each with its measured costs, and the winner first. The module as it was `given` competes."""
    while True:
        changed = [own for own in search.trusted_front() if own.points != given.points]
        variants = [search.points(own) for own in changed]
        costs = whole_costs(session, starts, variants, "Measuring the front")
        ran = (replace(own, costs=c) for own, c in zip(changed, costs, strict=True) if c)
        front = best_first([given, search.unchanged, *ran], given.costs, session.objectives)
        if front[0] is given or _is_valid(session, search, front[0]):
            return front


def _is_valid(session: Session, search: ModuleSearch, winner: Combination) -> bool:
    """On the user's inputs. A candidate that is not leaves the search."""
    if not session.evaluator.bench.samples:
        return True
    name = session.module.functions[0]
    job = Job(name, session.sizes[name], points=search.points(winner)[name])
    tick = partial(session.tell, "Validating")
    (problem,) = session.evaluator.run(validate, tuple, [(None, job)], tick=tick)
    if not problem:
        return True
    stages, why = ((), problem.message) if isinstance(problem, Failure) else problem
    if not search.disqualify(winner, name, stages, why):
        raise Error(f"the winner fails on the validation inputs: {why}")
    return False
