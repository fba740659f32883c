"""A custom operator brings its own instruction, whose parameter is the node's attribute."""

import numpy as np
import onnx.parser
import pytest

import opsched
from opsched import dsl
from opsched.vdevice import Field, Instruction, Operand, Word

MODEL = """
    <ir_version: 10, opset_import: ["": 21, "test.devices": 1]>
    model (int32[n, 16] x) => (int32[n, 16] y) {
        twice = Add(x, x)
        first = test.devices.Leak<bits = 2>(twice)
        second = test.devices.Leak<bits = 1>(first)
        y = Neg(second)
    }"""


def leak(x, bits):
    return dsl.compute(x.shape, lambda i, j: dsl.max(x[i, j], x[i, j] >> bits))


def leak_instruction():
    rows, bits = dsl.var("rows", min=1, max=255), dsl.var("bits", max=31)
    x = dsl.placeholder((rows, 16), "int32", name="x")
    y, x = Operand(leak(x, bits.astype("int32"))), Operand(x)
    words = [Word(1, [Field(rows)], [Field(bits)]), Word(2, [Field(x.address)], [Field(y.address)])]
    return Instruction("leak", y, [x], encoding=words, unit="ve", cycles=rows)


def test_each_node_is_scheduled_for_its_target():
    instruction, seen = leak_instruction(), []

    def on_device(stage, bits):
        seen.append(bits)
        stage.tensorize(stage.op.axis[0], instruction)

    opsched.register_op("Leak", leak, domain="test.devices", implementations={"rocc8": on_device})
    mod = opsched.from_onnx(onnx.parser.parse_model(MODEL))
    x = np.arange(-40, 40, dtype=np.int32).reshape(5, 16)
    expected = -np.where(x < 0, 2 * x >> 3, 2 * x)
    np.testing.assert_array_equal(mod.compile()(x), expected)
    assert not seen
    trace = mod.retarget("rocc8").compile().trace(x)
    np.testing.assert_array_equal(trace.outputs["y"], expected)
    assert seen == [word.operands["bits"] for word in trace.instructions if word.name == "leak"]
    assert seen == [2, 1]


def test_only_its_own_op_block_goes_without_the_graph_passes():
    def flipped(x):
        turned = dsl.compute(x.shape[::-1], lambda j, i: x[i, j], "turned")
        return dsl.compute(turned.shape, lambda j, i: turned[j, i] + 1)

    seen = []
    on_device = {"rocc8": lambda stage: seen.append(len(stage.schedule.stages))}
    opsched.register_op("Flip", flipped, domain="test.devices", implementations=on_device)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "test.devices": 1]>
        model (int8[16, 8] x, int8[16, 8] w) => (int32[8, 8] y) {
            flipped = test.devices.Flip(x)
            product = MatMulInteger(flipped, w)
            view = Transpose(product)
            y = Abs(view)
        }""")
    mod = opsched.from_onnx(model, target="rocc8")
    own, *others = mod.blocks()
    assert seen == [2]
    assert own.symids == ("turned", "flipped")
    assert "view" not in {symid for block in others for symid in block.symids}
    x, w = np.random.default_rng(0).integers(-99, 99, (2, 16, 8), dtype=np.int8)
    np.testing.assert_array_equal(mod.compile()(x, w), abs((x.T + 1).astype(int) @ w).T)


@pytest.mark.parametrize(
    "definition",
    [lambda x: x, lambda x: dsl.stop_fusion(dsl.compute(x.shape, lambda i: x[i]))],
    ids=["its input", "behind a fence"],
)
@pytest.mark.parametrize("operand", ["x", "w"])
def test_a_result_that_only_copies_has_a_stage_to_schedule(definition, operand):
    def split(stage):
        stage.split(stage.op.axis[0], 2)

    opsched.register_op("Pass", definition, domain="test.devices", implementations={"cpu": split})
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "test.devices": 1]>
        model (int32[4] x) => (int32[4] y) <int32[4] w = {{1, 2, 3, 4}}> {{
            passed = test.devices.Pass({operand})
            y = Mul(passed, x)
        }}""")
    mod = opsched.from_onnx(model)
    assert [block.symids for block in mod.blocks()] == [("passed",), ("y",)]
    assert ".split(" in mod.get_op_schedule("main", "passed").script()


def test_implementations_are_functions_by_target():
    with pytest.raises(opsched.ShapeError, match="functions by the names of targets"):
        opsched.register_op("Leak", leak, domain="test.devices", implementations=leak)
