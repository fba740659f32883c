"""What `opsched.optimize` tells while it runs, and what it returns."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from opsched.api.module import Module
from opsched.api.strategies import Point
from opsched.auto.choices import Level
from opsched.errors import UnsupportedError
from opsched.runtime.tables import table
from opsched.tune.search.analysis import Analysis, show_latency
from opsched.tune.search.costs import Costs, ratio

MEASURED, WRONG = "measured", "wrong"


@dataclass(frozen=True, slots=True)
class Progress:
    """`done` of the `total` parts of a phase. `score` is the best so far, from 1 down."""

    phase: str
    done: int
    total: int
    score: float
    analysis: Analysis | None


@dataclass(frozen=True, slots=True)
class Trial:
    """One candidate for a `block`, or for a function's graph. `score` is the module's best since.

    `status` is "measured", or why it was skipped: "refused", "error", "crash", "timeout" or
    "wrong".
    """

    number: int
    block: str
    method: str
    level: Level
    choices: Point
    status: str
    message: str
    costs: Costs | None
    score: float


@dataclass(frozen=True, slots=True)
class LevelGain:
    """By what factor the trials at one level bettered the score. The four multiply to the whole."""

    level: Level
    trials: int
    gain: float


@dataclass(frozen=True, slots=True)
class BlockResult:
    """For some op-blocks that are equal. Its costs are those of one, run alone."""

    function: str
    names: tuple[str, ...]
    choices: Point
    before: Costs
    after: Costs
    trials: int


@dataclass(frozen=True)
class FrontPoint:
    """Its costs are those of the whole module. `choices` has those that differ from the start."""

    costs: Costs
    choices: Mapping[str, Point]
    _make: Callable[[], Module] = field(repr=False, compare=False)

    @cached_property
    def module(self) -> Module:
        return self._make()


@dataclass(frozen=True, repr=False)
class Optimization:
    """`module` is the winner, and `before` and `after` are the costs of the whole start and winner.

    `weights` are by objective. `front` starts with the winner. `stopped` is "budget", "time",
    "converged" or "exhausted". `sizes` are those at which each function was timed. It prints as a
    summary.
    """

    module: Module
    weights: Mapping[str, float]
    baseline: Costs
    before: Costs
    after: Costs
    analysis: Analysis
    blocks: tuple[BlockResult, ...]
    trials: tuple[Trial, ...]
    trace: tuple[LevelGain, ...]
    front: tuple[FrontPoint, ...]
    stopped: str
    seconds: float
    sizes: Mapping[str, Sequence[Mapping[str, int]]]

    @property
    def speedup(self) -> float:
        """Over the baseline."""
        return ratio(self.baseline.latency, self.after.latency)

    @property
    def energy_reduction(self) -> float | None:
        """In percent of the baseline's modelled energy. None where there is no energy model."""
        first, now = self.baseline.energy_pj, self.after.energy_pj
        return None if first is None or now is None else 100 * (1 - ratio(now, first))

    def script(self) -> str:
        """The Python that turns the module as it was defined, called `mod`, into the winner.

        Choices are written out as steps, except on several vPEs, where the plan cuts the blocks.
        """
        module = self.module.copy()
        for grouping in module._groupings.values() if len(module.target.vpes) < 2 else ():
            for handle in grouping.handles.values():
                if handle.state.is_automatic and handle.state.picks:
                    handle.auto()
        return module.script()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_dict()` to a .json file, the report to an .html file, or to a .py file a
        script that defines the winner as `mod`, from a `.definitions` file beside it."""
        from opsched.tune.outputs.saving import save_result

        save_result(self, Path(path))

    def report(self, path: str | os.PathLike[str], *, title: str | None = None) -> None:
        """Writes one HTML file that needs no network. `title` names the model."""
        from opsched.tune.outputs.saving import PAGES, save_result

        if Path(path).suffix.lower() not in PAGES:
            raise UnsupportedError(f"cannot write a report to {path}: it must end in .html")
        save_result(self, Path(path), title)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the modules, as the values of JSON."""
        from opsched.tune.outputs.facts import result_facts

        return result_facts(self)

    def _repr_html_(self) -> str:
        from opsched.tune.outputs.report import result_display

        return result_display(self)

    def rows(self) -> list[list[str]]:
        """Titles, then each figure as text: of the baseline if it is another, before, and after."""
        unit, sides = self.analysis.unit, {"before": self.before, "after": self.after}
        sides = sides if self.baseline is self.before else {"baseline": self.baseline, **sides}
        modelled = unit == "cycles"
        figures: dict[str, Callable[[Costs], object]] = {
            "modelled cycles" if modelled else "time": lambda c: show_latency(c.latency, unit),
            "operations a cycle" if modelled else "G operations a second": lambda c: (
                f"{c.throughput / (1 if modelled else 1e9):,.1f}"
            ),
            "modelled energy, uJ": lambda c: c.energy_pj and f"{c.energy_pj / 1e6:,.3f}",
            "memory, bytes": lambda c: c.memory and f"{c.memory:,}",
            "array utilisation": lambda c: c.utilisation and f"{c.utilisation:.1%}",
            "scratchpad reuse": lambda c: c.reuse and f"{c.reuse:.1f}",
        }
        rows = [[name, *(str(f(c) or "") for c in sides.values())] for name, f in figures.items()]
        rows += (
            [f"bytes, {route}", *(f"{c.traffic.get(route, 0):,}" for c in sides.values())]
            for route in dict.fromkeys(r for costs in sides.values() for r in costs.traffic)
        )
        return [["", *sides], *(row for row in rows if any(row[1:]))]

    def __repr__(self) -> str:
        titles, *rows = self.rows()
        saved = self.energy_reduction
        energy = (
            "" if saved is None else f", {abs(saved):.1f}% {'more' if saved < 0 else 'less'} energy"
        )
        skipped = sum(trial.status != MEASURED for trial in self.trials)
        gains = ", ".join(f"{own.level} {own.gain:.3f}x" for own in self.trace)
        return (
            f"{self.speedup:.3f}x as fast{energy} on {self.analysis.target}, after "
            f"{len(self.trials)} trials ({skipped} skipped) in {self.seconds:.1f} s\n"
            f"{table(titles, rows)}\ngained by level: {gains}"
        )
