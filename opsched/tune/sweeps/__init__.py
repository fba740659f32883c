"""Hardware sweeps: one model, compiled and simulated on many variants of a device."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from opsched.api.module import Module
from opsched.errors import Error
from opsched.progress import track
from opsched.runtime import cache
from opsched.runtime.cache import fingerprint, own_sources
from opsched.runtime.store import VERSION, Store
from opsched.tune.digests import device_digest
from opsched.tune.executors import Executor, Failure, open_executor
from opsched.tune.sweeps import rows
from opsched.tune.sweeps.grid import Family, Grid, variants
from opsched.tune.sweeps.measuring import Figures, Point, Work, measure
from opsched.tune.sweeps.result import Sweep
from opsched.tune.sweeps.subject import Subject
from opsched.vdevice import VDevice

__all__ = ["Sweep", "sweep"]

OBJECTIVES = ("cycles", "multipliers", "on_chip_bytes")
_KIND = "sweep"


def sweep(
    module: Module,
    device: Family,
    grid: Grid,
    *,
    objectives: str | Sequence[str] = OBJECTIVES,
    sizes: Mapping[str, int] | None = None,
    function: str | None = None,
    samples: Any = None,
    scheme: str | None = None,
    spread: str | None = "tiles",
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    store: str | os.PathLike[str] | None = None,
    resume: bool = True,
) -> Sweep:
    """The modelled costs of a module on a `device` with each set of parameters in a `grid`.

    A float model is quantized by `scheme`, on `samples` or else on a random input. Each point has
    `timeout` seconds, in one of `workers` local processes or on the Dask cluster of a `scheduler`.
    Finished points go to a `store`, by default in the cache, and with `resume` are not run again.
    """
    subject = Subject(module, function, sizes, samples, scheme, spread)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
    every = variants(device, grid)
    columns = rows.parameter_columns(every)
    bare = [rows.bare_row(variant, columns) for variant in every]
    chosen = rows.numeric_columns(objectives, bare)
    devices = [variant.device for variant in every if isinstance(variant.device, VDevice)]
    keys = {own: fingerprint(own_sources(), subject.digest, device_digest(own)) for own in devices}
    with _opened(store) as kept, open_executor(workers, scheduler) as executor:
        stored = ((own, kept.get(_KIND, key, Figures)) for own, key in keys.items() if resume)
        found = {own: figures for own, figures in stored if figures is not None}
        resumed = sum(own in found for own in devices)
        left = [own for own in keys if own not in found]
        for own, result in _measured(subject, left, executor, timeout):
            found[own] = result
            if isinstance(result, Figures):  # a failure may lack only a compiler, or memory
                kept.put(_KIND, keys[own], result)
    results = (v.device if isinstance(v.device, Failure) else found[v.device] for v in every)
    title = f"{subject.function} on {devices[0].name}"
    return Sweep(title, every, [*map(rows.filled, bare, results)], chosen, subject.sizes, resumed)


def _opened(path: str | os.PathLike[str] | None) -> Store:
    if not isinstance(path, str | os.PathLike | None):
        raise Error(f"store is the path of a file, not {path!r}")
    file = cache.directory() / f"sweeps-{VERSION}.sqlite" if path is None else Path(path)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the store {file}: {error.strerror}") from None
    return Store(file)


def _measured(
    subject: Subject, devices: Sequence[VDevice], executor: Executor, timeout: float | None
) -> Iterator[tuple[VDevice, Figures | Failure]]:
    """As they finish."""
    points = [Point(own, subject.arithmetic(own), subject.steps_for(own)) for own in devices]
    kinds = {point.arithmetic: point.device for point in points}
    modules = {kind: subject.module_for(own) for kind, own in kinds.items()}
    work = executor.share(Work(modules, subject.function, subject.sizes, subject.spread))
    results = executor.run(measure, work, points, timeout=timeout)
    for _ in track("Simulating devices", points):
        position, result = next(results)
        yield devices[position], result
