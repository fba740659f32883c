"""A search's result as HTML: a whole report, its sections alone, and what a notebook shows."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from opsched.api.module import Module
from opsched.emit.toolchain import without_sites
from opsched.errors import Error
from opsched.graph.program import build_program
from opsched.tune.outputs import figures
from opsched.tune.search.analysis import Analysis
from opsched.tune.search.results import Optimization
from opsched.viz.pages import inline_svg, render

_Made = TypeVar("_Made")

_MOST_CODE, _LEAST_OF_A_FILE = 600_000, 4_000
"""In characters."""
_MOST_FILES, _LOOP_TREES, _NOTEBOOK_ROWS = 100, 3, 25


def report_values(result: Optimization, title: str | None = None) -> dict[str, object]:
    """For `optimization.html.j2`, and for `result.html.j2`, which has its sections."""
    module, omitted = result.module, list[str]()

    def attempt(what: str, make: Callable[[], _Made]) -> _Made | None:
        """The figures of a long search are worth a report, even if one picture cannot be made."""
        try:
            return make()
        except Error as error:
            omitted.append(f"{what} is missing: {error}")
            return None

    main, traffic = figures.figure_rows(result)
    tables = {
        "figures": main,
        "traffic": traffic,
        "front": figures.front_rows(result),
        "blocks": figures.block_rows(result),
        "trials": figures.trial_rows(result),
        "skipped": figures.skipped_rows(result),
    }
    return {
        **_analysis_values(result.analysis, title),
        "result": result,
        "cards": figures.cards(result),
        "tables": {name: figures.bounded(rows) for name, rows in tables.items()},
        "skipped": len(tables["skipped"]) - 1,
        "front": inline_svg(figures.front_plot(result).drawing.svg()),
        "convergence": inline_svg(figures.convergence_plot(result).drawing.svg()),
        "tree": attempt("The schedule tree", lambda: _tree(module)),
        "loops": attempt("The loops' tree", lambda: dict(_loops(result))) or {},
        "timelines": attempt("The timeline", lambda: list(_timelines(result))) or [],
        "steps": _cut(result.script(), _MOST_CODE // 3),
        "sources": attempt("The C", lambda: _bounded_sources(_sources(module))) or {},
        "omitted": omitted,
    }


def report_page(result: Optimization, title: str | None = None) -> str:
    return render("optimization.html.j2", **report_values(result, title))


def analysis_page(analysis: Analysis, title: str | None = None) -> str:
    return render("analysis.html.j2", **_analysis_values(analysis, title))


def analysis_section(analysis: Analysis) -> str:
    return render("analysis_section.html.j2", **_analysis_values(analysis, None))


def analysis_display(analysis: Analysis) -> str:
    rows = figures.bounded(analysis.rows(), _NOTEBOOK_ROWS)
    return render("display.html.j2", caption=f"Op-blocks on {analysis.target}", tables=[rows])


def result_display(result: Optimization) -> str:
    changed = [row for row in figures.block_rows(result) if row[-1] != "as at the start"]
    tables = (figures.figure_rows(result)[0], figures.level_rows(result), changed)
    return render(
        "display.html.j2",
        caption=repr(result).partition("\n")[0],
        tables=[figures.bounded(rows, _NOTEBOOK_ROWS) for rows in tables if len(rows) > 1],
    )


def _analysis_values(analysis: Analysis, title: str | None) -> dict[str, object]:
    return {
        "title": f"{title or 'A module'} on {analysis.target}",
        "modelled": analysis.unit == "cycles",
        "analysis": figures.bounded(analysis.rows()),
    }


def _tree(module: Module, *block: str) -> str:
    return inline_svg(module.show_schedule_tree(*block).pipe("svg", encoding="utf-8"))


def _loops(result: Optimization) -> Iterator[tuple[str, str]]:
    """Of the op-blocks that take longest, with those that search changed first."""
    rank = lambda own: (not own.choices, -own.after.latency * len(own.names))
    for block in sorted(result.blocks, key=rank)[:_LOOP_TREES]:
        yield block.names[0], _tree(result.module, block.function, block.names[0])


def _timelines(result: Optimization) -> Iterator[str]:
    module = result.module
    for name in module.functions if module.target.is_accelerator else ():
        estimate = module.estimate(result.sizes[name][-1], function=name)
        yield inline_svg(estimate.timeline().drawing.svg())


def _sources(module: Module) -> dict[str, str]:
    now, defined = map(module._function, module.functions), module._functions.values()
    program, _ = build_program(
        [*now], [*defined], module.target, auto=True, spread="auto", packs=False
    )
    return without_sites(program.code.sources)


def _bounded_sources(sources: Mapping[str, str]) -> dict[str, str]:
    kept, left = {}, _MOST_CODE
    for name, text in list(sources.items())[:_MOST_FILES]:
        most = max(left if len(sources) == 1 else left // 2, _LEAST_OF_A_FILE)
        kept[f"{name}, {len(text.splitlines()):,} lines"] = shown = _cut(text, most)
        left -= len(shown)
    if rest := list(sources)[_MOST_FILES:]:
        kept[f"{len(rest):,} more files"] = "\n".join(rest)
    return kept


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    start = text[:most].rpartition("\n")[0]
    return f"{start}\n... {len(text[len(start) + 1 :].splitlines()):,} more lines are not shown"
