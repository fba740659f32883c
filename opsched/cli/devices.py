"""What `opsched devices` does: list, describe, draw and check."""

import json
from dataclasses import asdict
from pathlib import Path

import opsched
from opsched import vdevice
from opsched.cli.sheet import data_sheet, listing, sheet_text, summary
from opsched.errors import Error

_PICTURES = (".svg", ".png", ".pdf")


def run_devices(name: str | None, output: Path | None, *, check: bool, as_json: bool) -> None:
    if output is not None:
        if name is None:
            raise Error(f"a picture shows one device\n  try: opsched devices DEVICE -o {output}")
        if output.suffix.lower() not in _PICTURES:
            raise Error(
                f"cannot draw in {output}\n  try: a name that ends in {', '.join(_PICTURES)}"
            )
        opsched.show_device(name).save(output)
    if check:
        _check(name, as_json=as_json)
    elif name is None:
        entries = [_entry(known) for known in vdevice.names()]
        print(_json(entries) if as_json else listing(entries))
    elif as_json:
        print(_json(data_sheet(vdevice.get(name))))
    else:
        print(f"Wrote {output}" if output else sheet_text(data_sheet(vdevice.get(name))))


def _entry(name: str) -> dict[str, object]:
    """One broken plug-in must not hide the other devices."""
    try:
        return summary(vdevice.get(name)) | {"name": name}
    except Error as error:
        return {"name": name, "error": str(error)}


def _check(name: str | None, *, as_json: bool) -> None:
    reports = [*map(opsched.check_device, vdevice.names() if name is None else [name])]
    if as_json:
        results = [{"ok": bool(report), **asdict(report)} for report in reports]
        print(_json(results if name is None else results[0]))
    else:
        print(*(f"{report}\n" for report in reports if report), sep="", end="")
    if failed := [str(report) for report in reports if not report]:
        raise Error("\n".join(failed))


def _json(value: object) -> str:
    return json.dumps(value, indent=2, default=repr)
