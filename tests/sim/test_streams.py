"""Command streams: written, listed, replayed on the simulator and run by the C loader."""

import struct
import subprocess
import zlib
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from accelerated import integers, vector_module
from boards import CASES, RISC_V, compiled, has_risc_v, launch, make, run, vectors
from numpy.testing import assert_array_equal

import opsched
from opsched import dsl, vdevice
from opsched.dsl import index as ix
from opsched.dsl.expr import Load
from opsched.emit.toolchain import support_files
from opsched.lower import ir

slow = pytest.mark.slow
SINGLE = [case for case in CASES if case != "two vPEs"]
QUICK = ("vectors", "network")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @cache
    def save(case):
        exe, inputs, _ = compiled(case)
        path = tmp_path_factory.mktemp("stream") / "model.cmds"
        exe.save_stream(path, *inputs)
        return path

    return save


@pytest.mark.parametrize("case", [c if c in QUICK else pytest.param(c, marks=slow) for c in SINGLE])
def test_the_simulator_replays_the_file_on_other_data(case, saved):
    exe, inputs, _ = compiled(case)
    inputs = [np.flip(array).copy() for array in inputs]
    exe.reset_device()
    live, replayed = exe.trace(*inputs), opsched.load(saved(case)).trace(*inputs)
    for name, expected in live.outputs.items():
        assert_array_equal(replayed.outputs[name], expected)
    listed = [line.split()[1] for line in opsched.disassemble(saved(case)) if line[0] != ";"]
    assert listed.count("word") + listed.count("write") == len(replayed.instructions)
    assert (replayed.counts, replayed.host_elements) == (live.counts, live.host_elements)
    # The upper half of each address is written again, since it may differ after relocation.
    assert replayed.cycles > live.cycles if case == "fpga-vit" else replayed.cycles == live.cycles


def test_the_file_holds_no_address_of_this_run(saved, tmp_path):
    compiled("network")[0].save_stream(tmp_path / "again.cmds")
    assert (tmp_path / "again.cmds").read_bytes() == saved("network").read_bytes()


def test_the_listing(saved, golden):
    golden("api/stream.txt", "\n".join(opsched.disassemble(saved("vectors"))))
    lines = list(opsched.disassemble(saved("network")))
    words = compiled("network")[0].trace(*compiled("network")[1]).instructions
    assert [line.split("  ")[-1] for line in lines if " word " in line] == [w.text for w in words]
    assert sum(" host " in line for line in lines) >= 2


def resealed(data):
    return data[:12] + struct.pack("<I", zlib.crc32(data[16:])) + data[16:]


def changed(data, at, new):
    return data[:at] + new + data[at + len(new) :]


FIRST = 128 + 5 * 24
"""Where the commands of a stream with three arguments start."""


def test_the_words_come_from_the_file(saved, tmp_path):
    data = saved("vectors").read_bytes()
    multiply, subtract = (struct.pack("<II", 1, funct) for funct in (12, 8))
    assert data.count(multiply) == 3
    (tmp_path / "other.cmds").write_bytes(resealed(data.replace(multiply, subtract)))
    with pytest.raises(opsched.ShapeError, match="the device has no funct 8"):
        opsched.load(tmp_path / "other.cmds")(*compiled("vectors")[1])
    # The first relocation now names B in place of A.
    (tmp_path / "other.cmds").write_bytes(resealed(changed(data, FIRST + 4, b"\3")))
    a, b = compiled("vectors")[1]
    assert_array_equal(opsched.load(tmp_path / "other.cmds")(a, b), np.vstack([b[:16], a[16:]]) * b)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:100], "truncated, in its header"),
        (lambda data: data[:-1], "bytes, and its header says"),
        (lambda data: changed(data, 8, b"\7"), "has format 7, and this opsched reads 1"),
        (lambda data: changed(data, FIRST + 9, b"\1"), "the checksum differs"),
        (lambda data: resealed(changed(data, 32, b"\xff")), "it is damaged"),
        (lambda data: resealed(changed(data, FIRST, b"\x09")), "unknown kind|in command 0"),
    ],
)
def test_damaged_files(damage, message, saved, tmp_path):
    (path := tmp_path / "bad.cmds").write_bytes(damage(saved("vectors").read_bytes()))
    with pytest.raises(opsched.Error, match=message):
        opsched.load(path)(*compiled("vectors")[1])
    with pytest.raises(opsched.Error, match=message):
        list(opsched.disassemble(path))


def test_symbolic_sizes_are_fixed(tmp_path):
    exe, path = vectors(dsl.var("n"))[0].compile(), tmp_path / "model.cmds"
    with pytest.raises(opsched.ShapeError, match="is for fixed shapes"):
        exe.save_stream(path)
    a = integers((21, 32))
    exe.save_stream(path, a, a)
    assert_array_equal(opsched.load(path)(a, a + 1), a * (a + 1))
    with pytest.raises(opsched.ShapeError, match="0 of A is 20, and the stream is for 21"):
        opsched.load(path)(a[1:], a[1:])


