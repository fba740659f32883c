"""Records refuse a machine that cannot work, and devices are found by name."""

from dataclasses import replace

import pytest
from npu import npu

from opsched import dsl, vdevice
from opsched.errors import Error, ShapeError
from opsched.vdevice import (
    VPE,
    Field,
    Instruction,
    Memory,
    Operand,
    Unit,
    VDevice,
    Word,
    registry,
)

PAD = Memory("pad", 0x1000, 256)
MM_ACC = npu().instructions["mm_acc"]


def fill(words=None, *, name="fill", memory="pad", most=255, **options):
    n = dsl.var("n", min=1, max=most)
    result = Operand(dsl.compute((n,), lambda i: dsl.const(0, "int8"), name="d"), memory)
    words = words or (lambda d, n: [Word(1, [Field(d)], [Field(n, 0, 8)])])
    return Instruction(name, result, encoding=words(result.address, n), **options)


def vpe(*instructions, memories=(PAD,)):
    return VPE(memories, [Unit("alu")], instructions)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: vpe(fill(unit="dma")), "runs on 'dma', but the units are alu"),
        (
            lambda: vpe(fill(memory="acc")),
            "lies in 'acc', but the memories are vdevice.DRAM .*, pad",
        ),
        (
            lambda: vpe(fill(reset="fill")),
            "the reset of .* must be of type Instruction",
        ),
        (lambda: replace(MM_ACC, reset=MM_ACC), "its reset, mm_acc, adds to the result too"),
        (lambda: replace(vpe(), host={}), "host of a vPE must be of type HostCosts"),
        (lambda: vpe([fill()]), r"a list of Instruction, but item 0 is \[Instruction"),
        (lambda: vpe(fill(), fill()), "2 instructions are named 'fill'"),
        (lambda: vpe(fill(), fill(name="other")), "fill and other may have the same words"),
        (lambda: vpe(memories=[PAD, PAD]), "2 memories are named 'pad'"),
        (lambda: vpe(memories=[PAD, Memory("b", 0x10FF, 8)]), "pad and b overlap at 0x10ff"),
        (lambda: vpe(fill(most=256)), "n runs from 1 to 256, which does not fit a field of 8 bits"),
        (lambda: vpe(fill(lambda d, n: [Word(1, [Field(d)])])), "n cannot be decoded"),
        (lambda: vpe(fill(lambda d, n: [Word(1, [Field(d % 16)], [Field(n)])])), "d cannot be"),
        (lambda: fill(lambda d, n: [Word(1, [Field(d), Field(n, 8, 8)])]), "overlap at bit 8"),
        (lambda: fill(lambda d, n: [Word(1, [Field(d)], register="r")]), "its last word"),
        (lambda: fill(lambda d, n: [Word(1, [Field(dsl.var("m"))])]), "may use only its"),
        (lambda: fill(cycles=dsl.var("m")), "m may use only its parameters"),
        (lambda: fill(cycles=1.5), "the cycles of instruction fill must be an integer"),
        (lambda: fill(routes=[("pad", "pad")]), "the route"),
        (lambda: Field(4, 0, 2), "4 does not fit a field of 2 bits"),
        (lambda: Field(0, 60, 8), "must be an integer from 1 to 4"),
        (lambda: Word(128), "a funct must be an integer from 0 to 127"),
        (lambda: Memory("global", 0, 8), "a scope of the host"),
        (lambda: Memory("m", 4, 8, align=8), "must start on a multiple of 8"),
        (lambda: Unit("u", queue=0), "the queue of unit u"),
        (lambda: VPE(), "at least one unit"),
        (lambda: VDevice("d", vpe()), "must be a list of VPE, not one alone"),
    ],
)
def test_bad_records(make, message):
    with pytest.raises(ShapeError, match=message):
        make()


def test_the_range_of_an_address_tells_instructions_apart():
    other = Memory("other", 0x2000, 256)
    assert len(vpe(fill(), fill(name="b", memory="other"), memories=[PAD, other]).instructions) == 2


def test_presets_take_parameters():
    device = vdevice.get("rocc8", pes=4, fenced=True, array=16, mid_bytes=1 << 17)
    assert len(device.vpes) == device.parameters["pes"] == 4
    assert device.parameters["lanes"] == 32
    assert device.memories["feature"].size == 144 * 256
    assert device.memories["mid_b"].address == device.memories["mid_a"].end
    assert device.instructions["gemm"].operands[0].tensor.shape[2:] == (16, 16)
    assert vdevice.resolve("rocc8") is vdevice.get("rocc8")
    assert vdevice.resolve(device) is device
    assert vdevice.get("virtual").unconstrained


def test_the_cpu_is_read_from_the_machine():
    device = vdevice.get("cpu")
    assert not device.is_accelerator
    assert device.processor.vector_bytes in (16, 32, 64)
    assert device.processor.caches[0] >= 4096
    changed = vdevice.get("cpu", vector_bytes=8, caches=[1024]).processor
    assert (changed.vector_bytes, changed.caches) == (8, (1024,))


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("rocc9", {}, "no device named 'rocc9'; the devices are .*cpu, .*rocc8"),
        ("rocc8", {"pe": 4}, "'pe'; its parameters are array, lanes"),
        ("rocc8", {"pes": "4"}, "pes must be an integer"),
        ("rocc8", {"pes": 0}, "at least 1"),
        ("rocc8", {"array": 6}, "multiple of 4"),
        ("rocc8", {"mid_bytes": 1 << 20}, "does not fit a field of 20 bits"),
        ("cpu", {"vector_bytes": 24}, "power of two"),
    ],
)
def test_bad_names_and_parameters(name, parameters, message):
    with pytest.raises(Error, match=message):
        vdevice.get(name, **parameters)


def test_register(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    factory = lambda size=64: VDevice("mine", [vpe(memories=[Memory("pad", 0, size)])])
    vdevice.register("mine", factory)
    assert "mine" in vdevice.names()
    assert vdevice.get("mine", size=8).memories["pad"].size == 8
    vdevice.register("mine", lambda: 3)
    with pytest.raises(Error, match="must return a VDevice"):
        vdevice.get("mine")
