"""Sorting and top-k, at a cost that is linear in the length of the axis.

All are stable: of equal elements, the one with the lower index comes first, in either direction.
The two zeros are equal, and NaN is greater than every number.
"""

from collections.abc import Callable
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import to_size
from opsched.dsl.expr import Checked
from opsched.dsl.index import Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.cumulative import cumsum
from opsched.ops.lines import Lines
from opsched.te_names import without_keywords

_MOST_SELECTED = 128
"""Up to this k, a sweep for each result costs less than the passes of a radix sort."""

_CHUNK = 64
"""Elements that share a histogram, or a least key. A count of them fits a byte."""

_Element = Callable[..., Expr]
"""A function of the indices of a line, and then of a place or a rank in it."""


@without_keywords
def topk(
    data: Tensor, k: Any = 1, axis: int = -1, is_ascend: bool = False, name: str = "topk"
) -> tuple[Tensor, Tensor]:
    """The `k` greatest elements along `axis`, or the least, in order; and their int64 indices."""
    lines = Lines(data, axis, name)
    indices = _first(data, lines, to_size(k, f"the k of {name}"), is_ascend, f"{name}.indices")
    values = dsl.compute(
        indices.shape, lambda *at: data(*lines.at(lines.of(at), indices(*at))), name
    )
    return values, indices


def sort(data: Tensor, axis: int = -1, is_ascend: bool = True, name: str = "sort") -> Tensor:
    """The elements in order along `axis`."""
    return topk(data, Lines(data, axis, name).length, axis, is_ascend, name)[0]


def argsort(data: Tensor, axis: int = -1, is_ascend: bool = True, name: str = "argsort") -> Tensor:
    """The int64 indices that put the elements in order along `axis`."""
    lines = Lines(data, axis, name)
    return _first(data, lines, lines.length, is_ascend, name)


def _first(data: Tensor, lines: Lines, k: Index, is_ascend: bool, name: str) -> Tensor:
    """The indices of the first k elements of each sorted line."""
    if isinstance(is_ascend, str):  # topi has its ret_type in that place
        raise ShapeError(f"the is_ascend of {lines.name} is True or False, not {is_ascend!r}")
    spare = lines.length - k
    if spare.high < 0:
        raise ShapeError(f"{lines.name} takes {k} elements along axis {lines.axis} of {data!r}")

    def key(*at: Index) -> Expr:
        ascending = _key(data(*lines.at(at[:-1], at[-1])))
        return ascending if is_ascend else ~ascending

    few = min(k.high, lines.length.high) <= _MOST_SELECTED
    order = _selection(lines, key, k) if few else _radix_sort(lines, key)

    def index(*at: Index) -> Expr:
        found = order(*lines.of(at), at[lines.axis]).astype("int64")
        if spare.low >= 0:
            return found
        subject = f"the k of {lines.name}"
        return Checked(Var("k", 0), k.astype("int64"), lines.length + 1, found, subject)

    indices: Tensor = dsl.compute(lines.at(lines.shape, k), index, name)
    return indices


def _key(value: Expr) -> Expr:
    """An unsigned integer that is ordered as the value is."""
    if value.dtype == "bool" or value.dtype.startswith("uint"):
        return value.astype("uint8") if value.dtype == "bool" else value
    width = dtypes.BITS[value.dtype]
    bits, sign = dsl.reinterpret(f"uint{width}", value), 1 << (width - 1)
    if dtypes.is_integer(value.dtype):
        return bits ^ sign
    number = dsl.if_then_else(bits < sign, bits | sign, -bits)
    return dsl.if_then_else(dsl.isnan(value), dsl.max_value(bits.dtype), number)


def _index_type(length: Index) -> str:
    return "int32" if length.high < (1 << 31) - _CHUNK else "int64"


def _padded(lines: Lines, key: _Element) -> _Element:
    """The keys of lines that go on to a whole number of chunks, with keys that stay last."""

    def padded(*at: Any) -> Expr:
        own, end = key(*at), lines.length
        inside = at[-1] < (end if isinstance(at[-1], Index) else end.astype(at[-1].dtype))
        return dsl.if_then_else(inside, own, dsl.max_value(own.dtype))

    return padded


