"""From the options of a search, as they were typed, to a module and the arguments of `optimize`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opsched.api.module import Module
from opsched.cli.model import Request, open_model
from opsched.cli.output import check_destination
from opsched.cli.search_options import Search
from opsched.cli.shapes import Shapes, parse_shapes
from opsched.cli.waiting import waiting
from opsched.errors import Error
from opsched.quant.samples import each_sample
from opsched.runtime import host
from opsched.runtime.store import Store
from opsched.tune.arithmetic import RANDOM_CALIBRATION, for_its_target
from opsched.tune.executors import open_executor
from opsched.tune.outputs.script import Workload
from opsched.tune.search.baselines import PLAIN
from opsched.tune.search.methods import checked_algorithms
from opsched.tune.search.objectives import OBJECTIVES, PARETO, PRESETS, Weights, checked_objectives
from opsched.tune.search.optimizing import check_limits
from opsched.tune.search.sizes import Wanted, check_wanted
from opsched.tune.sweeps.subject import check_scheme

_SIZES = "--sizes n=64, --sizes n=1..512 or --sizes n=1,8,64"


@dataclass(frozen=True, slots=True)
class Prepared:
    """`arguments` are for `optimize`. With a `workload`, the module can be generated again."""

    module: Module
    arguments: dict[str, Any]
    workload: Workload | None


def request_for(model: str, search: Search) -> Request:
    request = Request(model, search.target, search.schedule, search.shape or ())
    return replace(request, threads=search.threads, arch_config=search.arch_config)


def files_read(model: str, search: Search) -> list[Path]:
    other = Request(own).files if (own := _baseline_model(search)) else []
    given = [*(search.validation or ()), *(search.samples or ())]
    return [*request_for(model, search).files, *other, *given]


def checked_arguments(model: str, search: Search) -> dict[str, Any]:
    """Those of `optimize` that need no model. It refuses all that it can without opening one."""
    request = request_for(model, search)
    objectives, weights = _goals(search)
    checked_objectives(objectives, weights, request.known_device)
    algorithms = checked_algorithms(_listed(search.algorithms))
    names = ("budget", "seed", "time_limit", "timeout", "convergence")
    limits = {name: getattr(search, name) for name in names}
    check_limits(**limits)
    check_scheme(search.scheme)
    parse_shapes(request.shapes)
    host.thread_count(search.threads)
    open_executor(search.workers).close()
    baseline = _baseline(search)
    for path in files_read(model, search)[len(request.files) :]:
        if not path.exists():
            raise Error(f"cannot read {path}: there is no such file or folder")
    if search.store is not None:
        check_destination(search.store, (), files_read(model, search))
        if search.store.exists():
            with Store(search.store):
                pass
    places = {name: getattr(search, name) for name in ("store", "threads", "workers", "scheduler")}
    goals = {"objectives": objectives, "weights": weights, "algorithms": algorithms}
    return {**goals, **limits, **places, "baseline": baseline, "sizes": _sizes(search.sizes or ())}


def prepare(
    model: str, search: Search, arguments: dict[str, Any], *, shares_options: bool = False
) -> Prepared:
    """Opens the model, and quantizes it if its target needs that.

    If it `shares_options` with other models, some sizes may be theirs alone.
    """
    request = request_for(model, search)
    opened = open_model(request, makes_inputs=True)
    given = opened.module("a search")
    checked_objectives(arguments["objectives"], arguments["weights"], given.target)
    sizes = {**_wanted(opened.shapes, "--shape"), **arguments["sizes"]}
    if shares_options:
        own = {size for name in given.functions for size in given.signature(name).sizes}
        sizes = {name: values for name, values in sizes.items() if name in own}
    check_wanted(sizes, list(given._functions.values()))
    arguments = arguments | {"sizes": sizes}
    if search.validation:
        signature = given.signature()
        inputs = {signature.symids[tensor]: tensor for tensor in signature.inputs}
        arguments["validation"] = list(each_sample(search.validation, inputs))
    if other := _baseline_model(search):
        arguments["baseline"] = open_model(Request(other)).module("a baseline")
    samples = search.samples or arguments.get("validation")
    with waiting("Preparing"):
        module = for_its_target(given, sizes, samples, search.scheme)
    if module is not given and not samples:
        print(f"opsched: note: {RANDOM_CALIBRATION}\n  try: --samples", file=sys.stderr)
    if search.store is not None:
        search.store.parent.mkdir(parents=True, exist_ok=True)
    generated: Any = request.workload, parse_shapes(request.shapes)
    return Prepared(module, arguments, generated if request.workload and module is given else None)


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def _goals(search: Search) -> tuple[list[str] | None, Weights]:
    """A preset's name may stand for the objectives too."""
    names, text = _listed(search.objectives), search.weights
    if text is None:
        is_preset = search.objectives in {*PRESETS, PARETO} - {*OBJECTIVES}
        return (None, search.objectives) if is_preset else (names, None)
    if text.isalpha() and text not in ("nan", "inf"):
        return names, text
    try:
        return names, [float(part) for part in text.split(",")]
    except ValueError:
        raise Error(
            f"--weights takes numbers with commas between them, not {text!r}\n"
            f"  try: 0.4,0.6 or one of {', '.join([*PRESETS, PARETO])}"
        ) from None


def _baseline(search: Search) -> str | float | None:
    """A name or a latency, or else the text of a model."""
    text = search.baseline
    with suppress(ValueError):
        if text is not None and 0 < (latency := float(text)) < float("inf"):
            return latency
    if text in (None, "default", PLAIN) or all(
        path.is_file() for path in Request(text or "").files
    ):
        return text
    raise Error(f"{text!r} is no baseline\n  try: default, plain, a latency or a model's file")


def _baseline_model(search: Search) -> str | None:
    found = _baseline(search)
    return found if isinstance(found, str) and found not in ("default", PLAIN) else None


def _sizes(texts: Sequence[str]) -> Wanted:
    try:
        return _wanted(parse_shapes(texts), "--sizes")
    except Error:
        raise Error(f"cannot read --sizes {' '.join(texts)}\n  try: {_SIZES}") from None


def _wanted(shapes: Shapes, option: str) -> Wanted:
    wanted: dict[str, Any] = {}
    for name, value in shapes.items():
        if isinstance(value, range):
            valid, wanted[name] = bool(value), (max(value.start, 1), value.stop - 1)
        else:
            wanted[name] = listed = [value] if isinstance(value, int) else list(value)
            valid = all(isinstance(number, int) for number in listed)
        if not valid:
            raise Error(f"{option} {name} gives no values of a symbolic size\n  try: {_SIZES}")
    return wanted
