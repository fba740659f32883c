"""What `opsched run` and `bench` do."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import typer

from opsched.cli.arrays import destinations, named_files, read_inputs, write_outputs
from opsched.cli.model import Model, Request, open_model
from opsched.cli.output import Report
from opsched.cli.samples import sample_inputs
from opsched.cli.waiting import waiting
from opsched.emit.program import Argument
from opsched.emit.signature import describe
from opsched.errors import Error
from opsched.runtime.buffers import Array
from opsched.runtime.tables import table
from opsched.viz.labels import shown

DIFFERS = 1
"""The exit status when `--check` finds a block that differs."""
_MOST_VALUES = 16


def run(
    request: Request, inputs: Sequence[str], outputs: Sequence[str], report: Report, *, check: bool
) -> None:
    model = open_model(request)
    sources = named_files(inputs, model.inputs, "input")
    files = destinations(outputs, model.outputs, [*request.files, *(path for _, path in sources)])
    arrays = read_inputs(sources, model.inputs)
    if check:
        check_blocks(model, arrays, report)
    exe = model.compile()[model.function]
    with waiting("Running"):
        results = exe.run({a.name: array for a, array in zip(model.inputs, arrays, strict=True)})
    lines = [_describe_output(name, array) for name, array in results.items()]
    report.add("\n".join(lines), outputs={n: _statistics(a) for n, a in results.items()})
    write_outputs(files, results, report)


def _statistics(array: Array) -> dict[str, Any]:
    numbers = array if array.dtype.kind in "biuf" else array.astype(np.float32)
    facts: dict[str, object] = {"dtype": array.dtype.name, "shape": array.shape}
    if array.size:
        with np.errstate(all="ignore"):
            mean = float(numbers.mean(dtype=np.float64))
        facts |= {"min": numbers.min().item(), "max": numbers.max().item(), "mean": mean}
    return facts | ({"values": numbers.tolist()} if array.size <= _MOST_VALUES else {})


def _describe_output(name: str, array: Array) -> str:
    if array.size <= _MOST_VALUES:
        return f"{_typed(name, array)} = {' '.join(str(array).split())}"
    facts = _statistics(array)
    return f"{_typed(name, array)}, " + "from {min:.6g} to {max:.6g}, mean {mean:.6g}".format(
        **facts
    )


def _typed(name: str, array: Array) -> str:
    return describe(Argument(shown(name), array.dtype.name, array.shape))


def check_blocks(model: Model, arrays: Sequence[Array], report: Report) -> None:
    """Ends the command if a block differs."""
    mod, threads = model.module("--check"), model.request.threads
    with waiting("Checking"):
        comparison = mod.check(
            *arrays, function=model.function, threads=threads, winograd=model.request.winograd
        )
    block = comparison.first_difference
    facts = {"ok": block is None, "first_difference": block and asdict(block)}
    report.add("" if block else f"Checked: {comparison.verdict}", check=facts)
    if block is not None:
        print(f"opsched: {comparison.verdict}", file=sys.stderr)
        report.print()
        raise typer.Exit(DIFFERS)


def bench(
    request: Request,
    inputs: Sequence[str],
    report: Report,
    *,
    seconds: float,
    top: int,
    check: bool,
) -> None:
    if not 0 <= seconds < float("inf"):
        raise Error(f"--seconds takes a time, 0 or more, not {seconds}")
    model = open_model(request, makes_inputs=True)
    arrays = sample_inputs(model, inputs)
    named = {argument.name: array for argument, array in zip(model.inputs, arrays, strict=True)}
    report.add(
        describe_inputs(named, random=not inputs), inputs={n: a.shape for n, a in named.items()}
    )
    if check:
        check_blocks(model, arrays, report)
    exe = model.compile()[model.function]
    if exe.program.accelerator is not None:
        with waiting("Simulating"):
            trace = exe.trace(*arrays)
        costs = {"modelled_cycles": trace.cycles, "modelled_energy_pj": trace.energy_pj}
        report.add(repr(trace), **costs, dram_bytes=trace.dram_bytes)
        report.add(f"\n{trace.blocks!r}")
        return
    with waiting("Timing"):
        whole, blocks = exe.time(*arrays, seconds=seconds), exe.profile(*arrays, seconds=seconds)
    slowest = sorted(enumerate(blocks), key=lambda entry: -entry[1].seconds)
    listed, rest = slowest[: top or None], [block for _, block in slowest[top:]] * bool(top)
    rows = [(str(n), shown(block.name), block.seconds, block.share) for n, block in listed]
    if rest:
        sums = sum(block.seconds for block in rest), sum(block.share for block in rest)
        rows.append(("", f"{len(rest):,} more", *sums))
    cells = ((n, name, f"{1e3 * time:9.3f}", f"{share:6.1%}") for n, name, time, share in rows)
    threads = f"{exe.threads} thread{'s' * (exe.threads > 1)}"
    report.add(f"{1e3 * whole:.4f} ms a call, on {threads}\n", seconds=whole, threads=exe.threads)
    text = table(("#", "op-block", f"{'ms':>9}", f"{'share':>6}"), cells)
    report.add(text, blocks=list(map(asdict, blocks)))


def describe_inputs(named: Mapping[str, Array], *, random: bool) -> str:
    listed = [_typed(name, array) for name, array in named.items()]
    more = [f"and {len(listed) - 4} more"] * (len(listed) > 4)
    return f"{'Random inputs' if random else 'Inputs'}: {', '.join(listed[:4] + more) or 'none'}"
