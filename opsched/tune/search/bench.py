"""What a worker does with a candidate: builds it, then times, simulates or checks it."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from opsched.api.estimating import estimate
from opsched.api.executable import Executable
from opsched.api.module import Module
from opsched.api.strategies import STRATEGY, Point, Strategy, move_to
from opsched.auto.choices import Choice
from opsched.dsl import dtypes
from opsched.dsl.expr import Checked, loads_in, walk
from opsched.dsl.node import Expr
from opsched.dsl.reference import evaluate_from
from opsched.dsl.sizes import value_of
from opsched.dsl.tensor import Constant, Tensor
from opsched.graph.call_sizes import Sizes, by_variable
from opsched.graph.excerpt import excerpt
from opsched.graph.function import Function
from opsched.graph.passes import IMPORTED
from opsched.graph.program import build_program
from opsched.runtime.buffers import Array, Shape
from opsched.runtime.samples import random_array
from opsched.runtime.tolerances import differing
from opsched.schedule.state import Schedule
from opsched.sim.accounts import HOST_WORK
from opsched.tune.search import peaks
from opsched.tune.search.costs import Costs, Measured
from opsched.tune.search.objectives import has_energy_model
from opsched.tune.search.sizes import checked_sizes
from opsched.tune.search.work import least_bytes, operations, ports

_Kept = TypeVar("_Kept")

BRIEF_SECONDS = 0.08

_MOST_KEPT = 16
_LEAST_TURNS, _TURN_SECONDS = 3, 5e-4
_HOPELESS = 1.5
"""A pace at which one turn is enough to tell."""


@dataclass(frozen=True, slots=True)
class Job:
    """A function with `picks` for its graph, and `points` for the blocks of some symids.

    With `stages`, their op-blocks run alone: as one, if it `merges`. A CPU times it for about
    `seconds`.
    """

    function: str
    sizes: Sequence[Sizes]
    stages: tuple[str, ...] = ()
    points: Mapping[str, Point] = field(default_factory=dict)
    picks: Point = field(default_factory=dict)
    seconds: float = BRIEF_SECONDS
    merges: bool = True


@dataclass(eq=False)
class Bench:
    """Jobs change `module`. A whole function is timed in turns with that of `rival`.

    `samples` are inputs of the first function.
    """

    module: Module
    rival: Module
    strategies: Mapping[str, Strategy]
    threads: int
    samples: Sequence[Sequence[Array]] = ()
    _kept: dict[object, Any] = field(default_factory=dict, init=False)

    def kept(self, key: object, make: Callable[[], _Kept]) -> _Kept:
        """What several jobs need, as long as it was used lately."""
        value: _Kept = self._kept.pop(key) if key in self._kept else make()
        self._kept[key] = value
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return value

    def changed(self, job: Job) -> Module:
        module = self.module.copy()
        if job.picks:
            module.choose(job.picks, job.function)
        if job.merges and len({module._find(job.function, symid) for symid in job.stages}) > 1:
            module.regroup(job.function, [job.stages])
        for symid, point in job.points.items():
            move_to(module.get_op_schedule(job.function, symid), point, self.strategies)
        return module


class _Subject:
    """What a job is about, in one module and at one set of sizes."""

    def __init__(self, bench: Bench, module: Module, job: Job, sizes: Sizes) -> None:
        self.bench, self.module, self.job, self.sizes = bench, module, job, sizes
        now, defined = module._function(job.function), module._functions[job.function]
        self.values = by_variable(now.signature, sizes)
        self.key = job.function, job.stages, *sizes.items()
        if job.stages:
            places = sorted({module._find(job.function, symid) for symid in job.stages})
            now, defined = self._alone(now, places), self._alone(defined, places)
        self.now, self.defined = now, defined
        self.blocks = [block for block in defined.blocks if isinstance(block, Schedule)]

    def _alone(self, function: Function, places: Sequence[int]) -> Function:
        plain: Any = [self.module._functions[self.job.function].blocks[n] for n in places]
        read, made = ports(plain)
        given = [tensor for tensor in read if not isinstance(tensor.op, Constant)]
        return excerpt(function, [function.blocks[n] for n in places], given, made, self.values)

    def compiled(self) -> Executable:
        """A whole function serves all sizes."""
        key = "compiled", self.now.blocks, self.key if self.job.stages else None
        return self.bench.kept(key, self._compiled)

    def _compiled(self) -> Executable:
        both, threads = ([self.now], [self.defined]), self.bench.threads
        program, _ = build_program(
            *both, self.module.target, auto=True, spread="auto", threads=threads
        )
        return Executable(program, threads)

    def inputs(self) -> list[Array]:
        """By tensor, since a merge may take them in another order."""
        arrays = self.bench.kept(("inputs", self.key), self._drawn)
        return [arrays[tensor] for tensor in self.now.signature.inputs]

    def _drawn(self) -> dict[Tensor, Array]:
        tensors = self.now.signature.inputs
        shapes = [tuple(value_of(dim, self.values) for dim in t.dims) for t in tensors]
        wanted = dict(zip(tensors, shapes, strict=True))
        if not self.job.stages and (sample := self._sample(wanted)).keys() == wanted.keys():
            return sample
        parts = (e for b in self.blocks for s in b.stages for e in s.definition.expressions)
        gathers = [part for part in walk(*parts) if isinstance(part, Checked)]
        draw = partial(random_array, np.random.default_rng(0), wide=2 if gathers else 1000)
        arrays = {tensor: draw(tensor.dtype, shape) for tensor, shape in wanted.items()}
        for gather in gathers:
            known = gather.extent.vars <= self.values.keys()
            count = 2 if known and value_of(gather.extent, self.values) > 1 else 1
            for tensor, array in arrays.items():
                if dtypes.is_integer(tensor.dtype) and tensor in _read_by(gather.position):
                    array %= count
        positions = _read_by(*(gather.position for gather in gathers))
        return arrays | self._sample({t: own for t, own in wanted.items() if t in positions})

    def _sample(self, shapes: Mapping[Tensor, Shape]) -> dict[Tensor, Array]:
        """The user's values for those of these tensors that are the first function's inputs."""
        inputs, first = self.module.signature().inputs, self.module.functions[0]
        for sample in self.bench.samples if self.job.function == first else ():
            own = {t: array for t, array in zip(inputs, sample, strict=True) if t in shapes}
            if all(array.shape == shapes[tensor] for tensor, array in own.items()):
                return own
        return {}

    def expected(self) -> list[Array]:
        """A whole function's follow from its definitions as the user gave them."""
        signature = self.defined.signature
        wanted = signature.outputs if self.job.stages else self.defined.graphs[IMPORTED].outputs
        given = dict(zip(signature.inputs, self.inputs(), strict=True))
        make = partial(evaluate_from, wanted, given, self.values)
        return self.bench.kept(("expected", self.key), make)

    def call(self, exe: Executable) -> Callable[[], object]:
        inputs = self.inputs()
        return partial(exe, *inputs, out=exe(*inputs))


