"""Functions that are cut into tasks and shared out among vPEs."""

import re
import subprocess
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
from spread import check_export, checked_trace, layer, network, on

import opsched
from opsched import dsl, ops, vdevice
from opsched.api.executable import Executable


@cache
def compiled(pes, spread):
    x, y = network()
    return on(pes, x, y).compile(spread=spread), x, y


def test_four_vpes_share_a_chain_of_layers():
    one, four = (checked_trace(*compiled(pes, "tiles")) for pes in (1, 4))
    assert one.cycles > 3.2 * four.cycles
    assert {block.vpe for block in four.blocks if block.name == "b"} == {0, 1, 2, 3}
    assert four.host_elements == one.host_elements


@pytest.mark.slow
def test_finer_tasks_do_not_load_a_held_operand_over_and_over():
    x = dsl.placeholder((1, 528, 13, 13), "int8", name="x")
    y = layer(x, 256, 1, "y")
    mod = on(16, x, y)
    fine, coarse = checked_trace(mod.compile(), x, y), mod.estimate(spread="barriers")
    assert fine.dram_bytes < 1.15 * coarse.dram_bytes


def chain_of_rows():
    x = dsl.placeholder((256, 8), "int8", name="x")
    p = dsl.stop_fusion(dsl.compute(x.shape, lambda i, j: x[i, j] // 3, name="p"))
    y = dsl.compute(x.shape, lambda i, j: p[i, j] - p[dsl.max(i - 1, 0), j], name="y")
    return x, y


def test_a_task_waits_only_for_the_tiles_that_it_reads():
    x, y = chain_of_rows()
    mod = opsched.Module([x], [y], target=vdevice.get("rocc8", pes=4))
    mod.get_op_schedule("main", "y").place("host")
    exe = mod.compile()
    checked_trace(exe, x, y)
    # Each quarter of y needs its own quarter of p, and one row of the quarter above.
    awaited = re.findall(r"opsched_await\(call, signals, (\d)", exe.source)
    assert awaited == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("spread", "line"),
    [("tiles", r"opsched_await\(call, signals, \d"), ("barriers", r"if \(opsched_barrier")],
)
@pytest.mark.slow
def test_leaving_out_a_wait_is_a_race(spread, line):
    exe, x, y = compiled(4, spread)
    checked_trace(exe, x, y)
    code = exe.program.code
    sources = {name: re.sub(rf".*{line}.*\n", "", c, count=1) for name, c in code.sources.items()}
    broken = Executable(replace(exe.program, code=msgspec.structs.replace(code, sources=sources)))
    with pytest.raises(opsched.Error, match="race between vPE"):
        checked_trace(broken, x, y)


def test_a_barrier_takes_50_cycles_after_the_slowest():
    blocks = checked_trace(*compiled(4, "barriers")).blocks
    second = next(n for n, block in enumerate(blocks) if n and block.vpe == 0)
    assert blocks[second].start == max(b.start + b.cycles for b in blocks[:second]) + 50


def test_branches_run_side_by_side():
    x = dsl.placeholder((1, 16, 6, 6), "int8", name="x")
    left, right = layer(x, 16, 3, "left"), layer(x, 16, 3, "right")
    mod = opsched.Module([x], [left, right], target=vdevice.get("rocc8", pes=2), fuse=True)
    blocks = mod.compile(spread="blocks").trace(np.ones(x.shape, "int8")).blocks
    starts = {block.name: (block.vpe, block.start) for block in blocks}
    assert starts["left"][0] != starts["right"][0]
    assert abs(starts["left"][1] - starts["right"][1]) < 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pes", "batch", "side", "parameters"),
    [
        (3, 1, 9, {}),
        (16, 1, 11, {}),
        (4, 2, 7, {}),
        (4, dsl.var("batch"), 10, {}),
        (4, 1, 10, {"sync": "tokens"}),
        (4, 1, 10, {"device": "gemmini"}),
    ],
)
def test_uneven_cuts_and_other_devices(pes, batch, side, parameters):
    x, y = network(batch, side)
    assert len(checked_trace(on(pes, x, y, **parameters).compile(), x, y).busy_by_vpe) == pes


def test_placing_on_several_vpes_is_shown_replayed_and_obeyed():
    x, y = network(side=8)
    mod, fresh = on(4, x, y), on(4, x, y)
    s = mod.get_op_schedule("main", "b")
    s.place([1, 3])
    s.auto()
    mod.get_op_schedule("main", "y").place(2)
    exec(mod.script(), {"mod": fresh, "dsl": dsl, "opsched": opsched})
    assert [block.where for block in fresh.blocks()] == ["vPEs 0-3", "vPEs 1, 3", "vPE 2"]
    assert "vPEs 1, 3" in fresh.summary()
    blocks = checked_trace(fresh.compile(), x, y).blocks
    assert {block.vpe for block in blocks if block.name == "b"} == {1, 3}
    assert [block.vpe for block in blocks if block.name == "y"] == [2]


def test_plans_that_cannot_run_are_refused():
    mod = on(2, *network())
    with pytest.raises(opsched.ScheduleError, match="spread is one of"):
        mod.compile(spread="rows")
    with pytest.raises(opsched.ScheduleError, match="cannot run main as a pipeline"):
        mod.compile(spread="pipeline")
    with pytest.raises(opsched.ScheduleError, match="no vPE 2"):
        mod.get_op_schedule("main", "a").place(range(3))


@pytest.mark.parametrize("spread", ["tiles", pytest.param("barriers", marks=pytest.mark.slow)])
def test_the_export_runs_the_plan_on_threads(spread, tmp_path):
    check_export(*compiled(4, spread), tmp_path, on_threads=True)


