"""Which inputs of a function may not be given just any numbers, since they choose elements."""

from opsched.dsl.dtypes import is_integer
from opsched.dsl.expr import Checked, loads_in, walk
from opsched.dsl.tensor import Defined, Tensor, operations_of
from opsched.lower.plan import Signature


def index_inputs(signature: Signature) -> list[int]:
    """The numbers of the inputs of integers that an index may come from."""
    operations = operations_of(signature.outputs, signature.inputs)
    parts = (e for op in operations if isinstance(op, Defined) for e in op.definition.expressions)
    loads = loads_in(*(part.position for part in walk(*parts) if isinstance(part, Checked)))
    read = {load.source for load in loads if isinstance(load.source, Tensor)}
    read.update(*[op.input_tensors for op in operations_of(read, signature.inputs)])
    return [n for n, x in enumerate(signature.inputs) if x in read and is_integer(x.dtype)]
