"""The picture of functions, the op-blocks inside them, and the data that flows between ops."""

from collections.abc import Iterable, Sequence

from opsched.dsl.tensor import Constant, Tensor
from opsched.graph.blocks import OpBlock, describe_blocks
from opsched.graph.function import Function
from opsched.lower.plan import ExternCall
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule
from opsched.vdevice.instruction import DRAM
from opsched.viz import labels
from opsched.viz.labels import FAINT, PLACEMENTS, Tone, lines, shortened, shown, span
from opsched.viz.outline import typed
from opsched.viz.overview import Overview
from opsched.viz.picture import Picture, blank_picture, box, cluster
from opsched.viz.summary import callee, has_choice, has_several_vpes, neighbourhood, summarise

_INPUT, _CONSTANT, _OUTPUT = labels.GREEN, labels.YELLOW, labels.PURPLE
_MEANINGS = {
    "host": "host block: schedulable",
    "device": "device block: schedulable",
    "extern": "extern block: not schedulable",
}


_FEW_BLOCKS, _FEW_STAGES, _MANY_STAGES = 8, 40, 600


def draw_blocks(functions: Sequence[Function], *, collapse: bool = True) -> Picture:
    """A small function shows each stage, and a large one each block."""
    picture = _with_legend()
    for n, function in enumerate(functions):
        if _is_small(function):
            picture.subgraph(_FunctionCluster(function, f"f{n}").draw(range(len(function.blocks))))
        else:
            picture.subgraph(Overview(function, f"f{n}", collapse=collapse).draw())
    return picture


def draw_neighbourhood(function: Function, centre: int, reach: int) -> Picture:
    """Each stage of the block at a position, and of those near it."""
    picture, near = _with_legend(), neighbourhood(summarise(function), centre, reach)
    picture.subgraph(_FunctionCluster(function, "f0", centre).draw(near))
    return picture


def _is_small(function: Function) -> bool:
    stages = sum(len(b.by_id) if isinstance(b, Schedule) else 1 for b in function.blocks)
    return stages <= (_MANY_STAGES if len(function.blocks) <= _FEW_BLOCKS else _FEW_STAGES)


def _with_legend() -> Picture:
    keys = [(_MEANINGS[placement], tone) for placement, tone in PLACEMENTS.items()]
    keys += [("input", _INPUT), ("constant", _CONSTANT), ("output", _OUTPUT)]
    return blank_picture("blocks", labels.legend(keys, 3), ranksep="0.32", nodesep="0.3")


def draw_extern(block: OpBlock) -> Picture:
    """One node, since an extern stage has no loops."""
    call, tone = block.content, PLACEMENTS["extern"]
    assert isinstance(call, ExternCall)
    picture = blank_picture("loops", labels.legend([(_MEANINGS["extern"], tone)], 1))
    notes = [f"in {shown(block.function)}", callee(call), "no loops to schedule"]
    label = _op_label(zip(block.symids, call.op.outputs, strict=True), notes, tone)
    picture.node("extern", label, **box(tone, tone.pale))
    return picture


def _op_label(results: Iterable[tuple[str, Tensor]], notes: Iterable[str], tone: Tone) -> str:
    spans = []
    for symid, tensor in results:
        spans += [span(shown(symid), size=12, bold=True), span(typed(tensor, {}), FAINT, 10)]
    return lines(*spans, *(span(note, tone.strong, 9) for note in notes))


def _notes(stage: Stage) -> list[str]:
    combiner, site = stage.definition.combiner, stage.compute_site
    what = ["scan"] * stage.is_scan
    what += ["scatter" if stage.is_scatter else shown(combiner.name)] if combiner else []
    what += ["inlined"] * stage.inlined + [f"in {shown(stage.scope)}"] * (stage.scope != DRAM)
    what += [shown(request.name) for request in stage.requests.values()]
    where = [f"at {shown(site.stage)}'s {shown(site.axis.name)}"] if site else []
    return [", ".join(what)] * bool(what) + where


