"""Storing apart the even and the odd elements that a strided window reads again and again."""

from collections.abc import Sequence

from opsched.auto import access
from opsched.auto.loops import MOST_PHASES, vector_axis
from opsched.auto.writer import Writer
from opsched.dsl import index as ix
from opsched.dsl.expr import loads_in
from opsched.schedule.stage import Stage


def store_by_phase(writer: Writer, stage: Stage, readers: Sequence[Stage]) -> bool:
    """Lays a stage out so that its reader's vectors are adjacent, if that saves shuffles."""
    if stage.definition.combiner or len(readers) != 1 or not readers[0].definition.combiner:
        return False
    reader = readers[0].definition
    reads = [load for load in loads_in(*reader.expressions) if load.source in stage.tensors]
    if len(reads) != 1 or not reads[0].indices or not reader.axes:
        return False
    place, vector = reads[0].indices[-1], reader.axes[-1]
    stride = ix.stride_of(place, vector)
    if stride is None or not stride.is_constant or not 1 < stride.offset <= MOST_PHASES:
        return False
    repeats = access.points(reader.reduce_axes) >= 2 * stride.offset**2
    wide = access.typical(vector.extent) >= access.lanes(reader, writer.processor)
    if not (repeats and wide) or vector_axis(writer, readers[0], ()) is not vector:
        return False
    steps = len(writer.schedule.steps)
    if writer.choose(stage.id, "phases", "kernel", "vector loops", True):
        with writer.if_allowed():
            writer.lay_out(stage.id, lambda i: [*i[:-1], ix.mod(i[-1], stride), i[-1] // stride])
    return len(writer.schedule.steps) > steps
