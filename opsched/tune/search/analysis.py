"""What each kind of op-block asks for, what bounds it, and which strategies apply to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opsched.auto.choices import LEVELS, Choice
from opsched.graph.blocks import describe_block
from opsched.graph.call_sizes import by_variable
from opsched.runtime.tables import table
from opsched.tune.search.costs import Costs
from opsched.tune.search.kinds import Kind
from opsched.tune.search.work import least_bytes


@dataclass(frozen=True, slots=True)
class BlockAnalysis:
    """One for all op-blocks that are equal: `names` has the last symid of each.

    `least_bytes` reads each input and writes each result once. `share` is the part of all blocks'
    latency that these take. `memory_fit` says how full each on-chip memory gets.
    """

    function: str
    names: tuple[str, ...]
    placement: str
    reason: str
    costs: Costs
    least_bytes: int
    share: float
    memory_fit: Mapping[str, float]
    choices: tuple[Choice, ...]

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def intensity(self) -> float:
        """Operations for each byte."""
        return self.costs.operations / max(self.least_bytes, 1)

    @property
    def bottleneck(self) -> str:
        return self.costs.bound

    @property
    def floor(self) -> float:
        return self.costs.floor

    @property
    def array_fit(self) -> float | None:
        """The part of the arrays' peak that it uses."""
        return self.costs.utilisation

    @property
    def strategies(self) -> tuple[str, ...]:
        """Outermost level first."""
        ordered = sorted(self.choices, key=lambda choice: LEVELS.index(choice.level))
        return tuple(dict.fromkeys(choice.strategy for choice in ordered))


@dataclass(frozen=True, slots=True, repr=False)
class Analysis:
    """`unit` is that of latencies: "seconds", measured, or "cycles", modelled. `blocks` are in the
    order in which they first run. `choices` are each function's own. It prints as a table."""

    target: str
    unit: str
    blocks: tuple[BlockAnalysis, ...]
    choices: Mapping[str, tuple[Choice, ...]]

    def rows(self) -> list[list[str]]:
        """Titles, then the blocks as text, the longest first."""
        modelled = self.unit == "cycles"
        fits = ["arrays", "memories"] * modelled
        time = "modelled cycles" if modelled else "time"
        rows = [["op-block", "count", "share", time, "floor", "ops/byte", "bound by", *fits]]
        rows[0].append("strategies")
        for b in sorted(self.blocks, key=lambda block: -block.share):
            fits = [f"{b.array_fit or 0:.0%}", f"{max(b.memory_fit.values(), default=0):.0%}"]
            times = [show_latency(value, self.unit) for value in (b.costs.latency, b.floor)]
            start = [b.name, str(len(b.names)), f"{b.share:.1%}", *times, f"{b.intensity:.3g}"]
            rows.append([*start, b.bottleneck, *fits * modelled, ", ".join(b.strategies)])
        return rows

    def to_dict(self) -> dict[str, Any]:
        """As the values of JSON."""
        from opsched.tune.outputs.facts import analysis_facts

        return analysis_facts(self)

    def _repr_html_(self) -> str:
        from opsched.tune.outputs.report import analysis_display

        return analysis_display(self)

    def __repr__(self) -> str:
        titles, *rows = self.rows()
        return table(titles, rows)


def show_latency(value: float, unit: str) -> str:
    if unit == "cycles":
        return f"{value:,.0f}"
    return f"{value * 1e3:,.3f} ms" if value >= 1e-4 else f"{value * 1e6:.2f} us"


def analyse_block(
    kind: Kind, costs: Costs, share: float, choices: Mapping[str, Choice]
) -> BlockAnalysis:
    first = kind.handles[0]
    signature, memories = first._signature, first.target.memories
    block = describe_block(signature, first.state)
    moved = (least_bytes([first.initial], by_variable(signature, own)) for own in kind.sizes)
    fit = {name: costs.memory_bytes.get(name, 0) / m.size for name, m in memories.items()}
    return BlockAnalysis(
        kind.function,
        tuple(kind.everywhere({})),
        block.placement,
        block.reason,
        costs,
        sum(moved) // len(kind.sizes),
        share,
        fit,
        tuple(choices.values()),
    )
