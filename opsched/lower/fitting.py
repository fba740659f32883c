"""Sharing out a nest's loops among an instruction's axes, and solving its parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from opsched.dsl import index as ix
from opsched.dsl.facts import Facts
from opsched.dsl.index import ONE, ZERO, Index, Var
from opsched.dsl.node import Expr
from opsched.dsl.simplify import pinned, simplify_index
from opsched.lower.ir import For


@dataclass(frozen=True, slots=True, eq=False)
class Mismatch:
    """Why an instruction does not fit. `progress` ranks those of several candidates.

    If whole multiples of some extent would fit, `ragged` has the loop and that extent.
    """

    progress: int
    why: str
    fix: str
    ragged: tuple[Var, int] | None = None


VALUES, MEMORIES, STRIDES, EXTENTS, CONDITIONS = (100 * n for n in range(5))


@dataclass(frozen=True, slots=True, eq=False)
class Access:
    """An operand's name, its buffer's, and the bytes in one of the buffer's elements."""

    operand: str
    buffer: str
    unit: int


@dataclass(frozen=True, slots=True, eq=False)
class Stretch:
    """An instruction's axis, or loops that step evenly together. `steps` are bytes for each access.

    `loop` is the one loop that it is, if so. `margins` count its first and last points that are
    padding. An axis that `repeats` has a stride of 0 in the result, so it takes a reducing loop.
    """

    name: str
    extent: Index
    steps: tuple[Index, ...]
    loop: For | None = None
    margins: tuple[Index, Index] = (ZERO, ZERO)
    repeats: bool = False

    @property
    def padded(self) -> bool:
        return self.margins[0] is not ZERO or self.margins[1] is not ZERO

    @property
    def data(self) -> Index:
        """How many of its points are no padding."""
        return self.extent - self.margins[0] - self.margins[1]

    def settled(self, facts: Facts) -> Stretch:
        """With margins that are simple, and that do not reach past its other end."""
        if not self.padded:
            return self
        before, after = (simplify_index(margin, facts) for margin in self.margins)
        if self.padded and not facts.proves(self.extent - before - after):
            before = simplify_index(ix.minimum(before, self.extent), facts)
            after = simplify_index(ix.minimum(after, self.extent - before), facts)
        return replace(self, margins=(before, after))


@dataclass(frozen=True, slots=True, eq=False)
class Fit:
    """Parameters, formulas of them with the values that they must have, and what stays outside.

    `chunks` are loops over pieces of stretches that are too long for one instruction.
    """

    values: Mapping[Var, Index]
    pending: tuple[tuple[Index, Index, Stretch, int], ...]
    outside: tuple[Stretch, ...]
    chunks: tuple[tuple[Var, Stretch], ...] = ()


def merged(stretches: Sequence[Stretch], facts: Facts) -> list[Stretch]:
    """With each pair joined where one takes over exactly where the other ends."""
    for inner in stretches:
        for outer in stretches:
            pairs = zip(outer.steps, inner.steps, strict=True)
            apart = outer is inner or outer.padded or inner.padded
            if not apart and all(facts.equal(a, b * inner.extent) for a, b in pairs):
                extent = simplify_index(outer.extent * inner.extent, facts)
                joined = Stretch(outer.name, extent, inner.steps)
                return merged(
                    [joined if s is outer else s for s in stretches if s is not inner], facts
                )
    return list(stretches)


