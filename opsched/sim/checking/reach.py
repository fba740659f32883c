"""Which memories no data can get into, or out of."""

from collections.abc import Iterator

from opsched.vdevice import DRAM, VDevice
from opsched.vdevice.routes import all_routes, distances


def unreachable(device: VDevice) -> Iterator[tuple[str, str]]:
    """Each useless memory, with why it is so."""
    routes, filled, drained = all_routes(device), distances(device), {DRAM}
    for _ in device.memories:  # a round that changes anything adds a memory
        drained |= {s for r in routes if not drained.isdisjoint(r.results) for s in r.sources}
    for name in () if device.unconstrained else device.memories:
        if name not in filled:
            yield name, "no chain of instructions brings data to it from DRAM"
        if name not in drained:
            yield name, "no chain of instructions takes its data to a result in DRAM"
