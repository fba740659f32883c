"""An analysis and a search's result as the values of JSON."""

from dataclasses import asdict
from typing import Any

import msgspec

from opsched.tune.search.analysis import Analysis
from opsched.tune.search.costs import Costs
from opsched.tune.search.results import Optimization


def analysis_facts(analysis: Analysis) -> dict[str, Any]:
    derived = ("intensity", "bottleneck", "floor", "array_fit", "strategies")
    blocks = [
        asdict(block) | {name: getattr(block, name) for name in derived}
        for block in analysis.blocks
    ]
    return _plain(**_setting(analysis), blocks=blocks, choices=analysis.choices)


def result_facts(result: Optimization) -> dict[str, Any]:
    names = (
        *("speedup", "energy_reduction", "weights", "stopped", "seconds", "sizes"),
        *("trace", "blocks", "trials"),
    )
    return _plain(
        **_setting(result.analysis),
        **{name: getattr(result, name) for name in names},
        **{side: _costs(getattr(result, side)) for side in ("baseline", "before", "after")},
        front=[{"costs": _costs(point.costs), "choices": point.choices} for point in result.front],
        analysis=analysis_facts(result.analysis),
    )


def _costs(costs: Costs) -> dict[str, Any]:
    return msgspec.structs.asdict(costs) | {"memory": costs.memory, "throughput": costs.throughput}


def _setting(analysis: Analysis) -> dict[str, object]:
    return {"target": analysis.target, "unit": analysis.unit, "modelled": analysis.unit == "cycles"}


def _plain(**facts: object) -> dict[str, Any]:
    """With lists for tuples, and Python's numbers for NumPy's."""
    encoded = msgspec.json.encode(facts, enc_hook=lambda number: number.item())
    return msgspec.json.decode(encoded, type=dict)
