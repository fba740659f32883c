"""A device's generated driver and C model, built so that Python can try one instruction."""

import ctypes
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from opsched.dsl.facts import Facts
from opsched.dsl.index import Index, as_index
from opsched.emit.call_sites import call_lines
from opsched.emit.device_model import device_model
from opsched.emit.driver import driver, driver_names
from opsched.emit.names import Namer
from opsched.emit.toolchain import support_files
from opsched.errors import Error
from opsched.runtime.library import Library, build_library
from opsched.sim.cases import FaultError
from opsched.sim.decoder import InstructionSet
from opsched.sim.hooks import FENCE, WINDOW, Entry, Hooks
from opsched.sim.origins import Origins
from opsched.vdevice import Instruction, VDevice
from opsched.vdevice.issuing import closure

# An export ends the process at an illegal word, so the model is entered one level below that.
_MODEL_ACCESS = """
int opsched_check_word(uint64_t funct, uint64_t rs1, uint64_t rs2) {{
  if (opsched_take(funct, rs1, rs2)) return 1;
  return opsched_waiting_count = 0;
}}

char *opsched_check_memories[] = {{{}0}};
"""


class Model:
    """The C model of an export. `memories` are its own bytes."""

    def __init__(self, device: VDevice, instructions: Sequence[Instruction]) -> None:
        memories = list(device.memories.values())
        starts = "".join(f"opsched_memory{n} + {m.address % 64}, " for n, m in enumerate(memories))
        source = device_model(device, instructions) + _MODEL_ACCESS.format(starts)
        model = build_library({"model.c": source}, exact=True).symbols
        self._symbols, self._take = model, model.opsched_check_word
        pointers = (ctypes.c_void_p * len(memories)).in_dll(model, "opsched_check_memories")
        self.memories: dict[str, NDArray[np.uint8]] = {
            memory.name: np.asarray((ctypes.c_uint8 * memory.size).from_address(at))
            for memory, at in zip(memories, pointers, strict=True)
        }

    def run(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry[0] >= WINDOW:
                window = (entry[1], entry[0] - WINDOW, entry[2])
                self._symbols.opsched_dma_address(*map(ctypes.c_uint64, window))
            elif entry[0] < FENCE and not self._take(*map(ctypes.c_uint64, entry)):
                raise FaultError("the C model refuses the word {:#x}, {:#x}, {:#x}".format(*entry))


class Bench:
    """The C driver and the decoder. `instructions` are all that a schedule could use."""

    def __init__(self, device: VDevice) -> None:
        listed = list(device.instructions.values())
        listed += [item.reset for item in listed if item.reset]
        self.device, self.instructions = device, list(dict.fromkeys(listed))
        self._used = _closure(self.instructions)
        self.instruction_set = InstructionSet(device, self._used)
        self._symbols = driver_names(device, self._used)
        self._sites: dict[Instruction, str] = {}
        for item in self.instructions:
            try:
                self._sites[item] = self._site(item, item.parameters)
            except FaultError:
                continue  # its driver may need the constants of a call site
        self._driver = self._built(self._sites.values())

    def model(self) -> Model:
        return Model(self.device, self._used)

    def words(
        self, instruction: Instruction, addresses: Sequence[int], arguments: Sequence[int]
    ) -> list[Entry]:
        """What the C driver issues for one call, from the start of a run to a fence."""
        if instruction in self._sites:
            library, number = self._driver, list(self._sites).index(instruction)
        else:
            library, number = self._built([self._site(instruction, [*map(as_index, arguments)])]), 0
        values = (ctypes.c_int64 * (len(addresses) + len(arguments)))(*addresses, *arguments)
        entries: list[Entry] = []
        program = partial(library.symbols[f"opsched_check{number}"], values)
        Hooks(library).run(program, lambda taken, _: entries.extend(taken), Origins())
        return entries

    def _site(self, instruction: Instruction, arguments: Sequence[Index]) -> str:
        """The C of a call. A form that keeps an operand follows the one that it keeps it from."""
        slots = {var: f"opsched_values[{n}]" for n, var in enumerate(instruction.variables)}
        addresses = [f"(uint64_t){slots[operand.address]}" for operand in instruction.operands]
        facts = Facts().assume(*instruction.claims)
        rest = (list(arguments), slots.__getitem__, facts, self._symbols)
        fresh, lines = Namer(self._symbols.values()).fresh, []
        for item in [instruction.keeps[0], instruction] if instruction.keeps else [instruction]:
            try:
                lines += call_lines(self.device, item, addresses, *rest, fresh)
            except Exception as error:  # a driver is the user's own code
                kind = (
                    ""
                    if isinstance(error, Error)
                    else f"its driver raises {type(error).__name__}: "
                )
                raise FaultError(f"{kind}{error}") from error
        return "\n".join(lines)

    def _built(self, sites: Iterable[str]) -> Library:
        parts = ['#include "opsched.h"', driver(self.device, self._used)]
        parts += [
            f"void opsched_check{n}(const int64_t *opsched_values) {{\n"
            f"opsched_device_begin();\n{site}\nopsched_fence();\n}}\n"
            for n, site in enumerate(sites)
        ]
        files = {"driver.c": "\n".join(parts), **support_files("opsched_hooks.c")}
        return build_library(files, ["OPSCHED_SIMULATED"])


def _closure(instructions: Sequence[Instruction]) -> list[Instruction]:
    """A driver that raises is reported when it is tried, so here it stands only for itself."""
    found = []
    for item in instructions:
        try:
            found += closure([item])
        except Exception:
            found.append(item)
    return list(dict.fromkeys(found))
