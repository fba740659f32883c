"""Finds the C compiler, and runs it to make a shared library."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from opsched.emit.toolchain import NATIVE_FLAGS, c_flags
from opsched.errors import Error
from opsched.runtime import host
from opsched.runtime.cache import cached_file, directory, fingerprint

_HOW_TO_INSTALL = """\
  try: install one, or set CC to the one you have
    Debian, Ubuntu:  sudo apt install gcc libc6-dev
    Fedora:          sudo dnf install gcc
    macOS:           xcode-select --install
    anywhere:        pip install "opsched[zig]\""""

# Zig takes -mtune for the instruction set. Unasked, it adds debug information and frame pointers,
# and with -O0 a sanitizer.
_ZIG_FLAGS = ("-g0", "-fomit-frame-pointer", "-fno-sanitize=undefined")

# A library calls its own functions, even where the process has others of the same names.
# Apple's linker does that unasked.
_LINK_FLAGS = ("-shared", "-lm", *(() if sys.platform == "darwin" else ("-Wl,-Bsymbolic",)))


@dataclass(frozen=True, slots=True)
class Compiler:
    """A command with its flags. `identity` tells builds apart, without running anything."""

    command: tuple[str, ...]
    identity: tuple[object, ...]

    def shared_library(self, files: Mapping[str, str]) -> bytes:
        """Compiles and links the `.c` files; the others are there to be included."""
        units = [name for name in files if name.endswith(".c")]
        if len(units) == 1:
            return self._build(files, *units, *_LINK_FLAGS)
        headers = {name: text for name, text in files.items() if not name.endswith(".c")}
        with ThreadPoolExecutor(host.usable_cpus()) as pool:
            longest_first = sorted(units, key=lambda name: -len(files[name]))
            jobs = {n: pool.submit(self.object_file, n, files[n], headers) for n in longest_first}
            try:
                objects = [str(jobs[name].result()) for name in units]
            finally:
                pool.shutdown(cancel_futures=True)
        return self._build({}, *objects, *_LINK_FLAGS)

    def object_file(self, name: str, text: str, headers: Mapping[str, str]) -> Path:
        """Its path in the cache."""
        files = {**headers, name: text}
        entry = fingerprint(files, self.identity) + ".o"
        return cached_file(entry, lambda: self._build(files, "-c", name))

    def _build(self, files: Mapping[str, str], *arguments: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="opsched-build-") as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text, encoding="utf-8")
            self._run(folder, "-o", "built", *arguments)
            return Path(folder, "built").read_bytes()

    def _run(self, folder: str, *arguments: str) -> None:
        command = [*self.command, *arguments]
        # Zig keeps its runtime libraries in the first, and a copy of all it builds in the second.
        zig_caches = {
            "ZIG_GLOBAL_CACHE_DIR": str(directory() / "zig"),
            "ZIG_LOCAL_CACHE_DIR": folder,
        }
        try:
            result = subprocess.run(
                command,
                cwd=folder,
                env=zig_caches | os.environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise Error(
                f"cannot run the C compiler {command[0]}: {error.strerror}\n{_HOW_TO_INSTALL}"
            ) from None
        if result.returncode != 0 or not Path(folder, command[command.index("-o") + 1]).exists():
            message = (result.stdout + result.stderr).decode(errors="replace").rstrip()
            raise Error(f"the C compiler failed: {shlex.join(command)}\n{message}".rstrip())


def find_compiler(defines: Sequence[str] = (), *, exact: bool = False) -> Compiler:
    """The compiler that `CC` names, or else the default. A define is `NAME` or `NAME=value`."""
    name, *arguments = _words("CC") or _default_command()
    program = shutil.which(name)
    if program is None:
        problem = f"CC names {name}, which was not found" if name else "none was found on the PATH"
        raise Error(f"opsched needs a C compiler: {problem}\n{_HOW_TO_INSTALL}")
    native = NATIVE_FLAGS.get(host.architecture(), "").split()
    is_zig = "cc" in arguments and any("zig" in Path(word).name for word in (name, *arguments[:2]))
    if is_zig:
        native = [flag for flag in native if not flag.startswith("-mtune=")]
    chosen = any(word.startswith(("-march=", "-mcpu=")) for word in arguments)
    command = (
        str(Path(program).absolute()),
        *arguments,
        *c_flags(exact=exact),
        *(_ZIG_FLAGS if is_zig else ()),
        *(() if chosen else native),
        *("-fPIC", "-pthread", "-pipe"),
        *(f"-D{define}" for define in ("OPSCHED_CHECKS_CPU", *defines)),
        *_words("OPSCHED_CFLAGS"),
    )
    # In `CC="ccache gcc"` the compiler is not the first word.
    programs = filter(None, [program, *(shutil.which(w) for w in arguments if w[:1] != "-")])
    versions = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, programs)]
    return Compiler(command, (command, _LINK_FLAGS, versions, sorted(host.features())))


def _default_command() -> list[str]:
    """The system's compiler, or else that of the `zig` extra."""
    if name := next(filter(shutil.which, ("cc", "gcc", "clang")), None):
        return [name]
    package = find_spec("ziglang")
    return (
        [str(Path(package.origin).with_name("zig")), "cc"] if package and package.origin else [""]
    )


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise Error(f"cannot split {variable}={os.environ[variable]} into words: {error}") from None
