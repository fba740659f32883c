"""`check_device` passes sound descriptions, and each of its checks can fail."""

from dataclasses import replace

import pytest
from unusual_machines import operator_device, stationary_device

from opsched import ShapeError, dsl, vdevice
from opsched.sim import checking
from opsched.sim.checking import bench, check_device
from opsched.vdevice import (
    DRAM,
    VPE,
    Driver,
    Field,
    Instruction,
    Memory,
    Operand,
    Unit,
    VDevice,
    Word,
)


def rowwise(name, funct, source, target, value=lambda v: v, before=(), requires=lambda n: []):
    n = dsl.var("n", min=1, max=255)
    x = dsl.placeholder((n, 16), "int8", name="x")
    y = Operand(dsl.compute((n, 16), lambda i, j: value(x[i, j]), name="y"), target)
    x = Operand(x, source)
    word = Word(funct, [Field(x.address)], [Field(y.address, 0, 48), Field(n, 48, 8)])
    return Instruction(name, y, [x], encoding=[*before, word], requires=requires(n))


def machine(*extra, memories=("pad",)):
    pads = [Memory(name, 0x1000 * n, 4096) for n, name in enumerate(memories, 1)]
    moves = [rowwise("load", 1, DRAM, "pad"), rowwise("store", 2, "pad", DRAM)]
    return VDevice("toy", [VPE(pads, [Unit("core")], [*moves, *extra])])


def only_problem(device):
    report = check_device(device)
    assert not report
    (problem,) = report.problems
    assert str(problem).splitlines()[0] in str(report)
    return problem


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("cpu", "virtual", "rocc8") else pytest.mark.slow)
        for name in vdevice.names()
    ],
)
def test_presets_pass(name):
    assert check_device(name).problems == []


def test_unusual_machines_pass():
    assert check_device(stationary_device())
    report = check_device(operator_device())
    assert report
    assert report.cases["drivers"] >= 6


def test_cases_reach_the_ends_of_parameters_and_addresses(monkeypatch):
    seen = []
    monkeypatch.setattr(checking, "try_encoding", lambda _, case: seen.append(case))
    assert check_device(machine())
    loads = {(*c.addresses, *c.arguments) for c in seen if c.instruction.name == "load"}
    assert {(0x1000, 0, 1), (0x1FF0, 2**48 - 16, 1), (0x1010, 2**48 - 4080, 255)} <= loads


def test_memories_with_no_way_in_or_out():
    extra = rowwise("into", 3, "pad", "sink"), rowwise("from", 4, "spring", "pad")
    report = check_device(machine(*extra, memories=("pad", "sink", "spring")))
    assert [(p.check, str(p)) for p in report.problems] == [
        ("memories", "sink: no chain of instructions takes its data to a result in DRAM"),
        ("memories", "spring: no chain of instructions brings data to it from DRAM"),
    ]


def test_every_kind_of_vpe_is_checked():
    vpes = [*machine().vpes, *machine(memories=("pad", "spare")).vpes]
    assert {p.subject for p in check_device(VDevice("pair", vpes)).problems} == {"spare"}


def test_conditions_that_nothing_meets():
    problem = only_problem(machine(rowwise("never", 3, "pad", "pad", requires=lambda n: [n > 200])))
    assert "found no parameters that meet its requires and fit pad" in problem.message


@pytest.mark.parametrize("other", ["b", None])
def test_two_registers_whose_words_look_alike_are_refused(other):
    def setting(*fields):
        first = rowwise("first", 3, "pad", "pad", before=[Word(9, register="a")])
        before = [Word(9, fields, register=other)]
        return machine(first, rowwise("second", 4, "pad", "pad", before=before))

    with pytest.raises(ShapeError, match=f"register='a' may look like .* register={other!r}"):
        setting()
    assert check_device(setting(Field(1)))


def altered(monkeypatch, generator, old, new):
    original = getattr(bench, generator)

    def generate(*args):
        before, found, after = original(*args).rpartition(old)
        assert found
        return before + new + after

    monkeypatch.setattr(bench, generator, generate)


def test_a_c_driver_that_drops_high_bits_of_an_address(monkeypatch):
    altered(monkeypatch, "driver", "| y)", "| (y & 0x7fffffffffff))")
    problem = only_problem(machine())
    assert (problem.check, problem.subject) == ("encodings", "store")
    assert "decoded with y=0x7ffffffffff0" in problem.message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" ^ ", " | ", "by NumPy, and"),
        ("opsched_waiting_count = 0;", "opsched_memory0[0]++;", "outside its results, at 0x1000"),
        ("if (opsched_execute2(word)) return 1;", "", "the C model refuses the word 0x3"),
    ],
)
def test_an_altered_c_model(old, new, message, monkeypatch):
    altered(monkeypatch, "device_model", old, new)
    problem = only_problem(machine(rowwise("flip", 3, "pad", "pad", lambda v: v ^ 5)))
    assert (problem.check, problem.subject) == ("values", "flip")
    assert message in problem.message


def test_float_sums_and_library_functions_may_round_differently():
    n = dsl.var("n", min=1, max=500)
    x, k = dsl.placeholder((n,), "float32", name="x"), dsl.reduce_axis((0, n), name="k")
    total = dsl.compute((1,), lambda _: dsl.sum(dsl.exp(x[k] / 9), axis=k), name="total")
    assert check_device(machine(Instruction("total", total, [x], overwrites=True)))


def driven(function):
    (vpe,) = operator_device().vpes
    unit, whole = vpe.instructions
    whole = replace(whole, encoding=Driver(lambda d, **values: function(d, unit, **values)))
    return VDevice("driven", [replace(vpe, instructions=[unit, whole])])


def one_at_a_time(d, unit, q, scale, x, tokens, room, row=6, last=0, most=10**9):
    for t in d.range(dsl.min(tokens - last, most)):
        d.issue(unit, q=q + 4 * t, scale=scale + 4 * t, x=x + row * t, tokens=1, room=room)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"row": 5}, "by what it issues"),
        ({"most": 128}, "by what it issues"),
        ({"last": 1}, "by what it issues"),
        ({"row": 10**6}, "in none of the program's arrays"),
        ({"rows": 6}, "its driver raises TypeError"),
    ],
)
def test_a_wrong_driver(mistake, message):
    problem = only_problem(
        driven(lambda *args, **values: one_at_a_time(*args, **values, **mistake))
    )
    assert (problem.check, problem.subject) == ("drivers", "quantize")
    assert message in problem.message


@pytest.mark.slow
def test_a_driver_that_needs_constants_is_tried_with_them():
    def constant(d, unit, tokens, **values):
        one_at_a_time(d, unit, tokens=int(tokens), **values)

    assert check_device(driven(constant)).problems == []
