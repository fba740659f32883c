"""Pickles anything for another process: functions by cloudpickle, and the DSL's own objects.

Expressions are interned, so they are made again by their constructors. Variables and operations
are ordered by age, so they are made first, oldest first.
"""

import io
import pickle
import sys
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from opsched.collector import rare_collection
from opsched.dsl.index import Var, in_order
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Operation, Tensor
from opsched.graph.implementations import IMPLEMENTED
from opsched.vdevice.storage import construct, expression_node


@rare_collection()
def dumps(value: object) -> bytes:
    survey = _Pickler()
    survey.dump((value,))
    if not survey.variables and not survey.operations:
        return survey.file.getvalue()
    for op in survey.operations:  # the list grows, where recursion would be as deep as the graph
        survey.dump(_contents(op))
    operations = sorted(survey.operations, key=lambda op: op.serial)
    ordered = _Pickler()
    ordered.dump((in_order(survey.variables), operations, [*map(_Filling, operations)], value))
    return ordered.file.getvalue()


@rare_collection()
def loads(data: bytes) -> Any:
    return pickle.loads(data)[-1]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.file = io.BytesIO()
        self.variables: set[Var] = set()
        self.operations: list[Operation] = []
        self._importable: set[str] = set()
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL)

    def reducer_override(self, thing: object) -> Any:
        if isinstance(thing, Var):
            self.variables.add(thing)
        if isinstance(thing, Expr):
            return construct, expression_node(thing)
        if isinstance(thing, Tensor):
            return Tensor, (thing.op, thing.value_index, thing.name, thing.dims, thing.dtype)
        if isinstance(thing, Operation):
            self.operations.append(thing)
            return _empty, (type(thing), thing.name)
        if isinstance(thing, FunctionType | type | ModuleType):
            self._meet(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__)
        return super().reducer_override(thing)

    def _meet(self, name: str) -> None:
        """A module that was loaded from its path, as by a test runner, travels by value."""
        if name in sys.modules and (package := name.partition(".")[0]) not in self._importable:
            if any(finder.find_spec(package, None) for finder in sys.meta_path):
                self._importable.add(package)
            else:
                cloudpickle.register_pickle_by_value(sys.modules[name])


class _Filling:
    """Unpickling one gives an empty operation its contents."""

    def __init__(self, op: Operation) -> None:
        self._op = op

    def __reduce__(self) -> tuple[Any, ...]:
        return _fill, (self._op, *_contents(self._op))


def _contents(op: Operation) -> tuple[dict[str, Any], Any]:
    return {key: value for key, value in vars(op).items() if key != "serial"}, IMPLEMENTED.get(op)


def _empty(kind: type[Operation], name: str) -> Operation:
    op = object.__new__(kind)
    Operation.__init__(op, name, ())
    return op


def _fill(op: Operation, attributes: dict[str, Any], implementations: Any) -> None:
    vars(op).update(attributes)
    if implementations:
        IMPLEMENTED[op] = implementations
