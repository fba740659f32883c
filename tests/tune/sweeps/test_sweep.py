"""Sweeps from Python: their figures, their failed points, their options and their files."""

import csv
import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from clusters import cluster
from quantizable import pictures, residual_network

import opsched
from opsched import dsl, ops, vdevice, workloads
from opsched.progress import reporting
from opsched.tune.sweeps import subject

HTML = "<img src=x onerror=alert(1)></script>"
GRID = {"array": [8, 16], "dram_bytes_per_cycle": [2, 8], "pes": [1, 2]}


def product(rows=32, name="c", fill=1, **options):
    a = dsl.placeholder((rows, 64), "int8", name="a")
    w = dsl.constant(np.full((64, 32), fill, np.int8), name="w")
    return opsched.Module([a], [ops.matmul(a, w, out_dtype="int32", name=name)], **options)


def board(side: int, tiny: bool = False, label: str = "plain"):
    assert side != 12, label
    return vdevice.get("rocc8", array=side, mid_bytes=8 if tiny else 65_536)


@pytest.fixture(scope="module")
def swept():
    points = [{"side": 8}, {"side": 16}, {"side": 6}, {"side": 12, "label": HTML}]
    points += [{"side": 8, "tiny": True, "label": "=1+1"}, {"side": 16, "label": HTML}]
    return opsched.sweep(product(dsl.var("n")), board, points, sizes={"n": 32}, workers=1)


def test_a_row_has_the_figures_of_a_whole_simulation(swept):
    row = swept.rows[1]
    mod = product(dsl.var("n"), target=swept.device(row))
    trace = mod.compile().trace(np.ones((32, 64), np.int8))
    for column in ("cycles", "device_cycles", "energy_pj", "dram_bytes"):
        assert row[column] == getattr(trace, column)
    assert (row["side"], row["tiny"], row["status"], row["multipliers"]) == (16, False, "ok", 256)
    assert row["on_chip_bytes"] == 6 * 65_536 + 2 * 144 * 16 * 16
    assert row["utilisation"] == pytest.approx(32 * 64 * 32 / 256 / trace.cycles, abs=1e-6)


def test_points_that_fail_have_their_reasons(swept):
    statuses = [row["status"] for row in swept.rows]
    assert statuses == ["ok", "ok", "refused", "error", "host", "ok"]
    assert "multiple of 4" in swept.rows[2]["reason"]
    assert swept.rows[2]["cycles"] is None
    assert swept.rows[3]["reason"].startswith(f"AssertionError: {HTML}")
    assert "everything runs on the host. c: no tile" in swept.rows[4]["reason"]
    with pytest.raises(opsched.Error, match="has no device"):
        swept.device(swept.rows[2])


def test_the_front_leaves_out_a_device_that_does_nothing(swept):
    small, large, *_, same = swept.rows
    assert large["cycles"] < small["cycles"]
    assert [row["front"] for row in swept.rows] == [True, True, False, False, False, True]
    assert swept.front("latency") == [large, same]
    assert swept.front("side", "cycles") == [small, large, same]
    assert swept.front("utilisation") == [small]
    assert swept.best("cycles", multipliers=100) == small
    with pytest.raises(opsched.Error, match="within multipliers=10"):
        swept.best(multipliers=10)


def test_files_hold_the_table_and_text_stays_text(swept, tmp_path):
    for name in ("t.csv", "t.json", "t.svg", "t.png"):
        swept.save(tmp_path / name)
    assert json.loads((tmp_path / "t.json").read_text())["rows"] == swept.rows
    lines = list(csv.DictReader((tmp_path / "t.csv").read_text().splitlines()))
    assert [line["cycles"] for line in lines] == [str(r["cycles"] or "") for r in swept.rows]
    assert [line["label"] for line in lines[3:5]] == [HTML, "'=1+1"]
    texts = [text.strip() for text in ElementTree.parse(tmp_path / "t.svg").getroot().itertext()]
    assert "1: side=8, label=plain, tiny=False" in texts
    shown = ElementTree.fromstring(f"<div>{swept._repr_html_()}</div>")
    assert HTML in [cell.text for cell in shown.iter("td")]
    assert f"{swept.rows[0]['cycles']:,}" in repr(swept)
    with pytest.raises(opsched.Error, match="must end in"):
        swept.save(tmp_path / "t.xls")


