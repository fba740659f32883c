"""The base of all expressions: interning, and Python's operators."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import ref

from opsched.errors import ShapeError

if TYPE_CHECKING:
    from opsched.dsl.index import Var

MAX_DEPTH = 2_000
"""The deepest nesting of one expression."""

# Passes recurse over expressions, a few Python frames to a level.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 8 * MAX_DEPTH))

defining: ContextVar[bool] = ContextVar("defining", default=False)
"""Whether a user's function is being called to give the body of a compute."""

_Node = TypeVar("_Node", bound="Expr")


class _Entry(ref[Any]):
    """A WeakValueDictionary would take longer for a node than making it does."""

    __slots__ = ("key",)
    key: Hashable


_interned: dict[Hashable, _Entry] = {}
_interning = threading.RLock()  # a node may die at any point, even while this is held


def intern(key: Hashable, build: Callable[..., _Node], *arguments: object) -> _Node:
    """The one node with this key, so that `is` compares structure."""
    entry = _interned.get(key)
    node: _Node | None = None if entry is None else entry()
    if node is not None:
        return node
    fresh = build(*arguments)
    entry = _Entry(fresh, _forget)
    entry.key = key
    with _interning:
        node = _interned.setdefault(key, entry)()
        if node is None:
            _interned[key] = entry
    return fresh if node is None else node


def _forget(
    entry: _Entry, table: dict[Hashable, _Entry] = _interned, lock: threading.RLock = _interning
) -> None:
    """As Python exits, nodes may outlive this module's variables."""
    with lock:
        if (current := table.pop(entry.key, entry)) is not entry:
            table[entry.key] = current


def _operator(op: str, *, swapped: bool = False) -> Callable[[Operand, Any], Expr]:
    def method(self: Operand, other: Any) -> Expr:
        from opsched.dsl.arithmetic import binary

        return binary(op, other, self) if swapped else binary(op, self, other)

    return method


class Operand:
    """What takes Python's operators: an expression, or a tensor that may stand for its element."""

    __slots__ = ()
    __array_ufunc__ = None  # makes a NumPy scalar on the left defer to the operators below

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compare("eq", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("ne", other)

    def _compare(self, op: str, other: object) -> Any:
        # Outside a definition a tensor equals only itself, as containers need.
        if not isinstance(self, Expr) and not defining.get():
            return NotImplemented
        from opsched.dsl.arithmetic import binary, is_operand

        return binary(op, self, other) if is_operand(other) else NotImplemented

    def not_a_value(self) -> str:
        """Why this cannot be computed with, if it is no expression."""
        return f"{self!r} is not one element: index each of its dimensions"

    def equal(self, other: Any) -> Expr:
        return _operator("eq")(self, other)

    def __neg__(self) -> Expr:
        return self._unary("neg")

    def __invert__(self) -> Expr:
        return self._unary("not")

    def __abs__(self) -> Expr:
        return self._unary("abs")

    def _unary(self, op: str) -> Expr:
        from opsched.dsl.arithmetic import unary

        return unary(op, self)

    def astype(self, dtype: Any) -> Expr:
        from opsched.dsl.arithmetic import cast

        return cast(self, dtype)


class Expr(Operand):
    """A scalar value. Equal expressions are one object; `==` builds a comparison."""

    __slots__ = ("__weakref__", "depth", "dtype", "vars")

    dtype: str
    vars: frozenset[Var]
    depth: int

    def __pos__(self) -> Expr:
        return self

    def __bool__(self) -> bool:
        raise ShapeError(
            f"{self} has no value until the kernel runs, so Python cannot branch on it\n"
            "  try: dsl.if_then_else for if, dsl.all and dsl.any for and and or, "
            "dsl.max and dsl.min for max and min"
        )

    def __repr__(self) -> str:
        from opsched.dsl.printing import show

        return show(self)

    def __deepcopy__(self: _Node, memo: Any) -> _Node:
        return self
