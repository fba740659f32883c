"""What a worker does for one point: compile, simulate for timing only, and count the hardware."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from opsched.api.module import Module
from opsched.api.trace import Estimate
from opsched.collector import rare_collection
from opsched.dsl.facts import Facts
from opsched.sim.peaks import at_largest
from opsched.tune.sweeps.subject import is_product, products
from opsched.vdevice import VDevice

Status = Literal["ok", "partial", "host"]


class Figures(msgspec.Struct, frozen=True):
    """It is "partial" if some product stays on the host, and "host" if the device does nothing."""

    status: Status
    reason: str
    cycles: int
    device_cycles: int
    energy_pj: float
    dram_bytes: int
    utilisation: float


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """What all points share. `modules` has one for each arithmetic."""

    modules: Mapping[str, Module]
    function: str
    sizes: Mapping[str, int]
    spread: str | None


@dataclass(frozen=True, slots=True, eq=False)
class Point:
    device: VDevice
    arithmetic: str
    script: str


@rare_collection()
def measure(work: Work, point: Point) -> Figures:
    module = work.modules[point.arithmetic].retarget(point.device)
    exec(compile(point.script, "steps", "exec"), {"mod": module})
    found = module.estimate(work.sizes, function=work.function, spread=work.spread)
    return Figures(
        *_placement(module, work.function, found),
        found.cycles,
        found.device_cycles,
        float(found.energy_pj),
        found.dram_bytes,
        float(found.utilisation),
    )


def _placement(module: Module, function: str, found: Estimate) -> tuple[Status, str]:
    blocks = module.blocks(function)
    offloaded = {symid for symids, macs in found._issued_macs.items() if macs for symid in symids}
    positions = dict.fromkeys(n for n, _ in products(module._function(function)))
    left = [blocks[n] for n in positions if offloaded.isdisjoint(blocks[n].symids)]
    if any(found.counts.values()) and not left:
        return "ok", ""
    first = (left or blocks)[0]
    why = f"{first.symids[-1]}: {first.reason}"
    if not any(found.counts.values()):
        return "host", f"everything runs on the host. {why}"
    return "partial", f"the host multiplies in {len(left)} of {len(positions)} op-blocks. {why}"


def on_chip_bytes(device: VDevice) -> int:
    return sum(memory.size for vpe in device.vpes for memory in vpe.memories)


def multipliers(device: VDevice) -> int:
    """The multiply-adds in a cycle, if each unit runs only its fastest product."""
    rates: dict[tuple[int, str], int] = {}
    for n, vpe in enumerate(device.vpes):
        for item in vpe.instructions:
            if any(is_product(meaning, Facts()) for _, meaning in item.stages):
                unit, rate, _ = at_largest(vpe, item)
                rates[n, unit] = max(rates.get((n, unit), 0), round(rate))
    return sum(rates.values())
