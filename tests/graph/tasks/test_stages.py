"""Pipelines: their stages, and the buffers between them."""

import re
from dataclasses import replace

import msgspec
import pytest
from spread import check_export, checked_trace, layer, on

import opsched
from opsched import dsl, vdevice
from opsched.api.executable import Executable


def chain(items, count=3):
    """On the host, where an element takes two cycles."""
    x = y = dsl.placeholder((items, 600), "int8", name="x")
    for n in range(count):
        y = dsl.compute(x.shape, lambda b, i, y=y: y[b, i] // 3 - y[b, 599 - i], name=f"y{n}")
        y = dsl.stop_fusion(y) if n + 1 < count else y
    return x, y


def pipeline(x, y, pes=2):
    return opsched.Module([x], [y], target=vdevice.get("rocc8", pes=pes))


def test_stages_are_cut_inside_an_operator_and_hold_few_items():
    x, y = chain(40)
    exe = pipeline(x, y).compile(spread="pipeline")
    trace = checked_trace(exe, x, y)
    assert {(task.name, task.vpe) for task in trace.blocks} == {
        ("y0", 0), ("y1", 0), ("y1", 1), ("y2", 1)
    }  # fmt: skip
    assert trace.cycles < 41 * 1800 * 1.02
    assert trace.memory_bytes["workspace"] <= 2 * 3 * 640

    code = exe.program.code
    wait = r".*opsched_await\(call, signals, 1.*\n"  # the first stage's, for a free place
    sources = {name: re.sub(wait, "", text) for name, text in code.sources.items()}
    broken = Executable(replace(exe.program, code=msgspec.structs.replace(code, sources=sources)))
    with pytest.raises(opsched.Error, match="race between vPE"):
        checked_trace(broken, x, y)


def test_an_operator_that_reads_other_items_waits_for_them():
    x, y = chain(5, 2)
    z = dsl.compute(x.shape, lambda b, i: dsl.stop_fusion(y)[4 - b, i] + x[b, i], name="z")
    last = dsl.compute(x.shape, lambda b, i: dsl.stop_fusion(z)[b, 599 - i], name="last")
    checked_trace(pipeline(x, last, 3).compile(spread="pipeline"), x, last)


@pytest.mark.slow
def test_a_pipeline_of_products(tmp_path):
    x = y = dsl.placeholder((16, 16, 6, 6), "int8", name="x")
    for name in "abc":
        y = layer(y, 16, 3, name)
    one, exe = on(1, x, y).estimate(), on(2, x, y).compile(spread="pipeline")
    two = checked_trace(exe, x, y)
    assert one.cycles > 1.75 * two.cycles
    assert two.memory_bytes["workspace"] < one.memory_bytes["workspace"]
    check_export(exe, x, y, tmp_path, on_threads=True)
