"""The report, the JSON and the script of a search's result."""

import errno
import json
import os
import runpy
from dataclasses import replace
from html.parser import HTMLParser
from unittest.mock import Mock

import numpy as np
import pytest

import opsched
from opsched import dsl, vdevice
from opsched.tune.search.results import Trial

HOSTILE = '</text></pre><img src=x onerror="alert(1)">&amp;"""\\'


class Page(HTMLParser):
    """Its tags with their attributes, and its text by section."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self._section = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._section = dict(attributes).get("id")

    def handle_data(self, data):
        self.texts[self._section] = self.texts.get(self._section, "") + data


def product(target):
    rows = dsl.var("rows", max=64)
    a = dsl.placeholder((rows, 64), "int8", name="a")
    b = dsl.constant(WEIGHTS, name="b")
    k = dsl.reduce_axis((0, 64), name="k")
    term = lambda i, j: dsl.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), axis=k)
    return opsched.Module([a], [dsl.compute((rows, 32), term, name=HOSTILE)], target=target)


WEIGHTS = np.random.default_rng(0).integers(-128, 128, (32, 64), dtype=np.int8)


@pytest.fixture(scope="module")
def result():
    module = product(vdevice.get("rocc8", fenced=True))
    return opsched.optimize(module, ["latency", "energy"], budget=4, sizes={"rows": 40}, workers=1)


def test_report_has_every_part_and_names_stay_text(result, tmp_path):
    crashed = Trial(5, HOSTILE, "random", "kernel", {}, "crash", "<b>\0\udc80 died", None, 1.0)
    replace(result, trials=(*result.trials, crashed)).report(tmp_path / "r.html", title="<i>net")
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))

    assert not {"script", "img", "b", "i", "iframe"} & {tag for tag, _ in page.tags}
    links = (v for _, own in page.tags for k, v in own.items() if k.endswith(("href", "src")))
    assert all(link.startswith(("#", "data:")) for link in links)
    assert "<i>net on rocc8" in page.texts[None]
    cycles = f"{result.module.estimate({'rows': 40}).cycles:,}"
    assert cycles in page.texts["figures"]
    assert f"modelled cycles 0 to {cycles}" in page.texts["timeline"]
    assert result.module.compile().source[:2000] in page.texts["code"]
    for section in ("analysis", "blocks", "skipped", "trace"):
        assert HOSTILE in page.texts[section]
    assert "<img src=x" in page.texts["tree"]
    assert "<b>\\x00\\udc80 died" in page.texts["skipped"]
    assert "the winner" in page.texts["front"]
    assert "score" in page.texts["convergence"]


def test_many_trials_make_no_larger_report(result, tmp_path):
    trials = tuple(replace(result.trials[0], number=n + 1, status="crash") for n in range(20_000))
    replace(result, trials=trials).save(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 400_000


def test_notebook_display_is_small_and_escaped(result):
    for html in (result._repr_html_(), result.analysis._repr_html_()):
        assert len(html) < 20_000
        assert {tag for tag, _ in Page(html).tags} == {"p", "b", "table", "tr", "th", "td"}
        assert "modelled cycles" in html


def test_json(result, tmp_path):
    result.save(tmp_path / "r.json")
    facts = json.loads((tmp_path / "r.json").read_text())
    assert facts == result.to_dict()
    assert facts["speedup"] == facts["before"]["latency"] / facts["after"]["latency"]
    assert facts["analysis"]["blocks"][0]["names"] == [HOSTILE]
    assert [trial["number"] for trial in facts["trials"]] == [1, 2, 3, 4]


def test_script_rebuilds_the_winner_after_a_move(result, tmp_path):
    result.save(tmp_path / "first" / "x.py")
    mod = runpy.run_path((tmp_path / "first").rename(tmp_path / "second") / "x.py")["mod"]
    assert mod.target.parameters["fenced"]
    assert mod.estimate({"rows": 40}).cycles == result.after.latency
    a = np.random.default_rng(1).integers(-128, 128, (13, 64), dtype=np.int8)
    np.testing.assert_array_equal(mod.compile()(a), a.astype(int) @ WEIGHTS.T.astype(int))


@pytest.mark.slow
def test_script_keeps_a_device_that_has_no_name(result, tmp_path):
    module = product(replace(vdevice.get("rocc8", pes=2), name="mine"))
    replace(result, module=module).save(tmp_path / "x.py")
    mod = runpy.run_path(tmp_path / "x.py")["mod"]
    assert mod.target.name == "mine"
    assert mod.estimate({"rows": 9}).cycles == module.estimate({"rows": 9}).cycles


def test_bad_paths(result, tmp_path):
    with pytest.raises(opsched.Error, match=r"must end in \.py, \.json or \.html"):
        result.save(tmp_path / "x.txt")
    with pytest.raises(opsched.Error, match=r"must end in \.html"):
        result.report(tmp_path / "x.py")
    (tmp_path / "file").touch()
    with pytest.raises(opsched.Error, match="cannot save to"):
        result.save(tmp_path / "file" / "x.py")


@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_script_is_never_left_beside_other_definitions(failing, result, tmp_path, monkeypatch):
    """The second call fails, as on a full disk or at a kill."""
    files = tmp_path / "x.py", tmp_path / "x.definitions"
    for file in files:
        file.write_bytes(b"earlier")
    calls = [getattr(os, failing), Mock(side_effect=OSError(errno.ENOSPC, "full"))]
    monkeypatch.setattr(os, failing, lambda *given: calls.pop(0)(*given))
    with pytest.raises(opsched.Error, match="full"):
        result.save(files[0])
    left = {file.name: file.read_bytes() == b"earlier" for file in tmp_path.iterdir()}
    kept = {"x.py": True, "x.definitions": True}
    assert left == (kept if failing == "fsync" else {"x.definitions": False})
