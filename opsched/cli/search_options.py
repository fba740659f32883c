"""The options that `optimize` and `batch-optimize` share, as they were typed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Self

from opsched.cli.options import option

ArchConfig = Annotated[
    Path | None, option("FILE", "A .json or .toml file of the device's parameters.")
]
Objectives = Annotated[
    str | None, option("A,B,...", "Of latency (the default), throughput, energy and memory.")
]
Weights = Annotated[
    str | None,
    option("X,Y,...", "One for each objective, or inference, throughput, edge or pareto."),
]
Budget = Annotated[int, option("N", "How many trials.", "--search-budget", "--budget")]
Seed = Annotated[int, option("N", "The same seed gives the same result on a simulated device.")]
Algorithms = Annotated[
    str | None, option("A,B,...", "Of annealing, genetic, bayesian, nsga2 and random.")
]
TimeLimit = Annotated[float | None, option("S", "Start no trial after so many seconds.")]
Convergence = Annotated[
    float | None, option("X", "Stop once trials gain less than this part of the score.")
]
Baseline = Annotated[
    str | None, option("WHAT", "For the speedup: default, plain, a latency, or another MODEL.")
]
Sizes = Annotated[
    list[str] | None,
    option("NAME=VALUES", "Tune a symbolic size for n=64, n=1..512 or n=1,8,64."),
]
Scheme = Annotated[str | None, option("NAME", "As for `quantize`, or none.")]
Store = Annotated[
    Path | None, option("FILE", "Keep results here, to resume from and to give to --tuning.")
]
Workers = Annotated[int | None, option("N", "Trials at a time. The default is every CPU.")]
Scheduler = Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")]
Timeout = Annotated[float | None, option("S", "The most for one trial.")]


@dataclass(frozen=True, slots=True)
class Search:
    target: str | None
    arch_config: Path | None
    objectives: str | None
    weights: str | None
    budget: int
    seed: int
    algorithms: str | None
    time_limit: float | None
    convergence: float | None
    baseline: str | None
    sizes: Sequence[str] | None
    scheme: str | None
    store: Path | None
    threads: int | None
    workers: int | None
    scheduler: str | None
    timeout: float | None
    shape: Sequence[str] | None
    schedule: Path | None = None
    validation: Sequence[Path] | None = None
    samples: Sequence[Path] | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From the arguments of a command."""
        return cls(**{f.name: arguments[f.name] for f in fields(cls) if f.name in arguments})
