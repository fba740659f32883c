"""Applying a primitive by name, and recording it as a step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from opsched.errors import RefusalError
from opsched.schedule import caches, expressions, layouts, loops, placement, requests
from opsched.schedule.edit import Edit, Outcome
from opsched.schedule.refusal import refused
from opsched.schedule.stage import Stage
from opsched.schedule.state import Schedule, Step
from opsched.schedule.winograd import winograd

_ON_STAGE: tuple[Callable[..., Outcome], ...] = (
    loops.split,
    loops.fuse,
    loops.tile,
    loops.reorder,
    loops.unroll,
    loops.vectorize,
    loops.parallel,
    loops.distribute,
    placement.compute_at,
    placement.compute_during,
    placement.compute_inline,
    placement.compute_root,
    placement.store_at,
    placement.set_scope,
    placement.double_buffer,
    placement.keep_resident,
    placement.annotate,
    placement.prefetch,
    requests.pragma,
    requests.tensorize,
    layouts.transform_layout,
)
_ADDING: tuple[Callable[..., Outcome], ...] = (
    caches.cache_write,
    caches.rfactor,
    caches.specialize,
    expressions.cache_expression,
    winograd,
)
_PRIMITIVES = {primitive.__name__: primitive for primitive in (*_ON_STAGE, *_ADDING)}
ADDS_A_STAGE = frozenset(primitive.__name__ for primitive in (*_ADDING, caches.cache_read))


@contextmanager
def attempting(primitive: str, subject: str, line: str) -> Iterator[None]:
    """Completes a refusal with what was asked and where."""
    try:
        yield
    except RefusalError as refusal:
        raise refused(
            f"{'parallelize' if primitive == 'parallel' else primitive} {subject}",
            line,
            refusal.why,
            refusal.fix,
        ) from None


def apply_step(
    schedule: Schedule, primitive: str, symid: str, line: str, /, *arguments: Any, **keywords: Any
) -> Outcome:
    """Applies a primitive to the stage with this id, or for `cache_read`, to the tensor."""
    stage: Stage | None = None
    with attempting(primitive, symid, line):
        if primitive == "cache_read":
            changed, result = caches.cache_read(schedule, line, symid, *arguments, **keywords)
            arguments = (symid, *arguments)
        else:
            stage = schedule.by_id[symid]
            edit = Edit(schedule, stage, line)
            changed, result = _PRIMITIVES[primitive](edit, *arguments, **keywords)
    returned = result[0] if primitive == "fuse" and isinstance(result, tuple) else result
    step = Step(primitive, stage, arguments, keywords, returned, line)
    return changed.noting(steps=(*schedule.steps, step)), result
