"""Checks a device's description by trying its instructions, with no schedule or module."""

import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from opsched import vdevice
from opsched.sim.cases import Case, Cases, FaultError
from opsched.sim.checking.bench import Bench
from opsched.sim.checking.reach import unreachable
from opsched.sim.checking.trials import try_encoding, try_values
from opsched.vdevice import Driver, Instruction, VDevice
from opsched.vdevice.registry import Target

CHECKS = {
    "memories": "each is reached from DRAM, and reaches a result",
    "encodings": "the decoder reads back what the C driver encodes",
    "values": "NumPy and the C model agree",
    "drivers": "what a driver issues computes its meaning",
}


@dataclass(frozen=True, slots=True)
class Problem:
    """`check` is a key of `CHECKS`, and `subject` names a memory or an instruction."""

    check: str
    subject: str
    message: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}"


@dataclass(frozen=True, slots=True)
class CheckReport:
    """`cases` counts what each check tried. It is true if there is no problem."""

    device: str
    cases: dict[str, int]
    problems: list[Problem]

    def __bool__(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        count = len(self.problems)
        lines = [f"{self.device} has {count or 'no'} problem{'s' * (count != 1)}"]
        for check, claim in CHECKS.items():
            found = [str(problem) for problem in self.problems if problem.check == check]
            if found or self.cases[check]:
                verdict = "FAILED" if found else "ok"
                lines.append(f"  {verdict:8}{check}: {claim} ({self.cases[check]:,} tried)")
                lines += [f"{'':12}{line}" for text in found for line in text.splitlines()]
        return "\n".join(lines)


def check_device(target: Target, *, seed: int = 0) -> CheckReport:
    """Runs every check on each kind of vPE. What the records themselves refuse is raised."""
    device, rng = vdevice.resolve(target), random.Random(seed)
    cases = dict.fromkeys(CHECKS, 0)
    problems: list[Problem] = []
    for vpe in dict.fromkeys(device.vpes):
        alone = replace(device, vpes=[vpe])
        cases["memories"] += len(vpe.memories)
        problems += [Problem("memories", name, why) for name, why in unreachable(alone)]
        if vpe.instructions:
            problems += _instruction_problems(alone, rng, cases)
    return CheckReport(device.name, cases, problems)


def _instruction_problems(
    device: VDevice, rng: random.Random, counts: dict[str, int]
) -> list[Problem]:
    """The first for each instruction."""
    bench, problems = Bench(device), []
    cases = {item: Cases(device, item, rng) for item in bench.instructions}

    def attempt(
        check: str, item: Instruction, trial: Callable[[Case], None], drawn: Iterable[Case]
    ) -> None:
        try:
            for case in drawn:
                counts[check] += 1
                trial(case)
        except FaultError as fault:
            problems.append(Problem(check, item.name, str(fault)))

    for item, own in cases.items():
        if not isinstance(item.encoding, Driver):
            attempt("encodings", item, partial(try_encoding, bench), own.extreme())
    if not problems:  # or the model might follow an address that it has misread
        run = partial(try_values, bench, bench.model(), rng)
        for item, own in cases.items():
            check = "drivers" if isinstance(item.encoding, Driver) else "values"
            attempt(check, item, run, own.runnable())
    return problems
