"""What ONNX itself says of an operator: its signature, and the function body that defines it."""

from collections.abc import Sequence
from functools import cache

import onnx
from onnx import defs

from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError, UnsupportedError
from opsched.frontend.elements import type_of
from opsched.frontend.node import Node

OLDEST_OPSET = 7


class Schema:
    def __init__(self, schema: defs.OpSchema, opset: int) -> None:
        self._schema, self._opset = schema, opset
        self._attributes = schema.attributes
        self._types = [formal.type_str if formal.is_homogeneous else "" for formal in schema.inputs]
        self._results = [formal.type_str for formal in schema.outputs]
        self._may_be_half = {
            kind.type_param_str
            for kind in schema.type_constraints
            if "tensor(float16)" in kind.allowed_type_strs
        }
        self.has_body: bool = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]

    def check(self, node: onnx.NodeProto, operands: Sequence[Tensor | None]) -> None:
        schema = self._schema
        if not schema.min_input <= len(operands) <= schema.max_input:
            raise ShapeError(f"it cannot take {len(operands)} inputs")
        if not schema.min_output <= len(node.output) <= schema.max_output:
            raise ShapeError(f"it cannot have {len(node.output)} outputs")
        for attribute in node.attribute:
            formal = self._attributes.get(attribute.name)
            if formal is None:
                raise ShapeError(f"it has no attribute {attribute.name!r} at opset {self._opset}")
            if attribute.type != int(formal.type):  # type: ignore[call-overload]
                raise ShapeError(f"its attribute {attribute.name} must be of {formal.type}")
        first: dict[str, Tensor] = {}
        for n, operand in enumerate(operands):
            kind = _at(self._types, n)
            if (
                operand is not None
                and kind
                and first.setdefault(kind, operand).dtype != operand.dtype
            ):
                raise ShapeError(f"{first[kind]!r} and {operand!r} must have one type")

    def half_outputs(self, node: Node) -> list[int]:
        """Those that are float16 because an input is; none if the type of another may be too."""
        operands = ((_at(self._types, n), x) for n, x in enumerate(node.operands) if x is not None)
        typed = {kind: x.dtype for kind, x in operands}
        if "float16" not in typed.values():
            return []
        kinds = {n: _at(self._results, n) for n, name in enumerate(node.outputs) if name}
        if any(kind in self._may_be_half and kind not in typed for kind in kinds.values()):
            return []
        return [n for n, kind in kinds.items() if typed.get(kind) == "float16"]

    def body(self, node: onnx.NodeProto, operands: Sequence[Tensor | None]) -> onnx.FunctionProto:
        """The function for this node, with the defaults of its attributes."""
        schema = self._schema
        dependent = schema.has_context_dependent_function  # type: ignore[attr-defined]
        versions = (
            schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
            if dependent
            else schema.function_opset_versions  # type: ignore[attr-defined]
        )
        version = max((v for v in versions if v <= self._opset), default=min(versions))
        try:
            raw = (
                schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                    version,
                    node.SerializeToString(),
                    [type_of(operand).SerializeToString() for operand in operands],
                )
                if dependent
                else schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
            )
        except (RuntimeError, ValueError, defs.SchemaError) as error:
            raise UnsupportedError(f"ONNX has no function body for this form: {error}") from None
        function: onnx.FunctionProto = onnx.FunctionProto.FromString(raw)
        if not function.node:
            raise UnsupportedError("ONNX has no function body for this form")
        defaults = (formal.default_value for formal in self._attributes.values())
        function.attribute_proto.extend(default for default in defaults if default.name)
        return function


def _at(kinds: Sequence[str], position: int) -> str:
    """The last of an operator's inputs or outputs may repeat."""
    return kinds[min(position, len(kinds) - 1)]


@cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema | None:
    """None for an operator that ONNX does not define."""
    if not domain and opset > (newest := defs.onnx_opset_version()):
        raise UnsupportedError(f"opset {opset} is newer than the installed onnx's, {newest}")
    if opset < 1 or not defs.has(op_type, opset, domain):
        return None
    schema = defs.get_schema(op_type, opset, domain)
    if not domain and opset < OLDEST_OPSET:
        later = defs.get_schema(op_type, OLDEST_OPSET, domain)
        if later.since_version != schema.since_version:
            raise UnsupportedError(
                f"opset {opset} is older than {OLDEST_OPSET}; try onnx.version_converter"
            )
    return Schema(schema, opset)
