"""Other ways to write a nest that no one instruction fits, as several that may."""

from collections.abc import Iterator
from dataclasses import replace

from opsched.dsl import index as ix
from opsched.dsl.arithmetic import holds
from opsched.dsl.conditions import exact_claims
from opsched.dsl.expr import Apply, Load, Select, loads_in, walk
from opsched.dsl.node import Expr
from opsched.dsl.rewrite import load_rewriter, replacer
from opsched.lower import ir
from opsched.lower.crossings import crossing
from opsched.lower.ir import Allocate, Body, Buffer, If, Stmt, Store, nested
from opsched.lower.matching import Subject


def by_condition(subject: Subject) -> Body | None:
    """The nest cut where a condition on indices changes, as between a tensor and its padding."""
    tests = (part.condition for part in walk(*subject.store.values) if isinstance(part, Select))
    claim = next((claim for test in tests for claim in exact_claims(test) or ()), None)
    if claim is None:
        return None
    loops, whole = subject.loops, nested(subject.loops, (subject.store,))
    at = max((n for n, loop in enumerate(loops) if loop.var in claim.vars), default=None)
    if at is None:
        return (If(holds(claim), whole, whole),)
    loop = loops[at]
    if (found := crossing(claim, loop.var)) is None:
        return None
    parts = (
        replace(loop, stop=ix.minimum(loop.stop, found.at)),
        replace(loop, start=ix.maximum(loop.start, found.at)),
    )
    return tuple(
        stmt
        for part in parts
        for stmt in nested((*loops[:at], part, *loops[at + 1 :]), (subject.store,))
    )


def as_updates(store: Store) -> Iterator[tuple[Expr, Store]]:
    """A value for the target to hold first, and a store that then updates the target in place."""
    if len(store.targets) != 1:
        return
    (target,), (value,) = store.targets, store.values
    loads = loads_in(value)
    if any(load.source is target.source for load in loads) or isinstance(value, Load):
        return
    parts = (*loads, *(value.args if isinstance(value, Apply) else ()))
    for part in dict.fromkeys(part for part in parts if part.dtype == target.dtype):
        yield part, Store((target,), (replacer({part: target})(value),))


class Takeovers:
    """Lets a stage write into the buffer of an input that nothing else reads."""

    def __init__(self, body: Body) -> None:
        self.taken: dict[Buffer, Buffer] = {}
        self.homes: dict[Buffer, Allocate] = {}
        self.readers: dict[Buffer, set[Buffer | None]] = {}
        for stmt in ir.statements(body):
            if isinstance(stmt, Allocate):
                self.homes.update(dict.fromkeys(stmt.buffers, stmt))
            for load in ir.read(stmt):
                writes = [ir.buffer_of(target) for target in ir.written(stmt)]
                self.readers.setdefault(ir.buffer_of(load), set()).update(writes or [None])

    def possible(self, first: Expr, store: Store, whole: Store) -> bool:
        """Whether `first` is the same element of a buffer that lives and dies with the target's."""
        (target,) = store.targets
        if not isinstance(first, Load) or first.indices != target.indices:
            return False
        source, own = ir.buffer_of(first), ir.buffer_of(target)
        home = self.homes.get(source)
        produced = [s for s in (home.body if home else ()) if isinstance(s, ir.Produce)]
        return (
            home is self.homes.get(own)
            and (source.scope, source.dims, source.capacity) == (own.scope, own.dims, own.capacity)
            and self.readers[source] <= {source, own}
            and all(load is first for load in loads_in(*whole.values) if load.source is source)
            # Each is computed once where it is allocated, so no sliding window comes back to it.
            and all(
                any(buffer in _own_targets(stmt.body) for stmt in produced)
                for buffer in (source, own)
            )
        )

    def applied(self, body: Body) -> Body:
        def final(buffer: Buffer) -> Buffer:
            return final(self.taken[buffer]) if buffer in self.taken else buffer

        def visit(stmt: Stmt) -> Body:
            if isinstance(stmt, Allocate):
                stmt = replace(stmt, buffers=tuple(b for b in stmt.buffers if b not in self.taken))
            return (ir.descend(stmt, visit),)

        if not self.taken:
            return body
        rename = load_rewriter(lambda load: Load(final(ir.buffer_of(load)), load.indices))
        return ir.map_expressions(ir.each(body, visit), rename)


def _own_targets(body: Body) -> set[Buffer]:
    """What a stage writes, without what the stages attached inside it do."""
    found: set[Buffer] = set()
    for stmt in body:
        found.update(map(ir.buffer_of, ir.written(stmt)))
        if not isinstance(stmt, ir.Produce):
            found.update(*map(_own_targets, ir.bodies(stmt)))
    return found
