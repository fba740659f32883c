"""A target's arithmetic is read from its instructions, and what is written matches them."""

from dataclasses import replace

import numpy as np
import pytest
from quantizable import Weights, error, pictures, reference, residual_network

import opsched
from opsched import dsl, ops, vdevice
from opsched.dsl.expr import Apply, Load
from opsched.dsl.tensor import Compute
from opsched.lower.unify import Binding, unify
from opsched.quant.arithmetic import arithmetic_of
from opsched.vdevice import VPE, Instruction, Memory, Operand, Unit, VDevice

MULTIPLIER, SHIFT = dsl.var("m", max=2**15 - 1), dsl.var("s", min=1, max=40)
LOW, BITS = dsl.var("low", max=255), dsl.var("bits", max=2**32 - 1)
SCALE = dsl.reinterpret("float32", BITS.astype("uint32"))


def saturated(value, low=-128):
    return dsl.clip(value, low, 127).astype("int8")


SCALERS = {
    "rounds": lambda x, _: saturated(
        (((x.astype("int64") * MULTIPLIER) >> (SHIFT - 1)) + 1) >> 1, LOW.astype("int8")
    ),
    "floors": lambda x, _: saturated((x.astype("int64") * MULTIPLIER) >> SHIFT),
    "only shifts": lambda x, _: saturated(x >> SHIFT.astype("int32")),
    "has a fixed shift": lambda x, _: saturated((x.astype("int64") * MULTIPLIER + 2**15) >> 16),
    "divides": lambda x, _: dsl.round(x / SCALE).astype("int8"),
    "reads its scales": lambda x, scale: dsl.round(x * scale).astype("int8"),
}


def with_scaler(meaning, dtype="float32"):
    """Its sums have no other way out."""
    x, scales = dsl.placeholder((8, 8), "int32", "x"), dsl.placeholder((8,), dtype, "scales")
    y = dsl.compute((8, 8), lambda i, j: meaning(x[i, j], scales[j]), "y")
    a, b = (dsl.placeholder((8, 8), "int8", name) for name in "ab")
    k = dsl.reduce_axis((0, 8), "k")
    c = dsl.compute((8, 8), lambda i, j: dsl.sum(a[i, k].astype("int32") * b[k, j], axis=k), "c")
    inputs = [Operand(x, "sums"), *[scales] * (scales in y.op.input_tensors)]
    instructions = [
        Instruction("scale", y, inputs, unit="all"),
        Instruction("product", Operand(c, "sums"), [a, b], unit="all", overwrites=True),
    ]
    return VDevice("own", [VPE([Memory("sums", 0, 4096)], [Unit("all")], instructions)])


def unmatched(q):
    """The element-wise integer stages that no instruction of the target computes."""
    meanings = [i.definition.values[0] for i in q.target.instructions.values()]
    found = []
    for op in q._function(None).graphs["import"].operations:
        wanted = isinstance(op, Compute) and not op.reduce_axis and "int" in op.body[0].dtype
        if wanted and not any(_fits(meaning, op.body[0]) for meaning in meanings):
            found.append(op.name)
    return found


def _fits(meaning, value):
    """A number may be put into a tensor first."""

    def loaded(part):
        if isinstance(part, Apply):
            return Apply(part.op, tuple(map(loaded, part.args)), part.dtype)
        return part if isinstance(part, Load) else dsl.placeholder((), part.dtype)()

    forms = [value, loaded(value)] if isinstance(value, Apply) else []
    return any(True for form in forms for _ in unify(meaning, form, Binding()))


def test_rocc8_has_an_instruction_for_all_but_widening_and_borders():
    q = opsched.quantize(residual_network(), pictures(2), target="rocc8")
    borders = ["x.int8", "stem.pad.int8", "pool.pad", "first.pad"]
    assert unmatched(q) == [*borders, "joined_relu.wide0"]


def test_gemmini_rescales_on_its_loads_and_stores():
    q = opsched.quantize(residual_network(), pictures(2), target="gemmini")
    borders = ["x.int8", "stem.pad.int8", "pool.pad", "first.pad"]
    assert unmatched(q) == [*borders, "joined_relu.added"]  # its loads add


