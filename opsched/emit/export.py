"""Writes a program as a standalone C project."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opsched.emit import freestanding, toolchain
from opsched.emit.kind_models import device_models, program_ports
from opsched.emit.prefixing import Names, prefixed
from opsched.emit.program import Program
from opsched.emit.templating import render
from opsched.errors import Error

MANIFEST = ".opsched-export"
"""Lists the files of the last export, which are the only ones that the next may replace."""

_TEMPLATES = {name: name for name in ("model.c", "main.c", "Makefile")}
_HOSTED = ("opsched_context.h", "opsched_context.c", "opsched_npy.h", "opsched_npy.c")
_DEBUG = "opsched_debug.c"


def export(
    program: Program,
    folder: Path,
    threads: int | None = None,
    *,
    name: str | None = None,
    samples: Sequence[freestanding.Sample] | None = None,
    extras: Mapping[str, bytes] | None = None,
) -> None:
    """`threads` is the default of the exported `run`; with None it uses every CPU.

    With `samples` for its self-test, it is freestanding. `extras` are further files.
    A `name` keeps its symbols apart from those of other exports.
    """
    toolchain.require_standalone(program.code, "export")
    files = {**_sources(program, threads, samples, Names(name)), **(extras or {})}
    try:
        _write(folder, {**files, "weights.bin": np.ascontiguousarray(program.weights).data})
    except OSError as error:
        raise Error(f"cannot export to {folder}: {error.strerror}") from None


def _sources(
    program: Program,
    threads: int | None,
    samples: Sequence[freestanding.Sample] | None,
    names: Names,
) -> dict[str, bytes]:
    code, device = prefixed(program.code, names), program.accelerator
    rocc, mapped = program_ports(program) if device else (False, False)
    model, data, facts = {}, {}, dict[str, object]()
    if device:
        model = device_models(program) | toolchain.support_files(*["opsched_trap.c"] * rocc)
    if samples is None:
        pool = ("opsched_pool.h", "opsched_pool.c") if code.parallel else ()
        files = toolchain.support_files("opsched.h", *_HOSTED, *pool)
        templates, others = _TEMPLATES, model
    else:
        files = freestanding.support_files(code, "".join(model.values()))
        templates, others = freestanding.TEMPLATES, model | toolchain.support_files("board_linux.c")
        entries = {entry.name: entry for entry in code.entries}
        samples = [replace(sample, entry=entries[sample.entry.name]) for sample in samples]
        data["self_test.bin"], known = freestanding.self_test(samples, code.buffer_alignment)
        facts |= known
    templates = templates | {names.header: "model.h"}
    if device:
        files |= toolchain.support_files("opsched_watch.h")
        templates = templates | {_DEBUG: _DEBUG}
    own = {name: text for name, text in code.sources.items() if files.get(name) != text}
    taken = [*files, *others, *templates]
    files |= toolchain.with_safe_names(toolchain.without_sites(own), taken)
    facts |= {
        "code": code,
        "names": names,
        "symbols": [entry.symbol for entry in program.code.entries],
        "freestanding": samples is not None,
        "threads": threads or 0,
        "weights_bytes": program.weights.size,
        "alignment": code.buffer_alignment,
        "files": [*files, *[_DEBUG] * bool(device)],
        "device_model": list(model),
        "memories": list(device.memories.values()) if device else [],
        "rocc": rocc,
        "mapped": mapped,
        "translates": device is not None and device.translates_addresses,
        "c_flags": toolchain.c_flags(exact=device is not None or code.strict),
        "native_flags": toolchain.NATIVE_FLAGS,
    }
    files |= others | {name: render(template, facts) for name, template in templates.items()}
    return {name: text.encode() for name, text in files.items()} | data


def _write(folder: Path, files: Mapping[str, bytes | memoryview]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / MANIFEST
    present = {path.name for path in folder.iterdir()}
    earlier = present & set(manifest.read_text().split()) if MANIFEST in present else set()
    if clashes := sorted(present & files.keys() - earlier):
        raise Error(
            f"cannot export to {folder}: that would replace {', '.join(clashes)}, "
            "which opsched did not write\n  try: an empty folder"
        )
    for name in earlier:
        (folder / name).unlink()
    # The list comes first, so that an interrupted export can be repeated.
    manifest.write_text("".join(f"{name}\n" for name in files))
    for name, content in files.items():
        (folder / name).write_bytes(content)
