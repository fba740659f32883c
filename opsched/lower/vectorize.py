"""Turning vectorized loops into stores of the machine's vector width."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from opsched.dsl import dtypes
from opsched.dsl import index as ix
from opsched.dsl.arithmetic import compares_indices, holds
from opsched.dsl.conditions import exact_claims, guarded_loads, implied
from opsched.dsl.expr import Checked, Load, Select, walk
from opsched.dsl.facts import Facts
from opsched.dsl.index import ZERO, Index, Var
from opsched.dsl.intervals import lowest
from opsched.dsl.rewrite import load_rewriter
from opsched.lower import ir
from opsched.lower.crossings import crossing
from opsched.lower.ir import Allocate, Body, For, If, Kernel, Produce, Stmt, Store
from opsched.lower.tidy import substitute_body, tidy_body
from opsched.schedule.domains import in_range, needs_no_guard

_MOST_IN_A_ROW = 8
"""A loop of more vectors than this stays a loop."""

_MOST_CUTS = 4
_MOST_CASES = 8


def vectorize(kernel: Kernel) -> Kernel:
    if not ir.has_loops(kernel.body, "vectorize"):
        return kernel
    vector_bytes = kernel.device.processor.vector_bytes

    def visit(stmt: Stmt, facts: Facts) -> Body:
        if isinstance(stmt, For) and stmt.kind == "vectorize":
            if not ir.has_loops(stmt.body, "vectorize"):
                hints = tuple(s for s in stmt.body if isinstance(s, ir.Prefetch))
                work = tuple(s for s in stmt.body if not isinstance(s, ir.Prefetch))
                sinkers = (_Sinker(s, vector_bytes, hints) for s in _overlapped(stmt, vector_bytes))
                return tuple(new for sinker in sinkers for new in sinker.body(work, facts))
            stmt = replace(stmt, kind="unroll")
        if isinstance(stmt, For) and _moves_cuts(stmt):
            values = map(ix.as_index, range(int(stmt.start), int(stmt.stop)))
            copies = (s for n in values for s in substitute_body(stmt.body, {stmt.var: n}))
            return ir.each_knowing(tidy_body(copies, facts), facts, visit)
        return (ir.descend_knowing(stmt, facts, visit),)

    return replace(kernel, body=ir.each_knowing(kernel.body, kernel.facts, visit))


def _claims(store: Store) -> list[Index]:
    tests = (e.condition for e in walk(*store.values) if isinstance(e, Select))
    return [claim for test in tests for claim in implied(test)]


def _moves_cuts(loop: For) -> bool:
    """Whether a short unrolled loop alone decides where a test changes in the vectors inside."""
    match loop:
        case For(kind="unroll", body=(For(var, body=(Store() as store,), kind="vectorize"),)):
            short = (
                loop.start.is_constant and loop.stop.is_constant and loop.stop.high <= _MOST_CUTS
            )
            return short and any(claim.vars == {loop.var, var} for claim in _claims(store))
    return False


def _lanes(stores: Iterable[Stmt], var: Var, vector_bytes: int) -> int:
    """Of a vector of the widest type that varies."""
    parts = walk(*(expr for store in stores for expr in ir.expressions(store)))
    varying = (e for e in parts if var in e.vars and not isinstance(e, Index))
    return max(vector_bytes // max((dtypes.working_bytes(e.dtype) for e in varying), default=1), 1)


def _overlapped(loop: For, vector_bytes: int) -> list[For]:
    """A loop over whole reductions as whole vectors, of which the last repeats some elements."""
    count, (first, *rest) = loop.stop - loop.start, ir.statements(loop.body or (loop,))
    stores = [stmt for stmt in rest if isinstance(stmt, Store)]
    if not (count.is_constant and stores and isinstance(first, Store)):
        return [loop]
    buffers, lanes = ir.buffers_written([first]), _lanes(stores, loop.var, vector_bytes)
    own = all(
        isinstance(stmt, Store | For)
        and all(x in set(first.targets) for x in ir.written(stmt))
        and all(x in set(first.targets) for x in ir.read(stmt) if x.source in buffers)
        for stmt in rest
    )
    left = count.offset % lanes
    if not (own and left and count.offset > lanes and buffers.isdisjoint(ir.buffers_read([first]))):
        return [loop]
    return [replace(loop, stop=loop.stop - left), replace(loop, start=loop.stop - lanes)]


@dataclass(frozen=True, slots=True)
class _Sinker:
    """Moves a vectorized loop inward, to each store. Its iterations are independent, so it may.

    Its `hints` are given once for each whole vector.
    """

    loop: For
    vector_bytes: int
    hints: Body

    def body(self, body: Body, facts: Facts) -> Body:
        return ir.each_knowing(body, facts, self.statement)

    def serial(self, stmt: Stmt, start: Index | None = None) -> Body:
        loop = self.loop
        return (For(loop.var, loop.start if start is None else start, loop.stop, (stmt,)),)

    def statement(self, stmt: Stmt, facts: Facts) -> Body:
        loop = self.loop
        varies = any(loop.var in expr.vars for expr in ir.expressions(stmt))
        match stmt:
            case Store():
                parts = (replace(self, loop=part) for part in self.partition(stmt, facts))
                return tuple(new for part in parts for new in part.store(stmt, facts))
            # An instruction takes its operands dense, so their lanes cannot be interleaved.
            case Allocate() if not ir.has_calls(stmt.body):
                return (ir.descend_knowing(self.per_lane(stmt), facts, self.statement),)
            case For() | If() | ir.Check() | Produce() if not varies:
                return (
                    self.only_if_entered(ir.descend_knowing(stmt, facts, self.statement), facts),
                )
            case If() if (claims := exact_claims(stmt.condition)) is not None:
                ranges = {loop.var: (loop.start, loop.stop - 1)}
                everywhere = [low for c in claims if (low := lowest(c, ranges, facts)) is not None]
                if len(everywhere) == len(claims):
                    whole = self.body(stmt.body, facts.assume(*everywhere))
                    return (If(holds(*everywhere), whole, self.serial(stmt)),)
        return self.serial(stmt)

    def only_if_entered(self, stmt: Stmt, facts: Facts) -> Stmt:
        """What is now outside the vectorized loop was simplified for a loop that runs."""
        count = self.loop.stop - self.loop.start
        return stmt if facts.positive(count) else If(holds(count - 1), (stmt,))

    def per_lane(self, allocate: Allocate) -> Allocate:
        """Gives each iteration its own copy of the buffers, interleaved."""
        var = self.loop.var
        width = int(var.high) + 1
        wide = {
            b: replace(b, dims=(b.dims[0] * width,), capacity=b.capacity * width)
            for b in allocate.buffers
        }

        def change(load: Load) -> Load:
            buffer = ir.buffer_of(load)
            return Load(wide[buffer], (load.indices[0] * width + var,)) if buffer in wide else load

        return Allocate(
            tuple(wide.values()), ir.map_expressions(allocate.body, load_rewriter(change))
        )

    def partition(self, store: Store, facts: Facts) -> list[For]:
        """The loop, cut where a condition in the store changes, if those are fixed places."""
        loop, lanes = self.loop, _lanes([store], self.loop.var, self.vector_bytes)
        if loop.stop - loop.start in {ix.as_index(lanes), ix.as_index(lanes // 2)}:
            known = facts.within(loop.var, loop.start, loop.stop)
            if all(can_blend(e, known) for e in walk(*store.values) if isinstance(e, Select)):
                return [loop]
        own = (claim for claim in _claims(store) if claim.vars == {loop.var})
        cuts = {int(found.at) for claim in own if (found := crossing(claim, loop.var))}
        inside = [cut for cut in sorted(cuts) if loop.start.high < cut < loop.stop.low]
        ends = [loop.start, *map(ix.as_index, inside[:_MOST_CUTS]), loop.stop]
        return [replace(loop, start=start, stop=stop) for start, stop in pairwise(ends)]

    def store(self, store: Store, facts: Facts) -> Body:
        loop = self.loop
        lanes = _lanes([store], loop.var, self.vector_bytes)
        count = ix.maximum(loop.stop - loop.start, 0)
        whole = ix.floordiv(count, lanes)
        result: Body = ()
        if whole is not ZERO:
            var = Var(f"{loop.var.name}.vector", 0, whole.high - 1)
            first = loop.start + var * lanes
            inner = substitute_body(self.hints, {loop.var: first})
            inner += self.piece(store, first, lanes, facts.within(var, ZERO, whole))
            few = whole.is_constant and whole.offset <= _MOST_IN_A_ROW
            result = (For(var, ZERO, whole, inner, "unroll" if few else "serial"),)
        done = loop.start + whole * lanes
        if not count.is_constant:
            return result + self.serial(store, done)
        # One vector that overlaps the last is cheaper than several short ones.
        overwrites = ir.buffers_read([store]).isdisjoint(ir.buffers_written([store]))
        if overwrites and whole is not ZERO and (count.offset % lanes).bit_count() > 1:
            return result + self.piece(store, loop.stop - lanes, lanes, facts)
        for width in (1 << n for n in reversed(range(lanes.bit_length() - 1))):
            if count.offset & width:
                result += self.piece(store, done, width, facts)
                done += width
        return result

    def piece(self, store: Store, first: Index, lanes: int, facts: Facts) -> Body:
        """One vector. Conditions on its indices are tested once, where all its lanes may agree."""
        if lanes == 1:
            return substitute_body([store], {self.loop.var: first})
        lane = Var("lane", 0, lanes - 1)
        vector = substitute_body([replace(store, lane=lane)], {self.loop.var: first + lane})
        vector = tidy_body(vector, facts)
        ranges = {lane: (ZERO, ix.as_index(lanes - 1))}
        exprs = ir.expressions(vector[0])
        free = frozenset().union(*(expr.vars for expr in exprs))
        choices = [e for e in walk(*exprs) if isinstance(e, Select) and lane in e.condition.vars]
        cases = []
        for path in _outcomes(choices):
            claims = [c for e, truth in path for c in implied(e.condition, truth) if lane in c.vars]
            lows = [lowest(claim, ranges, facts) for claim in claims if claim.vars <= free]
            cases += [agreed] if (agreed := [low for low in lows if low is not None]) else []
        result = vector
        if not all(can_blend(choice, facts) for choice in choices) and cases:
            scalar = substitute_body([store], {self.loop.var: first + lane})
            result = (For(lane, ZERO, ix.as_index(lanes), scalar),)
        else:
            del cases[1:]
        # The next simplification drops the conditions from each case.
        for agreed in reversed(cases):
            result = (If(holds(*agreed), vector, result),)
        return result


def _outcomes(choices: list[Select]) -> list[list[tuple[Select, bool]]]:
    """The ways in which choices commonly go: each way through one tree, or else all alike."""
    inner = set(walk(*(arm for e in choices for arm in (e.then, e.otherwise))))
    roots, known = [e for e in choices if e not in inner], set(choices)
    if len(roots) != 1 or len(choices) > _MOST_CASES:
        return [[(e, truth) for e in choices] for truth in (True, False)]
    (root,) = roots
    paths = []
    for truth, arm in ((True, root.then), (False, root.otherwise)):
        own = [e for e in walk(arm) if isinstance(e, Select) and e in known]
        paths += [[(root, truth), *rest] for rest in (_outcomes(own) if own else [[]])]
    return paths


def can_blend(select: Select, facts: Facts) -> bool:
    """Whether both arms may be evaluated in every lane."""
    arms = select.then, select.otherwise
    if all(needs_no_guard(arm, facts) for arm in arms):  # asked once for a whole chain of choices
        return True
    if any(isinstance(part, Checked) for part in walk(*arms)):
        return False
    if not any(map(compares_indices, walk(select.condition))):
        return True
    return all(in_range(load, facts.assume(*claims)) for load, claims in guarded_loads(*arms))
