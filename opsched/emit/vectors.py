"""Legalized expressions that vary with a lane, as C on GNU vector types."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.expr import Apply, Checked, Const, Load, Select
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import substitute
from opsched.dsl.semantics import COMPARISONS, FLOAT_FUNCTIONS
from opsched.emit.scalars import WRAPPING, Names, Scalars, applied, bare
from opsched.emit.shuffles import Squares, every_second
from opsched.emit.text import c_type
from opsched.emit.unit import Unit
from opsched.lower import ir
from opsched.lower.ir import REGISTER
from opsched.lower.vectorize import can_blend

_SMALL = 1 << 30
_CALLED = frozenset(FLOAT_FUNCTIONS) - {"sqrt"}


class Vectors(Scalars):
    """What does not vary stays a scalar. A varying bool is a mask, whose lanes are 0 or -1."""

    def __init__(
        self,
        lane: Var,
        roots: Sequence[Expr],
        facts: Facts,
        names: Names,
        unit: Unit,
        fresh: Callable[[str], str],
        squares: Squares,
    ) -> None:
        super().__init__(roots, facts, names, unit, fresh)
        self.lane, self.lanes = lane, int(lane.high) + 1
        self._mask_bits: dict[Expr, int] = {}
        self.squares = squares

    def vector_type(self, dtype: str, *, unaligned: bool = False) -> str:
        return self.unit.vector_type(dtype, self.lanes, unaligned=unaligned)

    def lane_type(self, expr: Expr) -> str:
        return f"int{self.mask_bits(expr)}" if expr.dtype == "bool" else expr.dtype

    def mask_bits(self, expr: Expr) -> int:
        """The width in which a varying bool is cheapest to compute."""
        if expr not in self._mask_bits:
            parts = expr.children if isinstance(expr, Apply | Select) else ()
            part = next((part for part in parts if self.lane in part.vars), None)
            self._mask_bits[expr] = 8 if part is None else dtypes.BITS[self.lane_type(part)]
        return self._mask_bits[expr]

    def type_of(self, expr: Expr) -> str:
        return (
            self.vector_type(self.lane_type(expr)) if self.lane in expr.vars else c_type(expr.dtype)
        )

    def vector(self, expr: Expr, dtype: str | None = None) -> str:
        """As a vector, even if it does not vary. For a bool, `dtype` is that of its mask."""
        dtype = dtype or expr.dtype
        text = self.value(expr)
        if self.lane in expr.vars:
            return self.convert(text, self.lane_type(expr), dtype)
        return self.splat(f"-{text}" if expr.dtype == "bool" else text, dtype)

    def stored(self, expr: Expr) -> str:
        """As a vector of what memory holds."""
        if expr.dtype != "bool":
            return self.vector(expr)
        return f"({self.vector_type('uint8')})(-{self.vector(expr, 'int8')})"

    def splat(self, text: str, dtype: str) -> str:
        # Subtracting zero keeps the sign of -0.0, which adding it would lose.
        scalar = text if dtype == "float32" else f"({c_type(dtype)}){text}"
        return f"({scalar} - ({self.vector_type(dtype)}){{0}})"

    def convert(self, text: str, source: str, target: str) -> str:
        if source == target:
            return text
        # GCC 12 converts well only between neighbouring widths.
        bits, goal = dtypes.BITS[source], dtypes.BITS[target]
        if dtypes.is_integer(source) and goal > bits * (2 if dtypes.is_integer(target) else 1):
            signed = dtypes.is_signed(source) or dtypes.is_float(target)
            step = f"{'int' if signed else 'uint'}{bits * 2}"
        elif dtypes.is_float(source) and dtypes.is_integer(target) and goal < 32:
            step = "int32"
        elif dtypes.is_integer(source) and dtypes.is_integer(target) and goal * 2 < bits:
            step = f"int{bits // 2}"
        else:
            return f"__builtin_convertvector({bare(text)}, {self.vector_type(target)})"
        return self.convert(self.convert(text, source, step), step, target)

    def place(self, load: Load) -> str | None:
        """A load's lanes as one C lvalue, if they are adjacent."""
        if ir.buffer_of(load).scope == REGISTER:
            return self.names(ir.buffer_of(load))
        if ix.stride_of(load.indices[0], self.lane) is not ONE:
            return None
        first = self.element(Load(load.source, (load.indices[0] - self.lane,)))
        return f"(*({self.vector_type(load.dtype, unaligned=True)} *)&{first})"

    def whole(self, load: Load) -> str:
        """The name of a load whose lanes are adjacent."""
        return self.copied(self.type_of(load), str(self.place(load)))

    def shuffled(self, dtype: str, a: str, b: str, places: Sequence[int]) -> str:
        text = f"{self.unit.shuffle(dtype, len(places))}({a}, {b}, {', '.join(map(str, places))})"
        return self.copied(self.unit.vector_type(dtype, len(places)), text)

    def at_lanes(self, expr: Expr) -> list[Expr]:
        return [substitute(expr, {self.lane: ix.as_index(n)}) for n in range(self.lanes)]

    def lane_by_lane(self, expr: Expr) -> str:
        parts = self.at_lanes(expr)
        self.count(parts)
        dtype = self.lane_type(expr)
        texts = [
            f"-{self.value(p)}" if expr.dtype == "bool" else bare(self.value(p)) for p in parts
        ]
        return f"({self.vector_type(dtype)}){{{', '.join(texts)}}}"

    def spell(self, expr: Expr) -> str:
        if self.lane not in expr.vars:
            return super().spell(expr)
        text = self.spell_varying(expr)
        return self.lane_by_lane(expr) if text is None else text

    def spell_varying(self, expr: Expr) -> str | None:
        dtype = self.lane_type(expr)
        own = self.vector_type(dtype)

        def arm(part: Expr) -> str:
            return self.vector(part, dtype)

        match expr:
            case Load() if (place := self.place(expr)) is not None:
                return f"({own})({place} != 0)" if expr.dtype == "bool" else place
            case Load() if (name := self.squares.name(self, expr)) is not None:
                return name
            case Load() if (text := self.strided(expr)) is not None:
                return text
            case Select() if self.lane not in expr.condition.vars:
                return self.choice(expr, arm)
            case Select(Apply("lt", (a, b)), then, otherwise) if dtype in (
                "float32",
                "float64",
            ) and {then, otherwise} == {a, b}:
                function = self.unit.extremum("min" if then is a else "max", dtype, self.lanes)
                return f"{function}({bare(arm(then))}, {bare(arm(otherwise))})"
            case Select(_, Apply(op, (arg,))) if op in _CALLED and can_blend(expr, self.facts):
                return self.called_where_needed(expr, op, arg)
            case Select() if can_blend(expr, self.facts):
                bits = f"int{dtypes.BITS[dtype]}"
                raw = self.vector_type(bits)
                mask = self.named(raw, self.vector(expr.condition, bits))
                arms = ((expr.then, mask), (expr.otherwise, f"~{mask}"))
                kept = [f"(({raw}){arm(x)} & {m})" for x, m in arms if not _has_no_bits(x)]
                return f"({own})({' | '.join(kept)})" if kept else self.splat("0", dtype)
            case Checked() if self.lane not in expr.position.vars:
                return self.checked(expr, arm)
            case Apply(op, (Index() as a, Index() as b)):
                gap = self.ramp(b - a, clamped=True)
                return None if gap is None else f"({own}){applied(op, ['0', gap])}"
            case Apply("cast", (Index() as index,)):
                return self.index_value(index, expr)
            case Apply("cast", (arg,)) if "float16" in (arg.dtype, expr.dtype):
                return self.converted(arg, (self.lane,))
            case Apply("cast", (arg,)) if expr.dtype == "bool":
                return f"({own})({self.value(arg)} != 0)"
            case Apply("cast", (Load() | Apply("bitcast", (Load(),)) as arg,)) if _widens(
                arg, dtype
            ):
                # GCC 12 converts a vector in halves, and makes one widening load only of this.
                whole = dtype if dtypes.is_integer(dtype) else "int32"
                narrow = self.named(self.type_of(arg), self.value(arg))
                parts = ", ".join(f"{narrow}[{n}]" for n in range(self.lanes))
                return self.convert(f"({self.vector_type(whole)}){{{parts}}}", whole, dtype)
            case Apply("cast", (arg,)):
                text = f"(-{self.value(arg)})" if arg.dtype == "bool" else self.value(arg)
                return self.convert(text, self.lane_type(arg), dtype)
            case Apply("bitcast", (arg,)):
                return f"({own}){self.value(arg)}"
            case Apply(op, args):
                return self.lanewise(op, args, expr)
        return None

    def strided(self, load: Load) -> str | None:
        """Lanes that are near each other, picked from whole vectors that cover just their span."""
        stride = ix.stride_of(load.indices[0], self.lane)
        if stride is None or stride.offset not in (-1, 2, 3) or not stride.is_constant:
            return None
        if load.dtype == "bool" or self.lanes < 4:
            return None
        if stride.offset == 2 and (text := every_second(self, load)) is not None:
            return text
        places = [n * stride.offset for n in range(self.lanes)]
        first, last = min(places), max(places) - self.lanes + 1
        base, own, picks = load.indices[0] - stride * self.lane, self.type_of(load), []
        loaded: dict[int, str] = {}
        for place in places:
            start = min(place - (place - first) % self.lanes, last)
            if start not in loaded:
                loaded[start] = self.whole(Load(load.source, (base + start + self.lane,)))
            picks.append(f"{loaded[start]}[{place - start}]")
        return f"({own}){{{', '.join(picks)}}}"

    def called_where_needed(self, select: Select, op: str, arg: Expr) -> str:
        """A choice whose first arm is a call, which costs nothing unless some lane takes it."""
        own, bits = self.type_of(select), f"int{dtypes.BITS[select.dtype]}"
        mask = self.named(self.vector_type(bits), self.vector(select.condition, bits))
        given, other = self.named(own, self.vector(arg)), bare(self.vector(select.otherwise))
        result, n = self.fresh("t"), self.fresh("n")
        call = self.operation(op, [f"{given}[{n}]"], select.dtype)
        self.lines += [
            f"{own} {result} = {other};",
            f"if ({' | '.join(f'{mask}[{k}]' for k in range(self.lanes))})",
            f"  for (int {n} = 0; {n} < {self.lanes}; {n}++)",
            f"    if ({mask}[{n}]) {result}[{n}] = {call};",
        ]
        return result

    def lanewise(self, op: str, args: tuple[Expr, ...], result: Expr) -> str:
        dtype, own = args[0].dtype, self.type_of(result)
        if op in FLOAT_FUNCTIONS:
            vectors = [self.named(own, self.vector(arg)) for arg in args]
            calls = (
                self.operation(op, [f"{v}[{n}]" for v in vectors], dtype) for n in range(self.lanes)
            )
            return f"({own}){{{', '.join(calls)}}}"
        if dtype == "bool":
            masks = [self.vector(arg, self.lane_type(result)) for arg in args]
            # True is -1 in a mask, which reverses the order.
            return f"({own}){applied(op, masks[::-1] if op in COMPARISONS else masks)}"
        texts = [self.value(arg) if dtype == "float32" else self.vector(arg) for arg in args]
        if op in COMPARISONS:
            return f"({own}){applied(op, texts)}"
        if op in WRAPPING and dtypes.is_signed(dtype):
            unsigned = self.vector_type(f"u{dtype}")
            return f"({own}){applied(op, [f'({unsigned}){text}' for text in texts])}"
        return applied(op, texts)

    def ramp(self, index: Index, *, clamped: bool = False) -> str | None:
        """An index as int32 lanes. If `clamped`, only each lane's sign is sure to be right."""
        stride = ix.stride_of(index, self.lane)
        if stride is None or not stride.is_constant or abs(stride.offset) * self.lanes >= _SMALL:
            return None
        base = index - stride * self.lane
        if clamped:
            base = ix.maximum(ix.minimum(base, _SMALL), -_SMALL)
        steps = ", ".join(str(n * stride.offset) for n in range(self.lanes))
        unsigned = self.vector_type("uint32")
        ramp = f"({unsigned})({self.vector_type('int32')}){{{steps}}}"
        return f"({self.vector_type('int32')})((uint32_t)({bare(self.index(base))}) + {ramp})"

    def index_value(self, index: Index, result: Expr) -> str | None:
        wraps = dtypes.is_integer(result.dtype) and dtypes.BITS[result.dtype] <= 32
        small = self.facts.proves(_SMALL - index) and self.facts.proves(index + _SMALL)
        ramp = self.ramp(index) if result.dtype != "bool" and (wraps or small) else None
        return None if ramp is None else self.convert(ramp, "int32", result.dtype)


def _widens(narrow: Expr, dtype: str) -> bool:
    """Whether an integer of at most 16 bits goes to a wider type."""
    bits = dtypes.BITS[narrow.dtype]
    return dtypes.is_integer(narrow.dtype) and bits <= 16 and bits < dtypes.BITS[dtype]


def _has_no_bits(expr: Expr) -> bool:
    return isinstance(expr, Const) and not any(expr.array.tobytes())
