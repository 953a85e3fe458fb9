"""Finished rows, in SQLite, so that a crash at any moment leaves whole rows or none."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .work import Row

Cell = tuple[str, int, int]  # A key for the code, scenario, setting and method; the trial; the size.

_FILE = "rows-1.sqlite"  # The number is the format's.


class Store:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # A write-ahead log commits without waiting for the disk. With one user it needs no shared
        # memory, so it works on network file systems too.
        for pragma in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "synchronous = NORMAL"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute(
            "CREATE TABLE IF NOT EXISTS rows (key TEXT, trial INTEGER, n INTEGER, row TEXT, "
            "PRIMARY KEY (key, trial, n))"
        )

    def rows(self, key: str) -> dict[Cell, Row]:
        found = self._connection.execute("SELECT trial, n, row FROM rows WHERE key = ?", (key,))
        return {(key, trial, n): json.loads(row) for trial, n, row in found}

    def add(self, rows: Iterable[tuple[Cell, Row]]) -> None:
        with self._connection:
            values = ((*cell, json.dumps(row)) for cell, row in rows)
            self._connection.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?)", values)


@contextmanager
def opened_store(folder: Path) -> Iterator[Store]:
    try:
        with closing(sqlite3.connect(folder / _FILE)) as connection:
            yield Store(connection)
    except sqlite3.OperationalError as error:
        raise OSError(
            f"cannot use {folder / _FILE}: {error}. Finished work is kept; mend this and run again"
        ) from None
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"{folder / _FILE} is damaged ({error}); delete it to compute everything again"
        ) from None
