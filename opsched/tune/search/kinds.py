"""A module's op-blocks, gathered into kinds that are equal but for their names and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsched.api.module import Module
from opsched.api.schedule import OpSchedule
from opsched.api.strategies import GIVEN, RULES, STRATEGY, Point, point_of, renamed
from opsched.graph.call_sizes import Sizes
from opsched.graph.sharing import block_name
from opsched.lower.plan import ExternCall
from opsched.runtime.cache import fingerprint
from opsched.tune.digests import block_digest, function_digest
from opsched.tune.search.bench import BRIEF_SECONDS, Bench, Job


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """Points are in the names of the first of `handles`."""

    function: str
    handles: Sequence[OpSchedule]
    digest: str
    sizes: Sequence[Sizes]

    @property
    def name(self) -> str:
        return block_name(self.handles[0].initial)

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(self.handles[0].initial.by_id)

    @property
    def start(self) -> Point:
        return point_of(self.handles[0])

    def job(self, point: Point, seconds: float = BRIEF_SECONDS) -> tuple[str | None, Job]:
        """With its key in the store. A user's strategy may have been edited, so it gets none."""
        points = {} if point == self.start else {self.name: point}
        job = Job(self.function, self.sizes, self.stages, points, {}, seconds)
        numbered = renamed(point, self.stages, [str(n) for n in range(len(self.stages))])
        own = point.get(STRATEGY, RULES) in (RULES, GIVEN)
        return fingerprint(self.digest, ascii(sorted(numbered.items()))) if own else None, job

    def everywhere(self, point: Point) -> dict[str, Point]:
        """For each of these blocks, by its name."""
        blocks = (handle.initial for handle in self.handles)
        return {block_name(b): renamed(point, self.stages, list(b.by_id)) for b in blocks}


def kinds_of(module: Module, sizes: Mapping[str, Sequence[Sizes]]) -> list[Kind]:
    """`sizes` has each function's."""
    found: dict[tuple[str, str], list[OpSchedule]] = {}
    for name, grouping in module._groupings.items():
        for handle in grouping.handles.values():
            found.setdefault((name, block_digest(handle.state)), []).append(handle)
    return [Kind(name, handles, digest, sizes[name]) for (name, digest), handles in found.items()]


def function_key(bench: Bench, name: str, *more: object) -> str | None:
    """For the store, of a whole function and its rival. An extern stage is code, and has none."""
    functions = [own._function(name) for own in (bench.module, bench.rival)]
    if any(isinstance(block, ExternCall) for own in functions for block in own.blocks):
        return None
    return fingerprint([*map(function_digest, functions)], ascii(more))
