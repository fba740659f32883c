"""The passes that simplify a model's graph and cut it into op-blocks, in order."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from opsched.graph.dataflow import Graph
from opsched.graph.passes.constants import fold_constants
from opsched.graph.passes.divisions import move_divisions
from opsched.graph.passes.factors import move_factors
from opsched.graph.passes.fusion import fuse
from opsched.graph.passes.integers import use_integer_sums
from opsched.graph.passes.layouts import choose_layouts
from opsched.graph.passes.matrices import block_matrices
from opsched.graph.passes.narrowing import narrow_weights
from opsched.graph.passes.scales import fold_scales
from opsched.graph.passes.signs import shift_to_unsigned
from opsched.graph.passes.strictness import make_strict
from opsched.graph.passes.subexpressions import merge_equal_computes
from opsched.graph.passes.views import inline_views
from opsched.progress import track
from opsched.vdevice.device import VDevice
from opsched.vdevice.kinds import share_layouts

IMPORTED = "import"

PASSES: dict[str, Callable[[Graph], Graph]] = {
    "factors": move_factors,
    "views": inline_views,
    "integers": use_integer_sums,
    "constants": fold_constants,
    "signs": shift_to_unsigned,
    "divisions": move_divisions,
    "subexpressions": merge_equal_computes,
    "strictness": make_strict,
    "scales": fold_scales,
    "narrowing": narrow_weights,
    "fusion": fuse,
    "layouts": choose_layouts,
}

_OPTIONAL = ("divisions",)


def run_passes(graph: Graph, device: VDevice, picks: Mapping[str, object]) -> dict[str, Graph]:
    """The graph as it was given, and after each pass. `picks` turn passes on and off."""
    after = {IMPORTED: graph}
    graph = replace(graph, cpu=None if device.is_accelerator else device.processor)
    titles = [title for title in PASSES if picks.get(title, title not in _OPTIONAL)]
    for title in track("Simplifying the graph", titles):
        graph = after[title] = PASSES[title](graph)
    if device.is_accelerator and not device.unconstrained and share_layouts(device):
        after["matrices"] = block_matrices(graph, device)
    return after
