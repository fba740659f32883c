"""An instruction's meaning as plain loops, for where nothing else carries it out."""

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE
from opsched.dsl.expr import Array, Load
from opsched.dsl.index import Axis
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.ir import Body, Buffer, For, If, Store
from opsched.lower.legalize import legalizer
from opsched.vdevice.instruction import DRAM, Instruction, Operand
from opsched.vdevice.stages import Stage


def meaning_loops(instruction: Instruction) -> tuple[list[Buffer], Body]:
    """Flat buffers, and legalized loops over them and the parameters.

    There is a buffer for each operand. Those after them hold an operator's intermediate stages,
    and the caller must find room for their `capacity`.
    """
    places: dict[Array, Operand] = {operand.tensor: operand for operand in instruction.operands}
    buffers = {t: Buffer(t.name, t.dtype, (ix.ZERO,), ix.ZERO, DRAM) for t in places}
    for tensor in (tensor for tensors, _ in instruction.stages for tensor in tensors):
        if tensor not in places:
            places[tensor] = Operand(tensor)
            count = ix.product(ix.maximum(dim, 0) for dim in tensor.dims)
            buffers[tensor] = Buffer(tensor.name, tensor.dtype, (count,), count, DRAM)

    def flat(load: Load) -> Load:
        return Load(buffers[load.source], (places[load.source].offset(load.indices),))

    body = [s for stage in instruction.stages for s in _nest(stage, adds=instruction.accumulates)]
    flattened = ir.map_expressions(body, load_rewriter(flat))
    return list(buffers.values()), ir.map_expressions(flattened, legalizer(converts=False))


def _nest(stage: Stage, *, adds: bool) -> Body:
    tensors, meaning = stage
    targets = tuple(Load(tensor, meaning.axes) for tensor in tensors)
    body: Body = (Store(targets, meaning.values),)
    if meaning.combiner is not None:
        body = (Store(targets, meaning.combiner(targets, meaning.values)),)
        body = _loops(
            meaning.reduce_axes, body if meaning.where is TRUE else (If(meaning.where, body),)
        )
        body = body if adds else (Store(targets, meaning.init), *body)
    return _loops(meaning.axes, body)


def _loops(axes: tuple[Axis, ...], body: Body) -> Body:
    for axis in reversed(axes):
        body = (For(axis, axis.start, axis.start + axis.extent, body),)
    return body
