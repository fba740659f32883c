"""Instructions that rescale in one step. What each does is learned from its meaning."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opsched import dsl
from opsched.dsl import dtypes
from opsched.dsl.arithmetic import const
from opsched.dsl.expr import Apply, Const, Load, Node, loads_in, walk
from opsched.dsl.index import Size, Var, as_index
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import replacer, substitute
from opsched.dsl.tensor import Compute, Tensor
from opsched.quant.grids import HIGH, LOW
from opsched.quant.patterns import Reals
from opsched.quant.rescaling import Addend, Fit, Shifts, room_for
from opsched.quant.stages import Stages
from opsched.vdevice.instruction import Instruction

Knob = Var | Load
"""A parameter of an instruction, or an operand other than the one that it rescales."""

_ROLES = {"mul": "multiplier", "div": "divisor", "shr": "shift", "max": "low", "min": "high"}
_BIASES = "sum_bias", "product_bias", "result_bias"
"""The roles of a vector that is added before the multiplier, before the shift, or after both."""

_TRIED, _TRIED_REACH = 0.0123, 512
"""The ratio with which a meaning is tried out, and a bound on what that gives."""

_COARSER = 1, 2, 4
"""Weights give up at most two bits, for an instruction that cannot take their sums otherwise."""


@dataclass(frozen=True, slots=True, eq=False)
class Scaler:
    """`value` is `x * multiplier / 2**(shift + hidden)`, lowered by `offset` and within `limits`.

    `roles` says which of these each knob is. A knob with none is set to 0. An adder has
    `x * multiplier + y * second` in place of the product. If it is `narrow`, that or the bias
    that is added to it has only 32 bits, so the shift must leave room.
    """

    value: Expr
    x: Load
    roles: Mapping[Knob, str]
    hidden: int = 0
    offset: float = 0.0
    limits: tuple[int, int] = (LOW, HIGH)
    y: Load | None = None
    narrow: bool = False

    def knob(self, role: str) -> Knob | None:
        return next((knob for knob, own in self.roles.items() if own == role), None)

    @property
    def per_channel(self) -> bool:
        return any(isinstance(self.knob(role), Load) for role in ("multiplier", "divisor"))

    def _is_float(self, knob: Knob) -> bool:
        bits = (e for e in walk(self.value) if isinstance(e, Apply) and e.op == "bitcast")
        return dtypes.is_float(knob.dtype) or any(
            e.dtype == "float32" and not loads_in(e) and knob in e.vars for e in bits
        )

    def _holds(self, knob: Knob) -> tuple[int, int]:
        """Its values that the meaning's casts leave as they are."""
        ranges = [_limits(knob)]
        for e in walk(self.value):
            casts = isinstance(e, Apply) and e.op == "cast" and dtypes.is_integer(e.dtype)
            if casts and _knobs_in(e) == [knob]:
                ranges.append(dtypes.limits(e.dtype))
        return max(low for low, _ in ranges), min(high for _, high in ranges)

    def settings(
        self, ratio: Reals, reach: float, *, exact: bool
    ) -> tuple[dict[str, Reals], Reals]:
        """The knobs for about this ratio, and the ratio that they give. `reach` bounds a result."""
        if self.knob("divisor") is not None:
            divisor = (1 / ratio).astype(np.float32).astype(np.float64)
            return {"divisor": divisor}, 1 / divisor
        factor, shifter = self.knob("multiplier"), self.knob("shift")
        if factor is not None and self._is_float(factor):
            rounded = ratio.astype(np.float32).astype(np.float64)
            return {"multiplier": rounded}, rounded
        most = 1 if factor is None else min(self._holds(factor)[1], 2**31 - 1)
        shift = math.floor(math.log2(most / ratio.max())) - self.hidden
        shift = min(shift, self._most_shift(reach))
        least, greatest = (0, 0) if shifter is None else self._holds(shifter)
        shift = min(max(shift, least, 0), greatest)
        wanted = ratio * 2.0 ** (shift + self.hidden)
        multiplier = np.clip(np.rint(wanted) if exact else np.ceil(wanted), 1, most)
        knobs = {"multiplier": multiplier, "shift": np.array([shift], np.float64)}
        return knobs, multiplier / 2.0 ** (shift + self.hidden)

    def _most_shift(self, reach: float) -> int:
        return (room_for(reach) if self.narrow else 62) - self.hidden

    def overflows(self, settings: Mapping[str, Reals], reach: float) -> bool:
        """Whether even its least shift leaves no room."""
        return "shift" in settings and settings["shift"][0] > self._most_shift(reach)

    def bias(self, start: Reals, settings: Mapping[str, Reals], ratio: Reals) -> dict[str, Reals]:
        """The knob that does what adding `start` to `x` would, if it has one that can hold that."""
        factors = 1.0, settings.get("multiplier", 1.0), ratio
        for role, factor in zip(_BIASES, factors, strict=True):
            if (knob := self.knob(role)) is not None:
                values = start * factor
                if dtypes.is_float(knob.dtype) or (np.clip(values, *_limits(knob)) == values).all():
                    return {role: values}
        return {}

    def stage(
        self, stages: Stages, part: str, settings: Mapping[str, Reals], *inputs: Tensor
    ) -> Tensor:
        """An operand stays a read, since a number would fold into what surrounds it."""
        parameters: dict[Var, dsl.Index] = {}
        tables: dict[Expr, Expr] = {}
        for knob, role in self.roles.items():
            values = settings.get(role, np.zeros(1))
            if isinstance(knob, Load):
                tables[knob] = stages.table(role or "unused", values, knob.dtype)
            elif self._is_float(knob):
                parameters[knob] = as_index(int(np.float32(values[0]).view(np.uint32)))
            else:  # a negative number goes into its field as a two's complement
                number = int(values[0])
                parameters[knob] = as_index(number + (_limits(knob)[1] + 1) * (number < 0))

        def value(*elements: Expr) -> Expr:
            reads = [self.x] if self.y is None else [self.x, self.y]
            fill = replacer(dict(zip((*reads, *tables), elements, strict=True)))
            return substitute(fill(self.value), parameters)

        return stages.add(part, value, *inputs, *tables.values())

    def is_right(
        self, settings: Mapping[str, Reals], ratio: Reals, reach: float, start: Reals | float = 0.0
    ) -> bool:
        """Whether these settings rescale sums of every size within `reach`, whatever the meaning
        saturates, wraps or drops on the way. `start` is what their bias stands for."""
        beyond = np.geomspace(HIGH, max(reach, HIGH), 24)
        results = np.concatenate([np.linspace(LOW, HIGH, 48), beyond, -beyond])
        most = np.minimum(reach / ratio, 2**31 - 1)
        sums = np.clip(results[:, None] / ratio - start, -most, most).astype(np.int32)
        x = dsl.placeholder(sums.shape, "int32")
        stages = Stages("y", tuple(dsl.reduce_axis((0, n)) for n in sums.shape), [1])
        actual = dsl.evaluate(self.stage(stages, "", {**settings, **_ends()}, x), {x: sums})
        return bool(np.abs(np.clip((sums + start) * ratio, *self.limits) - actual).max() < 1.5)

    def reaches(self, low: int, high: int) -> tuple[int, int]:
        """The limits that it applies when asked for these."""
        return (
            self.limits[0] if self.knob("low") is None else low,
            self.limits[1] if self.knob("high") is None else high,
        )


