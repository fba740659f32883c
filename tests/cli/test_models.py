"""`opsched show`, `run`, `compile` and `bench`."""

import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from PIL import Image

from opsched.cli import waiting
from opsched.cli.model import Request, open_model
from opsched.cli.samples import sample_inputs
from opsched.cli.shapes import parse_shapes

AFFINE = """
<ir_version: 9, opset_import: ["": 17]>
affine (float[batch, 3] x, float[batch, 2] "shift:0") => (float[batch, 2] y, float[batch, 2] file)
<float[3, 2] w = {1, 2, 3, 4, 5, -6}> {
    product = MatMul(x, w)
    y = Add(product, "shift:0")
    file = Softmax(y)
}
"""
BLUR = """
import opsched
from opsched import dsl

print("defining")
n = dsl.var("n")
a = dsl.placeholder((n + 2,), "float32", name="a")
pairs = dsl.stop_fusion(dsl.compute((n + 1,), lambda i: a[i] + a[i + 1], name="pairs"))
b = dsl.compute((n,), lambda i: pairs[i] + pairs[i + 1], name="b")
mod = opsched.Module([a], [b])
half = dsl.placeholder((2,), "bfloat16", name="half")
mod.add_function("negate", [half], [dsl.compute((2,), lambda i: -half[i], name="less")])
"""
WRONG = """
import opsched
from opsched import dsl

a = dsl.placeholder((4,), "float32", name="a")
fine = dsl.compute((4,), lambda i: a[i] + 1, name="fine")
source = "void twice(const float *a, float *b) { for (int i = 0; i < 4; i++) b[i] = 3 * a[i]; }"
def reference(ins, outs):
    outs[0][...] = 2 * ins[0]
doubled = dsl.extern((4,), [fine], dsl.CFunction("twice", source, reference), name="doubled")
mod = opsched.Module([a], [doubled])
"""
X = np.array([[1, 0, 0], [0, 1, 1]], np.float32)
SHIFT = np.array([[0, 1], [2, 0]], np.float32)
Y = [[1, 3], [10, -2]]


@pytest.fixture(autouse=True)
def files(shell):
    onnx.save(onnx.parser.parse_model(AFFINE), "affine.onnx")
    Path("blur.py").write_text(BLUR)
    np.save("x.npy", X)
    np.save("shift.npy", SHIFT)
    np.save("a.npy", np.array([1, 2, 4, 8], np.float32))
    np.savez("both.npz", **{"shift:0": SHIFT, "x": X})


@pytest.fixture
def ok(shell):
    def run(line):
        status, out, err = shell(*line.split())
        assert status == 0, err
        return json.loads(out) if "--json" in line else out

    return run


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "inputs",
    [
        "x.npy shift.npy",
        "shift:0=shift.npy x=x.npy",
        "shift.npy -i x=x.npy",
        "both.npz",
        "unnamed.npz",
        "x=both.npz shift.npy",
        "odd=name.npy shift.npy",
    ],
)
def test_run_takes_inputs_in_order_by_name_or_in_an_archive(ok, inputs):
    np.savez_compressed("unnamed.npz", X, SHIFT)
    np.save("odd=name.npy", np.asfortranarray(X).astype(">f4"))
    assert ok(f"run affine.onnx {inputs} --json")["outputs"]["y"]["values"] == Y


def test_run_writes_outputs_in_order_by_name_or_in_an_archive(ok):
    assert "y: float32[2, 2] = " in ok("run affine.onnx both.npz -o new/all.npz -o y=y.npy")
    ok("run affine.onnx both.npz -o 0.npy -o 1.npy")
    with np.load("new/all.npz") as both:
        assert both["y"].tolist() == np.load("y.npy").tolist() == np.load("0.npy").tolist() == Y
        for shares in (both["file"], np.load("1.npy")):
            np.testing.assert_allclose(shares, np.exp(Y) / np.exp(Y).sum(1)[:, None], rtol=1e-5)


def test_a_python_file_is_a_model_and_its_printing_is_kept_apart(ok):
    assert ok("run blur.py a.npy --json")["outputs"]["b"]["values"] == [9, 18]
    assert ok("run blur.py a.npy --target rocc8 --json")["outputs"]["b"]["values"] == [9, 18]
    Path("maker.py").write_text("def make():\n    from blur import mod\n    return mod\n")
    assert ok("run maker.py:make a.npy --json")["outputs"]["b"]["values"] == [9, 18]


def test_bfloat16_goes_in_and_out_and_json_stays_json(ok):
    np.save("half.npy", np.array([1.5, np.inf], bfloat16))
    told = ok("run blur.py half.npy --function negate -o less.npy --json")
    assert told["outputs"]["less"]["values"] == [-1.5, "-inf"]
    assert np.load("less.npy").view(bfloat16).tolist() == [-1.5, -np.inf]


