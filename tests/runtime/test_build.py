"""Finding the compiler, building libraries, and the cache."""

import shutil
import subprocess
import sys
from pathlib import Path

import handwritten
import pytest
from handwritten import ADD, floats, program

from opsched.api.executable import Executable
from opsched.emit.program import Code
from opsched.errors import Error
from opsched.runtime import host
from opsched.runtime.cache import cached_record
from opsched.runtime.library import build_library


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def answer(expression, **options):
    sources = {"answer.c": f"int answer(void) {{ return {expression}; }}"}
    return build_library(sources, **options).symbols.answer()


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_both_compilers_without_warnings(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", f"{compiler} -Wall")
    monkeypatch.setenv("OPSCHED_CFLAGS", "-Wextra -Werror")
    assert Executable(handwritten.module())["square"](floats(2, 3)).tolist() == [4, 9]
    sources = {
        "a.c": "int b(void); int a(void) { return b() + 1; }",
        "../-b 卷积": "int b(void) { return 2; }",
    }
    assert build_library(sources).symbols.a() == 3


@pytest.mark.parametrize("variables", [{"CC": "no-such-compiler"}, {"CC": "", "PATH": ""}])
def test_a_missing_compiler_says_how_to_install_one(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(Error, match=r"(?s)apt install gcc.*opsched\[zig\]"):
        answer(1)


def test_mistakes_in_a_users_c_are_shown():
    with pytest.raises(Error, match=r"answer\.c:1.*misspelt"):
        answer("misspelt")
    with pytest.raises(Error, match="absent"):
        build_library({"a.c": "void absent(void); void a(void) { absent(); }"})


def test_libraries_keep_their_symbols_apart():
    for value in (1, 2):
        sources = {
            "a.c": "int getpid(void); int a(void) { return getpid(); }",
            "b.c": f"int getpid(void) {{ return {value}; }}",
        }
        assert build_library(sources).symbols.a() == value


def test_a_hit_starts_no_process(monkeypatch):
    Executable(handwritten.module())
    monkeypatch.delattr(subprocess, "Popen")
    assert Executable(handwritten.module())(floats(1), floats(2))[0] == 3


def test_the_key_covers_defines_flags_compiler_and_cpu(cache, tmp_path, monkeypatch):
    assert [answer("N", defines=[f"N={n}"]) for n in (1, 2)] == [1, 2]
    wrapper = tmp_path / "wrapper"
    monkeypatch.setenv("CC", str(wrapper))
    for n in (3, 44):
        wrapper.write_text(f'#!/bin/sh\nexec cc -DN={n} "$@"\n')
        wrapper.chmod(0o755)
        assert answer("N") == n
    monkeypatch.setenv("OPSCHED_CFLAGS", "-UN -DN=5")
    assert answer("N") == 5
    monkeypatch.setattr(host, "features", lambda: frozenset({"another"}))
    answer("N")
    assert len(list(cache.glob("*.so"))) == 6


def test_code_is_generated_once_unless_its_entry_is_damaged(cache):
    code, runs = program(ADD).code, []

    def generate():
        runs.append(1)
        return code

    cached_code = lambda key, generate: cached_record(key, Code, generate)
    assert cached_code("key", generate) == cached_code("key", generate) == code
    assert len(runs) == 1
    next(cache.glob("*.code")).write_bytes(b"")
    assert cached_code("key", generate) == cached_code("other", generate) == code
    assert len(runs) == 3


def test_processes_race_to_replace_a_truncated_library(cache):
    script = (
        "from opsched.api.executable import Executable; import handwritten as h;"
        "assert Executable(h.program(h.ADD))([1], [2])[0] == 3"
    )

    def race(count):
        folder = Path(handwritten.__file__).parent
        racers = [
            subprocess.Popen([sys.executable, "-c", script], cwd=folder) for _ in range(count)
        ]
        return [racer.wait() for racer in racers]

    assert race(1) == [0]
    (library,) = cache.glob("*.so")
    library.write_bytes(library.read_bytes()[:1000])
    assert race(3) == [0, 0, 0]
    assert {path.suffix for path in cache.iterdir()} == {".so", ".sum"}


def test_an_unusable_cache_folder(cache):
    cache.write_text("a file")
    with pytest.raises(Error, match="set OPSCHED_CACHE_DIR"):
        answer(1)
