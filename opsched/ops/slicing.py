"""Operators that cut tensors apart, join them and repeat them."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from opsched import dsl
from opsched.dsl import index as ix
from opsched.dsl.define import MAX_ELEMENTS, tensors_from, to_dims, to_index, to_size
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index
from opsched.dsl.node import Expr
from opsched.dsl.simplify import simplify_index
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.agreement import Agreement, axes_of, axis_of
from opsched.ops.shapes import expand_dims
from opsched.te_names import without_keywords

Run = tuple[Index, Index, int]
"""The first position along a dimension, the number of positions, and the step between them."""


def run_of(dim: Index, begin: Any, end: Any, step: Any, facts: Facts) -> Run:
    """What Python's `begin:end:step` takes from a dimension, simplified by what is known."""
    if not isinstance(step, Integral) or not step:
        raise ShapeError(f"the step of a slice is an integer other than 0, not {step!r}")
    stride = int(step)
    low, high = (ZERO, dim) if stride > 0 else (-ONE, dim - 1)

    def clamped(given: Any, default: Index) -> Index:
        if given is None:
            return default
        at = to_index(given, "each end of a slice")
        if at.low >= MAX_ELEMENTS or at.high <= -MAX_ELEMENTS:
            return high if at.low > 0 else low
        inside = ix.select(at, ix.minimum(at, high), ix.maximum(at + dim, low))
        return simplify_index(inside, facts)

    first = clamped(begin, low if stride > 0 else high)
    stop = clamped(end, high if stride > 0 else low)
    span = simplify_index(ix.maximum(stop - first if stride > 0 else first - stop, 0), facts)
    if isinstance(most := Facts().most(span), int):  # so that a[-1:] is seen to broadcast
        span = ix.minimum(span, most)
    return first, ix.ceildiv(span, abs(stride)), stride


def window(a: Tensor, runs: Mapping[int, Run], name: str, needs: Agreement | None = None) -> Tensor:
    """A run of each of some dimensions, and all of the others."""
    every = [runs.get(n, (ZERO, dim, 1)) for n, dim in enumerate(a.dims)]

    def element(*axes: Index) -> Expr:
        read = a(*(first + axis * step for axis, (first, _, step) in zip(axes, every, strict=True)))
        return needs.guard(read) if needs else read

    result: Tensor = dsl.compute([count for _, count, _ in every], element, name)
    return result


@without_keywords
def strided_slice(
    a: Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    name: str = "strided_slice",
) -> Tensor:
    """Python's `begin:end:stride` along each of `axes`, which by default are the leading ones."""
    tensors_from([a], f"what {name} slices")
    chosen = axes_of(range(len(begin)) if axes is None else axes, a.ndim, name)
    steps = [1] * len(chosen) if strides is None else strides
    if not len(begin) == len(end) == len(steps) == len(chosen):
        raise ShapeError(f"{name} needs as many ends, strides and axes as beginnings")
    slices = zip(chosen, begin, end, steps, strict=True)
    return window(a, {n: run_of(a.dims[n], b, e, s, Facts()) for n, b, e, s in slices}, name)


def flip(a: Tensor, axis: Any = 0, name: str = "flip") -> Tensor:
    """In reverse order along some axes."""
    tensors_from([a], f"what {name} flips")
    return window(a, {n: (a.dims[n] - 1, a.dims[n], -1) for n in axes_of(axis, a.ndim, name)}, name)


def split_sizes(
    a: Tensor, sizes: Sequence[Any], axis: int = 0, name: str = "split"
) -> list[Tensor]:
    """Consecutive parts of these lengths, named `name.0`, `name.1`, ..."""
    tensors_from([a], f"what {name} splits")
    n, lengths = axis_of(axis, a.ndim, name), to_dims(list(sizes), f"the parts of {name}")
    agreement = Agreement(name, a.dims)
    agreement.same(ix.total(lengths), a.dims[n])
    starts = itertools.accumulate(lengths, initial=ZERO)
    return [
        window(a, {n: (start, length, 1)}, f"{name}.{part}", agreement)
        for part, (start, length) in enumerate(zip(starts, lengths, strict=False))
    ]