def test_branches_share_one_copy_of_their_input():
    x = dsl.placeholder((1, 16, 8, 8), "int8", name="x")
    left, right = layer(x, 8, 1, "left"), layer(x, 16, 1, "right")
    y = dsl.compute(left.shape, lambda *i: dsl.stop_fusion(left)[i] ^ dsl.stop_fusion(right)[i])
    mod = on(2, x, y)
    assert sum(name.endswith(".left") for block in mod.blocks() for name in block.symids) == 1
    checked_trace(mod.compile(), x, y)


def beside_a_pooling(side=12):
    """A product and some host work that need nothing of each other."""
    x = dsl.placeholder((1, 32, side, side), "int8", name="x")
    left, right = layer(x, 32, 5, "left"), ops.max_pool(x, 3, 1, padding=1, name="right")
    return x, dsl.compute(x.shape, lambda *i: left[i] ^ dsl.stop_fusion(right)[i], name="y")


def test_a_core_computes_while_its_units_do():
    x, y = beside_a_pooling()
    mod = on(2, x, y)
    trace, baseline = checked_trace(mod.compile(), x, y), mod.estimate(spread="barriers")
    assert trace.host_elements == baseline.host_elements
    # With no overlap, each of the two vPEs would need its share of both.
    assert trace.cycles < (2 * trace.host_elements + trace.busy["gemm"]) / 2 < baseline.cycles


@pytest.mark.slow
@pytest.mark.parametrize("parameters", [{}, {"sync": "tokens"}, {"device": "gemmini"}])
def test_riders_in_an_export(parameters, tmp_path):
    x, y = beside_a_pooling()
    exe = on(2, x, y, **parameters).compile()
    assert "opsched_finish(call, &" in exe.source
    checked_trace(exe, x, y)
    check_export(exe, x, y, tmp_path, on_threads=True)


@pytest.mark.parametrize(
    ("along", "axis"),
    [
        ("rows", 2),
        pytest.param("batch", 0, marks=pytest.mark.slow),
        pytest.param("channels", 1, marks=pytest.mark.slow),
    ],
)
def test_the_user_chooses_how_tasks_divide_a_block(along, axis):
    x = dsl.placeholder((2, 16, 8, 8), "int8", name="x")
    y = ops.max_pool(layer(x, 16, 1, "a"), 3, 1, padding=1, name="y")
    mod, fresh = on(2, x, y), on(2, x, y)
    for name in "ay":
        mod.get_op_schedule("main", name).place([0, 1], along=along)
    exec(mod.script(), {"mod": fresh})
    exe = fresh.compile()
    checked_trace(exe, x, y)
    boxes = {use.box for use in exe.program.code.uses if use.array == "y"}
    assert [n for n in range(4) if len({box[n] for box in boxes}) > 1] == [axis]
    # The product's result has the dimensions batch, rows, columns and those of a block.
    boxes = {use.box for use in exe.program.code.uses if use.array == "a" and use.writes}
    cut = [len({box[n] for box in boxes}) > 1 for n in range(3)]
    assert cut == [along == own for own in ("batch", "rows", "channels")]


def test_directions_that_are_refused():
    mod = on(2, *network())
    s = mod.get_op_schedule("main", "y")
    with pytest.raises(opsched.ScheduleError, match="cannot be cut along 'depth'"):
        s.place([0, 1], along="depth")
    with pytest.raises(opsched.ScheduleError, match="1 is one place"):
        s.place(1, along="rows")
    s.place([0, 1], along="batch")
    with pytest.raises(opsched.ScheduleError, match="no outer loop .* runs along its batch"):
        mod.compile()


def test_the_tree_and_the_summary_show_where_tasks_run():
    x = dsl.placeholder((1, 16, 6, 6), "int8", name="x")
    ends = [ops.max_pool(x, n, 1, name=name) for n, name in ((3, "left"), (2, "right"))]
    mod = opsched.Module([x], ends, target=vdevice.get("rocc8", pes=2), fuse=True)
    for spread in ("blocks", "tiles"):
        rows = mod.summary(spread=spread).splitlines()[-2:]
        picture = mod.show_schedule_tree(spread=spread).source
        tasks = mod.estimate(spread=spread).blocks
        for row, name in zip(rows, ("left", "right"), strict=True):
            vpes = {task.vpe for task in tasks if task.name == name}
            where = f"vPE {min(vpes)}" if len(vpes) == 1 else "vPEs 0-1"
            assert len(vpes) == 1 + (spread == "tiles")
            assert where in row
            assert where in picture


@pytest.mark.slow
def test_spread_tasks_are_checked_and_compared_but_not_streamed(tmp_path):
    x, y = beside_a_pooling()
    mod, data = on(2, x, y), np.random.default_rng(2).integers(-128, 128, x.shape, np.int8)
    count = len(mod.blocks())
    assert mod.check(data, spread="tiles").verdict.startswith(f"{count} of {count} op-blocks")
    exe = mod.compile()
    exe.export(tmp_path)
    np.save(tmp_path / "x.npy", data)
    subprocess.run(["make", "-s", "DEBUG=1", "CFLAGS=-O0"], cwd=tmp_path, check=True)
    subprocess.run(["./run", "x.npy", "y.npy"], cwd=tmp_path, check=True, timeout=60)
    assert exe.compare(tmp_path / "opsched-debug")
    with pytest.raises(opsched.UnsupportedError, match=r"(?s)several vPEs.*spread=None"):
        exe.save_stream(tmp_path / "stream", data)
