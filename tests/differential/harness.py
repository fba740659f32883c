"""Running seeded cases in batches, and comparing their results with the NumPy reference."""

import os
import random
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from unittest import mock

import numpy as np
from differential.accelerated import Accelerated
from differential.definitions import Graph, namespace
from differential.guards import fenced, isolated
from differential.networks import Network
from differential.steps import Scheduler

import opsched
from opsched import dsl, vdevice
from opsched.dsl.index import as_index, substitute_index

BATCH = 20
"""Cases that share a target, a module and one run of the C compiler."""

QUICK = "-O0 -ftrivial-auto-var-init=pattern"
"""Flags for a fast build, in which the stack starts as garbage."""

_TARGETS = (
    *(f'opsched.vdevice.get("cpu", vector_bytes={width})' for width in (16, 32, 64)),
    *('"rocc8"', '"cpu"', 'opsched.vdevice.get("cpu", vector_bytes=8)', '"virtual"', '"cpu"'),
)

_THRESHOLDS = {
    "auto.rules.PARALLEL_WORK": 8,
    "auto.tiles.PARALLEL_WORK": 8,
    "auto.filtering.BYTES_A_CYCLE": 1000,
    "auto.filtering._BLOCKS": 1,
    "auto.filtering._TRANSFORM_CYCLES": 0,
    "auto.loops._LONG_ROW": 24,
    "graph.passes.narrowing._FEWEST": 8,
}


@dataclass
class Report:
    """Refusals and failures are reproducers. `primitives` counts the steps of cases that ran."""

    ran: int = 0
    refusals: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    primitives: Counter = field(default_factory=Counter)

    def __str__(self):
        return f"{self.ran} cases run, {len(self.refusals)} refused, {len(self.failures)} wrong"


class Case:
    """A definition and its schedules. The seed decides everything, even the batch's settings."""

    fuse, may_be_refused, threads, eager = False, True, 2, False

    def __init__(self, seed):
        self.seed, self.name, self.rng = seed, f"case{seed}", random.Random(seed)
        batch = seed // BATCH
        self.target = _TARGETS[batch % len(_TARGETS)]
        self.auto, self.stack = batch % 5 != 4, batch % 3 != 2
        self.definition = (Accelerated if "rocc8" in self.target else Graph)(self.rng)
        self.module, self.steps = None, []

    @property
    def inputs(self):
        return self.definition.names["inputs"]

    @property
    def outputs(self):
        return self.definition.names["outputs"]

    def new_module(self, device):
        options = {"name": self.name, "target": device, "fuse": self.fuse}
        return opsched.Module(self.inputs, self.outputs, **options)

    def device(self):
        return vdevice.resolve(eval(self.target))

    def schedule(self, device):
        """Raises ScheduleError if lowering refuses the steps."""
        self.module = self.new_module(device)
        for block in filter(lambda block: block.schedulable, self.module.blocks()):
            s = self.module.get_op_schedule(self.name, block.symids[0])
            scheduler = Scheduler(self.rng, s, device)
            if isinstance(self.definition, Accelerated):
                self.definition.schedule(scheduler)
            else:
                scheduler.run()
            s.lower()
            self.steps += [step.primitive for step in s.state.steps]

    def check(self, exe):
        """What is wrong, if anything, in calls at a few sizes."""
        sizes, data = self.definition.sizes, np.random.default_rng(self.seed)
        for call in range(4 if sizes else 2):
            values = {size: as_index(int(data.choice(options))) for size, options in sizes.items()}
            arrays = []
            for tensor in self.inputs:
                shape = [int(substitute_index(dim, values)) for dim in tensor.dims]
                arrays.append(fenced(shape, tensor.dtype, at_end=call % 2))
                spread = 128 if isinstance(self.definition, Accelerated) else 6
                arrays[-1][...] = data.integers(
                    *((0, 2) if tensor.dtype == "bool" else (1 - spread, spread)), shape
                )
            expected = dsl.evaluate(self.outputs, dict(zip(self.inputs, arrays, strict=True)))
            found = [fenced(array.shape, array.dtype, at_end=call % 2) for array in expected]
            exe[self.name](*arrays, out=found)
            for n, (want, got) in enumerate(zip(expected, found, strict=True)):
                if not np.array_equal(want, got, equal_nan=True):
                    places = np.argwhere(want != got)
                    at = tuple(places[0].tolist())
                    return (
                        f"with sizes {values}, output {n} is wrong in {len(places)} of {want.size} "
                        f"places: at {at} it is {got[at]}, not {want[at]}"
                    )
        return None

    def reproducer(self, problem):
        lines = [
            f"# Seed {self.seed}. Run it with tests/ on PYTHONPATH.",
            "from differential.definitions import namespace",
            "globals().update(namespace())",
            "from differential.harness import guarded_builds",
            f"(builds := guarded_builds('', stack={self.stack}, eager={self.eager})).__enter__()",
            *self.definition.lines,
            f"options = dict(target={self.target}, fuse={self.fuse})",
            f'mod = opsched.Module(inputs, outputs, name="{self.name}", **options)',
            self.module.script() if self.module else "",
            f"exe = mod.compile(threads={self.threads}, auto={self.auto})",
            "builds.__exit__(None, None, None)",
            *(f"# {line}" for line in problem.splitlines()),
        ]
        return "\n".join(lines)