def _limits(knob: Knob) -> tuple[int, int]:
    if isinstance(knob, Load):
        return dtypes.limits(knob.dtype)
    return int(knob.low), int(min(knob.high, 2**63 - 1))


def _ends(low: int = LOW, high: int = HIGH) -> dict[str, Reals]:
    return {"low": np.array([float(low)]), "high": np.array([float(high)])}


def _knobs_in(value: Expr) -> list[Knob]:
    return [*loads_in(value)] or [var for var in value.vars if isinstance(var, Size)]


def scalers_of(instruction: Instruction, source: str, result: str) -> Iterator[Scaler]:
    """The way, if any, in which an element-wise instruction rescales one type into the other."""
    definition = instruction.definition
    value = definition.values[0]
    if definition.reduce_axes or value.dtype != result:
        return
    for x in loads_in(value):
        roles = _roles(value, x) if x.dtype == source and x.indices == definition.axes else {}
        named = [role for role in roles.values() if role]
        if len(named) == len(set(named)) and {"multiplier", "divisor", "shift"} & set(named):
            forms = itertools.product((False, True), (0, 31, 32, 15, 16, 24))
            tried = (_tried(Scaler(value, x, roles, n, narrow=narrow)) for narrow, n in forms)
            yield from map(_with_bias, itertools.islice(filter(None, tried), 1))


def _with_bias(scaler: Scaler) -> Scaler:
    """With a role for the vector that can take a layer's bias, if any can."""
    spare = [knob for knob, role in scaler.roles.items() if isinstance(knob, Load) and not role]
    for knob, role in itertools.product(spare, _BIASES):
        narrow = scaler.narrow or role == "product_bias"
        own = replace(scaler, roles={**scaler.roles, knob: role}, narrow=narrow)
        fine = role != "result_bias" or dtypes.is_float(knob.dtype)
        if fine and scaler.x.dtype == "int32" and _tried(own, start=-3000):
            return own
    return scaler


