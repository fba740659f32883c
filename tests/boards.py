"""Modules on every kind of device, and the tools that build and run their exports."""

import os
import shutil
import subprocess
from functools import cache

import cim
import fpga_vit
import gemmini_kernels
import numpy as np
import pytest
from accelerated import integers, vector_module

import opsched
from opsched import dsl, vdevice
from opsched.cli.demo import quantized
from opsched.cli.demo.tiled import schedule_tiled
from opsched.vdevice import DRAM, VPE, Field, Instruction, Memory, Operand, Unit, VDevice, Word

CROSS, QEMU = "riscv64-linux-gnu-gcc", "qemu-riscv64"
RISC_V = (f"CC={CROSS}", "LDFLAGS=-static")
has_risc_v = pytest.mark.skipif(
    not (shutil.which(CROSS) and shutil.which(QEMU)), reason=f"needs {CROSS} and {QEMU}"
)

_RNG = np.random.default_rng(0)
LAYERS = [quantized.random_layer(_RNG, 64, 3, 16), quantized.random_layer(_RNG, 24, 1, 64)]
IMAGE = integers((9, 9, 16), "int8", -128, 128)


def network(**parameters):
    """Two convolutions, each an op-block with host work around its instructions."""
    image = dsl.placeholder(IMAGE.shape, "int8", name="image")
    first = quantized.convolution(image, LAYERS[0])
    second = quantized.product(dsl.stop_fusion(first.result), LAYERS[1])
    mod = opsched.Module([image], [second.result], target=vdevice.get("rocc8", **parameters))
    for product in (first, second):
        schedule_tiled(mod, product)
    if parameters.get("pes"):
        mod.get_op_schedule("main", second.sums).place(1)
    return mod, [IMAGE]


def network_result():
    return quantized.expected(quantized.expected(IMAGE, LAYERS[0]), LAYERS[1]).reshape(81, -1)


def vectors(rows=40):
    """No host work."""
    mod, _ = vector_module((rows, 32), lambda a, b: a * b, tile=16)
    return mod, [integers((40, 32)), integers((40, 32), high=99)]


def narrow(bits=32):
    """A device that doubles bytes, and has DRAM addresses of so many bits, in two parts."""

    def rowwise(name, funct, source, target, value):
        n = dsl.var("n", min=1, max=255)
        x = dsl.placeholder((n, 16), "int8", name="x")
        y = dsl.compute((n, 16), lambda i, j: value(x[i, j]), name="y")
        x, y = Operand(x, source, align=16), Operand(y, target, align=16)
        parts = lambda at: [Field(at // 16 % 16, 40, 4), Field(at // 16 // 16, 0, bits - 8)]
        word = Word(funct, parts(x.address), [*parts(y.address), Field(n, 56, 8)])
        return Instruction(name, y, [x], encoding=[word], family="any", cycles=n)

    instructions = [
        rowwise("load", 1, DRAM, "pad", lambda v: v),
        rowwise("store", 2, "pad", DRAM, lambda v: v + v),
    ]
    device = VDevice("narrow", [VPE([Memory("pad", 0, 4096, align=16)], [Unit("u")], instructions)])
    x = dsl.placeholder((40, 16), "int8", name="x")
    near = dsl.compute(x.shape, lambda i, j: x[i, j], name="near")
    y = dsl.compute(x.shape, lambda i, j: near[i, j] + near[i, j], name="y")
    mod = opsched.Module([x], [y], target=device)
    s = mod.get_op_schedule("main", y)
    outer, inner = s[y].split(s[y].op.axis[0], factor=12)
    s[y].pragma(inner, "any")
    s[near].set_scope("pad")
    s[near].compute_at(s[y], outer)
    s[near].pragma(s[near].op.axis[0], "any")
    return mod, [integers((40, 16), "int8")]


def _gemmini():
    inputs = [integers((40, 70), "int8"), integers((70, 50), "int8"), integers(50)]
    return gemmini_kernels.dense(40, 50, 70, 2**-9), inputs


def _cim():
    rng = np.random.default_rng(0)
    mod = cim.Perceptron.random(rng, "int8").module()
    return mod, [cim.random_values(rng, (3, cim.WIDTHS[0]), "int8")]


def _attention():
    rng = np.random.default_rng(0)
    mod, _ = fpga_vit.attention(fpga_vit.random_weights(rng, 2, 32), dsl.var("n", max=16))
    return mod, list(fpga_vit.quantize(fpga_vit.random_tokens(rng, 7, 64)))


CASES = {
    "network": network,
    "vectors": vectors,
    "tokens": lambda: network(sync="tokens"),
    "signals": lambda: network(sync="signals"),
    "fenced": lambda: network(fenced=True),
    "two vPEs": lambda: network(pes=2),
    "narrow": narrow,
    "gemmini": _gemmini,
    "cim": _cim,
    "fpga-vit": _attention,
}


@cache
def compiled(case):
    """An executable, inputs for it, and its outputs on the simulator."""
    mod, inputs = CASES[case]()
    exe = mod.compile()
    return exe, inputs, list(exe.trace(*inputs).outputs.values())


def make(folder, *settings):
    command = ["make", "-C", folder, "CFLAGS=-Wall -Wextra -Werror", *settings]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def launch(folder, *arguments, qemu=False, **environment):
    command = [*[QEMU] * qemu, "./run", *arguments]
    variables = os.environ | environment
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def run(folder, inputs, outputs=1, **options):
    """The outputs of a built project, or how it ended if it failed."""
    names = [f"{n}.npy" for n in range(len(inputs) + outputs)]
    for name, array in zip(names, inputs, strict=False):
        np.save(folder / name, array)
    ended = launch(folder, *names, **options)
    return ended if ended.returncode else [np.load(folder / name) for name in names[len(inputs) :]]


def faulty(folder, fault):
    """The setting that links the export's model, with a C statement before each word."""
    (folder / "faulty.c").write_text(f"""
#define opsched_rocc modelled
#include "device_model.c"
#undef opsched_rocc
void opsched_rocc(unsigned funct, uint64_t rs1, uint64_t rs2) {{
  static long words;
  const long word __attribute__((unused)) = words++;
  {fault}
  modelled(funct, rs1, rs2);
}}
""")
    return "ROCC_IMPL=faulty.c"
