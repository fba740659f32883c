"""Value expressions, and the one traversal over them.

Build them with `arithmetic`, which checks types and folds constants. Treat them as immutable.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from opsched.dsl import dtypes
from opsched.dsl.index import Index, Size, Var
from opsched.dsl.node import MAX_DEPTH, Expr, defining, intern
from opsched.dsl.semantics import Values
from opsched.errors import ShapeError, UnsupportedError


class Array:
    """What a load reads: a tensor, or a buffer of the loop IR."""

    name: str
    dtype: str
    dims: tuple[Index, ...]

    def subject(self, dimension: int) -> str:
        """How an error about a position names one of this array's dimensions."""
        return f"an index into dimension {dimension} of {self.name}"


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        return intern(cls._identity(*fields), type.__call__, cls, *fields)  # type: ignore[attr-defined]


class Node(Expr, metaclass=_Interned):
    """An expression that is no index."""

    __slots__ = ("children",)

    @classmethod
    def _identity(cls, *fields: Any) -> Hashable:
        """It holds no node and no array. If it did, each run of Python's collector could free only
        the last stage of a graph."""
        return cls, *[id(field) if isinstance(field, Node) else field for field in fields]

    def __index__(self) -> int:
        """Python's `int`, `float`, `math.exp` and indexing of lists all end up here."""
        raise ShapeError(
            f"{self} is an expression, and Python needs a number here\n"
            "  try: astype for int and float, dsl's functions for math's, dsl.constant for a list"
        )

    def _link(self, dtype: str, children: tuple[Expr, ...]) -> None:
        self.dtype, self.children = dtype, children
        self.vars = frozenset().union(*[child.vars for child in children])
        self.depth = 1 + max([child.depth for child in children], default=0)
        if self.depth > MAX_DEPTH:
            raise UnsupportedError(
                f"an expression is nested more than {MAX_DEPTH} deep\n"
                "  try: a reduction over an axis, or several computes"
            )


class Const(Node):
    """Known by its bytes, so that 0.0 and -0.0 differ and NaN is itself."""

    __slots__ = ("array", "value")
    __match_args__ = ("value",)

    def __init__(self, raw: bytes, dtype: str) -> None:
        self.array: Values = np.frombuffer(raw, dtypes.to_numpy(dtype)).reshape(())
        self.value: bool | int | float = self.array.item()
        self._link(dtype, ())

    def __bool__(self) -> bool:
        return bool(self.value)


class Slot(Node):
    """A named hole: an argument of a reducer's combining function."""

    __slots__ = ("name",)

    def __init__(self, name: str, dtype: str) -> None:
        self.name = name
        self._link(dtype, ())


class Load(Node):
    __slots__ = ("indices", "source")
    __match_args__ = ("source", "indices")

    @classmethod
    def _identity(cls, *fields: Any) -> Hashable:
        return cls, id(fields[0]), fields[1]

    def __init__(self, source: Array, indices: tuple[Index, ...]) -> None:
        self.source, self.indices = source, indices
        self._link(source.dtype, indices)


class Apply(Node):
    """An operation of `semantics`, or "cast" or "bitcast" to `dtype`.

    Its arguments have one type. An `Index` is an argument only of a cast, or of a comparison with
    another `Index`; both are exact.
    """

    __slots__ = ("args", "op")
    __match_args__ = ("op", "args")

    @classmethod
    def _identity(cls, *fields: Any) -> Hashable:
        return cls, fields[0], fields[2], *map(id, fields[1])

    def __init__(self, op: str, args: tuple[Expr, ...], dtype: str) -> None:
        self.op, self.args = op, args
        self._link(dtype, args)

    def __bool__(self) -> bool:
        # Python's containers compare with ==, so `axis in axes` and `a.shape == b.shape` get here.
        fixed = self.depth == 1 and all(isinstance(var, Size) for var in self.vars)
        if self.op in ("eq", "ne") and (fixed or not defining.get()):
            return (self.args[0] is self.args[1]) == (self.op == "eq")
        return super().__bool__()


class Select(Node):
    """Only the chosen arm is evaluated."""

    __slots__ = ("condition", "otherwise", "then")
    __match_args__ = ("condition", "then", "otherwise")

    def __init__(self, condition: Expr, then: Expr, otherwise: Expr) -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise
        self._link(then.dtype, (condition, then, otherwise))


class Checked(Node):
    """`body` with `var` set to `position`, which must lie in [0, `extent`).

    Where it does not, the call fails with a message about `subject` and `body` is not evaluated.
    """

    __slots__ = ("body", "extent", "position", "subject", "var")
    __match_args__ = ("var", "position", "extent", "body")

    def __init__(self, var: Var, position: Expr, extent: Index, body: Expr, subject: str) -> None:
        self.var, self.position, self.extent, self.body = var, position, extent, body
        self.subject = subject
        self._link(body.dtype, (position, extent, body))
        self.vars = (body.vars - {var}) | position.vars | extent.vars


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct subexpression once, parents first and left to right. Indices are leaves."""
    seen: set[Expr] = set()
    pending = list(reversed(roots))
    while pending:
        expr = pending.pop()
        if expr not in seen:
            seen.add(expr)
            yield expr
            if isinstance(expr, Node):
                pending.extend(reversed(expr.children))


def loads_in(*roots: Expr) -> list[Load]:
    """In the order of `walk`."""
    seen: set[Expr] = set()
    found = []
    pending = list(reversed(roots))
    while pending:
        if isinstance(expr := pending.pop(), Node) and expr not in seen:
            seen.add(expr)
            if isinstance(expr, Load):
                found.append(expr)
            else:
                pending += reversed(expr.children)
    return found