def _read_by(*exprs: Expr) -> set[object]:
    return {load.source for load in loads_in(*exprs)}


def measure(bench: Bench, job: Job) -> Measured:
    started, module = time.perf_counter(), bench.changed(job)
    subjects = [_Subject(bench, module, job, sizes) for sizes in job.sizes]
    if module.target.is_accelerator:
        return Measured(list(map(_simulated, subjects)), [], time.perf_counter() - started)
    costs, paces = zip(*map(_timed, subjects), strict=True)
    return Measured(list(costs), list(paces), time.perf_counter() - started)


def _simulated(subject: _Subject) -> Costs:
    device = subject.module.target
    run = estimate(subject.now, subject.defined, device, subject.sizes, auto=True, spread="auto")
    busy = sum((Counter(block.busy) for block in run.blocks), Counter[str]())
    least = sum(max(block.ideal, block.busy.get(HOST_WORK, 0)) for block in run.blocks)
    return Costs(
        latency=run.cycles,
        energy_pj=run.energy_pj if has_energy_model(device) else None,
        stored=0,
        memory_bytes=dict(run.memory_bytes),
        operations=operations(subject.blocks, subject.values),
        floor=least / len(run.busy_by_vpe),
        bound=max(busy, key=busy.__getitem__, default=""),
        utilisation=run.utilisation,
        reuse=run.reuse,
        dram_bytes=run.dram_bytes,
        traffic={" -> ".join(route): count for route, count in run.traffic.items()},
    )


