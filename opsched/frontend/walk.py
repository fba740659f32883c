"""One walk over an ONNX graph, which turns each node into DSL tensors."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto, helper

from opsched.dsl.index import Index
from opsched.dsl.names import unfenced
from opsched.dsl.tensor import Operation, Tensor, operations_of
from opsched.errors import ShapeError, UnsupportedError
from opsched.frontend import registry
from opsched.frontend.elements import NARROW, NarrowWeightError
from opsched.frontend.files import ModelFile, weight
from opsched.frontend.halves import Halves
from opsched.frontend.known import Known, UnknownValueError
from opsched.frontend.naming import adopt, rename
from opsched.frontend.node import Node
from opsched.frontend.schemas import Schema, schema_of

Value = Tensor | UnsupportedError | None
"""An error is a value that cannot be held. None follows from a node that is unsupported."""


@dataclass(frozen=True, slots=True)
class Scope:
    """A graph, or one use of a function's body: its values, and what their tensors are called."""

    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    prefix: str = ""
    results: Mapping[str, str] = field(default_factory=dict)
    omitted: frozenset[str] = frozenset()
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    callers: tuple[tuple[str, str, str], ...] = ()

    def symid(self, name: str) -> str:
        return name and (self.results.get(name) or self.prefix + name)


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {registry.domain_of(entry.domain): entry.version for entry in imports}


