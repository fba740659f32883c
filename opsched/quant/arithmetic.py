"""What a target can compute with, as its instructions' meanings say."""

from collections.abc import Mapping
from dataclasses import dataclass

from opsched.auto.devices.machine import is_copy
from opsched.dsl import dtypes
from opsched.dsl.expr import Apply, loads_in
from opsched.dsl.node import Expr
from opsched.dsl.tensor import Combiner
from opsched.lower.unify import Binding, unify
from opsched.quant.rescaling import Rescaler, Shifts
from opsched.quant.scalers import Scaler, Scalers, adders_of, scalers_of
from opsched.vdevice.device import VDevice
from opsched.vdevice.instruction import DRAM, Instruction
from opsched.vdevice.routes import routes_of

_VECTOR_OPERATIONS = ("add", "mul", "shl", "shr", "max", "min")


@dataclass(frozen=True, slots=True, eq=False)
class Arithmetic:
    """`sums` has how it adds the products of each type that it multiplies, and `vector` its
    operations on two int32 tensors. If it `stores_sums`, they can reach the host as they are."""

    sums: Mapping[str, Combiner | None]
    vector: frozenset[str]
    narrowing: tuple[Scaler, ...]
    widening: tuple[Scaler, ...]
    stores_sums: bool
    adders: tuple[Scaler, ...] = ()

    @property
    def has_shifts(self) -> bool:
        return {"add", "shr", "max", "min"} <= self.vector and bool({"mul", "shl"} & self.vector)

    @property
    def needs_powers(self) -> bool:
        """Whether it can only rescale by powers of two."""
        if self.has_shifts:
            return "mul" not in self.vector
        return bool(self.narrowing) and not Scalers(self.narrowing, None).multiplies

    def rescaler(self, *, powers: bool) -> Rescaler:
        """Where the target has none, the host shifts."""
        if self.has_shifts or not self.narrowing:
            return Shifts(powers, multiplies="mul" in self.vector or not self.has_shifts)
        return Scalers(self.narrowing, next(iter(self.widening), None), powers, self.adders)


def arithmetic_of(device: VDevice) -> Arithmetic:
    if not device.is_accelerator or device.unconstrained:
        return Arithmetic({}, frozenset(_VECTOR_OPERATIONS), (), (), stores_sums=True)
    plain = [item for item in device.instructions.values() if not item.is_operator]
    products = [item for item in plain if item.definition.reduce_axes and len(item.sources) > 1]
    values = [item.definition.values[0] for item in plain if not item.definition.reduce_axes]
    return Arithmetic(
        {item.sources[0].tensor.dtype: item.definition.combiner for item in products},
        frozenset(op for op in _VECTOR_OPERATIONS if any(_computes(v, op) for v in values)),
        tuple(scaler for item in plain for scaler in scalers_of(item, "int32", "int8")),
        tuple(scaler for item in plain for scaler in scalers_of(item, "int8", "int32")),
        _leaves(device, plain, {name for item in products for name in item.results[0].memories}),
        tuple(adder for item in plain for adder in adders_of(item)),
    )


def rescaling_note(device: VDevice) -> str | None:
    """What a layer of int8 will end in, if the device multiplies integers."""
    arithmetic = arithmetic_of(device)
    if "int8" not in arithmetic.sums:
        others = " or ".join(filter(dtypes.is_integer, arithmetic.sums))
        why = f"the host, since layers are quantized to int8, and it multiplies {others}"
        return why if others else None
    if arithmetic.has_shifts:
        return "vector operations on int32"
    plain = [item for item in device.instructions.values() if not item.is_operator]
    found = [
        f"{item.name} ({', '.join(sorted(filter(None, scaler.roles.values())))})"
        for item in plain
        for scaler in scalers_of(item, "int32", "int8")
    ]
    return ", ".join(found) or (
        "the host, since on trial values no instruction gives an int32 times a multiplier, "
        "shifted or rounded, and saturated at -128 or 0 and at 127"
    )


def _computes(value: Expr, op: str) -> bool:
    loads = tuple(loads_in(value))
    if [load.dtype for load in loads] != ["int32", "int32"]:
        return False
    return any(True for _ in unify(value, Apply(op, loads, "int32"), Binding()))


def _leaves(device: VDevice, instructions: list[Instruction], memories: set[str]) -> bool:
    """Whether copies lead from these memories to the host's."""
    routes = {
        (route.sources[0], route.results[0])
        for item in filter(is_copy, instructions)
        for route in routes_of(device, item)
    }
    while more := {target for source, target in routes if source in memories} - memories:
        memories = memories | more
    return DRAM in memories or not memories
