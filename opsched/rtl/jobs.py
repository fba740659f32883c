"""Instructions with the memory that they start from, as files for a test bench and back."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from opsched.errors import Error
from opsched.rtl.calls import Call, Peek, byte_offsets
from opsched.rtl.commands import Encoder, Signal
from opsched.rtl.differences import Difference, Outcome, Tolerance, first_difference
from opsched.rtl.files import Files, Image, Placed, place
from opsched.rtl.hexfiles import Bytes, format_words, read_words
from opsched.runtime.atomic import write_together
from opsched.sim.footprint import Scattered
from opsched.vdevice import Memory

Contents = Sequence[Bytes]
"""The data of each image."""


class Job:
    """One turn of a test bench. It needs nothing that an earlier job has left in the RTL.

    With `tokens`, its items are all that the program issued between two fences.
    """

    def __init__(
        self,
        encoder: Encoder,
        files: Files,
        items: Sequence[Call | Signal],
        peek: Peek,
        *,
        tokens: bool = False,
    ) -> None:
        self.files, self._encoder, self._tokens = files, encoder, tokens
        self.calls = [item for item in items if isinstance(item, Call)]
        self.images, self.placed = place(encoder.device, files, self.calls, peek)
        moved = (placed.call for placed in self.placed)
        self._items = [next(moved) if isinstance(item, Call) else item for item in items]

    def write(self, folder: str | os.PathLike[str], *, expected: bool = True) -> None:
        """Writes the bench's inputs and what it should give, and removes its earlier outputs."""
        path = Path(folder)
        try:
            path.mkdir(parents=True, exist_ok=True)
            for image in self._shown.values():
                (path / f"{image.stem}.out.hex").unlink(missing_ok=True)
                (path / f"{image.stem}.expected.hex").unlink(missing_ok=True)
            texts = self._texts(expected=expected)
            write_together({path / name: [content] for name, content in texts}, durable=False)
        except OSError as error:
            raise Error(f"cannot write in {folder}: {error.strerror}") from None

    def compare(
        self, folder: str | os.PathLike[str], *, rtol: float = 0.0, atol: float = 0.0
    ) -> Difference | None:
        """The first difference in what a bench has written there. A missing word is an error."""
        if not self.outputs:
            raise Error(f"{self} writes to no memory that has a file, so there is nothing to check")
        return first_difference(self, self.read(Path(folder)), Tolerance(rtol, atol))

    @property
    def outputs(self) -> list[str]:
        """The files that the bench must write."""
        return [f"{image.stem}.out.hex" for image in self._shown.values() if image.written]

    def read(self, folder: Path) -> dict[int, Outcome]:
        """By image, what the bench has written over the model's results."""
        outcomes = {}
        for n, image in self._shown.items():
            if image.written:
                found, unknown = self._expected[n].copy(), np.zeros_like(image.data)
                part = _bytes_of(image, image.written)
                found[part], unknown[part] = _dumped(folder / f"{image.stem}.out.hex", image)
                outcomes[n] = Outcome(self._expected[n], found, unknown)
        return outcomes

    def store(self, outcomes: Mapping[int, Outcome], peek: Peek) -> None:
        """Copies the results to where the calls had them: the bench's, or else the model's."""
        for call, placed in zip(self.calls, self.placed, strict=True):
            for operand in call.results:
                footprint, (n, window) = call.variant.footprints[operand], placed.windows[operand]
                if footprint.bytes:
                    data = outcomes[n].found if n in outcomes else self._expected[n]
                    whole = not isinstance(footprint, Scattered) and footprint.is_dense
                    part = slice(None) if whole else byte_offsets(footprint)
                    target = np.asarray(peek(call.places[operand], *call.window(operand)))
                    target[part] = data[window][part]

    @property
    def is_repeatable(self) -> bool:
        """Whether its files have all that it reads and writes."""
        return all(image.shown or not image.words for image in self.images)

    def first(self, count: int) -> "Job":
        """A job of its first calls."""
        return self._part(self.placed[:count], [image.data for image in self.images])

    def singles(self) -> Iterator["Job"]:
        """A job for each call, which starts from what the model gives for the earlier ones."""
        contents = [image.data.copy() for image in self.images]
        for placed in self.placed:
            yield self._part([placed], contents)
            _execute(placed, contents)

    def _part(self, part: Sequence[Placed], contents: Contents) -> "Job":
        numbers = {image.name: n for n, image in enumerate(self.images)}

        def peek(memory: Memory | None, start: int, stop: int) -> memoryview:
            image = self.images[n := numbers[memory.name] if memory else 0]
            at = start - image.base - image.start
            return contents[n][at : at + stop - start].data

        return Job(self._encoder, self.files, [placed.call for placed in part], peek)

    @cached_property
    def _expected(self) -> Contents:
        contents = [image.data.copy() for image in self.images]
        for placed in self.placed:
            _execute(placed, contents)
        return contents

    @property
    def _shown(self) -> dict[int, Image]:
        return {n: image for n, image in enumerate(self.images) if image.shown}

    def _texts(self, *, expected: bool) -> Iterator[tuple[str, bytes]]:
        rows: list[tuple[int, str]]
        if self.files.per == "memory":
            commands = list(self._encoder.commands(self._items, tokens=self._tokens))
            lines = (f"{command} // {_plain(command.note)}\n" for command in commands)
            yield "commands.hex", "".join(["@0\n", *lines]).encode()
            rows = [(len(commands), "commands"), (self.images[0].base, "the address of DRAM")]
        else:
            (call,) = self.calls
            name, sizes = call.instruction.name, call.variant.sizes
            rows = [(self._encoder.instructions.index(call.instruction), name)]
            rows += [(value, var.name) for var, value in sizes.items()]
        for n, image in self._shown.items():
            rows += [
                (image.words.stop, f"{image.stem}: words of {8 * image.word} bits that it needs"),
                (image.written.start, f"{image.stem}: first word to write back"),
                (len(image.written), f"{image.stem}: words to write back"),
            ]
            yield f"{image.stem}.in.hex", _text(image, image.data, image.words)
            if expected and image.written:
                yield f"{image.stem}.expected.hex", _text(image, self._expected[n], image.written)
        lines = (f"{value % 2**64:016x} // {_plain(note)}\n" for value, note in rows)
        yield "job.hex", "".join(["@0\n", *lines]).encode()

    def __str__(self) -> str:
        first, last = self.calls[0], self.calls[-1]
        if first is last:
            return f"instruction {first.number} ({first})"
        return f"instructions {first.number} to {last.number}"

    def __repr__(self) -> str:
        return f"<Job of {self}>"


