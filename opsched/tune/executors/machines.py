"""Tells which machines are alike, so that times from them can be compared."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from opsched.runtime import host


@cache
def this_machine() -> str:
    """The CPU's model and count, and a digest of its instruction set and caches."""
    model = host.architecture()
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        if found := re.search(r"^(?:model name|CPU part)\s*:(.+)", text, re.MULTILINE):
            model = " ".join(found[1].split())
    digest = hashlib.sha256(repr((sorted(host.features()), host.data_caches())).encode())
    return f"{model} x{host.usable_cpus()} ({digest.hexdigest()[:8]})"