def adders_of(instruction: Instruction) -> Iterator[Scaler]:
    """The instruction, if it makes int8 from two int8 operands that have a multiplier each."""
    definition = instruction.definition
    value = definition.values[0]
    reads = [x for x in loads_in(value) if x.dtype == "int8" and x.indices == definition.axes]
    if definition.combiner or value.dtype != "int8" or len(reads) != 2:
        return
    x, y = reads
    first, second = _roles(value, x), _roles(value, y)
    roles = {knob: "second" if role == "multiplier" else role for knob, role in second.items()}
    roles = {
        knob: role for knob, role in (roles | first).items() if knob is not x and knob is not y
    }
    if {"multiplier", "second"} <= {*roles.values()}:
        yield Scaler(value, x, roles, y=y, narrow=True)


def _added(
    adder: Scaler, stages: Stages, addends: Sequence[Addend], offset: float, low: int, high: int
) -> Tensor | None:
    """None unless the adder gives this sum for every pair of values, to within its rounding."""
    tensors, ratios = zip(*addends, strict=True)
    settings, _ = adder.settings(np.array(ratios), -LOW * sum(ratios), exact=True)
    first, second = settings["multiplier"]
    settings |= {"multiplier": np.array([first]), "second": np.array([second]), **_ends(low, high)}
    pairs = np.mgrid[LOW : HIGH + 1, LOW : HIGH + 1].reshape(2, -1).astype(np.int8)
    inputs = {dsl.placeholder(values.shape, "int8"): values for values in pairs}
    trial = adder.stage(Stages("y", (dsl.reduce_axis((0, pairs.shape[1])),)), "", settings, *inputs)
    errors = np.clip(np.array(ratios) @ pairs + offset, low, high) - dsl.evaluate(trial, inputs)
    return adder.stage(stages, "", settings, *tensors) if np.abs(errors).max() < 1.5 else None


def _roles(value: Expr, x: Load) -> dict[Knob, str]:
    """A knob's role is the operation by which it meets the rescaled value."""
    roles: dict[Knob, str] = {}
    for part in walk(value):
        if not isinstance(part, Node) or part is x or x not in set(loads_in(part)):
            continue
        role = _ROLES.get(part.op, "") if isinstance(part, Apply) else ""
        for child in (child for child in part.children if x not in set(loads_in(child))):
            for knob in _knobs_in(child):
                roles[knob] = roles.get(knob) or role
    return roles


def _tried(scaler: Scaler, start: int = 0) -> Scaler | None:
    """With the offset and the limits that it shows, if it does rescale and saturate.

    That is with a bias that stands for `start`, and unless it is narrow, for sums of any size.
    """
    wide = scaler.x.dtype == "int32"
    wanted = np.array([_TRIED if wide else 30 * _TRIED])
    settings, ratio = scaler.settings(wanted, _TRIED_REACH, exact=True)
    settings |= scaler.bias(np.array([float(start)]), settings, ratio)
    inputs = np.arange(LOW, HIGH + 1) * (3 * round(1 / _TRIED) + 1 if wide else 1)
    large = np.arange(-100, 100) * 10_000_019 * (wide and not scaler.narrow)
    inputs = np.concatenate([inputs, np.arange(2000) * 3 * wide, large]).astype(scaler.x.dtype)
    x = dsl.placeholder(inputs.shape, scaler.x.dtype, "x")
    stages = Stages("y", (dsl.reduce_axis((0, len(inputs))),))
    results = dsl.evaluate(scaler.stage(stages, "", settings | _ends(), x), {x: inputs})
    low, high = (int(results.min()), int(results.max())) if wide else (LOW, HIGH)
    errors = np.clip((inputs + float(start)) * ratio, low, high) - results
    if low > 0 or high < HIGH or np.abs(errors).max() >= 1:
        return None
    offset = round(2 * errors[(results > max(low, 0)) & (results < high)].mean()) / 2
    return replace(scaler, offset=offset, limits=(low, high))


def _start_of(sums: Tensor) -> Reals | None:
    """The bias of each channel, or of all, if these are a layer's sums."""
    match sums.op.definition.init if isinstance(sums.op, Compute) else ():
        case (Load(Tensor() as table),):
            return np.ravel(dsl.evaluate(table, {})).astype(np.float64)
        case (Const(number),):
            return np.array([number], np.float64)
    return None


def _from_zero(sums: Tensor) -> Tensor:
    assert isinstance(sums.op, Compute)
    definition = replace(sums.op.definition, init=(const(0, sums.dtype),))
    return Compute(sums.op.name, definition).outputs[0]