def _timed(subject: _Subject) -> tuple[Costs, float]:
    bench, job, exe = subject.bench, subject.job, subject.compiled()
    call = subject.call(exe)
    other = bench.module if job.stages else bench.rival
    first = _Subject(bench, other, job, subject.sizes)
    same = first.now.blocks == subject.now.blocks
    rival = call if same else first.call(first.compiled())
    seconds, pace = race(call, rival, job.seconds)
    work = operations(subject.blocks, subject.values)
    floor, bound = _floor(subject, work) if same and job.stages else (0.0, "")
    plan = exe._function.plan_for(*(array.shape for array in subject.inputs()))
    sizes = exe.program.weights.nbytes, {"workspace": plan.workspace_bytes}
    return Costs(seconds, None, *sizes, work, min(floor, seconds), bound), pace


def race(
    call: Callable[[], object], rival: Callable[[], object], seconds: float
) -> tuple[float, float]:
    """The seconds of a warm call, and their ratio to a rival's. A change in load reaches both."""

    def turn(own: Callable[[], object]) -> float:
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < _TURN_SECONDS:
            own()
            calls += 1
        return (time.perf_counter() - start) / calls

    end, ours, theirs = time.perf_counter() + seconds, list[float](), list[float]()
    while len(ours) < _LEAST_TURNS or time.perf_counter() < end:
        ours.append(turn(call))
        theirs.append(ours[-1] if rival is call else turn(rival))
        if len(ours) > 1 and min(ours) > _HOPELESS * max(theirs):
            break
    # Other work on the machine only ever adds time, so the quicker turns are the truer ones.
    own, other = np.quantile([ours, theirs], 0.2, axis=1, method="lower").tolist()
    return own, own / other


def _floor(subject: _Subject, work: int) -> tuple[float, str]:
    threads, stages = subject.bench.threads, (s for b in subject.blocks for s in b.stages)
    sums = (stage.tensors[0].dtype for stage in stages if stage.definition.combiner)
    rate = peaks.operations_a_second(integers=any(map(dtypes.is_integer, sums))) * threads
    moving = least_bytes(subject.blocks, subject.values) / peaks.bytes_a_second(threads)
    return max((work / rate, "arithmetic"), (moving, "memory"))


def build(bench: Bench, job: Job) -> None:
    """Fills the compile cache, so that a timed job only has to load it."""
    module = bench.changed(job)
    for sizes in job.sizes:
        _Subject(bench, module, job, sizes).compiled()


def check(bench: Bench, job: Job) -> str:
    """The first difference from the NumPy reference, or nothing."""
    module = bench.changed(job)
    for sizes in checked_sizes(module.signature(job.function), job.sizes):
        subject = _Subject(bench, module, job, sizes)
        signature, expected = subject.now.signature, subject.expected()
        # Outputs start as noise, so that an element which is never written cannot pass.
        got = [np.resize(np.arange(113, 250), own.shape).astype(own.dtype) for own in expected]
        subject.compiled()(*subject.inputs(), out=got)
        for tensor, own, wanted in zip(signature.outputs, got, expected, strict=True):
            for at in map(tuple, np.argwhere(differing(own, wanted))[:1].tolist()):
                where = f" with {sizes}" if sizes else ""
                name = f"{signature.symids[tensor]}{list(at)}"
                return f"{name} is {own[at]}{where}, and the reference gives {wanted[at]}"
    return ""


def validate(bench: Bench, job: Job) -> tuple[tuple[str, ...], str] | None:
    """The same for the user's inputs, with the stages of the first block that differs."""
    module = bench.changed(job)
    for sample in bench.samples:
        comparison = module.check(*sample, threads=bench.threads)
        if (block := comparison.first_difference) is not None:
            return block.symids, comparison.verdict
    return None


def survey(bench: Bench, job: Job) -> list[Choice]:
    """The choices of the user's strategy that the job's one point names. It fails if that does."""
    ((symid, point),) = job.points.items()
    assert STRATEGY in point
    handle = bench.module.copy().get_op_schedule(job.function, symid)
    return list(move_to(handle, point, bench.strategies).choices.values())
