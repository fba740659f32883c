"""A simulated call, with what each op-block left in DRAM as it ended."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from opsched.dsl.dtypes import byte_size
from opsched.emit.program import Argument
from opsched.emit.signature import dumped
from opsched.runtime.buffers import Array, Shape
from opsched.sim.function import SimulatedFunction
from opsched.sim.log import Log
from opsched.sim.machine import UnwrittenRead, host_bytes

INVERSE_FILL = 0xFF


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The bytes of a block's `result`, or with None of its scratch. `title` is as in a dump."""

    title: str
    result: Argument | None
    shape: Shape
    address: int
    data: Array


@dataclass(frozen=True, slots=True)
class Observed:
    """`places` has the addresses of the weights, the workspace and the arguments."""

    log: Log
    blocks: list[list[Snapshot]]
    places: list[range]
    unwritten: list[UnwrittenRead]

    def events(self, block: int) -> range:
        ends = self.log.block_ends
        return range(ends[block - 1][0] if block else 0, ends[block][0])


def observe(
    function: SimulatedFunction,
    inputs: Sequence[object],
    *,
    unlike: Observed | None = None,
    patches: Mapping[str, Array] | None = None,
) -> Observed:
    """What `unlike` read before anything wrote it starts with every bit changed. `patches` has
    bytes that replace results, by title, as their blocks end."""
    results: dict[int, list[tuple[str, Argument]]] = {}
    for block, title, argument in dumped(function.entry):
        results.setdefault(block, []).append((title, argument))
    blocks: list[list[Snapshot]] = []

    def snapshots(log: Log) -> Iterator[Snapshot]:
        values = iter(log.block_ends[-1][1])
        block, offset, size = islice(values, 3)
        # The workspace comes first among the regions, unless it is empty.
        start = log.regions[0].start + offset if size else 0
        yield Snapshot(f"scratch_{block:x}", None, (size,), start, _at(start, size).copy())
        for title, argument in results.get(block, ()):
            address, shape = next(values), tuple(islice(values, len(argument.shape)))
            data = _at(address, math.prod(shape) * byte_size(argument.dtype))
            if patches and title in patches:
                data[...] = patches[title]
            yield Snapshot(title, argument, shape, address, data.copy())

    def after(log: Log) -> None:
        blocks.append(list(snapshots(log)))

    fill, inverted = (0, []) if unlike is None else (INVERSE_FILL, unlike.unwritten)
    machine, places = function.inspect(inputs, after, fill, inverted)
    return Observed(machine.log, blocks, places, machine.unwritten)


def _at(address: int, size: int) -> Array:
    return np.asarray(host_bytes(address, address + size))
