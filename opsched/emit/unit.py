"""What the functions of one C file share: identifiers, vector types and outlined loops."""

import re
from collections.abc import Callable, Iterable

from opsched.dsl import dtypes
from opsched.emit.names import Namer
from opsched.emit.program import Site, Use
from opsched.emit.text import c_type
from opsched.vdevice import CCall, Instruction, Memory

_X86_WIDTHS = {128: ("__SSE2__", ""), 256: ("__AVX__", "256")}

_HALF_AND_FULL = "uint16", "float32"
_CONVERSIONS = {
    4: ("__aarch64__", "w", "fcvtl %0.4s, %1.4h", "fcvtn %0.4h, %1.4s"),
    8: ("__F16C__", "x", "vcvtph2ps %1, %0", "vcvtps2ph $0, %1, %0"),
    16: ("__AVX512F__", "v", "vcvtph2ps %1, %0", "vcvtps2ph $0, %1, %0"),
}
"""By lanes: the macro that tells of them, their registers, and widening and narrowing."""


class Unit:
    """`symbols` names what is defined at file scope. `functions` go before whatever uses them."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.namer = Namer(reserved)
        self.symbols: dict[Instruction | Memory, str] = {}
        self.functions: list[str] = []
        self.sites: dict[Site, int] = {}
        self.uses: dict[Use, int] = {}
        self.parallel = False
        self.uses_stack = False
        self._types: dict[str, str] = {}
        self._helpers: dict[str, str] = {}

    def use_driver(self, symbols: dict[Instruction | Memory, str]) -> None:
        self.symbols = symbols
        self.namer.taken.update(symbols.values())

    def adopt(self, instructions: Iterable[Instruction]) -> None:
        """Names those that carry their C, and keeps clear of that C's macros.

        Our locals may shadow its other names.
        """
        for item in instructions:
            if isinstance(call := item.encoding, CCall):
                self.symbols[item] = call.name
                self.namer.taken |= {call.name, *re.findall(r"#\s*define\s+(\w+)", call.source)}

    def vector_type(self, dtype: str, lanes: int, *, unaligned: bool = False) -> str:
        """Such as `f32x8`, or `f32x8u` for one in memory at any address."""
        element = c_type(dtype)
        bits = dtypes.BITS[dtype]
        name = f"{'f' if element in ('float', 'double') else element[0]}{bits}x{lanes}"
        size = bits // 8 * lanes
        self._types[name] = f"typedef {element} {name} __attribute__((vector_size({size})));"
        if not unaligned:
            return name
        attributes = f"vector_size({size}), aligned(1), may_alias"
        self._types[f"{name}u"] = f"typedef {element} {name}u __attribute__(({attributes}));"
        return f"{name}u"

    def extremum(self, op: str, dtype: str, lanes: int) -> str:
        """A function for `a < b ? a : b` on lanes of floats, or for "max", `a > b ? a : b`.

        x86 has just this instruction, and GCC does not find it in a blend.
        """
        bits = dtypes.BITS[dtype]
        own, mask = self.vector_type(dtype, lanes), self.vector_type(f"int{bits}", lanes)
        name, test = f"opsched_{op}_{own}", "<" if op == "min" else ">"
        lines = [
            f"  const {mask} first = a {test} b;",
            f"  return ({own})((({mask})a & first) | (({mask})b & ~first));",
        ]
        if lanes * bits in _X86_WIDTHS:
            feature, suffix = _X86_WIDTHS[lanes * bits]
            builtin = f"  return __builtin_ia32_{op}p{'s' if bits == 32 else 'd'}{suffix}(a, b);"
            lines = [f"#ifdef {feature}", builtin, "#else", *lines, "#endif"]
        head = f"static inline __attribute__((unused)) {own} {name}({own} a, {own} b) {{"
        self._helpers[name] = "\n".join([head, *lines, "}"])
        return name

    def conversion(self, widens: bool, lanes: int, plain: Callable[[], list[str]]) -> str:
        """A function from the bits of float16 lanes to float32, or back, whose parameter is `x`.

        `plain` gives its body for processors that have no such instruction.
        """
        types = [c_type(t) if lanes == 1 else self.vector_type(t, lanes) for t in _HALF_AND_FULL]
        given, made = types if widens else types[::-1]
        name = f"opsched_{'widen' if widens else 'narrow'}_f16x{lanes}"
        if name not in self._helpers:
            lines = plain()
            if lanes in _CONVERSIONS:
                guard, kind, *steps = _CONVERSIONS[lanes]
                step = f'__asm__("{steps[not widens]}" : "={kind}"(y) : "{kind}"(x));'
                native = f"  {made} y;", f"  {step}", "  return y;"
                lines = [f"#ifdef {guard}", *native, "#else", *lines, "#endif"]
            head = f"static inline {made} {name}({given} x) {{"
            self._helpers[name] = "\n".join([head, *lines, "}"])
        return name

    def shuffle(self, dtype: str, lanes: int) -> str:
        """A macro that takes two vectors, and for each lane its place in them."""
        name = f"OPSCHED_SHUFFLE_{self.vector_type(dtype, lanes)}"
        places = self.vector_type(f"int{dtypes.BITS[dtype]}", lanes)
        self._helpers[name] = (
            f"#ifdef __clang__\n#define {name} __builtin_shufflevector\n#else\n"
            f"#define {name}(a, b, ...) __builtin_shuffle(a, b, ({places}){{__VA_ARGS__}})\n#endif"
        )
        return name

    @property
    def typedefs(self) -> list[str]:
        """With the functions on those types."""
        return [text for kind in (self._types, self._helpers) for _, text in sorted(kind.items())]
