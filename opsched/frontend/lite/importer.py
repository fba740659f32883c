"""A TFLite model as DSL tensors."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from opsched.dsl.define import placeholder
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index
from opsched.dsl.tensor import Operation, Tensor, operations_of
from opsched.errors import ShapeError, UnsupportedError
from opsched.frontend.dimensions import Shapes, input_shapes
from opsched.frontend.files import weight
from opsched.frontend.importer import Imported, listed, output_named
from opsched.frontend.known import Known
from opsched.frontend.lite.file import MOST_ELEMENTS, Call, LiteFile
from opsched.frontend.lite.operator import HANDLERS, Operator
from opsched.frontend.naming import adopt, rename
from opsched.frontend.refinement import Refinement
from opsched.frontend.walk import Value

for _family in ("activations", "arithmetic", "layers", "resizing", "shapes"):
    import_module(f"opsched.frontend.lite.{_family}")


def import_tflite(model: Any, shapes: Any = None) -> Imported:
    file = LiteFile(model)
    names = _distinct_names(file)
    declared = [
        helper.make_tensor_value_info(names[n], TensorProto.FLOAT, file.tensors[n].shape)
        for n in file.inputs
    ]
    refinement = Refinement(input_shapes(declared, {} if shapes is None else shapes))
    while True:
        walk = _Walk(file, names, refinement.facts)
        inputs = walk.start(refinement.refined())
        for call in file.calls:
            walk.visit(call)
        if not refinement.learn(walk.gaps):
            break
    if walk.unsupported:
        raise UnsupportedError(listed(walk.unsupported))
    outputs = [output_named(walk.names[n], walk.values) for n in file.outputs]
    return Imported(inputs, outputs, frozenset())


class _Walk:
    """`gaps` are formulas of sizes that must be zero in every call."""

    def __init__(self, file: LiteFile, names: dict[int, str], facts: Facts) -> None:
        self.file, self.names = file, names
        self.reserved = set(self.names.values())
        self.known = Known({}, facts)
        self.gaps: list[Index] = []
        self.values: dict[str, Value] = {}
        self.unsupported: dict[tuple[str, str], list[str]] = {}

    def start(self, shapes: Shapes) -> list[Tensor]:
        """Gives the weights and the inputs their values, and returns the inputs."""
        for n, entry in enumerate(self.file.tensors):
            if entry.lacking:
                self.values[self.names[n]] = UnsupportedError(entry.lacking)
            elif entry.data is not None:
                self.values[self.names[n]] = weight(entry.data, self.names[n])
        entries = {self.names[n]: self.file.tensors[n] for n in self.file.inputs}
        inputs = []
        for name, dims in shapes.items():
            if entries[name].lacking:
                self.unsupported.setdefault(("input", entries[name].lacking), []).append(name)
                self.values[name] = None
            else:
                inputs.append(placeholder(dims, entries[name].dtype, name))
                self.values[name] = inputs[-1]
        return inputs

    def visit(self, call: Call) -> None:
        outputs = [self.names[n] for n in call.outputs]
        label = next(iter(outputs), "")
        results: Sequence[Value] = ()
        try:
            # Scales in a file may be anything. What overflows is refused where it is used.
            with np.errstate(all="ignore"):
                results = self._results(call, outputs)
        except UnsupportedError as error:
            self.unsupported.setdefault((call.operator, str(error)), []).append(label)
        except (ShapeError, ArithmeticError, IndexError, ValueError) as error:
            raise ShapeError(f"{call.operator} operator {label!r}: {error}") from error
        self.values.update(zip(outputs, results or [None] * len(outputs), strict=True))

    def _results(self, call: Call, outputs: list[str]) -> Sequence[Tensor]:
        """Nothing, if it follows from an operator that is unsupported."""
        if call.operator not in HANDLERS:
            raise UnsupportedError("the operator is not supported")
        given = [self.file.tensors[n] if n >= 0 else None for n in call.inputs]
        wanted = [self.file.tensors[n] for n in call.outputs]
        for entry in (*given, *wanted):
            if entry and entry.lacking:
                raise UnsupportedError(entry.lacking)
        if not outputs:
            raise ShapeError("it has no output")
        for name, entry in zip(outputs, wanted, strict=True):
            if name in self.values and 0 not in entry.shape:
                raise ShapeError(f"its output {name!r} has a value already")
        operands: list[Tensor | None] = []
        for n in call.inputs:
            if n >= 0 and self.names[n] not in self.values:
                raise ShapeError(f"no input, weight or earlier operator gives {self.names[n]!r}")
            value = self.values[self.names[n]] if n >= 0 else None
            if isinstance(value, UnsupportedError) or (n >= 0 and value is None):
                return ()
            operands.append(value)
        start = Operation("start", ()).serial
        seen = Operator(
            call.operator, 0, operands, outputs, call.options, self.known, (), given, wanted
        )
        made = HANDLERS[call.operator](seen)
        results = [made] if isinstance(made, Tensor) else list(made)
        if (types := [x.dtype for x in results]) != [entry.dtype for entry in wanted]:
            raise ShapeError(f"it gives {types}, and the file says {[e.dtype for e in wanted]}")
        fresh = operations_of(results, since=start)
        for tensor in (tensor for op in fresh for tensor in op.outputs):
            if math.prod(max(dim.low, 1) for dim in tensor.dims) > MOST_ELEMENTS:
                raise ShapeError(f"{tensor!r} has more than {MOST_ELEMENTS} elements")
        self.gaps += adopt(fresh, self.reserved)
        for n, name in enumerate(outputs):
            if results[n].op.serial > start:
                results[n] = self.known.folded(results[n])
                rename(results[n], name)
        return results


def _distinct_names(file: LiteFile) -> dict[int, str]:
    """A name that repeats gets its tensor's number. Inputs and outputs choose first."""
    names: dict[int, str] = {}
    taken: set[str] = set()
    for n in dict.fromkeys((*file.inputs, *file.outputs, *range(len(file.tensors)))):
        name = file.tensors[n].name
        while name in taken:
            name = f"{name}_{n}"
        names[n] = name
        taken.add(name)
    return names
