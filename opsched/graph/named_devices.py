"""Whether a device's name can stand for it, in a file, a script or a sweep."""

from collections.abc import Mapping
from contextlib import suppress

from opsched import vdevice
from opsched.errors import Error
from opsched.graph.fingerprint import describe
from opsched.graph.saving import Parameters
from opsched.vdevice import VDevice
from opsched.vdevice.registry import changed_parameters, is_name


def is_given_by_name(device: VDevice, parameters: Mapping[str, object]) -> bool:
    """One that was made from a preset by `dataclasses.replace` has the name, and is another."""
    with suppress(Error):
        if is_name(device.name):  # and so no file is run
            again = vdevice.get(device.name, **parameters)
            alike = again.primitives.keys() == device.primitives.keys()
            return again is device or (alike and describe(again).digest == describe(device).digest)
    return False


def plain_parameters(parameters: Mapping[str, object]) -> Parameters:
    """Those that a file can hold."""
    kinds = bool, int, float, str, type(None)
    return {
        name: value  # type: ignore[misc]
        for name, value in parameters.items()
        if all(type(x) in kinds for x in (value if type(value) is tuple else [value]))
    }


def saved_name(device: VDevice) -> str:
    """Its own, unless loading would then give another device."""
    same = not is_name(device.name) or is_given_by_name(
        device, plain_parameters(changed_parameters(device))
    )
    return device.name if same else f"{device.name} (changed)"