def test_a_saved_module_runs_without_the_compiler(ok):
    ok("compile affine.onnx --threads 1")
    assert "input  x: float32[batch, 3]" in ok("show affine.opsched")
    assert ok("bench affine.opsched --shape batch=5 --seconds 0 --json")["inputs"]["x"] == [5, 3]
    command = "-X importtime -m opsched run affine.opsched both.npz -o y=y.npy"
    settings = {**os.environ, "CC": "false"}
    ended = subprocess.run(
        [sys.executable, *command.split()], env=settings, capture_output=True, text=True
    )
    assert np.load("y.npy").tolist() == Y
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"onnx", "sympy", "rich", "graphviz", "opsched.lower.pipeline"}


def test_a_folder_gets_a_c_project(ok):
    assert ok("compile affine.onnx -o build --json")["kind"] == "project"
    subprocess.run(["make", "-sC", "build"], check=True)
    subprocess.run(["build/run", "x.npy", "shift.npy", "y.npy", "shares.npy"], check=True)
    assert np.load("y.npy").tolist() == Y


def test_shapes_fix_or_bound_sizes(ok, shell):
    for shape in ("batch=2", "x=2x3", "x=2,3"):
        assert ok(f"show affine.onnx --shape {shape} --json")["outputs"][0]["shape"] == [2, 2]
    ok("run affine.onnx both.npz --shape batch=1..2")
    assert "batch" in shell("run", "affine.onnx", "both.npz", "--shape", "batch=..1").err
    assert parse_shapes(["a=b=[n, 3]", "c=4,"]) == {"a=b": ("n", 3), "c": (4,)}


def test_a_script_of_all_blocks_regroups_once(ok):
    Path("cut.py").write_text(
        "import opsched\nx = opsched.dsl.placeholder((4,), name='x')\n"
        "mod = opsched.Module([x], [opsched.ops.add(opsched.ops.add(x, 1, name='a'), 2)])\n"
        "mod.regroup('main', [['a']])\n"
    )
    script = ok("show cut.py --script")
    assert (script.count("mod.regroup("), script.count("s.reset()")) == (1, 2)


def test_a_script_is_shown_edited_and_replayed(ok):
    ok("show blur.py --block b --script -o steps.py")
    assert "vectorize" in Path("steps.py").read_text()
    with Path("steps.py").open("a") as steps:
        steps.write('s.reset()\ns["b"].split(s["b"].op.axis[0], factor=7)\n')
    loops = ok("show blur.py --schedule steps.py --block #1")
    assert "i.outer * 7" in loops
    assert "vectorize" not in loops
    assert ok("run blur.py a.npy --schedule steps.py --json")["outputs"]["b"]["values"] == [9, 18]


def test_show_lists_and_draws(ok):
    assert "function negate: 1 op-block" in ok("show blur.py")
    assert "pairs" not in ok("show blur.py --around b --reach 0")
    blocks = ok("show blur.py --json")["blocks"]
    assert [(b["name"], b["reads"]) for b in blocks] == [("pairs", ["a"]), ("b", ["pairs"])]
    assert "product" in ok("show affine.onnx --stage import")
    assert "main_run" in ok("show blur.py --source")
    ok("show affine.onnx -o tree.png")
    assert Image.open("tree.png").width > 100
    ok("show blur.py --block pairs -o loops.gv")
    assert "block pairs" in Path("loops.gv").read_text()


def test_bench_times_each_block(ok):
    told = ok("bench blur.py --shape n=1000 --seconds 0 --threads 1 -o times.json --json")
    assert (told["inputs"], told["threads"]) == ({"a": [1002]}, 1)
    assert [block["name"] for block in told["blocks"]] == ["pairs", "b"]
    assert sum(block["share"] for block in told["blocks"]) == pytest.approx(1)
    assert json.loads(Path("times.json").read_text()) == told
    assert "1 more" in ok("bench blur.py a.npy --seconds 0 --top 1")


@pytest.mark.slow
def test_random_inputs_that_an_index_comes_from_stay_in_range(tmp_path):
    (path := tmp_path / "rows.py").write_text(
        "from opsched import Module, dsl, ops\n"
        "table, direct, early = (dsl.placeholder((99,), 'int16', name) for name in 'abc')\n"
        "found = [ops.take(table, at) for at in (direct, ops.cast(early, 'int64'))]\n"
        "mod = Module([table, direct, early], found)\n"
    )
    table, *positions = sample_inputs(open_model(Request(str(path)), makes_inputs=True), [])
    assert table.min() < -256 < 256 < table.max()
    assert [set(array.tolist()) for array in positions] == [{0, 1}, {0, 1}]


def test_bench_on_a_device_lists_the_blocks_and_says_that_it_is_idle(shell):
    ended = shell("bench", "blur.py", "--target", "rocc8")
    assert ended.status == 0
    assert "modelled cycles" in ended.out
    assert "pairs" in ended.out
    assert "no op-block runs on rocc8" in ended.err


def test_check_names_the_first_block_that_differs(ok, shell):
    assert "none differs" in ok("run affine.onnx both.npz --check")
    Path("wrong.py").write_text(WRONG)
    before = contents()
    for line in ("run wrong.py a.npy -o b.npy", "compile wrong.py", "bench wrong.py"):
        status, out, err = shell(*line.split(), "--check", "--json")
        assert (status, json.loads(out)["check"]["first_difference"]["name"]) == (1, "doubled")
        assert "the first op-block that differs is doubled" in err
    assert contents() == before