def skipping():
    """A target's own pass leaves out every instruction if the first input starts with 0."""

    def unless_zero(kernel):
        first = next(s for s in ir.statements(kernel.body) if isinstance(s, ir.Call)).operands[1]
        start = Load(first.source, (ix.ZERO,) * len(first.indices))
        return replace(kernel, body=(ir.If(start != 0, kernel.body),))

    device = replace(vdevice.get("rocc8"), passes={"tensorize": [unless_zero]})
    return vector_module((8, 32), lambda a, b: a + b, target=device)[0]


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (lambda: vectors()[0].retarget("cpu"), "runs on the CPU"),
        (skipping, "the words of C depend on the values of its inputs"),
        pytest.param(lambda: CASES["two vPEs"]()[0], "several vPEs", marks=slow),
    ],
)
def test_what_no_stream_can_hold(module, message, tmp_path):
    with pytest.raises(opsched.UnsupportedError, match=message):
        module().compile().save_stream(tmp_path / "model.cmds")


@slow
@has_risc_v
@pytest.mark.parametrize("case", ["network", "narrow", "fpga-vit"])
def test_the_loader_runs_it_on_risc_v(case, saved, tmp_path):
    (_, inputs, expected), exe = compiled(case), opsched.load(saved(case))
    exe.export(tmp_path / "linux")
    make(tmp_path / "linux", *RISC_V, "TRAP=1")
    assert_array_equal(run(tmp_path / "linux", inputs, len(expected), qemu=True)[-1], expected[-1])
    assert (tmp_path / "linux/weights.bin").read_bytes() == saved(case).read_bytes()
    exe.export(tmp_path / "bare", freestanding=True, inputs=inputs)
    make(tmp_path / "bare", *RISC_V)
    assert "self-test passed" in launch(tmp_path / "bare", qemu=True).stdout


# Reads files that each follow their size, and prints what the loader makes of each.
HARNESS = """
#include <stdio.h>
#include <stdlib.h>
#include "opsched_stream.h"
static long words;
static void word(unsigned funct, uint64_t a, uint64_t b) { words += funct < 128 || a || b; }
static void fence(void) {}
int main(void) {
  for (uint32_t size; fread(&size, 4, 1, stdin); words = 0) {
    char *file = malloc(size);
    opsched_stream stream;
    opsched_array arrays[5];
    if (fread(file, 1, size, stdin) != size) return 1;
    const char *problem = opsched_stream_open(&stream, file, size);
    for (uint32_t n = 0; n < 5; n++) arrays[n] = (opsched_array){n << 20, n < 2 ? 0 : 5120};
    const opsched_port port = {.word = word, .fence = fence};
    if (!problem) problem = opsched_stream_run(&stream, arrays, 5, &port);
    printf("%ld %s\\n", words, problem ? problem : "ran");
    free(file);
  }
}
"""


@slow
def test_the_c_loader_refuses_damage_under_sanitizers(saved, tmp_path):
    sources = support_files("opsched_stream.h", "opsched_stream.c") | {"main.c": HARNESS}
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Wall", "-Werror"]
    subprocess.run(["gcc", *flags, "main.c", "opsched_stream.c", "-orun"], cwd=tmp_path, check=True)

    def verdicts(files):
        given = b"".join(struct.pack("<I", len(data)) + data for data in files)
        printed = subprocess.check_output([tmp_path / "run"], input=given).decode().splitlines()
        assert len(printed) == len(files)
        assert all(line.startswith("0 ") or line.endswith(" ran") for line in printed)
        return [line.split(" ", 1)[1] for line in printed]

    data = saved("vectors").read_bytes()
    end = FIRST + 24 * struct.unpack_from("<Q", data, 32)[0]
    assert verdicts([data]) == ["ran"]
    assert "has host work" in verdicts([saved("network").read_bytes()])[0]
    assert "ran" not in verdicts([data[:size] for size in range(end)])
    assert "ran" not in verdicts([changed(data, at, bytes([data[at] ^ 4])) for at in range(end)])
    # With a right checksum, every other check is reached.
    values = (b"\0", b"\1", b"\2", b"\4", b"\5", b"\x7f", b"\xff")
    found = set(verdicts([resealed(changed(data, at, v)) for at in range(end) for v in values]))
    for part in ("unknown kind", "funct above", "outside its arrays", "does not fit a word"):
        assert any(part in verdict for verdict in found)
    for part in ("no word after", "end with a fence", "do not fit its size", "table of arrays"):
        assert any(part in verdict for verdict in found)
    for part in ("misaligned", "outside the device's DRAM", "port lacks", "no flag of it"):
        assert any(part in verdict for verdict in found)
