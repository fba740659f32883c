"""Writing a layer as stages over blocks, one for each instruction, in the layouts they need."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.auto import access
from opsched.auto.devices.layers import Layer, Product, as_diagonal
from opsched.auto.devices.machine import Machine
from opsched.auto.devices.matrices import Matrices, offset_along
from opsched.auto.devices.matrix_unit import INSIDE, MatrixUnit, Side
from opsched.auto.devices.selection import Choice
from opsched.auto.digits import combined, unflattened
from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import const, holds, select
from opsched.dsl.expr import Array, Load, loads_in
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Axis, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.rebuilding import with_own_axes
from opsched.dsl.rewrite import load_rewriter, replacer, substitute, substituter
from opsched.dsl.simplify import simplify
from opsched.dsl.tensor import Compute, Definition
from opsched.schedule.domains import in_range, over
from opsched.vdevice.instruction import DRAM, Instruction

TAP = "r"
"""The letter of a slide's tap."""


@dataclass(frozen=True, slots=True, eq=False)
class Need:
    """A stage's instruction takes what `load` reads from a memory, with its letters in an order."""

    load: Load
    memory: str
    order: str


@dataclass(frozen=True, slots=True, eq=False)
class Reading:
    """A product's operands before they are laid out, as expressions of the digits of `matrices`.

    `source` defines the tensor that `left` reads, by what now holds its elements.
    """

    matrices: Matrices
    left: Expr
    right: Expr
    source: Definition

    @property
    def depth(self) -> tuple[Axis, ...]:
        slide = self.matrices.slide
        return (*(() if slide is None else (slide.tap,)), *self.matrices.spans["k"])

    def known(self, facts: Facts) -> Facts:
        return over((d for digits in self.matrices.digits.values() for d in digits), facts)


class Blocked(Compute):
    """A stage that one instruction computes into a memory.

    Its axes are `batch` and those in `letters`. A tile of the result has its letters in `order`
    on chip, and comes from `unit` if it has a product. A sum's `needs` are its left and right
    operands, and then what it starts from. It has a `reading` if the left one reads one tensor.
    """

    def __init__(
        self,
        name: str,
        definition: Definition,
        letters: Mapping[str, Axis],
        *,
        order: str,
        unit: MatrixUnit | None,
        instruction: Instruction,
        memory: str,
        needs: Sequence[Need],
        reading: Reading | None = None,
    ) -> None:
        super().__init__(name, definition)
        self.reading = reading
        self.letters, self.order, self.unit = letters, order, unit
        self.instruction, self.memory, self.needs = instruction, memory, tuple(needs)

    @property
    def batch(self) -> tuple[Axis, ...]:
        return self.axis[:-4]


