"""The C that packs one word's fields and sends it to the device."""

from collections.abc import Callable, Sequence

from opsched.dsl.index import Index, as_index
from opsched.vdevice import Field, Write
from opsched.vdevice.encoding import AnyWord
from opsched.vdevice.tokens import sides


def word_parts(word: AnyWord, spell: Callable[[Index], str]) -> list[str]:
    return [f"{word.funct:#x}", _packed(word.rs1, spell), _packed(word.rs2, spell)]


def issue(word: AnyWord, spell: Callable[[Index], str], tokens: int = 0) -> str:
    """`tokens` has the bits of the word that may push and pop."""
    parts = word_parts(word, spell)
    for side, bits in enumerate(sides(tokens)):
        parts[1 + side] += f" | opsched_carried({side})" * bool(bits)
    if isinstance(word, Write):
        return f"opsched_write_register({word.offset:#x}, (uint32_t)({parts[1]}));"
    if len(text := ", ".join(parts)) > 80 and word.register is None:
        broken = (side.replace(" | ", " |\n      ") if len(side) > 80 else side for side in parts)
        text = ",\n      ".join(broken)
    return f"opsched_rocc({text});"


def _packed(fields: Sequence[Field], spell: Callable[[Index], str]) -> str:
    terms = []
    for field in sorted(fields, key=lambda field: -field.low):
        value = as_index(field.value)
        if not value.is_constant or value.offset:
            text = f"UINT64_C({value.offset:#x})" if value.is_constant else spell(value)
            terms.append(f"{text} << {field.low}" if field.low else text)
    return " | ".join(terms) or "0"
