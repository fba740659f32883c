"""Search over all of a module's op-blocks: who gets each trial, and which results to trust."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs

from opsched.api.records import recorded_point
from opsched.api.strategies import STRATEGY, Point
from opsched.auto.choices import Choice, Level
from opsched.auto.picking import unscheduled
from opsched.runtime.store import Store
from opsched.tune.executors import Failure
from opsched.tune.search.analysis import Analysis, analyse_block
from opsched.tune.search.bench import survey
from opsched.tune.search.block_search import BlockSearch
from opsched.tune.search.combining import Combination, Menu, combine
from opsched.tune.search.costs import Costs, Measured
from opsched.tune.search.kinds import Kind, kinds_of
from opsched.tune.search.objectives import as_vector
from opsched.tune.search.session import CAREFUL_SECONDS, Session
from opsched.tune.search.space import BlockSpace, Key, key_of

_CONFIRMING_ROUNDS = 4
_LEAST_WINDOW = 20


@dataclass(eq=False)
class Entry:
    """A kind of block, as it was measured at the `start`. `numbers` are those of its trials."""

    kind: Kind
    start: Measured
    space: BlockSpace
    numbers: dict[Key, int] = field(default_factory=dict)

    @property
    def first(self) -> Costs:
        return self.start.against(self.start)


def study_blocks(session: Session) -> tuple[list[Entry], Analysis]:
    module = session.module
    kinds = kinds_of(module, session.sizes)
    starts = session.required("Analysing", [kind.job(kind.start) for kind in kinds])
    entries = []
    for kind, start in zip(kinds, starts, strict=True):
        block = unscheduled(kind.handles[0].initial, kind.handles[0].state)
        entries.append(Entry(kind, start, BlockSpace(block, _strategies(session, kind, start))))
    times = [entry.first.latency * len(entry.kind.handles) for entry in entries]
    blocks = (
        analyse_block(entry.kind, entry.first, time / (sum(times) or 1), entry.space.choices)
        for entry, time in zip(entries, times, strict=True)
    )
    unit = "cycles" if module.target.is_accelerator else "seconds"
    choices = {name: tuple(module.choices(name).values()) for name in module.functions}
    return entries, Analysis(module.target.name, unit, tuple(blocks), choices)


def _strategies(session: Session, kind: Kind, start: Measured) -> dict[str, Sequence[Choice]]:
    """The user's that are not refused. One that fails in another way does so again in a trial."""
    names = list(session.evaluator.bench.strategies)
    jobs = [kind.job({STRATEGY: name}) for name in names]
    found = session.evaluator.run(
        survey, list, jobs, timeout=session.evaluator.patience(start.seconds)
    )
    return {
        name: own if isinstance(own, list) else ()
        for name, own in zip(names, found, strict=True)
        if not (isinstance(own, Failure) and own.kind == "refused")
    }


