"""A full disk, a kill or another writer never costs the file that was there."""

import os
import resource
import signal
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from stored import layers, on_device

import opsched
from opsched.quant.table import Table
from opsched.runtime.atomic import write_atomically, write_together
from opsched.runtime.cache import cached_file
from opsched.runtime.store import Store


@contextmanager
def room_for(count):
    """No file can grow past so many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def traced():
    return on_device().compile().trace(*[np.zeros((1, 32), "int32")] * 2)


SAVERS = {
    "a.module": lambda: layers().save,
    "a.opsched": lambda: on_device().compile().save,
    "a.cmds": lambda: on_device().compile().save_stream,
    "a.toml": lambda: Table({"x": (0, 1)}).save,
    "a.hex": lambda: lambda path: opsched.rtl.write_hex(path, np.arange(9)),
    "a.json": lambda: traced().save_chrome,
    "a.svg": lambda: traced().timeline().save,
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_full_disk_keeps_the_earlier_file(name, tmp_path):
    save = SAVERS[name]()
    save(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(opsched.Error, match="File too large"), room_for(20):
        save(tmp_path / name)
    assert contents(tmp_path) == before


def test_a_full_disk_keeps_the_earlier_export(tmp_path):
    other = on_device().compile()
    layers().compile().export(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(opsched.Error, match="File too large"), room_for(6000):
        other.export(tmp_path)
    assert contents(tmp_path) | {".opsched-export": b""} == before | {".opsched-export": b""}


def test_exports_to_one_folder_take_turns(tmp_path):
    both = [layers().compile(), on_device().compile()]
    for n, exe in enumerate(both):
        exe.export(tmp_path / str(n))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda exe: exe.export(tmp_path / "shared"), both * 2))
    assert contents(tmp_path / "shared") in [contents(tmp_path / name) for name in "01"]


def test_files_that_belong_together_are_replaced_together(tmp_path):
    write_together({tmp_path / "a": [b"1"], tmp_path / "b": [b"2"]})
    with pytest.raises(OSError, match="too large"), room_for(20):
        write_together({tmp_path / "a": [b"3"], tmp_path / "b": [bytes(99)]})
    assert contents(tmp_path) == {"a": b"1", "b": b"2"}


def test_a_full_disk_leaves_the_cache_and_a_store_usable(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(tmp_path / "cache"))
    for room in (5, 20):  # too little for the entry, and then for its checksum
        with pytest.raises(opsched.Error, match="compile cache"), room_for(room):
            cached_file("entry", lambda: b"first try")
    assert cached_file("entry", lambda: b"second").read_bytes() == b"second"
    with Store(tmp_path / "store") as store:
        store.put("kind", "key", "kept")
        with pytest.raises(opsched.Error, match="tuning store"), room_for(16384):
            store.put("kind", "key", "lost" * 9999)
    with Store(tmp_path / "store", create=False) as store:
        assert store.get("kind", "key", str) == "kept"


KILLED = """
import os, resource, signal, sys
from pathlib import Path
from opsched.runtime.atomic import write_atomically
from opsched.runtime.store import Store
path = Path(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # it dies in the middle of a write
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
if path.name == "store":
    Store(path).put("kind", "key", "lost" * 9999)
write_atomically(path, [bytes(99999)])
"""


def test_a_kill_in_the_middle_of_a_write(tmp_path):
    (tmp_path / "file").write_bytes(b"kept")
    with Store(tmp_path / "store") as store:
        store.put("kind", "key", "kept")
    for name in ("file", "store"):
        ended = subprocess.run([sys.executable, "-B", "-c", KILLED, tmp_path / name])
        assert ended.returncode == -signal.SIGXFSZ
    assert (tmp_path / "file").read_bytes() == b"kept"
    with Store(tmp_path / "store", create=False) as store:
        assert store.get("kind", "key", str) == "kept"
    with closing(sqlite3.connect(tmp_path / "store")) as file:
        assert file.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_reader_sees_all_of_one_writers_file(tmp_path):
    def write_and_read(n):
        write_atomically(tmp_path / "file", [bytes([n]) * 9999] * 9, durable=False)
        data = (tmp_path / "file").read_bytes()
        return len(data), len(set(data))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(100))) == {(9 * 9999, 1)}


def test_a_link_a_mode_and_a_pipe_stay_what_they_are(tmp_path):
    file, link, pipe = (tmp_path / name for name in ("file", "link", "pipe"))
    file.touch(0o600)
    link.symlink_to(file)
    write_atomically(link, [b"new"])
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o600)
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, [b"through"])
        assert reader.read() == b"through"
