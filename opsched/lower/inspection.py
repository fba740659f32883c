"""The one question that scheduling and lowering ask about the values of a constant.

Equal op-blocks share their C whatever their constants are, so long as the answers are the same.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opsched.dsl.tensor import Constant, Tensor

Answers = dict[tuple[Tensor, int], bool]

_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


def lies_within(constant: Tensor, most: int) -> bool:
    """Whether every element is in [0, most], as the counts of a shift must be."""
    assert isinstance(constant.op, Constant)
    array = constant.op.array
    answer = bool(((array >= 0) & (array <= most)).all())
    if (noted := _answers.get()) is not None:
        noted[constant, most] = answer
    return answer


@contextmanager
def noting_answers() -> Iterator[Answers]:
    answers: Answers = {}
    token = _answers.set(answers)
    try:
        yield answers
    finally:
        _answers.reset(token)
