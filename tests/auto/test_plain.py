"""The plain schedule: the default's values and places, with none of its savings."""

import numpy as np
import pytest
from accelerated import integers
from workload_references import SMALL

import opsched
from opsched import dsl, ops, workloads


def product(target, rows, columns, depth):
    x, w = dsl.placeholder((rows, depth), "int8", name="x"), integers((depth, columns), "int8")
    y = ops.matmul(x, dsl.constant(w, "w"), out_dtype="int32", name="y")
    data = integers((rows, depth), "int8")
    return opsched.Module([x], [y], target=target), data, data.astype(np.int32) @ w


def test_an_array_of_fixed_blocks_fetches_both_operands_for_each_of_them():
    mod, x, expected = product("rocc8", 24, 16, 40)
    trace = mod.plain().compile().trace(x)
    np.testing.assert_array_equal(trace.outputs["y"], expected)
    assert (trace.counts["gemm"], trace.counts["load"], trace.counts["store"]) == (30, 60, 6)
    assert mod.script() == ""


def test_an_array_that_takes_any_rows_gets_as_many_as_fit():
    mod, x, expected = product("cim", 100, 300, 256)
    trace = mod.plain().compile().trace(x)
    np.testing.assert_array_equal(trace.outputs["y"], expected)
    rows = 65_536 // (256 * 4 + 256)
    assert trace.counts["write_0"] == trace.counts["mul_int8_0"] == -(-100 // rows) * 2
    assert trace.busy["array_1"] == 0


def test_on_a_cpu_it_is_every_stage_in_plain_loops_whatever_the_module_s_steps():
    mod = workloads.get("layernorm", **SMALL["layernorm"])
    loops = mod.compile(auto=False).source
    mod.get_op_schedule("main", "y").auto()
    steps = mod.script()
    assert mod.plain().compile().source == loops
    assert mod.script() == steps


def test_a_block_that_was_placed_on_the_host_stays_there():
    mod, _, _ = product("rocc8", 8, 8, 8)
    mod.get_op_schedule("main", "y").place("host")
    assert [block.placement for block in mod.plain().blocks()] == ["host"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("resnet-block", "rocc8"),
        ("resnet-block", "gemmini"),
        ("resnet-block", "cim"),
        ("gpt-layer", "cim"),
        ("transformer-block", "fpga-vit"),
    ],
)
def test_it_has_the_default_s_bits_and_places_and_its_script_replays(name, target):
    mod, again = (workloads.get(name, target, **SMALL[name]) for _ in range(2))
    plain, inputs = mod.plain(), workloads.sample(name, **SMALL[name]).values()
    assert [b.placement for b in plain.blocks()] == [b.placement for b in mod.blocks()]
    ours, default = (own.compile().trace(*inputs) for own in (plain, mod))
    np.testing.assert_array_equal(*ours.outputs.values(), *default.outputs.values())
    assert ours.cycles >= default.cycles
    exec(plain.script(), {"mod": again})
    # The C names each step's line, so here equal blocks no longer share theirs.
    for block in plain.blocks():
        handles = (own.get_op_schedule("main", block.symids[-1]) for own in (plain, again))
        assert len({s.lower() for s in handles}) == 1
    assert again.estimate().cycles == ours.cycles