@pytest.mark.parametrize("kind", SCALERS)
def test_a_scaler_is_learned_from_its_meaning(kind):
    w, x = Weights(), dsl.placeholder((64, 16), name="x")
    mod = opsched.Module([x], [w.dense(w.dense(x, 16, "hidden"), 16, "y")])
    samples = pictures(1, (64, 16))
    q = opsched.quantize(mod, samples, target=with_scaler(SCALERS[kind]), method="minmax")
    assert unmatched(q) == ["x.int8"]
    actual, expected = reference(q, samples[0]), reference(mod, samples[0])
    assert error(actual, expected) < (0.04 if kind == "only shifts" else 0.025)
    step = np.diff(np.unique(actual)).min()
    assert abs((actual - expected).mean()) < 0.2 * step  # flooring would give 0.5


def test_a_product_of_32_bits_is_left_room():
    """Sums beyond the calibrated range must saturate, and not wrap."""
    w, x = Weights(), dsl.placeholder((8, 2048), name="x")
    mod, samples = opsched.Module([x], [w.dense(x, 16, "y")]), pictures(1, (8, 2048))
    factor, by = MULTIPLIER.astype("int32"), dsl.var("s", max=31).astype("int32")
    q = opsched.quantize(mod, samples, target=with_scaler(lambda x, _: saturated(x * factor >> by)))
    assert unmatched(q) == ["x.int8"]
    loud, peak = {"x": 3 * np.sign(samples[0]["x"])}, np.abs(reference(mod, samples[0])).max()
    assert error(reference(q, loud), np.clip(reference(mod, loud), -peak, peak)) < 0.1


@pytest.mark.parametrize(
    ("dtype", "meaning"),
    [
        ("int32", lambda x, bias: saturated((x + bias).astype("int64") * MULTIPLIER >> SHIFT)),
        ("int32", lambda x, bias: saturated((x.astype("int64") * MULTIPLIER + bias) >> SHIFT)),
        ("float32", lambda x, bias: dsl.round(x * SCALE + bias).astype("int8")),
    ],
    ids=["before the multiplier", "before the shift", "last"],
)
def test_a_scaler_with_a_bias_gets_the_layers(dtype, meaning):
    w, x = Weights(), dsl.placeholder((64, 16), name="x")
    mod, samples = opsched.Module([x], [w.dense(x, 16, "y")]), pictures(1, (64, 16))
    q = opsched.quantize(mod, samples, target=with_scaler(meaning, dtype), method="minmax")
    assert unmatched(q) == ["x.int8"]
    assert "init=" not in q.graph("import")
    assert error(reference(q, samples[0]), reference(mod, samples[0])) < 0.025


@pytest.mark.parametrize("kind", ["rounds", "floors", "only shifts"])
@pytest.mark.parametrize("scheme", ["int8", "int8-asymmetric"])
def test_additions_and_pools_with_only_a_scaler(kind, scheme):
    mod, samples = residual_network(), pictures(3)
    q = opsched.quantize(mod, samples, target=with_scaler(SCALERS[kind]), scheme=scheme)
    assert error(reference(q, samples[0]), reference(mod, samples[0])) < 0.05


def test_an_instruction_that_wraps_is_no_scaler():
    wraps = with_scaler(lambda x, _: (x >> SHIFT.astype("int32")).astype("int8"))
    assert not arithmetic_of(wraps).narrowing


def test_a_vector_unit_without_a_multiplier_gets_powers_of_two():
    rocc8 = vdevice.get("rocc8")
    kept = [item for item in rocc8.vpes[0].instructions if "mul" not in item.name]
    device = replace(rocc8, vpes=[replace(rocc8.vpes[0], instructions=kept)])
    w, x = Weights(), dsl.placeholder((4, 16), name="x")
    first = w.dense(x, 16, "first")
    mod = opsched.Module([x], [w.dense(ops.add(w.dense(first, 16, "next"), first, "sum"), 4, "y")])
    samples = pictures(2, (4, 16))
    q = opsched.quantize(mod, samples, target=device)
    assert unmatched(q) == ["x.int8", "sum.wide0"]
    assert error(reference(q, samples[0]), reference(mod, samples[0])) < 0.04
