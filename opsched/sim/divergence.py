"""Finds where a run on hardware first differs from the simulator's."""

import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from opsched.dsl.dtypes import byte_size, to_numpy
from opsched.emit.signature import INPUT, dumped
from opsched.errors import Error
from opsched.runtime.buffers import Array
from opsched.runtime.tolerances import differing
from opsched.sim.decoder import Decoder, WordError
from opsched.sim.dump import Dump
from opsched.sim.findings import Divergence, Element, Suspect, first_element
from opsched.sim.function import SimulatedFunction
from opsched.sim.history import LoggedHistory
from opsched.sim.listing import Issued, Listing
from opsched.sim.log import Log, Region
from opsched.sim.peeking import first_wrong_on_chip
from opsched.sim.snapshots import Snapshot, observe
from opsched.sim.suspects import sources, stored_by


def divergence(function: SimulatedFunction, weights: Array, dump: Dump) -> Divergence:
    entry, inputs = function.entry, []
    if len(dump.places) != 2 + len(entry.inputs) + len(entry.outputs):
        raise Error(f"{dump.log} is cut short before the call starts, or is of another model")
    if zlib.adler32(np.ascontiguousarray(weights).data) != dump.weights:
        raise Error(
            f"the run in {dump.log} had other weights than this model\n"
            "  try: the model that was exported; if this is it, the board's copy is damaged"
        )
    for title, argument in ((t, a) for side, t, a in dumped(entry) if side == INPUT):
        shape = dump.shapes.get(title, ())
        data = dump.bytes_of(title, math.prod(shape) * byte_size(argument.dtype))
        inputs.append(data.view(to_numpy(argument.dtype)).reshape(shape))
    return _Search(function, inputs, dump).result()


@dataclass(frozen=True, slots=True)
class _Wrong:
    """Flags the bytes of an array that differ. They are `doubtful` if others of its bytes follow
    from memory that nothing wrote, since these may too."""

    expected: Snapshot
    got: Array
    flags: Array
    doubtful: bool


