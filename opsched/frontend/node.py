"""One ONNX node, as its handler sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opsched.dsl.index import ONE, ZERO, Index
from opsched.dsl.node import Expr
from opsched.dsl.semantics import Values
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.frontend.known import Known
from opsched.ops.agreement import axis_of

_REQUIRED: Any = object()


@dataclass(frozen=True, slots=True)
class Node:
    """`opset` is the model's version of the operator's domain. An omitted output has no name."""

    op_type: str
    opset: int
    operands: Sequence[Tensor | None]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    known: Known
    sources: Sequence["Node | None"]
    """For each input, the node of a built-in operator whose first output it is."""

    @property
    def name(self) -> str:
        """The name for the result. Inner stages are called `f"{name}.part"`."""
        return next(filter(None, self.outputs), self.op_type)

    def wants(self, position: int) -> bool:
        """Whether the node has this output."""
        return position < len(self.outputs) and bool(self.outputs[position])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        """An int, a float, a str, a NumPy array, or a list of them."""
        value = self.attributes.get(name, default)
        if value is _REQUIRED:
            raise ShapeError(f"the attribute {name} is missing")
        return value

    @property
    def inputs(self) -> list[Tensor]:
        """Every input, of a node that omits none."""
        return [self.input(position) for position in range(len(self.operands))]

    def has(self, position: int) -> bool:
        return self.optional(position) is not None

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def input(self, position: int) -> Tensor:
        tensor = self.optional(position)
        if tensor is None:
            raise ShapeError(f"input {position} is missing")
        return tensor

    def array(self, position: int) -> Values:
        """An input whose values must be known at import, because they decide a shape."""
        return self.known.array(self.input(position))

    def ints(self, position: int) -> list[int]:
        """The same, flattened to Python integers."""
        return [int(value) for value in self.array(position).flat]

    def sizes(self, position: int) -> list[Index]:
        """The same, where the integers may be symbolic sizes."""
        return self.known.sizes(self.input(position))

    def scalar(self, position: int) -> Expr:
        """The one element of an input: a constant or a formula of sizes if it is known."""
        tensor = self.input(position)
        if any(dim is not ONE for dim in tensor.dims):
            raise ShapeError(f"{tensor!r} must have one element")
        return self.known.element(tensor, (ZERO,) * tensor.ndim)

    def operand(self, position: int) -> Tensor | Expr:
        """An input of an element-wise operator. One of rank 0 is given as its `scalar`."""
        tensor = self.input(position)
        return tensor if tensor.ndim else self.scalar(position)

    def axis(self, axis: int, rank: int) -> int:
        """An axis that may count from the end, as one that does not."""
        return axis_of(axis, rank, self.name)