def weights_of(graph: onnx.GraphProto, file: ModelFile, scope: Scope) -> dict[str, Value]:
    found: dict[str, Value] = {}
    named: list[tuple[str, Any]] = [(tensor.name, tensor) for tensor in graph.initializer]
    named += [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
    for name, tensor in named:
        try:
            if isinstance(tensor, onnx.TensorProto) and tensor.data_type in NARROW:
                widened = weight(file.widened(tensor), scope.symid(name))
                found[name] = NarrowWeightError(tensor.data_type, widened)
            else:
                found[name] = weight(file.array(tensor), scope.symid(name))
        except UnsupportedError as error:
            found[name] = error
    return found


class Walk:
    """`unsupported` has the nodes for each operator and reason.

    `awaiting_values` are those of its keys that one call's values would settle. `gaps` are formulas
    of sizes that must be zero in every call.
    """

    def __init__(
        self, file: ModelFile, known: Known, reserved: set[str], halves: Halves | None
    ) -> None:
        self.file, self.known, self.reserved, self.halves = file, known, reserved, halves
        self.functions = {(f.domain, f.name, f.overload): f for f in file.proto.functions}
        self.unsupported: dict[tuple[str, str], list[str]] = {}
        self.awaiting_values: set[tuple[str, str]] = set()
        self.gaps: list[Index] = []
        self._sources: dict[Tensor, Node] = {}

    def visit(self, node: onnx.NodeProto, scope: Scope) -> None:
        outputs = [scope.symid(name) for name in node.output]
        label = node.name if node.name and not scope.prefix else next(filter(None, outputs), "")
        results: Sequence[Value] = ()
        try:
            results = self._results(_bound(node, scope), scope, outputs)
        except UnsupportedError as error:
            operator = ".".join(filter(None, (node.domain, node.op_type)))
            self.unsupported.setdefault((operator, str(error)), []).append(label)
            if isinstance(error, UnknownValueError):
                self.awaiting_values.add((operator, str(error)))
        except (ShapeError, ArithmeticError, IndexError, ValueError) as error:
            raise ShapeError(f"{node.op_type} node {label!r}: {error}") from error
        for n, name in enumerate(node.output):
            if name:
                scope.values[name] = results[n] if n < len(results) else None

    def _results(self, node: onnx.NodeProto, scope: Scope, outputs: list[str]) -> Sequence[Value]:
        domain = registry.domain_of(node.domain)
        names = ["" if name in scope.omitted else name for name in node.input]
        for name in names:
            if name and name not in scope.values:
                raise ShapeError(f"no input, initializer or earlier node gives {name!r}")
        values = [scope.values[name] if name else None for name in names]
        custom = registry.custom(domain, node.op_type)
        function = self.functions.get((node.domain, node.op_type, node.overload))
        if function is not None and custom is None:
            return self._expand(function, node, scope, outputs)
        opset = scope.opsets.get(domain, 0)
        schema = None if custom else schema_of(domain, node.op_type, opset)
        handle = custom or registry.built_in().get((domain, node.op_type))
        branches = (domain, node.op_type) == ("", "If")
        vendors = handle and domain and opset  # ONNX has no schema for a vendor's operator
        if not (custom or vendors or (schema and (handle or schema.has_body or branches))):
            raise UnsupportedError(registry.why_missing(domain, node.op_type, opset))
        if not custom and node.op_type in ("Cast", "DequantizeLinear"):
            values = [v.widened if isinstance(v, NarrowWeightError) else v for v in values]
        for value in values:
            if isinstance(value, UnsupportedError):
                raise value
        operands = [value if isinstance(value, Tensor) else None for value in values]
        if any(name and x is None for name, x in zip(names, operands, strict=True)):
            return ()
        if schema:
            schema.check(node, operands)
        if handle:
            attributes = {a.name: self.attribute(a) for a in node.attribute}
            sources = [self._sources.get(x) if x is not None else None for x in operands]
            seen = Node(node.op_type, opset, operands, outputs, attributes, self.known, sources)
            try:
                return (
                    self._built_in(handle, seen, schema) if schema else self._handled(handle, seen)
                )
            except UnsupportedError as error:
                if isinstance(error, UnknownValueError) or not (schema and schema.has_body):
                    raise
        elif branches:
            return self._branch(node, operands[0], scope, outputs)
        assert schema is not None
        return self._expand(schema.body(node, operands), node, scope, outputs)

    def attribute(self, attribute: AttributeProto) -> Any:
        def convert(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return self.file.array(value)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        value = helper.get_attribute_value(attribute)
        return list(map(convert, value)) if isinstance(value, list) else convert(value)

    def _built_in(
        self, handle: registry.Handler, node: Node, schema: Schema
    ) -> list[Tensor | None]:
        halves = self.halves if node.op_type != "CastLike" else None
        rounded = schema.half_outputs(node)
        if halves and rounded:
            node = replace(node, operands=[halves.wide(x) for x in node.operands])
        results = self._handled(handle, node)
        for n in rounded:
            if halves and (wide := results[n]) is not None:
                results[n] = halves.half(wide)
        if results[0] is not None:
            self._sources.setdefault(results[0], node)
        return results

    def _handled(self, handle: registry.Handler, node: Node) -> list[Tensor | None]:
        start = Operation("start", ()).serial
        given = handle(node)
        listed = [given] if isinstance(given, Tensor) else list(given)
        made = operations_of((x for x in listed if x is not None), since=start)
        self.gaps += adopt(made, self.reserved)
        results: list[Tensor | None] = []
        for n, name in enumerate(node.outputs):
            result = listed[n] if name and n < len(listed) else None
            if name and result is None:
                raise UnsupportedError(f"output {n} is not computed")
            if result is not None and result.op.serial > start:
                result = self.known.folded(result)
                if not any(result is earlier for earlier in results):
                    rename(result, name)
                    if unfenced(result).op.serial > start:
                        rename(unfenced(result), name)
            results.append(result)
        return results

    def _expand(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, outer: Scope, outputs: list[str]
    ) -> list[Value]:
        key = node.domain, node.op_type, node.overload
        if key in outer.callers:
            raise ShapeError("the function calls itself")
        if len(node.input) > len(function.input) or len(outputs) > len(function.output):
            raise ShapeError("it has more inputs or outputs than its function")
        pairs = zip(function.input, node.input, strict=False)
        values = {own: outer.values[name] for own, name in pairs if name in outer.values}
        scope = Scope(
            values,
            {**outer.opsets, **opsets_of(function.opset_import)},
            prefix=f"{next(filter(None, outputs), node.op_type)}.",
            results=dict(zip(function.output, outputs, strict=False)),
            omitted=frozenset(function.input) - set(values),
            attributes={a.name: a for a in (*function.attribute_proto, *node.attribute)},
            callers=(*outer.callers, key),
        )
        return self._body(function.node, function.output[: len(outputs)], scope)

    def _branch(
        self, node: onnx.NodeProto, condition: Tensor | None, outer: Scope, outputs: list[str]
    ) -> list[Value]:
        """An `If` whose condition is a constant is no control flow."""
        if condition is None or not self.known.is_fixed(condition):
            raise UnsupportedError("control flow is out of scope")
        wanted = "then_branch" if self.known.array(condition).item() else "else_branch"
        (graph,) = (attribute.g for attribute in node.attribute if attribute.name == wanted)
        names = [output.name for output in graph.output]
        results = dict(zip(names, outputs, strict=True))
        scope = replace(outer, values=ChainMap({}, outer.values), results=results)
        scope.values.update(weights_of(graph, self.file, scope))
        return self._body(graph.node, names, scope)

    def _body(
        self, nodes: Iterable[onnx.NodeProto], results: Sequence[str], scope: Scope
    ) -> list[Value]:
        for node in nodes:
            self.visit(node, scope)
        return [scope.values.get(name) for name in results]


def _bound(node: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    """With the attributes that refer to the calling node's filled in, or left out as they are."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for own in node.attribute:
        given = scope.attributes.get(own.ref_attr_name) if own.ref_attr_name else own
        if given is not None:
            bound.attribute.append(given)
            bound.attribute[-1].name = own.name
    return bound
