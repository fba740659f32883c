"""A loop whose iterations go to equal units."""

import numpy as np
import pytest
from accelerated import integers

import opsched
from opsched import dsl, vdevice
from opsched.vdevice.twins import twins_of


def scheduled(rows, columns, depth, *, along=1, parts=4, target="cim", outside=(), ahead=False):
    """Tiles of 8 by 16, and steps of 32, with `parts` tiles side by side along an axis."""
    x, weights = (
        dsl.placeholder((rows, depth), "int8", name="x"),
        integers((depth, columns), "int8"),
    )
    w, k = dsl.constant(weights, name="w"), dsl.reduce_axis((0, depth), name="k")
    term = lambda i, j: dsl.sum(x[i, k].astype("int32") * w[k, j], axis=k)
    y = dsl.compute((rows, columns), term, name="y")
    mod = opsched.Module([x], [y], target=target)
    s = mod.get_op_schedule("main", y)
    y_l2 = s.cache_write(y, "l2")
    sums = s.cache_write(y_l2, "l1_0")
    x_l2 = s.cache_read(x, "l2", [sums])
    copies = {"l2": x_l2, "l1": s.cache_read(x_l2, "l1_0", [sums])}
    copies["cells"] = s.cache_read(w, "array_0", [sums])
    *outer, i, j = s[y].tile(*s[y].op.axis, 8, 16)
    outer[along], unit = s[y].split(outer[along], factor=parts)
    s[y].reorder(unit, *outer, i, j)
    s[y].distribute(unit)
    s[y].pragma(i, "dma_copy")
    step, inner = s[sums].split(s[sums].op.reduce_axis[0], factor=32)
    s[sums].reorder(step, *s[sums].op.axis, inner)
    for stage in (sums, y_l2):
        s[stage].compute_at(s[y], outer[1])
        s[stage].pragma(s[stage].op.axis[0], "product" if stage is sums else "dma_copy")
    for name, stage in copies.items():
        if name not in outside:
            s[stage].compute_at(s[sums], step)
        s[stage].pragma(s[stage].op.axis[0], "dma_copy")
    if ahead:
        s[copies["l1"]].double_buffer()
    return mod, weights


def traced(exe, weights, rows):
    x = integers((rows, len(weights)), "int8")
    trace = exe.trace(x)
    np.testing.assert_array_equal(trace.outputs["y"], x.astype(np.int32) @ weights)
    return trace


def test_the_arrays_work_at_once_and_share_what_they_all_load():
    four, one = (scheduled(8, 64, 64, parts=parts) for parts in (4, 1))
    four, one = (traced(mod.compile(), weights, 8) for mod, weights in (four, one))
    assert [four.counts[f"write_{n}"] for n in range(4)] == [2] * 4
    assert (four.counts["load"], one.counts["load"]) == (2, 8)
    assert four.cycles < 0.4 * one.cycles


@pytest.mark.parametrize(
    ("along", "ahead"),
    [
        (1, True),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(0, 1), (0, 0), (1, 0)]),
    ],
)
def test_edges_leave_some_arrays_idle(along, ahead):
    mod, weights = scheduled(dsl.var("rows"), 85, 70, along=along, ahead=ahead)
    exe = mod.compile()
    for rows in (0, 1, 9, 43):
        counts = traced(exe, weights, rows).counts
        assert sum(counts.get(f"write_{n}", 0) for n in range(4)) == -(-rows // 8) * 6 * 3


def test_twins_are_found_from_the_instructions():
    cim = vdevice.get("cim", arrays=3)
    assert [(twin.unit, twin.memories) for twin in twins_of(cim, "array_1")] == [
        ("array_1", {}),
        ("array_2", {"l1_1": "l1_2", "array_1": "array_2"}),
        ("array_0", {"l1_1": "l1_0", "array_1": "array_0"}),
    ]
    lone = vdevice.get("cim", arrays=1)
    assert {len(twins_of(lone, unit.name)) for unit in lone.vpes[0].units} == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": 5}, "5 iterations, and cim has 4 of the unit array_0"),
        ({"outside": ["cells"]}, "for array_1, nothing like .* in l1_1, l1_1, array_0"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(opsched.ScheduleError, match=message):
        scheduled(8, 128, 32, **options)[0].compile()


def test_a_cpu_has_no_units_and_a_sum_is_not_distributed():
    x, k = dsl.placeholder((4, 4), name="x"), dsl.reduce_axis((0, 4), name="k")
    y = dsl.compute((4,), lambda i: dsl.sum(x[i, k], axis=k), name="y")
    s = opsched.Module([x], [y]).get_op_schedule("main", y)
    with pytest.raises(opsched.ScheduleError, match="k is a reduction axis"):
        s[y].distribute(k)
    s[y].distribute(y.op.axis[0])
    with pytest.raises(opsched.ScheduleError, match="no unit of an accelerator"):
        s.lower()