def _execute(placed: Placed, contents: Contents) -> None:
    placed.call.variant.binder([contents[n][window].data for n, window in placed.windows])()


def _bytes_of(image: Image, words: range) -> slice:
    return slice(words.start * image.word - image.start, words.stop * image.word - image.start)


def _text(image: Image, data: Bytes, words: range) -> bytes:
    rows = data[_bytes_of(image, words)].reshape(-1, image.word)
    return format_words(rows, 8 * image.word, words.start)


def _dumped(path: Path, image: Image) -> tuple[Bytes, Bytes]:
    """Simulators write no address before a part of an array, so its length says which it is."""
    words, wanted = read_words(path, 8 * image.word), image.written
    if words.padded_to not in (None, 2 * image.word):
        raise Error(
            f"{path} has words of {words.padded_to} digits, not of {8 * image.word} bits"
            "\n  try: Files(word_bits=...), or --word-bits"
        )
    if not words.addressed and len(words.addresses) == len(wanted):
        words = replace(words, addresses=words.addresses + wanted.start)
    data, unknown, given = words.placed(wanted)
    if not given.all():
        raise Error(
            f"{path} has {len(words.addresses):,} words, and needs the {len(wanted):,} of "
            f"{8 * image.word} bits from {wanted.start:#x} to {wanted[-1]:#x}\n"
            "  try: $writememh of those words, or of the whole array"
        )
    return data.reshape(-1), unknown.reshape(-1)


def _plain(note: str) -> str:
    """A name cannot end the comment that it is in."""
    return note.encode("unicode_escape").decode()
