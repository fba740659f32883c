"""Giving each unrolled or vectorized tile one body with constant extents, and one edge."""

from collections.abc import Iterator
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import holds
from opsched.dsl.conditions import exact_claims
from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, Size
from opsched.dsl.intervals import lowest
from opsched.lower import ir
from opsched.lower.crossings import crossing
from opsched.lower.ir import Body, For, If, Kernel, Stmt
from opsched.lower.threads import inner_parallel
from opsched.lower.tidy import tidy_body

_MOST_EDGES = 2
"""Edges within edges that still get a body of their own. Each one doubles the code."""


def split_tails(kernel: Kernel) -> Kernel:
    if not ir.has_loops(kernel.body, "unroll", "vectorize"):
        return kernel
    return replace(kernel, body=_split(kernel.body, kernel.facts, frozenset(), _MOST_EDGES))


def _is_tile(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind in ("unroll", "vectorize")


def _constant_arm(op: str, index: Index) -> Index | None:
    return next((arm for arm in ix.arms_of(op, index) if arm.is_constant), None)


def _wishes(stmt: Stmt, facts: Facts) -> Iterator[Index]:
    """Claims, testable outside a statement, under which tile loops in it have constant bounds."""
    inner = (w for body in ir.bodies(stmt) for child in body for w in _wishes(child, facts))
    if not isinstance(stmt, For):
        yield from inner
        return
    first, stop = _constant_arm("max", stmt.start), _constant_arm("min", stmt.stop)
    if not _is_tile(stmt) or first is None or stop is None:
        yield from (wish for wish in inner if stmt.var not in wish.vars)
        return
    yield from (arm - stop for arm in ix.arms_of("min", stmt.stop) if arm is not stop)
    yield from (first - arm for arm in ix.arms_of("max", stmt.start) if arm is not first)
    ranges = {stmt.var: (first, stop - 1)}
    yield from (low for wish in inner if (low := lowest(wish, ranges, facts)) is not None)


def _split(body: Body, facts: Facts, settled: frozenset[Index], edges: int) -> Body:
    wishes = [
        wish
        for wish in dict.fromkeys(w for stmt in body for w in _wishes(stmt, facts))
        if wish not in settled and not facts.proves(wish) and not facts.proves(-wish - 1)
    ]
    urgent = [wish for wish in wishes if not _spares_work(body, wish, facts)]
    if not urgent and (not wishes or len(body) == 1):
        return ir.each(body, lambda stmt: _inside(stmt, facts, settled, edges))
    if not urgent:
        first, stop = _needy(body, wishes[0], facts)
        parts = body[:first], body[first:stop], body[stop:]
        return tuple(stmt for part in parts for stmt in _split(part, facts, settled, edges))
    claims: list[Index] = []
    for wish in urgent:
        if not facts.assume(*claims).proves(wish):
            claims = [*(c for c in claims if not facts.assume(wish).proves(c)), wish]
    test, settled = If(holds(*claims), body, body), settled.union(urgent)
    full, edge = ir.facts_inside(test, facts)
    rest = tidy_body(body, edge)
    # An edge of fixed sizes has constant bounds too, so its other tiles are worth splitting.
    if edges > 1 and not any(isinstance(var, Size) for claim in claims for var in claim.vars):
        rest = _split(rest, edge, settled, edges - 1)
    return (If(test.condition, _split(tidy_body(body, full), full, settled, edges), rest),)


def _needy(body: Body, wish: Index, facts: Facts) -> tuple[int, int]:
    """The range of the statements that have a wish."""
    found = [n for n, stmt in enumerate(body) if wish in set(_wishes(stmt, facts))]
    return (found[0], found[-1] + 1) if found else (0, len(body))


def _spares_work(body: Body, wish: Index, facts: Facts) -> bool:
    """Whether testing further in leaves out loops that would otherwise be written twice."""
    first, stop = _needy(body, wish, facts)
    if any(isinstance(stmt, For) for stmt in ir.statements(body[:first] + body[stop:])):
        return True
    if (
        stop - first != 1
        or _is_tile(only := body[first])
        or (isinstance(only, For) and only.reduces)
    ):
        return False
    return _spares_work(tuple(child for inner in ir.bodies(only) for child in inner), wish, facts)


def _inside(stmt: Stmt, facts: Facts, settled: frozenset[Index], edges: int) -> Body:
    if _is_tile(stmt) and not any(
        isinstance(s, For) and not _is_tile(s) for s in ir.statements([stmt])
    ):
        return (stmt,)
    pairs = zip(ir.bodies(stmt), ir.facts_inside(stmt, facts), strict=True)
    if (inner := inner_parallel(stmt)) is not None:  # a test between them would keep them apart
        return (
            ir.with_bodies(stmt, [_inside(inner, known, settled, edges) for _, known in pairs]),
        )
    stmt = ir.with_bodies(stmt, [_split(body, known, settled, edges) for body, known in pairs])
    match stmt:
        case For(body=(If() as test,), kind="serial") if test.otherwise:
            found = [crossing(c, stmt.var) for c in exact_claims(test.condition) or ()]
            ends = [end.at for end in found if end and not end.rises]
            if ends and len(ends) == len(found):
                cut = ix.maximum(stmt.start, ix.extremum("min", [stmt.stop, *ends], facts.proves))
                whole = replace(stmt, stop=cut, body=test.body)
                return whole, replace(stmt, start=cut, body=test.otherwise)
    return (stmt,)
