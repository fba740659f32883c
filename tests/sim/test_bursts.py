"""Words that recur on chip are decoded once, and nothing else shows it."""

import numpy as np
import pytest
from gemmini_kernels import dense
from streams import executable, random_bytes

import opsched
from opsched import dsl
from opsched.sim import bursts
from opsched.sim.decoder import Decoder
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