@dataclass(frozen=True, slots=True, eq=False)
class Scalers:
    """`narrowing` go from int32 to int8. `widening`, if there is one, goes the other way."""

    narrowing: Sequence[Scaler]
    widening: Scaler | None
    powers: bool = False
    adders: Sequence[Scaler] = ()
    adds_to_sums: bool = False

    @property
    def per_channel(self) -> bool:
        return all(scaler.per_channel for scaler in self.narrowing)

    @property
    def multiplies(self) -> bool:
        return any(self._widest.knob(role) is not None for role in ("multiplier", "divisor"))

    @property
    def _widest(self) -> Scaler:
        return min(self.narrowing, key=lambda scaler: scaler.limits[0])

    def fit(self, ratio: Reals, reach: float, addends: Sequence[Addend], *, exact: bool) -> Fit:
        wanted = np.maximum(ratio, reach / 2**30)
        if self.powers and not exact:
            wanted = 2 ** np.ceil(np.log2(wanted))
        scaler = self._widest
        for own in (wanted * factor for factor in _COARSER[: 1 if exact else None]):
            settings, given = scaler.settings(own, reach, exact=exact)
            coarse = (given < 0.99 * ratio).any() or (exact and (given > 1.01 * ratio).any())
            if coarse or scaler.overflows(settings, reach):
                break
            if scaler.is_right(settings, given, reach):
                return Fit(given, scaler.offset, self._writer(own, given, reach, exact=exact))
        return Shifts().fit(ratio, reach, addends, exact=exact)  # the host can

    def _writer(
        self, wanted: Reals, given: Reals, reach: float, *, exact: bool
    ) -> Callable[[Stages, Tensor, int, int], Tensor]:
        def is_alike(scaler: Scaler) -> bool:
            settings, own = scaler.settings(wanted, reach, exact=exact)
            same = (own == given).all() and not scaler.overflows(settings, reach)
            alike = bool(same) and scaler.offset == self._widest.offset
            return alike and (scaler is self._widest or scaler.is_right(settings, given, reach))

        def write(stages: Stages, sums: Tensor, low: int, high: int) -> Tensor:
            able = (s for s in self.narrowing if s.reaches(low, high) == (low, high))
            scaler = next(filter(is_alike, able), None)
            own = scaler or self._widest
            settings = own.settings(wanted, reach, exact=exact)[0] | _ends(low, high)
            start = _start_of(sums)
            bias = {} if start is None else own.bias(start, settings, given)
            if start is not None and bias and own.is_right(settings | bias, given, reach, start):
                sums, settings = _from_zero(sums), settings | bias
            result = own.stage(stages, "" if scaler else "scaled", settings, sums)
            return result if scaler else stages.add("", lambda x: dsl.clip(x, low, high), result)

        return write

    def _widening_for(self, ratios: Reals) -> Scaler | None:
        """Not one that is coarser than an int8 multiplier, such as a product of whole numbers."""
        if self.widening is None:
            return None
        given = [self.widening.settings(ratio[None], -LOW, exact=True)[1][0] for ratio in ratios]
        return self.widening if np.abs(given - ratios).max() <= 0.5 / HIGH else None

    def add(
        self, stages: Stages, addends: Sequence[Addend], offset: float, low: int, high: int
    ) -> Tensor:
        """Without an adder, addends are first brought to one scale, with int8 multipliers if
        nothing widens them."""
        for adder in self.adders:
            if (added := _added(adder, stages, addends, offset, low, high)) is not None:
                return added
        ratios = np.array([ratio for _, ratio in addends])
        widening = self._widening_for(ratios / ratios.max())
        unit = ratios.max() / (1 if widening else HIGH + self.powers)
        terms = []
        for n, (tensor, ratio) in enumerate(addends):
            if widening and ratio != unit:
                settings, _ = widening.settings(np.array([ratio / unit]), -LOW, exact=True)
                terms.append(widening.stage(stages, f"term{n}", settings, tensor))
                continue
            terms.append(stages.add(f"wide{n}", lambda x: x.astype("int32"), tensor))
            if (factor := round(ratio / unit)) != 1:
                terms[-1] = stages.add(f"term{n}", operator.mul, terms[-1], const(factor))
        total = stages.add("added", operator.add, *terms)
        reach = sum(-LOW * ratio for _, ratio in addends) + abs(offset)
        fit = self.fit(np.array([unit]), reach, (), exact=True)
        if start := round((offset + fit.offset) / unit):
            total = stages.add("rounded", operator.add, total, const(start))
        return fit.write(stages, total, low, high)
