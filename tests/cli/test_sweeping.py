"""`opsched sweep`."""

import csv
import json
from pathlib import Path

import pytest

MODEL = ["workload:matmul", "--shape", "m=16", "--shape", "n=16", "--shape", "k=16"]

PYTHON_MODEL = """
import opsched
from opsched import dsl, ops, vdevice

a = dsl.placeholder((dsl.var("n"), 32), "int8", name="a")
b = dsl.placeholder((32, 16), "int8", name="b")
mod = opsched.Module([a, b], [ops.matmul(a, b, out_dtype="int32")])
"""

DEVICE_FILE = """
from dataclasses import replace
from opsched import vdevice

def note(kernel):
    print("lowering")
    return kernel

def board(cycles: int, mode: str = "a", safe: bool = False):
    print("building")
    made = vdevice.get("rocc8", dram_latency=cycles, fenced=safe)
    return replace(made, name="board", passes={"flatten": [note]})
"""


@pytest.mark.slow
def test_a_device_file_gives_a_table_and_a_report_and_resumes(shell):
    Path("model.py").write_text(PYTHON_MODEL)
    Path("board.py").write_text(DEVICE_FILE)
    command = ["sweep", "model.py", "--target", "board.py", "--shape", "n=24", "--workers", "1"]
    command += ["--vary", "cycles=0x10,300,-1", "--vary", "safe=false", "--vary", "mode=b"]
    ended = shell(*command, "--json", "-o", "out/t.csv", "--report", "r.html", "--store", "s")
    assert ended.status == 0, ended.err
    found = json.loads(ended.out)
    fast, slow, refused = found["rows"]
    assert (found["sizes"], found["resumed"]) == ({"n": 24}, 0)
    assert (fast["parameter_cycles"], fast["safe"], fast["mode"]) == (16, False, "b")
    assert fast["cycles"] < slow["cycles"]
    assert "board.py:11: rocc8 needs dram_latency" in refused["reason"]
    lines = csv.DictReader(Path("out/t.csv").read_text().splitlines())
    assert [line["front"] for line in lines] == ["True", "False", "False"]
    assert f"{slow['cycles']:,}" in Path("r.html").read_text()
    assert "2 of 3 points were in the store" in shell(*command, "--store", "s").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "nothing to vary"),
        (["--vary", "array"], "needs a name and values"),
        (["--vary", "array=8,"], "needs a name and values"),
        (["--vary", "array=8", "--vary", "array=16"], "array twice"),
        (["--vary", "array=8", "-o", "table.xls"], "ends in .csv"),
        (["--vary", "array=8", "--report", "report.csv"], "ends in .html"),
        (["--vary", "array=8"], "its parameters are isa"),
    ],
)
def test_mistakes(shell, options, message):
    ended = shell("sweep", *MODEL, *options)
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err
