"""A program as the files of a standalone C project."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opsched.emit import freestanding, toolchain
from opsched.emit.kind_models import device_models, program_ports
from opsched.emit.prefixing import Names, prefixed
from opsched.emit.program import Program
from opsched.emit.templating import render

_TEMPLATES = {name: name for name in ("model.c", "main.c", "Makefile")}
_HOSTED = ("opsched_context.h", "opsched_context.c", "opsched_npy.h", "opsched_npy.c")
_DEBUG = "opsched_debug.c"


def project(
    program: Program,
    threads: int | None,
    name: str | None,
    samples: Sequence[freestanding.Sample] | None,
) -> dict[str, bytes | memoryview]:
    """Its files. `threads` is the default of the exported `run`; with None it uses every CPU.

    With `samples` for its self-test, it is freestanding. A `name` keeps its symbols apart from
    those of other exports.
    """
    toolchain.require_standalone(program.code, "export")
    files = _sources(program, threads, samples, Names(name))
    return {**files, "weights.bin": np.ascontiguousarray(program.weights).data}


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
