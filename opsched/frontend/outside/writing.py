"""Parts as ONNX: each as a model for its compiler, or all as functions of one model."""

import copy
from collections.abc import Iterable, Sequence

import onnx
from onnx import helper, inliner, numpy_helper

from opsched.dsl.reference import evaluate
from opsched.dsl.tensor import Tensor
from opsched.errors import ShapeError
from opsched.frontend.elements import type_of
from opsched.frontend.files import ModelFile
from opsched.frontend.importer import arguments_of
from opsched.frontend.outside.parts import Part
from opsched.frontend.outside.survey import Survey, subgraphs_of

DOMAIN = "opsched.outside."
"""Followed by a compiler's name, the domain of the functions that stand for its parts."""


class Writer:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._model = survey, survey.file.proto
        self._weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._functions = {(f.domain, f.name, f.overload): f for f in self._model.functions}

    def weight(self, name: str) -> onnx.TensorProto | None:
        """The value, unless it depends on a call."""
        if name in self._weights:
            return self._survey.file.embedded(self._weights[name])
        tensor = self._survey.tensor(name)
        if tensor is None or not self._survey.is_fixed(name):
            return None
        try:
            return numpy_helper.from_array(evaluate(tensor, {}), name)
        except ShapeError:  # it depends on a symbolic size
            return None

    def part_model(
        self,
        part: Part,
        weights: Sequence[onnx.TensorProto],
        inputs: dict[str, Tensor],
        outputs: dict[str, Tensor],
    ) -> onnx.ModelProto:
        """It tells the shape and the type of each inner value too."""
        survey, nodes = self._survey, self._nodes(part.nodes)
        inner = {x: survey.tensor(x) for node in nodes for x in node.output if x not in outputs}
        given, wanted, known = (
            [helper.make_value_info(name, type_of(x)) for name, x in side.items() if x is not None]
            for side in (inputs, outputs, inner)
        )
        return helper.make_model(
            helper.make_graph(nodes, part.name, given, wanted, weights, value_info=known),
            ir_version=max(self._model.ir_version, 4),  # the first in which weights are no inputs
            opset_imports=self._model.opset_import,
            functions=self._called(nodes),
            producer_name="opsched",
        )

    def whole_model(self, steps: Sequence[Part | int]) -> onnx.ModelProto:
        source, model = self._model, copy.deepcopy(self._model)
        model.ir_version = max(source.ir_version, 8)  # the first with functions
        graph, domains = model.graph, {}
        for field in ("node", "input", "initializer", "value_info"):
            graph.ClearField(field)
        graph.input.extend(arguments_of(source.graph))
        graph.initializer.extend(map(self._survey.file.embedded, source.graph.initializer))
        for step in steps:
            if isinstance(step, int):
                graph.node.extend(self._nodes([step]))
                continue
            domain, ends = DOMAIN + step.compiler.name, (step.reads, step.outputs)
            domains[domain] = helper.make_opsetid(domain, 1)
            body = self._nodes(step.nodes), list(source.opset_import)
            model.functions.append(helper.make_function(domain, step.name, *ends, *body))
            graph.node.append(helper.make_node(step.name, *ends, step.name, domain=domain))
        model.opset_import.extend(domains.values())
        kept = {name for node in graph.node for name in node.output}
        graph.value_info.extend(x for x in source.graph.value_info if x.name in kept)
        return model

    def _nodes(self, positions: Iterable[int]) -> list[onnx.NodeProto]:
        """Copies that refer to no other file."""
        nodes = [copy.deepcopy(self._survey.nodes[n]) for n in positions]
        for node in _nested(nodes):
            tensors = [attribute.t for attribute in node.attribute]
            tensors += (tensor for graph in subgraphs_of(node) for tensor in graph.initializer)
            for tensor in (x for x in tensors if x.data_location == x.EXTERNAL):
                tensor.CopyFrom(self._survey.file.embedded(tensor))
        return nodes

    def _called(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        """Each after those that it calls."""
        found: dict[tuple[str, str, str], onnx.FunctionProto] = {}
        started = set()

        def add(callers: Iterable[onnx.NodeProto]) -> None:
            for node in _nested(callers):
                key = node.domain, node.op_type, node.overload
                if key in self._functions and key not in started:
                    started.add(key)
                    add(self._functions[key].node)
                    found[key] = self._functions[key]

        add(nodes)
        return list(found.values())


def _nested(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    found = list(nodes)
    for node in found:  # it grows
        found += (inner for graph in subgraphs_of(node) for inner in graph.node)
    return found


def opened(model: object) -> ModelFile:
    """Without the functions of an earlier partition, so that patterns see their nodes."""
    file = ModelFile(model)
    if parts := [(f.domain, f.name) for f in file.proto.functions if f.domain.startswith(DOMAIN)]:
        file.proto = inliner.inline_selected_functions(file.proto, parts)
        imports = [x for x in file.proto.opset_import if not x.domain.startswith(DOMAIN)]
        del file.proto.opset_import[:]
        file.proto.opset_import.extend(imports)
    return file