def machine(number):
    """A target, as text. Tiny caches make small tensors reach the blocking of large ones."""
    rng = random.Random(-number)
    registers = rng.choice((8, 16, 32))
    caches = rng.choice(((256, 1024), (1024, 8192), (32768, 1 << 20)))
    options = f"vector_bytes={8 << number % 4}, vector_registers={registers}, caches={caches}"
    return f'opsched.vdevice.get("cpu", {options})'


class Untouched(Case):
    """A definition that is left to the automatic schedule, or is given it as a script."""

    may_be_refused, auto = False, True

    def __init__(self, seed):
        self.seed, self.name, self.rng = seed, f"case{seed}", random.Random(seed)
        batch = random.Random(seed // BATCH)
        self.target = machine(seed // BATCH)
        self.threads, self.stack = batch.choice((1, 2, 2, 2)), batch.random() < 0.7
        self.eager = batch.random() < 0.6
        self.definition = (Network if seed % 4 else Graph)(self.rng)
        self.module, self.steps = None, []

    def schedule(self, device, *, always=False):
        self.module = self.new_module(device)
        if always or self.seed % 3 == 0:
            for block in filter(lambda block: block.schedulable, self.module.blocks()):
                s = self.module.get_op_schedule(self.name, block.symids[0])
                s.auto()
                self.steps += [step.primitive for step in s.state.steps]


class Fused(Untouched):
    """The same, after the graph passes."""

    fuse = True


def _compile(cases, device):
    """The cases as one module, scheduled by their scripts."""
    first, *others = cases
    module = first.new_module(device)
    for case in others:
        module.add_function(case.name, case.inputs, case.outputs)
    for case in cases:
        exec(case.module.script(), {**namespace(), "mod": module})
    return module.compile(threads=first.threads, auto=first.auto)


def _problems(cases, device):
    """By seed. A batch that cannot be built is halved until the cases at fault are alone."""
    try:
        exe = _compile(cases, device)
    except Exception:
        if len(cases) == 1:
            return {cases[0].seed: traceback.format_exc()}
        half = len(cases) // 2
        found = _problems(cases[:half], device) | _problems(cases[half:], device)
        return found or {
            cases[0].seed: f"only with the rest of its batch:\n{traceback.format_exc()}"
        }
    if not (first := isolated(lambda: next(filter(None, (c.check(exe) for c in cases)), None))):
        return {}
    found = {case.seed: isolated(lambda case=case: case.check(exe)) for case in cases}
    found = {seed: problem for seed, problem in found.items() if problem}
    return found or {cases[0].seed: f"some case of this batch failed, but not again: {first}"}


def replays_alike(case, device):
    """Whether the script gives a fresh module the C that the calls themselves gave."""
    return case.module.compile(auto=case.auto).source == _compile([case], device).source


@contextmanager
def guarded_builds(flags, *, stack, eager=False):
    """Inside, workspaces lie between forbidden pages, and the C compiler is given these flags.

    If `eager`, small tensors get the treatment of large ones.
    """
    with ExitStack() as patches:
        for name, value in _THRESHOLDS.items() if eager else ():
            patches.enter_context(mock.patch(f"opsched.{name}", value))
        workspace = lambda shape, dtype, *_: fenced(shape, dtype)
        patches.enter_context(mock.patch("opsched.runtime.frame.aligned_empty", workspace))
        given = os.environ.get("OPSCHED_CFLAGS", "")
        patches.enter_context(mock.patch.dict(os.environ, OPSCHED_CFLAGS=f"{flags} {given}"))
        if not stack:
            # These tensors are small, so they would otherwise seldom share the workspace.
            patches.enter_context(mock.patch("opsched.lower.memory._MOST_ON_STACK", -1))
        yield


def run_batch(seeds, report, flags=QUICK, kind=Case):
    cases = list(map(kind, seeds))
    device, scheduled = cases[0].device(), []
    with guarded_builds(flags, stack=cases[0].stack, eager=cases[0].eager):
        for case in cases:
            try:
                case.schedule(device)
                scheduled.append(case)
            except opsched.ScheduleError as error:
                kept = report.refusals if case.may_be_refused else report.failures
                kept.append(case.reproducer(str(error)))
            except Exception:
                report.failures.append(case.reproducer(traceback.format_exc()))
        problems = _problems(scheduled, device) if scheduled else {}
    for case in scheduled:
        report.ran += 1
        report.primitives.update(case.steps)
        if case.seed in problems:
            report.failures.append(case.reproducer(problems[case.seed]))


def batches(first, count):
    """The seeds from `first` on, cut where settings change."""
    return [list(seeds) for _, seeds in groupby(range(first, first + count), lambda s: s // BATCH)]
