"""Runs tasks in worker processes, on this machine or on a Dask cluster."""

from opsched.errors import Error
from opsched.runtime.host import usable_cpus
from opsched.tune.executors.base import Executor, Shared
from opsched.tune.executors.local import LocalExecutor
from opsched.tune.executors.messages import Failure

__all__ = ["Executor", "Failure", "Shared", "open_executor"]


def open_executor(workers: int | None = None, scheduler: str | None = None) -> Executor:
    """For a `with`. Its workers are local, or those of the Dask `scheduler` at an address.

    `workers` is the most tasks at a time. The default is every CPU, or every thread of the cluster.
    """
    if workers is not None and (type(workers) is not int or workers < 1):
        raise Error(f"workers must be an integer of at least 1, not {workers!r}")
    if scheduler is None:
        return LocalExecutor(workers or usable_cpus())
    if not isinstance(scheduler, str) or not scheduler:
        raise Error(f"scheduler must be an address such as tcp://host:8786, not {scheduler!r}")
    try:
        from opsched.tune.executors.cluster import ClusterExecutor
    except ModuleNotFoundError as missing:
        raise Error(
            f'a scheduler needs the package {missing.name}\n  try: pip install "opsched[cluster]"'
        ) from None
    return ClusterExecutor(scheduler, workers)
