"""A first import of the whole model, which tells each value's shape, type and neighbours."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnx
from onnx import defs, numpy_helper, shape_inference

from opsched.dsl.define import placeholder
from opsched.dsl.index import Index
from opsched.dsl.tensor import Constant, Tensor
from opsched.errors import Error
from opsched.frontend.dimensions import formula_of
from opsched.frontend.elements import dtype_of, type_of
from opsched.frontend.files import ModelFile
from opsched.frontend.importer import walk_model
from opsched.frontend.known import SMALL
from opsched.frontend.node import Node
from opsched.frontend.registry import domain_of
from opsched.frontend.walk import Scope, Value, Walk

CALLER = -1
"""Stands among the readers of a node that gives an output of the model."""


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def reads_of(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(node.input)
    for graph in subgraphs_of(node):
        own = {given.name for given in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads_of(inner)]
        names += (name for name in (*used, *(x.name for x in graph.output)) if name not in own)
    return list(dict.fromkeys(filter(None, names)))


def _schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    domain = domain_of(node.domain)
    version = opsets.get(domain, 0)
    has = defs.has(node.op_type, version, domain)
    return defs.get_schema(node.op_type, version, domain) if has else None


class _Surveyor(Walk):
    """A result that cannot be imported gets a placeholder, if its shape and type are known."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        graph = self.file.proto.graph
        self._declared = {x.name: x.type for x in (*graph.value_info, *graph.output, *graph.input)}
        self._sizes: dict[str, Index] = {}
        self._top: Scope | None = None

    def visit(self, node: onnx.NodeProto, scope: Scope) -> None:
        if self._top is None:
            self._top = scope
            self._learn(dict(scope.values))
        super().visit(node, scope)
        if scope is not self._top:
            return
        results = {name: scope.values[name] for name in node.output if name}
        self._learn(results)
        if lacking := [name for name, value in results.items() if not isinstance(value, Tensor)]:
            inferred = self._inferred(node, scope)
            for name in lacking:
                scope.values[name] = self._stand_in(name, inferred.get(name))

    def _learn(self, values: Mapping[str, Value]) -> None:
        """What the model's names of dimensions mean."""
        for name, value in values.items():
            if isinstance(value, Tensor) and name in self._declared:
                declared = self._declared[name].tensor_type.shape.dim
                for given, dim in zip(declared, value.dims, strict=False):
                    if given.dim_param.isidentifier() and given.dim_param != "None":
                        self._sizes.setdefault(given.dim_param, dim)

    def _inferred(self, node: onnx.NodeProto, scope: Scope) -> dict[str, onnx.TypeProto]:
        """By ONNX's own rule for the operator."""
        schema, types, data = _schema(node, scope.opsets), {}, {}
        for name in reads_of(node):
            if not isinstance(value := scope.values.get(name), Tensor):
                return {}
            types[name] = type_of(value)
            self._sizes.update((str(dim), dim) for dim in value.dims)
            if isinstance(value.op, Constant) and value.op.array.size <= SMALL:
                data[name] = numpy_helper.from_array(value.op.array)
        imports = list(self.file.proto.opset_import)
        with suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
            if schema is not None:
                return shape_inference.infer_node_outputs(schema, node, types, data, None, imports)
        return {}

    def _stand_in(self, name: str, inferred: onnx.TypeProto | None) -> Tensor | None:
        kinds = [x.tensor_type for x in (inferred, self._declared.get(name)) if x is not None]
        shapes = [[*map(self._size, x.shape.dim)] for x in kinds if x.HasField("shape")]
        with suppress(Error, StopIteration, ValueError):
            dims = [next(d for d in both if d is not None) for both in zip(*shapes, strict=True)]
            dtype = dtype_of(next(x.elem_type for x in kinds if x.elem_type))
            return placeholder(dims, dtype, name) if shapes else None
        return None

    def _size(self, dim: onnx.TensorShapeProto.Dimension) -> Index | int | None:
        if dim.HasField("dim_value"):
            return int(dim.dim_value)
        return self._sizes.get(dim.dim_param, formula_of(dim.dim_param, self._sizes))


class Survey:
    """Nodes are known by their positions. `makers` has the node that gives each value."""

    def __init__(self, file: ModelFile, shapes: Any, *, round_halves: bool = False) -> None:
        walked = walk_model(file, shapes, round_halves=round_halves, walker=_Surveyor)
        self.walk, self.inputs, self.scope = walked
        self.file, self.nodes = file, list(file.proto.graph.node)
        self.makers = {name: n for n, node in enumerate(self.nodes) for name in node.output if name}
        self.reads = [reads_of(node) for node in self.nodes]
        self.readers: list[set[int]] = [set() for _ in self.nodes]
        self.users: dict[str, set[int]] = {}
        outputs = [output.name for output in file.proto.graph.output]
        for n, names in (*enumerate(self.reads), (CALLER, outputs)):
            for name in filter(self.makers.__contains__, names):
                self.readers[self.makers[name]].add(n)
                self.users.setdefault(name, set()).add(n)

    def tensor(self, name: str) -> Tensor | None:
        value = self.scope.values.get(name)
        return value if isinstance(value, Tensor) else None

    def is_fixed(self, name: str) -> bool:
        """Whether it follows from weights and sizes alone."""
        return (tensor := self.tensor(name)) is not None and self.walk.known.is_fixed(tensor)

    def view(self, n: int) -> Node:
        """Its attributes include those that it leaves at ONNX's defaults."""
        node, opsets = self.nodes[n], self.scope.opsets
        formal = schema.attributes.values() if (schema := _schema(node, opsets)) else ()
        defaults = [x.default_value for x in formal if x.default_value.name]
        attributes = {x.name: self.walk.attribute(x) for x in (*defaults, *node.attribute)}
        operands, opset = [*map(self.tensor, node.input)], opsets.get(domain_of(node.domain), 0)
        return Node(node.op_type, opset, operands, node.output, attributes, self.walk.known, ())
