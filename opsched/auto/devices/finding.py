"""Finding the layers of an op-block that a device's instructions can express, or why not."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from opsched.auto import access
from opsched.auto.devices.layers import Layer, Product, as_diagonal, in_groups, is_zero
from opsched.auto.devices.machine import Machine, is_copy
from opsched.auto.devices.matrices import Matrices, as_matrices, as_rows, offset_along
from opsched.auto.devices.matrix_unit import MatrixUnit, Side
from opsched.auto.devices.pooling import Pooler, pooler_of
from opsched.auto.devices.reasons import (
    why_no_unit,
    why_not_covered,
    why_not_pooled,
    why_unfinished,
)
from opsched.auto.devices.selection import Choice, Selector, operands_of
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import TRUE, const, select
from opsched.dsl.expr import Apply, Array, Checked, Load, Node, loads_in, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index, Var
from opsched.dsl.inline import element
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter, replacer, substitute
from opsched.dsl.tensor import Compute, Constant, Definition, Tensor
from opsched.schedule.domains import in_range, over
from opsched.vdevice.instruction import DRAM

_Tail = tuple[tuple[Tensor, ...], tuple[Index, ...], Expr]
"""A product and stages after it, the last one's axes in terms of the product's, and its value."""

_LONGEST = 64
"""Stages that are written out in one tail."""

_DEEPEST = 4
"""Stages before a sum, such as casts, that may be part of an instruction's term."""


