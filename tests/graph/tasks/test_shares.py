"""Devices whose vPEs differ."""

from dataclasses import replace

import numpy as np
import pytest
from spread import check_export, checked_trace, layer, network

import opsched
from opsched import dsl, vdevice


def vpe(name="rocc8", **parameters):
    return vdevice.get(name, **parameters).vpes[0]


def device(*vpes):
    return replace(vdevice.get("rocc8", pes=len(vpes)), name="mixed", vpes=vpes)


def changed(**fields):
    first = vpe()
    return device(first, replace(first, **fields))


def product(side=8, channels=16):
    x = dsl.placeholder((1, channels, side, side), "int8", name="x")
    return x, layer(x, channels, 3, "y")


def test_each_core_gets_work_by_its_speed():
    x = dsl.placeholder((900,), "int8", name="x")
    y = dsl.compute(x.shape, lambda i: x[i] // 3, name="y")
    target = changed(host=vdevice.HostCosts(element_cycles=7, element_pj=3))
    mod = opsched.Module([x], [y], target=target)
    assert checked_trace(mod.compile(), x, y).cycles == 700 * 2 == 200 * 7
    mod.get_op_schedule("main", "y").place(1)
    trace = checked_trace(mod.compile(), x, y)
    assert (trace.cycles, trace.device_cycles, trace.energy_pj) == (6300, 0, 2700)


def test_a_vpe_with_no_matrix_unit_gets_only_host_work():
    first = vpe()
    kept = [item for item in first.instructions if item.unit != "gemm"]
    x, y = product(6)
    target = device(first, replace(first, instructions=kept))
    mod = opsched.Module([x], [y], target=target, fuse=True)
    trace = checked_trace(mod.compile(), x, y)
    assert [busy["gemm"] > 0 for busy in trace.busy_by_vpe.values()] == [True, False]
    mod.get_op_schedule("main", "y").place(1)
    with pytest.raises(opsched.ScheduleError, match="(?s)y on vPE 1.*its vPE lacks gemm"):
        mod.compile()


@pytest.mark.slow
def test_arrays_of_two_sizes_share_one_product(tmp_path):
    x, y = product(16, 64)
    small, large = vpe(array=4), vpe(array=8)
    mod = opsched.Module([x], [y], target=device(small, large), fuse=True)
    mod.compile().save(tmp_path / "saved")
    trace = checked_trace(opsched.load(tmp_path / "saved"), x, y)
    assert all(busy["gemm"] for busy in trace.busy_by_vpe.values())
    assert trace.cycles < mod.retarget(device(large)).estimate().cycles
    assert trace.cycles == mod.estimate().cycles


@pytest.mark.slow
@pytest.mark.parametrize(
    ("others", "spread", "batch"),
    [
        ([{"name": "gemmini"}], "tiles", 1),
        ([{"sync": "tokens", "input_bytes": 2048}, {"lanes": 16}], "barriers", 1),
        ([{"array": 16}], "pipeline", 3),
    ],
)
def test_each_kind_runs_its_own_kernels(others, spread, batch, tmp_path):
    x, y = network(batch, 10)
    target = device(vpe(), *(vpe(**own) for own in others))
    exe = opsched.Module([x], [y], target=target, fuse=True).compile(spread=spread)
    trace = checked_trace(exe, x, y)
    for n, busy in trace.busy_by_vpe.items():
        assert list(busy) == [unit.name for unit in target.vpes[n].units]
        assert any(busy.values())
    assert len(trace.busy_by_vpe) == len(target.vpes)
    assert "vpe1." in trace.timeline()._repr_svg_()
    check_export(exe, x, y, tmp_path, on_threads=spread == "tiles")
    with pytest.raises(opsched.UnsupportedError, match="differs from vPE 0"):
        exe.rtl_jobs(np.zeros(x.shape, "int8"))


def copied(target, size, scope, *, first):
    x = dsl.placeholder((size,), "int8", name="x")
    y = dsl.compute(x.shape, lambda i: x[i], name="y")
    mod = opsched.Module([x], [y], target=target)
    s = mod.get_op_schedule("main", "y")
    if first:
        s.place(1)
    s.cache_read(x, scope, [y])
    for stage in s.stages:
        stage.pragma(stage.op.axis[0], "dma_copy")
    s.place(1)
    return mod, x, y


@pytest.mark.parametrize("first", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_steps_mean_the_memories_and_instructions_of_their_vpe(first):
    target = device(vpe(), vpe(mid_bytes=1 << 17))
    mod, x, y = copied(target, 1 << 17, "mid_a", first=first)
    assert list(checked_trace(mod.compile(), x, y).busy_by_vpe) == [1]


def test_a_block_that_does_not_suit_its_vpe_is_refused():
    mod, _, _ = copied(device(vpe(), vpe(mid_bytes=1024)), 2048, "mid_a", first=False)
    with pytest.raises(opsched.ScheduleError, match="(?s)mid_a.*1,024"):
        mod.compile()
    with pytest.raises(opsched.ScheduleError, match="vPE 1 of mixed lacks the memory mid_a"):
        copied(device(vpe(), vpe("gemmini")), 64, "mid_a", first=False)
    with pytest.raises(opsched.ScheduleError, match="vPE 1 of mixed lacks dma_copy"):
        copied(changed(instructions=[]), 64, "mid_a", first=False)

    x, y = product()
    mod = opsched.Module([x], [y], target=device(vpe(), vpe(mid_bytes=64)), fuse=True)
    mod.get_op_schedule("main", "y").place(1)
    with pytest.raises(opsched.ScheduleError, match="(?s)y on vPE 1.*no tile of it fits"):
        mod.compile()