def test_the_report_has_the_table_and_loads_nothing(swept, tmp_path):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

        def handle_data(self, data):
            texts.append(data)

    tags, links, texts = [], [], []
    swept.save(tmp_path / "report.html")
    Page().feed((tmp_path / "report.html").read_text())
    assert (tags.count("script"), tags.count("img"), links) == (2, 0, ["data:,"])
    assert {HTML, f"{swept.rows[0]['cycles']:,}", swept.rows[2]["reason"]} <= set(texts)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid": {"aray": [8]}}, "its parameters are array"),
        ({"grid": {"array": [8, "x"]}}, "array must be an integer"),
        ({"grid": {"array": [6, 7]}}, "no point of the sweep has a device"),
        ({"grid": {"array": []}}, "no value for array"),
        ({"grid": {"array": [8, np.int64(8)]}}, "array=8 twice"),
        ({"grid": {}}, "nothing to vary"),
        ({"grid": 8}, "a grid maps"),
        ({"grid": {"array": range(10**12)}}, "at most 10,000"),
        ({"device": "nothing"}, "no device named"),
        ({"device": "cpu", "grid": {"vector_bytes": [16]}}, "only accelerators"),
        ({"device": replace(vdevice.get("rocc8"), unconstrained=True)}, "function that made it"),
        ({"module": "model.onnx"}, "takes a Module"),
        ({"objectives": ["cycles", "area"]}, "no column of numbers named 'area'"),
        ({"objectives": []}, "at least one column"),
        ({"sizes": {"n": 1}}, "no symbolic size"),
        ({"function": "other"}, "no function"),
        ({"scheme": "int3"}, "no scheme"),
        ({"spread": "thin"}, "spread"),
        ({"samples": 3}, "samples are"),
        ({"workers": 0}, "workers"),
        ({"timeout": 0}, "timeout"),
        ({"store": "."}, "store"),
    ],
)
def test_bad_options_are_refused_before_any_work(changes, message, monkeypatch):
    monkeypatch.setattr(subject.Subject, "module_for", lambda *_: pytest.fail("work began"))
    given = {"module": product(fill=7), "device": "rocc8", "grid": {"array": [8]}}
    with pytest.raises(opsched.Error, match=message):
        opsched.sweep(**given | changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "grid"),
    [("rocc8", {"array": [8, 16], "lanes": 16}), ("gemmini", {"dram_bytes_per_cycle": [4, 16]})],
)
def test_a_float_model_is_quantized_once_and_samples_do_not_matter(device, grid, monkeypatch):
    calls, mod = [], residual_network()
    counted = lambda *given, **options: calls.append(1) or opsched.quantize(*given, **options)
    monkeypatch.setattr(subject, "quantize", counted)
    result = opsched.sweep(mod, device, grid, workers=1, resume=False)
    assert len(calls) == 1
    last = result.rows[-1]
    own = opsched.quantize(mod, pictures(2), target=result.device(last))
    assert last["cycles"] == own.estimate().cycles


@pytest.mark.slow
def test_a_device_with_drivers_counts_its_array_alone():
    mod = workloads.get("matmul", m=32, n=64, k=128)
    (row,) = opsched.sweep(mod, "fpga-vit", {"lanes": 16}, workers=1).rows
    assert (row["status"], row["multipliers"]) == ("ok", 256)
    assert row["utilisation"] == pytest.approx(32 * 64 * 128 / 256 / row["cycles"], rel=0.01)


@pytest.mark.slow
def test_a_float_product_that_cannot_be_quantized_stays_on_the_host():
    x, w = (dsl.placeholder((8, 8), "float16", name=name) for name in "xw")
    mod = opsched.Module([x, w], [ops.matmul(x, w, out_dtype="float32")])
    (row,) = opsched.sweep(mod, "rocc8", {"array": 8}, workers=1).rows
    assert (row["status"], "float16" in row["reason"]) == ("host", True)


