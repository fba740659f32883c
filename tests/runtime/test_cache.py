"""The cache stays within its limit."""

import os

import pytest

from opsched.errors import Error
from opsched.runtime.cache import cached_file, fingerprint


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OPSCHED_CACHE_MB", "1")


def entry(n):
    return cached_file(f"{fingerprint(n)}.o", lambda: b"%08d" % n * 2000)


def let_time_pass(folder):
    for path in folder.iterdir():
        os.utime(path, (path.stat().st_mtime - 3600,) * 2)


def test_the_longest_unused_entries_go_and_nothing_else(tmp_path):
    foreign = [tmp_path / name for name in ("notes.o", "sweeps-1.sqlite")]
    abandoned = tmp_path / ".partial-0123456789abcdef"
    for path in (*foreign, abandoned):
        path.write_bytes(b"x")
    favourite, first = entry(0), entry(1)
    made = favourite.stat().st_ino
    for n in range(2, 300):
        entry(n)
        if n % 10 == 0:
            let_time_pass(tmp_path)
            assert entry(0).stat().st_ino == made
    assert 0.7e6 < sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.3e6
    assert [path.exists() for path in (*foreign, first, abandoned)] == [True, True, False, False]


def test_what_a_build_may_still_need_stays(monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_MB", "0")
    assert all(path.exists() for path in [*map(entry, range(20))])


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("OPSCHED_CACHE_MB", "2GB")
    with pytest.raises(Error, match="whole number of mebibytes, not '2GB'"):
        entry(0)