class _Search:
    def __init__(self, function: SimulatedFunction, inputs: Sequence[Array], dump: Dump) -> None:
        self.function, self.inputs, self.dump = function, inputs, dump
        self.run = observe(function, inputs)
        self.inverse = observe(function, inputs, unlike=self.run)
        self.log = self.run.log
        self.peeked: dict[int, int] = {}
        """The board's word for each event after which it read its memories."""
        self.ended = min(dump.ended, len(self.run.blocks))

    @cached_property
    def history(self) -> LoggedHistory:
        return LoggedHistory(self.log, self.function.device)

    def _word(self, at: int) -> Issued:
        return Listing(self.history)[int(np.searchsorted(self.history.words, at))]

    def result(self) -> Divergence:
        blocks = self.function.entry.blocks
        found = Divergence(self.ended, len(blocks))
        block, (at, problem) = self._first_wrong_block(), self._first_wrong_word()
        owner = bisect_right([end for end, _ in self.log.block_ends], at)
        if problem and (block is None or owner <= block):
            found = replace(found, issue=problem, instruction=self._word(at))
            number = min(owner, len(blocks) - 1)
        elif block is not None:
            found, number = self._blame(found, block), block
            if self.peeked and (
                first := first_wrong_on_chip(
                    self.function, self.inputs, self.run, self.dump, self.peeked
                )
            ):
                found = replace(
                    found, instruction=self._word(first[0]), on_chip=first[1], suspects=()
                )
        elif self.ended < len(blocks):
            found, number = replace(found, issue="The run stopped in this op-block"), self.ended
        else:
            return found
        wrong = self._wrong_results(number) if number == block else []
        element = _first_element(wrong[0]) if wrong else None
        return replace(found, block=number, name=blocks[number][-1], element=element)

    def _wrong(self, block: int, n: int) -> _Wrong:
        expected, other = self.run.blocks[block][n], self.inverse.blocks[block][n]
        got, known = (
            self.dump.bytes_of(expected.title, expected.data.size),
            expected.data == other.data,
        )
        return _Wrong(expected, got, known & (got != expected.data), not known.all())

    def _wrong_results(self, block: int) -> list[_Wrong]:
        results = (self._wrong(block, n) for n in range(1, len(self.run.blocks[block])))
        return [wrong for wrong in map(_beyond_rounding, results) if wrong.flags.any()]

    def _first_wrong_block(self) -> int | None:
        """A doubtful difference counts only if it changes the function's outputs."""
        doubts: list[tuple[int, _Wrong]] = []
        certain = None
        for block in range(self.ended):
            results = self._wrong_results(block)
            if not all(wrong.doubtful for wrong in results):
                certain = block
                break
            doubts += [(block, wrong) for wrong in results]

        def matter(count: int) -> bool:
            patches = {wrong.expected.title: wrong.got for _, wrong in doubts[:count]}
            patched = observe(self.function, self.inputs, patches=patches)
            runs = (self.run, self.inverse, patched)
            for ours, inverse, theirs in zip(*(chain(*r.blocks) for r in runs), strict=True):
                known = ours.result and np.array_equal(ours.data, inverse.data)
                if known and not np.array_equal(ours.data, theirs.data):
                    return True
            return False

        if not doubts or not matter(len(doubts)):
            return certain
        return doubts[bisect_left(range(1, len(doubts)), True, key=matter)][0]

    def _first_wrong_word(self) -> tuple[int, str]:
        """The event of the first instruction that the board did not issue alike, if any."""
        places, ours = list(zip(self.run.places, self.dump.places, strict=True)), self.log
        names = {region.start: region.name for region in ours.regions}
        regions = [Region(names[a.start], b, b + len(a), True) for a, b in places if a]
        theirs = Log(regions=regions)
        decoder = Decoder(self.function.instructions, theirs)
        issued = decoder.decode(self.dump.entries)

        def same(ours: int, theirs: int) -> bool:
            """An address in none of the arrays is on the stack, which may lie anywhere."""
            return next((b + ours - a.start == theirs for a, b in places if ours in a), True)

        before = -1
        for at in (at for at, event in enumerate(ours.events) if event >= 0):
            try:
                other, addresses = next(issued)
            except WordError as error:
                return at, f"In its place, the board's {error}"
            except StopIteration:
                if self.ended == len(self.run.blocks):
                    return at, "The board did not issue this word"
                break
            step, before = ours.steps[ours.events[at]], at
            if decoder.words in self.dump.peeks:
                self.peeked[at] = decoder.words
            alike = step.variant.rules is other.variant.rules and all(
                a == b if place else same(a, b)
                for place, a, b in zip(step.places, ours.details[at], addresses, strict=True)
            )
            if not alike or step.variant.sizes != other.variant.sizes:
                word = Listing(LoggedHistory(theirs, self.function.device))[-1]
                return at, f"In its place, the board issued {word.text}"
        if self.ended < len(self.run.blocks) and before in self.run.events(self.ended):
            return before, "The run stopped in this op-block, and that is its last instruction"
        return 0, ""

    def _blame(self, found: Divergence, block: int) -> Divergence:
        """The first instruction whose stored bytes differ, and those that it took them from."""
        arrays = [
            _beyond_rounding(self._wrong(block, n)) for n in range(len(self.run.blocks[block]))
        ]
        events, owners = self.run.events(block), [np.full(a.flags.size, -1) for a in arrays]
        for at in events:
            for span in stored_by(self.log, at):
                for wrong, owner in zip(arrays, owners, strict=True):
                    if 0 <= (start := span.start - wrong.expected.address) < len(owner):
                        owner[start : start + len(span)] = at
        stores = {at for owner in owners for at in np.unique(owner).tolist()} - {-1}
        pairs = zip(arrays, owners, strict=True)
        bad = {at for wrong, owner in pairs for at in np.unique(owner[wrong.flags]).tolist()} - {-1}
        if not bad:
            return replace(found, on_host=True)
        unsure: set[int] = set()
        for ours, other, owner in zip(
            self.run.blocks[block], self.inverse.blocks[block], owners, strict=True
        ):
            unsure.update(np.unique(owner[ours.data != other.data]).tolist())
        first = min(bad - unsure or bad)
        right = sources(self.log, events, stores - bad)
        name = lambda at: self.log.steps[self.log.events[at]].variant.rules.instruction.name
        earlier = {event for event in self.log.events[: events.start] if event >= 0}
        proven = {self.log.steps[event].variant.rules.instruction.name for event in earlier}
        proven.update(map(name, right))
        cleared, groups = set(right), dict[tuple[str, str], list[int]]()
        for word in (
            self._word(at) for at in sources(self.log, events, {first}) if at not in cleared
        ):
            groups.setdefault((word.name, word.stage), []).append(word.number)
        suspects = [Suspect(*key, tuple(own), key[0] in proven) for key, own in groups.items()]
        instruction, counts = self._word(first), (len(bad), len(stores))
        return replace(found, instruction=instruction, stores=counts, suspects=tuple(suspects))


def _beyond_rounding(wrong: _Wrong) -> _Wrong:
    if wrong.expected.result is None or not wrong.flags.any():
        return wrong
    got, expected = _values(wrong)
    return replace(wrong, flags=wrong.flags & np.repeat(differing(got, expected), got.itemsize))


def _first_element(wrong: _Wrong) -> Element:
    assert wrong.expected.result is not None
    got, expected = _values(wrong)
    flags = np.asarray(wrong.flags.reshape(*got.shape, got.itemsize).any(axis=-1))
    return first_element(wrong.expected.result.name, got, expected, flags)


def _values(wrong: _Wrong) -> tuple[Array, Array]:
    """The board's and the simulator's."""
    assert wrong.expected.result is not None
    dtype, shape = to_numpy(wrong.expected.result.dtype), wrong.expected.shape
    return wrong.got.view(dtype).reshape(shape), wrong.expected.data.view(dtype).reshape(shape)