@pytest.mark.slow
def test_steps_are_replayed_and_a_point_that_cannot_compile_has_its_reason():
    x = dsl.placeholder((1024,), "int32", name="x")
    inside = dsl.compute(x.shape, lambda i: x[i], name="inside")
    y = dsl.compute(x.shape, lambda i: inside[i], name="y")
    mod = opsched.Module([x], [y], target=vdevice.get("rocc8", dram_latency=5))
    s = mod.get_op_schedule("main", "y")
    s[inside].set_scope("mid_a")
    for stage in (s[inside], s[y]):
        stage.pragma(stage.op.axis[0], "dma_copy")
    small, large = opsched.sweep(mod, mod.target, {"mid_bytes": [1024, 4096]}, workers=1).rows
    assert (small["status"], "mid_a" in small["reason"]) == ("refused", True)
    assert (large["dram_bytes"], large["cycles"]) == (2 * 4096, mod.estimate().cycles)


@pytest.mark.slow
def test_only_the_same_model_device_and_sizes_resume(tmp_path):
    def resumed(mod=None, device="rocc8", n=8, **options):
        options |= {"sizes": {"n": n}, "store": tmp_path / "store", "workers": 1}
        return opsched.sweep(mod or product(dsl.var("n")), device, {"array": 8}, **options).resumed

    assert [resumed(), resumed(), resumed(resume=False)] == [0, 1, 0]
    assert resumed(n=16) == 0
    assert resumed(product(dsl.var("n"), fill=2)) == 0
    assert resumed(device=lambda array: vdevice.get("rocc8", array=array, dram_latency=1)) == 0


def test_points_are_not_shared_between_placements():
    def digest(*place, **along):
        mod = product(target=vdevice.get("rocc8", pes=4))
        mod.get_op_schedule("main", "c").place(*place, **along)
        return subject.Subject(mod, None, None, None, None, "tiles").digest

    assert digest([0, 1]) == digest([0, 1])
    others = digest([0, 1, 2]), digest([0, 1], along="rows"), digest([0, 1], along="channels")
    assert len({digest([0, 1]), *others}) == 4


@pytest.fixture(scope="module")
def local():
    return opsched.sweep(product(), "rocc8", GRID, resume=False).rows


@pytest.mark.slow
def test_it_resumes_after_a_kill(local, tmp_path):
    product().save(tmp_path / "model")
    script = f"""
        import os, signal
        import opsched
        from opsched.progress import reporting

        with reporting(lambda _, done, total: done == 3 and os.kill(os.getpid(), signal.SIGKILL)):
            opsched.sweep(opsched.load_module("model"), "rocc8", {GRID}, store="store")
    """
    ended = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path)
    assert ended.returncode == -signal.SIGKILL
    result = opsched.sweep(product(), "rocc8", GRID, store=tmp_path / "store")
    assert (result.resumed, result.rows) == (3, local)


@pytest.mark.slow
def test_the_table_is_the_same_on_dask_and_with_a_worker_killed(local, tmp_path):
    with cluster(tmp_path, 2) as own:
        run = lambda: opsched.sweep(product(), "rocc8", GRID, scheduler=own.address, resume=False)
        assert run().rows == local
        with reporting(lambda _, done, total: done == 1 and own.workers[0].kill()):
            assert run().rows == local
        assert own.workers[0].wait() == -signal.SIGKILL


@pytest.mark.slow
def test_a_point_that_crashes_costs_only_itself():
    def device(broken: bool):
        passes = {"flatten": [lambda kernel: os._exit(1) if broken else kernel]}
        return replace(vdevice.get("rocc8"), passes=passes)

    rows = opsched.sweep(product(), device, {"broken": [True, False]}, workers=1).rows
    assert [row["status"] for row in rows] == ["crash", "ok"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_random_sample_keeps_narrow_indices_in_range(dtype):
    rng, ids = np.random.default_rng(0), dsl.placeholder((8,), dtype, name="ids")
    table, weights = (dsl.constant(rng.standard_normal((n, 16), "float32")) for n in (5, 16))
    mod = opsched.Module([ids], [ops.matmul(ops.take(table, ids, axis=0), weights)], fuse=True)
    (row,) = opsched.sweep(mod, "rocc8", [{"array": 8}], workers=1).rows
    assert row["status"] == "ok"