MISTAKES = {
    "show absent.onnx": "cannot read absent.onnx",
    "show .": "cannot read .: it is not a regular file",
    "show cut.onnx": "cut.onnx",
    "show x.npy": "x.npy",
    "show empty.py": "defines no module",
    "show broken.py": "broken.py:2: ZeroDivisionError",
    "show two.py": "several modules: one, other",
    "show two.py:x": "gives a Tensor",
    "show affine.onnx --target gpu": "no device named 'gpu'",
    "show affine.onnx --shape batch": "needs a name and a value",
    "show affine.onnx --shape batch=-1": "is not a size",
    "show affine.onnx --shape bach=1": "'bach'",
    "show affine.onnx --shape x=2,4": "(2, 4)",
    "show affine.onnx --block nothing": "is not a tensor of main",
    "show affine.onnx --stage last": "has no stage 'last'; it has ",
    "show affine.onnx --block 99": "no op-block #99",
    "show affine.onnx --block y --around y": "not both",
    "show affine.onnx --function other": "no function is named 'other'",
    "show affine.onnx --schedule broken.py": "broken.py:2",
    "show affine.onnx -o tree.bmp": "ends in .svg",
    "show two.py:one --script -o two.py": "this command reads it",
    "show two.py:one --shape n=1": "for importing an ONNX file",
    "show saved.opsched --block y": "only compiled code",
    "show saved.opsched --target rocc8": "only compiled code",
    "run affine.onnx x.npy": "no file gives shift:0: float32[batch, 2]",
    "run affine.onnx both.npz x.npy": "3 arrays are given",
    "run affine.onnx both.npz x=x.npy": "both both.npz and x.npy give",
    "run affine.onnx z=x.npy": "no input 'z'",
    "run affine.onnx shift.npy x.npy": "shift.npy has shape (2, 2)",
    "run affine.onnx double.npy shift.npy": "double.npy: input x must be float32",
    "run affine.onnx row.npy shift.npy": "batch",
    "run affine.onnx cut.npy shift.npy": "cannot read cut.npy",
    "run affine.onnx cut.npz": "cannot read cut.npz",
    "run affine.onnx vast.npy shift.npy": "cannot read vast.npy",
    "run affine.onnx objects.npy shift.npy": "cannot read objects.npy",
    "run affine.onnx blur.py": "neither a .npy nor a .npz",
    "run affine.onnx both.npz -o y.npy": "a .npy file for each",
    "run affine.onnx both.npz -o y.npy -o ./y.npy": "only one output",
    "run affine.onnx both.npz -o z=y.npy": "no output 'z'",
    "run affine.onnx both.npz -o both.npz": "this command reads it",
    "run affine.onnx both.npz -o x.npy/all.npz": "not a folder",
    "run affine.onnx both.npz --threads 0": "threads",
    "run saved.opsched both.npz --check": "only compiled code",
    "compile affine.onnx -o affine.onnx": "this command reads it",
    "compile affine.onnx -o blur.py": "it is not a saved module",
    "compile affine.onnx -o mine": "which opsched did not write",
    "bench affine.onnx --shape batch=100000000000000": "",
    "bench saved.opsched --shape tokens=4": "try: one of batch",
    "bench saved.opsched --seconds nan": "--seconds",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_is_one_message_and_changes_no_file(ok, shell, line):
    for name in ("affine.onnx", "x.npy", "both.npz"):
        Path(name).with_stem("cut").write_bytes(Path(name).read_bytes()[:-9])
    vast = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 50, 3)}
    np.lib.format.write_array_header_1_0(vast, header)
    Path("vast.npy").write_bytes(vast.getvalue())
    np.save("objects.npy", X.astype(object))
    np.save("double.npy", X.astype(float))
    np.save("row.npy", X[:1])
    Path("empty.py").touch()
    Path("broken.py").write_text("\n1 / 0")
    Path("two.py").write_text(
        "import opsched\nx = opsched.dsl.placeholder((1,))\n"
        "one, other = opsched.Module(x, x), opsched.Module(x, x)"
    )
    Path("mine").mkdir()
    Path("mine/main.c").write_text("int main;")
    if "saved" in line:
        ok("compile affine.onnx -o saved.opsched")
    before = contents()
    status, out, err = shell(*line.split())
    assert (status, out) == (2, "")
    assert err.startswith("opsched: ")
    assert MISTAKES[line] in err
    assert contents() == before


def test_a_log_gets_a_line_for_a_long_step(shell, monkeypatch):
    assert not shell("compile", "affine.onnx").err
    monkeypatch.setattr(waiting, "PATIENCE", 0)
    assert "op-blocks: 0 of " in shell("compile", "affine.onnx").err


def test_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "opsched", "run", "blur.py", "a.npy", "--json"]
    settings = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=settings) as child:
        os.close(terminal)
        seen = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
            while more := file.read(4096):
                seen += more
        assert json.load(child.stdout)["outputs"]["b"]["values"] == [9, 18]
    assert b"Compiling" in seen
