"""Storing a product's weights as 16-bit floats, where that loses no bit."""

from functools import cache

import numpy as np

from opsched.auto.contractions import find_contraction
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Array, Load
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter
from opsched.dsl.tensor import Compute, Constant, Definition, Tensor
from opsched.graph.dataflow import Graph
from opsched.schedule.winograd import find_filtering

_FEWEST = 1 << 16
"""Elements. Fewer stay in the cache, so that widening them would only cost."""

_FIRST_LOOK = 256

_FEW_ROWS, _MANY_ROWS = 2, 16
"""Between these, a product goes from being bound by memory to being bound by arithmetic."""


def narrow_weights(graph: Graph) -> Graph:
    """A product with few rows takes as long as reading its weights does."""
    narrowed = cache(_narrowed)

    def change(_: Compute, definition: Definition) -> Definition:
        found = find_contraction(definition, graph.facts)
        if found is None or not found.has_weights or find_filtering(definition):
            return definition
        rows = ix.product(axis.extent for axis in found.rows)
        # Widening a float16 takes a turn from the multiplications, which many rows are bound by.
        types = ("bfloat16",) if rows.high > _FEW_ROWS else ("bfloat16", "float16")

        def widened(load: Load) -> Expr:
            options = (narrowed(load.source, dtype) for dtype in types)
            stored = next((tensor for tensor in options if tensor is not None), None)
            return load if stored is None else Load(stored, load.indices).astype(load.dtype)

        return definition.map(load_rewriter(widened)) if rows.low <= _MANY_ROWS else definition

    return graph.rewritten(change)


def _narrowed(tensor: Array, dtype: str) -> Tensor | None:
    if not isinstance(tensor, Tensor) or not isinstance(tensor.op, Constant):
        return None
    array = tensor.op.array
    if tensor.dtype != "float32" or array.size < _FEWEST:
        return None
    with np.errstate(all="ignore"):
        for part in (array.reshape(-1)[:_FIRST_LOOK], array):
            stored = part.astype(dtypes.to_numpy(dtype))
            if not np.array_equal(stored.astype(np.float32), part):
                return None
    return Constant(tensor.name, tensor.dims, dtype, stored).outputs[0]
