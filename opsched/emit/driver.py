"""The C that issues an accelerator's instructions: a function for each, which encodes its words."""

import re
from collections.abc import Container, Mapping, Sequence

from opsched.dsl.index import Index, Var, as_index
from opsched.dsl.semantics import FLOAT_FUNCTIONS
from opsched.emit.dma import mapping_function
from opsched.emit.indices import c_index
from opsched.emit.names import Namer
from opsched.emit.text import comment
from opsched.emit.tokens import token_functions
from opsched.emit.words import issue, word_parts
from opsched.lower.plan import weight
from opsched.vdevice import VPE, Fence, Instruction, Memory, Poll, VDevice
from opsched.vdevice.encoding import AnyWord, Item
from opsched.vdevice.issuing import encodings, hardware, ports
from opsched.vdevice.tokens import carries_tokens

# A kernel's file may declare these, and compilers know them even where it does not.
_LIBRARY = (
    *(name + suffix for name in FLOAT_FUNCTIONS for suffix in ("", "f")),
    *("abs", "div", "fabs", "fma", "fmax", "fmin", "round", "memcpy", "memmove", "memset"),
)

_ROCC = r"""
#if defined(__riscv) && !defined(OPSCHED_ROCC_IMPL) && !defined(OPSCHED_SIMULATED)
#if __riscv_xlen != 64
#error "rs1 and rs2 have 64 bits. On a narrower core, issue them from a ROCC_IMPL of your own."
#endif
/* 0x7b is CUSTOM_3, a name that older assemblers lack. */
#define OPSCHED_CUSTOM_3(funct, rs1, rs2)                                              \
  __asm__ volatile(".insn r 0x7b, 3, %0, x0, %1, %2"                                   \
                   : : "i"(funct), "r"((uint64_t)(rs1)), "r"((uint64_t)(rs2)) : "memory")
#define opsched_rocc OPSCHED_CUSTOM_3
#define opsched_fence() __asm__ volatile("fence" : : : "memory")
#else
void opsched_rocc(unsigned funct, uint64_t rs1, uint64_t rs2);
void opsched_fence(void);
#endif
"""

_REGISTERS = """
void opsched_write_register(uint32_t offset, uint32_t value);
uint32_t opsched_read_register(uint32_t offset);

/* `awaited` is for the simulator's clock: 0 for the last instruction, or 1 + a unit's number. */
#ifdef OPSCHED_SIMULATED
void opsched_fence(void);
void opsched_wait(int awaited);
#define OPSCHED_POLL(offset, mask, value, awaited) opsched_wait(awaited)
#else
#define OPSCHED_POLL(offset, mask, value, awaited) \\
  while ((opsched_read_register(offset) & (mask)) != (value)) continue
#endif
"""

_POLLING_FENCE = """
#ifndef OPSCHED_SIMULATED
static inline void opsched_until_idle(void) {{
{polls}}}
#undef opsched_fence
#define opsched_fence() opsched_until_idle()
#endif
"""

_MARKS = """
#ifdef OPSCHED_SIMULATED
void opsched_host_work(int64_t elements);
void opsched_ended(const int64_t *values, uint64_t bytes);
#define OPSCHED_HOST_WORK(elements) opsched_host_work(elements)
#define OPSCHED_ENDED(...) opsched_ended((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))
#else
#define OPSCHED_HOST_WORK(elements) ((void)sizeof(elements))
#define OPSCHED_ENDED(...) ((void)sizeof((int64_t[]){__VA_ARGS__}))
#endif
#define OPSCHED_BEGUN(symbol, ...) ((void)sizeof((int64_t[]){__VA_ARGS__}))
#define OPSCHED_MAPPED(array, bytes, address) ((void)0)
#define OPSCHED_DMA(pointer) ((uintptr_t)(pointer))
"""

_PER_CORE = """
#ifndef OPSCHED_PER_CORE
#if __STDC_HOSTED__ || {several_cores:d}
#define OPSCHED_PER_CORE _Thread_local
#else
#define OPSCHED_PER_CORE
#endif
#endif
"""