def quotient(x: Index, d: Index) -> Index | None:
    """x / d, if that is exact."""
    q, rest = ix.divide(x, d)
    if rest is ZERO:
        return q
    match x:
        case ix.Derived("min" | "max" as op, args) if d.is_constant and d.offset > 0:
            parts = [part for arg in args if (part := quotient(arg, d)) is not None]
            return ix.extremum(op, parts) if len(parts) == len(args) else None
    if len(x.terms) == 1 and not x.offset and d.is_constant and not isinstance(x, ix.Atom):
        # A product is a multiple of d if one of its factors has what its coefficient lacks.
        ((monomial, c),) = x.terms
        lacking = ix.as_index(d.offset // math.gcd(c, d.offset))
        for atom in monomial:
            if (part := quotient(atom, lacking)) is not None:
                return ix.floordiv(ix.factor_out(x, atom)[0] * lacking, d) * part
    return None


def may_be_zero(stride: Index) -> bool:
    """Whether it is up to parameters if a stride is 0."""
    return stride.low <= 0 < stride.high


class Fitter:
    def __init__(
        self, name: str, parameters: Sequence[Var], accesses: Sequence[Access], facts: Facts
    ) -> None:
        self.name, self.accesses, self.facts = name, accesses, facts
        self.parameters = set(parameters)
        self.failures: list[Mismatch] = []

    def too_short(self, axes: Sequence[Stretch], stretches: Sequence[Stretch]) -> Mismatch | None:
        """A fixed axis that no layout could fill. That is told first, before any wrong stride."""
        for axis in axes:
            alike = [stretch for stretch in stretches if self.indexes_alike(axis, stretch)]
            most = math.prod(self.facts.most(stretch.extent) for stretch in alike)
            if alike and axis.extent.is_constant and most < axis.extent.offset:
                self.wrong_extent(alike[-1], axis.extent, [], 0)
                return self.failures[-1]
        return None

    def fits(self, axes: Sequence[Stretch], fit: Fit, done: int = 0) -> Iterator[Fit]:
        """Ways to give each axis a stretch, or none. The greediest come first."""
        if not axes:
            if padded := [stretch.name for stretch in fit.outside if stretch.padded]:
                why = f"{self.name} cannot pad along {padded[0]}"
                self.fail(EXTENTS + done, why, "padding on the host, or an instruction that fills")
            elif (settled := self.settle(fit, done)) is not None:
                yield settled
            return
        axis = axes[0]
        for stretch in reversed(fit.outside):
            if (taken := self.take(axis, stretch, fit, done)) is not None:
                yield from self.fits(axes[1:], taken, done + 1)
        bare = self.with_margins(axis, (ZERO, ZERO), fit.values)
        if bare is not None and (values := self.equate(axis.extent, ONE, bare)) is not None:
            yield from self.fits(axes[1:], replace(fit, values=values), done + 1)
        elif not any(self.indexes_alike(axis, stretch) for stretch in fit.outside):
            indexed = [
                a.operand
                for a, step in zip(self.accesses, axis.steps, strict=True)
                if step is not ZERO
            ]
            operands = ", ".join(dict.fromkeys(indexed))
            why = f"{self.name} needs a loop of {axis.extent} that indexes exactly {operands}"
            self.fail(STRIDES + done - 1, why, "a split and a reorder that put such a loop inside")

    def fail(
        self, progress: int, why: str, fix: str, ragged: tuple[Var, int] | None = None
    ) -> None:
        self.failures.append(Mismatch(progress, why, fix, ragged))

    def indexes_alike(self, axis: Stretch, stretch: Stretch) -> bool:
        """An input's stride may be 0, to repeat it. The result's is 0 only where it is meant to."""
        (result, target), *inputs = zip(axis.steps, stretch.steps, strict=True)
        return (result is ZERO or axis.repeats) == (target is ZERO) and all(
            (a is ZERO) == (b is ZERO) or may_be_zero(a) for a, b in inputs
        )

    def unknowns(self, formula: Expr, values: Mapping[Var, Index]) -> list[Var]:
        return ix.in_order((formula.vars & self.parameters).difference(values))

    def equate(
        self, formula: Index, value: Index, values: Mapping[Var, Index]
    ) -> Mapping[Var, Index] | None:
        """The parameters with which a formula of at most one unknown has this value."""
        if formula.is_constant:
            return values if self.facts.equal(formula, value) else None
        unknown = self.unknowns(formula, values)
        formula = ix.substitute_index(formula, values)
        if not unknown:
            return values if self.facts.equal(formula, value) else None
        stride = ix.stride_of(formula, unknown[0])
        if len(unknown) > 1 or stride is None:
            return None
        solved = quotient(value - (formula - stride * unknown[0]), stride)
        return None if solved is None else {**values, unknown[0]: solved}

    def with_margins(
        self, axis: Stretch, margins: tuple[Index, Index], values: Mapping[Var, Index]
    ) -> Mapping[Var, Index] | None:
        before = self.equate(axis.margins[0], margins[0], values)
        return None if before is None else self.equate(axis.margins[1], margins[1], before)

    def take(self, axis: Stretch, stretch: Stretch, fit: Fit, done: int) -> Fit | None:
        known = self.with_margins(axis, stretch.margins, fit.values)
        if known is None or not self.indexes_alike(axis, stretch):
            return None
        fit = fit if known is fit.values else replace(fit, values=known)
        steps = [
            (a, b, stretch, n)
            for n, (a, b) in enumerate(zip(axis.steps, stretch.steps, strict=True))
        ]
        for formula, value, _, n in steps:
            if formula.is_constant and not self.facts.equal(formula, value):
                fitting = self.equate(axis.extent, stretch.extent, fit.values) is not None
                self.wrong_stride(STRIDES + done + 10 * fitting, formula, value, stretch, n)
                return None
        others = tuple(other for other in fit.outside if other is not stretch)
        fit = Fit(known, (*fit.pending, *steps), others, fit.chunks)
        values = self.equate(axis.extent, stretch.extent, fit.values)
        unknown = self.unknowns(axis.extent, fit.values)
        if stretch.padded:
            return None if values is None else replace(fit, values=values)
        if values is not None:
            return self.within_range(axis, stretch, replace(fit, values=values), unknown)
        needed = ix.substitute_index(axis.extent, fit.values)
        if not unknown and (count := quotient(stretch.extent, needed)) is not None:
            rest = Stretch(stretch.name, count, tuple(step * needed for step in stretch.steps))
            return replace(fit, outside=(*others, rest))
        self.wrong_extent(stretch, needed, unknown, done)
        return None

    def within_range(self, axis: Stretch, stretch: Stretch, fit: Fit, unknown: list[Var]) -> Fit:
        """Cuts a stretch into chunks if the parameter that it has set could exceed its max."""
        if not unknown or not isinstance(most := unknown[0].high, int) or most < 1:
            return fit
        extent = ix.substitute_index(
            axis.extent, {p: v for p, v in fit.values.items() if p is not unknown[0]}
        )
        parameter, scale = unknown[0], ix.stride_of(extent, unknown[0])
        whole = fit.values[parameter]
        if self.facts.proves(most - whole) or scale is None or extent is not scale * parameter:
            return fit
        size = ix.substitute_index(scale, fit.values) * most
        steps = tuple(step * size for step in stretch.steps)
        if (count := quotient(whole, ix.as_index(most))) is not None:
            # Whole chunks are a stretch like any other, which another axis may take.
            values = {**fit.values, parameter: ix.as_index(most)}
            return replace(
                fit, values=values, outside=(*fit.outside, Stretch(stretch.name, count, steps))
            )
        count = ix.ceildiv(whole, most)
        var = Var(f"{stretch.name}.chunk", 0, count.high - 1)
        chunk = Stretch(var.name, count, steps)
        values = {**fit.values, parameter: ix.minimum(most, whole - var * most)}
        return replace(fit, values=values, chunks=(*fit.chunks, (var, chunk)))

    def settle(self, fit: Fit, done: int) -> Fit | None:
        """Checks the strides that depend on parameters, and solves those that are parameters."""
        values = fit.values
        for formula, value, stretch, n in sorted(
            fit.pending, key=lambda p: len(self.unknowns(p[0], fit.values))
        ):
            solved = self.equate(formula, value, values)
            if solved is None:
                self.wrong_stride(
                    STRIDES + done, ix.substitute_index(formula, values), value, stretch, n
                )
                return None
            values = solved
        return replace(fit, values=self.completed(values))

    def completed(self, values: Mapping[Var, Index]) -> dict[Var, Index]:
        """A parameter that nothing depends on, such as the stride of a single row, is its least."""
        unset = {p: ix.as_index(int(max(p.low, 0))) for p in self.parameters if p not in values}
        return {p: pinned(v, self.facts) for p, v in {**unset, **values}.items()}

    def wrong_stride(
        self, progress: int, needed: Index, found: Index, stretch: Stretch, n: int
    ) -> None:
        access = self.accesses[n]
        has, wants = (ix.floordiv(step, access.unit) for step in (found, needed))
        self.fail(
            progress,
            f"operand {access.buffer} steps by {has} elements along {stretch.name}; "
            f"{self.name} needs {wants}",
            f"a layout of {access.buffer} with that stride: transform_layout, on a cache_read or "
            "cache_write of it if it is an argument",
        )

    def wrong_extent(self, stretch: Stretch, needed: Index, unknown: list[Var], done: int) -> None:
        multiple = ix.stride_of(needed, unknown[0]) if unknown else needed
        size = multiple.offset if multiple is not None and multiple.is_constant else None
        most = self.facts.most(stretch.extent)
        ragged = None
        if stretch.loop is not None and size is not None and 0 < size <= most:
            ragged = stretch.loop.var, size
        pairs = zip(self.accesses, stretch.steps, strict=True)
        *others, last = dict.fromkeys(a.buffer for a, step in pairs if step is not ZERO)
        names = f"operands {', '.join(others)} and {last}" if others else f"operand {last}"
        in_bytes = stretch.loop is None and all(step is ONE for step in stretch.steps)
        short = size is not None and most < size
        has = most if short and not stretch.extent.is_constant else stretch.extent
        wants = f"{needed}" if short or size is None else f"a multiple of {size}"
        whole = f"{size or needed}{' bytes' * in_bytes}"
        fix = (
            f"padding to a multiple of {whole}, with ops.pad or transform_layout(..., pad_value=0)"
        )
        if not in_bytes and (short or stretch.extent.is_constant):
            fix = f"a split with factor={whole}\n    or {fix}"
        why = f"along {stretch.name}, the extent of {names}{', in bytes,' * in_bytes} is {has}"
        self.fail(EXTENTS + done, f"{why}, needs {wants}", fix, ragged)
