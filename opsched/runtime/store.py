"""A file of results by key, which survives a kill and may be shared by processes."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec

from opsched.errors import Error, UnsupportedError

VERSION = 1

_APPLICATION = int.from_bytes(b"opsc")
_PATIENCE_SECONDS = 60


class Store:
    """An SQLite file of JSON values, each under a kind and a key. It holds no code.

    Without a path, it lasts as long as this object. A file is made only if `create` is set.
    """

    def __init__(self, path: Path | None, *, create: bool = True) -> None:
        self._path = path
        if path is not None and not create and not path.is_file():
            raise Error(f"there is no tuning store at {path}")
        with self._explained():
            self._file = sqlite3.connect(
                path or ":memory:", timeout=_PATIENCE_SECONDS, isolation_level=None
            )
            try:
                self._open(create=create)
            except BaseException:
                self._file.close()
                raise

    def _open(self, *, create: bool) -> None:
        run = self._file.execute
        run("BEGIN IMMEDIATE" if create else "BEGIN")
        if create and not run("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            run("CREATE TABLE results (kind TEXT, key TEXT, value TEXT, PRIMARY KEY (kind, key))")
            run(f"PRAGMA application_id = {_APPLICATION}")
            run(f"PRAGMA user_version = {VERSION}")
        application, version = (
            run(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        run("COMMIT")
        if application != _APPLICATION:
            raise Error(f"cannot use {self._path} as a tuning store: opsched did not write it")
        if version != VERSION:
            raise UnsupportedError(
                f"cannot use {self._path} as a tuning store: it has format {version}, and this "
                f"opsched reads {VERSION}"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Error(f"cannot use {self._path} as a tuning store: {error}") from None

    def get(self, kind: str, key: str, form: Any) -> Any:
        """The value as the type `form`, or None."""
        with self._explained():
            query = "SELECT CAST(value AS BLOB) FROM results WHERE kind = ? AND key = ?"
            row = self._file.execute(query, (kind, key)).fetchone()
            return None if row is None else msgspec.json.decode(row[0] or b"", type=form)

    def put(self, kind: str, key: str, value: object) -> None:
        """It is on the disk when this returns."""
        row = kind, key, msgspec.json.encode(value).decode()
        with self._explained():
            self._file.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
