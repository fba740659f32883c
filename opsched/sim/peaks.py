"""The most multiply-adds and DRAM bytes that a vPE's units can reach in a cycle."""

from collections.abc import Collection, Iterable
from functools import lru_cache

from opsched.dsl import index as ix
from opsched.dsl.multiply_adds import multiply_adds
from opsched.dsl.sizes import value_of
from opsched.sim.steps import Step
from opsched.vdevice import DRAM, VPE, Driver, Instruction, VDevice

Rates = tuple[float, float]
"""Multiply-adds and DRAM bytes a cycle."""

_LARGE = 1 << 16
"""Stands for a parameter that has no bound."""


def reached_rates(steps: Iterable[Step]) -> Rates:
    """If each unit ran only its fastest of these steps."""
    return _sum_of_best(_rates_of(steps))


def peak_rates(device: VDevice, vpe: int, steps: Collection[Step]) -> Rates:
    """If each unit ran its fastest instruction at its largest sizes.

    Only products of the types that the steps multiply count.
    """
    own, shared = device.vpes[vpe], device.interconnect
    types = {_types(step.variant.rules.instruction) for step in steps if step.variant.macs}
    rates = _rates_of(step for step in steps if step.variant.rules.instruction in own.instructions)
    for instruction in () if device.unconstrained else own.instructions:
        unit, macs, size = at_largest(own, instruction)
        rates.add((unit, macs * (_types(instruction) in types), size))
    macs, size = _sum_of_best(rates)
    return macs, min(size, shared.channel_bytes) if shared.channels else size


def _types(instruction: Instruction) -> tuple[str, ...]:
    return tuple(operand.tensor.dtype for operand in instruction.operands)


def _rates_of(steps: Iterable[Step]) -> set[tuple[str, float, float]]:
    distinct = {(step.variant, step.dram_bytes, max(step.variant.cycles, 1)) for step in steps}
    return {(v.rules.unit.name, v.macs / cycles, size / cycles) for v, size, cycles in distinct}


@lru_cache(maxsize=1024)
def at_largest(vpe: VPE, instruction: Instruction) -> tuple[str, float, float]:
    """Its unit, and its multiply-adds and DRAM bytes a cycle at its largest sizes."""
    if isinstance(instruction.encoding, Driver):  # the instructions that it issues take the time
        return vpe.unit_of(instruction).name, 0.0, 0.0
    sizes = {var: int(min(var.high, max(var.low, _LARGE))) for var in instruction.parameters}
    macs = ix.total(multiply_adds(definition) for _, definition in instruction.stages)
    size = ix.total(o.tensor.bytes for o in instruction.operands if [*o.memories] == [DRAM])
    cycles = max(value_of(instruction.duration, sizes), 1)
    unit = vpe.unit_of(instruction).name
    return unit, value_of(macs, sizes) / cycles, value_of(size, sizes) / cycles


def _sum_of_best(rates: Iterable[tuple[str, float, float]]) -> Rates:
    best: dict[str, Rates] = {}
    for unit, macs, size in sorted(rates):
        best[unit] = macs, max(size, best.get(unit, (0, 0))[1])
    return sum(macs for macs, _ in best.values()), sum(size for _, size in best.values())
