"""The tuning store."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import opsched
from opsched.runtime.store import Store


def test_writers_at_once_lose_nothing(tmp_path):
    def write(name):
        with Store(tmp_path / "s.db") as store:
            for n in range(5):
                store.put("kind", f"{name}{n}", {"n": n})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "abc"))
    with Store(tmp_path / "s.db", create=False) as store:
        found = [
            store.get("kind", f"{name}{n}", dict[str, int]) for name in "abc" for n in range(5)
        ]
        assert found == [{"n": n} for n in range(5)] * 3
        assert store.get("other", "a0", dict) is None


def run(path, statement):
    with closing(sqlite3.connect(path)) as file:
        file.execute(statement)


def newer(path):
    with Store(path):
        run(path, "PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("a letter to a friend " * 20), "not a database"),
        (lambda path: run(path, "CREATE TABLE addresses (name)"), "opsched did not write it"),
        (newer, "it has format 99"),
    ],
)
def test_another_file_is_refused_and_left_as_it_is(tmp_path, make, message):
    make(path := tmp_path / "file")
    before = path.read_bytes()
    with pytest.raises(opsched.Error, match=message):
        Store(path)
    assert path.read_bytes() == before


def test_reading_makes_no_file(tmp_path):
    with pytest.raises(opsched.Error, match="no tuning store"):
        Store(tmp_path / "missing", create=False)
    assert not list(tmp_path.iterdir())
