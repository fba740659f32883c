"""The tables and plots of a search's result, which take no compiling."""

from collections.abc import Callable, Sequence

from opsched.api.strategies import Point
from opsched.tune.pareto import front
from opsched.tune.search.analysis import show_latency
from opsched.tune.search.costs import Costs, ratio
from opsched.tune.search.results import MEASURED, Optimization
from opsched.viz.labels import shortened
from opsched.viz.scatter import Dot, Scatter

Rows = list[list[str]]
"""Titles, and then cells."""

MOST_ROWS = 200
_MOST_DOTS, _MOST_CHARACTERS = 100, 600

_STOPS = {
    "budget": "it spent its budget",
    "time": "it reached its time limit",
    "converged": "it converged",
    "exhausted": "it had nothing left to try",
}


def figure_rows(result: Optimization) -> tuple[Rows, Rows]:
    """Before and after: the main figures, and the bytes on each route between memories."""
    titles, *rows = result.rows()
    routes = [row for row in rows if row[0].startswith("bytes, ")]
    return [titles, *(row for row in rows if row not in routes)], [titles, *routes]


def cards(result: Optimization) -> list[tuple[str, str, str]]:
    """The headline figures, each with its title and a remark."""
    unit, first, now = result.analysis.unit, result.baseline, result.after
    latency = " to ".join(show_latency(costs.latency, unit) for costs in (first, now))
    latency += " modelled cycles" if unit == "cycles" else ", measured"
    against = "" if first is result.before else ", against the baseline"
    found = [(f"{result.speedup:.3f}x", f"Speedup{against}", latency)]
    if (saved := result.energy_reduction) is not None:
        energy = " to ".join(f"{(costs.energy_pj or 0) / 1e6:,.3f}" for costs in (first, now))
        found.append((_percent(-saved), f"Modelled energy{against}", f"{energy} uJ"))
    sizes = first.memory or result.before.memory, now.memory
    change = _percent(100 * (ratio(sizes[1], sizes[0]) - 1)) if sizes[0] else f"{sizes[1]:,}"
    title = "Memory" + against * bool(first.memory)
    found.append((change, title, f"{sizes[0]:,} to {sizes[1]:,} bytes"))
    spent = f"in {result.seconds:,.1f} s; {_STOPS[result.stopped]}"
    return [*found, (f"{len(result.trials):,}", "Trials", spent)]


def _percent(change: float) -> str:
    return f"{change:+.1f}%" if round(change, 1) else "0%"


def _axes(result: Optimization) -> dict[str, Callable[[Costs], float]]:
    """Latency, energy where there is a model of it, and memory."""
    modelled = result.analysis.unit == "cycles"
    axes: dict[str, Callable[[Costs], float]] = {
        "modelled cycles" if modelled else "time, ms": lambda c: c.latency * (modelled or 1e3),
        "modelled energy, uJ": lambda c: (c.energy_pj or 0) / 1e6,
        "memory, bytes": lambda c: c.memory,
    }
    if result.after.energy_pj is None:
        del axes["modelled energy, uJ"]
    return axes


def front_plot(result: Optimization) -> Scatter:
    """Of the two objectives that weigh most, or of the only one and another."""
    axes, weights = _axes(result), result.weights
    weight = lambda title: sum(
        own
        for name, own in weights.items()
        if (name in title if name in ("energy", "memory") else title == next(iter(axes)))
    )
    heaviest = sorted(axes, key=weight, reverse=True)[:2]
    x, y = (title for title in axes if title in heaviest)
    winner, *others = (point.costs for point in result.front)
    named = {"winner": winner, "start": result.before}
    named |= {str(n): costs for n, costs in enumerate(others, 1)}
    places = [(axes[x](costs), axes[y](costs)) for costs in named.values()]
    best, labelled = front(places), enumerate(zip(places, named, strict=True))
    dots = [Dot(*place, name, n in best) for n, (place, name) in labelled]
    return Scatter("The start, and the schedules of the front", x, y, dots, numbered=False)


def front_rows(result: Optimization) -> Rows:
    axes = _axes(result)

    def number(title: str, value: float) -> str:
        return f"{value:,.{4 if title.endswith(('ms', 'uJ')) else 0}f}"

    rows = [
        [name, *(number(t, axis(point.costs)) for t, axis in axes.items()), str(len(point.choices))]
        for name, point in zip(
            ["0, the winner", *map(str, range(1, len(result.front)))], result.front, strict=True
        )
    ]
    return [["schedule", *axes, "op-blocks changed"], *rows]


def convergence_plot(result: Optimization) -> Scatter:
    """Each trial that bettered the score is named, and a sample of the others is drawn."""
    dots, best = [Dot(0, 1, "start", on_front=True)], 1.0
    step = -(-len(result.trials) // _MOST_DOTS)
    for trial in result.trials:
        better, best = trial.score < best, min(trial.score, best)
        if better or (len(result.trials) - trial.number) % step == 0:
            label = f"{trial.level}: {shortened(trial.block, 30)}" * better
            dots.append(Dot(trial.number, best, label, better))
    return Scatter(
        "The best score so far", "trials", "score", dots, numbered=False, legend="a new best"
    )


def level_rows(result: Optimization) -> Rows:
    rows = [[own.level, f"{own.trials:,}", f"{own.gain:.3f}x"] for own in result.trace]
    return [["level", "trials", "gain in the score"], *rows]


def block_rows(result: Optimization) -> Rows:
    """Those that gained most come first."""
    unit, several = result.analysis.unit, len(result.module.functions) > 1
    lost = lambda own: (not own.choices, len(own.names) * (own.after.latency - own.before.latency))
    rows = [
        [
            f"{own.function}: " * several + own.names[0],
            *(f"{count:,}" for count in (len(own.names), own.trials)),
            *(show_latency(costs.latency, unit) for costs in (own.before, own.after)),
            f"{ratio(own.before.latency, own.after.latency):.3f}x",
            _spelled(own.choices) or "as at the start",
        ]
        for own in sorted(result.blocks, key=lost)
    ]
    time = "modelled cycles" if unit == "cycles" else "time"
    titles = ["op-block", "count", "trials", f"{time} before", "after", "speedup", "chosen values"]
    return [titles, *rows]


def trial_rows(result: Optimization) -> Rows:
    unit = result.analysis.unit
    rows = [
        [
            *(str(t.number), t.block, t.method, t.level, _spelled(t.choices)),
            show_latency(t.costs.latency, unit) if t.costs and t.status == MEASURED else t.status,
            f"{t.score:.4f}",
        ]
        for t in result.trials[: MOST_ROWS + 1]
    ]
    time = "modelled cycles" if unit == "cycles" else "time"
    return [["trial", "op-block", "method", "level", "values", time, "best score"], *rows]


def skipped_rows(result: Optimization) -> Rows:
    rows = [
        [str(t.number), t.block, _spelled(t.choices), t.status, t.message]
        for t in result.trials
        if t.status != MEASURED
    ]
    return [["trial", "op-block", "values", "status", "reason"], *rows]


def _spelled(point: Point) -> str:
    return "\n".join(f"{name} = {value}" for name, value in point.items())


def bounded(rows: Sequence[Sequence[str]], most: int = MOST_ROWS) -> Rows:
    """A table of a size that a page can hold, which says if it is cut."""
    kept = [[shortened(cell, _MOST_CHARACTERS) for cell in row] for row in rows[: most + 1]]
    return kept + [["and more", *[""] * (len(rows[0]) - 1)]] * (len(rows) > most + 1)
