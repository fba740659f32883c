"""The kinds of vPE in a device, and the device as the kernels of one kind see it."""

from dataclasses import dataclass, fields
from functools import lru_cache

from opsched.vdevice.device import VDevice
from opsched.vdevice.vpe import VPE


@dataclass(frozen=True, slots=True, eq=False, kw_only=True, repr=False)
class _View(VDevice):
    """The `whole` device, as if all its vPEs were like the one with the number `kind`."""

    whole: VDevice
    kind: int


def whole_device(device: VDevice) -> VDevice:
    return device.whole if isinstance(device, _View) else device


def kind_of(device: VDevice) -> int:
    """The first vPE of those for which a kernel on this device is scheduled and lowered."""
    return device.kind if isinstance(device, _View) else 0


@lru_cache(maxsize=64)
def kinds(device: VDevice) -> tuple[int, ...]:
    """For each vPE, the number of the first that has the same description."""
    firsts: dict[tuple[object, ...], int] = {}
    vpes = enumerate(whole_device(device).vpes)
    return tuple(firsts.setdefault(_description(vpe), n) for n, vpe in vpes)


def _description(vpe: VPE) -> tuple[object, ...]:
    values = (getattr(vpe, field.name) for field in fields(vpe))
    return tuple(tuple(value) if isinstance(value, list) else value for value in values)


def seen_from(device: VDevice, vpe: int) -> VDevice:
    """Scheduling, lowering and drivers know only a device's first vPE. Here that is this one."""
    whole = whole_device(device)
    return _view(whole, kind) if whole.vpes and (kind := kinds(whole)[vpe]) else whole


@lru_cache(maxsize=64)
def _view(whole: VDevice, kind: int) -> VDevice:
    own = {field.name: getattr(whole, field.name) for field in fields(whole)}
    own["vpes"] = [whole.vpes[kind]] * len(whole.vpes)
    return _View(**own, whole=whole, kind=kind)


def share_layouts(device: VDevice) -> bool:
    """Whether the first vPE has every instruction, so that the layouts it needs suit all."""
    first = {*device.instructions.values()}
    return all(first.issuperset(vpe.instructions) for vpe in dict.fromkeys(device.vpes))
