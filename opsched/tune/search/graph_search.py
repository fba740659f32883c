"""Search over a function's graph: which passes run, and which neighbouring op-blocks merge."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opsched.dsl.sizes import value_of
from opsched.errors import ScheduleError
from opsched.graph.call_sizes import by_variable
from opsched.graph.sharing import block_name
from opsched.runtime.cache import fingerprint
from opsched.schedule.state import Schedule
from opsched.tune.digests import block_digest
from opsched.tune.executors import Failure
from opsched.tune.search.bench import Job
from opsched.tune.search.costs import Costs, Measured
from opsched.tune.search.kinds import function_key
from opsched.tune.search.objectives import as_vector, shares_of
from opsched.tune.search.session import CAREFUL_SECONDS, Session

_Pair = tuple[Schedule, Schedule]

_LEAST_GAIN = 0.01
"""A changed graph takes other choices away, so it must gain this part of what it touches."""

_MERGING_SHARE = 8
"""At most one trial in so many goes to merges."""


def choose_passes(session: Session, name: str, start: Measured, whole: Costs) -> None:
    """Turns each pass on or off in turn. `start` is the function's, and `whole` the module's."""
    if not session.module._groupings[name].is_untouched:
        return
    best = start.against(start)
    for choice in session.module.choices(name).values():
        if len(session.trials) >= session.budget // 4:
            return
        picks = {choice.name: not choice.default}
        job = Job(name, session.sizes[name], picks=picks, seconds=CAREFUL_SECONDS)
        keyed = function_key(session.evaluator.bench, name, picks), job
        patience = session.evaluator.patience(start.seconds)
        (result,) = session.evaluator.measure([keyed], timeout=patience, stop=session.is_late)
        if result is None:
            return
        costs = result if isinstance(result, Failure) else result.against(start)
        session.note(name, "graph", choice.level, picks, costs)
        if isinstance(costs, Costs) and (gain := _gain(session, best, costs, whole)) > 0:
            if why := session.differences([keyed], start.seconds)[0]:
                session.reject(len(session.trials), why)
                continue
            session.module, best = session.evaluator.bench.changed(job), costs
            session.gain(choice.level, gain)


def _gain(session: Session, before: Costs, after: Costs, whole: Costs, count: int = 1) -> float:
    """What a change in `count` places takes off the module's score. 0 unless it is clear."""
    if session.objectives.loss(shares_of(as_vector(after), as_vector(before))):
        return 0
    weights = session.objectives.vector * (count, count, 1) / as_vector(whole).clip(1e-30)
    old, new = (float(weights @ as_vector(costs)) for costs in (before, after))
    return old - new if new < old * (1 - max(session.noise, _LEAST_GAIN)) else 0


def merge_blocks(session: Session, name: str, whole: Costs) -> None:
    """Tries the pairs that pass most bytes, each merged against the two on their own."""
    tried: set[str] = set()
    most = min(len(session.trials) + session.budget // _MERGING_SHARE, session.budget // 2)
    while len(session.trials) < most and not session.is_late():
        ranked = _pairs(session, name)
        if (digest := next((digest for digest in ranked if digest not in tried), None)) is None:
            return
        tried.add(digest)
        pairs, sizes = ranked[digest], session.sizes[name]
        stages = tuple(symid for block in pairs[0] for symid in block.by_id)
        apart = fingerprint(digest, "apart"), Job(name, sizes, stages, merges=False)
        (start,) = session.required("Analysing", [apart])
        keyed = digest, Job(name, sizes, stages, seconds=CAREFUL_SECONDS)
        patience = session.evaluator.patience(start.seconds)
        (result,) = session.evaluator.measure([keyed], timeout=patience, stop=session.is_late)
        if result is None:
            return
        costs = result if isinstance(result, Failure) else result.against(start)
        first, second = map(block_name, pairs[0])
        session.note(second, "graph", "operator", {"merge": first}, costs)
        if isinstance(costs, Failure):
            continue
        if (gain := _gain(session, start.against(start), costs, whole, len(pairs))) > 0:
            if why := session.differences([keyed], start.seconds)[0]:
                session.reject(len(session.trials), why)
            elif _merged(session, name, pairs):
                session.gain("operator", gain)


def _merged(session: Session, name: str, pairs: Sequence[_Pair]) -> bool:
    module = session.module.copy()
    try:
        module.regroup(name, [[symid for block in pair for symid in block.by_id] for pair in pairs])
    except ScheduleError:
        return False
    session.module = module
    return True


def _pairs(session: Session, name: str) -> dict[str, list[_Pair]]:
    """Those that are equal and share no block, by their digest. The most bytes come first."""
    sizes = by_variable(session.module.signature(name), session.sizes[name][-1])
    found: dict[str, list[_Pair]] = {}
    passed: Counter[str] = Counter()
    for first, second in _neighbours(session, name):
        # Equal blocks are equal pairs only if the same inputs come from the same places.
        wiring = [
            first.inputs.index(t) if t in first.inputs else -1 - (t in first.results)
            for t in second.inputs
        ]
        digest = fingerprint(block_digest(first), block_digest(second), wiring)
        if all(first is not earlier for _, earlier in found.setdefault(digest, [])):
            found[digest].append((first, second))
            passed[digest] += sum(value_of(tensor.bytes, sizes) for tensor in first.results)
    return {digest: found[digest] for digest, _ in passed.most_common()}


def _neighbours(session: Session, name: str) -> Iterator[_Pair]:
    """Blocks without steps, of which the second alone reads the first."""
    function = session.module._function(name)
    readers: dict[object, list[object]] = {tensor: [None] for tensor in function.signature.outputs}
    for block in function.blocks:
        for tensor in block.inputs:
            readers.setdefault(tensor, []).append(block)
    for block in function.blocks:
        if isinstance(block, Schedule) and not block.steps:
            match [*{reader for tensor in block.results for reader in readers.get(tensor, ())}]:
                case [Schedule(steps=()) as reader]:
                    yield block, reader
