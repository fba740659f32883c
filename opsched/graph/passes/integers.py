"""Turning products of dequantized or zero-shifted bytes into plain sums of int8 products."""

from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, const, select
from opsched.dsl.expr import Apply, Const, Load, Select
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.tensor import Compute, Constant, Definition, Tensor
from opsched.graph.dataflow import Graph, as_sum, new_stage
from opsched.graph.passes.constants import evaluated, is_fixed

_BYTES = ("int8", "uint8")
_NOTHING = const(0, "int32")


@dataclass(frozen=True, slots=True, eq=False)
class _Coded:
    """The value `(steps - zero) * scale`, of an int8 and an int32. An integer has no scale."""

    steps: Expr
    zero: Expr
    scale: Expr | None


def use_integer_sums(graph: Graph) -> Graph:
    """Zero points leave the sum for its initial value, and scales for a stage after it."""
    decoder = _Decoder()

    def change(op: Compute, definition: Definition) -> Definition:
        if not definition.is_sum:
            return definition
        match definition.values:
            case (Apply("mul", (a, b), dtype="float32" | "int32"),) if definition.where is TRUE:
                first = decoder.value(a)
                second = first and decoder.value(b)
                if first and second and _pays(first, second, definition, graph):
                    return _summed(op.name, definition, first, second)
        return definition

    return graph.rewritten(change)


class _Decoder:
    def __init__(self) -> None:
        self.tensors: dict[Tensor, tuple[Tensor, tuple[Axis, ...], _Coded] | None] = {}
        self.signed: dict[Tensor, Tensor] = {}

    def value(self, expr: Expr) -> _Coded | None:
        match expr:
            case Load(Tensor() as source, indices) if source.dtype == "uint8":
                return _Coded(Load(self._signed(source), indices), const(-128, "int32"), None)
            case Load(Tensor() as source, indices) if source.dtype != "int8":
                return self._read(source, indices)
            case Load():
                return _Coded(expr, _NOTHING, None)
            case Apply("cast", (inner,), dtype="int16" | "int32" | "float32"):
                return self.value(inner) if inner.dtype in (*_BYTES, "int16") else None
            case Apply("sub", (Apply("cast", (Load() as q,)) as wide, zero)) if q.dtype in _BYTES:
                coded, whole = self.value(wide), _byte(zero, q.dtype)
                if coded and whole is not None:
                    return replace(coded, zero=coded.zero + whole)
            case Apply("mul", (inner, scale), dtype="float32") if not isinstance(inner, Load):
                coded = self.value(inner)
                return replace(coded, scale=scale) if coded and coded.scale is None else None
            case Select(condition, then, Const(0)):
                coded = self.value(then)
                if coded and not any(part.vars for part in _parameters(coded)):
                    fill = coded.zero.astype("int8")
                    return replace(coded, steps=select(condition, coded.steps, fill))
        return None

    def _signed(self, tensor: Tensor) -> Tensor:
        if tensor not in self.signed:
            axes = tuple(Axis(f"i{n}", ZERO, dim) for n, dim in enumerate(tensor.dims))
            lowered = Definition(axes, ((Load(tensor, axes) ^ 128).astype("int8"),))
            self.signed[tensor] = Compute(f"{tensor.name}.int8", lowered).outputs[0]
        return self.signed[tensor]

    def _read(self, tensor: Tensor, indices: tuple[Index, ...]) -> _Coded | None:
        op = tensor.op
        if not isinstance(op, Compute) or op.definition.combiner or len(op.outputs) > 1:
            return None
        if tensor not in self.tensors:
            self.tensors[tensor] = None
            if coded := self.value(op.body[0]):
                steps = new_stage(f"{op.name}.int8", Definition(op.axis, (coded.steps,)))
                self.tensors[tensor] = steps, op.axis, coded
        if (known := self.tensors[tensor]) is None:
            return None
        stored, axes, coded = known
        place: dict[Var, Index] = dict(zip(axes, indices, strict=True))
        read = Load(stored, indices)
        if isinstance(coded.steps, Load) and not any(map(access.divided, coded.steps.indices)):
            read = Load(coded.steps.source, substitute(coded.steps, place).indices)  # type: ignore[attr-defined]
        scale = None if coded.scale is None else substitute(coded.scale, place)
        return _Coded(read, substitute(coded.zero, place), scale)


def _byte(zero: Expr, dtype: str) -> Expr | None:
    """A zero point as an int32, if it is one of this type."""
    match zero:
        case Apply("cast", (inner,)) if inner.dtype == dtype:
            return inner.astype("int32")
        case Const(number) if number in range(*((-128, 128) if dtype == "int8" else (0, 256))):
            return const(int(number), "int32")
    return None


def _parameters(coded: _Coded) -> list[Expr]:
    return [coded.zero] if coded.scale is None else [coded.zero, coded.scale]


def _is_zero(expr: Expr) -> bool:
    axes = [var for var in ix.in_order(expr.vars) if isinstance(var, Axis)]
    if not is_fixed(expr) or len(axes) < len(expr.vars) or any(a.extent.vars for a in axes):
        return False
    op = evaluated("zero", Definition(tuple(axes), (expr,))).op
    return isinstance(op, Constant) and not op.array.any()


def _pays(a: _Coded, b: _Coded, definition: Definition, graph: Graph) -> bool:
    """A float sum must also be sure to fit in an int32."""
    summed = set(definition.reduce_axes)
    if any(summed & part.vars for coded in (a, b) for part in _parameters(coded)):
        return False
    if definition.values[0].dtype == "int32":
        return definition.values[0] is not a.steps.astype("int32") * b.steps.astype("int32")
    largest = (128 if _is_zero(a.zero) else 255) * (128 if _is_zero(b.zero) else 255)
    depth = ix.product(axis.extent for axis in summed)
    return graph.facts.proves((2**31 - 1) // largest - depth)


def _stage(name: str, value: Expr, user: Definition, *, summed: bool = False) -> Load:
    """A read of a new stage with a value, or its sum, over those of the user's axes that it has."""
    axes = tuple(axis for axis in user.axes if axis in value.vars)
    definition = as_sum(replace(user, axes=axes), value) if summed else Definition(axes, (value,))
    return Load(new_stage(name, definition), axes)


def _summed(name: str, old: Definition, a: _Coded, b: _Coded) -> Definition:
    """sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * sum(a - p), and int32 wraps."""
    left, right = a.steps.astype("int32"), b.steps.astype("int32")
    is_float = old.values[0].dtype == "float32"
    first: Expr = _NOTHING if is_float else old.init[0]
    start = first
    if not _is_zero(a.zero):
        start = start - a.zero * _stage(f"{name}.columns", right, old, summed=True)
    if not _is_zero(b.zero):
        start = start - b.zero * _stage(f"{name}.rows", left - a.zero, old, summed=True)
    elif start is not first:
        start = _stage(f"{name}.offset", start, old)
    sums = as_sum(old, left * right, start)
    if not is_float:
        return sums
    value = Load(new_stage(f"{name}.int32", sums), old.axes).astype("float32")
    scales = [coded.scale for coded in (a, b) if coded.scale is not None]
    if scales:
        value = value * (scales[0] * scales[1] if len(scales) > 1 else scales[0])
    return Definition(old.axes, (value if old.init[0] is const(0.0) else value + old.init[0],))
