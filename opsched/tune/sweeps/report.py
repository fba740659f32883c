"""A sweep as one HTML page, with plotly inside it."""

from __future__ import annotations

from html import escape
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from opsched.errors import UnsupportedError
from opsched.tune.sweeps import rows as columns
from opsched.tune.sweeps.rows import TITLES, Row, cell
from opsched.viz.pages import inline_svg, render
from opsched.viz.scatter import is_wide

if TYPE_CHECKING:
    from opsched.tune.sweeps.result import Sweep


def plotly_script() -> Markup:
    try:
        from plotly.offline import get_plotlyjs
    except ModuleNotFoundError:
        raise UnsupportedError(
            'the report of a sweep needs plotly\n  try: pip install "opsched[reports]"'
        ) from None
    return Markup(get_plotlyjs())


def report(sweep: Sweep) -> str:
    able = list(filter(columns.is_candidate, sweep.rows))
    front = sweep.front()
    cards = [
        (f"{len(sweep.rows):,}", "points", f"{len(able):,} run on their device"),
        (f"{len(front):,}", "on the Pareto front", ", ".join(sweep.objectives)),
    ]
    for column in ("cycles", "energy_pj") if able else ():
        best = sweep.best(column, *sweep.objectives)
        figure = f"{best[column] / 1e6:,.2f} µJ" if column == "energy_pj" else f"{best[column]:,}"
        title = "least modelled energy" if column == "energy_pj" else "fewest modelled cycles"
        cards.append((figure, title, sweep.label(best)))
    return render(
        "sweep.html.j2",
        title=sweep.title,
        caption=sweep.caption,
        cards=cards,
        plotly=plotly_script() if able else "",
        chart=_chart(sweep, able) if able else None,
        picture=inline_svg(sweep.plot().drawing.svg()) if able else "",
        front=[line[:-2] for line in sweep.cells(front)],
        effects=_effects(sweep, able),
        table=sweep.cells(sweep.rows),
        reasons=[("points", "reason"), *sweep.reasons()],
    )


def _chart(sweep: Sweep, able: list[Row]) -> dict[str, Any]:
    """For the page's script. Plotly reads tags in text, so that is escaped for it."""
    names = columns.numeric(sweep.rows)
    values = [[float(row[name]) for row in able] for name in names]
    pairs = combinations_with_replacement(enumerate(names), 2)
    hints = ([sweep.label(r), *(f"{t}: {cell(c, r[c])}" for c, t in TITLES.items())] for r in able)
    return {
        "columns": [
            {"title": TITLES.get(name, name), "values": own, "wide": is_wide(own)}
            for name, own in zip(names, values, strict=True)
        ],
        "axes": [names.index(name) for name in sweep.axes],
        "fronts": {f"{i} {j}": columns.on_front(able, (a, b)) for (i, a), (j, b) in pairs},
        "hints": ["<br>".join(escape(line, quote=False) for line in hint) for hint in hints],
    }


def _effects(sweep: Sweep, able: list[Row]) -> list[list[str]]:
    """For each value of each parameter, the range of costs among the points that have it."""
    shown = ("cycles", "energy_pj")
    lines = [
        ["parameter", "value", *(f"{TITLES[c]}: {e}" for c in shown for e in ("least", "most"))]
    ]
    for name in sweep.varied:
        groups: dict[str, list[Row]] = {}
        for row in able:
            groups.setdefault(cell(name, row[name]), []).append(row)
        lines += [
            [
                name,
                value,
                *(cell(c, end(row[c] for row in own)) for c in shown for end in (min, max)),
            ]
            for value, own in groups.items()
        ]
    return lines
