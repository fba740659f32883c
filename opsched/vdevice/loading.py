"""Reads devices from outside opsched: Python files, files of parameters, and plug-ins."""

import inspect
import json
from collections.abc import Callable
from functools import lru_cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsched.errors import Error, UnsupportedError
from opsched.user_code import blaming, run_file
from opsched.vdevice.checks import check_distinct
from opsched.vdevice.device import VDevice

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Factory = Callable[..., VDevice]

PLUGIN_GROUP = "opsched.devices"
VERSION = 1
"""Of a file of parameters, which may state it as `format`."""


def plugins() -> "dict[str, EntryPoint]":
    """The installed plug-ins by name. None of them is imported."""
    from importlib.metadata import entry_points  # slow, and a preset does not need it

    return {entry.name: entry for entry in entry_points(group=PLUGIN_GROUP)}


def plugin_factory(entry: "EntryPoint") -> Factory:
    title = f"the plug-in {entry.name} ({entry.value})"
    with blaming(title):
        loaded = entry.load()
    return _as_factory(loaded, title)


def python_factory(path: Path, chosen: str = "") -> Factory:
    """Runs a file, and finds the device or factory that is `chosen`, or else its only one."""
    defined = _run(path, path.resolve(), _read(path))
    found = [name for name, value in defined.items() if _is_device(name, value, defined)]
    if not chosen and ("device" in found or len(found) == 1):
        chosen = "device" if "device" in found else found[0]
    if chosen in defined:
        return _as_factory(defined[chosen], str(path))
    if not found:
        raise Error(
            f"{path} defines no device\n"
            "  try: device = VDevice(...), or a function that is annotated -> VDevice"
        )
    problem = f"has no {chosen!r}; it defines" if chosen else "defines several devices:"
    raise Error(f"{path} {problem} {', '.join(found)}\n  try: {path}:{found[-1]}")


def read_parameters(path: Path, default: str | None = None) -> tuple[str, dict[str, object]]:
    """The preset that a JSON or TOML file names, or else the default, and its parameters."""
    import tomllib  # few programs need it, and all import this module

    data, is_json = _read(path), path.suffix.lower() == ".json"
    try:
        text = data.decode(json.detect_encoding(data))
        table = json.loads(text, object_pairs_hook=_table) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError, Error) as error:
        raise Error(f"{path} is not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    if not isinstance(table, dict) or not isinstance(table.get("preset", default), str):
        example = '{"preset": "NAME", ...}' if is_json else 'preset = "NAME"'
        raise Error(f"{path} names no preset\n  try: {example}, with its parameters beside it")
    if (version := table.pop("format", VERSION)) != VERSION:
        raise UnsupportedError(f"{path} has format {version!r}, and this opsched reads {VERSION}")
    preset = table.pop("preset", default)
    return preset, {key: tuple(v) if isinstance(v, list) else v for key, v in table.items()}


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    check_distinct((key for key, _ in pairs), "keys")
    return dict(pairs)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read the device file {path}: {error.strerror}") from None


@lru_cache(maxsize=64)
def _run(path: Path, location: Path, source: bytes) -> dict[str, Any]:
    """Instructions are known by identity, so a file runs again only once it has changed."""
    return run_file(path, source)


def _is_device(name: str, value: object, defined: dict[str, Any]) -> bool:
    if name.startswith("_"):
        return False
    if not inspect.isfunction(value) or value.__module__ != defined["__name__"]:
        return isinstance(value, VDevice)
    returned = str(value.__annotations__.get("return"))
    is_named = name in ("device", Path(defined["__file__"]).stem)
    return is_named or "VDevice" in returned or "VDevice" in value.__code__.co_names


def _as_factory(value: Any, title: str) -> Factory:
    if isinstance(value, VDevice):
        return _constant(value)
    if not callable(value):
        raise Error(f"{title} gives {value!r}, which is neither a VDevice nor a function")
    return _blamed(value, title)


# These two are cached because the registry remembers devices by their factory.
@lru_cache(maxsize=64)
def _constant(device: VDevice) -> Factory:
    return lambda: device


@lru_cache(maxsize=64)
def _blamed(factory: Factory, title: str) -> Factory:
    @wraps(factory)
    def build(**parameters: object) -> VDevice:
        with blaming(title):
            return factory(**parameters)

    return build
