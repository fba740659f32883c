"""A damaged file is read or refused, and never crashes its reader."""

import os
import shutil
import struct
import subprocess
from pathlib import Path

import fuzzing
import numpy as np
import pytest
from stored import SAMPLES

from opsched.emit.toolchain import support_files


@pytest.mark.parametrize("count", [12, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", fuzzing.READERS)
def test_readers_in_python(name, count, tmp_path):
    fuzzing.prepare(name, tmp_path)
    assert sum(fuzzing.is_refused(name, number, tmp_path) for number in range(count))


@pytest.mark.parametrize(
    ("name", "number"),
    [
        pytest.param("scanned.module", 654, id="a reducer without arguments"),
        pytest.param("scanned.module", 1822, id="a scan with too few starts"),
        pytest.param("layers.module", 3846, id="a result of another rank"),
        pytest.param("device.cmds", 290, id="an unknown type"),
    ],
)
def test_records_that_decode_and_make_no_sense(name, number, tmp_path):
    fuzzing.prepare(name, tmp_path)
    assert fuzzing.is_refused(name, number, tmp_path)


def npy_files(folder):
    array = np.arange(24).reshape(2, 3, 4)
    for n, form in enumerate([array.astype(">i2"), array.astype("f4").T, array[:0], np.True_]):
        np.save(folder / str(n), form)


def stream_files(folder):
    """Without its description, which C does not read."""
    data = bytearray((SAMPLES / "device.cmds").read_bytes())
    arrays, _, commands, _, weights = struct.unpack_from("<IIQQQ", data, 24)
    end = 128 + 24 * (arrays + commands)
    struct.pack_into("<QQ", data, 40, 0, end)
    (folder / "0").write_bytes(data[:end] + data[weights:])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
@pytest.mark.parametrize(("reader", "fill"), [("npy", npy_files), ("stream", stream_files)])
def test_readers_in_c_under_sanitizers(reader, fill, tmp_path):
    for name, text in support_files(f"opsched_{reader}.h", f"opsched_{reader}.c").items():
        (tmp_path / name).write_text(text)
    (tmp_path / "corpus").mkdir()
    fill(tmp_path / "corpus")
    flags = ["-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-I."]
    harness = Path(__file__).with_name(f"fuzz_{reader}.c")
    subprocess.run(["clang", *flags, harness, "-o", "fuzz"], cwd=tmp_path, check=True)
    runs = os.environ.get("FUZZ_RUNS", "20000")
    subprocess.run(["./fuzz", "-seed=1", f"-runs={runs}", "corpus"], cwd=tmp_path, check=True)
