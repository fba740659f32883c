"""`opsched optimize`, `batch-optimize` and `--tuning`."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import chdir, closing, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from clusters import cluster
from onnx_text import parsed

import opsched
from opsched import dsl

PRODUCT = """
import opsched
from opsched import dsl
a, b = dsl.placeholder((96, 256), "int8", name="a"), dsl.placeholder((64, 256), "int8", name="b")
k = dsl.reduce_axis((0, 256), name="k")
term = lambda i, j: dsl.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), axis=k)
mod = opsched.Module([a, b], [dsl.compute((96, 64), term, name="c")], target="rocc8")
"""
QUICK = ("--search-budget", "6", "--workers", "1")
WEIGHTS = np.random.default_rng(0).normal(size=(32, 16)).astype("float32")


def dense(path):
    model = parsed("(float[n, 32] x) => (float[n, 16] y) { p = MatMul(x, w)\n y = Relu(p) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, path)


def facts(ended):
    assert ended.status == 0, ended.err
    return json.loads(ended.out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--objectives speed", "'speed' is no objective"),
        ("--objectives latency,energy --weights 1", "there is 1 weight for 2 objectives"),
        ("--weights 1,x", "--weights takes numbers"),
        ("--weights fast", "no weights are named 'fast'"),
        ("--objectives energy --target cpu", "cpu has no energy model"),
        ("--search-budget 0", "the budget is a count of trials"),
        ("--algorithms luck", "'luck' is no search algorithm"),
        ("--time-limit -1", "time_limit must be"),
        ("--convergence 2", "convergence must be"),
        ("--baseline best", "'best' is no baseline"),
        ("--sizes n=9..2", "cannot read --sizes"),
        ("--scheme int3", "there is no scheme 'int3'"),
        ("--workers 0", "workers must be"),
        ("--validation none.npz", "cannot read none.npz"),
        ("--store arch.json", "cannot use arch.json as a tuning store"),
        ("--store m.py", "this command reads it"),
        ("--output m.py", "this command reads it"),
        ("--output m.py/x.py", "cannot write in m.py"),
        ("--output arch.json/x.opsched", "cannot write in arch.json"),
        ("--report r.txt", "a name that ends in .html"),
        ("--report r.html -o r.html", "would both write r.html"),
        ("--analyze -o x.py", "a name that ends in .json"),
        ("--arch-config arch.json", "arch.json names no preset"),
        ("--arch-config arch.json --target cim", "arch.json: device cim"),
        ("--arch-config cim.toml --target rocc8", "cim.toml is for cim, and --target is rocc8"),
    ],
)
def test_bad_options_come_before_any_work(shell, options, message):
    Path("m.py").write_text("open('ran', 'w')")
    Path("arch.json").write_text('{"fenced": true}')
    Path("cim.toml").write_text('preset = "cim"')
    ended = shell("optimize", "m.py", *options.split())
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err
    assert sorted(path.name for path in Path().iterdir()) == ["arch.json", "cim.toml", "m.py"]


@pytest.mark.slow
def test_every_output_has_the_winner(shell):
    Path("m.py").write_text(PRODUCT)
    Path("arch.json").write_text('{"fenced": true}')
    device = ("--target", "rocc8", "--arch-config", "arch.json")
    goals = ("--objectives", "latency,energy", "--weights", "0.2,0.6", "--store", "s/t.db")
    files = ("-o", "out/x.py", "-o", "x.opsched")
    found = facts(shell("optimize", "m.py", *device, *goals, *QUICK, *files, "--json"))
    assert found["weights"] == pytest.approx({"latency": 0.25, "energy": 0.75})
    assert found["energy_reduction"] > 0
    assert found["files"] == ["out/x.py", "out/x.definitions", "x.opsched"]

    Path("fenced.json").write_text('{"preset": "rocc8", "fenced": true}')
    tuned = ("m.py", "--target", "fenced.json", "--tuning", "s/t.db")
    for model in (["out/x.py"], ["x.opsched"], tuned):
        traced = facts(shell("trace", *model, "--json"))
        assert traced["cycles"] == found["after"]["latency"]
        assert traced["energy_pj"] == pytest.approx(found["after"]["energy_pj"])
    assert "has no better schedule" in shell("show", "m.py", "--target", "cim", *tuned[3:]).err


def test_tuning_needs_a_store(shell):
    Path("m.py").write_text(PRODUCT)
    for command in ("compile", "run", "bench", "trace", "show"):
        ended = shell(command, "m.py", "--tuning", "none.db")
        assert (ended.status, ended.err) == (2, "opsched: there is no tuning store at none.db\n")


@pytest.mark.slow
def test_a_float_model_is_quantized_on_its_samples(shell):
    dense("m.onnx")
    x = np.random.default_rng(1).normal(size=(24, 32)).astype("float32") * 50
    np.save("x.npy", x)
    options = ("--target", "rocc8", "--validation", "x.npy", "--objectives", "edge", *QUICK)
    found = facts(
        shell("optimize", "m.onnx", *options, "-o", "q.py", "--report", "r.html", "--json")
    )
    assert found["sizes"] == {"main": [{"n": 24}]}
    assert "device" in {block["placement"] for block in found["analysis"]["blocks"]}
    assert "m.onnx on rocc8" in Path("r.html").read_text()
    assert shell("run", "q.py", "x.npy", "-o", "y.npy").status == 0
    expected = np.maximum(x @ WEIGHTS, 0)
    assert np.linalg.norm(np.load("y.npy") - expected) < 0.1 * np.linalg.norm(expected)

    ended = shell("optimize", "m.onnx", "--target", "rocc8", "--analyze", "--sizes", "n=8")
    assert "modelled cycles" in ended.out
    assert "quantized on a random input" in ended.err


@pytest.mark.slow
def test_a_workload_on_the_cpu(shell):
    shapes = [text for size in "mnk" for text in ("--shape", f"{size}=48")]
    options = ("--search-budget", "2", "--threads", "1", "-o", "x.py", "-o", "project")
    assert "as fast on cpu" in shell("optimize", "workload:matmul", *shapes, *options).out
    assert not Path("x.definitions").exists()
    assert Path("project/Makefile").exists()
    assert facts(shell("bench", "x.py", "--check", "--seconds", "0", "--json"))["check"]["ok"]


@pytest.mark.slow
def test_ctrl_c_leaves_a_store_to_resume(shell):
    Path("m.py").write_text(PRODUCT)
    options = ("optimize", "m.py", "--search-budget", "30", "--workers", "1", "--json")
    command = [sys.executable, "-m", "opsched", *options, "--store", "t.db"]
    listens = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listens) as search:
        while search.poll() is None and stored("t.db") < 5:
            time.sleep(0.01)
        search.send_signal(signal.SIGINT)
        assert search.stderr.read().endswith("interrupted; the same command resumes from t.db\n")
    assert search.returncode == 130
    resumed, whole = facts(shell(*options, "--store", "t.db")), facts(shell(*options))
    assert resumed["trials"] == whole["trials"]


def stored(path):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as file,
    ):
        return file.execute("SELECT count(*) FROM results").fetchone()[0]
    return 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model-dir none -o out", "it is not a folder"),
        ("--model-dir . -o out", "has no ONNX"),
        ("--model-dir models -o models", "another folder"),
        ("--model-dir models -o models/m.py", "cannot write in"),
        ("--model-dir models -o out --parallel-jobs 0", "at least 1"),
        ("--model-dir models -o out --objectives speed", "is no objective"),
    ],
)
def test_bad_options_of_a_batch(shell, options, message):
    Path("models").mkdir()
    Path("models/m.py").write_text(PRODUCT)
    ended = shell("batch-optimize", *options.split())
    assert ended.status == 2
    assert message in ended.err
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_batch_goes_on_after_bad_models(shell):
    (models := Path("models")).mkdir()
    dense(models / "net.onnx")
    (models / "net.py").write_text(PRODUCT)
    (models / "broken.onnx").write_bytes(b"\xff" * 50)
    (models / "crash.py").write_text("import os\nos._exit(7)")
    (models / "notes.txt").write_text("no model")
    x = dsl.placeholder((64,), "float32", name="x")
    opsched.Module([x], [dsl.compute((64,), lambda i: x[i] + 1)]).save(models / "summary.saved")
    options = ("--parallel-jobs", "2", "--search-budget", "2", "--sizes", "n=8", "--json")
    ended = shell("batch-optimize", "--model-dir", "models", "--output-dir", "out", *options)
    assert ended.status == 1
    rows = json.loads(ended.out)["models"]
    assert rows == json.loads(Path("out/summary.json").read_text())["models"]
    assert {
        row["model"]: (row["status"], row.get("target"), row.get("script")) for row in rows
    } == {
        "broken.onnx": ("refused", None, None),
        "crash.py": ("crash", None, None),
        "net.onnx": ("optimized", "cpu", "net_onnx.py"),
        "net.py": ("optimized", "rocc8", "net_py.py"),
        "summary.saved": ("optimized", "cpu", "summary_2.py"),
    }
    assert facts(shell("trace", "out/net_py.py", "--json"))["cycles"] == rows[3]["after"]["latency"]
    assert 'href="./net_onnx.html"' in Path("out/summary.html").read_text()
    assert "net.onnx on cpu" in Path("out/net_onnx.html").read_text()


@pytest.mark.slow
def test_a_batch_kills_a_model_that_hangs(shell):
    (models := Path("models")).mkdir()
    (models / "a.py").write_text("import os, time\nos.mkdir(f'pid {os.getpid()}')\ntime.sleep(999)")
    (models / "b.py").write_text("raise ValueError('reached')")
    options = ("-o", "out", "--parallel-jobs", "1", "--model-timeout", "8")
    ended = shell("batch-optimize", "--model-dir", "models", *options)
    assert "a.py: it did not end within 8 s" in ended.out
    assert "ValueError: reached" in ended.out
    with pytest.raises(ProcessLookupError):
        os.kill(int(next(Path().glob("pid *")).name[4:]), 0)


OWN_CODE = '''
import numpy as np
import opsched
from opsched import dsl, vdevice
n = dsl.var("n")
x, y = dsl.placeholder((n,), name="x"), dsl.placeholder((n,), name="y")
source = """void add(float *z, const float *x, const float *y, int64_t n) {
  for (int64_t i = 0; i < n; i++) z[i] = x[i] + y[i];
}"""
z = dsl.compute((n,), lambda i: x[i] + y[i], name="z")
add = vdevice.Instruction("add", z, [x, y], encoding=vdevice.CCall("add", source))

def sort(inputs, outputs):
    outputs[0][...] = np.sort(inputs[0])

a = dsl.placeholder((64,), name="a")
twice = dsl.compute(a.shape, lambda i: a[i] + a[i], name="twice")
mod = opsched.Module([a], [dsl.extern(a.shape, [twice], sort, name="sorted")])
stage = mod.get_op_schedule("main", twice)[twice]
stage.tensorize(stage.op.axis[0], add)
'''


@pytest.mark.slow
def test_a_script_keeps_the_users_own_code(shell):
    Path("m.py").write_text(OWN_CODE)
    options = ("--search-budget", "1", "--objectives", "memory", "-o", "out/x.py")
    assert shell("optimize", "m.py", *options).status == 0
    Path("m.py").unlink()
    assert "tensorize" in Path("out/x.py").read_text()
    subprocess.run([sys.executable, Path("out/x.py").absolute()], cwd="/", check=True)
    np.save("a.npy", a := WEIGHTS.ravel()[:64])
    assert shell("run", "out/x.py", "a.npy", "-o", "y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), np.sort(a + a))


@pytest.mark.slow
def test_a_batch_on_a_cluster_with_a_device_from_a_file(shell, tmp_path):
    (models := Path("models")).mkdir()
    (models / "a.py").write_text(PRODUCT)
    (models / "b.py").write_text("import os\nos._exit(7)")
    Path("board.py").write_text(
        "from dataclasses import replace\nfrom opsched import vdevice\n"
        "device = replace(vdevice.get('rocc8', pes=2), name='board')"
    )
    options = ("--model-dir", "models", "--target", "board.py", *QUICK, "--json")
    (elsewhere := tmp_path / "cluster").mkdir()
    with chdir(elsewhere), cluster(elsewhere, 1) as started, chdir(tmp_path):
        ended = shell("batch-optimize", *options, "-o", "out", "--scheduler", started.address)
    first, second = json.loads(ended.out)["models"]
    assert (first["status"], first["target"], second["status"]) == ("optimized", "board", "crash")
    assert facts(shell("trace", "out/a.py", "--json"))["cycles"] == first["after"]["latency"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "give one model"),
        (("a.py", "--input", "b.py"), "give one"),
        (("--input", "b.py"), "b.py"),
    ],
)
def test_the_model_is_given_once_in_either_way(shell, words, message):
    ended = shell("optimize", *words)
    assert (ended.status, message in ended.err) == (2, True)
