"""What a build in this process and an exported Makefile share: flags, file names, support C."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from opsched.emit.program import Code
from opsched.errors import UnsupportedError

# Vectors wider than the machine's draw a warning about calling conventions, which means nothing
# between static functions. The same bytes of a workspace hold one type after another.
# Schedules decide which loops are vectors. GCC's loop vectorizer would also carry the overlap of
# a window from one iteration to the next, in registers that the accumulators need.
_C_FLAGS = (
    *("-std=c11", "-O2", "-fno-math-errno", "-fno-strict-aliasing", "-Wno-psabi"),
    *("-fno-tree-vectorize", "-ftree-slp-vectorize"),
)

NATIVE_FLAGS = {
    "x86_64": "-march=native -mtune=generic",
    "aarch64": "-mcpu=native",
    "arm64": "-mcpu=native",
}
"""The flags that select this machine's instruction set, by `uname -m`.

Tuned for Zen, GCC loads a vector again for each of up to four uses, which costs a tile a quarter.
"""

SIMULATOR_LINE = re.compile(r"^[ \t]*OPSCHED_(SITES?|VPE|USES)\(.*\n?", re.MULTILINE)
"""A line that only tells the simulator where the program is."""

_SITE_HOOK = """\
#include <stdint.h>
void opsched_site(const int64_t *values, uint64_t bytes);
#define OPSCHED_SITE(...) opsched_site((int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))
void opsched_sites_from(int64_t first);
#define OPSCHED_SITES opsched_sites_from
void opsched_on_vpe(int32_t vpe);
#define OPSCHED_VPE opsched_on_vpe
void opsched_uses(int32_t number, const void *address, int64_t bytes);
#define OPSCHED_USES opsched_uses
#line 1
"""


def c_flags(*, exact: bool) -> tuple[str, ...]:
    """`exact` rounds each float operation as NumPy does, so it fuses no multiply-add."""
    return (*_C_FLAGS, f"-ffp-contract={'off' if exact else 'fast'}")


def without_sites(sources: Mapping[str, str]) -> dict[str, str]:
    """The sources as they ship, without the lines that only the simulator needs."""
    return {name: SIMULATOR_LINE.sub("", text) for name, text in sources.items()}


def with_site_hooks(sources: Mapping[str, str]) -> dict[str, str]:
    return {
        name: _SITE_HOOK + text if SIMULATOR_LINE.search(text) else text
        for name, text in sources.items()
    }


@cache
def _support_file(name: str) -> str:
    return (Path(__file__).parent / "c" / name).read_text(encoding="utf-8")


def support_files(*names: str) -> dict[str, str]:
    """Files of opsched/emit/c, by name."""
    return {name: _support_file(name) for name in names}


def with_safe_names(sources: Mapping[str, str], taken: Collection[str]) -> dict[str, str]:
    """The sources under names that are not taken and mean nothing to a shell, make or a compiler.

    Every name ends in `.c`, except those of headers.
    """
    used = {name.lower() for name in taken}  # some file systems ignore case
    renamed = {}
    for name, text in sources.items():
        suffix = ".h" if name.endswith(".h") else ".c"
        stem = re.sub(r"^\W|[^\w.-]", "_", name.removesuffix(suffix), flags=re.ASCII)[:100] or "_"
        while (stem + suffix).lower() in used:
            stem += "_"
        used.add((stem + suffix).lower())
        renamed[stem + suffix] = text
    return renamed


def require_standalone(code: Code, action: str) -> None:
    """Refuses code that cannot be built and run away from the process that defined it."""
    if code.callbacks:
        names = ", ".join(callback.name for callback in code.callbacks)
        raise UnsupportedError(
            f"cannot {action} a module that has extern stages written in Python: {names}\n"
            "  try: write them in C, or as computes"
        )
