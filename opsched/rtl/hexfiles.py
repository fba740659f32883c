"""The text that Verilog's `$readmemh` reads and `$writememh` writes."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from opsched.errors import Error, ShapeError
from opsched.runtime.atomic import save_file
from opsched.vdevice.checks import check_integer

Bytes = NDArray[np.uint8]

_COMMENT = re.compile(r"//[^\n]*|/\*(?s:.*?)(\*/|\Z)")
_STRANGE = re.compile(r"[^0-9a-fA-FxXzZ?_@ \t\n\f]")
_ADDRESS = re.compile(r"@([^ \t\n\f]*)")
_MOST_BYTES = 1 << 28
"""Of words that a file skips, so that one stray address cannot fill the host's memory."""

_UNKNOWN = 16
_VALUES = np.full(128, _UNKNOWN, np.uint8)
_VALUES[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@dataclass(frozen=True, slots=True)
class Words:
    """A row of bytes for each word, lowest first. `unknown` marks the digits that were x or z.

    `addressed` says whether the file has any address. `padded_to` is the digits of every word, if
    they are filled to one length with zeros.
    """

    addresses: NDArray[np.int64]
    data: Bytes
    unknown: Bytes
    addressed: bool
    padded_to: int | None

    def placed(self, words: range) -> tuple[Bytes, Bytes, NDArray[np.bool_]]:
        """`data` and `unknown` at these addresses, and which of them the file has."""
        inside = (self.addresses >= words.start) & (self.addresses < words.stop)
        at, shape = self.addresses[inside] - words.start, (len(words), self.data.shape[1])
        data, unknown = np.zeros(shape, np.uint8), np.full(shape, 0xFF, np.uint8)
        given = np.zeros(len(words), np.bool_)
        data[at], unknown[at], given[at] = self.data[inside], self.unknown[inside], True
        return data, unknown, given


def format_words(rows: Bytes, bits: int, address: int) -> bytes:
    """A line for each row of bytes, after one for the address of the first."""
    digits = np.stack([rows >> 4, rows & 15], axis=-1)[:, ::-1].reshape(
        len(rows), 2 * rows.shape[1]
    )
    lines = np.full((len(rows), -(-bits // 4) + 1), ord("\n"), np.uint8)
    lines[:, :-1] = _DIGITS[digits[:, 1 - lines.shape[1] :]]
    return b"@%x\n" % address + lines.tobytes()


def read_words(path: Path, bits: int) -> Words:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None

    def refusal(position: int, problem: str) -> Error:
        return Error(f"{path}, line {text.count(chr(10), 0, position) + 1}: {problem}")

    text = _COMMENT.sub(lambda c: " /*" if c[1] == "" else " " + "\n" * c[0].count("\n"), text)
    if strange := _STRANGE.search(text):
        unended = text.startswith("/*", strange.start())
        problem = (
            "this comment never ends" if unended else f"{strange[0]!r} is no hexadecimal digit"
        )
        raise refusal(strange.start(), problem)
    tokens, starts, counts = list[str](), list[int](), list[int]()
    for position, address, part in _parts(text):
        if not re.fullmatch("0*[0-9a-fA-F]{1,15}", address.replace("_", "")):
            raise refusal(position, f"@{address[:40]} is no address")
        found = part.replace("_", "").split()
        starts.append(int(address.replace("_", ""), 16) - len(tokens))
        counts.append(len(found))
        tokens += found

    def too_wide(n: int) -> Error:
        words = (
            m for m in re.finditer(r"@\S*|[^\s@]+", text) if m[0][0] != "@" and m[0].strip("_")
        )
        word = next(m for k, m in enumerate(words) if k == n)
        return refusal(word.start(), f"{word[0][:140]} is wider than a word of {bits} bits")

    count, width = -(-bits // 4), 2 * -(-bits // 8)
    lengths = set(map(len, tokens))
    if max(lengths, default=0) > count:
        raise too_wide(next(n for n, token in enumerate(tokens) if len(token) > count))
    joined = "".join([token.rjust(width, "0") for token in tokens])
    digits = _VALUES[np.frombuffer(joined.encode(), np.uint8)].reshape(len(tokens), width)[:, ::-1]
    values, unknown = digits & 15, (digits == _UNKNOWN) * np.uint8(15)
    if bits % 4 and (over := np.flatnonzero(values[:, count - 1] >> bits % 4)).size:
        raise too_wide(over[0])
    addresses = np.repeat(np.array(starts, np.int64), counts) + np.arange(len(tokens))
    data, marks = (d[:, 0::2] | d[:, 1::2] << 4 for d in (values, unknown))
    padded = len(lengths) == 1 and lengths != {1} and any(token[0] == "0" for token in tokens)
    padded_to = lengths.pop() if padded else None
    return Words(
        addresses, data.astype(np.uint8), marks.astype(np.uint8), len(starts) > 1, padded_to
    )


def _parts(text: str) -> Iterator[tuple[int, str, str]]:
    """The position of each address, the address, and the words up to the next."""
    position, address, start = 0, "0", 0
    for found in _ADDRESS.finditer(text):
        yield position, address, text[start : found.start()]
        position, address, start = found.start(), found[1], found.end()
    yield position, address, text[start:]


def write_hex(path: str | os.PathLike[str], array: ArrayLike, bits: int | None = None) -> None:
    """Writes the elements in row-major order, by default one to a word.

    A wider word has several, the first in its lowest bits, and the last word is filled with zeros.
    A narrower word has one integer, which must fit.
    """
    values = np.asarray(array).ravel()
    values = values.astype(values.dtype.newbyteorder("<"))
    bits = _word_bits(values.dtype, bits)
    size, data = -(-bits // 8), values.view(np.uint8)
    if bits < 8 * values.itemsize:
        low = -(1 << bits - 1) * (values.dtype.kind == "i")
        if (outside := np.flatnonzero((values < low) | (values >= low + (1 << bits)))).size:
            raise ShapeError(f"element {outside[0]} is {values[outside[0]]}, past {bits} bits")
        rows = data.reshape(-1, values.itemsize)[:, :size].copy()
        rows[:, -1] &= 0xFF >> -bits % 8
    else:
        rows = np.pad(data, (0, -len(data) % size)).reshape(-1, size)
    save_file(Path(path), [format_words(rows, bits, 0)])


def read_hex(
    path: str | os.PathLike[str], dtype: DTypeLike, bits: int | None = None, *, start: int = 0
) -> np.ma.MaskedArray[Any, Any]:
    """The inverse of `write_hex`, from the word at the address `start` on, as a flat array.

    An element is masked if a digit of it is x or z, or if the file skips its word.
    """
    try:
        element = np.dtype(dtype).newbyteorder("<")
    except TypeError:
        raise ShapeError(f"{dtype!r} is no type of NumPy") from None
    bits = _word_bits(element, bits)
    check_integer(start, "start", 0, 1 << 60)
    words = read_words(Path(path), bits)
    span = range(start, max(int(words.addresses.max(initial=-1)) + 1, start))
    if (len(span) - len(words.addresses)) * words.data.shape[1] > _MOST_BYTES:
        raise Error(
            f"{path} has {len(words.addresses):,} words, at addresses up to {span[-1]:#x}\n"
            f"  try: start={int(words.addresses.min()):#x}"
        )
    data, unknown, _ = words.placed(span)
    if bits < 8 * element.itemsize:
        more, spare = [(0, 0), (0, element.itemsize - data.shape[1])], 8 * element.itemsize - bits
        data, unknown = np.pad(data, more), np.pad(unknown, more)
        if element.kind != "b":
            data = (data.view(element) << spare >> spare).view(np.uint8)
    mask = unknown.reshape(-1, element.itemsize).any(axis=1)
    return np.ma.MaskedArray(data.reshape(-1).view(element), mask)


def _word_bits(element: np.dtype[Any], bits: int | None) -> int:
    size = 8 * element.itemsize
    if element.kind in "OSUmM" or not size:
        raise ShapeError(f"a file of words holds numbers, not {element}")
    check_integer(bits := size if bits is None else bits, "the bits of a word", 1, 1 << 24)
    if bits % size and (bits > size or element.kind not in "biu"):
        raise ShapeError(f"a word of {bits} bits holds no whole number of {element.name} values")
    return bits
