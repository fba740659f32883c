"""Builds shared libraries through the cache, and loads them."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from opsched.emit.program import Code
from opsched.emit.toolchain import support_files, with_safe_names, with_site_hooks, without_sites
from opsched.errors import Error
from opsched.progress import track
from opsched.runtime import host
from opsched.runtime.abi import c_function
from opsched.runtime.cache import cached_file, fingerprint
from opsched.runtime.compiler import find_compiler

_recent: deque["Library"] = deque(maxlen=64)
"""These stay loaded though unused, and with them any library of a user's that they link to."""
_pools: dict[bytes, "Library"] = {}
"""Never unloaded, since their threads outlive the modules that started them."""

_dlclose = ctypes.CDLL(None).dlclose
_dlclose.argtypes = [ctypes.c_void_p]


class Library:
    """A loaded library, whose symbols no other library sees.

    `symbols` looks them up and `image` is its file. Equal builds are one library in a process, so
    they share their static variables. It is unloaded when nothing holds it or its functions.
    """

    def __init__(self, path: Path) -> None:
        try:
            self.image = path.read_bytes()
            self.symbols = ctypes.CDLL(str(path), os.RTLD_NOW | os.RTLD_LOCAL)
        except OSError as error:
            raise Error(
                f"cannot load the compiled code: {error}\n"
                "  an extern stage or an instruction must come with the C that it calls"
            ) from None
        weakref.finalize(self.symbols, _dlclose, self.symbols._handle).atexit = False
        _recent.append(self)
        # The system's list of features may be untrue under an emulator, and CC may ask for more.
        if probe := getattr(self.symbols, "opsched_missing_extension", None):
            probe.restype = ctypes.c_char_p
            if missing := probe():
                raise Error(
                    f"the code was built for {missing.decode()}, which this machine lacks\n"
                    '  try: flags that suit it, as in CC="cc -march=x86-64"'
                )

    @classmethod
    def from_image(cls, image: bytes) -> "Library":
        return cls(cached_file(fingerprint(image) + ".so", lambda: image))

    def function(self, symbol: str, parameters: list[str]) -> Callable[..., int]:
        return c_function(self.address(symbol), parameters, self)

    def address(self, symbol: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self.symbols, symbol))
        except ValueError:
            raise Error(f"the compiled code does not define {symbol}") from None


def build_library(
    sources: Mapping[str, str], defines: Sequence[str] = (), *, exact: bool = False
) -> Library:
    """A library of C files, given by name, which may include opsched.h."""
    headers = support_files("opsched.h")
    files = headers | with_safe_names(sources, taken=headers)
    compiler = find_compiler(defines, exact=exact)
    name = fingerprint(files, compiler.identity) + ".so"
    return Library(cached_file(name, lambda: compiler.shared_library(files)))


class Precompiler:
    """Compiles files of a CPU's code into the cache, in the background, while more are generated.

    Leaving the `with` waits for them. A failure is left for `build` to meet again and report.
    """

    def __init__(self, *, exact: bool) -> None:
        self._pool, self._exact = ThreadPoolExecutor(host.usable_cpus()), exact
        self._jobs: dict[str, Future[object]] = {}

    def start(self, name: str, text: str) -> None:
        headers = support_files("opsched.h")
        compiler = find_compiler(exact=self._exact)
        self._jobs[name] = self._pool.submit(compiler.object_file, name, text, headers)

    def start_rest(self, code: Code) -> None:
        """If no file was new, the library is probably in the cache, and needs none of them."""
        if self._jobs:
            for name, text in code.sources.items():
                if name not in self._jobs:
                    self.start(name, text)
            if code.parallel:
                self._jobs[""] = self._pool.submit(_pool_library)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            for job in () if failure else track("Compiling C", self._jobs.values()):
                wait([job])
        finally:
            self._pool.shutdown(cancel_futures=True)


def _pool_library() -> Library:
    """The pool is a library of its own, so that all modules share one set of threads."""
    return build_library(support_files("opsched_pool.c", "opsched_pool.h"))


@dataclass(frozen=True, slots=True)
class Native:
    """A module's machine code, the thread pool if a loop is parallel, and what both rely on."""

    library: Library
    pool: Library | None
    features: frozenset[str] = field(default_factory=host.features)

    def __post_init__(self) -> None:
        if self.pool is not None:
            _pools.setdefault(self.pool.image, self.pool)


def build(code: Code, *, simulated: bool = False) -> Native:
    """Builds the code. If it is `simulated`, its accelerator is the simulator's hooks."""
    if simulated:
        hooks = support_files("opsched_hooks.c")
        files = with_safe_names(with_site_hooks(code.sources), taken=hooks) | hooks
        library = partial(build_library, files, ["OPSCHED_SIMULATED"], exact=True)
    else:
        library = partial(build_library, without_sites(code.sources), exact=code.strict)
    if not code.parallel:
        return Native(library(), None)
    with ThreadPoolExecutor(1) as background:
        pool = background.submit(_pool_library)
        return Native(library(), pool.result())