def split(a: Tensor, indices_or_sections: Any, axis: int = 0, name: str = "split") -> list[Tensor]:
    """A number of equal parts, or the parts between a list of ascending positions."""
    tensors_from([a], f"what {name} splits")
    dim = a.dims[axis_of(axis, a.ndim, name)]
    if isinstance(indices_or_sections, Integral):
        count = int(indices_or_sections)
        if count < 1:
            raise ShapeError(f"{name} cannot make {count} parts")
        return split_sizes(a, [dim // count] * count, axis, name)
    cuts = [ZERO, *(to_index(at, f"each position of {name}") for at in indices_or_sections), dim]
    return split_sizes(a, [stop - start for start, stop in itertools.pairwise(cuts)], axis, name)


def concatenate(tensors: Sequence[Tensor], axis: int = 0, name: str = "concatenate") -> Tensor:
    """Tensors of one rank and type, end to end along an axis."""
    parts = tensors_from(tensors, f"what {name} joins")
    if len({(part.ndim, part.dtype) for part in parts}) != 1:
        raise ShapeError(f"{name} joins tensors of one rank and type, not {list(parts)}")
    along, dims = axis_of(axis, parts[0].ndim, name), list(parts[0].dims)
    agreement = Agreement(name, *(part.dims for part in parts))
    for part in parts[1:]:
        pairs = enumerate(zip(dims, part.dims, strict=True))
        dims = [_end_to_end(a, b) if n == along else agreement.same(a, b) for n, (a, b) in pairs]
    filled = [part for part in parts if part.dims[along] is not ZERO] or [parts[0]]
    starts = list(itertools.accumulate((part.dims[along] for part in filled), initial=ZERO))

    def among(first: int, stop: int, axes: tuple[Index, ...]) -> Expr:
        if stop - first == 1:
            return filled[first](*axes[:along], axes[along] - starts[first], *axes[along + 1 :])
        middle = (first + stop) // 2
        return dsl.if_then_else(
            axes[along] < starts[middle], among(first, middle, axes), among(middle, stop, axes)
        )

    joined: Tensor = dsl.compute(dims, lambda *i: agreement.guard(among(0, len(filled), i)), name)
    return joined


def _end_to_end(a: Index, b: Index) -> Index:
    """`a + b`, as the plain length where they are the two sides of one cut."""
    for lesser, greater in ((a, b), (b, a)):
        match ix.arms_of("min", lesser), ix.arms_of("max", greater):
            case [p, q], [r, s] if p + r is q + s or p + s is q + r:
                return p + r if p + r is q + s else p + s
    return a + b


def stack(tensors: Sequence[Tensor], axis: int = 0, name: str = "stack") -> Tensor:
    """Tensors of one shape and type, side by side along a new axis."""
    parts = enumerate(tensors_from(tensors, f"what {name} stacks"))
    return concatenate([expand_dims(t, axis, name=f"{name}.{n}") for n, t in parts], axis, name)


def tile(a: Tensor, reps: Sequence[Any], name: str = "tile") -> Tensor:
    """NumPy's `tile`: the whole tensor, repeated along each dimension."""
    tensors_from([a], f"what {name} tiles")
    counts = to_dims(reps, f"the repeats of {name}")
    rank = max(a.ndim, len(counts))
    dims, counts = ((ONE,) * (rank - len(given)) + given for given in (a.dims, counts))

    def element(*axes: Index) -> Expr:
        at = [i if n is ONE else ix.mod(i, d) for i, d, n in zip(axes, dims, counts, strict=True)]
        return a(*at[rank - a.ndim :])

    tiled: Tensor = dsl.compute([d * n for d, n in zip(dims, counts, strict=True)], element, name)
    return tiled


def repeat(a: Tensor, repeats: Any, axis: int, name: str = "repeat") -> Tensor:
    """Each element several times in a row, along an axis."""
    tensors_from([a], f"what {name} repeats")
    n, count = axis_of(axis, a.ndim, name), to_size(repeats, f"the repeats of {name}")
    dims = (*a.dims[:n], a.dims[n] * count, *a.dims[n + 1 :])
    repeated: Tensor = dsl.compute(dims, lambda *i: a(*i[:n], i[n] // count, *i[n + 1 :]), name)
    return repeated


def trilu(data: Tensor, k: Any = 0, upper: bool = True, name: str = "trilu") -> Tensor:
    """Each matrix on and above its diagonal `k`, or on and below it, with zeros elsewhere."""
    tensors_from([data], f"what {name} takes")
    if data.ndim < 2:
        raise ShapeError(f"{name} needs matrices, not {data!r}")

    def element(*axes: Index) -> Expr:
        diagonal = axes[-1] - axes[-2]
        kept = diagonal >= k if upper else diagonal <= k
        return dsl.if_then_else(kept, data(*axes), dsl.const(0, data.dtype))

    result: Tensor = dsl.compute(data.dims, element, name)
    return result
