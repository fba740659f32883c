"""Reductions along axes. `axis` is one, several, or None for all."""

from collections.abc import Callable
from typing import Any

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.define import tensors_from
from opsched.dsl.index import ONE, ZERO, Axis, Index
from opsched.dsl.node import Expr
from opsched.dsl.reducers import Reducer
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.ops.agreement import axes_of
from opsched.ops.broadcast import elementwise
from opsched.ops.operands import widened

_product = dsl.comm_reducer(dsl.multiply, lambda dtype: dsl.const(1, dtype), "prod")


class _Along:
    """The indices of one reduction: which are kept, and which are reduced."""

    def __init__(self, data: Tensor, axis: Any, keepdims: bool, name: str) -> None:
        tensors_from([data], f"what {name} reduces")
        self.data, self.keepdims = data, keepdims
        self.axes = sorted(axes_of(axis, data.ndim, name))
        self.count = ix.product(data.dims[n] for n in self.axes)
        self.kept = [n for n in range(data.ndim) if keepdims or n not in self.axes]
        self.dims = [ONE if n in self.axes else data.dims[n] for n in self.kept]

    def compute(self, body: Callable[[Expr, list[Axis], tuple[Index, ...]], Any], name: str) -> Any:
        """`body` gets an element of the data, the reduce axes, and the result's indices."""
        over = {n: dsl.reduce_axis((0, self.data.dims[n]), f"k{n}") for n in self.axes}

        def element(*own: Index) -> Any:
            at = dict(zip(self.kept, own, strict=True)) | over
            return body(self.data(*(at[n] for n in range(self.data.ndim))), [*over.values()], own)

        return dsl.compute(self.dims, element, name)

    def reduce(
        self, reducer: Reducer, name: str, term: Callable[[Expr], Expr] = lambda x: x
    ) -> Tensor:
        result: Tensor = self.compute(
            lambda x, k, _: reducer(term(x), axis=k) if k else term(x), name
        )
        return result

    def finish(self, function: Callable[..., Expr], *parts: Tensor, name: str) -> Tensor:
        return elementwise(lambda *x: function(*x).astype(self.data.dtype), *parts, name=name)


def _real(x: Expr) -> Expr:
    return widened(x) if dtypes.is_float(x.dtype) else x.astype("float64")


def sum(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "sum") -> Tensor:
    """The sum, in the type of `data`."""
    return _Along(data, axis, keepdims, name).reduce(dsl.sum, name)


def prod(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "prod") -> Tensor:
    """The product, in the type of `data`."""
    return _Along(data, axis, keepdims, name).reduce(_product, name)


def max(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "max") -> Tensor:
    """The greatest element; the type's least value if there is none."""
    return _Along(data, axis, keepdims, name).reduce(dsl.max, name)


def min(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "min") -> Tensor:
    """The least element; the type's greatest value if there is none."""
    return _Along(data, axis, keepdims, name).reduce(dsl.min, name)


def all(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "all") -> Tensor:
    """Whether every element is non-zero."""
    return _Along(data, axis, keepdims, name).reduce(dsl.min, name, lambda x: x.astype("bool"))


def any(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "any") -> Tensor:
    """Whether some element is non-zero."""
    return _Along(data, axis, keepdims, name).reduce(dsl.max, name, lambda x: x.astype("bool"))


def mean(data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "mean") -> Tensor:
    """The average, in the type of `data`. That of integers is rounded toward zero."""
    along = _Along(data, axis, keepdims, name)
    wide = "uint64" if data.dtype == "uint64" else "int64"
    term = widened if dtypes.is_float(data.dtype) else lambda x: x.astype(wide)
    total = along.reduce(dsl.sum, f"{name}.sum", term)
    return along.finish(lambda x: dsl.div(x, along.count.astype(x.dtype)), total, name=name)


def sum_square(
    data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "sum_square"
) -> Tensor:
    """The sum of squares."""
    return _Along(data, axis, keepdims, name).reduce(dsl.sum, name, lambda x: x * x)


def l1_norm(
    data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "l1_norm"
) -> Tensor:
    """The sum of magnitudes."""
    return _Along(data, axis, keepdims, name).reduce(dsl.sum, name, dsl.abs)


def l2_norm(
    data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "l2_norm"
) -> Tensor:
    """The square root of the sum of squares."""
    along = _Along(data, axis, keepdims, name)
    total = along.reduce(dsl.sum, f"{name}.sum", lambda x: _real(x) * _real(x))
    return along.finish(dsl.sqrt, total, name=name)


def log_sum(
    data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "log_sum"
) -> Tensor:
    """The logarithm of the sum."""
    along = _Along(data, axis, keepdims, name)
    return along.finish(dsl.log, along.reduce(dsl.sum, f"{name}.sum", _real), name=name)


def logsumexp(
    data: Tensor, axis: Any = None, keepdims: bool = False, name: str = "logsumexp"
) -> Tensor:
    """`log(sum(exp(data)))`, without overflow."""
    along = _Along(data, axis, keepdims, name)
    if not along.axes:
        return along.reduce(dsl.sum, name)
    top = along.reduce(dsl.max, f"{name}.max", _real)

    # The greatest elements add exactly 1 each. Kept apart, they do not round the others away.
    def tie(x: Expr, over: list[Axis], at: tuple[Index, ...]) -> Any:
        return dsl.sum((_real(x) == top(*at)).astype(top.dtype), axis=over)

    def other(x: Expr, over: list[Axis], at: tuple[Index, ...]) -> Any:
        term = dsl.if_then_else(_real(x) == top(*at), 0, dsl.exp(_real(x) - top(*at)))
        return dsl.sum(term, axis=over)

    ties, rest = along.compute(tie, f"{name}.ties"), along.compute(other, f"{name}.sum")
    return along.finish(lambda m, n, s: m + dsl.log1p(n - 1 + s), top, ties, rest, name=name)


def _position(reducer: Reducer, along: _Along, last: bool, dtype: Any, name: str) -> Tensor:
    if along.count is ZERO:
        raise ShapeError(f"{name} has no element of {along.data!r} to choose")

    # Positions as narrow as the values fill a vector with twice as many.
    narrow = along.count.high < 1 << 31 and dtypes.BITS[along.data.dtype] < 64
    counter = "int32" if narrow or dtypes.canonical(dtype) == "int32" else "int64"

    def body(x: Expr, over: list[Axis], _: object) -> Any:
        flat = ix.flat_index(over, (k.extent for k in over))
        return reducer(((-flat if last else flat).astype(counter), x), axis=over)

    if not along.axes:
        return elementwise(lambda _: dsl.const(0, dtype), along.data, name=name)
    found, _ = along.compute(body, f"{name}.best")
    return elementwise(lambda at: (-at if last else at).astype(dtype), found, name=name)


def argmax(
    data: Tensor,
    axis: Any = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    dtype: Any = "int32",
    name: str = "argmax",
) -> Tensor:
    """The position of the first greatest element, or of the last. NaN counts as greatest."""
    return _position(dsl.argmax, _Along(data, axis, keepdims, name), select_last_index, dtype, name)


def argmin(
    data: Tensor,
    axis: Any = None,
    keepdims: bool = False,
    select_last_index: bool = False,
    dtype: Any = "int32",
    name: str = "argmin",
) -> Tensor:
    """The position of the first least element, or of the last. NaN counts as least."""
    return _position(dsl.argmin, _Along(data, axis, keepdims, name), select_last_index, dtype, name)