def _selection(lines: Lines, key: _Element, k: Index) -> _Element:
    """Of a long line, only the k chunks with the least keys can hold a result."""
    name, counter = lines.name, _index_type(lines.length)

    def place(*at: Index) -> Expr:
        return at[-1].astype(counter)

    if lines.length.high <= 2 * k.high * _CHUNK:
        return _sweeps(dsl.compute((*lines.shape, lines.length), key, f"{name}.keys"), place, k)
    chunks, padded = ix.ceildiv(lines.length, _CHUNK), _padded(lines, key)
    j, kept = dsl.reduce_axis((0, _CHUNK), "j"), ix.minimum(k, chunks)
    least = dsl.compute(
        (*lines.shape, chunks),
        lambda *at: dsl.min(padded(*at[:-1], at[-1] * _CHUNK + j), axis=j),
        f"{name}.chunks",
    )
    best, shape = _sweeps(least, place, kept), (*lines.shape, kept * _CHUNK)
    places = dsl.compute(
        shape,
        lambda *at: best(*at[:-1], at[-1] // _CHUNK) * _CHUNK + (at[-1] % _CHUNK).astype(counter),
        f"{name}.places",
    )
    keys = dsl.compute(shape, lambda *at: padded(*at[:-1], places(*at)), f"{name}.keys")
    return _sweeps(keys, places, k)


def _sweeps(keys: Tensor, place: _Element, k: Index) -> _Element:
    """Step t finds the least (key, place) after that of step t - 1, one half at a time."""
    name, (*outer, length) = keys.name, keys.dims
    shape, counter = (k + 1, *outer), place(*keys.dims).dtype
    last_key = dsl.placeholder(shape, keys.dtype, f"{name}.last_key")
    last_place = dsl.placeholder(shape, counter, f"{name}.last_place")

    def least(value: _Element, key: Tensor | None, part: str) -> Any:
        j = dsl.reduce_axis((0, length), "j")

        def element(t: Index, *line: Index) -> Any:
            own, taken, found = keys(*line, j), last_key(t - 1, *line), value(*line, j)
            chosen = (own > taken) | ((own == taken) & (place(*line, j) > last_place(t - 1, *line)))
            if key is not None:
                chosen &= own == key(t, *line)
            return dsl.min(dsl.if_then_else(chosen, found, dsl.max_value(found.dtype)), axis=j)

        return dsl.compute(shape, element, f"{name}.{part}")

    next_key = least(keys, None, "next_key")
    inits = [
        dsl.compute((1, *outer), lambda *_: dsl.const(0, keys.dtype), f"{name}.no_key"),
        dsl.compute((1, *outer), lambda *_: dsl.const(-1, counter), f"{name}.no_place"),
    ]
    updates = [next_key, least(place, next_key, "next_place")]
    _, order = dsl.scan(inits, updates, [last_key, last_place], name=f"{name}.found")
    return lambda *at: order(at[-1] + 1, *at[:-1])


def _radix_sort(lines: Lines, key: _Element) -> _Element:
    """A stable pass for each byte, lowest first."""
    length = ix.ceildiv(lines.length, _CHUNK) * _CHUNK
    keys = dsl.compute((*lines.shape, length), _padded(lines, key), f"{lines.name}.keys")
    order: _Element = lambda *at: at[-1]
    for byte in range(dtypes.byte_size(keys.dtype)):
        order = _radix_pass(lines, keys, order, byte)
    return order


def _radix_pass(lines: Lines, keys: Tensor, order: _Element, byte: int) -> Tensor:
    """An element goes after those with a lower digit, or with its own and an earlier place."""
    name, counter = f"{lines.name}.byte{byte}", _index_type(lines.length)
    chunks = ix.ceildiv(lines.length, _CHUNK)
    shape, j = (*lines.shape, chunks, _CHUNK), dsl.reduce_axis((0, _CHUNK), "j")

    def source(*at: Index) -> Expr:
        return order(*at[:-2], at[-2] * _CHUNK + at[-1])

    def zeros(length: Index, part: str) -> Any:
        return dsl.compute(
            (*lines.shape, length), lambda *_: dsl.const(0, counter), f"{name}.{part}.init"
        )

    digits = dsl.compute(
        shape,
        lambda *at: (keys(*at[:-2], source(*at)) >> (8 * byte)).astype("uint8"),
        f"{name}.digits",
    )

    def bucket(*at: Index) -> tuple[Expr, ...]:
        return (
            *at[:-2],
            digits(*at).astype("int64") * chunks.astype("int64") + at[-2].astype("int64"),
        )

    counts = dsl.scatter(
        zeros(256 * chunks, "counts"),
        shape,
        lambda *at: (bucket(*at), 1),
        dsl.add,
        name=f"{name}.counts",
    )
    starts = cumsum(counts, -1, exclusive=True, name=f"{name}.starts")

    def precedes(*at: Index) -> Expr:
        same = digits(*at[:-1], j) == digits(*at)
        found: Expr = same & (j.astype("uint8") < at[-1].astype("uint8"))
        return found.astype("uint8")

    earlier = dsl.compute(shape, lambda *at: dsl.sum(precedes(*at), axis=j), f"{name}.earlier")
    return dsl.scatter(
        zeros(keys.dims[-1], "order"),
        shape,
        lambda *at: (
            (*at[:-2], starts(*bucket(*at)) + earlier(*at).astype(counter)),
            source(*at).astype(counter),
        ),
        name=f"{name}.order",
    )