_WATCH = """
#if defined(OPSCHED_DEBUG) || defined(OPSCHED_BOARD) || defined(OPSCHED_STREAMED)
#include "opsched_watch.h"
#endif
"""

_SHADOWS = """
/* The word that this thread last wrote to each persistent register, in this run. */
{storage} struct {{ uint64_t funct, rs1, rs2; int known; }} opsched_shadow[{count}];

static inline int opsched_changes(int number, uint64_t funct, uint64_t rs1, uint64_t rs2) {{
  __typeof__(&opsched_shadow[0]) last = &opsched_shadow[number];
  if (last->known && last->funct == funct && last->rs1 == rs1 && last->rs2 == rs2) return 0;
  last->known = 1, last->funct = funct, last->rs1 = rs1, last->rs2 = rs2;
  return 1;
}}

static inline void opsched_forget(void) {{
  for (int number = 0; number < {count}; number++) opsched_shadow[number].known = 0;
}}
"""

_CARRYING = """
/* A core does what rides with its instructions after each of them, and the rest before it waits. */
OPSCHED_INTERNAL void opsched_meanwhile(int64_t cycles);

static inline void opsched_carrying_fence(void) {
  opsched_meanwhile(INT32_MAX);
  opsched_fence();
}
#undef opsched_fence
#define opsched_fence() opsched_carrying_fence()
"""


def driver_names(
    device: VDevice, instructions: Sequence[Instruction]
) -> dict[Instruction | Memory, str]:
    """The identifiers that `driver` defines, besides those that start with opsched."""
    namer = Namer((*_LIBRARY, "call", "workspace"))  # a kernel's parameters would hide those
    names: dict[Instruction | Memory, str] = {
        memory: namer.fresh(memory.name.upper()) for memory in device.memories.values()
    }
    # The device's own are named first, so that a routine means the same in any module.
    used = hardware(device, instructions)
    every = dict.fromkeys((*own_instructions(device), *used))
    fresh = {item: namer.fresh(item.name) for item in every}
    return names | {item: fresh[item] for item in used}


def own_instructions(device: VDevice) -> list[Instruction]:
    """Those that it lists, and their resets."""
    listed = device.instructions.values()
    return list(dict.fromkeys((*listed, *(item.reset for item in listed if item.reset))))


def driver(
    device: VDevice,
    instructions: Sequence[Instruction],
    *,
    several_cores: bool = False,
    called: Container[str] | None = None,
    carries: bool = False,
) -> str:
    """C to follow `#include "opsched.h"`.

    It has `NAME(addresses..., parameters...)` for each hardware instruction, a constant for the
    address of each memory, `opsched_device_begin()`, `opsched_fence()` and
    `OPSCHED_HOST_WORK(elements)`. `several_cores` need state of their own even on a bare board.
    With `called`, it has only the instructions whose names are among those identifiers.
    If it `carries` riders, it gives them their turn after each instruction.
    """
    names = driver_names(device, instructions)
    sequences = encodings(device, instructions)
    words = [word for items in sequences.values() for word in items if isinstance(word, AnyWord)]
    registers = list(dict.fromkeys(word.register for word in words if word.register is not None))
    vpe, (rocc, mapped) = device.vpes[0], ports(device, instructions)
    polls = "".join(f"  {_poll(poll, 0)}\n" for poll in vpe.fence)
    storage = "static OPSCHED_PER_CORE"
    wanted = [item for item in sequences if called is None or names[item] in called]
    parts = [
        comment(f"The driver of {device.name}.") + _ROCC * rocc + _REGISTERS * mapped + _MARKS,
        "\n".join(
            f"#define {names[memory]} UINT64_C({memory.address:#x}) /* {memory.size} bytes */"
            for memory in device.memories.values()
        ),
        '#pragma GCC diagnostic push\n#pragma GCC diagnostic ignored "-Wunused-function"',
        _POLLING_FENCE.format(polls=polls) if polls or not rocc else "",
        _PER_CORE.format(several_cores=several_cores) + _WATCH,
        _SHADOWS.format(count=len(registers), storage=storage) if registers else "",
        "" if vpe.sync is None else token_functions(vpe, storage),
        mapping_function(device, sequences),
        _beginning(vpe, forgets=bool(registers)),
        _CARRYING * carries,
        *(_function(device, item, sequences[item], names, registers, carries) for item in wanted),
        "#pragma GCC diagnostic pop",
    ]
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def _beginning(vpe: VPE, *, forgets: bool) -> str:
    lines = ["opsched_forget();"] * forgets
    lines += ["__builtin_memset(&opsched_tokens, 0, sizeof opsched_tokens);"] * (
        vpe.sync is not None
    )
    lines += [issue(word, str) for word in vpe.prologue]
    if vpe.prologue:
        hook = ["void opsched_prologue_end(void);", "opsched_prologue_end();"]
        lines += ["#ifdef OPSCHED_SIMULATED", *hook, "#endif"]
    return _definition("opsched_device_begin(void)", lines)


