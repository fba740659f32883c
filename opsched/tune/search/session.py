"""What all phases of one search share: its options, its evaluator, its budget and its trials."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opsched.api.module import Module
from opsched.api.strategies import Point
from opsched.auto.choices import Level
from opsched.errors import Error
from opsched.graph.call_sizes import Sizes
from opsched.tune.executors import Failure
from opsched.tune.search.analysis import Analysis
from opsched.tune.search.bench import Job, check
from opsched.tune.search.costs import Costs, Measured
from opsched.tune.search.evaluator import Evaluator
from opsched.tune.search.objectives import Objectives
from opsched.tune.search.results import MEASURED, WRONG, Progress, Trial

Keyed = tuple[str | None, Job]

CPU_NOISE = 0.02
"""A candidate must be faster by this part of its time to count as faster."""

CAREFUL_SECONDS = 0.4
"""For the times that decide."""


@dataclass(eq=False)
class Session:
    """`sizes` are each function's. `deadline` is on the monotonic clock."""

    evaluator: Evaluator
    objectives: Objectives
    sizes: Mapping[str, Sequence[Sizes]]
    budget: int
    deadline: float
    listener: Callable[[Progress], object]
    analysis: Analysis | None = None
    score: float = 1.0
    trials: list[Trial] = field(default_factory=list)
    gains: list[tuple[Level, float]] = field(default_factory=list)
    """What each change that was kept took off the score."""
    _ended: int = 0

    @property
    def module(self) -> Module:
        return self.evaluator.bench.module

    @module.setter
    def module(self, module: Module) -> None:
        self.evaluator.use(replace(self.evaluator.bench, module=module))

    @property
    def noise(self) -> float:
        return 0.0 if self.module.target.is_accelerator else CPU_NOISE

    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def tell(self, phase: str, done: int, total: int) -> None:
        self.listener(Progress(phase, done, total, self.score, self.analysis))

    def advance(self, unnoted: int = 0) -> None:
        """A round's trials end one by one, and are noted together."""
        self._ended = max(self._ended, len(self.trials) + unnoted)
        self.tell("Searching", self._ended, self.budget)

    def required(self, phase: str, jobs: Sequence[Keyed]) -> list[Measured]:
        """Measurements without which it cannot go on."""
        results = self.evaluator.measure(jobs, tick=partial(self.tell, phase))
        for (_, job), result in zip(jobs, results, strict=True):
            if isinstance(result, Failure):
                subject = f"the op-block of {job.stages[-1]}" if job.stages else job.function
                raise Error(f"cannot run {subject}, before any search: {result.message}")
        return [result for result in results if isinstance(result, Measured)]

    def differences(self, jobs: Sequence[Keyed], seconds: float) -> list[Failure | str]:
        """How each differs from the reference. One measurement of the start took `seconds`."""
        patience, tick = self.evaluator.final_patience(seconds), partial(self.tell, "Checking")
        results = self.evaluator.run(check, str, jobs, timeout=patience, tick=tick)
        return [result or "" for result in results]

    def note(
        self, block: str, method: str, level: Level, point: Point, result: Costs | Failure
    ) -> None:
        number = len(self.trials) + 1
        costs = None if isinstance(result, Failure) else result
        trial = Trial(number, block, method, level, point, MEASURED, "", costs, self.score)
        self.trials.append(trial)
        if isinstance(result, Failure):
            self.reject(number, result)
        self.advance()

    def gain(self, level: Level, part: float) -> None:
        """A change of the graph is kept, and takes this off the score."""
        self.score -= part
        self.gains.append((level, part))
        if self.trials:
            self.trials[-1] = replace(self.trials[-1], score=self.score)

    def reject(self, number: int, why: Failure | str) -> None:
        """A text says how its values are wrong."""
        status, message = (WRONG, why) if isinstance(why, str) else (why.kind, why.message)
        self.trials[number - 1] = replace(self.trials[number - 1], status=status, message=message)
