"""Users' own ONNX operators."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from opsched.dsl import index as ix
from opsched.dsl.define import extern, stop_fusion, tensors_from
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import CFunction, Constant, Tensor, copy_of
from opsched.errors import ShapeError
from opsched.frontend.node import Node
from opsched.frontend.registry import register_custom
from opsched.graph.implementations import IMPLEMENTED, Implementation

Rule = Callable[..., Any]
"""Called with a node's input tensors, and with its attributes as keywords."""


def register_op(
    op_type: str,
    definition: Rule | CFunction | None = None,
    *,
    domain: str | None = None,
    shape: Rule | None = None,
    dtype: Any = None,
    sizes: Rule | None = None,
    implementations: Mapping[str, Implementation] | None = None,
) -> Any:
    """Says what the ONNX nodes named `op_type` mean, in one domain or by default in any.

    `definition` takes the node's input tensors, and its attributes as keywords, and returns a
    tensor or a list. It takes the place of a built-in operator. Without it, this is a decorator.

    For a `dsl.CFunction`, `shape` and `sizes` take the same arguments, and return what `dsl.extern`
    needs. By default the result is like the first input, and the one size is its element count.

    `implementations` has, by the name of a target, the function that schedules such a node there.
    """
    if not isinstance(op_type, str) or not op_type:
        raise ShapeError(f"an operator's name is a string, not {op_type!r}")
    if definition is None:
        return lambda function: register_op(
            op_type,
            function,
            domain=domain,
            shape=shape,
            dtype=dtype,
            sizes=sizes,
            implementations=implementations,
        )
    if not isinstance(definition, CFunction):
        if not callable(definition):
            raise ShapeError(f"{op_type} needs a function or a dsl.CFunction, not {definition!r}")
        if not (shape is dtype is sizes is None):
            raise ShapeError(f"shape, dtype and sizes follow from the definition of {op_type}")
    for role, rule in (("shape", shape), ("sizes", sizes)):
        if rule is not None and not callable(rule):
            raise ShapeError(f"the {role} of {op_type} is a function of its inputs, not {rule!r}")
    if implementations is not None and (
        isinstance(definition, CFunction)
        or not isinstance(implementations, Mapping)
        or not all(isinstance(k, str) and callable(f) for k, f in implementations.items())
    ):
        raise ShapeError(
            f"the implementations of {op_type} are functions by the names of targets, and schedule "
            f"a definition in the DSL: {implementations!r}"
        )

    def handle(node: Node) -> tuple[Tensor, ...]:
        if implementations:
            node = replace(node, operands=list(map(_apart, node.operands)))
        if isinstance(definition, CFunction):
            dims = _called(shape, node) if shape else node.input(0).dims
            passed = _called(sizes, node) if sizes else [ix.product(node.input(0).dims)]
            given = [operand for operand in node.operands if operand is not None]
            kind = node.input(0).dtype if dtype is None else dtype
            results = extern(dims, given, definition, node.name, kind, sizes=passed)
        else:
            results = _called(definition, node)
        tensors = tensors_from(results, f"the results of {op_type}'s definition")
        if any(node.outputs[len(tensors) :]):
            raise ShapeError(
                f"it has {len(node.outputs)} outputs, and its definition {len(tensors)}"
            )
        if not implementations:
            return tensors
        first = unfenced(tensors[0])
        operands = {unfenced(operand) for operand in node.operands if operand is not None}
        if first in operands or isinstance(first.op, Constant):  # the schedule needs a stage
            (first,) = copy_of(tensors[0], node.name).outputs
        IMPLEMENTED[first.op] = {
            target: partial(function, **node.attributes)
            for target, function in implementations.items()
        }
        return tuple(map(stop_fusion, (first, *tensors[1:])))

    register_custom(op_type, domain, handle)
    return definition


def _apart(operand: Tensor | None) -> Tensor | None:
    return operand if operand is None or isinstance(operand.op, Constant) else stop_fusion(operand)


def _called(rule: Rule, node: Node) -> Any:
    try:
        bound = inspect.signature(rule).bind(*node.operands, **node.attributes)
    except TypeError as error:
        raise ShapeError(
            f"a function that takes {inspect.signature(rule)} cannot be given its "
            f"{len(node.operands)} inputs and the attributes {list(node.attributes)}: {error}"
        ) from None
    return rule(*bound.args, **bound.kwargs)
