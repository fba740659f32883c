"""The command line, run as a user runs it."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from PIL import Image


def opsched(*arguments, cwd, before="", **environment):
    command = [sys.executable, "-c", f"{before}from opsched.cli.main import main; main()"]
    return subprocess.run(
        [*command, *arguments],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )


def test_the_demo_checks_both_targets_and_leaves_its_files(tmp_path):
    ended = opsched("demo", "--json", cwd=tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    report, folder = json.loads(ended.stdout), tmp_path / "opsched-demo"
    assert report["cpu_exact"]
    assert report["rocc8_exact"]
    assert report["floor_cycles"] == 3136 * 64 * 576 // 64
    assert report["floor_cycles"] < report["device_cycles"] <= 1_901_406
    assert sorted(report["files"]) == sorted(path.name for path in folder.iterdir())
    for name in ("blocks", "tree", "timeline"):
        assert ElementTree.parse(folder / f"{name}.svg").getroot().tag.endswith("svg")
        with Image.open(folder / f"{name}.png") as picture:
            assert picture.format == "PNG"
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "gemm" for event in events) == 56 * 9
    assert "gemm(" in (folder / "rocc8.c").read_text()


@pytest.mark.slow
def test_the_demo_makes_the_folder_that_it_is_given(tmp_path):
    ended = opsched("demo", "-o", "new/nested", cwd=tmp_path)
    assert ended.stdout.count("equals NumPy, bit for bit") == 2
    assert (tmp_path / "new/nested/tree.svg").is_file()


def test_help_does_not_import_the_compiler(tmp_path):
    without_numpy = "import sys; sys.modules['numpy'] = None; "
    ended = opsched("--help", cwd=tmp_path, before=without_numpy)
    assert ended.returncode == 0
    assert "demo" in ended.stdout


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["demo", "-o", "file"], {}, "cannot write to the folder file: it is a file"),
        (["demo", "-o", "file/inside"], {}, "try: --output with another folder"),
        (["demo"], {"CC": "no-such-compiler", "OPSCHED_CACHE_DIR": "cache"}, "no-such-compiler"),
        (["demo", "--colour"], {}, "--colour"),
        (["dome"], {}, "dome"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(arguments, environment, message, tmp_path):
    (tmp_path / "file").touch()
    ended = opsched(*arguments, cwd=tmp_path, **environment)
    assert (ended.returncode, ended.stdout) == (2, "")
    assert message in ended.stderr
    assert "Traceback" not in ended.stderr