class Blocker:
    """`follow` gives what stands for an expression now, and `name` a name that is not taken.
    `reuse` may give an earlier copy in place of a new one.

    Expressions are over `axes`, by letter, and `batch`. Each stage gets its own copies of them.
    """

    def __init__(
        self,
        machine: Machine,
        layer: Layer,
        facts: Facts,
        follow: Callable[[Expr], Expr],
        name: Callable[[str], str],
        reuse: Callable[[Compute], Compute] = lambda copy: copy,
    ) -> None:
        self.reuse = reuse
        self.machine, self.layer, self.follow, self.name = machine, layer, follow, name
        self.matrices = matrices = layer.matrices
        self.unit = layer.product.unit if layer.product else None
        self.total = layer.product.total if layer.product else None
        self.order = self.unit.result.order if self.unit else "mnij"
        self.batch = matrices.batch
        self.axes: dict[str, Axis] = {}
        self.positions: dict[str, Index] = {}
        self.places: dict[Var, Index] = {}
        for outer, inner in INSIDE.items():
            side, reduces = layer.sides[inner], outer == "k"
            count = ix.ceildiv(matrices.length(outer), side)
            self.axes[outer] = Axis(outer, ZERO, count, reduces=reduces)
            self.axes[inner] = Axis(inner, ZERO, ix.as_index(side), reduces=reduces)
            position = self.axes[outer] * side + (self.axes[inner] if side > 1 else 0)
            self.positions[outer] = position
            self.places |= unflattened(position, matrices.spans[outer])
        if matrices.slide is not None:
            self.axes[TAP] = matrices.slide.tap
        self.outside = facts
        self.facts = over((*self.batch, *self.axes.values()), facts)
        self.made: list[Compute] = []
        self.known: dict[tuple[Expr, str], Load] = {}
        self.entered: set[Choice] = set()

    def write(self, name: str) -> Definition:
        """Makes the stages, the last with this name. Returns the layer's result as a view of it."""
        last = self.stage(self.layer.choice, name)
        matrices, own = self.matrices, self.layer.axes
        axes = tuple(
            Axis(place.name if isinstance(place, Axis) else "ax", ZERO, dim)
            for place, dim in zip(self.layer.places, self.layer.last.dims, strict=True)
        )
        given = dict(zip(self.layer.places, axes, strict=True))
        places = matrices.digits_of({axis: given.get(axis, ZERO) for axis in own})
        for outer in "mn":
            span = matrices.spans[outer]
            position = combined(tuple(places[digit] for digit in span), span)
            side = self.layer.sides[INSIDE[outer]]
            places[self.axes[outer]] = position // side
            places[self.axes[INSIDE[outer]]] = ix.mod(position, side)
        return Definition(axes, (simplify(substitute(last, places), over(axes, self.outside)),))

    def stage(self, choice: Choice, name: str | None = None) -> Load:
        """A read of the stage that makes a choice, after those that it needs."""
        key, product = (choice.value, choice.memory), self.layer.product
        if key not in self.known:
            if product and choice.instruction is product.unit.instruction:
                self.known[key] = self.widened(product, choice.value)
            elif choice.instruction is not None:
                self.known[key] = self.elementwise(choice, choice.instruction, name)
            elif product and choice.value is self.total:
                self.known[key] = self.sums(product)
            else:
                self.known[key] = self.operand(choice.value)
        return self.known[key]

    def elementwise(self, choice: Choice, instruction: Instruction, name: str | None) -> Load:
        self.branches(choice)
        needs = {
            source.value: Need(self.stage(source), memory, self.order)
            for source, memory in choice.inputs
        }
        value = replacer({part: need.load for part, need in needs.items()})(choice.value)
        order = self.result_order if choice.memory == DRAM else self.order
        name = name or self.name(f"{self.layer.last.name}.{instruction.name}")
        return self.blocked(name, order, value, instruction, choice.memory, list(needs.values()))

    def branches(self, choice: Choice) -> None:
        """What does not wait for the sums comes first, so that it is ready when they are."""
        for source, _ in choice.inputs:
            if self.total not in set(loads_in(source.value)):
                self.stage(source)
            elif source not in self.entered:
                self.entered.add(source)
                self.branches(source)

    def sums(self, product: Product) -> Load:
        name, sides = product.tensor.name, [product.unit.left, product.unit.right]
        if self.matrices.slide is None:
            left = self.matrix(f"{name}.left", product.left, sides[0], "mikt")
        else:
            if self.layer.sides["i"] > 1:
                # Only a column of blocks can start at any row, so the depth comes first.
                sides = [replace(side, order="k" + side.order.replace("k", "")) for side in sides]
            left = self.slid(f"{name}.left", product.left, sides[0])
        right = self.matrix(f"{name}.right", product.right, sides[1], "ktnj", zeros=True)
        needs = [
            Need(load, side.memory, TAP * (TAP in self.axes) + side.order)
            for load, side in zip((left, right), sides, strict=True)
        ]
        depth = [self.axes[letter] for letter in (TAP, "k", "t") if letter in self.axes]
        return self.reduction(f"{name}.sums", product, needs, depth)

    def reading(self, product: Product) -> Reading | None:
        matrices, loads = self.matrices, loads_in(product.left)
        if len(loads) != 1:
            return None
        source = loads[0].source
        axes = tuple(Axis(f"ax{n}", ZERO, dim) for n, dim in enumerate(source.dims))
        left, right = matrices.cut(product.left), matrices.cut(self.follow(product.right))
        return Reading(matrices, left, right, Definition(axes, (self.follow(Load(source, axes)),)))

    def widened(self, product: Product, value: Expr) -> Load:
        parts = as_diagonal(value, product.unit)
        assert parts is not None
        (operand, factor), unit, axes = parts, product.unit, self.axes
        name = self.layer.last.name
        narrow = substitute(self.operand(operand), {axes["j"]: axes["t"]})
        assert isinstance(narrow, Load)
        inner = "".join(letter for letter in unit.right.order if letter not in INSIDE)
        ones = select(axes["j"] == axes["t"], factor, const(0, factor.dtype))
        diagonal = self.plain(f"{name}.diagonal", [axes[letter] for letter in inner], ones)
        order = "mn" + "".join(letter for letter in unit.left.order if letter not in INSIDE)
        needs = [Need(narrow, unit.left.memory, order), Need(diagonal, unit.right.memory, inner)]
        afresh = replace(product, start=const(0, value.dtype))
        return self.reduction(f"{name}.widened", afresh, needs, [axes["t"]])

    def reduction(self, name: str, product: Product, needs: list[Need], depth: list[Axis]) -> Load:
        unit, item, start = product.unit, product.unit.instruction, product.start
        operands: dict[Array, Load] = {
            side.operand.tensor: need.load
            for side, need in zip((unit.left, unit.right), needs, strict=True)
        }
        value = load_rewriter(lambda load: operands[load.source])(item.definition.values[0])
        if product.loads_start(self.outside):
            start = self.operand(start)
            needs = [*needs, Need(start, unit.result.memory, self.order)]
        memory = unit.result.memory
        return self.blocked(self.name(name), self.order, value, item, memory, needs, depth, start)

    def operand(self, value: Expr) -> Load:
        """A value for each element of the result, or for each of one row of blocks."""
        order = self.result_order
        if self.placed(value).vars.isdisjoint((self.axes["m"], self.axes["i"])):
            order = order.replace("m", "")
        return self.gathered(f"{self.layer.last.name}.operand", value, order, "mn")

    @property
    def result_order(self) -> str:
        """In DRAM, where the next layer's left operand may be the same bytes."""
        return self.stored(self.unit.left, "minj", self.order) if self.unit else "minj"

    def stored(self, side: Side, rows: str, order: str) -> str:
        """The order in DRAM: row by row if loads can step through that, or else as on chip."""
        return rows if self.machine.loads_rows(side.memory, side.operand.tensor.dtype) else order

    def matrix(self, name: str, value: Expr, side: Side, rows: str, *, zeros: bool = False) -> Load:
        order = TAP * (TAP in self.axes) + self.stored(side, rows, side.order)
        exact = zeros or not dtypes.is_integer(value.dtype)
        return self.gathered(name, value, order, rows[::2], exact="k" * exact)

    def placed(self, value: Expr) -> Expr:
        placed = substitute(self.matrices.cut(self.follow(value)), self.places)
        return simplify(placed, self.facts)

    def inside(self, letters: str) -> list[Index]:
        """The claims that a point is no padding, where there is any."""
        claims = (self.matrices.length(c) - 1 - self.positions[c] for c in letters if c in INSIDE)
        return [claim for claim in claims if not self.facts.proves(claim)]

    def gathered(self, name: str, value: Expr, order: str, spans: str, exact: str = "") -> Load:
        """A read of a value that is stored in blocks: of its own tensor, if that is so already.

        Padding holds zeros along the `exact` letters. Elsewhere it may hold anything.
        """
        placed, axes = self.placed(value), [self.axes[letter] for letter in order]
        if isinstance(placed, Load) and not self.inside(exact) and self.is_stored(placed, order):
            return placed
        used = "".join(c for c in spans if c in exact or self.axes[c] in placed.vars)
        padded = select(holds(*self.inside(used)), placed, const(0, value.dtype))
        return self.plain(name, [*(a for a in self.batch if a in placed.vars), *axes], padded)

    def is_stored(self, load: Load, order: str) -> bool:
        """Whether a read walks its tensor as if that had its last letters in this order."""
        offset = offset_along(load, (*self.batch, *self.axes.values()), self.outside)
        axes = access.moving(self.axes[letter] for letter in order)
        rest = offset - combined(axes, axes)
        block = math.prod(self.layer.sides[letter] for letter in order if letter in "ijt")
        aligned = rest.vars.isdisjoint(self.axes.values()) and ix.mod(rest, block) is ZERO
        return aligned and in_range(load, self.facts)

    def slid(self, name: str, value: Expr, side: Side) -> Load:
        """One matrix for each remainder of the stride, with the rows that later taps add."""
        matrices, slide, axes = self.matrices, self.matrices.slide, self.axes
        assert slide is not None
        span = matrices.spans["m"]
        width = ix.product(axis.extent for axis in span[1:])
        moved = slide.tap * slide.dilation
        count = axes["m"].extent * axes["i"].extent + slide.reach * width
        row, phase = Axis("row", ZERO, count), Axis("phase", ZERO, ix.as_index(slide.stride))
        point = unflattened(row, span)
        read = simplify(matrices.cut(value), over((*span, slide.tap), self.facts))
        assert isinstance(read, Load)
        at = self.places | point | {slide.tap: ZERO}
        indices = tuple(
            ix.substitute_index(index, at) + (phase if slide.tap in index.vars else ZERO)
            for index in read.indices
        )
        ends = zip(indices, read.source.dims, strict=True)
        facts = over((row, phase), self.facts)
        claims = [*self.inside("k"), *(dim - 1 - index for index, dim in ends)]
        element = self.follow(Load(read.source, indices))
        padded = simplify(select(holds(*claims), element, const(0, value.dtype)), facts)
        order = self.stored(side, "mikt", side.order).replace("i", "")
        own = [row if letter == "m" else axes[letter] for letter in order]
        batch = [axis for axis in self.batch if axis in read.vars]
        load = self.plain(name, [*batch, phase, *own], padded)
        place: dict[Var, Index] = {
            phase: ix.mod(moved, slide.stride),
            row: self.positions["m"] + moved // slide.stride * width,
        }
        return Load(load.source, tuple(ix.substitute_index(i, place) for i in load.indices))

    def plain(self, name: str, axes: Sequence[Axis], value: Expr) -> Load:
        """A stage for the host, or for compile time."""
        definition = with_own_axes(Definition(tuple(axes), (value,)))
        used = self.reuse(new := Compute(self.name(name), definition))
        self.made += [new] * (used is new)
        return Load(used.outputs[0], tuple(axes))

    def blocked(
        self,
        name: str,
        order: str,
        value: Expr,
        instruction: Instruction,
        memory: str,
        needs: Sequence[Need],
        depth: Sequence[Axis] = (),
        start: Expr | None = None,
    ) -> Load:
        axes = (*self.batch, *(self.axes[letter] for letter in order))
        own: dict[Var, Axis] = {
            axis: Axis(axis.name, ZERO, axis.extent, reduces=axis.reduces)
            for axis in (*axes, *depth)
        }
        rename = substituter(dict(own.items()))
        definition = Definition(tuple(own[axis] for axis in axes), (rename(value),))
        product = self.layer.product
        if start is not None:
            assert product is not None
            definition = replace(
                definition,
                combiner=product.definition.combiner,
                reduce_axes=tuple(own[axis] for axis in depth),
                init=(rename(start),),
            )
        made = Blocked(
            name,
            definition,
            {letter: own[axis] for letter, axis in self.axes.items() if axis in own},
            order=self.order,
            unit=self.unit,
            instruction=instruction,
            memory=memory,
            needs=[replace(need, load=rename(need.load)) for need in needs],  # type: ignore[arg-type]
            reading=self.reading(product) if product and self.axes["k"] in own else None,
        )
        self.made.append(made)
        return Load(made.outputs[0], axes)
