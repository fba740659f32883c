"""Words that recur on chip are decoded once, and nothing else shows it."""

import random

import numpy as np
import pytest
from gemmini_kernels import dense
from streams import executable, random_bytes, random_stream

import opsched
from opsched import dsl
from opsched.sim import bursts
from opsched.sim.decoder import Decoder
from opsched.sim.machine import Machine
from opsched.vdevice import VPE, Field, Instruction, Memory, Operand, Unit, VDevice, Word


@pytest.mark.slow
def test_a_ragged_product_has_the_same_trace_from_fewer_decodings(monkeypatch):
    exe = dense(200, 72, 136, 2**-10).compile()
    rng = np.random.default_rng(0)
    inputs = [rng.integers(-99, 99, a.shape, a.dtype) for a in exe.program.code.entries[0].inputs]
    decoded, word = [], Decoder._word
    monkeypatch.setattr(Decoder, "_word", lambda *args: decoded.append(1) or word(*args))
    quick, count = exe.trace(*inputs), len(decoded)
    monkeypatch.setattr(bursts, "_SHORTEST", 10**9)
    plain = exe.trace(*inputs)
    assert len(decoded) - count == plain.words > 1.3 * count
    assert quick.listing() == plain.listing()
    total = inputs[0].astype("int64") @ inputs[1] + inputs[2]
    np.testing.assert_array_equal(quick.outputs["out"], np.clip(np.rint(total / 1024), 0, 127))


def test_a_bad_index_in_words_that_recur_names_its_own_word():
    source = dsl.placeholder((8,), "uint8", name="src")
    src, dram = Operand(source, "chip"), Operand(source)
    copy = Operand(dsl.compute((8,), lambda i: source[i], name="dst"), "chip")
    found = Operand(dsl.compute((8,), lambda i: source[source[i]], name="dst"), "chip")
    instructions = [
        Instruction(name, to, [of], encoding=[Word(n, [Field(to.address)], [Field(of.address)])])
        for n, (name, to, of) in enumerate([("fetch", copy, dram), ("look_up", found, src)])
    ]
    device = VDevice("tables", [VPE([Memory("chip", 0, 64)], [Unit("only")], instructions)])
    body = """for (int t = 0; t < 30; t++) {
    fetch(0, X), fetch(8, X + 8 * t);
    for (int n = 0; n < 20; n++) look_up(16, n == 7 ? 8 : 0);
  }
  opsched_fence();"""
    x = random_bytes(240) % 8
    x[24] = 9
    with pytest.raises(opsched.ShapeError, match=rf"instruction {3 * 22 + 2 + 7} \(look_up\).* 9,"):
        executable(body, device)(x)


@pytest.mark.slow
@pytest.mark.parametrize("results", [(0, 256, 512), (0, 8, 264)], ids=["apart", "overlapping"])
def test_words_that_recur_on_new_data_and_on_their_own_results(results, monkeypatch):
    rng, (body, size) = random.Random(0), random_stream(0, 150)
    lines = body.split("\n  ")
    turn = [line for line in lines[8:] if line.startswith(("gemm", "ve_"))]
    for _ in range(50):
        operands = (f"{name} + {8 * rng.randrange(99)}" for name in ("FEATURE", "WEIGHT"))
        turn.append(f"gemm(MID_A + {rng.choice(results)}, {', '.join(operands)}, 1, 1, 2);")
    turn.append("ve_add(OUT_A, MID_A, MID_B, 8);")
    # The second load leaves the same registers in each turn.
    fetch = "load(INPUT_A, X + 64 * t, 128), load(INPUT_B, X, 1), move(FEATURE, INPUT_A, 128);"
    loop = ["for (int t = 0; t < 12; t++) {", fetch, *turn, "}"]
    exe, x = (
        executable("\n".join([*lines[:8], *loop, *lines[-5:]]), output=size),
        random_bytes(8192),
    )
    repeated, repeat = [], Machine._repeat
    monkeypatch.setattr(Machine, "_repeat", lambda *args: repeated.append(1) or repeat(*args))
    quick = exe(x)
    monkeypatch.setattr(bursts, "_SHORTEST", 10**9)
    np.testing.assert_array_equal(quick, exe(x))
    assert len(repeated) == 11
