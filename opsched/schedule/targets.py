"""Finding the primitives that a target adds."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from opsched import vdevice
from opsched.errors import ScheduleError
from opsched.schedule.refusal import quoted, refused
from opsched.te_names import with_pointer


class OtherTargetError(ScheduleError, AttributeError):
    """A primitive of another target. It is an AttributeError too, so that hasattr works."""


def target_primitive(
    device: vdevice.VDevice, name: str, owner: str, line: str
) -> Callable[..., Any]:
    if name in device.primitives:
        return device.primitives[name]
    others = []
    for other in vdevice.names():
        with suppress(Exception):  # someone's broken plug-in is no reason to fail here
            others += [other] * (name in vdevice.get(other).primitives)
    if not others:
        message = f"{owner} has no primitive or attribute {name!r}"
        raise AttributeError(with_pointer(message, owner, name))
    why = f"it is a primitive of {' and '.join(others)}, and this module is for {device.name}"
    raise OtherTargetError(str(refused(name, line, why, f"mod.retarget({quoted(others[0])})")))
