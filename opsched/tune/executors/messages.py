"""What passes between an executor and a worker process."""

from dataclasses import dataclass
from typing import Literal

from opsched.errors import Error


@dataclass(frozen=True, slots=True)
class Failure:
    """Why a task has no result: an `opsched.Error`, another exception, a crash or its time."""

    kind: Literal["refused", "error", "crash", "timeout"]
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, Error):
            return cls("refused", str(error))
        return cls("error", f"{type(error).__name__}: {error}")


@dataclass(frozen=True, slots=True)
class Task:
    """`call` is a pickled function and item, for the shared value with this `key`.

    `kept` has the keys of all values that are still in use, so that workers can drop the others.
    """

    call: bytes
    key: str
    kept: frozenset[str]
    timeout: float | None
    timed: bool


Outcome = bytes | Failure
"""A task's result, pickled, or why it has none."""

STARTED = "started"
"""What a worker says when it is about to call the function."""
