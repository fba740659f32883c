"""Writes the sample of each stored format that has none.

    PYTHONPATH=tests python tests/formats/write_samples.py

A sample that is there stays as it is, because it stands for the files that users already have.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from stored import SAMPLES, A, B, layers, on_device, product, scanned

import opsched
from opsched.api.records import record_point
from opsched.runtime.archive import Archive, write_archive
from opsched.runtime.library import Native
from opsched.runtime.store import Store


def save_portably(exe, path):
    """With no machine code, so that every machine rebuilds it from its C."""
    nothing = Native(SimpleNamespace(image=b""), None, frozenset())
    write_archive(path, Archive(exe.program, nothing, threads=2))


def cpu_executable(path):
    mod = layers()
    s = mod.get_op_schedule("main", "y")
    s["y"].parallel(s["y"].op.axis[0])
    save_portably(mod.compile(auto=False), path)


def table(path):
    samples = [{"x": np.float32([[1, -2, 3], [0, 4, -1]])}]
    opsched.quantize(layers(), samples, method="minmax").table.save(path)


def store(path):
    with Store(path) as file:
        point = {"c.blocks.rows": 2, "c.blocks.columns": 4, "c.blocks.outer": "m"}
        record_point(file, product().get_op_schedule("main", "c"), point)


def sweep_store(path):
    opsched.sweep(on_device(), "rocc8", {"dram_latency": 30}, store=path, workers=1)


def debug_record(path):
    with tempfile.TemporaryDirectory() as folder:
        on_device().compile().export(folder)
        for name, array in (("a", A), ("b", B)):
            np.save(Path(folder, name), array)
        for command in (["make", "-s", "DEBUG=1"], ["./run", "a.npy", "b.npy", "c.npy"]):
            subprocess.run(command, cwd=folder, check=True)
        shutil.copytree(Path(folder, "opsched-debug"), path)


WRITERS = {
    "layers.module": lambda path: layers().save(path),
    "scanned.module": lambda path: scanned().save(path),
    "cpu.opsched": cpu_executable,
    "device.opsched": lambda path: save_portably(on_device().compile(), path),
    "device.cmds": lambda path: on_device().compile().save_stream(path),
    "table.toml": table,
    "tuning.store": store,
    "sweep.store": sweep_store,
    "record": debug_record,
    "words.hex": lambda path: opsched.rtl.write_hex(path, np.int16([1, -2, 300, 4]), 32),
}

if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    for name, write in WRITERS.items():
        if not (SAMPLES / name).exists():
            write(SAMPLES / name)
