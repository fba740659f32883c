"""Writing a graph again, with other stages in place of some."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Load
from opsched.dsl.index import Axis
from opsched.dsl.node import Expr
from opsched.dsl.rebuilding import rebuilt, redirector
from opsched.dsl.tensor import Combiner, Compute, Definition, Operation, Tensor
from opsched.errors import RefusalError, ShapeError
from opsched.graph.dataflow import Graph, as_sum, new_stage
from opsched.quant.products import Product


class Writer:
    """`real` has, for each tensor of the float graph that changed, the one with its real values.

    `ends` has, for a layer's result that is never stored, the tensor that it went into.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.real: dict[Tensor, Tensor] = {}
        self.ends: dict[Tensor, Tensor] = {}

    def write(self) -> None:
        for op in self.graph.operations:
            self.copy(op)

    def copy(self, op: Operation) -> None:
        """Keeps an operation as it is."""
        new = rebuilt(op, self.real)
        if new is not op:
            self.real.update(zip(op.outputs, new.outputs, strict=True))

    def redirect(self, expr: Expr) -> Expr:
        return redirector(self.real)(expr)

    @property
    def outputs(self) -> list[Tensor]:
        return [self.real.get(tensor, tensor) for tensor in self.graph.outputs]


class ProductWriter(Writer, ABC):
    """It changes each of some products, and leaves what is between them float."""

    def __init__(self, graph: Graph, products: Sequence[Product]) -> None:
        super().__init__(graph)
        self.products = list(products)

    def write(self) -> None:
        products: dict[Operation, Product] = {product.op: product for product in self.products}
        for op in self.graph.operations:
            if op in products:
                with naming(products[op].name):
                    self.product(products[op])
            elif op.outputs[0] not in self.real:
                self.other(op)

    @abstractmethod
    def product(self, product: Product) -> None:
        """It may also write stages that come after the product."""

    def other(self, op: Operation) -> None:
        self.copy(op)

    def total(
        self,
        op: Compute,
        term: Expr,
        combiner: Combiner | None = None,
        axes: Sequence[Axis] | None = None,
    ) -> Expr:
        """A read of a sum like this one but of other terms, in their type."""
        sums = as_sum(op.definition, term)
        sums = replace(
            sums,
            combiner=combiner or sums.combiner,
            reduce_axes=op.reduce_axis if axes is None else tuple(axes),
            where=self.redirect(sums.where),
        )
        return Load(new_stage(f"{op.name}.{term.dtype}", sums), op.axis)

    def finish(self, op: Compute, total: Expr) -> None:
        """Gives a sum's result this value, over its own axes, and what it started from."""
        start, value = self.redirect(op.definition.init[0]), total.astype(op.outputs[0].dtype)
        value = value if start is const(0, start.dtype) else value + start
        self.real[op.outputs[0]] = new_stage(op.name, Definition(op.axis, (value,)))


def check_accumulator(bound: float) -> None:
    if bound >= 2**31:
        raise RefusalError(
            f"its int32 accumulator would overflow: a sum can reach {bound:,.0f}",
            "skip= with its name",
        )


@contextmanager
def naming(layer: str) -> Iterator[None]:
    """Adds a layer's name to a refusal."""
    try:
        yield
    except RefusalError as refusal:
        raise ShapeError(f"cannot quantize {layer}: {refusal}") from None
