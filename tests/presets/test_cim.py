"""The cim preset: a perceptron whose pinned weights are written once, and `pin` itself."""

import subprocess

import numpy as np
import pytest
from cim import INPUTS, WIDTHS, Perceptron, random_values, run, weight_writes

import opsched
from opsched import dsl, vdevice
from opsched.sim.checking import check_device


@pytest.fixture(scope="module", params=["int8", "float16"])
def case(request):
    """The network, its inputs, NumPy's outputs, and the executable with pinned weights."""
    rng = np.random.default_rng(1)
    net = Perceptron.random(rng, request.param)
    x = random_values(rng, (INPUTS, WIDTHS[0]), request.param)
    return net, x, net.with_numpy(x), net.module().compile()


def test_the_reference_equals_numpy(case):
    net, x, wanted, _ = case
    assert dsl.evaluate(net.define()[1], {"x": x}).tobytes() == wanted.tobytes()
    assert len(np.unique(wanted)) > 100


@pytest.mark.parametrize("calls", [1, INPUTS])
def test_pinned_weights_are_written_once(case, calls):
    net, x, wanted, exe = case
    y, traces = run(exe, x, calls)
    assert y.tobytes() == wanted.tobytes()
    assert weight_writes(traces) == [1, 1]
    # So the hidden layer never goes through DRAM.
    constants = sum(array.nbytes for layer in net.layers for array in layer)
    assert sum(trace.dram_bytes for trace in traces) == x.nbytes + y.nbytes + constants
    assert sum(trace.host_elements for trace in traces) == 0


def test_weights_that_are_not_pinned_are_written_for_each_tile(case):
    net, x, wanted, exe = case
    y, (loose,) = run(net.module(pinned=False).compile(), x, 1)
    _, (pinned,) = run(exe, x, 1)
    assert y.tobytes() == wanted.tobytes()
    assert weight_writes([loose]) == [10, 10]
    assert loose.cycles > 5 * pinned.cycles
    assert loose.energy_pj > 5 * pinned.energy_pj


def test_the_arrays_work_at_the_same_time(case):
    _, x, _, exe = case
    exe(x)
    entries = exe.trace(x).instructions
    first, second = ([e for e in entries if e.unit == f"array_{n}"] for n in range(2))
    assert any(a.start < b.end and b.start < a.end for a in first for b in second)


def test_a_loaded_executable_writes_them_once_too(case, tmp_path):
    _, x, wanted, exe = case
    exe.save(tmp_path / "net")
    y, traces = run(opsched.load(tmp_path / "net"), x, INPUTS)
    assert y.tobytes() == wanted.tobytes()
    assert weight_writes(traces) == [1, 1]


COUNTING = r"""
#define opsched_rocc modelled_rocc
#include "device_model.c"
#undef opsched_rocc
void opsched_rocc(unsigned funct, uint64_t rs1, uint64_t rs2) {
  if (funct == 7) puts("array written");
  modelled_rocc(funct, rs1, rs2);
}
"""


def test_the_export_writes_them_once_too(case, tmp_path):
    _, x, wanted, exe = case
    exe.export(tmp_path)
    (tmp_path / "counting.c").write_text(COUNTING)
    np.save(tmp_path / "x.npy", x)
    subprocess.run(["make", "-s", "ROCC_IMPL=counting.c"], cwd=tmp_path, check=True)
    command = ["./run", "--repeat", str(INPUTS), "x.npy", "y.npy"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).count("array written") == 2
    assert np.load(tmp_path / "y.npy").tobytes() == wanted.tobytes()


def test_layers_larger_than_one_product_on_a_changed_machine(case):
    net, x, wanted, _ = case
    target = vdevice.get("cim", arrays=2, rows=96, columns=1024, lanes=16)
    assert net.module(target=target).compile()(x[:23]).tobytes() == wanted[:23].tobytes()


@pytest.mark.slow
def test_a_changed_description_passes_its_check():
    assert check_device(vdevice.get("cim", arrays=2, l2_bytes=65_536)).problems == []


def weights_stage(shape, dtype="int8", target="cim"):
    w = dsl.placeholder(shape, dtype, name="w")
    copy = dsl.compute(shape, lambda *i: w[i], name="copy")
    out = dsl.compute(shape, lambda *i: copy[i], name="out")
    return opsched.Module([w], [out], target=target).get_op_schedule("main", "copy")["copy"]


@pytest.mark.parametrize(
    ("stage", "array", "message"),
    [
        (((8, 8),), 4, "cim has no array 4\n  try: an integer from 0 to 3"),
        (((8, 8),), -1, "cim has no array -1"),
        (((8, 8),), "0", "cim has no array '0'"),
        (((257, 256),), 0, "it needs 65,792 bytes, and array_0 has 65,536"),
        (((256, 129), "float16"), 1, "it needs 66,048 bytes"),
        (((dsl.var("n"), 8),), 0, "its size has no bound"),
        (((),), 0, "and this is a scalar"),
        (((8, 8), "int32"), 0, "int8 or float16 weights, and this is int32"),
        (((8, 8), "int8", "rocc8"), 0, "it is a primitive of cim, and this module is for rocc8"),
    ],
)
def test_pin_refuses(stage, array, message):
    handle = weights_stage(*stage)
    with pytest.raises(opsched.ScheduleError, match=r"cannot pin.*\(test_cim.py:\d+\)") as caught:
        handle.pin(array)
    assert message in str(caught.value)
    assert "pin" not in handle.schedule.script()


def test_pin_takes_a_numpy_integer_and_is_one_step():
    stage = weights_stage((256, 256))
    stage.pin(np.int64(3))
    assert stage.schedule.script().splitlines()[-1] == 's["copy"].pin(3)'


@pytest.mark.parametrize("parameters", [{"arrays": 0}, {"arrays": 17}, {"write_pj": -1}])
def test_parameters_out_of_range(parameters):
    with pytest.raises(opsched.ShapeError, match=f"cim needs {next(iter(parameters))} from"):
        vdevice.get("cim", **parameters)
