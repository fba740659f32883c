"""Exports one op-block, with the inputs that it gets in a call and the outputs that it gives."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opsched.api.executable import Executable
from opsched.dsl.index import Var
from opsched.emit.marks import results_of
from opsched.graph.excerpt import excerpt
from opsched.graph.function import Function
from opsched.graph.program import build_program
from opsched.graph.watching import View, watch_blocks
from opsched.lower.plan import tensors_of
from opsched.runtime.buffers import Array
from opsched.runtime.exporting import export
from opsched.vdevice import VDevice


def export_block(
    now: Function,
    defined: Function,
    position: int,
    device: VDevice,
    inputs: Sequence[object],
    folder: Path,
    *,
    freestanding: bool,
) -> Executable:
    """`now` is the function as it is scheduled, and `inputs` are the whole function's."""
    program, (plan,) = build_program([now], [defined], device, auto=True)
    made = results_of(plan)[position]
    used = dict.fromkeys(tensors_of(plan.steps[position]))
    read = [tensor for tensor in used if tensor not in made and tensor not in plan.weights]
    given, expected, sizes = list[Array](), list[Array](), dict[Var, int]()

    def after(n: int, view: View, solved: Mapping[Var, int]) -> None:
        if n == position:
            given.extend(view(tensor).copy() for tensor in read)
            expected.extend(view(tensor).copy() for tensor in made)
            sizes.update(solved)

    watch_blocks(Executable(program)._function, plan, inputs, after)
    alone = [[excerpt(f, [f.blocks[position]], read, made, sizes)] for f in (now, defined)]
    exe = Executable(build_program(alone[0], alone[1], device, auto=True)[0])
    files = {f"input_{n}.npy": _npy(array) for n, array in enumerate(given)}
    files |= {f"expected_{n}.npy": _npy(array) for n, array in enumerate(expected)}
    export(exe.program, folder, samples=exe._samples(given) if freestanding else None, extras=files)
    return exe


def _npy(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
