"""The C models of a program's vPEs: one for each kind that it uses."""

from collections.abc import Sequence

from opsched.emit.device_model import device_model
from opsched.emit.program import Program
from opsched.emit.templating import render
from opsched.vdevice.issuing import ports

_ENTRIES = ("rocc", "fence", "write_register", "read_register", "dma_address", "peek")
_HOSTED = ("model_allocate", "model_free", "model_stop")


def program_ports(program: Program) -> tuple[bool, bool]:
    """Whether any vPE takes RoCC words, and whether any has memory-mapped registers."""
    found = [ports(*kind) for kind in program.kinds.values()]
    return any(rocc for rocc, _ in found), any(mapped for _, mapped in found)


def device_models(program: Program) -> dict[str, str]:
    """By file name. With several kinds, one more file hands each word to the right model."""
    kinds, several = program.kinds, program.code.has_several_vpes
    texts = {n: device_model(*kind, several_cores=several) for n, kind in kinds.items()}
    if len(kinds) == 1:
        return {"device_model.c": texts[0]}
    files = {f"device_model_vpe{n}.c": _renaming(n) + text for n, text in texts.items()}
    facts = {
        "rocc": [n for n, kind in kinds.items() if ports(*kind)[0]],
        "mapped": [n for n, kind in kinds.items() if ports(*kind)[1]],
        "kinds": list(kinds),
        "translates": kinds[0][0].translates_addresses,
    }
    return {"device_model.c": render("device_kinds.c", facts), **files}


def _renaming(kind: int) -> str:
    def defines(names: Sequence[str]) -> list[str]:
        return [f"#define opsched_{name} opsched_{name}_vpe{kind}" for name in names]

    return "\n".join([*defines(_ENTRIES), "#if __STDC_HOSTED__", *defines(_HOSTED), "#endif\n\n"])
