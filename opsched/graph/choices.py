"""The choices that shape a function's graph, before it has op-blocks."""

from collections.abc import Mapping

from opsched.auto.choices import Choice
from opsched.auto.devices.operators import operators_of
from opsched.dsl.tensor import Compute
from opsched.graph.dataflow import Graph
from opsched.graph.passes import IMPORTED
from opsched.graph.passes.divisions import has_divisions
from opsched.vdevice import VDevice


def graph_choices(graphs: Mapping[str, Graph], device: VDevice) -> dict[str, Choice]:
    """Those that would change something. `graphs` are the function's, with no pick made.

    "simplify" is whether any pass runs. Each other choice is whether the pass of its name does.
    """
    given, last, found = graphs[IMPORTED], list(graphs.values())[-1], []
    if operators_of(device):
        return {}
    if last is given and sum(isinstance(op, Compute) for op in given.operations) > 1:
        found.append(Choice("simplify", "operator", "fusion", False, (False, True)))
    # The order of a quantized graph's float operations decides its integers.
    if not last.strict and has_divisions(graphs.get("constants", given)):
        found.append(Choice("divisions", "algorithm", "rewrites", False, (False, True)))
    laid_out = "layouts" in graphs and not device.is_accelerator  # whose own pass comes last
    if laid_out and _shapes(graphs["layouts"]) != _shapes(graphs["fusion"]):
        found.append(Choice("layouts", "operator", "layout", True, (False, True)))
    return {choice.name: choice for choice in found}


def _shapes(graph: Graph) -> list[tuple[int, ...]]:
    return [tuple(map(id, op.outputs[0].dims)) for op in graph.operations]
