"""The wheel is complete, and with the zig extra it needs no other program."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow

USER = """
import numpy as np
import opsched
from opsched import dsl, ops, workloads

assert "unpacked" in opsched.__file__
A = dsl.placeholder((dsl.var("m"), 64), name="A")
B = dsl.placeholder((64, 48), name="B")
C = ops.matmul(A, B)
mod = opsched.Module([A, B], [C])
stage = mod.get_op_schedule("main", C)[C]
stage.parallel(stage.op.axis[0])
random = np.random.default_rng(0)
a, b = (random.integers(9, size=shape).astype("f") for shape in [(9999, 64), (64, 48)])
exe = mod.compile(threads=2)
assert exe.program.code.parallel
exe.save("product.opsched")
exe.export("product")
assert (exe(a, b) == a @ b).all() and (opsched.load("product.opsched")(a, b) == a @ b).all()

model = workloads.get("matmul", m=16, k=16, n=16)
rows = opsched.sweep(model, "rocc8", {"array": [8, 16]}, workers=2).rows
assert [row["status"] for row in rows] == ["ok", "ok"], rows
"""


@pytest.fixture(scope="module")
def tracked():
    listed = subprocess.check_output(["git", "ls-files", "-z", "opsched"], cwd=ROOT, text=True)
    return set(listed.rstrip("\0").split("\0"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, tracked):
    """Built from a copy, where no earlier build's files can fill a gap."""
    folder = tmp_path_factory.mktemp("wheel")
    for name in (*tracked, "pyproject.toml", "README.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."]
    subprocess.run(build, cwd=folder, check=True)
    with ZipFile(next(folder.glob("*.whl"))) as archive:
        yield archive


def test_the_wheel_has_every_file_of_the_package(wheel, tracked):
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == tracked


@pytest.mark.skipif(not find_spec("ziglang"), reason="needs the zig extra")
def test_zig_is_enough_where_the_path_has_no_program(wheel, tmp_path):
    wheel.extractall(tmp_path / "unpacked")
    bare = {
        "PATH": str(tmp_path),
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path / "unpacked"),
        "OPSCHED_CACHE_DIR": os.environ["OPSCHED_CACHE_DIR"],
    }
    for arguments in (["-m", "opsched", "demo"], ["-c", USER]):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=bare, check=True)
