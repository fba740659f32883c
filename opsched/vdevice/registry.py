"""Finds the device that a name or a path stands for, and builds it with its parameters."""

import importlib
import inspect
import os
import pkgutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from opsched.errors import Error
from opsched.te_names import instead_of
from opsched.user_code import PYTHON_FILE
from opsched.vdevice import loading
from opsched.vdevice.checks import check_name
from opsched.vdevice.device import VDevice
from opsched.vdevice.loading import Factory

Target = str | os.PathLike[str] | VDevice

_PRESETS = "opsched.presets"
"""Each module in this package has a factory of its own name; the device has `-` for `_`."""


_KINDS: dict[type, tuple[str, tuple[type, ...]]] = {
    bool: ("True or False", (bool,)),
    int: ("an integer", (int,)),
    float: ("a number", (int, float)),
    str: ("a string", (str,)),
}
"""What a parameter takes, by the type of its default."""

_registered: dict[str, Factory] = {}


class ParameterError(Error):
    """A device has no such parameter, or takes another type for it."""


def register(name: str, factory: Factory) -> None:
    """Names a function from hardware parameters to a device. A later one replaces it."""
    check_name(name, "a device")
    if not callable(factory):
        raise Error(f"device {name} needs a function that returns a VDevice, not {factory!r}")
    _registered[name] = factory


def names() -> list[str]:
    """Every name that `get` and `target=` take."""
    return sorted({*_registered, *_presets(), *loading.plugins()})


def is_name(name: str) -> bool:
    """Whether `names` has it. It is quicker, unless it must look for a plug-in."""
    return name in _registered or name in _presets() or name in loading.plugins()


def installed() -> set[str]:
    """The names that mean the same in every process: not those given to `register`."""
    return {*_presets(), *loading.plugins()} - _registered.keys()


def changed_parameters(device: VDevice) -> dict[str, object]:
    """Those of a preset that are not its defaults. Of any other device, all of them."""
    is_preset = device.name in _presets() and device.name not in _registered
    defaults = get(device.name).parameters if is_preset else {}
    return {k: v for k, v in device.parameters.items() if k not in defaults or defaults[k] != v}


def get(name: str | os.PathLike[str] | Factory, /, **parameters: object) -> VDevice:
    """The device of this name, function or .py, .json or .toml file, with parameters changed."""
    if callable(name):
        return _built(getattr(name, "__name__", "function"), name, parameters)
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    if isinstance(text, str) and text not in _registered:
        if found := PYTHON_FILE.fullmatch(text):
            return _built(text, loading.python_factory(Path(found[1]), found[2] or ""), parameters)
        if text.lower().endswith((".json", ".toml")):
            preset, given = loading.read_parameters(Path(text))
            try:
                # Only a name is looked up, so that such a file cannot have another one run.
                return _built(preset, _factory(preset), given | parameters)
            except Error as error:
                kind = ParameterError if isinstance(error, ParameterError) else Error
                raise kind(f"{text}: {error}") from None
    return _built(text, _factory(text), parameters)


def resolve(target: Target) -> VDevice:
    """The device that a `target=` means."""
    return target if isinstance(target, VDevice) else get(target)


def _presets() -> list[str]:
    package = importlib.import_module(_PRESETS)
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(package.__path__)]


def _factory(name: str) -> Factory:
    if isinstance(name, str) and name in _registered:
        return _registered[name]
    if name in _presets():
        module = name.replace("-", "_")
        factory: Factory = getattr(importlib.import_module(f"{_PRESETS}.{module}"), module)
        return factory
    if isinstance(name, str) and (entry := loading.plugins().get(name)):
        return loading.plugin_factory(entry)
    fix = instead_of("a target", str(name).partition(" ")[0]) or (
        "one of those, a .py, .json or .toml file, or vdevice.register(name, factory)"
    )
    raise Error(f"no device named {name!r}; the devices are {', '.join(names())}\n  try: {fix}")


def _built(name: str, factory: Factory, parameters: dict[str, object]) -> VDevice:
    parameters = {k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()}
    try:
        hash((factory, *parameters.values()))
    except TypeError:
        return _build(name, factory, **parameters)
    return _build_once(name, factory, **parameters)


def _build(name: str, factory: Factory, /, **parameters: object) -> VDevice:
    signature = inspect.signature(factory)
    try:
        bound = signature.bind(**parameters)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise ParameterError(f"device {name}: {error}; its parameters are {known}") from None
    bound.apply_defaults()
    for key, value in parameters.items():
        default = signature.parameters[key].default if key in signature.parameters else None
        wanted, kinds = _KINDS.get(type(default), ("", (type(value),)))
        if type(value) not in kinds:
            raise ParameterError(f"device {name}: {key} must be {wanted}, not {value!r}")
    device = factory(**parameters)
    if not isinstance(device, VDevice):
        raise Error(f"the factory of device {name} must return a VDevice, not {device!r}")
    return replace(device, parameters={**bound.arguments, **device.parameters})


_build_once = lru_cache(maxsize=64, typed=True)(_build)
