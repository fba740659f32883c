"""Damages the samples of stored formats, with right checksums, and gives them to their readers.

For a long run: `python tests/fuzzing.py SECONDS [READER...]`.
"""

import itertools
import random
import shutil
import struct
import sys
import tempfile
import time
import traceback
import zlib
from contextlib import suppress
from pathlib import Path
from unittest import mock

import msgspec
from stored import SAMPLES, product

import opsched
from opsched import vdevice
from opsched.quant.table import Table
from opsched.runtime import archive

VALUES = [None, True, 0, -1, 1, 7, 2**31, 2**63 - 1, 0.5, float("nan"), "", "x", b"", b"x", [], {}]
TEXTS = [b"\n", b" ", b"-", b"0", b"@", b"/*", b"[", b"{", b'"', b"nan", b"1e999", b"f" * 16]


def with_bytes_changed(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        new = rng.choice([rng.randbytes(1), rng.choice(TEXTS), data[other : other + 12], b""])
        data[at : at + rng.choice([0, 1, len(new), len(new)])] = new
    return bytes(data)


def with_a_value_changed(data, rng):
    """Of MessagePack, in which bytes may hold more of it."""
    root = msgspec.msgpack.decode(data)
    places, pending = [], [root]
    for parent in pending:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] * isinstance(parent[key], dict | list)
    inner = [(p, k) for p, k in places if isinstance(p[k], bytes) and p[k][1:9] == b"\xa7version"]
    if inner and rng.random() < 0.6:
        parent, key = rng.choice(inner)
        parent[key] = with_a_value_changed(parent[key], rng)
        return msgspec.msgpack.encode(root)
    parent, key = rng.choice(places)
    alike = [p[k] for p, k in places if type(p[k]) is type(parent[key])]
    if rng.random() < 0.1:
        del parent[key]
    else:
        new = rng.choice(rng.choice([VALUES, alike]))
        parent[key] = msgspec.msgpack.decode(msgspec.msgpack.encode(new))
    return msgspec.msgpack.encode(root)


def _packed(data, rng):
    return (with_a_value_changed if rng.random() < 0.8 else with_bytes_changed)(data, rng)


def _sealed(data, start=16):
    return data[:12] + struct.pack("<I", zlib.crc32(data[start:])) + data[16:]


def _module(data, rng):
    return _sealed(data[:16] + _packed(data[16:], rng))


def _executable(data, rng):
    (size,) = struct.unpack_from("<Q", data, 16)
    header = _packed(data[32 : 32 + size], rng)
    start = data[:16] + struct.pack("<Q", len(header)) + data[24:32]
    return _sealed(start + header + data[32 + size :], 32)


def _stream(data, rng):
    arrays, flags, commands, size, weights = struct.unpack_from("<IIQQQ", data, 24)
    at = 128 + 24 * (arrays + commands)
    if rng.random() < 0.5:
        return _sealed(with_bytes_changed(data[:at], rng).ljust(at)[:at] + data[at:])
    described = _packed(data[at : at + size], rng)
    start = at + len(described)
    sizes = start + len(data) - weights, arrays, flags, commands, len(described), start
    head = data[:16] + struct.pack("<QIIQQQ", *sizes) + data[56:at]
    return _sealed(head + described + data[weights:])


def _store(data, rng):
    at = rng.choice([0, data.index(b"CREATE") - 30, data.index(b"block") - 10])
    part = with_bytes_changed(data[at : at + 120], rng).ljust(120)[:120]
    return data[:at] + part + data[at + 120 :]


def _load(path):
    """Its C is code, which a reader cannot check, so it gets the sample's own machine code."""
    with mock.patch.object(archive, "build", return_value=_NATIVE[path.name]):
        return opsched.load(path)


_NATIVE = {}
READERS = {
    "layers.module": (_module, lambda path: opsched.load_module(path).graph()),
    "scanned.module": (_module, lambda path: opsched.load_module(path).graph()),
    "cpu.opsched": (_executable, _load),
    "device.opsched": (_executable, _load),
    "device.cmds": (_stream, lambda path: list(opsched.disassemble(path))),
    "table.toml": (with_bytes_changed, Table.load),
    "device.toml": (with_bytes_changed, vdevice.get),
    "device.json": (with_bytes_changed, vdevice.get),
    "tuning.store": (_store, lambda path: product().tuned(path).script()),
    "words.hex": (with_bytes_changed, lambda path: opsched.rtl.read_hex(path, "int16", 32)),
    "record/log.txt": (with_bytes_changed, lambda path: str(_NATIVE["record"].compare(path))),
    "record/input_0_a.npy": (with_bytes_changed, lambda p: _NATIVE["record"].compare(p.parent)),
}


def prepare(name, folder):
    """Copies the samples, and checks that the reader takes this one whole."""
    shutil.copytree(SAMPLES, folder, dirs_exist_ok=True)
    if name.endswith(".opsched"):
        _NATIVE[name] = archive.read_archive(SAMPLES / name).native
    elif name.startswith("record"):
        _NATIVE["record"] = opsched.load(SAMPLES / "device.opsched")
    READERS[name][1](folder / name)


def is_refused(name, number, folder):
    """Anything but an `opsched.Error` is raised."""
    damage, read = READERS[name]
    (folder / name).write_bytes(damage((SAMPLES / name).read_bytes(), random.Random(number)))
    with suppress(opsched.Error):
        read(folder / name)
        return False
    return True


def _long_run(name, seconds, folder):
    prepare(name, folder)
    start, refused, faults = time.process_time(), 0, {}
    for number in itertools.takewhile(
        lambda _: time.process_time() < start + seconds, itertools.count()
    ):
        try:
            refused += is_refused(name, number, folder)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(frame.filename).name}:{frame.lineno}"
            faults.setdefault(where, f"  case {number}, {where}: {error!r:.100}")
    print(f"{name}: {number + 1} cases, {refused} refused", *faults.values(), sep="\n", flush=True)
    return len(faults)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        names = sys.argv[2:] or READERS
        sys.exit(bool(sum(_long_run(name, float(sys.argv[1]), Path(scratch)) for name in names)))
