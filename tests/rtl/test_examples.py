"""The Verilog in examples/rtl, in both simulators. A broken copy must fail."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from accelerated import gemm_data, gemm_module, integers
from quantizable import pictures, reference, residual_network
from streams import executable, random_bytes, random_stream

import opsched
from opsched import dsl, rtl, vdevice
from opsched.cli.demo.quantized import convolution, expected, random_layer
from opsched.cli.demo.tiled import schedule_tiled

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "rtl"
BUILDERS = {"iverilog": rtl.icarus, "verilator": rtl.verilator}


def built(program, *sources, **settings):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return BUILDERS[program](*sources, **settings)


def broken(program, folder, name, right, wrong, **settings):
    shutil.copytree(EXAMPLES, folder, dirs_exist_ok=True)
    text = (folder / name).read_text()
    assert text.count(right) == 1
    (folder / name).write_text(text.replace(right, wrong))
    return built(program, *folder.glob("*.v"), top="rocc8_bench", **settings)


@pytest.fixture(scope="module", params=BUILDERS)
def bench(request):
    return built(request.param, *EXAMPLES.glob("*.v"), top="rocc8_bench")


@pytest.fixture(scope="module")
def layer():
    """A quantized convolution, its input and its result."""
    weights, pixels = random_layer(np.random.default_rng(0), 10, 3, 5), integers((5, 6, 5), "int8")
    image = dsl.placeholder(pixels.shape, "int8", name="image")
    product = convolution(image, weights)
    mod = opsched.Module([image], [product.result], target=vdevice.get("rocc8", sync="tokens"))
    schedule_tiled(mod, product)
    return mod.compile(), pixels, expected(pixels, weights).reshape(30, 10)


def test_the_device(bench, layer):
    """One test, so that workers do not each build the bench."""
    for name, record in vdevice.get("rocc8").instructions.items():
        sizes = {var.name: 2 + n for n, var in enumerate(record.parameters)}
        bench.check(rtl.instruction("rocc8", name, sizes))

    exe, pixels, wanted = layer
    for units in (None, "ve"):
        result = exe.cosimulate(bench, pixels, units=units)
        np.testing.assert_array_equal(result.outputs["result"], wanted)
        assert (result.starts, "gemm" in result.counts) == (1, units is None)

    network, (sample,) = residual_network(), pictures(1)
    quantized = opsched.quantize(network, pictures(8), target="rocc8")
    result = quantized.compile().cosimulate(bench, sample["x"])
    np.testing.assert_array_equal(result.outputs["logits"], reference(quantized, sample))
    assert result.counts["gemm"]

    body, size = random_stream(0, 60)
    assert executable(body, output=size).cosimulate(bench, random_bytes(size)).counts["ve_add"]


@pytest.mark.parametrize(
    ("program", "name", "right", "wrong", "instruction", "tensor"),
    [
        ("iverilog", "gemm.v", "$signed(right[8*t+:8])", "right[8*t+:8]", "gemm", "sums"),
        ("verilator", "gemm.v", "t < 8", "t < 7", "gemm", "sums"),
        ("iverilog", "vector_unit.v", "p >>> q[4:0]", "'bx", "ve_shr", "shifted"),
    ],
)
def test_a_broken_copy_fails(program, name, right, wrong, instruction, tensor, layer, tmp_path):
    exe, pixels, _ = layer
    with pytest.raises(rtl.MismatchError) as caught:
        exe.cosimulate(broken(program, tmp_path, name, right, wrong), pixels)
    found = caught.value.difference
    first = next(entry for entry in exe.trace(pixels).instructions if entry.name == instruction)
    assert (found.number, found.tensor) == (first.number, tensor)
    assert (found.found is None) == (wrong == "'bx")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("while (busy) tick;", "forever tick;", "was stopped after"),
        ("reset = 0;", '$fatal(1, "no clock");', "(?s)exited with status.*no clock"),
        ("reset = 0;", 'reset = 0; $error("bad parity");', "(?s)reported an error.*bad parity"),
        ("reset = 0;", "$finish;", "did not write mid_a.out.hex"),
        ("reset = 0;", "reset = ;", r"(?s)could not build.*rocc8_bench.v:\d+"),
    ],
)
def test_a_broken_bench_fails(right, wrong, message, tmp_path):
    job, timeout = rtl.instruction("rocc8", "gemm"), 1 if "forever" in wrong else 120
    with pytest.raises(rtl.SimulatorError, match=message):
        broken("iverilog", tmp_path, "rocc8_bench.v", right, wrong, timeout=timeout).check(job)


@pytest.mark.parametrize("program", BUILDERS)
def test_a_unit_alone(program):
    files, (a, b, c) = rtl.Files("operand", word_bits=64), gemm_data(9, 8, 40)
    bench = built(program, EXAMPLES / "gemm_bench.v", EXAMPLES / "gemm.v", files=files)
    bench.check(rtl.instruction("rocc8", "gemm", {"m": 2, "n": 3, "k": 4}, files=files))
    result = gemm_module(9, 8, 40)[0].compile().cosimulate(bench, a, b, instructions="gemm")
    np.testing.assert_array_equal(result.outputs["C"], c)


def test_words_of_an_odd_width_pass_through_a_simulator(tmp_path):
    (tmp_path / "negate.v").write_text("""module negate;
      reg [12:0] words[0:40];
      initial begin
        $readmemh("in.hex", words);
        for (int n = 0; n < 40; n++) words[n] = -words[n];
        $writememh("out.hex", words);
      end
    endmodule""")
    values = integers(40, "int16", -4095, 4096)
    rtl.write_hex(tmp_path / "in.hex", values, 13)
    bench = built("iverilog", tmp_path / "negate.v")
    subprocess.run(bench.arguments, cwd=tmp_path, check=True)
    assert rtl.read_hex(tmp_path / "out.hex", "int16", 13).tolist() == [*(-values), None]


def test_the_manual(tmp_path, monkeypatch):
    if not shutil.which("iverilog"):
        pytest.skip("iverilog is not installed")
    shutil.copytree(EXAMPLES, tmp_path / "examples" / "rtl")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "rtl.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), variables := {})
    assert variables["result"].counts
