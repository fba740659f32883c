"""An exported project builds with make, and its program runs on .npy files."""

import io
import platform
import shutil
import subprocess

import handwritten
import numpy as np
import pytest
from handwritten import ADD, SAME_LENGTH, floats, function, program, vector
from machines import ROWS, WORDLESS, rows_device, wordless_instructions
from streams import PRODUCT, device_program, doubled_product, random_bytes, random_stream

from opsched import vdevice
from opsched.api.executable import Executable
from opsched.dsl.dtypes import BITS, to_numpy
from opsched.emit.driver import driver
from opsched.errors import Error
from opsched.runtime.exporting import export

STRICT = "CFLAGS=-Wall -Wextra -Werror"
SANITIZED = ("CC=clang", f"{STRICT} -fsanitize=address,undefined -fno-sanitize-recover=all")
needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="needs Clang")


def make(folder, *settings):
    command = ["make", "-C", folder, STRICT, *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def launch(folder, *arguments, cwd=None):
    return subprocess.run([folder / "run", *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.fixture
def run(tmp_path):
    """Runs a built project on arrays or file contents. Gives its outputs, or its error message."""

    def run(folder, *inputs, options=(), outputs=1):
        names = [f"{i}.npy" for i in range(len(inputs) + outputs)]
        for name, value in zip(names, inputs, strict=False):
            (tmp_path / name).write_bytes(value if isinstance(value, bytes) else npy(value))
        result = launch(folder, *options, *names, cwd=tmp_path)
        if result.returncode == 2:
            return result.stderr
        assert result.returncode == 0, result.stderr
        return [np.load(tmp_path / name) for name in names[len(inputs) :]]

    return run


@pytest.fixture(
    scope="module",
    params=[(), pytest.param(SANITIZED, marks=[pytest.mark.slow, needs_clang])],
    ids=["plain", "sanitized"],
)
def project(request, tmp_path_factory):
    """Built, and then moved."""
    parent = tmp_path_factory.mktemp("export")
    export(handwritten.module(), parent / "first")
    make(parent / "first", *request.param)
    return (parent / "first").rename(parent / "moved here")


def test_functions_weights_and_threads(project, run):
    x = floats(1, 2, 3)
    assert run(project, x, x)[0].tolist() == [2, 4, 6]
    mirrored = run(project, x, options=["-f", "mirror"], outputs=2)
    assert [y.tolist() for y in mirrored] == [[3, 2, 1], [2, 4, 6]]
    assert run(project, np.int32([2, 0]), options=["--function", "gather"])[0].tolist() == [30, 10]
    assert run(project, x, options=["-f", "square", "-t", "3"])[0].tolist() == [1, 4, 9]
    assert "IN  a: float32[n]" in launch(project, "--help").stdout


@pytest.mark.parametrize("dtype", BITS)
def test_every_type_in_every_form(project, run, dtype):
    x = np.arange(12).reshape(3, 4).astype(to_numpy(dtype))
    forms = [(npy(x, (version, 0)), x) for version in (1, 2, 3)] + [(x.T, x.T), (x[:0], x[:0])]
    if dtype != "bfloat16":  # its files do not record a byte order
        forms.append((x.astype(x.dtype.newbyteorder()), x))
    for given, expected in forms:
        (y,) = run(project, given, options=["-f", dtype])
        assert y.dtype == ("V2" if dtype == "bfloat16" else dtype)
        np.testing.assert_array_equal(y.view(x.dtype), expected)


GOOD = npy(floats(1, 2, 3))


def with_shape(text):
    return GOOD.replace(b"(3,), }".ljust(len(text) + 1), text + b"}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .npy file"),
        (GOOD[:20], "truncated"),
        (GOOD[:-1], "truncated"),
        (GOOD[:6] + b"\x04" + GOOD[7:], "version"),
        (GOOD.replace(b"shape", b"shade"), "malformed"),
        (with_shape(b"(-3,), "), "malformed"),
        (with_shape(b"(99999999999999999999999,)"), "malformed"),
        (with_shape(b"(4000000000000000000,)"), "too large"),
        (npy(np.array(["text"])), "not booleans, integers or floats"),
        (npy(np.zeros(3)), "has type f8, but is given for b: float32[n]"),
        (npy(np.zeros((1, 3), "f4")), "has rank 2"),
        (npy(floats(1)), "b has 1, not 100% of a's 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(project, run, content, message):
    assert message in run(project, GOOD, content)


def test_bad_commands(project, run):
    assert "usage:" in run(project, GOOD)
    assert "index 5 is out of range" in run(project, np.int32([5]), options=["-f", "gather"])
    for options, message in {
        ("-f", "nothing"): "no function named nothing",
        ("-t", "0"): "threads must be",
        ("--fast",): "not an option",
        ("-w", "absent.bin"): "cannot read the weights",
        ("-w", "0.npy"): "does not hold this module's 12 bytes",
    }.items():
        assert message in run(project, GOOD, GOOD, options=options)
    assert "cannot write" in run(project, options=["0.npy", "1.npy", "no/2.npy"], outputs=0)
    assert "cannot read" in run(project, options=["0.npy", "no.npy", "2.npy"], outputs=0)


@pytest.mark.parametrize("compiler", ["cc", pytest.param("clang", marks=needs_clang)])
def test_names_stay_text(tmp_path, run, compiler):
    name = '*/ /* "卷积" %s %n ??/ $(error no) \\\n\u202e#error\\'
    copy = function(name, [vector(name)], [vector("int")], SAME_LENGTH, "*y0 = *x0;", symbol="f")
    sources = {"main.c": "int one;", "$(error no) -x.c": "int two;", "../outside.c": "int three;"}
    export(program(copy, sources=sources), tmp_path / "project")
    make(tmp_path / "project", f"CC={compiler}")
    assert run(tmp_path / "project", floats(7), options=["-f", name])[0][0] == 7
    assert name in launch(tmp_path / "project", "--help").stdout
    assert not (tmp_path / "outside.c").exists()


def test_native_flags_only_for_this_architecture(tmp_path):
    export(program(ADD), tmp_path / "project")
    for machine, is_native in {platform.machine(): True, "riscv32": False}.items():
        (tmp_path / "cc").write_text(f"#!/bin/sh\necho {machine}-unknown-linux-gnu\n")
        (tmp_path / "cc").chmod(0o755)
        commands = make(tmp_path / "project", "-n", f"CC={tmp_path / 'cc'}")
        assert ("=native" in commands) == is_native


@pytest.mark.slow
def test_rocc_impl_replaces_the_device_model(tmp_path, run):
    export(device_program(PRODUCT, output=64), tmp_path / "project")
    idle = "void opsched_rocc(unsigned f, long a, long b) { (void)f, (void)a, (void)b; }"
    (tmp_path / "my own.c").write_text(idle + " void opsched_fence(void) {}")
    x, own = random_bytes(128), [f"ROCC_IMPL={tmp_path / 'my own.c'}"]
    for settings, expected in [((), doubled_product(x)), (own, 0), ((), doubled_product(x))]:
        make(tmp_path / "project", *settings)
        assert (run(tmp_path / "project", x)[0] == expected).all()
    assert "-o run" not in make(tmp_path / "project")


def device_programs():
    stream, size = random_stream(1, 150)
    return [
        device_program(stream, output=size),
        device_program(ROWS, rows_device(), output=32),
        device_program(WORDLESS, vdevice.get("virtual"), wordless_instructions(), output=32),
    ]


@pytest.mark.parametrize(
    "settings", [(), pytest.param(SANITIZED, marks=[needs_clang, pytest.mark.slow])]
)
@pytest.mark.parametrize("number", range(3))
def test_the_device_model_agrees_with_the_simulator(tmp_path, run, number, settings):
    built, x = device_programs()[number], random_bytes(4096)
    export(built, tmp_path / "project")
    make(tmp_path / "project", *settings)
    np.testing.assert_array_equal(run(tmp_path / "project", x)[0], Executable(built)(x))


@needs_clang
def test_risc_v_gets_the_real_instructions():
    device = vdevice.get("rocc8")
    call = "void f(void) { load(MID_A, 64, 1); opsched_fence(); }"
    source = "#include <stdint.h>\n" + driver(device, [device.instructions["load"]]) + call
    flags = ["--target=riscv64", "-ffreestanding", "-O2", "-Wall", "-Wextra", "-Werror"]
    command = ["clang", *flags, "-S", "-xc", "-", "-o", "-"]
    if "riscv64" not in subprocess.check_output(["clang", "--print-targets"], text=True):
        pytest.skip("needs a Clang that builds for RISC-V")
    real = subprocess.check_output(command, input=source, text=True)
    assert (real.count(".insn r"), real.count("\tfence"), real.count("opsched_rocc")) == (2, 1, 0)
    linked = subprocess.check_output([*command, "-DOPSCHED_ROCC_IMPL"], input=source, text=True)
    assert "opsched_rocc" in linked
    assert ".insn" not in linked


def test_an_export_replaces_only_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export(program(ADD, sources={"old.c": ""}), tmp_path)
    export(program(ADD), tmp_path)
    assert not (tmp_path / "old.c").exists()
    (tmp_path / "old.c").write_text("mine")
    with pytest.raises(Error, match=r"would replace old\.c"):
        export(program(ADD, sources={"old.c": ""}), tmp_path)
    assert (tmp_path / "old.c").read_text() == (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(Error, match="cannot export"):
        export(program(ADD), tmp_path / "notes.txt")
