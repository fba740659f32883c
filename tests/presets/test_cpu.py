"""Modules for other processors than this one: built by their compilers, and run under qemu."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from integer_products import layer

import opsched
from opsched import dsl, ops, vdevice
from opsched.runtime import host

ARM = "aarch64-linux-gnu-gcc"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def floats():
    rng = np.random.default_rng(0)
    x, w, v = (
        rng.standard_normal(s, np.float32) for s in [(1, 20, 14, 14), (24, 20, 3, 3), (14, 37)]
    )
    data = dsl.placeholder(x.shape, name="picture")
    y = ops.relu(ops.conv(data, dsl.constant(w / 16), padding=1))
    y = ops.softmax(ops.matmul(y, dsl.constant(v / 4)))
    return data, y, x, dsl.evaluate([y], {"picture": x})[0]


def halves():
    """Conversions of every float16, transposed and with a stride."""
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    data = dsl.placeholder(x.shape, x.dtype, name="halves")
    turned = dsl.compute(x.shape, lambda i, j: data[j, i].astype("float32") * 3, name="turned")
    y = dsl.compute((256, 128), lambda i, j: turned[i, 2 * j + 1].astype("float16"), name="even")
    with np.errstate(all="ignore"):
        wide = x.T.astype(np.float32) * 3
        return data, [turned, y], x, [wide, wide[:, 1::2].astype(np.float16)]


def exported(isa, folder):
    """Every mix of types, as products and convolutions, and a float network. Gives the check."""
    cases = [
        layer((1, 29, 67, 45), ("uint8", "int8"), {"weights", "tail"}),
        layer((1, 1, 40, 70), ("int8", "int8"), {"weights"}),
        layer((2, 25, 18, 21), ("uint8", "uint8"), set()),
        layer((1, 14, 16, 33), ("int8", "uint8"), {"weights"}),
        layer((1, 8, 5, 19, 3, 2, 1), ("int8", "int8"), {"weights", "bias", "zeros"}),
    ]
    data, y, x, expected = floats()
    half, converted, every, conversions = halves()
    inputs = [data, half, *(tensor for case in cases for tensor in case.inputs)]
    outputs = [y, *converted, *(case.output for case in cases)]
    arrays = [x, every, *(array for case in cases for array in case.arrays)]
    target = vdevice.get("cpu", isa=isa)
    opsched.Module(inputs, outputs, target=target).compile(threads=2).export(folder)
    paths = [folder / f"{n}.npy" for n in range(len(inputs) + len(outputs))]
    for path, array in zip(paths, arrays, strict=False):
        np.save(path, array)

    def check(*emulator):
        result = subprocess.run([*emulator, folder / "run", *paths], capture_output=True, text=True)
        if result.returncode == 0:
            real, *exact = map(np.load, paths[len(inputs) :])
            np.testing.assert_allclose(real, expected, rtol=1e-3, atol=1e-6)
            wanted = [*conversions, *(case.expected for case in cases)]
            for got, array in zip(exact, wanted, strict=True):
                np.testing.assert_array_equal(got, array)
        return result.returncode, result.stderr

    return check


def built(folder, compiler, *settings):
    """The program's instructions."""
    flags = [f"CC={compiler}", "CFLAGS=-Wall -Wextra -Werror", *settings]
    result = subprocess.run(["make", "-j2", "-C", folder, *flags], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    tool = (
        "aarch64-linux-gnu-objdump"
        if compiler.startswith(("aarch64", "clang --target"))
        else "objdump"
    )
    objects = [path for path in folder.glob("*.o") if path.name.startswith(("block", "kernels"))]
    return subprocess.run([tool, "-d", *objects], capture_output=True, text=True, check=True).stdout


def test_an_unknown_instruction_set_is_refused():
    with pytest.raises(opsched.Error, match="isa is 'mmx', and must be one of native, generic"):
        vdevice.get("cpu", isa="mmx")
    with pytest.raises(opsched.ShapeError, match="plain words"):
        vdevice.Processor(architecture="x86_64", c_flags=["$(shell true)"])


@on_x86
def test_code_that_this_machine_cannot_run_is_refused(monkeypatch):
    lacking = "sse4a" if "sse4a" not in host.features() else "avx512vbmi"
    if lacking in host.features():
        pytest.skip("this machine has both extensions")
    monkeypatch.setenv("OPSCHED_CFLAGS", f"-m{lacking}")
    x = dsl.placeholder((64,), name="x")
    with pytest.raises(opsched.Error, match=r"built for \w+, which this machine lacks"):
        opsched.Module([x], [ops.exp(x)]).compile()


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("isa", "processor", "words"),
    [
        ("sse2", "qemu64", ["\tpmaddwd"]),
        ("avx2", "max", ["vpmaddwd", "vpmovsxbw", "vcvtph2ps", "vcvtps2ph"]),
        ("avx-vnni", None, ["{vex} vpdpbusd", "{vex} vpdpwssd"]),
        ("avx512", None, ["vpmaddwd %zmm"]),
        ("avx512-vnni", None, ["vpdpbusd %zmm", "vpdpwssd %zmm"]),
    ],
)
def test_x86(isa, processor, words, compiler, tmp_path):
    need(compiler, "qemu-x86_64", "objdump")
    check = exported(isa, tmp_path)
    code = built(tmp_path, compiler)
    assert [word for word in words if word not in code] == []
    if processor:
        assert check("qemu-x86_64", "-cpu", processor)[0] == 0
    if isa != "sse2":
        status, message = check("qemu-x86_64", "-cpu", "Nehalem")
        assert status == 2
        assert "built for avx, which this machine lacks" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("isa", "compiler", "processor", "words"),
    [
        ("neon", ARM, "cortex-a53", ["smlal", "fmla", "fcvtl", "fcvtn"]),
        ("neon-dot", ARM, "max", ["sdot", "udot"]),
        ("neon-dot", "clang --target=aarch64-linux-gnu", "max", ["sdot", "udot"]),
        ("avx512-vnni", ARM, "cortex-a53", []),
    ],
)
def test_aarch64(isa, compiler, processor, words, tmp_path):
    need(ARM, compiler.split()[0], "qemu-aarch64")
    check = exported(isa, tmp_path)
    code = built(tmp_path, compiler, "LDFLAGS=-static")
    assert [word for word in words if word not in code] == []
    assert check("qemu-aarch64", "-cpu", processor) == (0, "")
    if isa == "neon-dot":
        status, message = check("qemu-aarch64", "-cpu", "cortex-a53")
        assert status == 2
        assert "built for dotprod" in message


@on_x86
@pytest.mark.slow
def test_a_saved_file_on_an_older_processor(tmp_path, monkeypatch):
    """The emulator shows Python an older processor than it shows the system and the compiler."""
    need("qemu-x86_64")
    if "avx2" not in host.features():
        pytest.skip("needs AVX2")
    case = layer((1, 29, 67, 45), ("uint8", "int8"), {"weights"})
    opsched.Module(case.inputs, [case.output]).compile().save(tmp_path / "saved")
    np.save(tmp_path / "x.npy", case.arrays[0])
    script = "import numpy as n, opsched; n.save('y.npy', opsched.load('saved')(n.load('x.npy')))"
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "built for avx, which this machine lacks" in result.stderr
    monkeypatch.setenv("CC", "cc -march=x86-64")
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "y.npy"), case.expected)