class _FunctionCluster:
    """Nodes are numbered, so that no user's name has to be a DOT identifier."""

    def __init__(self, function: Function, key: str, centre: int | None = None) -> None:
        self.centre, self.vpes = centre, has_several_vpes(function)
        self.function, self.signature, self.key = function, function.signature, key
        title = lines(span(f"function {shown(self.signature.name)}", size=13, bold=True))
        self.graph = cluster(key, title, labels.FRAME)
        self.nodes: dict[Tensor, str] = {}
        self.edges: dict[tuple[str, str], bool] = {}
        self.outputs = set(self.signature.outputs)

    def draw(self, positions: Iterable[int]) -> Picture:
        for tensor in self.signature.inputs if self.centre is None else ():
            self.source(tensor)
        blocks = describe_blocks(self.function)
        for n in positions:
            self.block(blocks[n], n)
        for (tail, head), carried in self.edges.items():
            if carried:  # a scan's state: reversed, so that the scan is still drawn below its cell
                note = f"<{span(' earlier rows', FAINT, 9)}>"
                self.graph.edge(head, tail, note, dir="back", style="dashed")
            else:
                self.graph.edge(tail, head)
        return self.graph

    def source(self, tensor: Tensor) -> str:
        """The node that gives a tensor. One that no drawn block makes gets it on first use."""
        if tensor not in self.nodes:
            self.nodes[tensor] = name = f"{self.key}_given{len(self.nodes)}"
            fixed = isinstance(tensor.op, Constant)
            role, tone = ("constant", _CONSTANT) if fixed else ("input", _INPUT)
            if not fixed and tensor not in self.signature.inputs:
                role, tone = "from another block", labels.GREY
            label = _op_label(
                [(self.signature.symids.get(tensor, tensor.name), tensor)], [role], tone
            )
            look = box(tone, tone.pale, "solid") | {"shape": "note" if fixed else "box"}
            self.graph.node(name, label, **look)
        return self.nodes[tensor]

    def block(self, block: OpBlock, position: int) -> None:
        key, content = f"{self.key}_b{position}", block.content
        tone = PLACEMENTS[block.placement]
        title = block.placement + f", {block.where}" * self.vpes
        title = title if self.centre is None else f"#{position}, {title}"
        style = "solid" if block.schedulable else "dashed"
        heading = [span(title, tone.strong, 10, bold=True)]
        heading += [span(shortened(block.reason, 64), FAINT, 9)] * has_choice(block)
        frame = cluster(key, lines(*heading), tone, style)
        frame.graph_attr["labelloc"] = "b"  # fewer edges leave a block than enter it
        if position == self.centre:
            frame.graph_attr["penwidth"] = "3"
        if isinstance(content, Schedule):
            self.stages(frame, content, key, tone)
        else:
            results = list(zip(block.symids, content.op.outputs, strict=True))
            self.op(frame, key, results, [callee(content)], tone)
            self.edges |= {(self.source(tensor), key): False for tensor in content.inputs}
            self.nodes |= dict.fromkeys(content.op.outputs, key)
        self.graph.subgraph(frame)

    def stages(self, frame: Picture, schedule: Schedule, key: str, tone: Tone) -> None:
        order = {symid: n for n, symid in enumerate(schedule.by_id)}
        self.nodes |= {t: f"{key}_{order[stage.id]}" for t, stage in schedule.producers.items()}
        for n, stage in enumerate(schedule.stages):
            name, results = f"{key}_{n}", [(schedule.symids[t], t) for t in stage.tensors]
            self.op(frame, name, results, _notes(stage), tone, inlined=stage.inlined)
            for tensor in stage.reads:
                producer = schedule.producers.get(tensor)
                carried = producer is not None and order[producer.id] > n
                self.edges[self.source(tensor), name] = carried
            if not stage.is_scatter:
                self.edges |= {(name, self.source(tensor)): False for tensor in stage.storage}

    def op(
        self,
        frame: Picture,
        name: str,
        results: Sequence[tuple[str, Tensor]],
        notes: list[str],
        tone: Tone,
        *,
        inlined: bool = False,
    ) -> None:
        look = box(tone, labels.WHITE, "rounded,dashed" if inlined else "rounded")
        if any(tensor in self.outputs for _, tensor in results):
            tone, notes = _OUTPUT, [*notes, "output"]
            look = box(tone, tone.pale) | {"penwidth": "2"}
        frame.node(name, _op_label(results, notes, tone), **look)