class ModuleSearch:
    """`whole` is what the module costs with each block at its start."""

    def __init__(
        self,
        session: Session,
        entries: Sequence[Entry],
        whole: Costs,
        algorithms: Sequence[str],
        seed: int,
    ) -> None:
        self._session, self._whole, self._score = session, whole, session.score
        vectors = [as_vector(entry.first) * len(entry.kind.handles) for entry in entries]
        total = np.sum(vectors, axis=0).clip(1e-30) if vectors else np.ones(3)
        self.searches = {
            entry: BlockSearch(
                entry.space,
                (entry.kind.start, entry.first),
                vector / total,
                session.objectives,
                algorithms,
                random.Random(f"{seed} {n}"),
                max(session.noise, 0.002),
            )
            for n, (entry, vector) in enumerate(zip(entries, vectors, strict=True))
        }
        self._trusted = {(entry, key_of(entry.kind.start)) for entry in entries}

    def run(self, convergence: float | None) -> str:
        """Returns why it stopped. A round's size follows from the budget, and not from the workers,
        so that they do not change the result."""
        session = self._session
        size = min(max(session.budget // 32, 2), 64)
        window = max(_LEAST_WINDOW, 2 * len(self.searches), session.budget // 5)
        while (left := session.budget - len(session.trials)) > 0:
            scores = [trial.score for trial in session.trials[-window - 1 :]]
            if convergence and len(scores) > window and scores[-1] > scores[0] * (1 - convergence):
                return "converged"
            if session.is_late():
                return "time"
            if not (proposals := self._proposals(min(size, left))):
                return "exhausted"
            self._try(proposals)
        return "budget"

    def _proposals(self, count: int) -> list[tuple[Entry, str, Point]]:
        proposals: list[tuple[Entry, str, Point]] = []
        while len(proposals) < count:
            if not (able := [e for e, search in self.searches.items() if not search.is_exhausted]):
                break
            entry = max(able, key=lambda own: self.searches[own].priority)
            if found := self.searches[entry].propose():
                proposals.append((entry, *found))
        return proposals

    def _try(self, proposals: Sequence[tuple[Entry, str, Point]]) -> None:
        session = self._session
        patience = session.evaluator.patience(max(own[0].start.seconds for own in proposals))
        jobs = [entry.kind.job(point) for entry, _, point in proposals]
        results = session.evaluator.measure(
            jobs, timeout=patience, stop=session.is_late, tick=lambda done, _: session.advance(done)
        )
        for (entry, method, point), result in zip(proposals, results, strict=True):
            if result is not None:
                search = self.searches[entry]
                costs = result if isinstance(result, Failure) else result.against(entry.start)
                level = entry.space.level(search.best, point)
                search.observe(point, None if isinstance(costs, Failure) else costs)
                bests = (
                    s.value(s.costs[key_of(s.best)]) - s.value(s.first)
                    for s in self.searches.values()
                )
                session.score = self._score * (1 + sum(bests))
                session.note(entry.kind.name, method, level, point, costs)
                entry.numbers[key_of(point)] = len(session.trials)

    def recall(self, store: Store) -> None:
        """An earlier winner competes too, so that a short search does not lose a long one's result.

        It comes last, since a search must go the same way when it is run again.
        """
        for entry, search in self.searches.items():
            point = recorded_point(store, entry.kind.handles[0])
            if point is not None and key_of(point) not in (*entry.numbers, *search.costs):
                patience = self._session.evaluator.patience(entry.start.seconds)
                (result,) = self._session.evaluator.measure(
                    [entry.kind.job(point)], timeout=patience
                )
                if isinstance(result, Measured):
                    search.observe(point, result.against(entry.start))

    def trusted_front(self) -> list[Combination]:
        """With only points that give the reference's values, and on a CPU were timed once more."""
        trusted, rounds = self._trusted, _CONFIRMING_ROUNDS
        while True:
            menus = [self._menu(entry, trusted if rounds <= 0 else None) for entry in self.searches]
            front = combine(menus, self._whole, self._session.objectives)
            used = (pair for own in front for pair in zip(self.searches, own.points, strict=True))
            if not (doubted := [pair for pair in dict.fromkeys(used) if pair not in trusted]):
                return front
            trusted.update(self._confirmed(doubted))
            rounds -= bool(self._session.noise)

    def _menu(self, entry: Entry, only: set[tuple[Entry, Key]] | None) -> Menu:
        """What is within noise of the start must not win."""
        search, noise = self.searches[entry], self._session.noise
        costs = {
            key: own
            if own is search.first
            else structs.replace(own, latency=own.latency * (1 + noise))
            for key, own in search.costs.items()
            if only is None or (entry, key) in only
        }
        return Menu(len(entry.kind.handles), costs)

    def _confirmed(self, doubted: Sequence[tuple[Entry, Key]]) -> list[tuple[Entry, Key]]:
        session, confirmed = self._session, []
        seconds = max(entry.start.seconds for entry, _ in doubted)
        problems = session.differences([e.kind.job(dict(key)) for e, key in doubted], seconds)
        for (entry, key), problem in zip(doubted, problems, strict=True):
            costs = self.searches[entry].costs
            if not problem and session.noise:
                job = entry.kind.job(dict(key), seconds=CAREFUL_SECONDS)
                patience = session.evaluator.patience(seconds)
                (again,) = session.evaluator.measure([job], timeout=patience)
                if isinstance(again, Measured):
                    costs[key] = again.against(entry.start)
                problem = again if isinstance(again, Failure) else ""
            if problem:
                self._drop(entry, key, problem)
            else:
                confirmed.append((entry, key))
        return confirmed

    def _drop(self, entry: Entry, key: Key, why: Failure | str) -> None:
        del self.searches[entry].costs[key]
        if key in entry.numbers:
            self._session.reject(entry.numbers[key], why)

    def disqualify(
        self, combination: Combination, function: str, stages: Sequence[str], why: str
    ) -> bool:
        """Drops its point for the block with these stages. False if that is the block's start."""
        for entry, key in zip(self.searches, combination.points, strict=True):
            kind = entry.kind
            holds = any(handle.initial.by_id.keys() & stages for handle in kind.handles)
            if kind.function == function and holds and key != key_of(kind.start):
                self._drop(entry, key, why)
                return True
        return False

    def gains(self, winner: Combination) -> list[tuple[Level, float]]:
        """Each step toward a block's winner counts for the outermost level that it changed."""
        gains: list[tuple[Level, float]] = []
        for (entry, search), last in zip(self.searches.items(), winner.points, strict=True):
            best, value, least = (
                search.start,
                search.value(search.first),
                search.value(search.costs[last]),
            )
            for key, costs in search.costs.items():
                if least <= (own := search.value(costs)) < value:
                    gains.append((entry.space.level(best, dict(key)), self._score * (value - own)))
                    best, value = dict(key), own
        return gains

    def points(self, combination: Combination) -> dict[str, Mapping[str, Point]]:
        """By function and block, where they differ from the start."""
        found: dict[str, dict[str, Point]] = {name: {} for name in self._session.module.functions}
        for entry, key in zip(self.searches, combination.points, strict=True):
            if key != key_of(entry.kind.start):
                found[entry.kind.function] |= entry.kind.everywhere(dict(key))
        return {**found}

    @property
    def unchanged(self) -> Combination:
        return Combination(tuple(key_of(e.kind.start) for e in self.searches), self._whole)