def _function(
    device: VDevice,
    instruction: Instruction,
    encoding: Sequence[Item],
    names: Mapping[Instruction | Memory, str],
    registers: Sequence[str],
    carries: bool,
) -> str:
    namer = Namer([*names.values(), "rs1", "rs2"])
    own = {var: namer.fresh(var.name) for var in instruction.variables}
    addresses = {operand.address for operand in instruction.operands}
    signed = lambda var: f"(int64_t){own[var]}" if var in addresses else own[var]

    def spell(value: Index) -> str:
        if isinstance(value, Var):
            return own[value] if value in addresses else f"(uint64_t){own[value]}"
        return f"(uint64_t)({_in_hexadecimal(c_index(value, signed))})"

    lines = []
    unused = set(own)
    vpe = device.vpes[0]
    has_bits = vpe.sync and carries_tokens(instruction)
    tokens = vpe.token_bits(vpe.unit_of(instruction).name) if has_bits else 0
    last = max(n for n, item in enumerate(encoding) if isinstance(item, AnyWord))
    for n, item in enumerate(encoding):
        if isinstance(item, Fence):
            lines.append("opsched_fence();")
            continue
        if isinstance(item, Poll):
            lines.append(_poll(item, awaited(vpe, instruction, encoding, n)))
            continue
        unused.difference_update(*(as_index(f.value).vars for f in (*item.rs1, *item.rs2)))
        if item.register is None:
            lines.append(issue(item, spell, tokens * (n == last)))
            continue
        changes = f"{registers.index(item.register)}, {', '.join(word_parts(item, spell))}"
        lines.append(f"if (opsched_changes({changes})) {comment(item.register)}")
        lines.append(f"  {issue(item, spell)}")
    lines += [issue(word, str) for word in instruction.epilogue] * (not device.unconstrained)
    if carries:
        cycles = instruction.duration * weight(instruction)
        lines.append(f"opsched_meanwhile({c_index(cycles, signed)});")
    lines += [f"(void){name};" for var, name in own.items() if var in unused]
    listed = ", ".join(f"{'u' * (var in addresses)}int64_t {name}" for var, name in own.items())
    return _definition(f"{names[instruction]}({listed})", lines)


def awaited(vpe: VPE, instruction: Instruction, encoding: Sequence[Item], position: int) -> int:
    """What a poll waits for: 0 for the instruction's end, or 1 + the unit that needs room."""
    before = any(isinstance(item, AnyWord) for item in encoding[position:])
    return before * (1 + vpe.units.index(vpe.unit_of(instruction)))


def _definition(head: str, lines: Sequence[str]) -> str:
    body = "".join(f"{'  ' * (line[0] != '#')}{line}\n" for line in lines)
    return f"static inline void {head} {{\n{body}}}"


def _poll(poll: Poll, unit: int) -> str:
    return f"OPSCHED_POLL({poll.offset:#x}, {poll.mask:#x}u, {poll.value:#x}u, {unit});"


def _in_hexadecimal(text: str) -> str:
    """Large numbers in a field are addresses and masks."""
    return re.sub(r"\b\d{5,}\b", lambda number: f"INT64_C({int(number[0]):#x})", text)