class Finder:
    """`stages` are an op-block's computes, producers first. `kept` are read by anything else.

    `blocked` are the tensors that earlier layers will store in blocks, and gains this block's.
    """

    def __init__(
        self,
        machine: Machine,
        stages: Mapping[Tensor, Definition],
        kept: Callable[[Tensor], bool],
        facts: Facts,
        blocked: set[Array],
    ) -> None:
        self.machine, self.stages, self.kept, self.facts = machine, stages, kept, facts
        self.blocked = blocked
        self.readers: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in stages}
        self.fixed: dict[Array, bool] = {}
        for tensor, definition in stages.items():
            for source in definition.reads:
                self.readers.get(source, []).append(tensor)
            self.fixed[tensor] = self.is_fixed(*definition.expressions)
        self.taken: set[Tensor] = set()
        self.reasons: dict[Tensor, str] = {}
        """Why each reduction, and then each result, is in no layer."""

    def layers(self) -> list[Layer]:
        """Of two products whose results are added, the later takes the addition."""
        found: dict[Tensor, Layer] = {}
        for reduces, find in ((True, self.with_product), (False, self.without_product)):
            for tensor, definition in self.stages.items():
                wanted = definition.combiner is not None if reduces else self.kept(tensor)
                sized = all(a.extent.high > 0 for a in (*definition.axes, *definition.reduce_axes))
                if wanted and sized and not self.fixed[tensor] and tensor not in self.taken:
                    if isinstance(outcome := find(tensor, definition), str):
                        self.reasons.setdefault(tensor, outcome)
                    else:
                        found[outcome.last] = outcome
                        self.taken.update(outcome.members)
                        self.blocked.update([outcome.last] * (outcome.sides["i"] > 1))
        return [found[tensor] for tensor in self.stages if tensor in found]

    def is_fixed(self, *values: Expr) -> bool:
        """Whether they depend on constants alone."""
        sources = (load.source for load in loads_in(*values))
        return all(self.fixed.get(source, _is_constant(source)) for source in sources)

    def with_product(self, tensor: Tensor, definition: Definition) -> Layer | str:
        """With the longest tail that the device can finish."""
        readers = () if self.kept(tensor) else self.readers[tensor]
        pooler = pooler_of(self.machine, tensor, definition, {r: self.stages[r] for r in readers})
        if pooler and self.suits(pooler, definition):
            self.taken.update(step.tensor for step in pooler.steps)
            return why_not_pooled(pooler)
        options = list(self.products(tensor, definition))
        if not options:
            if pooler:
                return why_not_pooled(pooler)
            lacks = map(self.lack, self.matches(tensor, definition))
            return next(filter(None, lacks), None) or why_no_unit(self.machine, definition)
        # Weights go where an array keeps its operand. Otherwise the result stays in its order.
        last = access.moving(definition.axes)[-1:]
        product = max(options, key=lambda p: (self.is_fixed(p.right), p.left.vars.isdisjoint(last)))
        grain = self.machine.row_grain(product.unit)
        matrices = as_matrices(definition, product.left, product.right, self.facts, grain)
        if not matrices.spans["n"] and not self.is_fixed(product.left):
            if not (self.is_fixed(product.right) and (wide := in_groups(product, matrices))):
                return "each value meets one filter, so laying it out would cost as much as the sum"
            product, matrices = wide
        tails = list(self.tails(product))
        for members, places, value in reversed(tails):
            wholes = dict.fromkeys((self.with_branches(value, members), value))
            for started, rest in (x for v in wholes for x in self.starts(product, matrices, v)):
                for diagonals in (False, True):
                    given = partial(self.given, started, matrices, diagonals=diagonals)
                    if found := Selector(self.machine, given).into(rest, DRAM):
                        sides, axes = product.unit.most, definition.axes
                        return Layer(members, axes, places, matrices, sides, found[0], started)
        return why_unfinished(self.machine, product, tails[-1][2])

    def suits(self, found: Pooler, definition: Definition) -> bool:
        """Whether it finishes the op-block, from channels that lie side by side."""
        if not self.kept(found.steps[-1].tensor):
            return False
        data = [load for load in loads_in(*definition.values) if not self.is_fixed(load)]
        reductions = [own for own in self.stages.values() if own.combiner]
        last = access.moving(definition.axes)[-1:]
        offsets = [offset_along(load, definition.axes, self.facts) for load in data]
        adjacent = [ix.stride_of(place, axis) is ONE for place in offsets for axis in last]
        widths = (step.instruction.results[0].dims[-1:] for step in found.steps)
        fixed = math.lcm(*(int(width) for own in widths for width in own if width.is_constant))
        plain = self.blocked.isdisjoint(load.source for load in data) and len(reductions) == 1
        fits = adjacent and all(adjacent) and _divides(fixed, last[0].extent)
        return plain and bool(fits)

    def products(self, tensor: Tensor, definition: Definition) -> Iterator[Product]:
        return (product for product in self.matches(tensor, definition) if not self.lack(product))

    def matches(self, tensor: Tensor, definition: Definition) -> Iterator[Product]:
        """With each matrix instruction that has its term, whether or not it can be fed."""
        assert definition.combiner is not None
        if not definition.combiner.is_sum:
            return
        depth, (start,) = set(definition.reduce_axes), definition.init
        for term in self.spellings(definition.values[0]):
            found = [
                Product(tensor, definition, unit, left, right, start)
                for unit in (self.machine.units if _is_plain(term, start) else ())
                for first, second in _factors(unit, term)
                if first.vars & depth and second.vars & depth
                for left, right in self.masked(definition, term, first, second)
            ]
            if found:
                yield from found
                return

    def masked(
        self, definition: Definition, term: Expr, left: Expr, right: Expr
    ) -> Iterator[tuple[Expr, Expr]]:
        """The factors, one of which is zero for the terms that a sum of integers leaves out."""
        where, axes = definition.where, (*definition.axes, *definition.reduce_axes)
        factors = term.args if isinstance(term, Apply) and term.op == "mul" else ()
        multiplies = dtypes.is_integer(term.dtype) and {*map(_uncast, factors)} == {left, right}
        if where is TRUE:
            yield left, right
        elif multiplies and _is_plain(where):
            facts = over(axes, self.facts)
            for own, other in ((left, right), (right, left)):
                readable = all(in_range(load, facts) for load in loads_in(other))
                if readable and where.vars & {*axes} <= own.vars:
                    zeroed = select(where, own, const(0, own.dtype))
                    yield (zeroed, right) if own is left else (left, zeroed)
                    return

    def spellings(self, term: Expr) -> Iterator[Expr]:
        """A term, and then with more and more of its element-wise producers written out."""

        def opened(load: Load) -> Expr:
            producer = self.stages.get(load.source)  # type: ignore[call-overload]
            narrow = any(load.dtype == u.left.operand.tensor.dtype for u in self.machine.units)
            stays = producer is None or producer.combiner or narrow
            return load if stays else element(load, producer)

        for _ in range(_DEEPEST):
            yield term
            term = load_rewriter(opened)(term)

    def lack(self, product: Product) -> str | None:
        """What keeps a unit from getting its operands, or from starting its sums."""
        unit, name = product.unit, product.unit.instruction.name
        for side in (unit.left, unit.right):
            if not self.is_loaded(side):
                dtype = side.operand.tensor.dtype
                return f"no copies bring {dtype} from DRAM to {side.memory}, where {name} reads it"
        if self.can_start(product) or self.can_start(product.from_zero()):
            return None
        if unit.instruction.reset is None:
            problem = f"{name} has no reset="
        else:
            problem = (
                f"the sum may be empty or ordered, so {unit.instruction.reset.name} cannot start it"
            )
        return f"{problem}, and no copies bring a first value from DRAM to {unit.result.memory}"

    def is_loaded(self, side: Side) -> bool:
        return self.machine.path(DRAM, side.memory, side.operand.tensor.dtype) is not None

    def can_start(self, product: Product) -> bool:
        return not product.loads_start(self.facts) or self.is_loaded(product.unit.result)

    def tails(self, product: Product) -> Iterator[_Tail]:
        """Runs of stages of which only the last is read by others."""
        axes = product.definition.axes
        values: dict[Array, Expr] = {product.tensor: product.total}
        places: dict[Tensor, tuple[Index, ...]] = {product.tensor: axes}
        yield (product.tensor,), axes, product.total
        later: set[Tensor] = set()
        for tensor, definition in dropwhile(
            lambda s: s[0] is not product.tensor, self.stages.items()
        ):
            multiplies = definition.combiner and any(self.products(tensor, definition))
            if tensor not in places and (multiplies or not later.isdisjoint(definition.reads)):
                later.add(tensor)
            reads = [load for load in loads_in(*definition.expressions) if load.source in values]
            if not reads:
                continue
            if definition.combiner or tensor in later or any(map(self.kept, places)):
                return
            own: dict[Var, Index] = {}
            for load in reads:
                assert isinstance(load.source, Tensor)
                source = self.stages[load.source]
                pairs = access.matched_axes(load.indices, source, definition)
                theirs = dict(zip(source.axes, places[load.source], strict=True))
                if pairs is None or any(
                    own.setdefault(mine, theirs[axis]) is not theirs[axis]
                    for axis, mine in pairs.items()
                ):
                    return
            at: dict[Var, Index] = {axis: own.get(axis, ZERO) for axis in definition.axes}
            value = substitute(definition.values[0], at)
            closed = all(r in places or r is tensor for t in places for r in self.readers[t])
            values[tensor] = load_rewriter(lambda x: values.get(x.source, x))(value)
            places[tensor] = tuple(at.values())
            if len(places) > _LONGEST:
                return
            if closed:
                yield tuple(places), places[tensor], values[tensor]

    def with_branches(self, value: Expr, members: Sequence[Tensor]) -> Expr:
        """With the element-wise stages that only these read written out."""
        inside = set(members)
        for tensor, definition in reversed(list(self.stages.items())):
            alone = inside.issuperset(self.readers[tensor]) and not self.kept(tensor)
            free = tensor not in inside and tensor not in self.taken and len(inside) < _LONGEST
            if alone and free and not definition.combiner and not self.fixed[tensor]:
                inside.add(tensor)
                value = load_rewriter(partial(_written_out, tensor, definition))(value)
        return value

    def starts(
        self, product: Product, matrices: Matrices, value: Expr
    ) -> Iterator[tuple[Product, Expr]]:
        """A product with its tail's value. The bias starts the sum, or else the tail adds it."""
        started, rest = self.with_start(product, matrices, value)
        if self.can_start(started):
            yield started, rest
        plain, total = started.from_zero(), product.total
        if plain.start is not started.start and self.can_start(plain):
            yield plain, replacer({total: total + started.start})(rest)

    def with_start(self, product: Product, matrices: Matrices, value: Expr) -> tuple[Product, Expr]:
        """A sum of integers starts from the bias that its tail would add."""
        total, start = product.total, product.start
        users = [
            part for part in walk(value) if isinstance(part, Node) and total in {*part.children}
        ]
        match users:
            case [Apply("add", (a, b)) as biased] if dtypes.is_integer(total.dtype):
                bias = b if a is total else a
                if total not in set(loads_in(bias)) and self.is_shared(bias, matrices):
                    start = bias if is_zero(start) else start + bias
                    return replace(product, start=start), replacer({biased: total})(value)
        return product, value

    def is_shared(self, value: Expr, matrices: Matrices) -> bool:
        """Whether it is worked out at compile time, or by the host once for many rows."""
        rows = matrices.spans["m"]
        same = bool(rows) and matrices.cut(value).vars.isdisjoint(rows)
        return _is_plain(value) and (same or self.is_fixed(value))

    def given(
        self, product: Product, matrices: Matrices, value: Expr, *, diagonals: bool
    ) -> Choice | None:
        unit = product.unit
        if value is product.total:
            return Choice(value, unit.result.memory)
        if product.total in set(loads_in(value)):
            return None
        if isinstance(value, Load) or self.is_shared(value, matrices):
            return Choice(value, DRAM)
        parts = as_diagonal(value, unit) if diagonals else None
        if parts is not None and isinstance(parts[0], Load):
            return Choice(value, unit.result.memory, unit.instruction)
        return None

    def without_product(self, tensor: Tensor, definition: Definition) -> Layer | str:
        """Only where the host has nothing to lay out, since that costs what computing does."""
        if definition.combiner is not None or not access.moving(definition.axes):
            return "no instruction computes it"
        value, axes = self.with_branches(definition.values[0], [tensor]), definition.axes
        moving = access.moving(axes)
        own = offset_along(Load(tensor, axes), axes, self.facts)

        def given(part: Expr) -> Choice | None:
            stored = isinstance(part, Load) and part.source not in self.blocked
            if isinstance(part, Load) and stored and offset_along(part, axes, self.facts) is own:
                return Choice(part, DRAM)
            shared = stored and len(moving) > 1 and part.vars <= {moving[-1]}
            return (
                Choice(part, DRAM) if shared or (self.is_fixed(part) and _is_plain(part)) else None
            )

        found = Selector(self.machine, given).into(value, DRAM)
        used = list(found[0].instructions) if found else []
        if found is None or all(map(is_copy, used)):
            return "it only moves data" if found else why_not_covered(self.machine, value)
        widths = [item.results[0].dims[-1] for item in used if not is_copy(item)]
        width = math.lcm(*(int(dim) for dim in widths if dim.is_constant))
        if width == 1:
            most = min(min(dim.high for dim in widths), 64)
            width = max(n for n in range(1, int(most) + 1) if _divides(n, moving[-1].extent))
        matrices = as_rows(definition, width)
        if matrices is None:
            return f"its instructions take multiples of {width} elements"
        sides = {"i": 1, "j": width, "t": 1}
        return Layer((tensor,), axes, axes, matrices, sides, found[0])


def _factors(unit: MatrixUnit, term: Expr) -> Iterator[tuple[Expr, Expr]]:
    for parts in operands_of(unit.instruction, unit.instruction.definition.values[0], term):
        yield parts[unit.left.operand], parts[unit.right.operand]


def _uncast(value: Expr) -> Expr:
    return value.args[0] if isinstance(value, Apply) and value.op == "cast" else value


def _divides(number: int, extent: Index) -> bool:
    return ix.mod(extent, number) is ZERO


def _is_constant(source: Array) -> bool:
    """A constant, or one that is only rearranged."""
    op = source.op if isinstance(source, Tensor) else None
    while isinstance(op, Compute) and access.is_view(op.definition):
        op = op.input_tensors[0].op
    return isinstance(op, Constant)


def _is_plain(*values: Expr) -> bool:
    return not any(isinstance(part, Checked) for part in walk(*values))


def _written_out(tensor: Tensor, definition: Definition, load: Load) -> Expr:
    return element(load, definition) if load.source is tensor else load
