"""Tries one case of an instruction: its way through the words, and the values that it gives."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from opsched.dsl import dtypes
from opsched.dsl.expr import Apply, Checked, walk
from opsched.dsl.semantics import FLOAT_FUNCTIONS, Values
from opsched.errors import Error
from opsched.sim.cases import Case, FaultError
from opsched.sim.checking.bench import Bench, Model
from opsched.sim.decoder import Decoder, WordError
from opsched.sim.devices import Chip
from opsched.sim.footprint import Footprint
from opsched.sim.hooks import WINDOW
from opsched.sim.log import Log, Region
from opsched.sim.machine import Machine
from opsched.sim.steps import Rules
from opsched.vdevice import DRAM, Driver, Instruction
from opsched.vdevice.dram import HOST_ADDRESSES
from opsched.vdevice.routes import memory_title

State = Mapping[str, NDArray[np.uint8]]
"""The bytes of DRAM and of each memory."""

_ROUNDED_BY_LIBRARY = FLOAT_FUNCTIONS.keys() - {"floor", "ceil", "trunc", "rint", "sqrt"}
_PAGE = 4096


def try_encoding(bench: Bench, case: Case) -> None:
    with _about(case):
        entries = bench.words(case.instruction, case.addresses, case.arguments)
        identity = (WINDOW + HOST_ADDRESSES.stop, 0, 0)
        decoded = list(Decoder(bench.instruction_set, Log()).decode([identity, *entries]))
        names = [step.variant.rules.instruction.name for step, _ in decoded]
        wanted = [*(case.instruction.keeps or ())[:1], case.instruction]
        if [step.variant.rules.instruction for step, _ in decoded] != wanted:
            raise FaultError(f"its words are decoded as {', '.join(names) or 'nothing'}")
        step, addresses = decoded[-1]
        read = replace(case, addresses=addresses, arguments=tuple(step.variant.sizes.values()))
        if read != case:
            raise FaultError(f"its words are decoded with {read}")


def try_values(bench: Bench, model: Model, rng: random.Random, case: Case) -> None:
    """Runs the same words on the same bytes in the simulator and in the C model."""
    with _about(case):
        operands, numbers = _Operands(bench, case), np.random.default_rng(rng.getrandbits(64))
        page = np.empty(case.dram_bytes + _PAGE, np.uint8)
        dram = page[-page.ctypes.data % _PAGE :][: case.dram_bytes]
        live = {DRAM: dram, **model.memories}
        operands.fill(live, numbers)
        before = {scope: data.copy() for scope, data in live.items()}
        pairs = zip(case.route.places, case.addresses, strict=True)
        start, entries = dram.ctypes.data, []
        if bench.device.translates_addresses:
            start, entries = case.dram_start, [(WINDOW + len(dram), start, case.dram_start)]
        addresses = [at + start * (scope == DRAM) for scope, at in pairs]
        entries += bench.words(case.instruction, addresses, case.arguments)

        # The simulator goes first, since it refuses an address that the model would follow.
        log = Log(regions=[Region("DRAM", dram.ctypes.data, dram.ctypes.data + len(dram), True)])
        contents = {name: data.data for name, data in model.memories.items()}
        chip = Chip(contents, {name: b"\1" * len(data) for name, data in contents.items()})
        machine = Machine(bench.instruction_set, chip, log)
        machine.consume(entries, range(0))
        simulated = {name: np.frombuffer(data, np.uint8) for name, data in machine.contents.items()}
        simulated[DRAM], dram[...] = dram.copy(), before[DRAM]
        model.run(entries)
        operands.compare(simulated, live, ("NumPy", "the C model"), list(live))
        if isinstance(case.instruction.encoding, Driver):
            operands.run_meaning(before)
            # On chip, a driver may leave whatever it likes outside its results.
            operands.compare(before, simulated, ("its meaning", "what it issues"), [DRAM])


@contextmanager
def _about(case: Case) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (FaultError, WordError, Error) as error:
        raise FaultError(f"{error}\n  with {case}") from error


class _Operands:
    """Where a case's operands are, in any state."""

    def __init__(self, bench: Bench, case: Case) -> None:
        self._instruction, self._scopes = case.instruction, case.route.places
        self._variant = Rules(bench.device, case.instruction).variant(case.arguments)
        self._bases = {DRAM: 0} | {name: m.address for name, m in bench.device.memories.items()}
        self._addresses = case.addresses

    def _each(self, state: State) -> Iterator[tuple[Footprint, memoryview]]:
        places = zip(self._variant.footprints, self._scopes, self._addresses, strict=True)
        for footprint, scope, address in places:
            at, (low, high) = address - self._bases[scope], footprint.window
            yield footprint, state[scope].data[at + low : at + high]

    def fill(self, state: State, rng: np.random.Generator) -> None:
        """Noise everywhere, then numbers. Small ones get past saturation; large ones reach it."""
        for data in state.values():
            data[...] = np.resize(rng.integers(0, 256, 4099, np.uint8), len(data))
        gathers = any(isinstance(node, Checked) for node in self._instruction.nodes())
        bits = 0 if gathers else rng.choice([3, 7, 64])
        for footprint, window in self._each(state):
            name = footprint.dtype.name
            if dtypes.is_float(name):
                values: Values = rng.standard_normal(footprint.shape) * min(1 + bits, 30)
            else:
                low, high = (0, 1) if name == "bool" else dtypes.limits(name)
                low, high = max(low, 1 - (1 << int(bits))), min(high, (1 << int(bits)) - 1)
                values = rng.integers(low, high, footprint.shape, footprint.dtype, endpoint=True)
            footprint.write(window, values.astype(footprint.dtype))

    def run_meaning(self, state: State) -> None:
        self._variant.binder([window for _, window in self._each(state)])()

    def compare(
        self, one: State, other: State, titles: tuple[str, str], scopes: Sequence[str]
    ) -> None:
        """The results must be alike, and every other byte of these scopes the same."""
        exact, other = _is_exact(self._instruction), {s: data.copy() for s, data in other.items()}
        results = zip(self._instruction.results, self._each(one), self._each(other), strict=False)
        for operand, (footprint, ours), (_, theirs) in results:
            a, b = footprint.read(ours), footprint.read(theirs)
            for at in np.argwhere(~_alike(a, b, exact=exact))[:1]:
                raise FaultError(
                    f"{operand.name}{at.tolist()} is {a[tuple(at)]} by {titles[0]}, "
                    f"and {b[tuple(at)]} by {titles[1]}"
                )
            footprint.write(theirs, a)
        for scope in scopes:
            for at in np.flatnonzero(one[scope] != other[scope])[:1]:
                raise FaultError(
                    f"{titles[0]} and {titles[1]} differ outside its results, at "
                    f"{self._bases[scope] + at:#x} in {memory_title(scope)}"
                )


def _is_exact(instruction: Instruction) -> bool:
    """Whether its bits depend neither on the order of a float sum nor on a C library."""
    for _, meaning in instruction.stages:
        if meaning.combiner and not meaning.combiner.ordered and meaning.reduce_axes:
            for node in walk(*meaning.combiner.results):
                rounds = isinstance(node, Apply) and node.op in ("add", "mul")
                if rounds and dtypes.is_float(node.dtype):
                    return False
    calls = (node.op for node in instruction.nodes() if isinstance(node, Apply))
    return _ROUNDED_BY_LIBRARY.isdisjoint(calls)


def _alike(a: Values, b: Values, *, exact: bool) -> NDArray[np.bool_]:
    x, y = np.asarray(a, np.float64), np.asarray(b, np.float64)
    same = np.asarray((a == b) | (np.isnan(x) & np.isnan(y)))
    if exact:
        return same
    if not dtypes.is_float(a.dtype.name):
        return np.asarray(same | (np.abs(x - y) <= 1))
    largest = np.abs(x[np.isfinite(x)]).max(initial=0)
    return np.asarray(same | (np.abs(x - y) <= largest * (1e-4 if a.itemsize > 2 else 3e-2)))
