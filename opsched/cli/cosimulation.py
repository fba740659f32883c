"""What `opsched rtl` does."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import typer

from opsched import rtl, vdevice
from opsched.cli.arrays import destinations, named_files, write_outputs
from opsched.cli.model import Request, open_model
from opsched.cli.output import Report, check_folder
from opsched.cli.running import DIFFERS
from opsched.cli.samples import sample_inputs
from opsched.cli.waiting import waiting
from opsched.errors import Error

_VERILOG = (".v", ".sv")
_BUILDERS = {"icarus": rtl.icarus, "verilator": rtl.verilator}


@dataclass(frozen=True, slots=True)
class Plan:
    """What to do with the jobs: run them in a `simulator`, `write` them, or `compare` them."""

    simulator: str | None
    write: Path | None
    compare: Path | None
    top: str | None
    options: str
    folder: Path | None
    timeout: float
    files: rtl.Files
    tolerance: Mapping[str, Any]

    def bench(self, sources: Sequence[str]) -> rtl.Bench:
        settings: dict[str, Any] = {"files": self.files, "timeout": self.timeout}
        settings |= {"folder": self.folder} if self.folder else {}
        simulator = self.simulator or "icarus"
        if simulator not in _BUILDERS:
            return rtl.Bench(simulator, **settings)
        with waiting("Building the bench"):
            return _BUILDERS[simulator](*sources, top=self.top, options=self.options, **settings)


def files_of(
    per: str, word_bits: Sequence[str], memories: Sequence[str], dram_base: str | None
) -> rtl.Files:
    plain = len(word_bits) == 1 and "=" not in word_bits[0]
    widths = _integer(word_bits[0], "--word-bits") if plain else _values(word_bits, "--word-bits")
    base = None if dram_base is None else _integer(dram_base, "--dram-base")
    return rtl.Files(
        per, word_bits=widths if word_bits else None, memories=memories or None, dram_base=base
    )


def run_rtl(
    request: Request,
    paths: Sequence[str],
    plan: Plan,
    chosen: Mapping[str, Any],
    values: Sequence[str],
    outputs: Sequence[str],
    report: Report,
) -> None:
    """`paths` are a model, its inputs and Verilog files. With no model, instructions run alone."""
    sources = [path for path in paths if path.lower().endswith(_VERILOG)]
    others = [path for path in paths if path not in sources]
    runs = plan.simulator is not None or bool(sources)
    if runs + (plan.write is not None) + (plan.compare is not None) != 1:
        raise Error("give one of these: Verilog files or --simulator, --write, and --compare")
    if (sources or plan.top or plan.options) and (plan.simulator or "icarus") not in _BUILDERS:
        raise Error("Verilog files, --top and --options are only for icarus and verilator")
    if outputs and not (runs and others):
        raise Error("--output is for a model that runs in a simulator\n  try: --write FOLDER")
    if plan.write is not None:
        check_folder(plan.write)
    try:
        if not others:
            _use(_alone(request, plan.files, chosen, values), plan, sources, report)
        elif values:
            raise Error("--set is for instructions that run alone, with no model")
        else:
            _model(
                replace(request, model=others[0]),
                others[1:],
                plan,
                sources,
                chosen,
                outputs,
                report,
            )
    except rtl.MismatchError as error:
        _differs(error.difference, report)
    report.add("", ok=True)


def _model(
    request: Request,
    inputs: Sequence[str],
    plan: Plan,
    sources: Sequence[str],
    chosen: Mapping[str, Any],
    outputs: Sequence[str],
    report: Report,
) -> None:
    model = open_model(request, makes_inputs=True)
    read = [*request.files, *(path for _, path in named_files(inputs, model.inputs, "input"))]
    files, arrays = destinations(outputs, model.outputs, read), sample_inputs(model, inputs)
    exe = model.compile()[model.function]
    if plan.write or plan.compare:
        jobs = exe.rtl_jobs(*arrays, files=plan.files, **chosen)
        _use({f"{job.calls[0].number:06}": job for job in jobs}, plan, sources, report)
        return
    bench = plan.bench(sources)
    with waiting("Simulating"):
        result = exe.cosimulate(bench, *arrays, **chosen, **plan.tolerance)
    report.add(repr(result), counts=result.counts, jobs=result.jobs, starts=result.starts)
    write_outputs(files, result.outputs, report)


def _alone(
    request: Request, files: rtl.Files, chosen: Mapping[str, Any], values: Sequence[str]
) -> dict[str, rtl.Job]:
    if request.target is None:
        raise Error("give a model, or --target for the device whose instructions are to run alone")
    if (
        chosen["blocks"]
        or chosen["batch"]
        or request.schedule
        or request.shapes
        or request.function
    ):
        raise Error("--block, --batch, --schedule, --shape and --function need a model")
    device, given = vdevice.get(request.target), _values(values, "--set")
    if not device.vpes:
        raise Error(f"{device.name} is no accelerator, so nothing would run in RTL")
    names = chosen["instructions"] or [
        name
        for name, record in device.instructions.items()
        if not isinstance(record.encoding, vdevice.Driver)
    ]
    jobs, unused = {}, set(given)
    for n, name in enumerate(names):
        record = device.instructions.get(name)
        if (
            record
            and chosen["units"]
            and device.vpes[0].unit_of(record).name not in chosen["units"]
        ):
            continue
        own = (
            {p.name: given[p.name] for p in record.parameters if p.name in given}
            if record
            else given
        )
        unused -= set(own)
        folder = f"{n:02}_" + re.sub(r"\W", "_", str(name), flags=re.ASCII)
        jobs[folder] = rtl.instruction(device, name, own, files=files)
    if not jobs:
        raise Error(f"no instruction of {device.name} is chosen, so nothing would run in RTL")
    if unused:
        raise Error(f"--set {min(unused)} is a parameter of none of these instructions")
    return jobs


def _use(jobs: Mapping[str, rtl.Job], plan: Plan, sources: Sequence[str], report: Report) -> None:
    count = f"{len(jobs):,} job{'s' * (len(jobs) != 1)}"
    if plan.write is not None:
        for name, job in jobs.items():
            job.write(plan.write / name)
        report.add(f"Wrote {count} in {plan.write}, a folder for each", folders=list(jobs))
        return
    bench = None if plan.compare else plan.bench(sources)
    for name, job in jobs.items():
        if bench is not None:
            bench.check(job, **plan.tolerance)
        elif plan.compare and (difference := job.compare(plan.compare / name, **plan.tolerance)):
            _differs(difference.noted(f"the files are in {plan.compare / name}"), report)
    report.add(f"The RTL agrees with the description, in {count}", jobs=len(jobs))


def _differs(difference: rtl.Difference, report: Report) -> NoReturn:
    keys = ("number", "instruction", "tensor", "operand", "element", "expected", "found")
    facts = {key: getattr(difference, key) for key in (*keys, "count", "where", "file", "word")}
    print(f"opsched: {difference}", file=sys.stderr)
    report.add("", ok=False, first_difference=facts)
    report.print()
    raise typer.Exit(DIFFERS)


def _values(pairs: Sequence[str], option: str) -> dict[str, int]:
    for pair in (pair for pair in pairs if "=" not in pair):
        raise Error(f"{option} takes NAME=VALUE, not {pair!r}")
    return {name: _integer(value, option) for name, value in (p.rsplit("=", 1) for p in pairs)}


def _integer(text: str, option: str) -> int:
    try:
        return int(text, 0)
    except ValueError:
        raise Error(f"{option} takes an integer such as 64 or 0x40, not {text!r}") from None
